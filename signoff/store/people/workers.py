"""The worker processes, each of which keeps a row fresh for as long as it runs."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import sqlalchemy as sql

from signoff.store.db.tables import CrashRow, WorkerRow, shared_queue
from signoff.store.db.transaction import Db, Values

REFRESH_SECONDS = 10
LIVE_SECONDS = 25
RECENT_SECONDS = 600
"""For this long after a worker was last seen, it or its like is expected back."""
KEPT_SECONDS = 86_400

_NOW = {
    "postgresql": sql.text("SELECT extract(epoch FROM clock_timestamp())"),
    "sqlite": sql.text("SELECT (julianday('now') - 2440587.5) * 86400"),
}
_HAS_A_KEY = sql.select(WorkerRow.queue).where(WorkerRow.key_ids.is_not(None)).limit(1)


@dataclass(frozen=True)
class Sighting:
    """`ago` is the seconds since the worker was last seen."""

    worker: WorkerRow
    ago: float

    @property
    def is_live(self) -> bool:
        return not self.worker.stopped and self.ago < LIVE_SECONDS


def now(db: Db) -> float:
    """By the database's clock. A worker whose own is wrong must not pass for dead, or for live."""
    return float(db.execute(_NOW[db.connection.dialect.name]).scalar_one())


def refresh(db: Db, worker: WorkerRow, *, stopped: bool = False) -> None:
    worker.seen_at, worker.clock, worker.stopped = now(db), time.time(), stopped
    changes = {column: getattr(worker, column.name) for column in WorkerRow.table.columns}
    if not db.update(WorkerRow, {WorkerRow.queue: worker.queue}, changes):
        forget_long_gone(db)
        db.insert(worker)


def seen(db: Db, task_queue: str | None, within: float = RECENT_SECONDS) -> list[Sighting]:
    """The workers of one task queue or of all, with the last to start first."""
    at = now(db)
    query = WorkerRow.table.select().where(WorkerRow.seen_at > at - within)
    if task_queue is not None:
        query = query.filter_by(task_queue=task_queue)
    rows = db.rows(WorkerRow, query.order_by(WorkerRow.started_at.desc()))
    return [Sighting(row, at - row.seen_at) for row in rows]


def seen_if_any_has_a_key(db: Db) -> list[Sighting]:
    """All that are known. Where nobody encrypts, it is one small read."""
    return seen(db, None, KEPT_SECONDS) if db.execute(_HAS_A_KEY).first() else []


def present(known: Sequence[Sighting], task_queue: str) -> list[WorkerRow]:
    """Those that run or, if none does, the last. A wrap is held to the shared queue's too."""
    queues = task_queue, shared_queue(task_queue)
    known = [each for each in known if each.worker.task_queue in queues]
    return [each.worker for each in [each for each in known if each.is_live] or known[:1]]


def keys_lacked(db: Db, task_queue: str, held: Collection[str]) -> set[str]:
    """What the workers encrypt with, if none of them has any of the keys that are `held`."""
    found = present(seen_if_any_has_a_key(db), task_queue)
    for queue in (task_queue, shared_queue(task_queue)):
        theirs = [each.key_ids for each in found if each.key_ids and each.task_queue == queue]
        if theirs and not any(id in held for ids in theirs for id in ids):
            return {ids[0] for ids in theirs}
    return set()


def forget_long_gone(db: Db) -> None:
    db.execute(WorkerRow.table.delete().where(WorkerRow.seen_at < now(db) - KEPT_SECONDS))


def forget_stopped(db: Db, task_queue: str) -> None:
    db.delete(WorkerRow, {WorkerRow.task_queue: task_queue, WorkerRow.stopped: True})


def enter_user_code(db: Db, run: str, place: str, most: int) -> bool:
    """Count one more, unless `most` are counted already."""
    count = db.locked(CrashRow(run=run, place=place)).count
    return count < most and db.update(CrashRow, _where(run, place), {CrashRow.count: count + 1})


def leave_user_code(db: Db, run: str, place: str) -> None:
    db.delete(CrashRow, _where(run, place))


def _where(run: str, place: str) -> Values:
    return {CrashRow.run: run, CrashRow.place: place}
