"""Removing a person's content, and keeping the outline of what was done.

Steps and clients may still be at work on a run when it is erased. `RunTx` drops what they write.
"""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sql

from signoff.core.chain import ERASED
from signoff.core.state import WRITES
from signoff.events import RunError, RunFinished
from signoff.store import chain, log
from signoff.store.calls import calls, joins
from signoff.store.db.tables import (
    CallRow,
    DecisionRow,
    JoinRow,
    LogRow,
    MemoRow,
    RunRow,
    SessionRow,
    TokenRow,
    TurnRow,
    WriteRow,
)
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx
from signoff.store.people import people
from signoff.store.rules import shares
from signoff.store.runs import runs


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
    outlines = _outlines(tx, run.id)
    values = chain.values_of(tx, [run.id])[run.id]
    run.salt, run.digest = None, chain.of_run(vars(run), values).digested()
    wrote = calls.briefs(tx, CallRow.run == run.id, CallRow.effect.in_(WRITES))
    if not run.pruned:
        joins.key_the_digest(tx, run.id)
    shares.erase_labels(tx, run.tenant, run.id)
    # An MCP client that never heard the result will ask again.
    runs.delete_content(tx, [run.id], keep=[JoinRow] if run.pruned or wrote else [])
    tx.insert(*outlines)
    _blank_decisions(tx)
    blank_writes(tx, [run.id])
    tx.link["removed"] = "erased"
    run.last_seq = run.acknowledged = run.watched_to = 0
    run.user, run.session, run.conversation = ERASED, None, f"run {run.id}"
    run.instructed = None
    run.title, run.given_values, run.undo_by, run.erased = ERASED, {}, None, True
    message = f"This run ended as {run.status}, and its content has since been erased."
    tx.emit(RunFinished, None, status=run.status, error=RunError(code="erased", message=message))


def _outlines(db: Db, run: str) -> list[LogRow]:
    """The rows that take the place of a run's log. A note's id may tell of its content."""
    query = chain.stored(*LogRow.table.c).where(LogRow.run == run, LogRow.outline.is_not(None))
    found = db.execute(query.order_by(LogRow.seq, LogRow.note)).mappings()
    return [
        LogRow(
            run=run,
            note=f"erased:{number:09}",
            seq=0,
            type="outline",
            entry=chain.erased_entry(row),
            digest=chain.of_log(row).digested(),
        )
        for number, row in enumerate(found)
    ]


def _blank_decisions(tx: RunTx) -> None:
    """Who else decided what and when stays, and none of the words."""
    query = chain.stored(*DecisionRow.table.c).where(DecisionRow.run == tx.run.id)
    for row in tx.execute(query).mappings().all():
        blank: dict[Any, Any] = {DecisionRow.table.c[name]: None for name in (*chain.SAID, "salt")}
        blank |= {DecisionRow.user: ERASED, DecisionRow.by: chain.decider(row)}
        blank |= {DecisionRow.digest: chain.of_decision(row).digested()}
        tx.update(DecisionRow, {DecisionRow.serial: row["serial"]}, blank)


def blank_writes(db: Db, ids: Collection[str]) -> None:
    """Remove the arguments from the list of these runs' calls."""
    query = chain.stored(*WriteRow.table.c).where(WriteRow.run.in_(ids), WriteRow.salt.is_not(None))
    for row in db.execute(query).mappings().all():
        which: Values = {column: row[column.name] for column in WriteRow.table.primary_key}
        blank: Values = {WriteRow.arguments: None, WriteRow.salt: None}
        db.update(WriteRow, which, {**blank, WriteRow.digest: chain.of_write(row).digested()})
