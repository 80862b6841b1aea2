"""Where each attempt at a step runs, until one has a result.

A step may begin as a local activity, which costs no call to Temporal. A worker can answer any
attempt with a `Redirect` to one worker's own queue. Whatever fails in either place goes to the
run's queue, or its urgent queue, where Temporal retries it.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from temporalio import exceptions, workflow
from temporalio.common import Priority, RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError
from temporalio.workflow import ActivityCancellationType as OnCancel
from temporalio.workflow import ActivityHandle

from signoff.payloads import CANCELLED, TRIED, Redirect, Replied
from signoff.temporal.constants import LONGEST_STEP, URGENT, urgent_queue
from signoff.temporal.labels import fit

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=0.5), timedelta(seconds=10)
# Models' and tools' own bounds are counted in the store, so that crashes and outages don't use
# them up. This one outlasts ten days without a store.
_RETRY = RetryPolicy(_FIRST_PAUSE, maximum_interval=_LONGEST_PAUSE, maximum_attempts=100_000)
_MOST_BYTES = 2 * 1024 * 1024 - 1024
_ONCE = RetryPolicy(maximum_attempts=1)
_SILENCE = timedelta(seconds=8)  # After which a worker is taken for dead.


class StepFailed(Exception):
    """A step has failed for good, or was cancelled."""

    def __init__(self, code: str, message: str, details: Any = ()) -> None:
        self.code, self.message, self.details = code, message, details


class Step:
    def __init__(
        self, name: str, argument: Any, result: Any, label: str, on_cancel: OnCancel, urgent: bool
    ) -> None:
        """An `urgent` step is taken by a worker that is full."""
        self._priority = URGENT if urgent else Priority.default
        self._queue = urgent_queue(workflow.info().task_queue) if urgent else None
        self.name, self.argument, self.label = name, argument, label
        self.was_slow = False
        self.began_at = workflow.info().get_current_history_length()
        self._read = _reader(result)
        self._options: dict[str, Any] = {
            "summary": fit(label),
            "start_to_close_timeout": LONGEST_STEP,
            "cancellation_type": on_cancel,
        }
        self._attempt: ActivityHandle[Any] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._attempt:
            self._attempt.cancel()

    async def result(self, local: bool) -> Any:
        to = Redirect("")
        while not self._cancelled:
            self._attempt = self._start_here() if local else self._start(to)
            try:
                outcome = self._read(await self._attempt)
            except FailureError as error:
                # A local activity's failure comes bare.
                cause = error.cause if isinstance(error, ActivityError) else error
                if self._cancelled or not (local or to.queue) or _is_final(cause):
                    raise _failed(self.name, cause) from error
                await self._pause(cause, to.tried)
                outcome = Redirect("", tried=to.tried + 1)
            self.was_slow |= isinstance(outcome, Redirect | Replied) and outcome.slow
            if not isinstance(outcome, Redirect):
                return outcome
            to, local = outcome, False
        raise StepFailed(CANCELLED.code, CANCELLED.message)

    def _start_here(self) -> ActivityHandle[Any]:
        return workflow.start_local_activity(
            f"signoff.{self.name}", self.argument, retry_policy=_ONCE, **self._options
        )

    def _start(self, to: Redirect) -> ActivityHandle[Any]:
        return workflow.start_activity(
            f"signoff.{self.name}",
            self.argument,
            activity_id=f"{workflow.uuid4().hex[:8]}{TRIED}{to.tried}" if to.tried else None,
            task_queue=to.queue or self._queue,
            schedule_to_start_timeout=_SILENCE if to.queue else None,
            heartbeat_timeout=_SILENCE,
            priority=self._priority,
            retry_policy=_ONCE if to.queue else _RETRY,
            **self._options,
        )

    async def _pause(self, cause: BaseException | None, tried: int) -> None:
        if isinstance(cause, ApplicationError):  # After a timeout, enough time has passed.
            pause = cause.next_retry_delay or min(_FIRST_PAUSE * 2 ** min(tried, 5), _LONGEST_PAUSE)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._cancelled,
                    timeout=pause,
                    timeout_summary=fit(f"Retry {self.label}"),
                )


@cache
def _reader(result: Any) -> Callable[[Any], Any]:
    """Many times faster than the SDK's own, which works out a type's fields for each value."""
    either = Annotated[Redirect | result, Field(union_mode="left_to_right")]
    return TypeAdapter(either).validate_python


def _is_final(cause: BaseException | None) -> bool:
    return isinstance(cause, ApplicationError) and cause.non_retryable


def _failed(name: str, cause: BaseException | None) -> StepFailed:
    if isinstance(cause, ApplicationError):
        return StepFailed(cause.type or "internal_error", cause.message, cause.details)
    if isinstance(cause, exceptions.CancelledError):
        return StepFailed(CANCELLED.code, CANCELLED.message)
    return StepFailed("internal_error", f"signoff.{name}: {cause}")


def fitted(input: Any) -> RawValue:
    """A run's input. A payload that Temporal refuses would fail a workflow's task for ever."""
    try:
        payload = workflow.payload_converter().to_payload(input)
    except (TypeError, ValueError, RuntimeError) as error:
        message = f"A run's input and values must be JSON: {error}"
        raise ApplicationError(message, type="invalid_input", non_retryable=True) from None
    if len(payload.data) > _MOST_BYTES and payload.metadata["encoding"] == b"json/plain":
        # Temporal's own converter spends six bytes on a Chinese character, where three will do.
        text = json.dumps(json.loads(payload.data), ensure_ascii=False, separators=(",", ":"))
        payload.data = text.encode(errors="backslashreplace")
    if len(payload.data) > _MOST_BYTES:
        raise ApplicationError(
            f"The run's input is {len(payload.data):,} bytes, and a workflow can pass on "
            f"{_MOST_BYTES:,}. Pass a reference that a tool can look up, or use client.start.",
            type="input_too_large",
            non_retryable=True,
        )
    return RawValue(payload)
