"""What every activity shares: its name, its heartbeat, its log, and how it fails."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import astuple
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from signoff.define.callables import contained
from signoff.errors import SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.payloads import NO_WORKER, REFUSED, Verdict
from signoff.step import timing
from signoff.step.masking import mask
from signoff.store import Store
from signoff.store.db.transaction import Superseded
from signoff.temporal.constants import WORKFLOW_TYPE
from signoff.text import clean, cut
from signoff.withheld import collected, is_ours, withheld

P = ParamSpec("P")
T = TypeVar("T")


class _RunLog(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
        run = current_run()
        self.logger.log(level, f"run %s: {msg}", run, *args, extra={"run": run}, **kwargs)


log = _RunLog(logging.getLogger("signoff"))

_FIRST_HEARTBEAT_SECONDS = 4  # Most steps are over by then, and send none.

_read: ContextVar[list[int]] = ContextVar("read")


class TryAgain(Exception):
    """Has Temporal run this activity again, after `seconds` if given."""

    code = "retry"

    def __init__(self, reason: str, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Elsewhere(Exception):
    """Has the run's workflow schedule this step again, on another worker's own `queue`."""

    def __init__(self, queue: str) -> None:
        self.queue = queue


class Refusal(Exception):
    """Fails the step for good, and tells the workflow the verdict."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def current_run() -> str:
    return activity.info().workflow_id or ""


def report_read(characters: int) -> None:
    """Have the next heartbeat say how far this attempt has read from the model."""
    _read.get()[:] = [characters]


@contextmanager
def heartbeats(of: Context) -> Iterator[None]:
    """Send heartbeats for the step that runs in this context."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        # On a timer and not on progress, so that a slow model is not taken for a dead worker. The
        # SDK holds most of them back, and sends the last even while the event loop is blocked.
        nonlocal timer
        activity.heartbeat(*of.get(_read, []))
        timer = loop.call_later(1, beat)

    timer = loop.call_later(_FIRST_HEARTBEAT_SECONDS, beat)
    try:
        yield
    finally:
        timer.cancel()


def step(name: str) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
    """Make a method an activity. Histories hold its `name`, which therefore never changes."""
    return lambda method: activity.defn(name=name)(_with_errors(method))


def _with_errors(
    method: Callable[P, Awaitable[T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        timing.note_start()
        _read.set([])
        with reporting_errors(method.__name__), contained():
            return await method(*args, **kwargs)

    return run


@contextmanager
def reporting_errors(what: str) -> Iterator[None]:
    """Outages are retried. Any other error is final, with its code."""
    try:
        yield
    except Elsewhere:
        if activity.info().workflow_type == WORKFLOW_TYPE:
            raise
        raise _error("retry", "Another worker has what this step needs.", retry=True) from None
    except TryAgain as again:
        if again.code == NO_WORKER:
            log.warning("%s", again)
        raise _error(again.code, str(again), retry=True, seconds=again.seconds) from None
    except Refusal as refusal:
        # The reason is in the details, which a codec encrypts. It leaves the message as it is.
        details = astuple(refusal.verdict)
        raise _error(REFUSED, "The signal was refused, and changed nothing.", *details) from None
    except Superseded:
        raise _error("superseded", "Another attempt took this step over.", retry=True) from None
    except (StoreUnavailable, TemporalUnavailable) as error:
        log.warning("%s", error)
        message = f"{type(error).__name__}. See the worker's log."  # Its own says where things are.
        raise _error(error.code, message, retry=True) from None
    except Exception as error:
        if isinstance(error, SignoffError) and is_ours(error):
            raise _error(error.code, error.message) from None
        raise _error("internal_error", f"{withheld(error, what)}. See the worker's log.") from None


async def note_withheld(store: Store | None) -> None:
    """Put in the audit what no write of this step has taken along. Failing that, the log has it."""
    if store and (step := collected.get()) and step.unnoted:
        with suppress(SignoffError):
            await store.write(step.run, lambda tx: None)


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """See `work` through, even if this activity is cancelled or its worker is shutting down."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            continue
    return task.result()


def _error(
    code: str, message: str, *details: object, retry: bool = False, seconds: float | None = None
) -> ApplicationError:
    # Any other is stored as the run's error, which a short value must not cost its user.
    message = (mask().text if code == TryAgain.code else mask().search)(mask().shortened(message))
    return ApplicationError(
        cut(clean(message), 8000),
        *details,
        type=code,
        non_retryable=not retry,
        next_retry_delay=timedelta(seconds=seconds) if seconds else None,
        category=ApplicationErrorCategory.BENIGN,  # Already reported; the SDK need not log it too.
    )
