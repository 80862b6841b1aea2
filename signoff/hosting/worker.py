"""Hosting agents: as a plugin on your Temporal worker, or on signoff's own, which uses that."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from temporalio import worker, workflow
from temporalio.client import Client
from temporalio.common import VersioningBehavior
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from signoff import otel
from signoff.activities.call_model import ModelCalls
from signoff.activities.lifecycle import Lifecycle
from signoff.activities.notify import Notifications
from signoff.activities.tool_calls import ToolCalls
from signoff.define.agent import Agent, models_of, tools_of
from signoff.errors import SignoffError
from signoff.hosting.handover import Handover
from signoff.hosting.interceptor import AroundSteps
from signoff.hosting.presence import VERSION, present
from signoff.middleware import Middleware
from signoff.notify.channel import AT_ONCE
from signoff.private_apis import DecodesOnly, set_data_converter, shutdown_requested
from signoff.step.host import Host, toolsets, with_sub_agents
from signoff.temporal.connect import encrypt_with, open_services
from signoff.temporal.constants import HEARTBEAT_INTERVAL, delivery_queue, urgent_queue
from signoff.temporal.encryption import Codec, data_converter
from signoff.temporal.services import Services
from signoff.wire import Endpoints
from signoff.workflows import AgentWorkflow
from signoff.workflows.notify import AnnouncementWorkflow, WebhookWorkflow

if TYPE_CHECKING:
    from signoff.hosting.spans import Tracing

WORKFLOWS = [AgentWorkflow, AnnouncementWorkflow, WebhookWorkflow]
WORKFLOW_NAMES = ["AgentWorkflow", "SignoffAnnouncement", "SignoffWebhook"]

_BUILD_ID = f"signoff-{VERSION}"  # With none, the SDK takes a second to hash every loaded module.


class Worker:
    """Hosts agents for as long as its `async with` block lasts.

    Leaving the block drains. Steps in flight get `drain_seconds`, then go to another worker. A
    write that has started is always seen through.

    Args:
        deps: Any object. Tools, guards and hooks get it as `ctx.deps`.
        middleware: Runs for every agent, outside the agent's own.
        temporal: Your own Temporal client. This, `database_url` and `task_queue` come from the
            environment by default.
        max_concurrent_steps: Model and tool calls in flight at once. A tenth of these places are
            kept for calls that have waited, as for an approval.
    """

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        deps: Any = None,
        *,
        middleware: Sequence[Middleware] = (),
        temporal: Client | None = None,
        database_url: str | None = None,
        task_queue: str | None = None,
        max_concurrent_steps: int = 400,
        drain_seconds: float = 10,
    ) -> None:
        self._plugin = SignoffPlugin(agents, deps=deps, middleware=middleware)
        self._where = (temporal, database_url, task_queue)
        self._config = WorkerConfig(
            build_id=_BUILD_ID,
            max_concurrent_activities=max_concurrent_steps,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
            # How long a dead worker's runs wait for it before another takes them.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            max_cached_workflows=max(max_concurrent_steps, 300),
            # Workflows run on the event loop, with no watch for deadlocks. They hold no user
            # code, and a thread would cost each step more than its workflow does.
            debug_mode=True,
        )

    async def __aenter__(self) -> Self:
        # Not through `plugins=`, which would open it in the background, where an error comes late.
        async with AsyncExitStack() as stack:
            services = await stack.enter_async_context(open_services(*self._where))
            where = WorkerConfig(client=services.temporal, task_queue=services.task_queue)
            config = self._plugin.configure_worker(self._config | where)
            await stack.enter_async_context(self._plugin._open(services, config))
            _spare_the_codec(config)
            main = worker.Worker(**config)
            await stack.enter_async_context(self._plugin._taking_urgent_steps(main))
            await stack.enter_async_context(main)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._stack.__aexit__(*exc_info)


class SignoffPlugin(SimplePlugin):
    """Pass it in your worker's `plugins`. The arguments are those of signoff's own `Worker`."""

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        *,
        deps: Any = None,
        middleware: Sequence[Middleware] = (),
        database_url: str | None = None,
    ) -> None:
        self._database_url = database_url
        self._host = host = Host(_by_name(agents), deps, middleware)
        self._handover, self._tracing = Handover(host), _add_tracing(host)
        self._endpoints, self._notifications = Endpoints(), Notifications(host)
        lifecycle, calls = Lifecycle(host), ToolCalls(host)
        self._steps: list[Callable[..., Any]] = [
            lifecycle.begin_run,
            ModelCalls(host, self._endpoints).call_model,
            calls.run_tool,
            calls.decide,
            calls.sift,
            calls.expire,
            calls.nudge,
            lifecycle.check_messages,
            lifecycle.end_sub_agent,
            lifecycle.stop_calls,
            lifecycle.finish_run,
            self._notifications.address,
            self._notifications.send_webhook,
        ]
        super().__init__(
            "signoff",
            data_converter=data_converter,
            activities=self._steps,
            workflow_runner=_pass_signoff_through,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        encrypt_with(config["client"])
        # The SDK would cut it finer, and a late heartbeat passes for a dead worker.
        given = config.get("max_heartbeat_throttle_interval", HEARTBEAT_INTERVAL)
        config["max_heartbeat_throttle_interval"] = min(given, HEARTBEAT_INTERVAL)
        own = config.get("interceptors", [])
        ours = AroundSteps(self._host, self._handover, self._tracing)
        config["interceptors"] = [*own, *otel.propagators(config["client"], own), ours]
        self.workflows = WORKFLOWS
        if (deployment := config.get("deployment_config")) and deployment.use_worker_versioning:
            self.workflows = list(map(_following_the_newest_version, WORKFLOWS, WORKFLOW_NAMES))
        return super().configure_worker(config)

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        async with (
            open_services(worker.client, self._database_url, worker.task_queue) as services,
            self._open(services, worker.config(active_config=True)),
            self._taking_urgent_steps(worker),
        ):
            await next(worker)

    @asynccontextmanager
    async def _open(self, services: Services, config: WorkerConfig) -> AsyncIterator[None]:
        """Hold what the steps need. `config` is that of the worker which is about to run them."""
        host, agents = self._host, list(self._host.agents.values())
        host.services = services
        host.slots = config.get("max_concurrent_activities") or host.slots
        host.queue = f"{services.task_queue}.worker-{secrets.token_hex(6)}"
        async with aclosing(self._endpoints), AsyncExitStack() as stack:
            if self._tracing:
                await stack.enter_async_context(self._tracing.open())
            for toolset in toolsets(agents):
                await stack.enter_async_context(toolset)
            for agent in with_sub_agents(agents):
                await tools_of(agent)  # Fails now if a toolset repeats a tool's name.
            for side in self._side_workers(services, config):
                await stack.enter_async_context(side)
            async with self._handover.open(config), present(host, config.get("identity")):
                yield

    @asynccontextmanager
    async def _taking_urgent_steps(self, main: worker.Worker) -> AsyncIterator[None]:
        """They are shared among workers like those of `main`, so it has its version and its end."""
        shared = main.config(active_config=True)
        urgent = self._step_worker(urgent_queue(main.task_queue), shared, versioned=True)

        async def drain_along() -> None:
            await shutdown_requested(main)
            await urgent.shutdown()

        async with urgent:
            draining = asyncio.create_task(drain_along())
            try:
                yield
            finally:
                draining.cancel()

    def _step_worker(self, queue: str, shared: WorkerConfig, versioned: bool) -> worker.Worker:
        deployment = shared.get("deployment_config") if versioned else None
        return worker.Worker(
            _without_plugins(self._host.services.temporal),
            task_queue=queue,
            activities=self._steps,
            interceptors=shared["interceptors"],
            build_id=None if deployment else _BUILD_ID,
            deployment_config=deployment,
            max_concurrent_activities=10_000,  # The handover has the places for what is slow.
            max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL,
            graceful_shutdown_timeout=shared["graceful_shutdown_timeout"],
        )

    def _side_workers(self, services: Services, shared: WorkerConfig) -> Iterator[worker.Worker]:
        """They poll the task queues beside those that hold runs' steps for any worker."""
        yield self._step_worker(self._host.queue, shared, versioned=False)
        # Each channel has its own slots, so one that hangs holds up no run and no other channel.
        for channel in self._notifications.channels:
            yield worker.Worker(
                _without_plugins(services.temporal),
                build_id=_BUILD_ID,
                interceptors=shared["interceptors"],
                task_queue=delivery_queue(services.task_queue, channel),
                activities=[self._notifications.deliver],
                max_concurrent_activities=AT_ONCE,
                graceful_shutdown_timeout=timedelta(seconds=3),  # What is cut off is sent again.
            )


