"""What an operator can do to a run in Temporal, and what Temporal shows of it."""

import asyncio
import json
import re
import secrets
import shlex
from contextlib import suppress
from itertools import pairwise

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.api.workflowservice.v1 import (
    RegisterNamespaceRequest,
    ResetWorkflowExecutionRequest,
)
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from signoff import Agent, Approval, RequestRefused, RunFailed, SignoffError, ToolContext, tool
from signoff.testing import Kit, call
from tests.support import events_of, statuses, until
from tests.support.bank import Bank, refund
from tests.support.processes import REPO


class SlowBank(Bank):
    """Its write pays, then holds until it is released."""

    def __init__(self):
        super().__init__()
        self.release = asyncio.Event()

    def slow_agent(self):
        @tool
        async def refund(ctx: ToolContext, amount: int) -> str:
            result = self.pay(ctx.key, amount)
            await self.release.wait()
            return result

        return Agent("desk", "", tools=[refund])


@pytest.fixture
async def bank(kit):
    bank = SlowBank()
    yield bank
    bank.release.set()


async def reset(temporal, run, to=0, reapply=True):
    """Reset to one of the run's completed workflow tasks."""
    events = (await temporal.get_workflow_handle(run.id).fetch_history()).events
    tasks = [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")]
    without = [] if reapply else [ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=tasks[to],
            request_id=secrets.token_hex(8),
            reset_reapply_exclude_types=without,
        )
    )


async def parked(handle):
    return (await handle.query("state"))["requests"]


async def failure_of(run):
    with pytest.raises(RunFailed) as failure:
        await run.result()
    return failure.value.code


def start_again(kit, temporal, id, **input):
    queue = kit.task_queue
    input = {"agent": "desk", "input": "hi"} | input
    return temporal.start_workflow("AgentWorkflow", input, id=id, task_queue=queue)


@pytest.mark.parametrize("finder", ["reader", "pending", "session", "decision", "runs"])
async def test_whoever_finds_a_terminated_run_ends_it(kit, bank, temporal, finder):
    model = kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi", session="s")
    opened = await kit.request(run)
    await temporal.get_workflow_handle(run.id).terminate()

    if finder == "pending":
        assert await kit.client.pending() == []
    elif finder == "runs":
        assert [each.status for each in await kit.client.runs()] == ["failed"]
    elif finder == "decision":
        with pytest.raises(RequestRefused, match="cancelled"):
            await kit.client.approve(opened.request, by="lisi")
    elif finder == "session":
        assert await (await kit.client.start("desk", "Well?", session="s")).result() == "ok"
        roles = [message["role"] for message in model.requests[-1]["messages"]]
        assert roles == ["user", "assistant", "tool", "user"]
    assert (await failure_of(run), bank.paid) == ("terminated", [])


async def test_terminating_in_mid_write_leaves_it_unknown_and_keeps_the_late_result(
    kit, bank, temporal
):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.slow_agent(), "hi")
    await until(lambda: bank.paid)
    await temporal.get_workflow_handle(run.id).terminate()

    assert (await failure_of(run), await statuses(run)) == ("terminated", ["unknown"])
    bank.release.set()

    async def noted():
        return (await run.audit())[-1]["type"] == "late_result"

    await until(noted)
    assert await (await kit.client.continue_run(run.id)).result() == "ok"
    assert bank.paid == [680]


async def test_cancel_closes_requests_and_unanswered_calls(kit, bank, temporal):
    kit.script([refund(680), refund(681)], "ok")
    run = await kit.start(bank.agent(), "hi", session="s")
    await kit.request(run), await kit.request(run)
    await run.cancel()

    assert await failure_of(run) == "cancelled"
    assert [e.decision for e in await events_of(run, "request_closed")] == ["cancelled"] * 2
    assert [m["role"] for m in await kit.client.messages("s")][-2:] == ["tool", "tool"]
    handle = temporal.get_workflow_handle(run.id)
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    assert ((await handle.describe()).status.name, bank.paid) == ("CANCELED", [])


async def test_cancel_lets_a_started_write_finish_and_stops_a_read(kit, bank):
    reading, stopped = asyncio.Event(), asyncio.Event()

    @tool(read_only=True)
    async def look() -> str:
        reading.set()
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    model = kit.script([refund(680), call("look")], "ok")
    run = await kit.start(Agent("a", "", tools=[*bank.slow_agent().tools, look]), "hi")
    await until(lambda: bank.paid and reading.is_set())
    await run.cancel()
    await stopped.wait()

    assert (await run.status()).status == "running"
    bank.release.set()
    assert (await failure_of(run), await statuses(run)) == ("cancelled", ["ok", "error"])
    assert len(model.requests) == 1


