"""Cheap numbers that change when what a screen shows does."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from signoff.define.person import Person
from signoff.store.db import filters
from signoff.store.db.tables import (
    DecisionRow,
    LogRow,
    PauseRow,
    ReceiptRow,
    RequestRow,
    RunRow,
    WriteRow,
)
from signoff.store.db.transaction import Db
from signoff.store.people.access import reads_all
from signoff.store.record import waiting

_LATE_SECONDS = 60


def of_lists(db: Db, person: Person) -> list[Any]:
    """For a person's inbox, their runs and the decisions and calls that they can see."""
    tenant = person.tenant or ""
    sees_all = reads_all(person)
    whose = filters.equal({RunRow.user: None if sees_all else person.name, RunRow.tenant: tenant})
    runs = filters.conditions(db, whose)
    running = filters.conditions(db, [filters.on(RunRow.status == "running"), *whose])
    decided = [DecisionRow.tenant == tenant]
    decided += [] if person.approver or sees_all else [DecisionRow.user == person.name]
    theirs = waiting.in_inbox(db, person)
    sent = sql.select(sql.func.max(ReceiptRow.serial)).where(ReceiptRow.request == RequestRow.id)
    queries: list[sql.Select[Any]] = [
        sql.select(sql.func.sum(RequestRow.serial)).where(*theirs),
        sent.where(*theirs),
        sql.select(sql.func.max(RunRow.serial)).where(*runs),
        sql.select(sql.func.sum(RunRow.serial)).where(*running),
        sql.select(sql.func.max(DecisionRow.at)).where(*decided),
        *_pauses(tenant),
    ]
    if not sees_all:  # Whether their own runs wait, for requests that are in others' inboxes.
        own = sql.select(RunRow.id).where(*running)
        queries.append(sql.select(sql.func.count()).where(RequestRow.run.in_(own)))
        queries.append(sql.select(sql.func.count()).where(WriteRow.run.in_(own)))
    else:  # The latest time alone would miss a slow commit, or a worker whose clock is behind.
        latest = sql.select(sql.func.max(WriteRow.at)).where(WriteRow.tenant == tenant)
        recent = WriteRow.at > latest.correlate(None).scalar_subquery() - _LATE_SECONDS
        queries += [latest, sql.select(sql.func.count()).where(WriteRow.tenant == tenant, recent)]
    return _each(db, queries)


def of_run(db: Db, run: RunRow) -> list[Any]:
    count = sql.select(sql.func.count())
    notes = count.where(LogRow.run == run.id, LogRow.note > "")
    state = [run.id, run.status, run.cancelling, run.pruned]
    progress = [run.last_seq, run.last_queued, run.iterations]
    counts = [notes, count.where(ReceiptRow.run == run.id), *_pauses(run.tenant)]
    counts.append(count.where(RequestRow.run == run.id, waiting.is_due(db)))
    return [*state, *progress, *_each(db, counts)]


def _pauses(tenant: str) -> list[sql.Select[Any]]:
    """A new one raises the highest number, and lifting one lowers the sum."""
    binding = PauseRow.lifted_at.is_(None), PauseRow.tenant.is_(None) | (PauseRow.tenant == tenant)
    return [sql.select(of(PauseRow.serial)).where(*binding) for of in (sql.func.max, sql.func.sum)]


def _each(db: Db, queries: Sequence[sql.Select[Any]]) -> list[Any]:
    return list(db.execute(sql.select(*(each.scalar_subquery() for each in queries))).one())
