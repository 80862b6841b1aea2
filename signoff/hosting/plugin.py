"""Hosting agents on a Temporal worker that you already run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import VersioningBehavior
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from signoff import otel
from signoff.define.agent import Agent
from signoff.hosting.setup import WorkerSetup
from signoff.hosting.worker import WORKFLOWS
from signoff.middleware import Middleware
from signoff.temporal.connect import open_services
from signoff.temporal.constants import HEARTBEAT_INTERVAL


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
        self._setup = WorkerSetup(agents, deps, middleware)
        self._database_url = database_url
        super().__init__(
            "signoff",
            activities=self._setup.activities,
            workflow_runner=_pass_signoff_through,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        given = config.get("max_heartbeat_throttle_interval", HEARTBEAT_INTERVAL)
        config["max_heartbeat_throttle_interval"] = min(given, HEARTBEAT_INTERVAL)
        own = config.get("interceptors", [])
        present = [*config["client"].config(active_config=True)["interceptors"], *own]
        config["interceptors"] = [*own, *otel.propagators(present), *self._setup.interceptors]
        versioned = (
            deployment := config.get("deployment_config")
        ) and deployment.use_worker_versioning
        self.workflows = (
            [*map(_following_the_newest_version, WORKFLOWS)] if versioned else WORKFLOWS
        )
        return super().configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with (
            open_services(worker.client, self._database_url, worker.task_queue) as services,
            self._setup.open(services, worker.config(active_config=True)),
        ):
            await next(worker)


def _following_the_newest_version(ours: Any) -> type:
    """A pinned run would keep its old worker alive for as long as a person takes to decide.

    Only for a versioned worker: Temporal refuses a versioning behavior from any other.
    """
    define = workflow.defn(
        name=workflow._Definition.must_from_class(ours).name,
        sandboxed=False,
        versioning_behavior=VersioningBehavior.AUTO_UPGRADE,
    )
    return define(type(ours.__name__, (ours,), {"run": ours.run, "__module__": ours.__module__}))


def _pass_signoff_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Spare your workflows from importing signoff and pydantic again for each run."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    modules = ("signoff", "pydantic", "pydantic_core", "annotated_types")
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))
