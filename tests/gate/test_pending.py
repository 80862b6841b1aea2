"""A call whose result comes by callback."""

import asyncio
import json
import threading
from datetime import timedelta

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from signoff import Agent, Pending, SignoffError, ToolContext, ToolError, tool
from signoff.client.signals import outcome_of
from signoff.middleware import Middleware
from signoff.store.calls import call_ends
from signoff.testing import call, call_tool
from tests.support import events_of, next_event, on_both_stores, statuses, until


class Jobs:
    def __init__(self, **options):
        self.keys, self.proceed = [], asyncio.Event()

        @tool(**options)
        async def submit(ctx: ToolContext, seconds: float = 600, slow: bool = False):
            self.keys.append(ctx.key)
            if slow:
                await self.proceed.wait()
            return Pending(timeout=seconds)

        self.tool, self.agent = submit, Agent("jobs", "", tools=[submit])


async def late_results(run):
    return [(e.get("by"), e["result"]) for e in await run.audit() if e["type"] == "late_result"]


@pytest.mark.parametrize("timeout", [0, -1, None, "60", float("nan"), timedelta(0)])
def test_a_timeout_is_seconds_above_zero(timeout):
    with pytest.raises(ValueError, match="Give seconds above 0"):
        Pending(timeout)


async def test_call_tool_can_complete_a_call():
    submit = Jobs(once="job").tool
    parked = await call_tool(submit, {})
    assert (parked.status, parked.once) == ("pending", "job")
    assert (await call_tool(submit, {}, completed_with={"n": 1})).result == '{"n": 1}'
    failed = await call_tool(submit, {}, completed_with=ToolError("No funds."))
    assert (failed.status, json.loads(failed.result)["kind"]) == ("error", "tool_error")


@on_both_stores
async def test_the_first_result_wins_and_needs_no_worker(kit, temporal):
    class Wrapping(Middleware):
        async def around_tool(self, ctx, tool, arguments, proceed):
            return f"<{await proceed()}>"

    jobs = Jobs(return_directly=True)
    kit.script(call("submit"))
    await kit.host(jobs.agent, middleware=[Wrapping()])
    run = await kit.client.start(jobs.agent, "Go")
    key = (await next_event(run, "tool_pending")).key
    workflow = temporal.get_workflow_handle(run.id)

    async def awaited():
        return (await workflow.query("state")).get("awaiting_results")

    assert await until(awaited) == [{"key": key, "tool": "submit"}]
    assert not (await workflow.describe()).raw_description.pending_activities
    shown = await workflow.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert f"signoff complete {key} TEXT" in shown.current_details
    await kit.stop_worker()

    sent = [kit.client.complete(key, {"n": n}, by=f"bank{n}") for n in range(4)]
    receipts = await asyncio.gather(*sent)
    assert sorted(receipts) == ["accepted", "late", "late", "late"]
    await kit.host(jobs.agent)
    first = receipts.index("accepted")
    assert await run.result() == {"n": first}
    assert [e.by for e in await events_of(run, "tool_finished")] == [f"bank{first}"]
    assert (len(await late_results(run)), jobs.keys) == (3, [key])


async def test_a_result_counts_from_the_start_of_the_call_and_not_before(kit):
    jobs = Jobs(approval=True)
    run = await kit.call(jobs.agent, "submit", {"slow": True})
    opened = await kit.request(run)
    for key, sent, code in [
        (opened.key, {"result": "Done."}, "not_started"),
        (opened.key, {}, "invalid_input"),
        (opened.key, {"result": "Done.", "error": "No."}, "invalid_input"),
        (opened.key, {"result": object()}, "invalid_input"),
        (f"{opened.key}0", {"result": "Done."}, "unknown_call"),
        ("\0:1.1", {"result": "Done."}, "unknown_call"),
    ]:
        with pytest.raises(SignoffError) as refused:
            await kit.client.complete(key, **sent, by="bank")
        assert refused.value.code == code
    await kit.client.approve(opened.request, by="lisi")
    await until(lambda: jobs.keys)
    assert await kit.client.complete(opened.key, "Done.", by="bank") == "accepted"
    jobs.proceed.set()
    assert await run.result() == "Done."
    assert not await events_of(run, "tool_pending")


