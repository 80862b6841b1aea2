"""Giving up on a rule or a hook that takes its worker down with it, as `os._exit` does."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar

from temporalio import activity

from signoff.step.activity import current_run
from signoff.step.timing import may_be_repeat
from signoff.store import Store
from signoff.store.database import through_outages
from signoff.store.people import workers

worker_store: ContextVar[Store | None] = ContextVar("worker_store", default=None)
"""Set for each step on a worker. `call_tool` has no worker to lose."""

step_arguments: ContextVar[Sequence[object]] = ContextVar("step_arguments", default=())

_HOOK_RETRIES = 3


class KeepsCrashing(Exception):
    pass


@asynccontextmanager
async def limited(what: str, retries: int = _HOOK_RETRIES, call: str = "") -> AsyncIterator[None]:
    """Raise `KeepsCrashing` in place of a block in which more than `retries` workers have died.

    The step's attempt number won't do for this: outages and deploys raise it too.
    """
    store, info, run = worker_store.get(), activity.info(), current_run()
    # Few steps are tried twice, so the first attempt is spared the two commits, and assumed.
    if store is None or (retries and not may_be_repeat()):
        yield
        return
    # Or steps that are in the same code at once would take each other for crashes.
    step = hashlib.sha256(ascii(step_arguments.get()).encode()).hexdigest()[:16]
    place = f"{info.workflow_run_id} {step} {call} {what}"
    if not await store.transact(workers.enter_user_code, run, place, max(retries, 1)):
        raise KeepsCrashing(f"its worker died each time that {what} ran")
    try:
        yield
    finally:
        await through_outages(lambda: store.transact(workers.leave_user_code, run, place))
