"""An agent as a step in a user's own workflow, on the user's own worker."""

import uuid
from contextlib import AsyncExitStack, suppress

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import (
    ResetWorkflowExecutionRequest,
    SetWorkerDeploymentCurrentVersionRequest,
)
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkerDeploymentVersion
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError
from temporalio.worker import Replayer, Worker, WorkerDeploymentConfig

from signoff import Agent, SignoffPlugin, connect, tool
from signoff.payloads import OUTPUT_IN_HISTORY
from signoff.testing import ScriptedModel, call
from tests.support import events_of, next_event, until
from tests.support.bank import Bank
from tests.support.flows import (
    Direct,
    Invoice,
    Long,
    Named,
    Race,
    Review,
    Reviewed,
    Steps,
    Typed,
    Versioned,
)
from tests.support.flows_passed_through import PassedThrough

INVOICE = '{"total": "0.10", "dueDate": "2031-03-01"}'


class App:
    """The user's worker, with an agent that pays what it is told to. "big" needs approval."""

    def __init__(self, stack, temporal, database_url):
        self.stack, self.temporal, self.database_url = stack, temporal, database_url
        self.id = self.queue = f"flow-{uuid.uuid4()}"
        self.paid = []

        @tool(approval=lambda what: what == "big")
        def pay(what: str) -> str:
            self.paid.append(what)
            return f"paid {what}"

        self.payer = self.agent(
            "payer",
            lambda request: call("pay", what=request["messages"][0]["content"]),
            lambda request: request["messages"][-1]["content"],
            tools=[pay],
        )

    def agent(self, name, *script, instruction="", **options):
        self.model = self.stack.enter_context(ScriptedModel(*script))
        return Agent(name, instruction, model=self.model.model, **options)

    def worker(self, **options):
        """With no `build_id`, the SDK takes a second to hash every loaded module."""
        return Worker(self.temporal, task_queue=self.queue, build_id="test", **options)

    async def start(self, flow, *arguments, agents=()):
        enter, where = self.stack.enter_async_context, {"database_url": self.database_url}
        plugins = [SignoffPlugin(agents or self.payer, **where)]
        self.client = await enter(connect(self.temporal, task_queue=self.queue, **where))
        await enter(self.worker(workflows=[flow], plugins=plugins))
        self.first = await self.temporal.start_workflow(
            flow.run, args=arguments, id=self.id, task_queue=self.queue
        )
        return self.temporal.get_workflow_handle(self.id)

    async def reset(self, run_id, task=0):
        """Go back to one of an execution's workflow tasks, and forget later signals."""
        history = await self.temporal.get_workflow_handle(self.id, run_id=run_id).fetch_history()
        completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        tasks = [event.event_id for event in history.events if event.event_type == completed]
        request = ResetWorkflowExecutionRequest(
            namespace=self.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=self.id, run_id=run_id),
            workflow_task_finish_event_id=tasks[task],
            request_id=str(uuid.uuid4()),
            reset_reapply_exclude_types=[ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL],
        )
        await self.temporal.workflow_service.reset_workflow_execution(request)

    async def has(self, kind):
        history = await self.temporal.get_workflow_handle(self.id).fetch_history()
        return any(event.event_type == kind for event in history.events)


@pytest.fixture
async def app(temporal, signoff_database_url):
    async with AsyncExitStack() as stack:
        yield App(stack, temporal, signoff_database_url)


def with_pydantic(temporal):
    return Client(**temporal.config() | {"data_converter": pydantic_data_converter})


@pytest.mark.parametrize("converter", [lambda same: same, with_pydantic], ids=["json", "pydantic"])
@pytest.mark.parametrize("flow", [Typed, PassedThrough])
async def test_a_workflow_in_the_sandbox_gets_typed_output(app, flow, converter):
    app.temporal = converter(app.temporal)
    reader = app.agent("reader", INVOICE, instruction="In {currency}.", output=Invoice)

    assert await (await app.start(flow, "reader", agents=reader)).result() == "0.20 by March"
    assert app.model.requests[0]["messages"][0]["content"].startswith("In EUR.")


