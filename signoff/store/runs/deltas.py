"""Packing a finished reply's deltas, whose rows would otherwise cost many times their text.

The last delta keeps its row, and its `earlier` holds the `seq`, time and text of those before it.
Reading unpacks them, so a reader gets the same events as before, from any `seq`.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any

import sqlalchemy as sql

from signoff.core.notes import Entry
from signoff.events import Event
from signoff.payloads import Turn
from signoff.store import log
from signoff.store.db.tables import LogRow, TurnRow
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx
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


def unpacked(db: Db, query: sql.Executable, bound: Any = None) -> list[Any]:
    """The entries in the rows that a query from `SELECT` finds, in order."""
    found: list[Entry] = []
    for entry, earlier in db.execute(query, bound).all():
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
