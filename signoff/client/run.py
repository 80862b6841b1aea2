"""A handle on one run."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from os import PathLike
from typing import Any, TypeVar, cast, overload
from urllib.parse import quote

from pydantic import BaseModel
from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import WorkflowExecutionDescription, WorkflowHistoryEventFilterType
from temporalio.exceptions import FailureError
from temporalio.service import RPCError

from signoff.client import status
from signoff.client.signals import Receipt, send_message
from signoff.client.status import RunStatus
from signoff.define.files import File, attachments
from signoff.define.inputs import is_name
from signoff.errors import RunFailed, SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.events import Event
from signoff.payloads import CANCELLED, NO_WORKER
from signoff.schemas.validate import restored
from signoff.store import Store, log
from signoff.store.database import through_outages
from signoff.store.db.tables import RunRow
from signoff.store.log import unknown_run
from signoff.store.messages import files
from signoff.store.people import workers
from signoff.store.runs import deltas, runs, turns
from signoff.temporal import key_holders
from signoff.temporal.constants import WORKFLOW_TYPE
from signoff.temporal.encryption import KEY_NEEDED, named
from signoff.temporal.rpc import RPC_TIMEOUT, is_running, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services, other_store

T = TypeVar("T")
Output = TypeVar("Output", bound=BaseModel)

_UNTAKEN_SECONDS = 4
_SEEN_SECONDS = workers.REFRESH_SECONDS + 3
_LAST_SEQ = 2**31 - 1


class Run:
    """Get one from `client.start` or `client.run`. Dropping it does nothing to the run."""

    def __init__(self, services: Services, id: str, output: type[BaseModel] | None = None) -> None:
        if not is_name(id):
            raise unknown_run(id)
        self.id = id
        self._services = services
        self._store = services.store
        self._output = output

    @property
    def url(self) -> str | None:
        """The run's page in Temporal's Web UI, if we know where that is."""
        if self._services.ui is None:
            return None
        namespace = quote(self._services.temporal.namespace, safe="")
        return f"{self._services.ui}/namespaces/{namespace}/workflows/{quote(self.id, safe='')}"

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """Replay the events whose `seq` is above `after`, then follow the run to its end."""
        after = min(after, _LAST_SEQ)
        async with self._following() as next_change:
            while True:
                row, batch = await self._read(runs.events_after, self.id, after)
                for event in batch:
                    yield event
                    if event.type == "run_finished":
                        return
                    after = event.seq
                if after >= row.last_seq:
                    if row.status != "running":
                        return
                    await watch(self._store, row)
                    await next_change()

    @overload
    async def result(self) -> Any: ...
    @overload
    async def result(self, output: type[Output]) -> Output: ...
    async def result(self, output: type[BaseModel] | None = None) -> Any:
        """Wait for the output, or raise `RunFailed`. `output` is the type of a typed one."""
        async with self._following(end_only=True) as next_change:
            while not (finished := await self._read(runs.end_of, self.id)):
                await next_change()
        if finished.error:
            raise RunFailed(finished.error.code, finished.error.message)
        if (output := output or self._output) is None:
            return finished.output
        return restored(output, finished.output, await self._read(turns.last_answer, self.id))

    async def status(self) -> RunStatus:
        workflow = None
        if (row := await self._stored()).status == "running":
            with suppress(TemporalUnavailable):  # The store alone still knows most of it.
                workflow = await self._services.describe(self.id)
                if not is_running(workflow):
                    workflow = None
                    await self._services.check_alive(self.id)
        read = await self._characters_read(workflow) if workflow else 0
        stalled = await self._why_stalled(workflow, row.agent) if workflow else None
        return await self._store.read(status.status, self.id, read, stalled)

    async def send(
        self, text: str, *, files: Sequence[File | str | PathLike[str]] = (), id: str | None = None
    ) -> Receipt:
        """Write to the run while it works or waits. No write starts until the agent has replied.

        Returns "accepted", or "queued" if no worker has confirmed it yet. Raises `run_ended` if it
        came too late, and `blocked` if `before_run` refused it.

        Args:
            id: Sending the same id again adds nothing.
        """
        row = await self._stored()
        return await send_message(self._services, row, text, attachments(files), id)

    async def cancel(self) -> None:
        """Stop the run. A write that has started finishes first, and no other starts."""
        # Until a run is stored, nobody knows whose it is.
        row = await (self._find() if self._services.tenant is None else self._stored())
        if row and row.status != "running":
            return
        temporal = self._services.temporal
        with talking_to_temporal(temporal), suppress_not_found():
            await temporal.get_workflow_handle(self.id).cancel(rpc_timeout=RPC_TIMEOUT)
        if row:
            await self._store.write(self.id, runs.begin_cancelling)
            if not is_running(await self._services.describe(self.id)):
                await self._services.abandon(self.id, CANCELLED)

    async def audit(self) -> list[dict[str, Any]]:
        """The run's events without deltas, with refused signals and late results among them."""
        await self._stored()
        return await self._store.read(log.audit, self.id)

    async def files(self) -> list[File]:
        """What the user attached to this run, and what its tools have returned, in that order."""
        await self._stored()
        return await self._store.read(files.of_run, self.id)

    async def acknowledge(self, seq: int) -> None:
        """Record that a reader has everything up to `seq`. It shows in `status().positions`."""
        await self._services.visible_run(self.id)
        await self._store.write(self.id, runs.acknowledge, seq)

    @asynccontextmanager
    async def _following(
        self, end_only: bool = False
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Gives a function that waits until the run may have changed since it last returned."""

        async def next_change() -> None:
            await changed.wait()
            changed.clear()
            if watcher.done():
                watcher.result()

        while not await through_outages(self._find):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        with self._store.changes.subscribe(self.id, end_only=end_only) as changed:
            watcher = asyncio.create_task(self._watch_workflow())
            watcher.add_done_callback(lambda _: changed.set())
            try:
                yield next_change
            finally:
                watcher.cancel()

    async def _read(self, query: Callable[..., T], *args: Any) -> T:
        return await through_outages(lambda: self._store.read(query, *args))

    async def _find(self) -> RunRow | None:
        """The run's row. One started straight in Temporal has none until a worker takes it."""
        if row := await self._store.read(runs.find, self.id):
            if not self._services.sees(row.tenant):
                raise unknown_run(self.id)
            return row
        workflow = await self._services.describe(self.id)
        if workflow and is_running(workflow) and workflow.workflow_type == WORKFLOW_TYPE:
            if await self._services.is_elsewhere(workflow):
                raise other_store(self.id)
            return None
        return await self._services.visible_run(self.id)

    async def _stored(self) -> RunRow:
        deadline = time.monotonic() + _UNTAKEN_SECONDS
        while (row := await self._find()) is None:
            if time.monotonic() > deadline:
                message = f"No worker has taken run {self.id} yet. Start one with: signoff worker"
                raise SignoffError("no_worker", message)
            await asyncio.sleep(0.1)
        return row

    async def _watch_workflow(self) -> None:
        """Return once the workflow has closed and the store knows it."""
        handle = self._services.temporal.get_workflow_handle(self.id)
        while True:
            await asyncio.sleep(1)  # Most runs end on their own before Temporal need be asked.
            with suppress(RPCError, StoreUnavailable, TemporalUnavailable):
                if not await self._services.check_alive(self.id):
                    return
                closing = WorkflowHistoryEventFilterType.CLOSE_EVENT
                async for _ in handle.fetch_history_events(
                    wait_new_event=True, event_filter_type=closing
                ):
                    pass

    async def _characters_read(self, workflow: WorkflowExecutionDescription) -> int:
        total = 0
        for pending in workflow.raw_description.pending_activities:
            if payloads := pending.heartbeat_details.payloads:
                with suppress(Exception):  # Following a run takes no key or codec.
                    total += sum(await self._services.temporal.data_converter.decode(payloads))
        return total

    async def _why_stalled(self, workflow: WorkflowExecutionDescription, agent: str) -> str | None:
        if workflow.raw_description.pending_workflow_task.attempt > 1:
            with suppress(TemporalUnavailable):
                if missing := await key_holders.missed_by_workers(self._services, workflow):
                    return key_holders.waits_for(named(missing))
        for pending in workflow.raw_description.pending_activities:
            if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
                code = pending.last_failure.application_failure_info.type
                if code == "other_store":  # Its own message says where a database is.
                    return "The workers that take this run use another store. See: signoff doctor"
                if code == KEY_NEEDED:
                    return key_holders.waits_for("its key")
                if code == NO_WORKER:
                    decode = self._services.temporal.data_converter.decode_failure
                    with suppress(Exception):
                        return cast(FailureError, await decode(pending.last_failure)).message
                    return "No worker has the code that this run needs. See: signoff doctor"
        if _has_untaken_work(workflow):  # As it also has when the workers are only busy.
            seen = await self._store.read(workers.seen, workflow.task_queue, _SEEN_SECONDS)
            if not any(each.is_live for each in seen):
                return status.untaken(workflow.task_queue, agent)
        return None


async def watch(store: Store, run: RunRow) -> None:
    """Have the run's next deltas saved as they come. Call it before each wait for a change."""
    if deltas.is_due_a_watch(run):
        with suppress(SignoffError):  # One who may only read the database gets them every 2 s.
            await store.write(run.id, deltas.watch)


def _has_untaken_work(workflow: WorkflowExecutionDescription) -> bool:
    raw = workflow.raw_description
    waiting_since = [
        max(pending.scheduled_time.ToSeconds(), pending.next_attempt_schedule_time.ToSeconds())
        for pending in raw.pending_activities
        if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    ]
    task = raw.pending_workflow_task
    if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
        waiting_since.append(task.scheduled_time.ToSeconds())
    return any(time.time() - since > _UNTAKEN_SECONDS for since in waiting_since)