async def test_a_direct_call_is_a_step_and_its_status_is_the_failures_type(app):
    bank = Bank()
    flow = await app.start(Direct, ["0.10", "900", "0.10"], agents=bank.agent())
    [request] = await until(app.client.pending)
    await app.client.deny(request.request, by="lisi")

    assert await flow.result() == ["Paid 0.10.", "denied: lisi denied this call.", "Paid 0.10."]
    assert len(set(bank.keys)) == 2


async def test_a_workflow_needs_no_plugin_when_another_queue_hosts_the_agent(app, kit):
    await kit.host(app.payer)
    async with app.worker(workflows=[Steps]):
        arguments = [[["a"]], kit.task_queue]
        handle = await app.temporal.start_workflow(
            Steps.run, args=arguments, id=app.id, task_queue=app.queue
        )
        assert await handle.result() == ["paid a"]


@pytest.mark.parametrize("converter", [lambda same: same, with_pydantic], ids=["json", "pydantic"])
async def test_an_approval_inside_is_decided_like_any_other(app, converter):
    app.temporal = converter(app.temporal)
    flow = await app.start(Steps, [["a", "big"], ["b"]], None)
    (opened,) = await until(app.client.pending)
    assert (opened.user, opened.arguments) == ("ann", {"what": "big"})
    assert "big" not in app.paid and "b" not in app.paid

    await app.client.approve(opened.request, by="lisi")
    assert await flow.result() == ["paid a", "paid big", "paid b"]
    await Replayer(workflows=[Steps], build_id="test").replay_workflow(await flow.fetch_history())


async def test_the_same_call_made_again_is_a_new_run(app):
    flow = await app.start(Steps, [["a", "a"], None, ["a"], None, ["a"]], None)
    await flow.result()

    assert app.paid == ["a"] * 4


@pytest.mark.parametrize(
    ("name", "line", "code"),
    [
        ("reader", {"status": 401}, "model_failed"),
        ("nobody", "", "unknown_agent"),
        ("reader", "Plain words.", "invalid_output"),
    ],
)
async def test_a_failure_reaches_the_workflow_with_its_code(app, name, line, code):
    flow = await app.start(Typed, name, agents=app.agent("reader", line))
    assert await flow.result() == f"failed with {code}"


async def test_a_workflow_gets_typed_output_as_the_model_said_it(app):
    reviewer = app.agent("reviewer", '{"needs_review": true, "cents": 5}', output=Review)
    flow = await app.start(Reviewed, agents=[reviewer])
    assert await flow.result() == "Review(needs_review=True, cents=500)"


async def test_an_output_too_large_for_history_fails_and_is_never_cut(app):
    @tool(return_directly=True)
    def write(size: int) -> str:
        return "🙂" * size

    line = lambda request: call("write", size=request["messages"][0]["content"])  # noqa: E731
    sizes = [[str(OUTPUT_IN_HISTORY)], [str(OUTPUT_IN_HISTORY + 1)]]
    flow = await app.start(Steps, sizes, None, agents=app.agent("payer", line, tools=[write]))

    with pytest.raises(WorkflowFailureError) as failure:
        await flow.result()
    too_large, _ = await app.client.runs()
    assert failure.value.cause.type == "output_too_large"
    assert too_large.run in failure.value.cause.message
    assert len(await app.client.run(too_large.run).result()) == OUTPUT_IN_HISTORY + 1


@pytest.mark.parametrize("end", ["cancel", "terminate", "reset and cancel"])
async def test_ending_the_workflow_cancels_the_run_and_closes_its_request(app, end):
    flow = await app.start(Steps, [["big"]], None)
    (opened,) = await until(app.client.pending)
    if end == "reset and cancel":
        await app.reset(app.first.first_execution_run_id)
        await until(lambda: app.has(EventType.EVENT_TYPE_TIMER_STARTED))
    await (flow.terminate() if end == "terminate" else flow.cancel())

    assert (await events_of(app.client.run(opened.run)))[-1].status == "cancelled"
    assert (await app.client.pending(), app.paid) == ([], [])
    with pytest.raises(WorkflowFailureError) as failure:
        await flow.result()
    assert isinstance(failure.value.cause, CancelledError) == (end != "terminate")


