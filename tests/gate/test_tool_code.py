"""No false value, exception or crash in a rule means yes."""

import asyncio
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from signoff import Agent, Approval, Blocked, tool
from signoff.define.callables import Crash
from signoff.store.people import workers
from signoff.testing import ScriptedModel, call, call_tool
from tests.support import events_of, next_event, statuses, until
from tests.support.bank import Bank
from tests.support.crash_app import lines


def check(user):
    if user == "eve":
        raise Blocked("Not you.")


def passes_on(ctx) -> None:
    return check(ctx.user)


def logs_and_says_only_yes(ctx):
    print(ctx.user)
    if ctx.user in ["ann"]:
        return True


class Directory:
    def find(self, user):
        return {"ann": "admin"}.get(user)


def lazy():
    yield check("eve")


def forgets(amount):
    amount > 500  # noqa: B015


def says_only_yes(amount):
    if amount > 500:
        return True


async def awaits_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(9))
    task.cancel()
    await task


@pytest.mark.parametrize(
    ("rules", "user", "status"),
    [
        ({"guard": lambda ctx: ctx.user and ctx.user in ["ann"]}, None, "blocked"),
        ({"guard": lambda ctx: ctx.user and ctx.user in ["ann"]}, "ann", "ok"),
        ({"guard": lambda: 0}, None, "blocked"),
        ({"guard": lambda: ""}, None, "blocked"),
        ({"guard": lambda: Blocked}, None, "blocked"),
        ({"guard": passes_on}, None, "ok"),
        ({"guard": passes_on}, "eve", "blocked"),
        ({"guard": logs_and_says_only_yes}, "ann", "ok"),
        ({"guard": logs_and_says_only_yes}, "eve", "blocked"),
        ({"guard": lambda ctx: Directory().find(ctx.user)}, "eve", "blocked"),
        ({"guard": lazy}, None, "error"),
        ({"guard": lambda: sys.exit(1)}, None, "error"),
        ({"guard": awaits_a_cancelled_task}, None, "error"),
        ({"approval": forgets}, None, "waiting"),
        ({"approval": says_only_yes}, None, "ok"),
        ({"approval": lambda ctx: Directory().find(ctx.user)}, None, "waiting"),
        ({"approval": lambda: sys.exit(1)}, None, "waiting"),
        ({"approval": Approval(approvers=lambda: sys.exit(1))}, None, "error"),
    ],
)
async def test_what_a_rules_answer_means(rules, user, status):
    bank = Bank()
    [refund] = bank.agent(**rules).tools
    called = await call_tool(refund, {"amount": 5}, user=user)

    assert (called.status, bank.paid) == (status, [5] if status == "ok" else [])


async def test_a_guard_whose_none_blocks_is_told_how_to_write_it():
    [refund] = Bank().agent(guard=lambda ctx: check(ctx.user)).tools
    called = await call_tool(refund, {"amount": 5})
    assert (called.status, "`-> None`" in called.result) == ("blocked", True)


@pytest.mark.parametrize("flag", [{"idempotent": "false"}, {"read_only": lambda: False}])
def test_a_flag_that_only_looks_false_is_refused(flag):
    with pytest.raises(TypeError, match="True or False"):
        Bank().agent(**flag)


async def test_a_guard_that_kills_its_worker_is_given_up_on_at_its_retries(site):
    with ScriptedModel(call("guarded", amount=1), "ok") as model:
        site.use(model)
        run = await site.client.start("deadly", "hi")
        ended = asyncio.create_task(statuses(run))
        killed = 0
        while not ended.done():
            worker = site.spawn("worker", "tests.support.crash_app:deadly")
            await until(lambda: worker.poll() is not None or ended.done(), 120)  # noqa: B023
            killed += not ended.done()
            assert killed <= 2

    assert (ended.result(), killed) == (["error"], 2)
    assert lines(site.folder / "ledger") == []


@pytest.fixture
def deaths(monkeypatch):
    """What `Deadly` has killed a worker for."""
    monkeypatch.setattr(
        workers, "leave_user_code", lambda *_: None
    )  # A dead worker never gets that far.
    _deaths.clear()
    return _deaths


def kill(amount):
    if amount == 13:
        _deaths.append(amount)
        raise Crash
    return amount


_deaths, Deadly = [], Annotated[int, AfterValidator(kill)]


async def test_so_is_a_validator_of_its_parameters(kit, deaths):
    @tool(retries=1)
    def pay(amount: Deadly): ...

    run = await kit.call(Agent("a", "", tools=[pay]), "pay", {"amount": 13})
    [finished] = await events_of(run, "tool_finished")
    assert (finished.status, len(deaths)) == ("error", 2)
    assert "died each time that a validator of pay ran" in finished.result


async def test_also_when_it_is_run_to_compare_a_call_with_one_that_waits(kit, deaths):
    @tool(retries=1, approval=True)
    def pay(amount: Deadly): ...

    kit.script(call("pay", amount=1), call("pay", amount=13), "Soon.")
    run = await kit.start(Agent("a", "", tools=[pay]), "Pay 1.")
    opened = await kit.request(run)
    await run.send("And 13.")
    assert (await next_event(run, "tool_finished")).status == "error"
    assert (len(deaths), await kit.client.pending()) == (4, [opened])


async def test_and_a_validator_of_a_typed_output(kit, deaths):
    class Paid(BaseModel):
        amount: Deadly

    kit.script('{"amount": 13}')
    run = await kit.start(Agent("a", "", output=Paid), "Pay.")
    assert ((await events_of(run))[-1].error.code, len(deaths)) == ("invalid_output", 4)
