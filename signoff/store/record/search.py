"""Finding and counting runs and decisions. A page is a few queries, each on an index."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from statistics import median
from typing import Any

import sqlalchemy as sql

from signoff.store import chain
from signoff.store.db import filters
from signoff.store.db.filters import Filter
from signoff.store.db.pages import Found, fitting, size_of
from signoff.store.db.rows import Row
from signoff.store.db.tables import DecisionRow, RequestRow, RunRow, RunValueRow
from signoff.store.db.transaction import Db
from signoff.store.log import unknown_run
from signoff.store.runs.runs import value_pair

DAY = 86_400
_QUARTER_HOUR = 900  # In every zone, and across any change of the clocks, a day begins with one.

_Conditions = list[sql.ColumnElement[bool]]


@dataclass(frozen=True, kw_only=True)
class Search:
    """None is anything. A search ignores the fields that only other kinds have.

    Attributes:
        values: The run's.
        involving: Only the decisions that this person made, or that are about their runs.
        unsigned: Only the calls that started with nobody's approval.
    """

    tenant: str | None = None
    user: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    # Of runs:
    agent: str | None = None
    session: str | None = None
    status: str | None = None
    # Of decisions:
    by: str | None = None
    tool: str | None = None
    decision: str | None = None
    run: str | None = None
    involving: str | None = None
    # Of calls, which also take `agent`, `status`, `tool` and `run`, but no `values`:
    unsigned: bool = False


def runs(db: Db, search: Search, before: str | None, limit: int) -> list[RunRow]:
    """Newest first, from after the run `before`."""
    stored = replace(search, status="running") if search.status == "waiting" else search
    wanted = equal(stored, RunRow, "session", "user", "status", "agent", "tenant")
    where = filters.conditions(db, wanted + _with_values(db, RunRow.id, search))
    where += _started_between(db, search)
    if stored.status == "running":
        asks = sql.exists().where(RequestRow.run == RunRow.id, _is_open())
        where.append(asks if search.status == "waiting" else ~asks)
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


def decisions(db: Db, search: Search, before: int | None, limit: int) -> list[Found]:
    """Newest first, from after the decision `before`."""
    wanted = equal(search, DecisionRow, "run", "user", "by", "tool", "decision", "tenant")
    if (involving := search.involving) is not None:
        either = sql.or_(DecisionRow.by == involving, DecisionRow.user == involving)
        wanted.append(filters.on(either, in_order=False))
    where = filters.conditions(db, wanted + _with_values(db, DecisionRow.run, search))
    where += between(DecisionRow.at, search)
    if before is not None:
        if (end := db.find(DecisionRow, {DecisionRow.serial: before})) is None:
            return []
        bound = sql.tuple_(sql.literal(end.at), sql.literal(end.serial))
        where.append(sql.tuple_(DecisionRow.at, DecisionRow.serial) < bound)
    size = size_of(*(DecisionRow.table.c[name] for name in chain.SAID))
    query = sql.select(DecisionRow.serial, size).where(*where).limit(limit)
    query = query.order_by(DecisionRow.at.desc(), DecisionRow.serial.desc())
    return [Found(*each) for each in db.execute(query)]


def read_decisions(db: Db, found: Sequence[Found]) -> list[DecisionRow]:
    query = DecisionRow.table.select().where(DecisionRow.serial.in_([each.id for each in found]))
    return db.rows(DecisionRow, query.order_by(DecisionRow.at.desc(), DecisionRow.serial.desc()))


def approvals_by_tool(db: Db, tenant: str, since: float) -> Sequence[Any]:
    """Each tool, a way that its approvals ended, and how many did."""
    query = sql.select(DecisionRow.tool, DecisionRow.decision, sql.func.count()).where(
        DecisionRow.tenant == tenant,
        DecisionRow.at >= since,
        DecisionRow.kind == "approval",
        DecisionRow.decision != "signed",
    )
    return db.execute(query.group_by(DecisionRow.tool, DecisionRow.decision)).all()


def times_to_decide(db: Db, tenant: str, since: float) -> dict[str, tuple[float, float]]:
    """For each tool, the median and the most seconds until an approval was given or denied."""
    # SQLite has no median, and its window functions take several times as long as this.
    waited = sql.cast(sql.cast(DecisionRow.waited * 1000, sql.BigInteger), sql.Text)
    query = sql.select(DecisionRow.tool, sql.func.aggregate_strings(waited, " ")).where(
        DecisionRow.tenant == tenant,
        DecisionRow.at >= since,
        DecisionRow.kind == "approval",
        DecisionRow.waited.is_not(None),
        filters.unindexed(DecisionRow.decision.in_(["approved", "denied"])),
    )
    found = db.execute(query.group_by(DecisionRow.tool))
    times = {tool: list(map(int, joined.split())) for tool, joined in found}
    return {tool: (median(each) / 1000, max(each) / 1000) for tool, each in times.items()}


def edited(db: Db, among: Collection[str]) -> Iterator[DecisionRow]:
    """These runs' decisions on arguments that were edited, oldest first."""
    where = DecisionRow.run.in_(among), DecisionRow.proposed.is_not(None)
    sizes = sql.select(DecisionRow.serial, size_of(DecisionRow.arguments, DecisionRow.proposed))
    found = sorted(map(tuple, db.execute(sizes.where(*where)))) if among else []
    for some in filter(None, fitting(found)):
        yield from sorted(read_decisions(db, some), key=lambda row: row.serial)


