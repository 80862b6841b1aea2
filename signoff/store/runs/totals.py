"""What the metrics count. It is added up as each run ends, and so outlives the run's content."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql

from signoff.define.inputs import is_name
from signoff.events import Usage
from signoff.store.db.tables import CallRow, DecisionRow, RequestRow, RunRow, TotalRow
from signoff.store.db.transaction import Db, upsert
from signoff.store.log import RunTx

_SHARDS = 16
_USAGE = ("prompt_tokens", "completion_tokens", "cached_tokens", "reasoning_tokens")
_SUMS = [column for column in TotalRow.table.c if not column.primary_key]


def add(tx: RunTx, code: str) -> None:
    """Count a run that has just ended, and all of whose calls have."""
    run, code = tx.run, code if is_name(code) else ""
    key = {"tenant": run.tenant, "agent": run.agent, "status": run.status, "code": code}
    used = {name: float(run.usage.get(name) or 0) for name in _USAGE}
    used["cost"] = float(Usage(**run.usage).known_cost)
    unpriced = run.usage.get("cost") is None and run.iterations > 0
    counts = {"runs": 1, "unpriced_runs": int(unpriced), "shard": run.serial % _SHARDS}
    tx.execute(_adding(tx.connection.dialect.name), key | used | counts | {"run": run.id})


@cache
def _adding(dialect: str) -> sql.Executable:
    calls = sql.select(sql.func.count()).where(CallRow.run == sql.bindparam("run"))
    insert = upsert(TotalRow.table, dialect)
    insert = insert.values(
        error_calls=calls.where(CallRow.status == "error").scalar_subquery(),
        unknown_calls=calls.where(CallRow.status == "unknown").scalar_subquery(),
    )
    more = {column.name: column + insert.excluded[column.name] for column in _SUMS}
    adding: sql.Executable = insert.on_conflict_do_update(
        index_elements=TotalRow.table.primary_key, set_=more
    )
    return adding


def of_ended_runs(db: Db, tenant: str | None) -> Sequence[Any]:
    sums = [sql.func.sum(column).label(column.name) for column in _SUMS]
    by = [TotalRow.tenant, TotalRow.agent, TotalRow.status, TotalRow.code]
    return _grouped(db, tenant, by, sums)


def open_runs(db: Db, tenant: str | None) -> Sequence[Any]:
    by = [RunRow.tenant, RunRow.agent]
    return _grouped(db, tenant, by, [sql.func.count()], RunRow.status == "running")


def open_requests(db: Db, tenant: str | None) -> Sequence[Any]:
    figures = [sql.func.count(), sql.func.min(RequestRow.opened_at)]
    by = [RequestRow.tenant, RequestRow.kind]
    return _grouped(db, tenant, by, figures, RequestRow.is_open == sql.true())


def decisions(db: Db, tenant: str | None) -> Sequence[Any]:
    return _grouped(db, tenant, [DecisionRow.tenant, DecisionRow.decision], [sql.func.count()])


def _grouped(
    db: Db,
    tenant: str | None,
    by: Sequence[Any],
    figures: Sequence[Any],
    *where: sql.ColumnElement[bool],
) -> Sequence[Any]:
    """The first of `by` is the tenant."""
    query = sql.select(*by, *figures).where(*where).group_by(*by)
    # With `where`, "|| ''" keeps SQLite off the tenant's index, which has its whole past.
    whose = by[0] + "" if where else by[0]
    return db.execute(query if tenant is None else query.where(whose == tenant)).all()
