"""Hosting agents in this process."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any, Self

import temporalio.client
import temporalio.worker

from signoff.define.agent import Agent
from signoff.hosting.presence import BUILD_ID
from signoff.hosting.setup import WorkerSetup
from signoff.middleware import Middleware
from signoff.temporal.connect import open_services
from signoff.temporal.constants import HEARTBEAT_INTERVAL
from signoff.workflows import AgentWorkflow
from signoff.workflows.notify import AnnouncementWorkflow, WebhookWorkflow

WORKFLOWS = [AgentWorkflow, AnnouncementWorkflow, WebhookWorkflow]


class Worker:
    """Hosts agents for as long as its `async with` block lasts.

    Leaving the block drains. Steps in flight get `drain_seconds`, then go to another worker. A
    write that has started is always seen through.

    Args:
        deps: Any object. Tools, guards and hooks get it as `ctx.deps`.
        middleware: Runs for every agent, outside the agent's own.
        temporal: Your own Temporal client. This, `database_url` and `task_queue` come from the
            environment by default.
        max_concurrent_steps: Model and tool calls in flight at once.
    """

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        deps: Any = None,
        *,
        middleware: Sequence[Middleware] = (),
        temporal: temporalio.client.Client | None = None,
        database_url: str | None = None,
        task_queue: str | None = None,
        max_concurrent_steps: int = 200,
        drain_seconds: float = 10,
    ) -> None:
        self._setup = WorkerSetup(agents, deps, middleware)
        self._where = (temporal, database_url, task_queue)
        self._max_concurrent_steps = max_concurrent_steps
        self._drain = timedelta(seconds=drain_seconds)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            services = await stack.enter_async_context(open_services(*self._where))
            config = temporalio.worker.WorkerConfig(
                interceptors=self._setup.interceptors,
                max_concurrent_activities=self._max_concurrent_steps,
                graceful_shutdown_timeout=self._drain,
            )
            await stack.enter_async_context(self._setup.open(services, config))
            worker = temporalio.worker.Worker(
                services.temporal,
                task_queue=services.task_queue,
                workflows=WORKFLOWS,
                build_id=BUILD_ID,
                activities=self._setup.activities,
                interceptors=self._setup.interceptors,
                max_concurrent_activities=self._max_concurrent_steps,
                graceful_shutdown_timeout=self._drain,
                # The SDK would cut it finer, and a late heartbeat passes for a dead worker.
                max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL,
                # How long a dead worker's runs wait for it before another takes them.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
                max_cached_workflows=300,
                # Workflows run on the event loop, with no watch for deadlocks. They hold no user
                # code, and a thread would cost each step more than its workflow does.
                debug_mode=True,
            )
            await stack.enter_async_context(worker)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._stack.__aexit__(*exc_info)
