"""Requests for a person's decision."""

import base64
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from signoff.core import cautions, policy
from signoff.core.decisions import is_request_id
from signoff.core.origins import Trace
from signoff.core.policy import Policy
from signoff.core.request_view import RequestView
from signoff.errors import Blocked
from signoff.events import (
    Caution,
    Decision,
    Escalation,
    Event,
    Reminder,
    RequestClosed,
    RequestKind,
    RequestOpened,
)
from signoff.payloads import Announcement, Nudge, Paused, Turn
from signoff.store import log
from signoff.store.calls import calls, undos
from signoff.store.db.tables import CallRow, RequestRow, TurnRow
from signoff.store.db.transaction import Db, Values, changed
from signoff.store.log import RunTx, require_wanted
from signoff.store.people import inboxes, people
from signoff.store.rules import standing
from signoff.text import clean, cut, preview


@dataclass(frozen=True)
class NewRequest:
    """Mostly the fields of `RequestOpened`.

    Attributes:
        reread: A function gave the policy, and is asked again at each decision.
        rivals: The keys of the calls whose names are nearly this one's.
        standing: The ids of the standing approvals whose terms the call is within.
    """

    kind: RequestKind
    arguments: dict[str, Any]
    summary: str
    question: str | None = None
    policy: Policy = field(default_factory=Policy)
    expires_at: datetime | None = None
    reread: bool = False
    escalation: Escalation | None = None
    reminder: Reminder | None = None
    replaces: str | None = None
    cautions: Sequence[Caution] = ()
    lapses: Sequence[Caution] = ()
    rivals: Sequence[str] = ()
    edited_by: str | None = None
    fresh: bool = False
    reasons: Sequence[str] = ()
    rules_version: int | None = None
    standing: Sequence[str] = ()
    trace: Trace = field(default_factory=Trace)


def open(tx: RunTx, call: CallRow, new: NewRequest, announced: bool) -> RequestOpened:
    """Open a request, unless the call has changed since `call` was read.

    If standing approvals fill all its places, it is stored as approved, and nobody hears of it.
    Raises `Blocked` if it is an approval that nobody could ever give.
    """
    require_wanted(tx.run)
    call = calls.change(tx, call, {CallRow.under_way: False})
    made: Values = {TurnRow.run: call.run, TurnRow.parent: call.parent, TurnRow.turn: call.turn}
    turn = tx.find(TurnRow, made)
    draft = RequestOpened.model_construct(
        request=next_id(tx, call),
        kind=new.kind,
        key=call.key,
        tool=call.tool,
        arguments=new.arguments,
        origins=new.trace.origins,
        origin_notes=new.trace.notes,
        question=new.question and clean(new.question),
        summary=clean("\n".join([new.summary, *map(cautions.words, new.cautions)])),
        cautions=[*map(cautions.words, new.cautions)],
        caution_data=list(new.cautions),
        lapses=list(new.lapses),
        near_name=bool(new.rivals),
        edited_by=new.edited_by,
        user=tx.run.user,
        undo_by=tx.run.undo_by,
        undoes=undos.reversed_by(tx, call),
        tenant=tx.run.tenant or None,
        expires_at=new.expires_at,
        escalation=new.escalation,
        reminder=new.reminder,
        replaces=new.replaces,
        fresh=new.fresh,
        reasons=list(dict.fromkeys(new.reasons)),
        rules_version=new.rules_version,
        model=turn.attempts[-1]["model"] if turn else None,
        **vars(new.policy),
    )
    [draft] = with_warnings(tx, [standing.sign(tx, draft, new.standing)])
    if new.kind == "approval" and (never := policy.lasting_obstacle(draft)):
        raise Blocked(str(never))
    if draft.missing:
        opened, closed = tx.emit(RequestOpened, call, **dict(draft)), None
    else:
        opened = tx.unheard(RequestOpened, call, **dict(draft))
        said = {"decision": "approved", "by": opened.signers[-1], "signers": opened.signers}
        closed = tx.unheard(RequestClosed, call, request=opened.request, **said)
    tx.insert(
        RequestRow(
            id=opened.request,
            run=call.run,
            tenant=tx.run.tenant,
            call=call.key,
            tries=call.tries,
            opened=opened.model_copy(update={"warning": None}),
            reread=new.reread,
            rivals=list(new.rivals) or None,
            announced=announced and not closed,
            is_open=not closed,
            closed=closed,
        )
    )
    inboxes.file(tx, get(tx, opened.request))
    return opened


def next_id(tx: RunTx, call: CallRow) -> str:
    number = len(calls.closings(tx, call)) + 1
    code = base64.b32encode(hashlib.sha256(f"{call.key}#{number}".encode()).digest())
    return f"{tx.run.id}:{code[:8].decode().lower()}"


