"""Keeping local activities short.

While one runs, its workflow hears no signal and Temporal's UI shows nothing. So a step that turns
out slow is handed over: it runs on, its local activity ends with a `Redirect` to this worker's own
queue, and the ordinary activity that arrives there waits for it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from contextvars import Context, copy_context
from dataclasses import replace
from typing import Any, NamedTuple

from temporalio import activity, worker

from signoff.payloads import Redirect, Replied, reserve
from signoff.private_apis import workflow_task
from signoff.step.activity import Elsewhere, TryAgain, heartbeats, reporting_errors, uninterrupted
from signoff.step.host import Host
from signoff.step.timing import attempt, note_start, seconds_idle
from signoff.temporal.constants import URGENT

# These are in `seconds_idle`: handing steps over would only add to the load of a busy worker.
_QUICK_SECONDS = 0.25
_LONGEST_TASK_SECONDS = 0.5  # For which local activities in a row may keep signals waiting.
_SLOW_SECONDS = 0.6  # For an ordinary turn. A first one may also have had to connect.
_KEPT_SECONDS = 20  # A result that no activity has come for. It is in the store too.
_COUNTED = ("signoff.call_model", "signoff.run_tool")

Work = Callable[[], Awaitable[Any]]


class _Job(NamedTuple):
    task: asyncio.Task[Any]
    context: Context


class Handover:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._jobs: dict[str, _Job] = {}
        self._minders: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def open(self, config: worker.WorkerConfig) -> AsyncIterator[None]:
        # Temporal's own limit leaves out local activities, and those on the other queues.
        self._places = asyncio.Semaphore(slots := self._host.slots)
        self._unreserved = asyncio.Semaphore(slots - reserve(slots))
        self._drain = config["graceful_shutdown_timeout"]
        try:
            yield
        finally:
            await asyncio.gather(*self._minders)

    async def run(self, input: worker.ExecuteActivityInput, work: Work) -> Any:
        info = activity.info()
        key = f"{info.workflow_run_id} {info.activity_type} {list(input.args)}"
        job = self._jobs.get(key)
        try:
            if job and info.task_queue == self._host.queue:
                return await _see_through(self._jobs.pop(key))
            if job and not job.task.done():  # Its workflow task was lost, but not its worker.
                return Redirect(self._host.queue, slow=True)
            if info.is_local:
                return await self._try_here(work, key)
            result = await _see_through(job := self._begin(work))
            if isinstance(result, Replied) and job.context.run(seconds_idle) > _SLOW_SECONDS:
                return replace(result, slow=True)  # Or the next turn would be handed over.
            return result
        except Elsewhere as elsewhere:
            return Redirect(elsewhere.queue, tried=attempt() - 1)

    async def _try_here(self, work: Work, key: str) -> Any:
        if workflow_task() is None:  # There would be no telling a frozen worker's attempt.
            return Redirect("", slow=True)
        note_start()
        busy = self._places.locked() or self._unreserved.locked() or activity.is_worker_shutdown()
        if busy or seconds_idle() > _LONGEST_TASK_SECONDS:
            return Redirect("")
        job, limit = self._begin(work), seconds_idle() + _QUICK_SECONDS
        while not job.task.done() and (left := limit - seconds_idle()) > 0:
            await _wait_for(job, max(left, 0.01))
        if job.task.done():
            return job.task.result()
        self._jobs[key] = job
        self._minders.add(minder := asyncio.create_task(self._mind(key, job)))
        minder.add_done_callback(self._minders.discard)
        return Redirect(self._host.queue, slow=True)

    def _begin(self, work: Work) -> _Job:
        async def in_its_place() -> Any:
            if (info := activity.info()).activity_type not in _COUNTED:
                return await work()
            is_urgent = info.priority.priority_key == URGENT.priority_key
            async with nullcontext() if is_urgent else self._unreserved, self._places:
                return await work()

        context = copy_context()
        return _Job(asyncio.create_task(in_its_place(), context=context), context)

    async def _mind(self, key: str, job: _Job) -> None:
        """Drain the job when the worker that began it shuts down, and at last forget it."""

        async def drain() -> None:
            await activity.wait_for_worker_shutdown()
            await asyncio.sleep(self._drain.total_seconds())
            job.task.cancel()

        draining = asyncio.create_task(drain())
        await asyncio.wait([job.task])
        draining.cancel()
        _ = job.task.cancelled() or job.task.exception()  # Or asyncio would log it as unheard.
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key, job)

    def _forget(self, key: str, job: _Job) -> None:
        if self._jobs.get(key) is job:
            del self._jobs[key]


async def _see_through(job: _Job) -> Any:
    with heartbeats(job.context):
        await _wait_for(job)
    if job.task.cancelled() and not activity.is_cancelled():
        with reporting_errors("the step"):
            raise TryAgain("Its worker is shutting down.")
    return job.task.result()


async def _wait_for(job: _Job, seconds: float | None = None) -> None:
    try:
        await asyncio.wait([job.task], timeout=seconds)
    except asyncio.CancelledError:
        job.task.cancel()
        await uninterrupted(asyncio.wait([job.task]))  # A write goes on to its end.
