"""Removing a person's content, and keeping the outline of what was done."""

import time
from typing import Any

import sqlalchemy as sql

from signoff.events import RunError, RunFinished
from signoff.store import audit, calls, decisions, people, runs
from signoff.store.tables import (
    CallRow,
    MemoRow,
    NoteRow,
    RunRow,
    SessionRow,
    TokenRow,
)
from signoff.store.transaction import Db, RunTx, Values

ERASED = "(erased)"

# Only what the runtime or the tool's author chose, never what a person or a model wrote.
_OUTLINE = {"run", "at", "type", "agent", "path", "key", "request", "kind", "decision", "status"}
_OUTLINE |= {"code", "model", "usage", "approval", "reversal", "undo_run"}


def runs_of(db: Db, tenant: str, user: str) -> list[str]:
    return [row.id for row in db.all(RunRow, {RunRow.tenant: tenant, RunRow.user: user})]


def erase_run(tx: RunTx) -> None:
    """Empty a run that has ended. Its id stays taken, so that its keys are never used again."""
    run = tx.run
    entries = audit.read(tx, run.id)
    made = calls.briefs(tx, CallRow.run == run.id)
    tools = {call.key: call.tool for call in made if call.offered}
    runs.delete_content(tx, [run.id])
    decisions.erase(tx, ERASED)
    tx.delete(MemoRow, {MemoRow.conversation: run.conversation})  # A later summary may repeat it.
    for number, entry in enumerate(entries):
        note = _outline(entry, run.user, tools) | {"after_seq": 0, "erased": True}
        tx.insert(NoteRow(run=run.id, id=f"erased:{number:09}", note=note))
    run.user, run.session, run.conversation = ERASED, None, f"run {run.id}"
    run.title, run.given_values, run.last_seq, run.acknowledged = ERASED, {}, 0, 0
    run.undo_by = None
    error = RunError(code="erased", message="This run's content was erased.")
    tx.emit(RunFinished, None, status=run.status, error=error)


def forget_person(db: Db, tenant: str, user: str) -> None:
    people.remove(db, tenant, user)
    db.delete(SessionRow, {SessionRow.tenant: tenant, SessionRow.user: user})
    revoked: Values = {TokenRow.name: ERASED, TokenRow.revoked_at: time.time()}
    db.update(TokenRow, {TokenRow.tenant: tenant, TokenRow.name: user}, revoked)


def scrub(db: Db) -> None:
    """SQLite zeroes deleted rows, but older copies stay in its log until that is emptied."""
    if db.connection.dialect.name == "sqlite":
        db.execute(sql.text("PRAGMA wal_checkpoint(TRUNCATE)"))


def _outline(entry: audit.Entry, user: str | None, tools: dict[str, str]) -> dict[str, Any]:
    kept = {name: value for name, value in entry.items() if name in _OUTLINE}
    if entry["type"] == "signal_refused":
        kept.pop("request", None)
    if entry.get("key") in tools:
        kept["tool"] = tools[entry["key"]]
    if signers := entry.get("signers"):
        kept["signers"] = [ERASED if name == user else name for name in signers]
    if by := entry.get("by"):
        kept["by"] = ERASED if by == user else by
    return kept
