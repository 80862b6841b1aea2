"""A tenant in figures, each from one query."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from signoff.store.db.tables import DecisionRow, RequestRow, RunRow
from signoff.store.db.transaction import Db

DAY = 86_400


def waiting_by_age(db: Db, tenant: str, now: float, ages: Sequence[float]) -> dict[int, int]:
    """Open requests, by the index of the first of `ages` that they have not reached."""
    younger = [(RequestRow.opened_at > now - age, index) for index, age in enumerate(ages)]
    each = sql.select(sql.case(*younger, else_=len(ages)).label("age")).where(*_open(tenant))
    age = each.subquery().c.age
    return dict(db.execute(sql.select(age, sql.func.count()).group_by(age)).all())


def waiting_by_kind(db: Db, tenant: str) -> Sequence[Any]:
    """Each kind of open request, how many there are, and when the oldest was opened."""
    query = sql.select(RequestRow.kind, sql.func.count(), sql.func.min(RequestRow.opened_at))
    return db.execute(query.where(*_open(tenant)).group_by(RequestRow.kind)).all()


def in_doubt(db: Db, tenant: str, limit: int) -> list[RequestRow]:
    query = RequestRow.table.select().where(*_open(tenant), RequestRow.kind == "outcome")
    return db.rows(RequestRow, query.order_by(RequestRow.serial).limit(limit))


def approvals_by_tool(db: Db, tenant: str, since: float) -> Sequence[Any]:
    """Each tool, a way that its approvals ended, and how many did."""
    query = sql.select(DecisionRow.tool, DecisionRow.decision, sql.func.count()).where(
        DecisionRow.tenant == tenant,
        DecisionRow.at >= since,
        DecisionRow.kind == "approval",
        DecisionRow.decision != "signed",
    )
    return db.execute(query.group_by(DecisionRow.tool, DecisionRow.decision)).all()


def runs_by_day(db: Db, tenant: str, since: float) -> Sequence[Any]:
    """Whole days after `since`, the runs that began then, their cost, and how many have none."""
    # SQLite would cast JSON to a number.
    as_json = sql.cast if db.connection.dialect.name == "postgresql" else sql.type_coerce
    usage = as_json(RunRow.usage, sql.JSON)
    each = sql.select(
        sql.func.floor((RunRow.started_at - since) / DAY).label("day"),
        usage["cost"].as_float().label("cost"),
        usage["total_tokens"].as_float().label("tokens"),
    )
    run = each.where(RunRow.tenant == tenant, RunRow.started_at >= since).subquery().c
    unpriced = sql.func.count(sql.case((sql.and_(run.cost.is_(None), run.tokens > 0), 1)))
    query = sql.select(run.day, sql.func.count(), sql.func.sum(run.cost), unpriced)
    return db.execute(query.group_by(run.day)).all()


def _open(tenant: str) -> list[sql.ColumnElement[bool]]:
    return [RequestRow.tenant == tenant, RequestRow.is_open == sql.true()]
