"""Finding writes. Only what `verify` vouches for is read: their rows, and whose run it is.

A call stands in the list where its first row does, so it keeps its place as its status changes.
"""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import sqlalchemy as sql

from signoff.core.rules import is_among
from signoff.events import CallStatus
from signoff.store.calls.call_ends import is_key, unknown_call
from signoff.store.db import filters
from signoff.store.db.filters import Condition, Query
from signoff.store.db.pages import Found, size_of
from signoff.store.db.tables import UNSIGNED, RunRow, WriteRow
from signoff.store.db.transaction import Db, run_in
from signoff.store.record.search import Search, between, equal

_ENDS = get_args(CallStatus)
_OTHER = WriteRow.table.alias("other").c
_FIRST_PATH = sql.select(sql.func.min(WriteRow.agent))
_USER = sql.select(RunRow.user).where(RunRow.id == WriteRow.run).scalar_subquery()


def find(db: Db, search: Search, before: str | None, limit: int) -> list[Found]:
    """Newest first, from after the call with the key `before`."""
    indexed, period = equal(search, WriteRow, "tool", "tenant"), between(WriteRow.at, search)
    if before is not None:
        end = _time_of(db, search, before)
        period += [WriteRow.at <= end, sql.or_(WriteRow.at < end, WriteRow.key < before)]
    narrowing = list(_narrowing(db, search))
    few = (filters.if_few(db, candidates) for _, candidates in narrowing)
    keys = min((each for each in few if each is not None), key=len, default=None)
    order: Any = WriteRow.at
    if keys is None:
        where = [*filters.conditions(db, indexed), *period]
    else:
        where = [WriteRow.run.in_({*map(run_in, keys)}), *(each.following for each in indexed)]
        where, order = [*where, *map(filters.unindexed, period)], WriteRow.at + 0
    is_first = ~_of_call(_OTHER.seq).where(_OTHER.seq < WriteRow.seq).exists()
    # As one opaque test, or PostgreSQL expects next to no match, and reads the whole table.
    where.append(sql.case((sql.and_(is_first, *(test for test, _ in narrowing)), 1), else_=0) > 0)
    last = _of_call(sql.func.max(_OTHER.seq)).scalar_subquery()
    page = sql.select(WriteRow.run, WriteRow.key, WriteRow.at, last.label("last")).where(*where)
    call = page.order_by(order.desc(), WriteRow.key.desc()).limit(limit).subquery().c
    size = sql.select(sql.func.sum(size_of(WriteRow.arguments)))
    size = size.where(WriteRow.run == call.run, WriteRow.key == call.key)
    query = sql.select(call.key, size.scalar_subquery(), call.last)
    return [Found(*each) for each in db.execute(query.order_by(call.at.desc(), call.key.desc()))]


def read(db: Db, found: Sequence[Found]) -> list[dict[str, Any]]:
    """Each call as it was when it was found, so that it still matches the search."""
    last, calls = {each.id: each.last for each in found}, dict[str, dict[str, Any]]()
    query = sql.select(WriteRow.table, _USER.label("user")).order_by(WriteRow.seq)
    theirs = filters.unindexed(WriteRow.key.in_(last))  # Or SQLite tries each key in each run.
    query = query.where(WriteRow.run.in_({*map(run_in, last)}), theirs)
    for row in db.execute(query).mappings():
        if row["seq"] <= last[row["key"]]:
            call = calls.setdefault(row["key"], {"made_at": row["at"]})
            call |= {name: value for name, value in row.items() if value is not None}
            if row["status"] == "running":
                call.setdefault("started_at", row["at"])
    return [calls[key] for key in last if key in calls]


def _narrowing(db: Db, search: Search) -> Iterator[tuple[Condition, Query]]:
    """For each filter, its test of a call's first row, and a key of each run that may pass."""
    keys = sql.select(WriteRow.key)
    if search.run is not None:
        yield WriteRow.run == search.run, keys.filter_by(run=search.run)
    if search.user is not None:
        theirs = sql.select(RunRow.id + ":").where(RunRow.user == search.user)
        yield _USER.is_not_distinct_from(search.user), theirs
    if search.agent is not None:
        is_theirs = WriteRow.agent.in_(list(_paths_through(db, search.agent)))
        yield is_theirs, keys.where(is_theirs)
    if search.unsigned:
        started = _of_call(_OTHER.seq).where(_OTHER.status == "running")
        signed = started.where(_OTHER.signers.is_not(None))
        yield ~signed.exists() & started.exists(), keys.where(UNSIGNED)
    if (status := search.status) is not None:
        now = _of_call(_OTHER.status).order_by(_OTHER.seq.desc()).limit(1).scalar_subquery()
        ever = keys.filter_by(status=status)
        yield now == status, ever if status in _ENDS else _unended(db, ever)


def _unended(db: Db, keys: sql.Select[Any]) -> Query:
    """Nearly every call has once been running, so this is a subtraction of two long lists."""
    if filters.needs_help(db):  # In this order, it merges the ranges of an index.
        ended = (sql.select(WriteRow.key).filter_by(status=end) for end in _ENDS)
        return sql.except_(keys, *ended).order_by("key")
    return keys.where(~sql.exists().where(_OTHER.key == WriteRow.key, _OTHER.status.in_(_ENDS)))


def _paths_through(db: Db, agent: str) -> Iterator[str]:
    """They are few, so this hops from one to the next in their index."""
    path: str | None = ""
    while path := db.execute(_FIRST_PATH.where(WriteRow.agent > path)).scalar():
        if any(is_among(name, [agent]) for name in path.split("/")):
            yield path


def _of_call(what: Any) -> sql.Select[Any]:
    same = _OTHER.run == WriteRow.run, _OTHER.key == WriteRow.key
    return sql.select(what).where(*same).correlate(WriteRow.table)


def _time_of(db: Db, search: Search, key: str) -> float:
    """A call of another tenant, user or run is no more a place in the list than a made-up one."""
    if is_key(key) and search.run in (None, run_in(key)):
        query = sql.select(WriteRow.at).filter_by(run=run_in(key), key=key).order_by(WriteRow.seq)
        whose = [each.following for each in equal(search, WriteRow, "tenant")]
        whose += [] if search.user is None else [_USER.is_not_distinct_from(search.user)]
        if (at := db.execute(query.where(*whose).limit(1)).scalar()) is not None:
            return at
    raise unknown_call(key)
