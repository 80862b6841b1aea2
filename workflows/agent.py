"""The agent loop. It holds ids and counters; content and users' code stay in activities.

Starting, resuming after continue-as-new, and replaying after a reset are one path, because an
activity that finds its result in the store returns it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, assert_never

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from signoff.payloads import (
    ANSWER,
    CANCELLED,
    AwaitingResult,
    Begun,
    Call,
    CallEnd,
    Carried,
    Delegated,
    Heard,
    Held,
    LoopEnd,
    Paused,
    Replied,
    RunEnd,
    Turn,
)
from signoff.temporal.constants import STORE_MEMO
from signoff.workflows.attempts import StepFailed
from signoff.workflows.display import Display, plain
from signoff.workflows.scheduling import SignalQueue, Steps, failure

_CENTURY = 100 * 365 * 86_400


# No sandbox: no user code runs here, and it would cost every run time and memory.
@workflow.defn(sandboxed=False)
class AgentWorkflow:
    @workflow.init
    def __init__(self, input: Any = None, carried: Carried | str | None = None) -> None:
        """A client that stored the run gives its agent's name as `carried`, to save a step."""
        self._unchecked = carried if isinstance(carried, str) else None
        self._signals = SignalQueue(carried if isinstance(carried, Carried) else Carried())
        self._steps = Steps(self._signals, not (self._unchecked or workflow.patched("local-steps")))
        self._messages = Messages(self._steps)
        self._display = Display()
        self._closed_requests: set[str] = set()
        # Calls of which the store knows no more than this history: no late result, and no reset.
        self._up_to_date: set[str] = set()
        workflow.register_random_seed_callback(lambda _: self._up_to_date.clear())
        self._cancelled = False

    @workflow.run
    async def run(self, input: Any = None, carried: Carried | str | None = None) -> Any:
        life = asyncio.create_task(self._live(None if carried else input))
        while not life.done():
            try:
                await workflow.wait_condition(life.done)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:  # Only evicted from the worker's cache.
                    raise
                self._cancelled = True
        match life.result():
            case Carried() as onward:
                workflow.continue_as_new(args=[None, onward])
            case RunEnd("completed", output, answer=answer) if answer and ANSWER in workflow.memo():
                return {"output": output, ANSWER: answer}
            case RunEnd("completed", output):
                return output
            case RunEnd("cancelled") if self._cancelled:
                raise asyncio.CancelledError
            case RunEnd(code=code, message=message):
                raise ApplicationError(message, type=code, non_retryable=True)

    async def _loop(self, first: Turn) -> LoopEnd:
        """One agent's loop: the root's, or a sub-agent's."""
        turn, calls = first, OpenCalls(self._steps, self._settle)
        while True:
            try:
                reply = await self._steps.call_model(turn, self._display.after_calls(turn.parent))
            except StepFailed as error:
                return failure(error)
            self._note_reply(reply)
            if reply.final:
                return LoopEnd("completed", turn=turn.number)
            if turn != first:
                self._steps.note_progress()
            if final := await calls.results(
                reply, lambda: not first.parent and self._messages.unread
            ):
                return LoopEnd("completed", turn=turn.number, call=final)
            turn = replace(turn, number=turn.number + 1, begins=False)

    async def _call_directly(self, calls: list[Call]) -> LoopEnd:
        """A run with no model: its calls were given, and each waits for the one before it."""
        for call in calls:
            if (result := await self._settle(call)).status != "ok":
                return LoopEnd("failed", call=call.key, code=result.status)
            self._steps.note_progress()
        return LoopEnd("completed")

    async def _settle(self, call: Call) -> CallEnd:
        """Take a call through the gate until it has its result."""
        outcome, pauses = None, 0
        while True:
            self._up_to_date.add(call.key)
            label = self._display.gate_label(call, after=outcome)
            match outcome := await self._steps.run_tool(call, label, waited=outcome is not None):
                case CallEnd():
                    self._up_to_date.discard(call.key)
                    self._display.settled(call, outcome)
                    return outcome
                case Paused():
                    with self._display.waiting_for(call, outcome):
                        await self._wait_for(call, outcome)
                case AwaitingResult(until):
                    with self._display.awaiting_result(call):
                        await self._wait_for_news(
                            call, until - workflow.time(), "has started: waits for its result"
                        )
                case Held(paused=True):
                    # Resuming sends a signal. The timer is for one whose sender died first.
                    patience, pauses = 30 * 2 ** min(pauses, 5), pauses + 1
                    with self._display.paused(call):
                        await self._wait_for_news(
                            call, patience, "is held: waits for the pause to be lifted"
                        )
                    self._steps.note_progress()
                case Held(message):
                    await self._messages.answered(message)
                case Delegated(turn):
                    return await self._steps.end_sub_agent(call, await self._loop(turn))
                case _:
                    assert_never(outcome)

    async def _wait_for(self, call: Call, paused: Paused) -> None:
        def woken() -> bool:  # Asked of every parked call whenever anything happens.
            return paused.request in self._closed_requests or call.key not in self._up_to_date

        nudge = paused.nudge
        while True:
            due = nudge.at if nudge else paused.expires_at
            if due is None and workflow.patched("every-wait-has-a-timer"):
                due = workflow.time() + _CENTURY  # Only a timer shows as open on the timeline.
            timeout = due and max(due - workflow.time(), 0.001)
            with suppress(TimeoutError):
                label = self._display.timer_label(call, paused, nudge)
                return await workflow.wait_condition(woken, timeout=timeout, timeout_summary=label)
            await self._signals.drained()
            if woken():
                return
            if not nudge or (paused.expires_at and paused.expires_at <= workflow.time()):
                self._display.closed(await self._steps.expire(paused.request))
                return
            nudge = await self._steps.nudge(nudge)

    async def _wait_for_news(self, call: Call, seconds: float, state: str) -> None:
        with suppress(TimeoutError):  # The gate sees for itself that the time is up.
            await workflow.wait_condition(
                lambda: call.key not in self._up_to_date,
                timeout=max(seconds, 0.001),
                timeout_summary=f"{plain(call.tool)} {state}",
            )

    def _note_reply(self, reply: Replied) -> None:
        """Let go the writes that a message held, and wake the calls that were withdrawn."""
        self._unchecked = None
        self._messages.read = max(self._messages.read, reply.read)
        if reply.withdrew:
            self._up_to_date.clear()

    async def _hear_signals(self) -> None:
        """Judge signals one at a time, in the order they came, so the first valid one wins."""
        while True:
            signal = await self._signals.peek()
            if self._signals.is_flooded() and workflow.patched("floods-are-sifted"):
                with suppress(StepFailed):
                    self._signals.drop(await self._steps.sift(self._signals.take_unsifted()))
                continue
            with suppress(StepFailed):  # No signal may end or wedge the run.
                verdict = await self._steps.decide(signal)
                self._display.judged(signal, verdict)
                if verdict.settled:
                    self._closed_requests.add(verdict.settled)
            self._signals.pop()
            self._steps.note_progress()

    async def _live(self, input: Any) -> RunEnd | Carried:
        if self._unchecked:
            begun: Begun | RunEnd = Begun(Turn([self._unchecked], begins=True))
        else:
            begun = await self._begin(input)
        if isinstance(begun, RunEnd):
            return begun
        if begun.store and not workflow.memo_value(STORE_MEMO, ""):
            workflow.upsert_memo({STORE_MEMO: begun.store})
        self._display.begin(begun)
        self._messages.arrived |= begun.has_messages
        # Kept, or they could be collected.
        self._listening = [
            *map(asyncio.create_task, (self._hear_signals(), self._messages.listen()))
        ]
        if self._cancelled:
            return await self._end(CANCELLED)
        work = self._loop(begun.turn) if begun.calls is None else self._call_directly(begun.calls)
        return await self._see_through(work)

    async def _begin(self, input: Any) -> Begun | RunEnd:
        try:
            return await self._steps.begin(input)
        except StepFailed as error:
            refusal = failure(error)
            return RunEnd(refusal.status, code=refusal.code, message=refusal.message)

    async def _see_through(self, work: Coroutine[Any, Any, LoopEnd]) -> RunEnd | Carried:
        loop = asyncio.create_task(work)
        loop.add_done_callback(_may_go_unheard)  # Moot once halted.
        await workflow.wait_condition(
            lambda: loop.done() or self._cancelled or self._steps.ready_to_continue_as_new()
        )
        if loop.done():
            try:
                return await self._end(loop.result())
            except StepFailed as error:
                return await self._end(failure(error))
        if self._cancelled:
            return await self._end(CANCELLED)
        return Carried(self._signals.signals, self._signals.seen)

    async def _end(self, ending: LoopEnd) -> RunEnd | Carried:
        await self._steps.halt()
        # An input must not stay in its session unchecked, and a refused run has ended already.
        begun = await self._begin(None) if self._unchecked else None
        after = self._display.after_calls("")
        ended = begun if isinstance(begun, RunEnd) else await self._steps.finish(ending, after)
        if isinstance(ended, Turn):  # The user wrote just before the end.
            return await self._see_through(self._loop(ended))
        self._display.end(ended)
        while self._signals.signals:  # Too late to count, but they belong in the audit.
            await self._signals.drained()
        return ended

    @workflow.signal(description='{"request", "by"}, and optionally "comment" and "arguments"')
    def approve(self, *payloads: Any) -> None:
        self._signals.add("approve", payloads)

    @workflow.signal(description='{"request", "by"}, and optionally "comment"')
    def deny(self, *payloads: Any) -> None:
        self._signals.add("deny", payloads)

    @workflow.signal(description='{"request", "by", "text"}')
    def answer(self, *payloads: Any) -> None:
        self._signals.add("answer", payloads)

    @workflow.signal(description="Sent when a result is stored or a pause lifted. Decides nothing.")
    def recheck(self, *payloads: Any) -> None:
        key = payloads[0] if payloads and isinstance(payloads[0], str) else ""
        if key.startswith(f"{workflow.info().workflow_id}:"):
            self._up_to_date.discard(key)
        else:
            self._up_to_date.clear()

    @workflow.signal(name="user_wrote", description="Sent by a client once its message is stored.")
    def _user_wrote(self, *_: Any) -> None:
        self._messages.arrived = True

    @workflow.signal(dynamic=True)
    def unknown_signal(self, name: str, _: Sequence[RawValue]) -> None:
        self._signals.add(name, ())

    @workflow.query(description="Where the run is, and its open requests")
    def state(self) -> dict[str, Any]:
        return self._display.state() | {"steps": self._steps.in_flight()}


