"""A run's mask, from the store alone: whoever sends a message may not host the run's agent."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from signoff.core.mask import Mask
from signoff.store.db.tables import CallRow, RequestRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.people import agents


@dataclass(frozen=True)
class Unlearnt:
    """A mask and its calls' arguments. Learning those can take too long for a store's thread."""

    _mask: Mask
    given: list[tuple[Any, ...]] = field(default_factory=list)

    def learnt(self) -> Mask:
        for each in self.given:
            self._mask.learn(*each)
        return self._mask


def applies(db: Db, id: str) -> bool:
    """Whether the run has a mask. It reads none of the values."""
    return bool(_without_values(db, db.find(RunRow, {RunRow.id: id})))


def of_run(db: Db, id: str) -> Unlearnt:
    """It knows the values of its session's earlier runs too, since the model has read those."""
    run = db.find(RunRow, {RunRow.id: id})
    mask = _without_values(db, run)
    if not (run and mask):
        return Unlearnt(mask)
    runs = sql.select(RunRow.id).where(RunRow.conversation == run.conversation)
    theirs = CallRow.run.in_(runs), CallRow.tool.in_(mask.tools)
    made = sql.select(CallRow.tool, CallRow.source, CallRow.arguments).where(*theirs)
    given: list[tuple[Any, ...]] = [*map(tuple, db.execute(made))]
    asked = sql.select(RequestRow.opened, RequestRow.closed)
    for opened, closed in db.execute(asked.where(RequestRow.call == CallRow.key, *theirs)):
        given.append((opened.tool, opened.arguments, closed.arguments if closed else None))
    return Unlearnt(mask, given)


def _without_values(db: Db, run: RunRow | None) -> Mask:
    return Mask((run and agents.sensitive_tools(db, run.agent, run.started_at)) or {})
