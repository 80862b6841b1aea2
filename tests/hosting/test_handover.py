"""Quick steps are local activities. A slow one is handed over, and holds nothing up."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowFailureError

from signoff import Agent, RunFailed, Worker, tool
from signoff.hosting import handover
from signoff.step import still_wanted, timing
from signoff.testing import ScriptedModel, call
from tests.support import next_event, statuses, until


@pytest.fixture
def all_quick(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr(handover, "_QUICK_SECONDS", 60)
    monkeypatch.setattr(handover, "_LONGEST_TASK_SECONDS", 600)
    monkeypatch.setattr(handover, "_SLOW_SECONDS", 600)


class Slow:
    def __init__(self, **options):
        self.starts, self.ends, self.go = 0, 0, asyncio.Event()

        async def slow() -> str:
            self.starts += 1
            await self.go.wait()
            self.ends += 1
            return "Done."

        self.tool = tool(slow, **options)


async def steps(temporal, run):
    """How the label of each activity in the history begins, and whether it was local."""
    events = (await temporal.get_workflow_handle(run.id).fetch_history()).events
    return [
        (re.split("[:,]", json.loads(event.user_metadata.summary.data))[0], local)
        for event in events
        if (local := event.marker_recorded_event_attributes.marker_name == "core_local_activity")
        or event.HasField("activity_task_scheduled_event_attributes")
    ]


async def handed_over(temporal, run):
    async def is_running():
        described = await temporal.get_workflow_handle(run.id).describe()
        return any(
            each.activity_type.name == "signoff.run_tool" and each.HasField("last_started_time")
            for each in described.raw_description.pending_activities
        )

    await until(is_running)


async def test_each_call_is_an_activity_with_its_label_and_there_are_no_others(
    kit, temporal, all_quick
):
    kit.script(call("pay"), [call("pay"), call("pay")], "ok")
    run = await kit.start(Agent("a", "", tools=[tool(lambda: "Paid.", name="pay")]), "hi")
    await temporal.get_workflow_handle(run.id).result()

    assert await steps(temporal, run) == [
        ("a turn 1", False),
        ("pay", True),
        ("a turn 2", True),
        ("pay", False),
        ("pay", False),
        ("a turn 3", True),
    ]


async def test_after_a_slow_first_turn_no_turn_begins_as_a_local_activity(
    kit, temporal, all_quick, monkeypatch
):
    monkeypatch.setattr(handover, "_SLOW_SECONDS", 0)
    kit.script(call("pay"), "ok")
    run = await kit.start(Agent("a", "", tools=[tool(lambda: "Paid.", name="pay")]), "hi")
    await temporal.get_workflow_handle(run.id).result()

    assert await steps(temporal, run) == [("a turn 1", False), ("pay", True), ("a turn 2", False)]


async def test_a_slow_write_runs_once_shows_as_pending_and_is_not_local_again(kit, temporal):
    slow = Slow()
    kit.script(call("slow"), call("slow"), "ok")
    run = await kit.start(Agent("a", "", tools=[slow.tool]), "hi")
    await handed_over(temporal, run)
    state = await temporal.get_workflow_handle(run.id).query("state")
    assert state["steps"] == ["run_tool: slow: check, then run or ask"]
    slow.go.set()
    await temporal.get_workflow_handle(run.id).result()

    assert await statuses(run) == ["ok", "ok"]
    assert slow.starts == 2
    assert [local for label, local in await steps(temporal, run) if label == "slow"] == [
        True,
        False,
        False,
    ]


async def test_a_cancel_does_not_wait_for_a_slow_read(kit, temporal):
    slow = Slow(read_only=True)
    kit.script(call("slow"), "ok")
    run = await kit.start(Agent("a", "", tools=[slow.tool]), "hi")
    await handed_over(temporal, run)
    await run.cancel()

    with pytest.raises(RunFailed, match="cancelled"):
        await run.result()
    assert (slow.starts, slow.ends) == (1, 0)


async def test_a_cancel_lets_a_write_that_was_handed_over_finish(kit, temporal):
    slow = Slow()
    kit.script(call("slow"), "ok")
    run = await kit.start(Agent("a", "", tools=[slow.tool]), "hi")
    await handed_over(temporal, run)
    await run.cancel()

    async def has_halted():
        return ("Stop the calls", False) in await steps(temporal, run)

    await until(has_halted)
    slow.go.set()
    assert await statuses(run) == ["ok"]
    assert (await run.status()).status == "cancelled"


@pytest.mark.parametrize("how", ["cancel", "terminate"])
@pytest.mark.parametrize("during", ["turn", "write"])
async def test_no_local_write_starts_after_a_stop_that_only_temporal_knows_of(
    kit, temporal, all_quick, how, during
):
    paid, loop = [], asyncio.get_running_loop()
    workflow = temporal.get_workflow_handle(id := f"{kit.task_queue}-run")

    @tool
    async def pay() -> None:
        paid.append(1)
        if during == "write":
            await getattr(workflow, how)()

    def second_turn(request):
        if during == "turn":
            asyncio.run_coroutine_threadsafe(getattr(workflow, how)(), loop).result()
        return call("pay")

    kit.script(call("pay"), second_turn, "ok")
    run = await kit.start(Agent("a", "", tools=[pay]), "hi", id=id)
    with pytest.raises(WorkflowFailureError):
        await workflow.result()
    with pytest.raises(RunFailed, match=how):
        await run.result()
    await kit.stop_worker()
    assert paid == [1]


async def test_only_a_write_that_follows_a_local_step_asks_temporal(kit, all_quick, monkeypatch):
    asked = []

    async def ask(services):
        asked.append(len(model.requests))

    monkeypatch.setattr(still_wanted, "_ask", ask)
    monkeypatch.setattr(still_wanted, "_FRESH_SECONDS", 60)
    model = kit.script(call("pay"), call("pay"), "ok")
    run = await kit.start(Agent("a", "", tools=[tool(lambda: "Paid.", name="pay")]), "hi")

    assert await statuses(run) == ["ok", "ok"]
    assert asked == [2]


async def test_retries_are_counted_across_local_and_ordinary_attempts(kit, all_quick):
    asked = []

    def guard():
        asked.append(1)
        raise ConnectionError

    kit.script(call("pay"), "ok")
    pay = tool(lambda: "Paid.", name="pay", guard=guard, retries=2)
    run = await kit.start(Agent("a", "", tools=[pay]), "hi")

    assert await statuses(run) == ["error"]
    assert len(asked) == 3


async def test_a_worker_that_stops_sees_its_write_through_and_gives_up_its_read(kit, temporal):
    write, read = Slow(name="write"), Slow(name="read", read_only=True)
    kit.script(lambda request: call(request["messages"][0]["content"]), "ok")
    agent = Agent("a", "", tools=[write.tool, read.tool])
    runs = [await kit.start(agent, name) for name in ("write", "read")]
    for run in runs:
        await handed_over(temporal, run)
    await until(lambda: write.starts and read.starts)
    stopping = asyncio.create_task(kit.stop_worker())
    assert not (await asyncio.wait([stopping], timeout=1))[0]
    write.go.set()
    await stopping
    read.go.set()
    await kit.host(agent)

    assert [await statuses(run) for run in runs] == [["ok"], ["ok"]]
    assert (write.starts, read.starts, read.ends) == (1, 2, 1)


async def test_steps_that_were_handed_over_count_towards_a_workers_limit(
    kit, temporal, signoff_database_url
):
    slow, where = Slow(), {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    with ScriptedModel(call("slow"), "ok") as model:
        agent = Agent("a", "", tools=[slow.tool], model=model.model)
        async with Worker(agent, temporal=temporal, max_concurrent_steps=1, **where):
            await next_event(first := await kit.client.start(agent, "hi"), "tool_started")
            await handed_over(temporal, first)
            await handed_over(temporal, second := await kit.client.call(agent, "slow"))
            await asyncio.sleep(0.5)
            assert slow.starts == 1
            slow.go.set()
            assert [await statuses(first), await statuses(second)] == [["ok"], ["ok"]]


@pytest.mark.parametrize(("cpu", "idle"), [(0, 2), (1, 1), (2, 0.5), (4, 0.5)])
async def test_time_spent_computing_stretches_the_limits_fourfold_at_most(monkeypatch, cpu, idle):
    timing._handed_out.set(timing._HandedOut(None, received=100, cpu=10))
    clocks = SimpleNamespace(monotonic=lambda: 102, process_time=lambda: 10 + cpu)
    monkeypatch.setattr(timing, "time", clocks)
    assert timing.seconds_idle() == idle
