"""What follows when a tool fails, by what it declared."""

import asyncio
import threading

import pytest

from signoff import Agent, Approval, Blocked, RequestRefused, ToolContext, ToolError, tool
from signoff.middleware import Middleware
from signoff.step import crashes
from signoff.testing import call
from tests.support import events_of, last_result, on_both_stores, statuses, until
from tests.support.bank import Bank, refund


@pytest.fixture
def bank():
    return Bank()


def agent_with(body, **options):
    return Agent("a", "", tools=[tool(body, name="pay", **options)])


def losing_replies(bank):
    def pay(ctx: ToolContext) -> str:
        bank.pay(ctx.key, 680)
        raise ConnectionError("The reply was lost.")

    return pay


def raw_call(name, arguments):
    function = {"name": name, "arguments": arguments}
    message = {"tool_calls": [{"id": "c", "type": "function", "function": function}]}
    return {"body": {"choices": [{"message": message, "finish_reason": "tool_calls"}]}}


@pytest.mark.parametrize(
    ("line", "status", "kind", "retry"),
    [
        (call("nothing"), "error", "unknown_tool", False),
        (raw_call("refund", '{"amount": 6'), "error", "invalid_arguments", True),
        (raw_call("refund", "[" * 5000 + "]" * 5000), "error", "invalid_arguments", True),
        (refund("lots"), "error", "invalid_arguments", True),
        (refund("NaN"), "error", "invalid_arguments", True),
        (refund(1, approved=True), "error", "invalid_arguments", True),
        (refund(900, order="9"), "blocked", "blocked", False),
    ],
    ids=["tool", "json", "depth", "type", "nan", "extra", "guard"],
)
async def test_a_call_that_cannot_run_comes_back_structured(kit, bank, line, status, kind, retry):
    model = kit.script(line, "ok")
    run = await kit.start(bank.agent(), "hi")

    assert (await statuses(run), bank.paid) == ([status], [])
    assert (last_result(model)["kind"], last_result(model)["retry"]) == (kind, retry)
    assert last_result(model)["next"]


async def test_a_tool_error_goes_to_the_model_and_is_not_retried(kit):
    starts = []

    def pay() -> str:
        starts.append(1)
        raise ToolError("The account is frozen.")

    model = kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(pay, idempotent=True), "hi")

    assert (await statuses(run), starts) == (["error"], [1])
    assert last_result(model)["message"] == "The account is frozen."


async def test_a_guard_that_breaks_lets_nothing_through(kit, bank):
    kit.script(refund(1), "ok")
    run = await kit.start(bank.agent(guard=lambda: 1 / 0, retries=1), "hi")

    assert (await statuses(run), bank.paid) == (["error"], [])


async def test_a_read_is_retried_up_to_its_bound(kit, bank):
    model = kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(losing_replies(bank), read_only=True, retries=1), "hi")

    assert (await statuses(run), len(bank.keys)) == (["error"], 2)
    assert "raised ConnectionError" in last_result(model)["message"]


@on_both_stores
async def test_the_bank_pays_and_every_reply_is_lost(kit, bank):
    model = kit.script(call("pay"), "ok")
    policy = Approval(approvers=["lisi"])
    agent = agent_with(losing_replies(bank), idempotent=True, retries=1, approval=policy)
    run = await kit.start(agent, "hi", user="zhangsan")
    await kit.approve(run, by="lisi")

    doubt = await kit.request(run)
    assert (doubt.kind, doubt.approvers, len(model.requests)) == ("outcome", ["lisi"], 1)
    assert all(word in doubt.summary for word in ["ConnectionError", "Approve", "deny", "answer"])
    assert bank.keys == [doubt.key] * 2
    with pytest.raises(RequestRefused, match="as it was"):
        await kit.client.approve(doubt.request, by="lisi", arguments={})
    await kit.client.approve(doubt.request, by="lisi")
    await kit.answer(run, "Paid; it is on the statement.", by="lisi")

    assert (await statuses(run), bank.keys) == (["ok"], [doubt.key] * 3)
    assert model.requests[-1]["messages"][-1]["content"] == "Paid; it is on the statement."


async def test_an_undeclared_write_is_never_repeated_and_a_denial_leaves_it_unknown(kit, bank):
    model = kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(losing_replies(bank), retries=5), "hi")

    assert (await kit.deny(run)).kind == "outcome"
    assert (await statuses(run), bank.paid) == (["unknown"], [680])
    assert last_result(model)["retry"] is False


