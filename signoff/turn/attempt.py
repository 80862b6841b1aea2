"""One attempt at a turn, as the store sees it: opened, then failed, postponed or replied."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from signoff.core import results
from signoff.define.agent import Agent, SubAgent, models_of
from signoff.define.model import Model, Reply
from signoff.define.tools import Tool
from signoff.errors import SignoffError
from signoff.events import ModelRetry
from signoff.payloads import Call, Replied, Turn
from signoff.schemas.near_misses import Misfit
from signoff.step import hooks
from signoff.step.activity import TryAgain
from signoff.step.host import Host, Requirement, Scope, require_in
from signoff.store import RunTx
from signoff.store.calls import call_ends, calls
from signoff.store.db.tables import CallRow, TurnRow
from signoff.store.db.transaction import Superseded
from signoff.store.log import require_wanted
from signoff.store.messages import queued, transcripts
from signoff.store.runs import deltas, turns
from signoff.store.runs.turns import Lease
from signoff.text import estimated_tokens, preview
from signoff.turn import failover, interim, limits
from signoff.turn.draft import Draft
from signoff.turn.failover import Attempt
from signoff.turn.left_out import Transcript, Why
from signoff.turn.prompt import Sent
from signoff.turn.recent import Messages
from signoff.wire import ModelFault, to_stored
from signoff.wire.address import identity


@dataclass(frozen=True)
class OpenAttempt:
    scope: Scope
    agent: Agent
    model: Model
    lease: Lease
    attempts: list[Attempt]
    conversation: str
    messages: Callable[[], Messages]
    left_out: Mapping[str, Why]
    draft: Draft
    waiting: list[CallRow]
    """Calls of earlier turns whose results the transcript lacks."""
    earlier: list[interim.Earlier]
    """Calls that the reply may not repeat."""


def open_attempt(
    tx: RunTx, host: Host, turn: Turn, handed_out_at: float, known: Messages
) -> OpenAttempt | Replied | SignoffError:
    """Take the turn's next epoch, unless the turn has its reply or has run out of attempts."""
    require_in(tx, host, Requirement(turn.path))
    row = turns.find(tx, turn)
    if stored := turns.replied(row):
        return _held_to_the_limit(tx, host.scope(tx.run, turn.path), turn, stored)
    require_wanted(tx.run)
    scope = host.scope(tx.run, turn.path)
    if (agent := scope.agent) is None:
        return SignoffError("unknown_agent", f"There is no sub-agent {turn.path[-1]!r} any more.")

    draft, attempts = Draft(), []
    if row:
        draft, attempts = Draft(*turns.draft(tx, row)), _load(row, handed_out_at)
        if attempts[-1].state == "postponed":  # Replies that are thrown away cost money too.
            limits.check_spending(tx, scope, turn)
    else:
        if not turn.parent:
            queued.read_into(tx, turn.number)
        limits.check_new_turn(tx, scope, turn)
        if tx.run.continues and turn == Turn(turn.path):
            draft.add("text", turns.kept_draft(tx, tx.run.continues))
    if interrupted := bool(attempts) and attempts[-1].state == "streaming":
        reason = "The worker stopped, or lost the store, in mid-reply."
        attempts = _closed(attempts, draft, state="interrupted", reason=reason, seconds=0)
    is_filtered = hooks.overriding(scope.middleware, "after_model")
    if is_filtered or len(draft.text) < failover.SHORTEST_DRAFT:
        draft.discard()

    index = _next_model(tx, agent, attempts)
    if isinstance(index, SignoffError):
        lease = turns.lease(tx, turn, row, _dump(attempts))
        turns.append(tx, lease, draft.take())
        return index
    model = models_of(agent)[index]
    seeks, answers = failover.search_by(attempts, index, model)
    if seeks:
        draft.discard()
    new = Attempt(model.name, index, time.time(), len(draft.text), handed_out_at=handed_out_at)
    attempts.append(replace(new, seeks=seeks, answers=answers))
    lease = turns.lease(tx, turn, row, _dump(attempts))
    if first := draft.take():
        turns.append(tx, lease, first)
    if interrupted:
        _emit_retry(tx, turn, attempts[:-1])
    messages = known.catch_up(tx, turn.parent)
    before = transcripts.recall(tx, turn.parent, _memo(model)) or {}
    waiting = [] if turn.parent else queued.waiting(tx)
    earlier = interim.earlier_calls(tx, turn, waiting)
    read = tx.run.conversation, messages, before
    return OpenAttempt(scope, agent, model, lease, attempts, *read, draft, waiting, earlier)


def record_fault(
    tx: RunTx, open: OpenAttempt, fault: ModelFault, answers: Sequence[bool]
) -> TryAgain | SignoffError:
    """Store what went wrong, and return what the activity should raise."""
    fields = {"state": failover.state_after(fault), "reason": fault.reason, "drop": fault.drop}
    if fault.void:
        open.draft.discard()
    attempts = _closed(open.attempts, open.draft, **fields, blame=fault.blame, answers=answers)
    if len(open.draft.text) < failover.SHORTEST_DRAFT:
        open.draft.discard()
    turns.record_failure(tx, open.lease, open.draft.take(), _dump(attempts))
    # Waiting out an outage is no work, and must not use up `max_seconds`.
    turns.spend(tx, fault.usage, 0 if failover.was_postponed(attempts) else attempts[-1].seconds)
    index = _next_model(tx, open.agent, attempts)
    if isinstance(index, SignoffError):
        return index
    _emit_retry(tx, open.lease.turn, attempts)
    seconds = failover.delay(attempts, index, fault.retry_after)
    return TryAgain(f"{open.model.name}: {fault.reason}", seconds)


