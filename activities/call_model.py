"""The model call: one attempt each time the activity runs. Temporal does the retrying."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from signoff.define.callables import aside_if_large
from signoff.define.model import ToolCall
from signoff.define.tools import Tool
from signoff.errors import SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.events import RunFinished
from signoff.payloads import MOST_IN_FLIGHT, LoopEnd, Replied, Turn
from signoff.schemas.near_misses import Misfit
from signoff.schemas.validate import parsed, shown
from signoff.step import crashes
from signoff.step.activity import Elsewhere, TryAgain, current_run, log, step
from signoff.step.host import Host
from signoff.step.still_wanted import ask_ahead
from signoff.step.timing import attempt, handed_out_at
from signoff.store import RunTx
from signoff.store.calls import calls
from signoff.store.db.transaction import Superseded
from signoff.store.runs import runs
from signoff.turn import ends, interim
from signoff.turn.attempt import OpenAttempt, open_attempt, postpone, record_fault, record_reply
from signoff.turn.exchange import Exchange
from signoff.turn.recent import Recent
from signoff.turn.saving import Saving
from signoff.wire import PAUSED, Endpoints, ModelFault
from signoff.withheld import is_ours, withheld


class ModelCalls:
    def __init__(self, host: Host, endpoints: Endpoints) -> None:
        self._host = host
        self._endpoints = endpoints
        self._recent = Recent()
        self._saving = Saving(host)

    @step("signoff.call_model")
    async def call_model(self, turn: Turn) -> Replied:
        room = min(max(self._host.slots // 2, 1), MOST_IN_FLIGHT)
        try:
            return replace(await self._reply(turn), room=room)
        except (TryAgain, Elsewhere, Superseded, StoreUnavailable, TemporalUnavailable):
            raise
        except Exception as error:
            # Only the root's failure ends the run, and only later turns have calls that wait.
            if not turn.parent and turn.number > 1:
                await self._postpone_if_calls_wait(turn, error)
            raise

    async def _postpone_if_calls_wait(self, turn: Turn, error: Exception) -> None:
        known = isinstance(error, SignoffError) and is_ours(error)
        reason = str(error) if known else f"{withheld(error, 'call_model')}. See the worker's log."
        wait = error.__cause__.retry_after if isinstance(error.__cause__, ModelFault) else None
        failed = turn, reason, wait, handed_out_at(), attempt()
        if again := await self._host.store.write(current_run(), postpone, *failed):
            log.warning(
                "calls are waiting, so the run goes on and tries its turn again in %.0f s: %s",
                again.seconds,
                reason,
            )
            raise again from None

    async def _reply(self, turn: Turn) -> Replied:
        run, write = current_run(), self._host.store.write
        if turn.begins and not (row := await self._host.store.read(runs.get, run)).iterations:
            await ends.check_input(self._host, row)
        known = self._recent.take(run, turn.parent)
        match open := await write(run, open_attempt, self._host, turn, handed_out_at(), known):
            case Replied():
                return open
            case SignoffError():
                raise open

        exchange = Exchange(open, self._endpoints, self._host.store)
        try:
            reply = await self._saving.during(exchange.reply(), run, open.lease, open.draft)
        except ModelFault as fault:
            fault.__traceback__ = None  # It holds the request, in a cycle.
            added = len(open.draft.text) - open.attempts[-1].kept
            log.warning(
                "%s failed after %d new characters: %s", open.model.name, added, fault.reason
            )
            await exchange.count_unused_replies()
            raise await write(run, record_fault, open, fault, exchange.answers) from fault
        except SignoffError:
            await exchange.count_unused_replies()
            raise
        if kept := open.attempts[-1].kept:
            log.info(
                "continued a draft of %d characters with %d more", kept, len(reply.text) - kept
            )

        goes_on = reply.calls or open.waiting or reply.finish_reason == PAUSED
        answer = None if goes_on else await _answer(open, reply.text)
        plan = await _plan(open, reply.calls, tools := await open.scope.tools())
        if (
            len(reply.calls) == 1
            and (tool := tools.get(reply.calls[0].name))
            and not tool.read_only
        ):
            ask_ahead(self._host.services, calls.key(run, turn, 1))

        def record(tx: RunTx) -> tuple[Replied | SignoffError, RunFinished | None]:
            sent = exchange.sent, exchange.transcript
            replied = record_reply(tx, open, reply, *sent, answer, plan, tools)
            final = isinstance(replied, Replied) and replied.final and not turn.parent
            ending = LoopEnd("completed", turn=turn.number)
            return replied, ends.finish_with(tx, ending, open.scope) if final else None

        replied, finished = await write(run, record)
        if isinstance(replied, SignoffError):
            raise replied
        if not replied.final:
            self._recent.keep(run, turn.parent, exchange.messages)
        return replace(replied, ended=ends.run_end(finished, reply.text) if finished else None)


async def _answer(open: OpenAttempt, text: str) -> Any:
    if not (kind := open.agent.output):
        return text
    try:
        async with crashes.limited(f"a validator of {kind.__name__}"):
            return await aside_if_large(text, lambda: shown(parsed(kind, text)))
    except Misfit as unfit:
        return unfit
    except crashes.KeepsCrashing as error:
        raise SignoffError("invalid_output", f"The answer cannot be checked: {error}.") from None


async def _plan(
    open: OpenAttempt, made: Sequence[ToolCall], tools: Mapping[str, Tool]
) -> interim.Plan:
    plan = partial(interim.plan, open.lease.turn, made, open.earlier, tools)
    if not open.earlier:
        return plan()
    texts = [call.arguments for call in made], [old.versions for old in open.earlier]
    retries = min((tools[call.name].retries for call in made if call.name in tools), default=1)
    try:
        async with crashes.limited("a validator of a repeated call", max(retries, 1)):
            return await aside_if_large(texts, plan)
    except crashes.KeepsCrashing:  # The gate will find which call it is, and refuse that one.
        return plan(validate=False)