@pytest.mark.parametrize("how", ["signoff", "cancel", "terminate"])
async def test_a_write_that_has_not_started_does_not_start_after_a_cancel(kit, bank, temporal, how):
    guarding, stopped, passed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slow_guard():
        guarding.set()
        with suppress(asyncio.CancelledError):
            await stopped.wait()
        passed.set()

    kit.script(refund(5), "ok")
    run = await kit.start(bank.agent(guard=slow_guard), "hi")
    await guarding.wait()
    if how == "signoff":
        await run.cancel()
    else:
        await asyncio.sleep(0.6)  # Temporal is asked only about a step that has waited.
        await getattr(temporal.get_workflow_handle(run.id), how)()
    stopped.set()
    await passed.wait()

    assert await failure_of(run) == ("terminated" if how == "terminate" else "cancelled")
    await kit.stop_worker()
    assert bank.paid == []


async def test_with_no_worker_a_cancel_closes_requests_at_once(kit, bank):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    opened = await kit.request(run)
    await kit.stop_worker()
    await run.cancel()

    assert await kit.client.pending() == []
    with pytest.raises(RequestRefused, match="cancelled"):
        await kit.client.approve(opened.request, by="lisi")
    await kit.host(bank.agent())
    assert (await failure_of(run), bank.paid) == ("cancelled", [])


async def test_a_run_cancelled_before_any_worker_calls_no_model(kit, bank):
    model = kit.script("ok")
    run = await kit.client.start("desk", "hi")
    await run.cancel()
    await kit.host(bank.agent())

    assert (await failure_of(run), model.requests) == ("cancelled", [])


@pytest.mark.parametrize(("to", "reapply"), [(0, True), (0, False), (2, True), (-1, False)])
async def test_a_reset_repeats_no_action_and_no_model_call(kit, bank, temporal, to, reapply):
    model = kit.script(refund(680), refund(681), "ok")
    run = await kit.start(bank.agent(), "hi")
    handle = temporal.get_workflow_handle(run.id)
    await until(lambda: parked(handle))
    await kit.approve(run)
    second = await kit.request(run)
    await reset(temporal, run, to, reapply)

    assert await kit.client.pending() == [second]
    await kit.client.approve(second.request, by="lisi")
    assert await handle.result() == await run.result() == "ok"
    await reset(temporal, run, to, reapply)
    assert await handle.result() == "ok"
    assert (bank.paid, len(model.requests)) == ([680, 681], 3)
    assert not [entry for entry in await run.audit() if entry["type"] == "signal_refused"]


async def test_a_reset_in_mid_write_waits_for_the_first_result(kit, bank, temporal):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.slow_agent(), "hi")
    await until(lambda: bank.paid)
    await reset(temporal, run)

    assert (await kit.request(run)).kind == "outcome"
    bank.release.set()
    assert (await statuses(run), bank.paid) == (["ok"], [680])


async def test_a_reset_knows_a_long_input_for_its_own(kit, bank, temporal):
    kit.script("ok")
    run = await kit.start(bank.agent(), "long " * 10_000)
    await temporal.get_workflow_handle(run.id).result()
    await reset(temporal, run)
    assert await temporal.get_workflow_handle(run.id).result() == "ok"


async def test_starting_an_id_again_attaches_for_its_user_and_input_only(kit, bank, temporal):
    model = kit.script(refund(1), "ok")
    run = await kit.start(bank.agent(), "hi", user="ann")
    again = await kit.client.start("desk", "hi", id=run.id, user="ann")

    assert await again.result() == await temporal.get_workflow_handle(run.id).result() == "ok"
    assert await (await start_again(kit, temporal, run.id, user="ann")).result() == "ok"
    with pytest.raises(SignoffError, match="another user"):
        await kit.client.start("desk", "hi", id=run.id, user="bo")
    for other in ({"user": "bo"}, {"user": "ann", "input": "other words"}):
        with pytest.raises(WorkflowFailureError) as failure:
            await (await start_again(kit, temporal, run.id, **other)).result()
        assert failure.value.cause.type == "run_exists"
    assert (await run.result(), bank.paid, len(model.requests)) == ("ok", [1], 2)


async def test_a_run_started_straight_in_temporal_is_a_run_like_any_other(kit, bank, temporal):
    kit.script(refund(680), "ok")
    await kit.host(bank.agent())
    handle = await start_again(kit, temporal, f"direct/{secrets.token_hex(4)}: 一")
    opened = await kit.request(kit.client.run(handle.id))
    await handle.terminate()
    handle = await start_again(kit, temporal, handle.id)
    await handle.signal("approve", {"request": opened.request, "by": "lisi"})

    assert (await handle.result(), bank.paid) == ("ok", [680])
    for bad in [{"input": None}, {"inptu": "hi"}, {"values": []}]:
        with pytest.raises(WorkflowFailureError) as failure:
            await (await start_again(kit, temporal, secrets.token_hex(8), **bad)).result()
        assert failure.value.cause.type == "invalid_input"


