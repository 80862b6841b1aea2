"""Temporal and the store together: what clients and workers both do to keep the two in step."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from signoff import embedded, otel, settings
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.events import RunFinished
from signoff.inputs import RunInput
from signoff.payloads import Announcement, Ending
from signoff.store import Row, Store, requests, runs
from signoff.text import preview

RPC_TIMEOUT = timedelta(seconds=10)

# A run is stored just before its workflow is started. This long after, the starter has died.
_START_GRACE_SECONDS = 60


@dataclass(frozen=True)
class Backend:
    temporal: Client
    store: Store
    task_queue: str
    namespace_id: str
    ui: str | None

    async def admit(self, id: str, new: RunInput, continues: Row | None = None) -> Row:
        """Store a new run, or return the existing one that it stands for."""
        try:
            return await self.store.transact(runs.create, id, self.namespace_id, new, continues)
        except runs.SessionBusy as busy:
            if await self.reconcile(busy.run):
                raise
        return await self.store.transact(runs.create, id, self.namespace_id, new, continues)

    async def describe(self, run: str) -> WorkflowExecutionDescription | None:
        with talking_to_temporal(self.temporal), suppress_not_found():
            return await self.temporal.get_workflow_handle(run).describe(rpc_timeout=RPC_TIMEOUT)
        return None

    async def reconcile(self, run: str) -> bool:
        """Whether the run is alive. If its workflow is gone, this ends it in the store.

        A terminated workflow runs no code, so that falls to whoever finds it.
        """
        workflow = await self.describe(run)
        if is_running(workflow):
            return True
        row = await self.store.read(runs.find, run)
        if row is None or row.status != "running":
            return False
        if workflow is None and row.namespace != self.namespace_id:
            # A wrong TEMPORAL_ADDRESS must not end runs that are parked on the right one.
            raise SignoffError(
                "other_temporal",
                f"Run {run} was started on another Temporal server or namespace. Point "
                f"TEMPORAL_ADDRESS at it or, if it is gone for good: signoff cancel {run}",
            )
        if workflow is None and not row.iterations and _age(row) < _START_GRACE_SECONDS:
            return True
        state = workflow.status.name.lower() if workflow and workflow.status else "missing"
        cause = f"The run's workflow is {state} in Temporal"
        if workflow and workflow.close_time and workflow.close_time.timestamp() < row.started_at:
            cause = "Temporal already had a workflow with this id, which this store doesn't know"
        message = f"{cause}. To go on under a new id: signoff continue {run}"
        await self.finish(run, Ending("failed", code="terminated", message=message))
        return False

    async def finish(self, run: str, ending: Ending) -> RunFinished:
        finished, cancelled = await self.store.write(
            run, lambda tx: (runs.finish(tx, ending), requests.cancelled_and_announced(tx, run))
        )
        for request in cancelled:
            await self.announce(Announcement(request, "request_closed"))
        return finished

    async def recheck(self, run: str) -> None:
        """Have a parked run look at the store again. If this is lost, the next decision will."""
        with suppress(RPCError):
            await self.temporal.get_workflow_handle(run).signal("recheck", rpc_timeout=RPC_TIMEOUT)

    async def announce(self, announcement: Announcement) -> None:
        """Deliver a webhook from a workflow of its own, so that its retries hold up no run."""
        with talking_to_temporal(self.temporal), suppress(WorkflowAlreadyStartedError):
            await self.temporal.start_workflow(
                "SignoffWebhook",
                announcement,
                id=f"{announcement.request}:{announcement.type}",
                task_queue=self.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                rpc_timeout=RPC_TIMEOUT,
            )


@asynccontextmanager
async def open_backend(
    temporal: Client | None, database_url: str | None, task_queue: str | None
) -> AsyncIterator[Backend]:
    """Whatever is None comes from the environment."""
    ui = settings.temporal_ui()
    if temporal is None:
        temporal, embedded_ui = await _connect()
        ui = ui or embedded_ui
    temporal = otel.propagating(temporal)
    with talking_to_temporal(temporal):
        namespace = await temporal.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=temporal.namespace), retry=True, timeout=RPC_TIMEOUT
        )
    async with Store.open(database_url or settings.database_url()) as store:
        queue = task_queue or settings.task_queue()
        yield Backend(temporal, store, queue, namespace.namespace_info.id, ui)


async def _connect() -> tuple[Client, str | None]:
    try:
        config = ClientConfig.load_client_connect_config()
    except Exception as error:  # The SDK doesn't export its ConfigError.
        message = f"{preview(str(error))}. Check the TEMPORAL_ variables and temporal.toml."
        raise SignoffError("invalid_temporal_config", message) from None
    ui = None
    if not config.get("target_host"):
        server = await asyncio.to_thread(embedded.ensure, settings.home())
        config["target_host"], ui = server.address, server.ui
    try:
        return await asyncio.wait_for(Client.connect(**config), RPC_TIMEOUT.total_seconds()), ui
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise TemporalUnavailable(
            "temporal_unavailable",
            f"Cannot reach Temporal at {config['target_host']}. Start it, correct "
            "TEMPORAL_ADDRESS, or unset that to use the embedded server.",
        ) from error


@contextmanager
def talking_to_temporal(temporal: Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise TemporalUnavailable(
            "temporal_unavailable",
            f"Temporal at {temporal.service_client.config.target_host} did not take the call: "
            f"{preview(error.message).rstrip('.')}. Check the server and the TEMPORAL_ variables.",
        ) from error


@contextmanager
def suppress_not_found() -> Iterator[None]:
    """Temporal says "not found" both of a workflow that is missing and of one that has closed."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def is_running(workflow: WorkflowExecutionDescription | None) -> bool:
    # A description taken just as a run continues as new can be of the execution that it left.
    alive = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
    return workflow is not None and (workflow.status in alive or not workflow.close_time)


def _age(run: Row) -> float:
    return time.time() - float(run.started_at)
