"""Finding runs and decisions. A page is a fixed number of queries, each on an index."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from signoff.store.db import filters
from signoff.store.db.filters import Filter
from signoff.store.db.tables import DecisionRow, RequestRow, RunRow, RunValueRow
from signoff.store.db.transaction import Db
from signoff.store.log import unknown_run
from signoff.store.runs.runs import value_pair

_Conditions = list[sql.ColumnElement[bool]]


@dataclass(frozen=True, kw_only=True)
class Search:
    """What both kinds of search take. None is anything, and `values` are the run's."""

    tenant: str | None = None
    user: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    values: Mapping[str, Any] = field(default_factory=dict)


def runs(
    db: Db,
    search: Search,
    before: str | None,
    limit: int,
    *,
    agent: str | None = None,
    session: str | None = None,
    status: str | None = None,
) -> list[RunRow]:
    """Newest first, from after the run `before`."""
    stored_status = "running" if status == "waiting" else status
    wanted = filters.equal(
        {
            RunRow.session: session,
            RunRow.user: search.user,
            RunRow.status: stored_status,
            RunRow.agent: agent,
            RunRow.tenant: search.tenant,
        }
    )
    where = filters.conditions(db, wanted + _with_values(RunRow.id, search))
    where += _started_between(db, search)
    if stored_status == "running":
        asks = sql.exists().where(RequestRow.run == RunRow.id, _is_open())
        where.append(asks if status == "waiting" else ~asks)
    if before is not None:
        if (end := db.find(RunRow, {RunRow.id: before})) is None:
            raise unknown_run(before)
        where.append(RunRow.serial < end.serial)
    query = RunRow.table.select().where(*where).order_by(RunRow.serial.desc())
    return db.rows(RunRow, query.limit(limit))


def waiting(db: Db, among: Collection[str]) -> set[str]:
    """Those of these runs that have a request open."""
    query = sql.select(RequestRow.run).where(RequestRow.run.in_(among), _is_open())
    return set(db.execute(query).scalars()) if among else set()


def decisions(
    db: Db,
    search: Search,
    before: int | None,
    limit: int,
    *,
    by: str | None = None,
    tool: str | None = None,
    decision: str | None = None,
    run: str | None = None,
    involving: str | None = None,
) -> list[DecisionRow]:
    """Newest first, from after the decision `before`.

    Args:
        involving: Only those that this person made, or that are about their runs.
    """
    wanted = filters.equal(
        {
            DecisionRow.run: run,
            DecisionRow.user: search.user,
            DecisionRow.by: by,
            DecisionRow.tool: tool,
            DecisionRow.decision: decision,
            DecisionRow.tenant: search.tenant,
        }
    )
    if involving is not None:
        either = sql.or_(DecisionRow.by == involving, DecisionRow.user == involving)
        wanted.append(filters.on(either, in_order=False))
    where = filters.conditions(db, wanted + _with_values(DecisionRow.run, search))
    where += _between(DecisionRow.at, search)
    if before is not None:
        if (end := db.find(DecisionRow, {DecisionRow.serial: before})) is None:
            return []
        bound = sql.tuple_(sql.literal(end.at), sql.literal(end.serial))
        where.append(sql.tuple_(DecisionRow.at, DecisionRow.serial) < bound)
    query = DecisionRow.table.select().where(*where).limit(limit)
    return db.rows(DecisionRow, query.order_by(DecisionRow.at.desc(), DecisionRow.serial.desc()))


def _is_open() -> sql.ColumnElement[bool]:
    # Not `is_open`, whose index SQLite would prefer to the run's, and walk every open request.
    return RequestRow.closed.is_(None)


def _started_between(db: Db, search: Search) -> _Conditions:
    """Runs are listed by `serial`, so a period is made a range of those, which every index has."""
    period = _between(RunRow.started_at, search)
    if not (period and filters.needs_help(db)):
        return period
    serial = RunRow.serial + 0  # Or SQLite would look for the ends in the table, and not the index.
    ends = db.execute(sql.select(sql.func.min(serial), sql.func.max(serial)).where(*period)).one()
    return [RunRow.serial.between(ends[0] or 0, ends[1] or 0), *map(filters.unindexed, period)]


def _between(at: sql.Column[float], search: Search) -> _Conditions:
    since = [at >= search.since.timestamp()] if search.since else []
    return since + ([at <= search.until.timestamp()] if search.until else [])


def _with_values(run: sql.Column[str], search: Search) -> list[Filter]:
    def having(pair: filters.Condition) -> Filter:
        among = run.in_(sql.select(RunValueRow.run).where(pair))
        return Filter(pair, among, sql.exists().where(RunValueRow.run == run, pair), in_order=False)

    return [having(RunValueRow.pair == value_pair(*item)) for item in search.values.items()]
