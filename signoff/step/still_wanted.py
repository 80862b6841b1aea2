"""Asking Temporal, just before a write starts, whether its run has been cancelled or terminated.

A step that was scheduled a moment ago need not ask: its workflow had heard of neither. One that
follows a local activity must, because a workflow hears nothing during a workflow task.
"""

import asyncio
import time

from temporalio import activity

from signoff.errors import SignoffError
from signoff.step.activity import current_run
from signoff.step.timing import follows_a_local_step, handed_out_at, now
from signoff.store.log import cancelled
from signoff.temporal.rpc import open_workflow
from signoff.temporal.services import Services

_FRESH_SECONDS = 0.5

_asked: dict[str, tuple[float, asyncio.Task[None]]] = {}


def ask_ahead(services: Services, call: str) -> None:
    """Once a local turn has its reply, so that the answer is there when the call needs it."""
    if activity.info().is_local:
        task = asyncio.create_task(_ask(services))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # May go unheard.
        _asked[call] = time.monotonic(), task
        asyncio.get_running_loop().call_later(_FRESH_SECONDS, _asked.pop, call, None)


async def require_still_wanted(services: Services, call: str) -> None:
    info = activity.info()
    if follows_a_local_step():
        since, asked = _asked.pop(call, (0, None))
        if asked:
            await asked
        age = time.monotonic() - since
    else:
        # Either clock can be behind: this worker's if it is wrong, and `now` if it was frozen.
        heard = handed_out_at() if info.is_local else info.scheduled_time.timestamp()
        age = max(time.time(), now().timestamp()) - heard
    if age > _FRESH_SECONDS:
        await _ask(services)


async def _ask(services: Services) -> None:
    found = await open_workflow(services.temporal, current_run())
    if found is None:
        raise SignoffError("terminated", "The run's workflow has closed.")
    if found.workflow_extended_info.cancel_requested:
        raise cancelled()