async def test_a_retry_skips_the_guard_that_would_now_refuse(kit, bank):
    def not_yet_refunded():
        if bank.paid:
            raise Blocked("Already refunded.")

    kit.script(refund(680), "ok")
    kit.crash(after="refund")
    run = await kit.start(bank.agent(idempotent=True, guard=not_yet_refunded), "hi")
    opened = await kit.approve(run)

    assert (await statuses(run), bank.keys) == (["ok"], [opened.key] * 2)
    assert len(await events_of(run, "tool_started")) == 1


async def test_nothing_happened_on_a_retry_does_not_clear_the_first_doubt(kit, bank):
    def pay(ctx: ToolContext) -> str:
        if bank.paid:
            raise ToolError("The bank is closed.")
        return losing_replies(bank)(ctx)

    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(pay, idempotent=True, retries=1), "hi")

    assert (await kit.request(run)).kind == "outcome"


@pytest.mark.parametrize("tools", ["removed", "now idempotent"])
async def test_a_deploy_does_not_settle_a_write_in_doubt(kit, bank, tools):
    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(losing_replies(bank)), "hi")
    doubt = await kit.request(run)
    changed = agent_with(losing_replies(bank), idempotent=True)
    await kit.host(Agent("a", "") if tools == "removed" else changed)
    await kit.client.approve(doubt.request, by="lisi")

    assert (await kit.request(run)).kind == "outcome"
    assert len(bank.paid) == (1 if tools == "removed" else 2)


async def test_an_async_write_that_times_out_is_stopped_and_goes_to_a_person(kit):
    stopped = asyncio.Event()

    async def pay() -> str:
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(pay, timeout=0.1), "hi")

    assert "timed out after 0.1 s" in (await kit.request(run)).summary
    await stopped.wait()


@pytest.mark.parametrize("decided", [False, True])
async def test_a_late_result_is_recorded(kit, decided):
    release = threading.Event()

    def pay() -> str:
        release.wait(60)
        return "Paid."

    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(pay, timeout=0.1), "hi")
    doubt = await kit.request(run)
    if decided:
        await kit.client.deny(doubt.request, by="lisi")
        await run.result()
    release.set()

    assert await statuses(run) == ["unknown" if decided else "ok"]
    assert await kit.client.pending() == []

    async def recorded():
        return [entry["type"] for entry in await run.audit() if entry.get("result") == "Paid."]

    assert await until(recorded) == ["late_result" if decided else "tool_finished"]


async def test_a_repeat_that_a_person_allowed_shows_in_the_audit_with_both_results(kit):
    starts, release = [], threading.Event()

    def pay() -> str:
        starts.append(1)
        if len(starts) == 1:
            release.wait(60)
        return "Paid."

    kit.script(call("pay"))
    run = await kit.start(agent_with(pay, timeout=2, return_directly=True), "hi")
    assert "may yet finish" in (await kit.approve(run)).summary
    assert await run.result() == "Paid."
    release.set()

    async def noted():
        return {"tool_repeated", "late_result"} <= {entry["type"] for entry in await run.audit()}

    await until(noted)


async def test_a_supplied_result_ends_the_run_if_the_tool_returns_directly(kit, bank):
    kit.script(call("pay"))
    run = await kit.start(agent_with(losing_replies(bank), return_directly=True), "hi")
    await kit.answer(run, "Paid.")

    assert await run.result() == "Paid."


async def test_a_tool_that_exits_does_not_take_the_worker_down(kit):
    def pay() -> str:
        raise SystemExit(1)

    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(pay), "hi")
    await kit.deny(run)

    assert await run.result() == "ok"


async def test_a_write_that_cannot_repeat_cannot_ask(kit, caplog):
    kit.script(call("pay"), "ok")
    run = await kit.start(agent_with(lambda ctx: ctx.ask("Sure?")), "hi")

    assert (await kit.request(run)).kind == "outcome"
    assert "read_only=True or idempotent=True" in caplog.text


async def test_steps_in_the_same_hook_at_once_are_not_taken_for_crashes(kit, monkeypatch):
    monkeypatch.setattr(crashes, "may_be_repeat", lambda: True)
    together = asyncio.Barrier(5)

    class Meets(Middleware):
        async def before_run(self, ctx, messages) -> None:
            await asyncio.wait_for(together.wait(), 20)

    clerk = Agent("clerk", "Help.", middleware=[Meets()])
    kit.script("Done.", agent="clerk")
    kit.script([call("clerk", task=f"Task {n}") for n in range(5)], "ok")
    run = await kit.start(Agent("a", "", tools=[clerk]), "hi")
    assert await statuses(run) == ["ok"] * 5
