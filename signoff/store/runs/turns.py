"""A model call: its epoch, its draft and its reply."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sql
from pydantic_core import from_json

from signoff.define.model import Reply
from signoff.events import (
    DraftDiscarded,
    Event,
    LeftOut,
    Message,
    ModelRetry,
    ProposedCall,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from signoff.payloads import Call, Replied, Turn
from signoff.store import log
from signoff.store.calls import calls
from signoff.store.db.tables import CallRow, LogRow, RequestRow, RunRow, TurnRow
from signoff.store.db.transaction import Db, Superseded, Values
from signoff.store.log import RunTx, store_behind
from signoff.store.messages import queued
from signoff.text import preview, to_json

Delta = tuple[Literal["text", "reasoning", "discard"], str]


@dataclass(frozen=True)
class Lease:
    """One attempt's right to write to a turn."""

    turn: Turn
    epoch: int
    model: str


def find(tx: RunTx, turn: Turn) -> TurnRow | None:
    return tx.find(TurnRow, _where(tx, turn))


def of_run(db: Db, run: str) -> list[TurnRow]:
    return db.all(TurnRow, {TurnRow.run: run})


def latest(db: Db, run: str, path: list[str], parent: str = "") -> Turn:
    """The turn from which an agent's loop goes on. Every earlier one is wholly done."""
    query = sql.select(sql.func.max(TurnRow.turn)).filter_by(run=run, parent=parent)
    return Turn(path, db.execute(query).scalar() or 1, parent)


def resumed(db: Db, run: str, agent: str) -> Turn:
    """Where the root's loop goes on: at its last reply, whose calls may still be waiting."""
    query = sql.select(sql.func.max(TurnRow.turn)).filter_by(run=run, parent="")
    return Turn([agent], db.execute(query.where(TurnRow.replied.is_not(None))).scalar() or 1)


def has_calls_at_stake(tx: RunTx) -> bool:
    """Whether a call with no result has a request, open or approved, or a job that is under way."""
    asked = sql.select(RequestRow.call).where(RequestRow.run == tx.run.id)
    query = sql.select(CallRow.key).where(CallRow.run == tx.run.id, CallRow.status.is_(None))
    query = query.where(CallRow.key.in_(asked) | CallRow.parked_until.is_not(None))
    return tx.execute(query.limit(1)).first() is not None


def follows_a_failure(db: Db, run: str) -> bool:
    """Whether the run before it in its conversation did not complete."""
    own = db.one(RunRow, {RunRow.id: run})
    earlier = RunRow.conversation == own.conversation, RunRow.serial < own.serial
    last = sql.select(RunRow.status).where(*earlier).order_by(RunRow.serial.desc()).limit(1)
    return db.execute(last).scalar() not in (None, "completed")


def last_word(tx: RunTx) -> Message | ModelRetry:
    """The root agent's last reply or retry. It must have had one."""
    said: list[Message | ModelRetry] = log.events(tx, tx.run.id, Message, ModelRetry)
    return next(each for each in reversed(said) if not each.parent)


def replies_below(tx: RunTx, key: str) -> list[Message]:
    """Those of the sub-agent that this call started, and of the agents below it."""
    found = [*log.events(tx, tx.run.id, Message), *(row.entry for row in tx.unsaved)]
    return [e for e in found if isinstance(e, Message) and f"{e.parent}-".startswith(f"{key}-")]


def last_answer(db: Db, run: str) -> str | None:
    """The text of the run's last reply, which may be a sub-agent's, unless that made calls."""
    query = sql.select(LogRow.entry).where(
        LogRow.run == run, log.IS_EVENT, LogRow.type == "message"
    )
    last = db.execute(query.order_by(LogRow.seq.desc()).limit(1)).scalar()
    return last.text if isinstance(last, Message) and not last.tool_calls else None


def replied(row: TurnRow | None) -> Replied | None:
    if row is None or row.replied is None:
        return None
    stored = dict(row.replied)
    for name in stored.keys() & {"calls", "waiting"}:
        stored[name] = [Call(**call) for call in stored[name]]
    return Replied(**stored)


def repairs(tx: RunTx, turn: Turn) -> int:
    """How many of this agent's answers were sent back for repair."""
    replies = map(replied, tx.all(TurnRow, {TurnRow.run: tx.run.id, TurnRow.parent: turn.parent}))
    return sum(
        1 for reply in replies if reply and not (reply.calls or reply.final or reply.waiting)
    )


def lease(tx: RunTx, turn: Turn, row: TurnRow | None, attempts: list[dict[str, Any]]) -> Lease:
    """Take the turn's next epoch, which shuts out every earlier attempt."""
    epoch = row.epoch + 1 if row else 1
    if row:
        tx.update(TurnRow, _where(tx, turn), {TurnRow.epoch: epoch, TurnRow.attempts: attempts})
    else:
        tx.run.iterations += 1
        if turn.number > tx.run.iterations:
            raise store_behind(tx.run.id)
        tx.insert(
            TurnRow(
                run=tx.run.id,
                parent=turn.parent,
                turn=turn.number,
                epoch=epoch,
                draft_after=tx.run.last_seq,
                attempts=attempts,
            )
        )
    return Lease(turn, epoch, attempts[-1]["model"])


