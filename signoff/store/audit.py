"""A run's audit: its events without the deltas, and what happened that no event reports."""

import hashlib
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from signoff.core.decisions import Sent
from signoff.errors import RequestRefused, SignoffError
from signoff.store.db.tables import CallRow, EventRow, NoteRow, RequestRow, RunRow
from signoff.store.db.transaction import Db, RunTx
from signoff.text import clean, cut
from signoff.withheld import Withheld

Entry = dict[str, Any]

SIGNAL = "signal:"  # Begins the id of a refused signal's note.
UNDO_LINK = "undo_requested"  # The type of the notes that outlive both erasing and pruning.


def note_refusal(
    tx: RunTx, signal_id: str, name: str, signal: Sent | str, refusal: RequestRefused
) -> None:
    """`signal` is the decision, or the raw payloads if they did not make one."""
    if isinstance(signal, str):
        sent = {"payload": cut(signal, 1000)}
    else:
        sent = signal.body.model_dump(exclude={"id"}, exclude_none=True)
    fields = {"signal": cut(name, 60), **sent, "code": refusal.code, "reason": refusal.message}
    _note(tx, SIGNAL + signal_id, "signal_refused", fields)


def refusal(db: Db, run: str, signal_id: str) -> RequestRefused | None:
    row = db.find(NoteRow, {NoteRow.run: run, NoteRow.id: SIGNAL + signal_id})
    return RequestRefused(row.note["code"], row.note["reason"]) if row else None


def note_dropped_signature(tx: RunTx, request: RequestRow, by: str) -> None:
    fields = {"request": request.id, "by": by, "reason": f"{by} may not sign it any more."}
    _note(tx, f"dropped:{request.id}:{tx.run.last_seq}:{by}", "signature_dropped", fields)


def note_refused_message(tx: RunTx, number: int, text: str, error: SignoffError) -> None:
    fields = {"text": cut(text, 1000), "code": error.code, "reason": error.message}
    _note(tx, f"message:{number}", "message_refused", fields)


def refusal_of_message(db: Db, run: str, number: int) -> SignoffError | None:
    row = db.find(NoteRow, {NoteRow.run: run, NoteRow.id: f"message:{number}"})
    return SignoffError(row.note["code"], row.note["reason"]) if row else None


def note_repeat(tx: RunTx, call: CallRow) -> None:
    fields = {"key": call.key, "tool": call.tool, "reason": call.doubt}
    _note(tx, f"repeat:{call.key}:{call.version}", "tool_repeated", fields)


def note_late_result(tx: RunTx, call: CallRow, start: int, result: str) -> None:
    fields = {"key": call.key, "tool": call.tool, "result": result}
    _note(tx, f"late:{call.key}:{start}", "late_result", fields)


def note_undo(tx: RunTx, type: str, original: CallRow, reversal: str, **more: Any) -> None:
    """In the audits of both runs, so that each leads to the other."""
    fields = {"key": original.key, "tool": original.tool, "by": tx.run.undo_by}
    fields |= {"reversal": reversal, "undo_run": tx.run.id, **more}
    for run in (tx.run, tx.one(RunRow, {RunRow.id: original.run})):
        _note(tx, f"{type}:{reversal}", type, fields, run)


def note_late_completion(tx: RunTx, call: CallRow, result: str, by: str) -> None:
    """A sender's retries make one note."""
    digest = hashlib.sha256(clean(f"{by}\n{result}").encode()).hexdigest()[:16]
    fields = {"key": call.key, "tool": call.tool, "result": cut(result, 4000), "by": by}
    _note(tx, f"late:{call.key}:{digest}", "late_result", fields)


def note_release(tx: RunTx, key: str, once: str | None, by: str, comment: str | None) -> None:
    fields = {"key": key, "once": once, "by": by, "comment": comment and cut(comment, 4000)}
    if tx.run.erased:
        note_in_outline(tx, "name_released", key, by=by)
    else:
        _note(tx, f"release:{key}", "name_released", fields)


def note_in_outline(tx: RunTx, type: str, key: str, by: str | None = None) -> None:
    """What became of a call after its run's content had gone. It takes no words, so none stay."""
    fields: Entry = {"key": key, "erased": True} | ({"by": by} if by else {})
    if tool := outlined(tx, tx.run.id, key).get("tool"):
        fields["tool"] = tool
    # Not through `tx`, which stores nothing for an erased run.
    Db(tx.connection).insert_first(_new(tx.run, f"outline:{type}:{key}", type, fields))


def outlined(db: Db, run: str, key: str) -> Entry:
    """How a call ended, by its erased run's outline. Empty if that has no such call."""
    ends = (note for note in _notes(db, run) if note["type"] == "tool_finished")
    return next((note for note in ends if note["key"] == key), {})


def undo_links(db: Db, run: str) -> list[Entry]:
    """Each has a call's `key`, its `reversal` and the `undo_run`. This run is at either end."""
    return [note for note in _notes(db, run) if note["type"] == UNDO_LINK]


def note_withheld(tx: RunTx, raised: Withheld) -> None:
    """Its text is for operators and auditors. No view for a run's user or an approver has it."""
    if not tx.run.pruned:
        _note(tx, f"withheld:{raised.reference}", "withheld", vars(raised))


def read(db: Db, run: str) -> list[Entry]:
    query = sql.select(EventRow.event).where(
        EventRow.run == run, EventRow.type.not_in(["text_delta", "reasoning_delta"])
    )
    logged = db.execute(query.order_by(EventRow.seq)).scalars()
    entries = [event.model_dump(mode="json") for event in logged]
    entries += _notes(db, run)
    # Ordered by the log and not by the clock, since workers' clocks differ.
    return sorted(entries, key=lambda e: (e.get("seq") or e["after_seq"] + 0.5, e["at"]))


def _notes(db: Db, run: str) -> list[Entry]:
    return [row.note for row in db.all(NoteRow, {NoteRow.run: run})]


def _note(tx: RunTx, id: str, type: str, fields: Entry, run: RunRow | None = None) -> None:
    tx.insert_first(_new(run or tx.run, id, type, fields))


def _new(run: RunRow, id: str, type: str, fields: Entry) -> NoteRow:
    at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    note = {"run": run.id, "after_seq": run.last_seq, "at": at, "type": type, **fields}
    return NoteRow(run=run.id, id=id, note=note)