def runs_over_time(db: Db, tenant: str, since: float) -> Sequence[Any]:
    """Each quarter-hour, the runs that began in it, their known cost, and how many cost more."""
    # SQLite would cast JSON to a number.
    as_json = sql.cast if db.connection.dialect.name == "postgresql" else sql.type_coerce
    usage = as_json(RunRow.usage, sql.JSON)
    each = sql.select(
        (sql.func.floor(RunRow.started_at / _QUARTER_HOUR) * _QUARTER_HOUR).label("at"),
        usage["known_cost"].as_float().label("known"),
        usage["cost"].as_float().label("cost"),
        usage["total_tokens"].as_float().label("tokens"),
    )
    run = each.where(RunRow.tenant == tenant, RunRow.started_at >= since).subquery().c
    unpriced = sql.func.count(sql.case((sql.and_(run.cost.is_(None), run.tokens > 0), 1)))
    cost = sql.func.sum(sql.func.coalesce(run.cost, run.known))
    return db.execute(sql.select(run.at, sql.func.count(), cost, unpriced).group_by(run.at)).all()


def equal(search: Search, kind: type[Row], *columns: str) -> list[Filter]:
    return filters.equal({kind.table.c[name]: getattr(search, name) for name in columns})


def _is_open() -> sql.ColumnElement[bool]:
    # Not `is_open`, whose index SQLite would prefer to the run's, and walk every open request.
    return RequestRow.closed.is_(None)


def _started_between(db: Db, search: Search) -> _Conditions:
    """Runs are listed by `serial`, so a period is made a range of those, which every index has."""
    period = between(RunRow.started_at, search)
    if not (period and filters.needs_help(db)):
        return period
    serial = RunRow.serial + 0  # Or SQLite would look for the ends in the table, and not the index.
    ends = db.execute(sql.select(sql.func.min(serial), sql.func.max(serial)).where(*period)).one()
    return [RunRow.serial.between(ends[0] or 0, ends[1] or 0), *map(filters.unindexed, period)]


def between(at: sql.Column[float], search: Search) -> _Conditions:
    since = [at >= search.since.timestamp()] if search.since else []
    return since + ([at <= search.until.timestamp()] if search.until else [])


def _with_values(db: Db, run: sql.Column[str], search: Search) -> list[Filter]:
    def having(pair: filters.Condition) -> Filter:
        among = run.in_(sql.select(RunValueRow.run).where(pair))
        return Filter(pair, among, sql.exists().where(RunValueRow.run == run, pair), in_order=False)

    return [having(RunValueRow.pair == value_pair(db, *item)) for item in search.values.items()]
