"""Everything that one worker needs to run agents: the activities, and what they hold open."""

import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any

from temporalio.worker import WorkerConfig

from signoff import otel
from signoff.activities.call_model import ModelCalls
from signoff.activities.decide import Decisions
from signoff.activities.lifecycle import Lifecycle
from signoff.activities.notify import Notifications
from signoff.activities.run_tool import ToolCalls
from signoff.define.agent import Agent, models_of, tools_of
from signoff.errors import SignoffError
from signoff.hosting.handover import Handover
from signoff.hosting.own_store import OwnStoreOnly
from signoff.hosting.presence import present
from signoff.hosting.side_queues import side_workers
from signoff.middleware import Middleware
from signoff.step.host import Host, toolsets, with_sub_agents
from signoff.temporal.services import Services
from signoff.wire import Endpoints

if TYPE_CHECKING:
    from signoff.otel.run_spans import Tracing


class WorkerSetup:
    """The activities exist before `open`, because a Temporal worker wants them when it is built."""

    def __init__(
        self, agents: Agent | Sequence[Agent], deps: Any, middleware: Sequence[Middleware]
    ) -> None:
        self._agents = [agents] if isinstance(agents, Agent) else list(agents)
        _check(self._agents)
        self._host = Host({agent.name: agent for agent in self._agents}, deps, middleware)
        self.tracing = _tracing(self._host)
        self._host.middleware = [*middleware, *(tracing.calls for tracing in self.tracing)]
        self._handover = Handover(self._host)
        self.interceptors = [self._handover, OwnStoreOnly(self._host), *self.tracing]
        self._endpoints = Endpoints()
        self._notifications = Notifications(self._host)
        lifecycle, decisions = Lifecycle(self._host), Decisions(self._host)
        self.activities: list[Callable[..., Any]] = [
            lifecycle.begin_run,
            ModelCalls(self._host, self._endpoints).call_model,
            ToolCalls(self._host).run_tool,
            decisions.decide,
            decisions.sift,
            decisions.expire,
            decisions.nudge,
            lifecycle.check_messages,
            lifecycle.end_sub_agent,
            lifecycle.stop_calls,
            lifecycle.finish_run,
            self._notifications.address,
            self._notifications.send_webhook,
        ]

    @asynccontextmanager
    async def open(self, services: Services, config: WorkerConfig) -> AsyncIterator[None]:
        """`config` is that of the Temporal worker which is about to run the activities."""
        self._host.services = services
        self._host.slots = config.get("max_concurrent_activities") or self._host.slots
        self._host.queue = f"{services.task_queue}.worker-{secrets.token_hex(6)}"
        async with aclosing(self._endpoints), AsyncExitStack() as stack:
            for tracing in self.tracing:
                await stack.enter_async_context(tracing.open())
            for toolset in toolsets(self._agents):
                await stack.enter_async_context(toolset)
            for agent in with_sub_agents(self._agents):
                await tools_of(agent)  # Fails now if a toolset repeats a tool's name.
            shared = config | {"activities": self.activities}
            for worker in side_workers(self._host, self._notifications, shared):
                await stack.enter_async_context(worker)
            await stack.enter_async_context(self._handover.open(config))
            await stack.enter_async_context(present(self._host, config.get("identity")))
            yield


def _tracing(host: Host) -> list["Tracing"]:
    """The worker's interceptor, if tracing is on."""
    if not (choice := otel.choice()):
        return []
    from signoff.otel.run_spans import Tracing

    return [Tracing(choice, host)]


def _check(agents: list[Agent]) -> None:
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise SignoffError("invalid_agents", "A worker needs one or more Agent objects.")
    for name, count in Counter(agent.name for agent in agents).items():
        if count > 1:
            raise SignoffError("invalid_agents", f"{count} agents are named {name!r}. Rename one.")
    for agent in with_sub_agents(agents):
        if agent.instruction:  # One without may be there only for direct calls.
            models_of(agent)  # Fails now, and not in the first run, if it has none.
