"""Finding a user's sessions. `runs.py` creates them."""

from collections.abc import Sequence

import sqlalchemy as sql

from signoff.store import filters, runs
from signoff.store.tables import RunRow, SessionRow
from signoff.store.transaction import Db


def find(db: Db, tenant: str, name: str) -> SessionRow | None:
    return db.find(SessionRow, {SessionRow.tenant: tenant, SessionRow.id: name})


def last_runs(
    db: Db, tenant: str, user: str | None, before: SessionRow | None, limit: int
) -> list[RunRow]:
    """The last run of each session that was last used before the session `before`, latest first."""
    # One condition: PostgreSQL would take two for independent, expect no rows, and sort them all.
    is_last = sql.exists().where(SessionRow.last_run == RunRow.id)
    theirs = filters.conditions(db, filters.equal({RunRow.user: user, RunRow.tenant: tenant}))
    query = RunRow.table.select().where(*theirs, filters.unindexed(RunRow.session.is_not(None)))
    query = query.where(is_last)
    if before and before.last_run:
        query = query.where(RunRow.serial < runs.get(db, before.last_run).serial)
    return db.rows(RunRow, query.order_by(RunRow.serial.desc()).limit(limit))


def titles(db: Db, found: Sequence[RunRow]) -> list[str]:
    """For each of these runs, the title of the first in its session that is not pruned."""
    theirs = RunRow.conversation.in_([run.conversation for run in found]) & ~RunRow.pruned
    firsts = sql.select(sql.func.min(RunRow.serial)).where(theirs).group_by(RunRow.conversation)
    query = sql.select(RunRow.conversation, RunRow.title).where(
        RunRow.serial.in_(firsts.correlate(None))
    )
    by_conversation = dict(db.execute(query).all())
    return [by_conversation.get(run.conversation, run.title) for run in found]