def postpone(
    tx: RunTx, turn: Turn, reason: str, retry_after: float | None, handed_out_at: float, tried: int
) -> TryAgain | None:
    """Put off a turn that has failed, if the run's end would throw away a call that waits.

    However often this happens, the turn's row and the run's log stay the same size.
    """
    if tx.run.status != "running" or tx.run.cancelling or not turns.has_calls_at_stake(tx):
        return None
    row, attempts = turns.find(tx, turn), []
    if row and row.replied is None:
        attempts = _load(row, handed_out_at)
        lease = turns.lease(tx, turn, row, _dump(failover.afresh(attempts, reason)))
        if turns.draft(tx, row)[1]:
            turns.append(tx, lease, [("discard", "")])
    if not isinstance(last := turns.last_word(tx), ModelRetry):
        model = attempts[-1].model if attempts else last.model
        tx.emit(ModelRetry, turn, attempt=max(len(attempts), 1), model=model, reason=reason)
    return TryAgain(reason, failover.postponed_delay(attempts, tried, retry_after))


def record_reply(
    tx: RunTx,
    open: OpenAttempt,
    reply: Reply,
    sent: Sent,
    transcript: Transcript,
    answer: Any,
    plan: interim.Plan,
    tools: Mapping[str, Tool],
) -> Replied | SignoffError:
    """`answer` is the agent's output, or why the text is not one, or None if calls remain."""
    turn, unfit = open.lease.turn, isinstance(answer, Misfit)
    if open.draft.taken > 1:
        deltas.pack(tx, turn)
    open.draft.become(reply.text)
    unread = bool(open.waiting) and any(
        p.is_new and p.kind == "message" for p in transcript.newly_out
    )
    if transcript.out != transcript.before:
        transcripts.remember(tx, turn, open.lease.epoch, _memo(open.model), transcript.out)
    attempts = _closed(open.attempts, open.draft, state="replied")
    replied = turns.commit(
        tx,
        open.lease,
        open.draft.take(),
        reply,
        offered=sent.offered,
        writes={
            n for n, tool in tools.items() if not (tool.read_only or isinstance(tool, SubAgent))
        },
        instruction=sent.instruction(tx.run.trusted_values),
        output=None if unfit else answer,
        attempts=_dump(attempts),
        waiting=[Call(call.key, preview(call.tool, 64)) for call in open.waiting],
        withdrew=bool(plan.withdrawals) or unread,
        left_out=transcript.news,
    )
    if (changes := sent.changes) is not None:
        transcripts.note_shown(tx, turn.parent, *changes)
    added = [to_stored(reply, open.model)]
    if unfit:
        ask = f"That answer doesn't fit the schema: {answer}. Reply with the corrected JSON alone."
        added.append({"role": "user", "content": ask})
    transcripts.add(tx, turn.parent, turn.number, added)
    interim.carry_out(tx, turn, plan)
    if unread:
        interim.withdraw_unwatched(tx)
    if attempts[-1].index != tx.run.models.get(open.agent.name, 0):
        tx.run.models = tx.run.models | {open.agent.name: attempts[-1].index}
    if unfit and turns.repairs(tx, turn) > open.agent.output_repairs:
        message = f"The answer still doesn't fit the output type: {answer}"
        return SignoffError("invalid_output", message)
    return _held_to_the_limit(tx, open.scope, turn, replied)


def _held_to_the_limit(
    tx: RunTx, scope: Scope, turn: Turn, replied: Replied
) -> Replied | SignoffError:
    """Too many calls end the agent. While other calls are at stake, they are only refused."""
    if (over := limits.over_tool_calls(tx, scope, turn, len(replied.calls))) is None:
        return replied
    if len(replied.calls) > limits.MAX_CALLS_A_REPLY or not turns.has_calls_at_stake(tx):
        return over
    for made in replied.calls:
        if (call := calls.find(tx, made.key)) and not (call.version or call.status):
            call_ends.finish(tx, call, results.blocked("This run may make no more tool calls."))
    return replied


def _memo(model: Model) -> str:
    """What one model went without, another may take."""
    return f"signoff.left_out {identity(model)}"


def _next_model(tx: RunTx, agent: Agent, attempts: list[Attempt]) -> int | SignoffError:
    first = tx.run.models.get(agent.name, 0)
    return failover.next_model(models_of(agent), first, attempts, agent.recovery)


def _closed(attempts: list[Attempt], draft: Draft, **fields: Any) -> list[Attempt]:
    last = attempts[-1]
    added = draft.text[last.kept :]
    # Estimated, since a broken stream reports no usage.
    measured = replace(last, added=len(added), tokens=estimated_tokens(added))
    fields.setdefault("seconds", round(time.time() - last.at, 3))
    return [*attempts[:-1], replace(measured, **fields)]


def _emit_retry(tx: RunTx, turn: Turn, attempts: list[Attempt]) -> None:
    if not failover.was_postponed(attempts):
        failed = attempts[-1]
        tx.emit(ModelRetry, turn, attempt=len(attempts), model=failed.model, reason=failed.reason)


def _load(row: TurnRow, handed_out_at: float) -> list[Attempt]:
    attempts = [Attempt.load(each) for each in row.attempts]
    if handed_out_at < attempts[-1].handed_out_at:
        raise Superseded
    return attempts


def _dump(attempts: list[Attempt]) -> list[dict[str, Any]]:
    return [vars(attempt) for attempt in attempts]