@pytest.mark.parametrize("earlier", [[], [["a"], None]], ids=["first", "continued as new"])
async def test_a_reset_of_the_current_execution_repeats_no_action(app, earlier):
    flow = await app.start(Steps, [*earlier, ["b"], ["b"]], None)
    await flow.result()
    last, paid, asked = (await flow.describe()).run_id, list(app.paid), len(app.model.requests)
    await app.reset(last)

    assert await flow.result() == ["paid b", "paid b"]
    assert (await flow.describe()).run_id != last
    assert (app.paid, len(app.model.requests)) == (paid, asked)


@pytest.mark.parametrize(
    ("start", "paid"),
    [((Named, ["a", "b"]), ["a", "b"]), ((Steps, [["a"], None, ["b"]], None), ["a", "b", "b"])],
    ids=["own ids", "default ids"],
)
async def test_only_ids_of_your_own_hold_when_an_earlier_execution_is_reset(app, start, paid):
    flow = await app.start(*start)
    await flow.result()
    await app.reset(app.first.first_execution_run_id)
    await flow.result()

    assert app.paid == paid


@pytest.mark.parametrize("task", [0, -1], ids=["before the call", "after the call"])
async def test_a_reset_keeps_an_open_request_and_waits_for_it(app, task):
    flow = await app.start(Steps, [["a"], ["big"]], None)
    (opened,) = await until(app.client.pending)
    await app.reset(app.first.first_execution_run_id, task)
    if task == 0:
        await until(lambda: app.has(EventType.EVENT_TYPE_TIMER_STARTED))
    await app.client.approve(opened.request, by="lisi")

    assert await flow.result() == ["paid a", "paid big"]
    assert app.paid == ["a", "big"]


async def test_after_a_reset_calls_in_another_order_find_their_own_runs(app):
    flow = await app.start(Race)
    await until(lambda: app.has(EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED))
    await flow.signal(Race.ask, ["a", "b"])
    await flow.result()
    await app.reset(app.first.first_execution_run_id)
    await flow.signal(Race.ask, ["b", "c", "a"])

    assert await flow.result() == {task: f"paid {task}" for task in "abc"}
    assert app.paid == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("characters", "output"), [(400_000, "400000"), (800_000, "failed with input_too_large")]
)
async def test_a_long_input_works_or_is_refused_at_once(app, characters, output):
    reader = app.agent("reader", lambda request: str(request["messages"][0]["content"].count("退")))

    assert await (await app.start(Long, characters, agents=[reader])).result() == output


async def test_on_versioned_workers_a_parked_run_follows_the_newest_version(app):
    where = {"database_url": app.database_url}

    def worker(build):
        config = WorkerDeploymentConfig(WorkerDeploymentVersion(app.id, build), True)
        options = {"workflows": [Versioned], "plugins": [SignoffPlugin(app.payer, **where)]}
        return Worker(app.temporal, task_queue=app.queue, deployment_config=config, **options)

    async def made_current(build):
        request = SetWorkerDeploymentCurrentVersionRequest(
            namespace="default",
            deployment_name=app.id,
            build_id=build,
            ignore_missing_task_queues=True,
        )
        with suppress(RPCError):  # Until the worker has polled.
            return await app.temporal.workflow_service.set_worker_deployment_current_version(
                request
            )

    async with connect(app.temporal, task_queue=app.queue, **where) as client:
        async with worker("1"):
            await until(lambda: made_current("1"))
            run = await client.start("payer", "big")
            opened = await next_event(run, "request_opened")
        async with worker("2"):
            await until(lambda: made_current("2"))
            await client.approve(opened.request, by="lisi")
            assert await run.result() == "paid big"