def _spare_the_codec(config: WorkerConfig) -> None:
    """The SDK walks through every payload several times, though there may be nothing to do."""
    own = config["client"].data_converter
    if own.external_storage is None:
        config["max_workflow_task_external_storage_concurrency"] = 1  # Or each gets a task.
        if type(own) is DataConverter and own.payload_codec == Codec({}):
            parts = own.payload_converter_class, own.payload_codec, own.failure_converter_class
            set_data_converter(config["client"], DecodesOnly(*parts))


def _without_plugins(client: Client) -> Client:
    """A worker inherits its client's plugins, and ours would start its side workers once more."""
    config = client.config(active_config=True)
    config["plugins"] = []
    return Client(**config)


def _add_tracing(host: Host) -> "Tracing | None":
    if not (choice := otel.choice()):
        return None
    from signoff.hosting.spans import Tracing

    host.middleware = [*host.middleware, tracing := Tracing(choice, host)]
    return tracing


def _by_name(given: Agent | Sequence[Agent]) -> dict[str, Agent]:
    agents = [given] if isinstance(given, Agent) else list(given)
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise SignoffError("invalid_agents", "A worker needs one or more Agent objects.")
    for name, count in Counter(agent.name for agent in agents).items():
        if count > 1:
            raise SignoffError("invalid_agents", f"{count} agents are named {name!r}. Rename one.")
    for agent in with_sub_agents(agents):
        if agent.instruction:  # One without may be there only for direct calls.
            models_of(agent)  # Fails now, and not in the first run, if it has none.
    return {agent.name: agent for agent in agents}


def _following_the_newest_version(ours: Any, name: str) -> type:
    """A pinned run would keep its old worker alive for as long as a person takes to decide.

    Only for a versioned worker: Temporal refuses a versioning behavior from any other.
    """
    behavior = VersioningBehavior.AUTO_UPGRADE
    define = workflow.defn(name=name, sandboxed=False, versioning_behavior=behavior)
    return define(type(ours.__name__, (ours,), {"run": ours.run, "__module__": ours.__module__}))


def _pass_signoff_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Spare your workflows from importing signoff and pydantic again for each run."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    modules = ("signoff", "pydantic", "pydantic_core", "annotated_types")
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))