def draft(db: Db, row: TurnRow) -> tuple[str, bool]:
    """The text of an unfinished turn's surviving deltas, and whether it has any deltas."""
    surviving: list[TextDelta | ReasoningDelta] = []
    kinds: tuple[type[Event], ...] = TextDelta, ReasoningDelta, DraftDiscarded
    for event in log.events(db, row.run, *kinds, after=row.draft_after):
        if (event.parent or "") == row.parent:
            surviving = [*surviving, event] if isinstance(event, TextDelta | ReasoningDelta) else []
    return "".join(e.text for e in surviving if isinstance(e, TextDelta)), bool(surviving)


def kept_draft(db: Db, run: str) -> str:
    """What the root agent was in the middle of saying when this run ended."""
    row = db.find(
        TurnRow, {TurnRow.run: run, TurnRow.parent: "", TurnRow.turn: latest(db, run, []).number}
    )
    return draft(db, row)[0] if row and row.replied is None else ""


def append(tx: RunTx, held: Lease, deltas: Sequence[Delta], changes: Values | None = None) -> None:
    """Store deltas, and any changes to the turn, if the lease still holds."""
    log.require_running(tx.run)
    epoch: Values = {TurnRow.epoch: held.epoch}
    if not tx.update(TurnRow, {**_where(tx, held.turn), **epoch}, changes or epoch):
        raise Superseded
    for kind, text in deltas:
        if kind == "discard":
            tx.emit(DraftDiscarded, held.turn)
        else:
            delta = TextDelta if kind == "text" else ReasoningDelta
            tx.emit(delta, held.turn, text=text, model=held.model)


def record_failure(
    tx: RunTx, held: Lease, deltas: Sequence[Delta], attempts: list[dict[str, Any]]
) -> None:
    append(tx, held, deltas, {TurnRow.attempts: attempts})


def commit(
    tx: RunTx,
    held: Lease,
    deltas: Sequence[Delta],
    reply: Reply,
    *,
    offered: Collection[str],
    output: Any,
    attempts: list[dict[str, Any]],
    writes: Collection[str] = (),
    waiting: Sequence[Call] = (),
    withdrew: bool = False,
    instruction: dict[str, str] | None = None,
    left_out: Sequence[LeftOut] = (),
) -> Replied:
    """Store a reply and its calls. `output` is None unless the reply ends the agent's loop."""
    turn = held.turn
    keys = [calls.key(tx.run.id, turn, position) for position in range(1, len(reply.calls) + 1)]
    made = list(zip(keys, reply.calls, strict=True))
    stored = Replied(
        preview(reply.text),
        [Call(key, preview(c.name, 64)) for key, c in made],
        output is not None,
        list(waiting),
        0 if turn.parent else queued.answer(tx),
        withdrew,
    )
    changes: Values = {
        TurnRow.attempts: attempts,
        TurnRow.replied: vars(stored)
        | {"calls": [*map(vars, stored.calls)], "waiting": [*map(vars, waiting)]},
        TurnRow.output: output,
    }
    digest = hashlib.sha256(to_json([turn.parent, instruction]).encode()).hexdigest()[:16]
    if instruction and digest != tx.run.instructed:
        tx.run.instructed, changes = digest, {**changes, TurnRow.instruction: instruction}
    append(tx, held, deltas, changes)
    calls.propose(tx, turn, reply.calls, offered, writes)
    is_unknown = reply.usage.cost is None or (
        tx.run.iterations > 1 and tx.run.usage.get("cost") is None
    )
    spend(tx, reply.usage, attempts[-1]["seconds"])
    if is_unknown:  # A reply that came with no usage was not free.
        tx.run.usage = tx.run.usage | {"cost": None}
    proposed = [
        ProposedCall(key=key, tool=c.name, arguments=_loose(c.arguments)) for key, c in made
    ]
    fields = {"text": reply.text, "tool_calls": proposed, "usage": reply.usage}
    fields |= {"interim": bool(waiting), "left_out": left_out}
    tx.emit(Message, turn, model=held.model, seconds=attempts[-1]["seconds"], **fields)
    return stored


def spend(tx: RunTx, usage: Usage, seconds: float = 0) -> None:
    tx.run.seconds_worked += seconds
    tx.run.usage = dict(vars(Usage(**tx.run.usage) + usage))


def _where(tx: RunTx, turn: Turn) -> Values:
    return {TurnRow.run: tx.run.id, TurnRow.parent: turn.parent, TurnRow.turn: turn.number}


def _loose(arguments: str) -> Any:
    try:
        return from_json(arguments, allow_inf_nan=False)
    except ValueError:
        return arguments
