"""Removing a person's content, and keeping the outline of what was done."""

import time
from typing import Any

import sqlalchemy as sql

from signoff.events import RunError, RunFinished
from signoff.store import audit, tables
from signoff.store.transaction import Db, RunTx

ERASED = "(erased)"

# Only what the runtime or the tool's author chose, never what a person or a model wrote.
_OUTLINE = {"run", "at", "type", "agent", "path", "key", "request", "kind", "decision", "status"}
_OUTLINE |= {"code", "model", "usage"}


def runs_of(db: Db, user: str) -> list[str]:
    return [row.id for row in db.all(tables.runs, user=user)]


def erase_run(tx: RunTx) -> None:
    """Empty a run that has ended. Its id stays taken, so that its keys are never used again."""
    run = tx.run
    entries = audit.read(tx, run.id)
    tools = {call.key: call.tool for call in tx.all(tables.calls, run=run.id) if call.offered}
    for table in tables.metadata.sorted_tables:
        if "run" in table.c:
            tx.delete(table, run=run.id)
    for place, entry in enumerate(entries):
        note = _outline(entry, run.user, tools) | {"after_seq": 0, "erased": True}
        tx.insert(tables.notes, {"run": run.id, "id": f"erased:{place:09}", "note": note})
    run.user, run.session, run.conversation = ERASED, None, f"run {run.id}"
    run.title, run.given_values, run.last_seq, run.acknowledged = ERASED, {}, 0, 0
    error = RunError(code="erased", message="This run's content was erased.")
    tx.emit(RunFinished, None, status=run.status, error=error)


def forget_person(db: Db, user: str) -> None:
    db.delete(tables.sessions, user=user)
    db.update(tables.tokens, {"name": user}, name=ERASED, revoked_at=time.time())


def scrub(db: Db) -> None:
    """SQLite zeroes deleted rows, but older copies stay in its log until that is emptied."""
    if db.connection.dialect.name == "sqlite":
        db.execute(sql.text("PRAGMA wal_checkpoint(TRUNCATE)"))


def _outline(entry: audit.Entry, user: str, tools: dict[str, str]) -> dict[str, Any]:
    kept = {name: value for name, value in entry.items() if name in _OUTLINE}
    if entry["type"] == "signal_refused":
        kept.pop("request", None)
    if entry.get("key") in tools:
        kept["tool"] = tools[entry["key"]]
    if by := entry.get("by"):
        kept["by"] = ERASED if by == user else by
    return kept