async def test_a_sender_that_died_after_its_commit_wakes_the_run_by_sending_again(kit, web):
    run = await kit.call(Jobs().agent, "submit")
    key = (await next_event(run, "tool_pending")).key
    await web.store.write(run.id, call_ends.complete, key, outcome_of("Done.", None), "bank")
    assert await kit.client.complete(key, "Done.", by="bank") == "late"
    assert await run.result() == "Done."


async def test_an_error_frees_the_name(kit):
    jobs = Jobs(once="job")
    failed = await kit.call(jobs.agent, "submit")
    await kit.complete(failed, error="No funds.")
    assert await statuses(failed) == ["error"]
    await kit.complete(again := await kit.call(jobs.agent, "submit"), "Done.")
    assert await again.result() == "Done."


async def test_the_timeout_leaves_the_call_in_doubt_and_only_a_person_runs_it_again(kit):
    def find():
        raise ToolError("No such job.")

    jobs = Jobs(idempotent=True, reconcile=find)
    run = await kit.call(jobs.agent, "submit", {"seconds": 0.2})
    opened = await kit.request(run)
    assert (opened.kind, len(jobs.keys)) == ("outcome", 1)
    assert "did not come in time" in opened.summary
    await kit.client.approve(opened.request, by="lisi")
    await kit.request(run)
    # Two jobs are out, and the failure of one says nothing of the other.
    await kit.client.complete(opened.key, error="No funds.", by="bank")
    assert len(await kit.client.pending()) == 1
    await kit.client.complete(opened.key, "Done.", by="bank")
    assert not await kit.client.pending()
    assert (await run.result(), len(jobs.keys)) == ("Done.", 2)


async def test_a_pending_call_does_not_keep_a_cancelled_runs_session_busy(kit):
    jobs = Jobs()
    kit.script(call("submit"))
    run = await kit.start(jobs.agent, "Go", session="s")
    await next_event(run, "tool_pending")
    await kit.stop_worker()
    await run.cancel()
    await kit.client.start(jobs.agent, "Never mind", session="s")
    assert await statuses(run) == ["unknown"]


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_the_runs_end_leaves_the_call_unknown(kit, temporal, ending):
    run = await kit.call(Jobs().agent, "submit")
    key = (await next_event(run, "tool_pending")).key
    if ending == "cancel":
        await run.cancel()
        await events_of(run)
    else:
        await temporal.get_workflow_handle(run.id).terminate()
    for _ in range(2):
        assert await kit.client.complete(key, "Done.", by="bank") == "late"
    assert await statuses(run) == ["unknown"]
    assert await late_results(run) == [("bank", "Done.")]


async def test_a_late_result_keeps_the_name_from_being_released(kit):
    jobs = Jobs(once="job")

    async def unknown_and_then(**late):
        run = await kit.call(jobs.agent, "submit")
        key = (await next_event(run, "tool_pending")).key
        await run.cancel()
        assert await statuses(run) == ["unknown"]
        assert await kit.client.complete(key, **late, by="bank") == "late"
        return key

    await kit.client.release(await unknown_and_then(error="No funds."), by="lisi")
    with pytest.raises(SignoffError, match="did act"):
        await kit.client.release(await unknown_and_then(result="Done."), by="lisi")
    assert await statuses(await kit.call(jobs.agent, "submit")) == ["blocked"]


async def test_so_does_that_of_a_body_which_outlasted_its_timeout(kit):
    proceed = threading.Event()
    slow = tool(lambda: proceed.wait(60), name="slow", once="job", timeout=0.05)
    run = await kit.call(Agent("a", "", tools=[slow]), "slow")
    key = (await kit.deny(run)).key
    assert await statuses(run) == ["unknown"]
    proceed.set()
    await until(lambda: late_results(run))
    with pytest.raises(SignoffError, match="did act"):
        await kit.client.release(key, by="lisi")
