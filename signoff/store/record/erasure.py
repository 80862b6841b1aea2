"""Removing a person's content, and keeping the outline of what was done.

Steps and clients may still be at work on a run when it is erased. `RunTx` drops what they write.
"""

import time
from typing import Any

import sqlalchemy as sql

from signoff.core.notes import Outline
from signoff.core.state import WRITES
from signoff.events import RunError, RunFinished
from signoff.store import log
from signoff.store.calls import calls
from signoff.store.db import identity
from signoff.store.db.tables import (
    CallRow,
    DecisionRow,
    JoinRow,
    MemoRow,
    RunRow,
    SessionRow,
    TokenRow,
    TurnRow,
)
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx
from signoff.store.people import people
from signoff.store.rules import shares
from signoff.store.runs import runs

ERASED = "(erased)"

_OUTLINE = Outline.model_fields.keys() - {"tool", "by", "signers"}


def runs_of(db: Db, tenant: str, user: str) -> list[str]:
    theirs: Values = {RunRow.tenant: tenant, RunRow.user: user, RunRow.erased: False}
    return [row.id for row in db.all(RunRow, theirs)]


def erase_run(db: Db, id: str) -> list[str]:
    """Empty a run that has ended. Its id stays taken, so that its keys are never used again.

    Its undos have its arguments, and need its calls. While any is not erased, this only lists them.
    """
    run = runs.get(db, id)
    # The locks are taken in the order in which a prune takes them.
    db.find(SessionRow, {SessionRow.tenant: run.tenant, SessionRow.id: run.session}, lock=True)
    open_runs: Values = {RunRow.conversation: run.conversation, RunRow.status: "running"}
    readers = [row.id for row in db.all(RunRow, open_runs, lock=True)]
    tx = RunTx(db.connection, id)
    if left := [undo for undo in _undos_of(tx, id) if not runs.get(tx, undo).erased]:
        return left
    if not tx.run.erased:
        _forget_in_conversation(tx, readers)
        _empty(tx)
        tx.save()
    return []


def forget_person(db: Db, tenant: str, user: str) -> None:
    people.remove(db, tenant, user)
    people.end_standing(db, tenant, user)
    db.delete(SessionRow, {SessionRow.tenant: tenant, SessionRow.user: user})
    revoked: Values = {TokenRow.name: ERASED, TokenRow.revoked_at: time.time()}
    db.update(TokenRow, {TokenRow.tenant: tenant, TokenRow.name: user}, revoked)


def scrub(db: Db) -> None:
    """SQLite zeroes deleted rows, but older copies stay in its log until that is emptied."""
    if db.connection.dialect.name == "sqlite":
        db.execute(sql.text("PRAGMA wal_checkpoint(TRUNCATE)"))


def _undos_of(db: Db, run: str) -> list[str]:
    """An undo that failed to start has left its link here, and another run may have its id now."""
    links = log.undo_links(db, run)
    keys, undos = {link.key for link in links}, {link.undo_run or run for link in links} - {run}
    return [undo for undo in sorted(undos) if keys & {e.key for e in log.undo_links(db, undo)}]


def _forget_in_conversation(tx: RunTx, open_runs: list[str]) -> None:
    """A later run's summary may repeat this one. So may a turn that has just read it."""
    tx.delete(MemoRow, {MemoRow.conversation: tx.run.conversation})
    under_way = TurnRow.run.in_(open_runs), TurnRow.parent == "", TurnRow.replied.is_(None)
    tx.execute(TurnRow.table.update().where(*under_way).values(epoch=TurnRow.epoch + 1))


def _empty(tx: RunTx) -> None:
    run = tx.run
    entries = log.audit(tx, run.id)
    made = calls.briefs(tx, CallRow.run == run.id)
    tools = {call.key: call.tool for call in made if call.offered}
    unheard = tx.find(JoinRow, {JoinRow.run: run.id})
    shares.erase_labels(tx, run.tenant, run.id)
    runs.delete_content(tx, [run.id])
    if unheard and (run.pruned or any(call.effect in WRITES for call in made)):
        # Its MCP client will ask again. The plain digest would confirm a guess at the arguments.
        unheard.digest = identity.keyed(tx, unheard.digest)
        tx.insert_first(unheard)
    # Who else decided what and when stays, and none of the words.
    decided: Values = {DecisionRow.run: run.id}
    words: Values = {DecisionRow.arguments: None, DecisionRow.comment: None, DecisionRow.text: None}
    tx.update(DecisionRow, decided, {**words, DecisionRow.proposed: None, DecisionRow.user: ERASED})
    tx.update(DecisionRow, {**decided, DecisionRow.by: run.user}, {DecisionRow.by: ERASED})
    run.last_seq = run.acknowledged = 0
    for number, entry in enumerate(entries):
        tx.note(Outline, entry["type"], f"erased:{number:09}", **_outline(entry, run.user, tools))
    run.user, run.session, run.conversation = ERASED, None, f"run {run.id}"
    run.instructed = None
    run.title, run.given_values, run.undo_by, run.erased = ERASED, {}, None, True
    message = f"This run ended as {run.status}, and its content has since been erased."
    tx.emit(RunFinished, None, status=run.status, error=RunError(code="erased", message=message))


def _outline(entry: dict[str, Any], user: str | None, tools: dict[str, str]) -> dict[str, Any]:
    kept = {name: value for name, value in entry.items() if name in _OUTLINE} | {"erased": True}
    if entry["type"] == "signal_refused":
        kept.pop("request", None)
    if entry.get("key") in tools:
        kept["tool"] = tools[entry["key"]]
    if signers := entry.get("signers"):
        kept["signers"] = [ERASED if name == user else name for name in signers]
    if by := entry.get("by"):
        kept["by"] = ERASED if by == user else by
    return kept