def _may_go_unheard(done: asyncio.Future[Any]) -> None:
    """Or asyncio would log its failure."""
    _ = done.cancelled() or done.exception()


class OpenCalls:
    """One agent's calls in progress. A user's message can keep one going over several turns."""

    def __init__(
        self, steps: Steps, settle: Callable[[Call], Coroutine[Any, Any, CallEnd]]
    ) -> None:
        self._steps = steps
        self._settle = settle
        self._tasks: dict[str, asyncio.Task[CallEnd]] = {}

    async def results(self, reply: Replied, has_message: Callable[[], bool]) -> str | None:
        """Wait until the model should take its next turn, or return the key of a final result.

        That is when the reply's own calls have ended or, if it made none, the earlier ones. With a
        call parked, it is also when the user has written.
        """
        self._tasks = {
            call.key: self._tasks.get(call.key) or asyncio.create_task(self._settle(call))
            for call in [*reply.waiting, *reply.calls]
        }
        ended = asyncio.gather(*(self._tasks[call.key] for call in reply.calls or reply.waiting))
        ended.add_done_callback(_may_go_unheard)  # After a message, nothing waits for it.
        written = asyncio.create_task(
            workflow.wait_condition(lambda: has_message() and self._any_parked())
        )
        either: list[asyncio.Future[Any]] = [ended, written]
        await workflow.wait(either, return_when=asyncio.FIRST_COMPLETED)
        written.cancel()
        if ended.done():
            ended.result()  # Raises if a step has failed for good.
        if not all(task.done() for task in self._tasks.values()):
            return None
        return next((key for key, task in self._tasks.items() if task.result().final), None)

    def _any_parked(self) -> bool:
        """Whether a call waits for anything but its own body: a person, a job or a sub-agent."""
        open = (key for key, task in self._tasks.items() if not task.done())
        return any(key not in self._steps.at_the_gate for key in open)


class Messages:
    """`arrived` says that the store may have a new one. `read` is the last that has its reply."""

    def __init__(self, steps: Steps) -> None:
        self.arrived = False
        self.read = 0
        self._steps = steps
        self._heard = Heard()

    @property
    def unread(self) -> bool:
        return self._heard.passed > self.read

    async def listen(self) -> None:
        while True:
            await workflow.wait_condition(lambda: self.arrived)
            self.arrived = False
            if self._heard.checked:  # Each execution makes a first check, which gets it nowhere.
                self._steps.note_progress()
            with suppress(StepFailed):
                self._heard = await self._steps.check_messages()

    async def answered(self, number: int) -> None:
        """Wait until this message has been refused, or has had its reply."""
        self.arrived |= self._heard.checked < number  # Its sender may have died before signalling.
        await workflow.wait_condition(lambda: self._heard.checked >= number and not self.unread)
