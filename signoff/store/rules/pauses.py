"""Pauses. While one stands, no write in its scope starts. Those that were lifted stay on record."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sql

from signoff.core.rules import is_among
from signoff.core.state import WRITES, reversal_name
from signoff.events import RequestOpened
from signoff.store.db.tables import CallRow, PauseRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.rules import versions

_LIVE = PauseRow.table.select().where(PauseRow.lifted_at.is_(None)).order_by(PauseRow.serial)
_UNFINISHED = sql.select(
    CallRow.key, CallRow.run, RunRow.tenant, CallRow.path, CallRow.tool, CallRow.undoes
).where(CallRow.run == RunRow.id, RunRow.status == "running", CallRow.status.is_(None))


def live(db: Db, tenant: str | None = None) -> list[PauseRow]:
    """Those that bind this tenant, or with None all."""
    return [
        row for row in db.rows(PauseRow, _LIVE) if tenant is None or row.tenant in (None, tenant)
    ]


def covers(pause: PauseRow, tenant: str, path: Sequence[str], tool: str, undoes: object) -> bool:
    """Pausing an agent pauses its sub-agents, and pausing a tool pauses its reversal."""
    tools = [pause.tool or "*", *([reversal_name(pause.tool or "")] if undoes else [])]
    by_agent = any(is_among(agent, [pause.agent or "*"]) for agent in path)
    return pause.tenant in (None, tenant) and by_agent and is_among(tool, tools)


def over(db: Db, among: Sequence[PauseRow], asked: RequestOpened) -> list[PauseRow]:
    """Those that would hold the call of this request, if it were approved."""
    call = asked.tenant or "", asked.path, asked.tool, asked.undo_by
    if asked.kind == "question" or not (found := [each for each in among if covers(each, *call)]):
        return []
    cleared = db.execute(sql.select(CallRow.cleared).where(CallRow.key == asked.key)).scalar()
    return found if cleared is None or cleared["writes"] else []


def add(db: Db, new: PauseRow) -> PauseRow:
    """Returns it, or the same person's that stands already."""
    db.lock(versions.STARTS)
    if not _with_scope(db, new, new.by):
        new.at = versions.now(db)
        db.insert(new)
    return _with_scope(db, new, new.by)[0]


def lift(db: Db, scope: PauseRow, *, only_own: bool = False) -> list[PauseRow]:
    """Lift those with exactly this scope, in the name of its `by`. With no scope, lift them all.

    Where there are no tenants, a pause from the page is the same as the operator's.
    """
    db.lock(versions.STARTS)
    found = _with_scope(db, scope, scope.by if only_own else None)
    if scope.tenant is None:
        of_page = PauseRow(tenant="", agent=scope.agent, tool=scope.tool, by=scope.by)
        found = found + _with_scope(db, of_page, None) if scope.agent or scope.tool else live(db)
    for row in found:
        row.lifted_at, row.lifted_by, row.lifted_comment = versions.now(db), scope.by, scope.comment
    db.rewrite(*found)
    return found


def runs_to_wake(db: Db, tenant: str | None) -> set[str]:
    """Those with a call that a pause has held, and that none covers now."""
    left = live(db)
    held = db.execute(_UNFINISHED.where(CallRow.held == sql.true()))
    free = (call for call in held if not any(covers(pause, *call[2:]) for pause in left))
    return {call.run for call in free if tenant in (None, call.tenant)}


def under_way(db: Db, pause: PauseRow) -> list[str]:
    """The keys of the writes in its scope that started before it, and have not ended."""
    started = _UNFINISHED.where(CallRow.under_way == sql.true(), CallRow.effect.in_(WRITES))
    return [call.key for call in db.execute(started) if covers(pause, *call[2:])]


def of_runs(db: Db, runs: Collection[RunRow]) -> set[str]:
    """The ids of the open ones whose every write is paused, or a call that they have made."""
    if not ((open := [run for run in runs if run.status == "running"]) and (found := live(db))):
        return set()
    whole = [(run.id, run.tenant, [run.agent], "", None) for run in open]
    unread = CallRow.effect.is_(None) | CallRow.effect.in_(WRITES)
    made = db.execute(_UNFINISHED.where(RunRow.id.in_([run.id for run in open]), unread))
    every: list[Any] = [*whole, *(call[1:] for call in made)]
    return {run for run, *call in every if any(covers(pause, *call) for pause in found)}


def _with_scope(db: Db, scope: PauseRow, by: str | None) -> list[PauseRow]:
    wanted = scope.tenant, scope.agent, scope.tool
    same = (row for row in live(db) if (row.tenant, row.agent, row.tool) == wanted)
    return [row for row in same if by in (None, row.by)]
