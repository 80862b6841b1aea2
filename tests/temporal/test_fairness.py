"""Runs at a busy worker."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollWorkflowTaskQueueRequest

from signoff import Agent, Approval, Worker, tool
from signoff.middleware import Middleware
from signoff.testing import ScriptedModel, call
from tests.support import next_event, statuses, until


async def test_one_run_does_not_wait_behind_all_of_anothers(kit, temporal):
    crowd = [{"tenant": "大" * 60, "user": f"user{number}"} for number in range(40)]
    crowd += [{"user": "ann"}] * 40
    await asyncio.gather(*(kit.client.start("a", "hi", **who) for who in crowd))
    late = [await kit.client.start("a", "hi", **who) for who in ({"tenant": "t"}, {"user": "bob"})]

    service = temporal.workflow_service
    queue = {"namespace": temporal.namespace, "task_queue": TaskQueue(name=kit.task_queue)}

    async def all_are_queued():
        kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        request = DescribeTaskQueueRequest(**queue, task_queue_type=kind, report_stats=True)
        return (await service.describe_task_queue(request)).stats.approximate_backlog_count >= 82

    await until(all_are_queued)
    poll = PollWorkflowTaskQueueRequest(**queue)
    first = [await service.poll_workflow_task_queue(poll) for _ in range(12)]
    assert {run.id for run in late} <= {task.workflow_execution.workflow_id for task in first}


async def test_a_run_that_waits_for_a_busy_worker_does_not_need_one(
    kit, temporal, signoff_database_url, monkeypatch
):
    @tool(read_only=True)
    async def hold() -> None:
        held.set()
        await asyncio.Event().wait()

    async def needs_worker():
        return (await run.status()).needs_worker

    held = asyncio.Event()
    monkeypatch.setattr("signoff.client.run._UNTAKEN_SECONDS", 0)
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    with ScriptedModel([call("hold"), call("hold")]) as model:
        agent = Agent("a", "", tools=[hold], model=model.model)
        async with Worker(
            agent, temporal=temporal, max_concurrent_steps=1, drain_seconds=0, **where
        ):
            await kit.client.start(agent, "hi")
            await held.wait()
            run = await kit.client.start(agent, "hi")

            async def has_untaken_step():
                described = await temporal.get_workflow_handle(run.id).describe()
                return described.raw_description.pending_activities

            await until(has_untaken_step)
            assert not await needs_worker()
    await until(needs_worker)


async def test_one_run_leaves_half_the_slots_and_a_decision_is_urgent(
    kit, temporal, signoff_database_url
):
    @tool(read_only=True)
    async def hold() -> None:
        began.append("hold")
        await asyncio.Event().wait()

    @tool(approval=True)
    async def pay() -> None:
        began.append("pay")

    began = []
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    with ScriptedModel([call("hold")] * 10) as model:
        agent = Agent("a", "", tools=[hold, pay], model=model.model)
        async with Worker(
            agent, temporal=temporal, max_concurrent_steps=4, drain_seconds=0, **where
        ):
            await kit.client.start(agent, "hi")
            await until(lambda: len(began) >= 2)
            await kit.approve(payment := await kit.client.call(agent, "pay"))
            await payment.result()
            assert began == ["hold", "hold", "pay"]
    history = await temporal.get_workflow_handle(payment.id).fetch_history()
    steps = [event.activity_task_scheduled_event_attributes for event in history.events]
    assert [s.priority.priority_key for s in steps if s.activity_type.name == "signoff.decide"] == [
        1
    ]


class Crowd(Middleware):
    """Slow calls and slow turns, which go on until the test is over."""

    def __init__(self):
        self.began, self.over = [], threading.Event()

    async def before_model(self, ctx, request):
        if ctx.user == "turn":
            await self.hold()
        return request

    async def hold(self) -> None:
        self.began.append(1)
        await asyncio.Event().wait()

    def block(self) -> None:
        self.began.append(1)
        self.over.wait()


@asynccontextmanager
async def crowded(kit, temporal, database_url, script, places):
    crowd, brief = Crowd(), Approval(timeout=3)
    tools = [tool(each, read_only=True) for each in (crowd.hold, crowd.block)]
    tools += [tool(lambda: "paid", name="pay", approval=True)]
    tools += [tool(lambda: "paid", name="brief", approval=brief)]
    where = {"temporal": temporal, "database_url": database_url, "task_queue": kit.task_queue}
    with ScriptedModel(script) as model:
        agent = Agent("a", "", tools=tools, model=model.model, middleware=[crowd])
        async with Worker(agent, max_concurrent_steps=places, drain_seconds=0, **where):
            try:
                yield crowd
            finally:
                crowd.over.set()


@pytest.mark.parametrize("slow", ["wide", "hold", "block", "turn"])
async def test_a_full_worker_acts_on_decisions_expiries_messages_and_cancels(
    kit, temporal, signoff_database_url, slow
):
    def script(request):
        name = request["messages"][0]["content"]
        return [call("hold")] * 5 if name == "wide" else call(name)

    async with crowded(kit, temporal, signoff_database_url, script, places=10) as crowd:
        approved, denied = [await kit.client.call("a", "pay") for _ in range(2)]
        parked = await kit.client.start("a", "pay")
        expired = await kit.client.call("a", "brief")
        for run in (approved, denied, parked, expired):
            await next_event(run, "request_opened")
        for _ in range(3 if slow == "wide" else 11):
            await kit.client.start("a", slow, user=slow)
        await until(lambda: len(crowd.began) == 9)

        await kit.approve(approved)
        await kit.deny(denied)
        assert await statuses(approved) == ["ok"]
        assert await statuses(denied) == await statuses(expired) == ["denied"]
        await parked.send("Wait.")
        await next_event(parked, "user_message")
        for run in (parked, await kit.client.start("a", "pay"), await kit.client.call("a", "pay")):
            await run.cancel()
            assert (await next_event(run, "run_finished")).status == "cancelled"
        assert len(crowd.began) == 9


async def test_a_runs_own_slow_calls_do_not_hold_up_its_approved_one(
    kit, temporal, signoff_database_url
):
    script = [call("pay"), *[call("hold")] * 12]
    async with crowded(kit, temporal, signoff_database_url, script, places=20) as crowd:
        run = await kit.client.start("a", "hi")
        await until(lambda: len(crowd.began) == 10)
        await kit.approve(run)
        assert (await next_event(run, "tool_finished")).status == "ok"
        assert len(crowd.began) == 10
