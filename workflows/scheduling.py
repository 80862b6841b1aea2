"""The run's activities: their options and labels, and holding them back when the run must stop."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from temporalio import workflow
from temporalio.workflow import ActivityCancellationType as OnCancel

from signoff.payloads import (
    CANCELLED,
    MAX_SIGNAL_CHARACTERS,
    MOST_IN_FLIGHT,
    REFUSED,
    AwaitingResult,
    Begun,
    Call,
    CallEnd,
    Carried,
    Delegated,
    EndSubAgent,
    Heard,
    Held,
    LoopEnd,
    Nudge,
    Paused,
    Replied,
    RunEnd,
    Signal,
    Turn,
    Verdict,
    reserve,
)
from signoff.workflows.attempts import Step, StepFailed, fitted
from signoff.workflows.display import plain

T = TypeVar("T")

_ToolOutcome = CallEnd | Held | Paused | AwaitingResult | Delegated
_TOOL_OUTCOME = cast(type[_ToolOutcome], _ToolOutcome)
_NEXT_NUDGE = cast(type[Nudge | None], Nudge | None)

_RUN_END = cast(type[RunEnd | Turn], RunEnd | Turn)

_HISTORY_EVENTS = 2000
# The next execution takes each call of the last reply through the gate again. This many events
# must come for each, or a wide reply would continue as new at every decision.
_EVENTS_A_CALL = 10
_MOST_EVENTS, _MOST_BYTES = 20_000, 20_000_000  # Temporal ends a workflow at about 2.5 times these.
_EVENTS_A_TURN = 2000  # A turn that this many have gone past is left for the next execution.
_ASIDE = ("decide", "sift", "check_messages")  # Not the loop's steps.
# Not `finish_run`: a signal at the last moment has the whole last workflow task done again.
_MAY_BE_LOCAL = ("begin_run", "call_model", "run_tool", "end_sub_agent")
_MOST_CARRIED_BYTES = 1_000_000  # Half of Temporal's limit on a payload.
_FLOOD = 20
_MOST_SIFTED = 1000


class SignalQueue:
    """Signals that have arrived and have not been judged yet."""

    def __init__(self, carried: Carried) -> None:
        self.signals = list(carried.signals)
        self.seen = carried.signals_seen
        self._bytes = sum(map(_size, self.signals))
        self._sifted = 0
        self._copies = Counter[tuple[str, bytes]]()

    def add(self, name: str, payloads: Sequence[Any]) -> None:
        """Take anything: an exception in a handler would fail every later workflow task."""
        try:
            body = json.dumps(payloads, ensure_ascii=False, default=lambda x: type(x).__name__)
        except (ValueError, TypeError, RecursionError):
            body = ""
        self.seen += 1
        fits = len(body) <= MAX_SIGNAL_CHARACTERS and len(json.dumps(body)) < _MOST_CARRIED_BYTES
        name, body = name[:100], body if fits else ""
        same = name, hashlib.sha256(body.encode(errors="replace")).digest()
        execution = workflow.info().run_id
        self.signals.append(Signal(name, body, self.seen, execution, self._copies[same]))
        self._copies[same] += 1
        self._bytes += _size(self.signals[-1])

    async def peek(self) -> Signal:
        await workflow.wait_condition(lambda: bool(self.signals))
        return self.signals[0]

    def pop(self) -> None:
        self._bytes -= _size(self.signals.pop(0))

    def is_flooded(self) -> bool:
        """Whether so many wait unsifted that a step for each would hold up a real decision."""
        return len(self.signals) >= _FLOOD and self.signals[-_FLOOD].number > self._sifted

    def take_unsifted(self) -> list[Signal]:
        """The next ones that fit in a payload. They stay in the queue."""
        batch, size = list[Signal](), 0
        for signal in self.signals:
            if signal.number > self._sifted:
                size += _size(signal)
                if batch and (size > _MOST_CARRIED_BYTES or len(batch) == _MOST_SIFTED):
                    break
                batch.append(signal)
        self._sifted = batch[-1].number
        return batch

    def drop(self, numbers: list[int]) -> None:
        gone = set(numbers)
        self._bytes -= sum(_size(each) for each in self.signals if each.number in gone)
        self.signals = [each for each in self.signals if each.number not in gone]

    async def drained(self) -> None:
        """Wait until every signal that has arrived by now is judged."""
        last = self.seen
        await workflow.wait_condition(lambda: not self.signals or self.signals[0].number > last)

    def can_be_carried(self) -> bool:
        return self._bytes < _MOST_CARRIED_BYTES


def _size(signal: Signal) -> int:
    return len(json.dumps(vars(signal)))


def failure(error: StepFailed) -> LoopEnd:
    if error.code == CANCELLED.code:
        return CANCELLED
    return LoopEnd("failed", code=error.code, message=error.message)


def _turns_can_wait() -> bool:
    return workflow.patched("turns-can-wait")


class Steps:
    def __init__(self, signals: SignalQueue, first_release: bool) -> None:
        """`first_release` keeps to the commands that are in a history of 0.1.0."""
        self.at_the_gate: set[str] = set()
        self._signals = signals
        self._first_release = first_release
        self._slow: set[tuple[str, str]] = set()
        self._in_flight: list[Step] = []
        self._room = MOST_IN_FLIGHT
        self._lines = {waited: asyncio.Lock() for waited in (False, True)}
        self._calls: dict[str, int] = {}  # Of each agent's last reply.
        self._ended: RunEnd | None = None
        self._halted = False
        self._history_full = False

    async def begin(self, input: Any) -> Begun:
        return await self._run("begin_run", fitted(input), Begun, "Begin the run")

    async def call_model(self, turn: Turn, after: str) -> Replied:
        # New turns wait for continue-as-new, so that the steps in flight run out.
        await self._wait_while(lambda: self._held() or self._continuing())
        agent = plain("/".join(turn.path))
        label = f"{agent} turn {turn.number}{after}"
        reply = await self._run("call_model", turn, Replied, label, agent, urgent=False)
        self._ended = None if self._first_release else reply.ended
        self._room, self._calls[turn.parent] = reply.room, len(reply.calls) + len(reply.waiting)
        return reply

    async def run_tool(self, call: Call, label: str, waited: bool) -> _ToolOutcome:
        self.at_the_gate.add(call.key)
        try:
            await self._wait_in_line(waited)
            outcome = await self._run("run_tool", call, _TOOL_OUTCOME, label, call.tool, waited)
            self._ended = self._ended or (outcome.ended if isinstance(outcome, CallEnd) else None)
            return outcome
        finally:
            self.at_the_gate.discard(call.key)

    async def end_sub_agent(self, call: Call, ending: LoopEnd) -> CallEnd:
        await self._wait_while(self._held)
        label = f"{plain(call.tool)} {ending.status}"
        return await self._run("end_sub_agent", EndSubAgent(call.key, ending), CallEnd, label)

    async def decide(self, signal: Signal) -> Verdict:
        await self._wait_while(lambda: self.ready_to_continue_as_new() and not self._halted)
        try:
            return await self._judge(signal, f"Judge {plain(signal.name)}")
        except StepFailed as error:
            if not workflow.patched("failed-decisions-are-refused"):
                raise
            failed = replace(signal, failure=failure(error).message)
            return await self._judge(failed, f"Refuse {plain(signal.name)}")

    async def sift(self, signals: list[Signal]) -> list[int]:
        await self._wait_while(lambda: self.ready_to_continue_as_new() and not self._halted)
        return await self._run("sift", signals, list[int], f"Sift {len(signals)} signals")

    async def check_messages(self) -> Heard:
        await self._wait_while(lambda: self._held(urgent=True))
        return await self._run("check_messages", None, Heard, "Check the user's message")

    async def expire(self, request: str) -> Verdict:
        await self._wait_in_line(waited=True)
        return await self._run("expire", request, Verdict, f"Expire {plain(request)}")

    async def nudge(self, due: Nudge) -> Nudge | None:
        """Remind or escalate. Returns what is due next."""
        await self._wait_in_line(waited=True)
        label = (
            f"{'Remind of' if due.type == 'request_reminded' else 'Escalate'} {plain(due.request)}"
        )
        try:
            following = await self._run("nudge", due, _NEXT_NUDGE, label)
        except StepFailed:  # The request can still be decided, so the run must not end.
            return None
        self.note_progress()  # Reminders alone can fill a history.
        return following

    async def finish(self, ending: LoopEnd, after: str) -> RunEnd | Turn:
        if self._ended:
            return self._ended
        label = f"End the run: {ending.status}{after}"
        ended = await self._run("finish_run", ending, _RUN_END, label)
        self._halted = isinstance(ended, RunEnd)
        return ended

    async def halt(self) -> None:
        """Start no more of the loop's steps, and stop those in flight. A write still finishes."""
        self._halted = True
        stopping = [step for step in self._in_flight if step.name not in _ASIDE]
        writes: list[str] = []
        # Temporal tells a step of a cancel only with a heartbeat, which is seconds away.
        if not self._first_release and any(step.name == "run_tool" for step in stopping):
            with suppress(StepFailed):
                writes = await self._run("stop_calls", None, list[str], "Stop the calls")
        for step in stopping:
            if step.name != "run_tool" or step.argument.key not in writes:
                step.cancel()
        await workflow.wait_condition(lambda: not any(step in self._in_flight for step in stopping))

    def note_progress(self) -> None:
        """Continuing as new is considered only here, so that each execution gets somewhere."""
        info = workflow.info()
        events = info.get_current_history_length()
        self._history_full = events > _HISTORY_EVENTS or info.is_continue_as_new_suggested()
        if self._history_full and not self._first_release:
            worth_it = events > min(_EVENTS_A_CALL * sum(self._calls.values()), _MOST_EVENTS)
            self._history_full = worth_it or info.get_current_history_size() > _MOST_BYTES

    def ready_to_continue_as_new(self) -> bool:
        if len(self._in_flight) == 1 and (turn := self._root_turn()):
            # A postponed turn may never end, while reminders and signals add to the history.
            events = workflow.info().get_current_history_length() - turn.began_at
            return events > _EVENTS_A_TURN and self._signals.can_be_carried() and _turns_can_wait()
        return self._continuing() and not self._in_flight

    def in_flight(self) -> list[str]:
        return [f"{step.name}: {step.label}" for step in self._in_flight]

    async def _judge(self, signal: Signal, label: str) -> Verdict:
        try:
            return await self._run("decide", signal, Verdict, label)
        except StepFailed as error:
            if error.code == REFUSED:
                return Verdict(*error.details)
            raise

    def _may_be_local(self, step: Step) -> bool:
        # Temporal Cloud bills all the local activities of a workflow task as one. The first task
        # has no others, so there a turn that was handed over would be billed twice.
        first = isinstance(step.argument, Turn) and step.argument.begins
        return step.name in _MAY_BE_LOCAL and not (first or self._first_release)

    def _continuing(self) -> bool:
        return self._history_full and self._signals.can_be_carried()

    def _held(self, urgent: bool = False) -> bool:
        crowded = (over := len(self._in_flight) - self._room) >= 0
        if over == 0 and self._root_turn():
            crowded = not _turns_can_wait()  # It must not keep a request from expiring.
        if crowded and urgent and over < reserve(self._room):
            crowded = not workflow.patched("urgent-steps-have-room")
        return self._halted or crowded or self.ready_to_continue_as_new()

    def _root_turn(self) -> Step | None:
        turns = (step for step in self._in_flight if isinstance(step.argument, Turn))
        return next((step for step in turns if not step.argument.parent), None)

    async def _wait_in_line(self, waited: bool) -> None:
        """Only the first in each line looks for a free place, or each place would wake them all."""
        async with nullcontext() if self._first_release else self._lines[waited]:
            await self._wait_while(lambda: self._held(urgent=waited))

    async def _wait_while(self, held: Callable[[], bool]) -> None:
        while held():  # Another waiter may have taken the free place first.
            await workflow.wait_condition(lambda: not held())

    async def _run(
        self,
        name: str,
        argument: Any,
        result: type[T],
        label: str,
        of: str = "",
        urgent: bool = True,
    ) -> T:
        """A step is local if it is alone, and none `of` the same agent or tool has been slow."""
        waits = self._first_release and name == "run_tool"
        on_cancel = OnCancel.WAIT_CANCELLATION_COMPLETED if waits else OnCancel.TRY_CANCEL
        self._in_flight.append(step := Step(name, argument, result, label, on_cancel, urgent))
        try:
            if local := self._may_be_local(step) and (name, of) not in self._slow:
                await asyncio.sleep(0)  # The other calls of the same reply are about to come.
            alone = len(self._in_flight) == 1 and workflow.cancellation_reason() is None
            return cast(T, await step.result(local and alone))
        finally:
            self._in_flight.remove(step)
            if step.was_slow:
                self._slow.add((name, of))
