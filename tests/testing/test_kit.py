"""The testing kit itself: a test that uses it must be able to fail."""

import os
import re
import subprocess

import pytest

from signoff import Agent, Approval, Blocked, RunFailed, ToolContext, ask_user, tool
from signoff.testing import Kit, call, call_tool
from tests.support import statuses
from tests.support.forks import python
from tests.support.processes import REPO


def payer(**options):
    keys = []

    @tool(**options)
    def pay(ctx: ToolContext, amount: int = 1) -> str:
        keys.append(ctx.key)
        return "paid"

    return pay, keys


def test_the_page_on_testing_works_in_a_new_project_with_no_configuration(tmp_path):
    page = (REPO / "docs" / "testing.md").read_text()
    source = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (tmp_path / "test_desk.py").write_text(source)
    # The same tests, on a tool that ignores its key.
    careless = source.replace("ctx.deps.setdefault(ctx.key,", "ctx.deps.setdefault(object(),")
    (tmp_path / "test_careless_desk.py").write_text(careless)

    command = ["-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with python(*command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process:
        report = process.stdout.read()

    assert "1 failed, 5 passed" in report
    assert "FAILED test_careless_desk.py::test_an_approved_refund_is_paid_once" in report


@pytest.mark.parametrize(
    ("crash", "bodies"),
    [({"before": "pay"}, 1), ({"after": "pay"}, 2), ({"after": "pay", "times": 2}, 3)],
)
async def test_a_crash_repeats_an_idempotent_tool_under_one_key(kit, crash, bodies):
    pay, keys = payer(idempotent=True)
    kit.script(call("pay"), "ok")
    kit.crash(**crash)
    run = await kit.start(Agent("a", "", tools=[pay]), "hi")

    assert await statuses(run) == ["ok"]
    assert keys == [f"{run.id}:1.1"] * bodies


@pytest.mark.parametrize(("when", "bodies"), [("before", 0), ("after", 1)])
async def test_a_crash_leaves_any_other_write_in_doubt(kit, when, bodies):
    pay, keys = payer()
    kit.script(call("pay"), "ok")
    kit.crash(**{when: "pay"})
    run = await kit.start(Agent("a", "", tools=[pay]), "hi")

    opened = await kit.answer(run, "It went through.")
    assert opened.kind == "outcome" and "The worker stopped" in opened.summary
    assert (await statuses(run), len(keys)) == (["ok"], bodies)


@pytest.mark.parametrize(("when", "requests"), [("before", 1), ("after", 2)])
async def test_a_crashed_model_call_gets_the_same_line_again(kit, when, requests):
    model = kit.script("first", "second")
    kit.crash(**{when: "model"})

    assert await (await kit.start(Agent("a", ""), "hi")).result() == "first"
    assert len(model.requests) == requests


async def test_a_crash_that_is_never_reached_fails_the_test(temporal, signoff_database_url):
    with pytest.raises(AssertionError, match="No step crashed after refnud"):
        async with Kit.open(temporal, signoff_database_url) as kit:
            kit.crash(after="refnud")


async def test_waiting_for_a_request_that_never_comes_fails_and_says_why(kit):
    kit.script()
    run = await kit.start(Agent("a", ""), "hi")

    with pytest.raises(AssertionError, match=r"no further request.*script has 0 lines"):
        await kit.approve(run)
    with pytest.raises(RunFailed):
        await run.result()


async def test_each_decision_takes_the_next_request(kit):
    pay, keys = payer(approval=True)
    lines = call("pay", amount=1), call("pay", amount=2), call("ask_user", question="More?")
    kit.script(*lines, lambda request: request["messages"][-1]["content"])
    run = await kit.start(Agent("a", "", tools=[pay, ask_user]), "hi", user="ann")

    assert (await kit.deny(run)).arguments == {"amount": 1}
    assert (await kit.approve(run)).arguments == {"amount": 2}
    await kit.answer(run, "No.")
    assert (await run.result(), keys) == ("No.", [f"{run.id}:2.1"])


def only_ann(ctx):
    if ctx.user != "ann":
        raise Blocked("Not yours.")


@pytest.mark.parametrize(
    ("arguments", "given", "status"),
    [
        ({"amount": "many"}, {"user": "ann"}, "error"),
        ({}, {"user": "bob", "approved_by": "lisi"}, "blocked"),
        ({}, {"user": "ann"}, "waiting"),
        ({}, {"user": "ann", "approved_by": "mallory"}, "waiting"),
        ({}, {"user": "ann", "approved_by": "lisi"}, "ok"),
    ],
)
async def test_call_tool_goes_through_the_whole_gate(arguments, given, status):
    pay, keys = payer(guard=only_ann, approval=Approval(approvers=["lisi"]))

    assert (await call_tool(pay, arguments, **given)).status == status
    assert len(keys) == (status == "ok")


@pytest.mark.parametrize(
    ("options", "tries", "status"),
    [({"read_only": True}, 4, "error"), ({"idempotent": True}, 4, "waiting"), ({}, 1, "waiting")],
)
async def test_call_tool_retries_as_a_worker_would(options, tries, status):
    bodies = []

    @tool(**options)
    def flaky() -> str:
        bodies.append(1)
        raise ConnectionError

    assert ((await call_tool(flaky, {})).status, len(bodies)) == (status, tries)
