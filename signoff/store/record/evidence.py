"""What helps an approver to judge a request, and is not for its user: totals, and others' calls."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import sqlalchemy as sql

from signoff.core.rules import EXACT
from signoff.core.rules.file import Hosted
from signoff.core.rules.kinds import ANYTHING, Kind
from signoff.core.rules.leaves import leaves
from signoff.core.state import Declaration
from signoff.define.person import Person
from signoff.store.calls import calls, starts
from signoff.store.db.tables import CallRow, RequestRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.people import people
from signoff.store.people.access import may
from signoff.store.record import past_calls
from signoff.store.rules import shares, versions
from signoff.text import call_text, cut

SEARCHED = 10_000
"""Of a tool's last calls."""
_SHOWN = 3
_MOST_FOUND = 50
_MOST_KEYS = 20


@dataclass(frozen=True)
class Room:
    """What a limit has `left` before this call, which `takes` its share. Either may be over."""

    limit: str
    window: str
    max: Decimal
    left: Decimal
    takes: Decimal


@dataclass(frozen=True)
class EarlierCall:
    """This call's key values, by path, are the `same` in it or `other`. `call` is cut short."""

    key: str
    run: str
    at: datetime
    call: str
    same: list[str]
    other: list[str]
    status: str
    by: list[str]
    comment: str | None


@dataclass(frozen=True)
class Evidence:
    limits: Sequence[Room] = ()
    earlier: Sequence[EarlierCall] = ()


def of(db: Db, row: RequestRow, reader: Person | None, tools: Sequence[Hosted]) -> Evidence:
    """With no `reader`, it is for the operator."""
    call, opened = calls.brief(db, row.call), row.opened
    if not (call and row.is_open and opened.kind != "question"):
        return Evidence()
    run = db.one(RunRow, {RunRow.id: row.run})
    hosted = next((t for t in tools if (t.path, t.tool) == (tuple(call.path), call.tool)), None)
    kind, writes = (hosted.kind, hosted.writes) if hosted else (ANYTHING, True)
    tool = Declaration("write" if writes else "read", arguments=kind)
    tool = replace(tool, also_named=call.cleared.get("undoes_with") if call.cleared else None)
    rooms = [] if call.effect else _rooms(db, run, call, tool, opened.arguments)
    return Evidence(rooms, _earlier(db, run, call, _keys(opened.arguments, kind), reader))


def _rooms(
    db: Db, run: RunRow, call: CallRow, tool: Declaration, arguments: dict[str, Any]
) -> list[Room]:
    today = versions.in_force(db, run.tenant)
    groups = people.groups_of(db, run.tenant, run.user or "")
    subject = replace(starts.subject_of(run, call, tool, arguments), at=today.at, groups=groups)
    own = today.rules.shares(subject, today.key)
    ledger, limits = shares.Ledger(db, own), {each.name: each for each in today.rules.limits}
    return [
        Room(
            limit.name,
            limit.window,
            limit.max,
            EXACT.subtract(limit.max, ledger.used(share)),
            share.amount or Decimal(),
        )
        for share in own
        if (limit := limits.get(share.rule)) and not share.problem
    ]


def _keys(arguments: Mapping[str, Any], kind: Kind) -> dict[tuple[Any, ...], str]:
    """The values that say whom or what a call is about. Amounts, choices and prose don't."""
    named = [e for e in leaves(arguments, kind) if e.is_traceable and not e.is_the_schemas]
    named = [e for e in named if e.if_nowhere == "nowhere" and len(str(e.value)) <= 200]
    # Beside an id or an address, "EUR" or "damaged" would only find calls about other things.
    ids = [e for e in named if e.names_something or not str(e.value).replace(" ", "").isalpha()]
    return {(e.field, _plain(e.value)): e.path for e in (ids or named)[:_MOST_KEYS]}


def _earlier(
    db: Db, run: RunRow, call: CallRow, keys: Mapping[Any, str], reader: Person | None
) -> list[EarlierCall]:
    if not keys:
        return []
    sent = sql.type_coerce(sql.func.coalesce(CallRow.arguments, CallRow.source), sql.Text)
    last = (
        sql.select(CallRow.key, CallRow.run, CallRow.ended_at, sent.label("sent"))
        .where(CallRow.tool == call.tool, CallRow.ended_at.is_not(None))
        .order_by(CallRow.ended_at.desc())
        .limit(SEARCHED)
        .subquery()
    )
    # It only narrows the search.
    packed = sql.func.replace(sql.func.lower(last.c.sent), " ", "")
    like = sql.or_(*(packed.like(_pattern(value)) for _, value in keys))
    query = sql.select(last.c.key, last.c.sent).join(RunRow.table, RunRow.id == last.c.run)
    query = query.where(like, RunRow.tenant == run.tenant).order_by(last.c.ended_at.desc())
    alike = ((key, same) for key, text in db.execute(query).all() if (same := _shared(text, keys)))
    told = (_told(db, key, same, keys, reader) for key, same in islice(alike, _MOST_FOUND))
    return list(islice(filter(None, told), _SHOWN))


def _shared(sent: str, keys: Mapping[Any, str]) -> dict[str, Any]:
    """The key values that another call had too, by their paths in this one."""
    theirs = {}
    with suppress(ValueError, RecursionError):
        found = json.loads(sent)
        found = json.loads(found) if isinstance(found, str) else found
        theirs = {(each.field, _plain(each.value)): each.value for each in leaves(found)}
    return {path: theirs[key] for key, path in keys.items() if key in theirs}


def _told(
    db: Db, key: str, same: dict[str, Any], keys: Mapping[Any, str], reader: Person | None
) -> EarlierCall | None:
    if not (call := calls.brief(db, key)):
        return None
    if reader and not may(db, reader, "read", db.one(RunRow, {RunRow.id: call.run})):
        return None
    asked = calls.requests_of(db, call)
    # Never its `source`, in which no secret is masked.
    shown = [call.arguments, *(row.opened.arguments for row in asked[::-1])]
    arguments = next(filter(None, [*shown, call.cleared and call.cleared.get("arguments")]), same)
    closed = next((r.closed for r in asked[::-1] if r.closed), None)
    status: str = "undone" if past_calls.reversed_among(db, [call.key], "ok") else call.status or ""
    if closed and closed.decision in ("expired", "cancelled") and not call.effect:
        status = status if status == "withdrawn" else closed.decision
    by = closed.signers if closed and closed.decision == "approved" else []
    return EarlierCall(
        key=call.key,
        run=call.run,
        at=datetime.fromtimestamp(call.ended_at or 0, UTC),
        call=cut(call_text(call.tool, arguments), 300),
        same=list(same),
        other=[path for path in keys.values() if path not in same],
        status=status,
        by=by or ([closed.by] if closed and closed.by else []),
        comment=cut(closed.comment, 300) if closed and closed.by and closed.comment else None,
    )


def _plain(value: object) -> str:
    return "".join(str(value).lower().split())


def _pattern(value: str) -> str:
    """For LIKE, with a wildcard for what JSON may escape. SQLite lowers no letter but ASCII's."""

    def spelt(c: str) -> str:
        is_kept = c.isprintable() and c not in '"\\/%' and (c.isascii() or c == c.upper())
        return c if is_kept else "%"

    return re.sub("%+", "%", f"%{''.join(map(spelt, value))}%")