async def test_a_runs_page_tells_its_story(kit, bank, temporal):
    name = f"desk{secrets.token_hex(4)}"
    kit.script(refund(680), "ok")
    tools = bank.agent(approval=Approval(timeout=600, summary="`[x](y)`\n# z")).tools
    run = await kit.start(Agent(name, "", tools=tools), "Refund *me*")
    opened = await kit.request(run)
    handle = temporal.get_workflow_handle(run.id)

    assert [request["request"] for request in await until(lambda: parked(handle))] == [
        opened.request
    ]
    assert await (await handle.describe()).static_summary() == f"`{name}: Refund *me*`"
    metadata = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "`'[x](y)' # z`" in metadata.current_details
    assert f"temporal workflow signal -w {run.id} --name approve" in metadata.current_details
    for event in (await handle.fetch_history()).events:
        kind = event.WhichOneof("attributes")
        if kind.startswith(("activity_task_scheduled", "timer_started")):
            assert event.user_metadata.summary.data

    async def waiting(count):
        found = await temporal.count_workflows(f"SignoffAgent='{name}' AND SignoffWaiting=true")
        return found.count == count

    await until(lambda: waiting(1))
    await run.cancel()
    await until(lambda: waiting(0))


async def test_the_ui_has_enough_to_decide_and_its_labels_say_what_happened(kit, bank, temporal):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(approval=Approval(summary="A refund")), "hi", user="ann")
    opened, handle = await kit.request(run), temporal.get_workflow_handle(run.id)

    async def details(having):
        shown = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        return having in shown.current_details and shown.current_details

    shown = await until(lambda: details("--input"))
    assert '    {\n     "amount": "680",\n     "order": "12345"\n    }' in shown
    assert "Waits for: `anyone but ann`" in shown
    await handle.signal("approve", json.loads(shlex.split(shown.rpartition("--input")[2])[0]))
    await until(lambda: details("Signal 1, approve: `refused: YOUR_NAME is a placeholder"))
    assert bank.paid == []
    await kit.client.approve(opened.request, by="lisi")
    assert await handle.result() == "ok"

    events = (await handle.fetch_history()).events
    begun = [event for event in events if not event.HasField("timer_canceled_event_attributes")]
    labels = [json.loads(data) for event in begun if (data := event.user_metadata.summary.data)]
    # A step that was handed over has its label twice.
    labels = [b for a, b in pairwise(["", *labels]) if a != b or b.startswith("Judge")]
    assert [label for label in labels if label.startswith(("refund", "Judge"))] == [
        *("refund: check, then run or ask", "refund only asked: waits for approval"),
        *("Judge approve", "Judge approve", "refund, approved: check again, and run"),
    ]
    failures = [e.activity_task_failed_event_attributes.failure.message for e in events]
    assert [text for text in failures if text] == ["The signal was refused, and changed nothing."]


async def test_the_documented_query_leaves_out_a_terminated_run(kit, bank, temporal):
    [query] = re.findall(r"workflow list --query '(.+)'", (REPO / "docs/operations.md").read_text())
    kit.script(refund(680), "ok")
    await kit.request(run := await kit.start(bank.agent(), "hi"))

    async def listed(count):
        return (await temporal.count_workflows(f'{query} AND WorkflowId="{run.id}"')).count == count

    await until(lambda: listed(1))
    await temporal.get_workflow_handle(run.id).terminate()
    await until(lambda: listed(0))


async def test_runs_work_without_our_search_attributes_and_stay_apart_from_other_servers(
    kit, bank, temporal, signoff_temporal_address, signoff_database_url
):
    name = f"bare-{secrets.token_hex(4)}"
    request = RegisterNamespaceRequest(namespace=name)
    request.workflow_execution_retention_period.FromSeconds(86_400)
    await temporal.workflow_service.register_namespace(request)
    bare = await Client.connect(signoff_temporal_address, namespace=name)

    async def ready():
        with suppress(RPCError):
            return await bare.count_workflows()

    await until(ready)
    async with Kit.open(bare, signoff_database_url) as other:
        other.script(refund(680), "ok")
        run = await other.start(bank.agent(), "hi")
        opened = await other.request(run)

        assert await kit.client.pending() == []
        with pytest.raises(SignoffError, match="another Temporal"):
            await kit.client.run(run.id).result()
        await other.client.approve(opened.request, by="lisi")
        assert await run.result() == "ok"


async def test_a_parked_run_outlives_a_worker_with_the_wrong_agents(kit, bank):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    opened = await kit.request(run)
    await kit.host(Agent("other", ""))
    await kit.client.approve(opened.request, by="lisi")
    await kit.host(bank.agent())

    assert (await run.result(), bank.paid) == ("ok", [680])
