"""Which attempt at its step an activity is, and what time it is there."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache

from temporalio import activity

from signoff.payloads import TRIED
from signoff.private_apis import workflow_task

_FIRST_WORKFLOW_TASK = 3  # The id of the event that starts it.


@dataclass(frozen=True)
class _HandedOut:
    at: datetime
    received: float = field(default_factory=time.monotonic)
    cpu: float = field(default_factory=time.process_time)
    steps: set[str] = field(default_factory=set, compare=False)


_handed_out: ContextVar[_HandedOut] = ContextVar("handed_out")


def note_start() -> None:
    """A local activity was handed out with its workflow task. Its own time is the worker's."""
    info, task = activity.info(), workflow_task()
    if task and task.started_time:
        _handed_out.set(_received(info.workflow_run_id, task.started_time))
    else:
        _handed_out.set(_HandedOut(info.started_time))
    _handed_out.get().steps.add(info.activity_id)
    _first_here(info.workflow_run_id)


def follows_a_local_step() -> bool:
    """Whether another step has run since its workflow last heard from Temporal."""
    return len(_handed_out.get().steps) > 1


def attempt() -> int:
    info = activity.info()
    return info.attempt + int(info.activity_id.partition(TRIED)[2] or 0)


def may_be_repeat() -> bool:
    """Whether a worker may have died in this step before."""
    if (task := workflow_task()) is None:
        return attempt() > 1
    # Temporal doesn't count the attempt of the worker that had the workflow in its cache.
    taken_over = _first_here(activity.info().workflow_run_id) == _handed_out.get()
    return task.attempt > 1 or (taken_over and task.started_event_id > _FIRST_WORKFLOW_TASK)


def handed_out_at() -> float:
    """When Temporal handed out this attempt, by its own clock.

    A frozen worker's open polls still receive attempts, which it starts on when it wakes, long
    after they were given to another. This orders them, where an attempt's number would not.
    """
    return _handed_out.get().at.timestamp()


def seconds_idle() -> float:
    """Since the hand-out, less what this process has spent computing, but at least a quarter."""
    held = _seconds_held()
    return max(held - (time.process_time() - _handed_out.get().cpu), held / 4)


def now() -> datetime:
    """The time by Temporal's clock, which its timers are on. This worker's own may be far off."""
    return _handed_out.get().at + timedelta(seconds=_seconds_held())


def deadline(seconds: float | None) -> datetime | None:
    return None if seconds is None else now() + timedelta(seconds=seconds)


def _seconds_held() -> float:
    return time.monotonic() - _handed_out.get().received


@lru_cache(maxsize=1000)
def _received(execution: str | None, at: datetime) -> _HandedOut:
    return _HandedOut(at)


@lru_cache(maxsize=1000)
def _first_here(execution: str | None) -> _HandedOut:
    return _handed_out.get()
