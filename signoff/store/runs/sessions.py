"""Finding a user's sessions. `runs.py` creates them."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sql

from signoff.define.files import File
from signoff.events import RunStarted
from signoff.store import log
from signoff.store.db import filters
from signoff.store.db.tables import QueuedRow, RunRow, SessionRow
from signoff.store.db.transaction import Db
from signoff.store.runs import runs
from signoff.text import clean, text_of


@dataclass(frozen=True)
class Taken:
    """A user's message, which began this run or joined it."""

    run: str
    began_it: bool
    input: object
    files: set[str]

    def is_the_same(self, input: object, files: Sequence[File]) -> bool:
        is_its_text = isinstance(input, str) and clean(input) == self.input
        return is_its_text and {file.id for file in files} == self.files


def find(db: Db, tenant: str, name: str) -> SessionRow | None:
    return db.find(SessionRow, {SessionRow.tenant: tenant, SessionRow.id: name})


def taken(db: Db, conversation: str, run_id: str | None, message_id: str) -> Taken | None:
    """What began the run with the one id, or else the last to join a run under the other."""
    run = db.find(RunRow, {RunRow.id: run_id, RunRow.conversation: conversation})
    if run and isinstance(started := log.find_event(db, run.id, 1), RunStarted):
        return Taken(run.id, True, started.input, {file.id for file in started.files})
    query = QueuedRow.table.select().join(RunRow.table, QueuedRow.run == RunRow.id)
    query = query.where(RunRow.conversation == conversation, QueuedRow.id == f"user {message_id}")
    query = query.where(QueuedRow.state != "refused").order_by(RunRow.serial.desc())
    for row in db.rows(QueuedRow, query.limit(1)):
        return Taken(row.run, False, text_of(row.message), {file["id"] for file in row.files})
    return None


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
