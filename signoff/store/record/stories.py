"""All that the page shows of some runs, in the same few queries however many they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from signoff.core.notes import Entry
from signoff.core.state import WRITES
from signoff.store.db.tables import CallRow, LogRow, QueuedRow, RequestRow, RunRow, TurnRow
from signoff.store.db.transaction import Db
from signoff.store.rules import pauses
from signoff.store.runs import deltas


@dataclass(frozen=True)
class Reversal:
    """The latest attempt to undo a call. Its `status` is `waiting` while it is under way."""

    run: str
    by: str | None
    status: str


@dataclass
class Story:
    """One run.

    Attributes:
        log: Without the deltas of finished replies, which their messages repeat.
        unread: The user's messages that no worker has seen yet.
        writes: The keys of its calls that may change something.
        paused: A pause covers it. `held` has the keys of the calls that wait for that alone.
    """

    run: RunRow
    log: list[Entry] = field(default_factory=list)
    requests: dict[str, RequestRow] = field(default_factory=dict)
    unread: list[QueuedRow] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)
    reversals: dict[str, Reversal] = field(default_factory=dict)
    paused: bool = False
    held: set[str] = field(default_factory=set)


def leading_to(db: Db, last: RunRow, limit: int) -> list[RunRow]:
    """The last runs of a conversation up to `last`, oldest first. One stands for all pruned."""
    query = RunRow.table.select().where(
        RunRow.conversation == last.conversation, RunRow.serial <= last.serial
    )
    found = db.rows(RunRow, query.order_by(RunRow.serial.desc()).limit(limit))
    end = next((count for count, run in enumerate(found, 1) if run.pruned), None)
    return found[:end][::-1]


def read(db: Db, runs: Sequence[RunRow]) -> list[Story]:
    """Only the last of the runs comes with its reasoning, which can be most of a log."""
    stories = {run.id: Story(run) for run in runs}
    ids = list(stories)
    # Before the events, so that a message that is accepted meanwhile is in at least one of them.
    unread = QueuedRow.table.select().where(QueuedRow.run.in_(ids), QueuedRow.state == "unchecked")
    for message in db.rows(QueuedRow, unread.order_by(QueuedRow.number)):
        stories[message.run].unread.append(message)
    for entry in _entries(db, ids):
        stories[entry.run].log.append(entry)
    for row in db.rows(RequestRow, RequestRow.table.select().where(RequestRow.run.in_(ids))):
        stories[row.run].requests[row.id] = row
    writes = sql.select(CallRow.run, CallRow.key).where(CallRow.run.in_(ids))
    run_of = {key: run for run, key in db.execute(writes.where(_is_write()))}
    for key, run in run_of.items():
        stories[run].writes.add(key)
    for key, run, by, status in _reversals(db, list(run_of)):
        known = stories[run_of[key]].reversals
        if key not in known or known[key].status != "ok":
            known[key] = Reversal(run, by, status or "waiting")
    held = sql.select(CallRow.key).where(CallRow.held == sql.true(), CallRow.status.is_(None))
    for run in pauses.of_runs(db, runs):
        stories[run].paused = True
        stories[run].held = set(db.execute(held.where(CallRow.run == run)).scalars())
    return list(stories.values())


def _entries(db: Db, runs: Sequence[str]) -> Sequence[Entry]:
    in_a_draft = sql.exists().where(
        TurnRow.run == LogRow.run, TurnRow.replied.is_(None), TurnRow.draft_after < LogRow.seq
    )
    query = deltas.SELECT.where(
        LogRow.run.in_(runs),
        sql.or_(LogRow.type != "text_delta", in_a_draft),
        sql.or_(LogRow.type != "reasoning_delta", LogRow.run == runs[-1]),
    )
    return deltas.unpacked(db.execute(query).all())


def _reversals(db: Db, keys: Sequence[str]) -> Sequence[Any]:
    query = sql.select(CallRow.undoes, CallRow.run, RunRow.undo_by, CallRow.status)
    query = query.join_from(CallRow.table, RunRow.table, RunRow.id == CallRow.run)
    query = query.where(CallRow.undoes.in_(keys), sql.or_(CallRow.effect.is_(None), _is_write()))
    return db.execute(query.order_by(RunRow.serial)).all()


def _is_write() -> sql.ColumnElement[bool]:
    return CallRow.effect.in_(WRITES)
