"""Erasing a person or a run from both Temporal and the store, and pruning the store."""

import asyncio
import time

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from signoff.define.model import is_amount
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.payloads import CANCELLED, Announcement
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.record import erasure, pruning
from signoff.store.record.search import DAY
from signoff.store.rules import standing
from signoff.store.runs import runs
from signoff.temporal import embedded
from signoff.temporal.rpc import (
    RPC_TIMEOUT,
    announcements_of,
    executions_of,
    suppress_not_found,
    talking_to_temporal,
)
from signoff.temporal.services import Services
from signoff.text import preview

_DELETION_SECONDS = 60
_UNDO_SECONDS = 5
_BATCH_SECONDS = 0.05
_LARGEST_BATCH = 200


async def erase_user(services: Services, tenant: str, user: str) -> list[str]:
    """Each run stays listed as the user's until it is wholly gone, so this can be run again."""
    store, erased, workflows = services.store, list[str](), set[str]()
    ids = await store.read(erasure.runs_of, tenant, user)
    while True:
        for run in ids:
            workflows |= await _erase(services, run)
        erased += ids
        await store.transact(erasure.forget_person, tenant, user)
        # Until their tokens were revoked, they could start more.
        if not (ids := await store.read(erasure.runs_of, tenant, user)):
            await _scrub(services, workflows)
            return erased


async def erase_run(services: Services, run: str) -> None:
    await services.visible_run(run)
    await _scrub(services, await _erase(services, run))


async def prune(store: Store, tenant: str | None, days: float) -> int:
    """In batches, while runs go on."""
    if not is_amount(days):
        message = f"The age to prune is a number of days, 0 or more, not {preview(repr(days))}."
        raise SignoffError("invalid_input", message)
    ended_by = time.time() - float(days) * DAY
    pruned, size, before = 0, 1, None
    while batch := await store.read(pruning.due, tenant, ended_by, before, size):
        began = time.monotonic()
        pruned += await store.transact(pruning.prune, batch)
        took, before = time.monotonic() - began, batch[-1]
        size = min(size * 2, _LARGEST_BATCH) if took < _BATCH_SECONDS else max(size // 2, 1)
        # SQLite has no queue of writers. Another process gets in only if it wakes in a pause.
        await asyncio.sleep(took)
    await store.transact(standing.forget_ended)
    if pruned:
        await store.read(erasure.scrub)
    return pruned


async def _erase(services: Services, run: str) -> set[str]:
    """Erase a run and its undos. Returns the ids of the workflows that went with them."""
    await services.finish(run, CANCELLED)
    # Announcements name those who were asked. These have only just begun, and may not be listed.
    closed = await services.store.read(requests.cancelled_and_announced, run)
    workflows = {run, *(Announcement(request, "request_closed").id for request in closed)}
    workflows |= await announcements_of(services.temporal, run)
    for id in workflows:
        await delete_histories(services, id)
    while undos := await services.store.transact(erasure.erase_run, run):
        for undo in undos:
            await _let_finish(services, undo)
            workflows |= await _erase(services, undo)
    # Its starter may have been slow. From here on, `launch` sees that the run is erased.
    await delete_histories(services, run)
    return workflows


async def _let_finish(services: Services, undo: str) -> None:
    """Once its original is erased, nobody can ask for this undo again. So it gets a moment."""

    def is_working(db: Db) -> bool:
        row = runs.find(db, undo)
        return row is not None and row.status == "running" and not requests.open_in(db, undo)

    patience = time.monotonic() + _UNDO_SECONDS
    while await services.store.read(is_working):
        if time.monotonic() > patience:
            return
        await asyncio.sleep(0.05)


async def _scrub(services: Services, ids: set[str]) -> None:
    """Clear the files that we look after of what was deleted from them."""
    await services.store.read(erasure.scrub)
    if services.embedded_home is None:
        return
    patience = time.monotonic() + _DELETION_SECONDS
    for run in ids:  # Temporal deletes in the background.
        while await services.describe(run) or await executions_of(services.temporal, run):
            if time.monotonic() > patience:
                raise _unfinished()
            await asyncio.sleep(0.2)
    if not await asyncio.to_thread(embedded.scrub, services.embedded_home):
        raise _unfinished()


def _unfinished() -> TemporalUnavailable:
    message = "The store is erased, but Temporal's files are not yet. Erase again in a minute."
    return TemporalUnavailable("temporal_unavailable", message)


async def delete_histories(services: Services, id: str) -> None:
    temporal = services.temporal
    with talking_to_temporal(temporal), suppress_not_found():
        await temporal.get_workflow_handle(id).terminate(reason="erased", rpc_timeout=RPC_TIMEOUT)
    found = {each.run_id for each in await executions_of(temporal, id)}
    # The list can lag behind, so the newest is asked for directly.
    if latest := await services.describe(id):
        found.add(latest.run_id)
    for run_id in found:
        execution = WorkflowExecution(workflow_id=id, run_id=run_id)
        with talking_to_temporal(temporal), suppress_not_found():
            await temporal.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(
                    namespace=temporal.namespace, workflow_execution=execution
                ),
                retry=True,
                timeout=RPC_TIMEOUT,
            )
