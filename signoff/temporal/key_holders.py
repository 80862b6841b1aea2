"""Which keys a run needs and which its workers have, so that a process can tell it lacks one."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence

from temporalio.client import Client, WorkflowExecution

from signoff.store.db.tables import WorkerRow, shared_queue
from signoff.store.people import workers
from signoff.temporal.encryption import VARIABLE, KeyNeeded, keys_in, named
from signoff.temporal.rpc import RPC_TIMEOUT, quoted, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services

_AT_ONCE = 20


async def missed_by_sender(services: Services, run: str) -> KeyNeeded | None:
    """Why this process must send the run no content.

    With no key it would be plain. With a wrong one it would stop the run for good, since a history
    cannot be changed.
    """
    seen = await services.store.read(workers.seen_if_any_has_a_key)
    if not (services.keys or seen):
        return None
    if (workflow := await services.describe(run)) is None:
        return None
    needed = keys_in(workflow.raw_description)
    readers = [set(worker.key_ids or ()) for worker in workers.present(seen, workflow.task_queue)]
    known = needed.union(*(held for held in readers if needed <= held))
    if not known or not known.isdisjoint(services.keys):
        return None
    return KeyNeeded(f"Nothing was sent: run {run} takes {named(needed or known)}", services.keys)


async def missed_by_workers(services: Services, workflow: WorkflowExecution) -> set[str]:
    """The keys of its history that some running worker lacks."""
    needed = await _needed_for(services.temporal, workflow)
    seen = await services.store.read(workers.seen, workflow.task_queue)
    return {
        id for each in seen if each.is_live for id in needed.difference(each.worker.key_ids or ())
    }


def waits_for(key: str) -> str:
    return (
        f"The run is encrypted, and waits for a worker that has {key}. "
        f"Add that to every worker's {VARIABLE}. See: signoff doctor"
    )


def serving(task_queue: str, live: Sequence[WorkerRow]) -> list[WorkerRow]:
    """Its own workers, and its wraps."""
    return [worker for worker in live if shared_queue(worker.task_queue) == task_queue]


async def of_open_runs(temporal: Client, queues: Collection[str], whole: bool) -> Counter[str]:
    """How many need each key. Unless each history is read `whole`, only its first key counts."""
    room = asyncio.Semaphore(_AT_ONCE)

    async def of(workflow: WorkflowExecution) -> set[str]:
        async with room:
            return await _needed_for(temporal, workflow) if whole else keys_in(workflow.raw_info)

    query = f'TaskQueue IN ({", ".join(map(quoted, queues))}) AND ExecutionStatus = "Running"'
    with talking_to_temporal(temporal):
        found = [each async for each in temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)]
    return Counter(id for ids in await asyncio.gather(*map(of, found)) for id in ids)


async def _needed_for(temporal: Client, workflow: WorkflowExecution) -> set[str]:
    handle = temporal.get_workflow_handle(workflow.id, run_id=workflow.run_id)
    with talking_to_temporal(temporal), suppress_not_found():
        return keys_in(*(await handle.fetch_history(rpc_timeout=RPC_TIMEOUT)).events)
    return set()
