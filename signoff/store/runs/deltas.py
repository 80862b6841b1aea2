"""Deltas: who is watching them, saving many runs' at once, and packing a finished reply's.

A reader asks for deltas to be saved promptly up to the `seq` in its run's `watched_to`, and asks
again before that is reached. So a reader that dies is soon forgotten, an idle one writes nothing,
and no two clocks need agree.

Rows cost many times their text, so a finished reply's last delta keeps its row, and its `earlier`
holds the `seq`, time and text of those before it. Reading unpacks them, so a reader gets the same
events as before, from any `seq`.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import sqlalchemy as sql

from signoff.core.notes import Entry
from signoff.errors import SignoffError
from signoff.events import DraftDiscarded, Event, ReasoningDelta, TextDelta
from signoff.payloads import Turn
from signoff.store import log
from signoff.store.db.changes import Changes
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import LogRow, RunRow, TurnRow
from signoff.store.db.transaction import Db, Superseded, Values
from signoff.store.log import RunTx
from signoff.store.runs.turns import Delta, Lease
from signoff.text import to_json

PAGE = 500
"""A log is read in pages of this many `seq`s. No pack spans two, or a page would have gaps."""

SELECT = sql.select(LogRow.entry, LogRow.earlier)
_TICK = timedelta(microseconds=1)

_OF_A_TURN = (
    # As text: making an event of each would take several times as long, under the run's lock.
    sql.select(sql.type_coerce(LogRow.entry, sql.Text))
    .join_from(TurnRow.table, LogRow.table, LogRow.run == TurnRow.run)
    .where(*(TurnRow.table.c[name] == sql.bindparam(name) for name in ("run", "parent", "turn")))
    .where(LogRow.seq > TurnRow.draft_after, LogRow.earlier.is_(None))
    .where(log.IS_EVENT, LogRow.type.in_(log.DELTAS))
    .order_by(LogRow.seq)
)

_WATCHED_AHEAD = 200
_AMONG: sql.BindParameter[Any] = sql.bindparam("runs", expanding=True)
# A run that is ending counts, so that its last words are kept and its model is stopped.
_WATCHED = sql.select(RunRow.id).where(
    RunRow.id.in_(_AMONG),
    (RunRow.last_seq < RunRow.watched_to) | RunRow.cancelling | (RunRow.status != "running"),
)
# Waiting for one run's lock would hold up all the others, and could deadlock.
_LOCK = sql.select(RunRow.id, RunRow.status, RunRow.last_seq).where(RunRow.id.in_(_AMONG))
_LOCK = _LOCK.with_for_update(skip_locked=True)
_EPOCHS = sql.select(TurnRow.run, TurnRow.parent, TurnRow.turn, TurnRow.epoch).where(
    TurnRow.run.in_(_AMONG), TurnRow.turn.in_(sql.bindparam("turns", expanding=True))
)
_ADVANCE = Prepared(RunRow.table.update().where(RunRow.id == sql.bindparam("run")), ["last_seq"])


class Batch(NamedTuple):
    run: str
    lease: Lease
    deltas: list[Delta]


def is_due_a_watch(run: RunRow) -> bool:
    is_low = run.watched_to - run.last_seq < _WATCHED_AHEAD // 2
    return is_low and run.kind == "agent" and run.status == "running"


def watch(tx: RunTx) -> None:
    if is_due_a_watch(tx.run):
        tx.run.watched_to = tx.run.last_seq + _WATCHED_AHEAD


def watched(db: Db, runs: Collection[str]) -> set[str]:
    return set(db.execute(_WATCHED, {"runs": list(runs)}).scalars())


def save(db: Db, changes: Changes, batches: Sequence[Batch]) -> list[bool | Exception]:
    """As `turns.append` for each, in as many statements as for one.

    Returns, for each, whether it is saved or must wait for its run's lock, or why it never will be.
    """
    among = {"runs": [batch.run for batch in batches]}
    locked = {run.id: run for run in db.execute(_LOCK, among)}
    # Apart from the lock, or this could read an epoch from before it was taken.
    turns = {"turns": list({batch.lease.turn.number for batch in batches})}
    held = set(map(tuple, db.execute(_EPOCHS, among | turns)))
    seqs, rows, outcomes = dict[str, int](), list[LogRow](), list[bool | Exception]()
    for run, lease, deltas in batches:
        if run not in locked:
            outcomes.append(False)
        elif (status := locked[run].status) != "running":
            outcomes.append(SignoffError("run_ended", f"Run {run} has already ended: {status}."))
        elif (run, lease.turn.parent, lease.turn.number, lease.epoch) not in held:
            outcomes.append(Superseded())
        else:
            outcomes.append(True)
            for delta in deltas:
                seqs[run] = seq = seqs.get(run, int(locked[run].last_seq)) + 1
                event = _event(run, seq, lease, delta)
                rows.append(LogRow(run=run, seq=seq, type=event.type, entry=event))
    if rows:
        db.insert(*rows)
        _ADVANCE.change(db.connection, *({"run": r, "last_seq": seq} for r, seq in seqs.items()))
        changes.announce(db, *seqs, ended=False)
    return outcomes


def _event(run: str, seq: int, lease: Lease, delta: Delta) -> Event:
    (kind, text), turn = delta, lease.turn
    fields: dict[str, Any] = {"run": run, "seq": seq, "at": datetime.now(UTC)}
    fields |= {"agent": turn.path[-1], "path": turn.path, "parent": turn.parent or None}
    if kind == "discard":
        return DraftDiscarded(**fields)
    return (TextDelta if kind == "text" else ReasoningDelta)(text=text, model=lease.model, **fields)


def pack(tx: RunTx, turn: Turn) -> None:
    """Pack the stored deltas of a turn that has just got its reply."""
    stored = tx.execute(_OF_A_TURN, {"run": tx.run.id, "parent": turn.parent, "turn": turn.number})
    alike = defaultdict[Any, list[dict[str, Any]]](list)
    for delta in json.loads(f"[{','.join(stored.scalars().all())}]"):
        if (delta["parent"] or "") == turn.parent:
            alike[(delta["seq"] - 1) // PAGE, delta["type"], delta["model"]].append(delta)
    for *earlier, last in alike.values():
        if earlier:
            seqs = LogRow.seq.in_([delta["seq"] for delta in earlier])
            tx.execute(LogRow.table.delete().where(LogRow.run == tx.run.id, log.IS_EVENT, seqs))
            packed = _compressed([last, *reversed(earlier)])
            where: Values = {LogRow.run: tx.run.id, LogRow.note: "", LogRow.seq: last["seq"]}
            tx.update(LogRow, where, {LogRow.earlier: packed})


def unpacked(rows: Iterable[Sequence[Any]]) -> list[Any]:
    """The entries in the rows that a query from `SELECT` finds, in order."""
    found: list[Entry] = []
    for entry, earlier in rows:
        found += [entry, *_before(entry, earlier)] if earlier else [entry]
    return sorted(found, key=log.place)


def _compressed(last_first: Sequence[dict[str, Any]]) -> bytes:
    """Steps back from the last delta, and one column for each field, since those compress well."""
    times = (datetime.fromisoformat(delta["at"]) for delta in last_first)
    texts = [delta["text"] for delta in last_first[1:]]
    columns = [
        [later["seq"] - earlier["seq"] for later, earlier in pairwise(last_first)],
        [(later - earlier) // _TICK for later, earlier in pairwise(times)],
        texts,
    ]
    return zlib.compress(to_json(columns).encode())


def _before(last: Event, packed: bytes) -> list[Event]:
    seqs, ticks, texts = json.loads(zlib.decompress(packed))
    return [
        last.model_copy(update={"seq": last.seq - seq, "at": last.at - tick * _TICK, "text": text})
        for seq, tick, text in zip(accumulate(seqs), accumulate(ticks), texts, strict=True)
    ]