def revise(
    tx: RunTx, row: RequestRow, opened: RequestOpened, also: Values | None = None
) -> RequestRow:
    """Store how an open request stands now."""
    changes: Values = {RequestRow.opened: opened, **(also or {})}
    tx.update(RequestRow, {RequestRow.id: row.id}, changes)
    inboxes.file(tx, row := changed(row, changes))
    return row


def with_warnings(db: Db, found: Sequence[RequestOpened]) -> list[RequestOpened]:
    """Flag those that nobody can approve. It isn't stored, since groups fill and empty."""
    warnings = people.obstacles(db, found)
    return [
        each.model_copy(update={"warning": str(warning)}) if warning else each
        for each, warning in zip(found, warnings, strict=True)
    ]


def paused(opened: RequestOpened) -> Paused:
    expires_at = opened.expires_at.timestamp() if opened.expires_at else None
    view = RequestView(opened)
    return Paused(
        opened.request,
        opened.kind,
        preview(view.headline, 300),
        expires_at,
        nudge=next_nudge(opened),
        arguments=cut(view.arguments_as_json(1), 1000),
        open_to=preview(view.wanted, 300),
        reasons=preview(", ".join(opened.reasons), 300),
    )


def next_nudge(opened: RequestOpened) -> Nudge | None:
    """The escalation or the reminder that is due first, unless the request expires before it."""
    due = []
    if (escalation := opened.escalation) and not escalation.reached:
        due.append(Nudge(opened.request, "request_escalated", escalation.at.timestamp()))
    if reminder := opened.reminder:
        due.append(Nudge(opened.request, "request_reminded", reminder.at.timestamp()))
    end = opened.expires_at.timestamp() if opened.expires_at else math.inf
    return min((nudge for nudge in due if nudge.at < end), key=lambda nudge: nudge.at, default=None)


def agent_of(opened: RequestOpened) -> Turn:
    return Turn(opened.path, parent=opened.parent or "")


def get(db: Db, request: str) -> RequestRow:
    return db.one(RequestRow, {RequestRow.id: request})


def find(db: Db, request: object) -> RequestRow | None:
    return db.find(RequestRow, {RequestRow.id: request}) if is_request_id(request) else None


def close(
    tx: RunTx,
    /,
    request: str | RequestRow,
    decision: Decision,
    *,
    signal: str | None = None,
    source: str | None = None,
    signed: RequestOpened | None = None,
    **fields: Any,
) -> RequestRow:
    """Close a request unless it is closed already.

    Args:
        request: Its id, or its row as read in this transaction.
        source: An edit as its author wrote it.
        signed: The request with the signature that completes it.
    """
    row = get(tx, request) if isinstance(request, str) else request
    if not row.is_open:
        return row
    opened = signed or row.opened
    fields |= {"tenant": opened.tenant, "signers": opened.signers}
    closed = tx.emit(RequestClosed, agent_of(opened), request=row.id, decision=decision, **fields)
    changes: Values = {
        RequestRow.is_open: False,
        RequestRow.closed: closed,
        RequestRow.signal: signal,
        RequestRow.last_queued: tx.run.last_queued,
    }
    if source is not None:
        tx.update(CallRow, {CallRow.key: row.call}, {CallRow.source: source})
    return revise(tx, row, opened, changes)


def still_open(db: Db, request: str) -> RequestOpened | None:
    """The request as it stands, or the one that an edit put in its place, unless that is closed."""
    row = find(db, request)
    if row and row.closed and row.closed.replaced_by:
        return still_open(db, row.closed.replaced_by)
    return row.opened if row and row.is_open else None


def of_run(db: Db, run: str) -> list[RequestRow]:
    return db.all(RequestRow, {RequestRow.run: run})


def open_in(db: Db, run: str) -> list[RequestOpened]:
    return [row.opened for row in of_run(db, run) if row.is_open]


def ids_in(db: Db, run: str) -> set[str]:
    return set(db.execute(sql.select(RequestRow.id).filter_by(run=run)).scalars())


def cancel(tx: RunTx, call: CallRow | None = None, comment: str | None = None) -> None:
    """Close the open requests of one call, or of the whole run."""
    whose = RequestRow.call == call.key if call else RequestRow.run == tx.run.id
    query = sql.select(RequestRow.id).where(whose, RequestRow.closed.is_(None))
    for request in tx.execute(query.order_by(RequestRow.serial)).scalars().all():
        close(tx, request, "cancelled", comment=comment)


def announced_event(db: Db, row: RequestRow, announcement: Announcement) -> Event | None:
    if announcement.type == "request_closed" and row.closed:
        return row.closed
    # Not `row.opened`, which changes with each signature.
    return log.find_event(db, row.run, announcement.seq or row.opened.seq)


def cancelled_and_announced(db: Db, run: str) -> list[str]:
    rows = db.all(RequestRow, {RequestRow.run: run, RequestRow.announced: True})
    return [row.id for row in rows if row.closed and row.closed.decision == "cancelled"]
