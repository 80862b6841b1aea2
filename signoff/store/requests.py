"""Requests for a person's decision."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql

from signoff.events import Decision, RequestClosed, RequestKind, RequestOpened
from signoff.payloads import Paused, Turn
from signoff.store import calls, tables
from signoff.store.tables import requests
from signoff.store.transaction import Db, Row, RunTx, require_wanted
from signoff.text import clean, preview


@dataclass(frozen=True)
class NewRequest:
    kind: RequestKind
    arguments: dict[str, Any]
    summary: str
    question: str | None = None
    approvers: list[str] | None = None
    for_user: bool = False
    seconds: float | None = None


def open(
    tx: RunTx, /, call: Row, version: int, new: NewRequest, announced: bool, **call_changes: Any
) -> RequestOpened:
    require_wanted(tx.run)
    calls.change(tx, call, version, **call_changes)
    number = len(tx.all(requests, call=call.key)) + 1
    code = base64.b32encode(hashlib.sha256(f"{call.key}#{number}".encode()).digest())
    turn = tx.one(tables.turns, run=call.run, parent=call.parent, turn=call.turn)
    opened = tx.emit(
        RequestOpened,
        call,
        request=f"{tx.run.id}:{code[:8].decode().lower()}",
        kind=new.kind,
        key=call.key,
        tool=call.tool,
        arguments=new.arguments,
        question=new.question and clean(new.question),
        summary=clean(new.summary),
        user=tx.run.user,
        approvers=new.approvers,
        for_user=new.for_user,
        expires_at=datetime.now(UTC) + timedelta(seconds=new.seconds) if new.seconds else None,
        model=turn.attempts[-1]["model"],
    )
    tries = tx.one(tables.calls, key=call.key).tries
    row = {"id": opened.request, "run": tx.run.id, "call": call.key, "tries": tries}
    tx.insert(requests, row | {"is_open": True, "opened": opened, "announced": announced})
    return opened


def paused(opened: RequestOpened) -> Paused:
    expires_at = opened.expires_at.timestamp() if opened.expires_at else None
    return Paused(opened.request, opened.kind, preview(opened.summary, 300), expires_at)


def find(db: Db, request: str) -> Row | None:
    return db.find(requests, id=request)


def close(
    tx: RunTx,
    /,
    request: str,
    decision: Decision,
    *,
    signal: str | None = None,
    source: str | None = None,
    **fields: Any,
) -> Row:
    """Close a request unless it is closed already. `source` is an edit as its author wrote it."""
    row = tx.one(requests, id=request)
    if not row.is_open:
        return row
    place = Turn(row.opened.path, parent=row.opened.parent or "")
    closed = tx.emit(RequestClosed, place, request=request, decision=decision, **fields)
    tx.update(requests, {"id": request}, is_open=False, closed=closed, signal=signal)
    if source is not None:
        tx.update(tables.calls, {"key": row.call}, source=source)
    return tx.one(requests, id=request)


def open_in(db: Db, run: str) -> list[RequestOpened]:
    return [row.opened for row in db.all(requests, run=run) if row.is_open]


def cancelled_and_announced(db: Db, run: str) -> list[str]:
    rows = db.all(requests, run=run, announced=True)
    return [row.id for row in rows if row.closed and row.closed.decision == "cancelled"]


def page_of_open(
    db: Db, after: str | None, limit: int, user: str | None
) -> Sequence[RequestOpened]:
    """Open requests, oldest first, that were opened after the request `after`."""
    query = sql.select(requests.c.opened).where(requests.c.is_open == sql.true())
    if after is not None:
        start = sql.select(requests.c.serial).where(requests.c.id == after).correlate(None)
        query = query.where(requests.c.serial > sql.func.coalesce(start.scalar_subquery(), 0))
    if user is not None:
        owned = sql.select(tables.runs.c.id).where(tables.runs.c.user == user)
        query = query.where(requests.c.run.in_(owned))
    return db.execute(query.order_by(requests.c.serial).limit(limit)).scalars().all()
