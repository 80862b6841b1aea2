"""Which call holds each `once=` name. The table's key lets only one, across all workers.

A body can outlive its call: the run may be terminated or erased, and a thread outlasts a timeout.
So a claim, which outlives both, also says which worker runs its holder's body.
"""

import hashlib
import json

import sqlalchemy as sql

from signoff.core.names import loose_forms
from signoff.events import CallStatus
from signoff.store.db import identity
from signoff.store.db.tables import CallRow, ClaimRow, LockRow, WorkerRow
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx
from signoff.store.people import workers


def take(tx: RunTx, call: CallRow, name: str) -> ClaimRow:
    """Hold `name` for this call, unless another holds it. Returns the claim that stands."""
    forms = [name] if call.undoes else [name, *loose_forms(name)]  # Keys are never misspelt.
    # The plain hash first, since that is all that the migration had of older names.
    plain = (hashlib.sha256(json.dumps([tx.run.tenant, form]).encode()) for form in forms)
    digest, *loose = (identity.keyed(tx, each.hexdigest()) for each in plain)
    new = ClaimRow(digest=digest, holder=call.key, holder_run=call.run)
    if loose:
        new.loose, new.joined = loose
        tx.lock(*loose)
        new.place = (
            tx.execute(sql.select(sql.func.max(ClaimRow.place)).where(_near(new))).scalar() or 0
        ) + 1
    # In a loop, because the holder may free it between the insert and the read.
    while not (claim := tx.find(ClaimRow, {ClaimRow.digest: digest})):
        tx.insert_first(new)
    if claim.holder == call.key and call.effect is None:  # It cannot have acted under another.
        others = (ClaimRow.holder == call.key) & (ClaimRow.digest != digest)
        tx.execute(ClaimRow.table.delete().where(others))
    return claim


def rivals(db: Db, call: CallRow, *, lock: bool = False) -> list[ClaimRow]:
    """For a call that has yet to start: the near names that were taken first, or have been used.

    So of any number that race, exactly one has no rival. With `lock`, none starts until the commit.
    """
    own = of_call(db, call.key) if call.once and call.effect is None else None
    if not (own and own.loose and own.joined):
        return []
    if lock:
        db.lock(own.loose, own.joined)
    unstarted = sql.exists().where(CallRow.key == ClaimRow.holder, CallRow.effect.is_(None))
    ahead = sql.or_(ClaimRow.place < own.place, ~unstarted)
    query = ClaimRow.table.select().where(_near(own), ClaimRow.holder != call.key, ahead)
    return db.rows(ClaimRow, query.order_by(unstarted, ClaimRow.place))


def _near(claim: ClaimRow) -> sql.ColumnElement[bool]:
    forms = [claim.loose, claim.joined]
    return sql.or_(ClaimRow.loose.in_(forms), ClaimRow.joined.in_(forms))


def of_call(db: Db, key: str) -> ClaimRow | None:
    return db.find(ClaimRow, {ClaimRow.holder: key})


def keep(db: Db, key: str, status: CallStatus) -> None:
    """The call has ended, and has acted or may have."""
    db.update(ClaimRow, {ClaimRow.holder: key}, {ClaimRow.ended: status})


def free(db: Db, key: str) -> None:
    """Free the name that this call holds, if any."""
    db.delete(ClaimRow, {ClaimRow.holder: key})


def free_unstarted(tx: RunTx) -> None:
    """For a run in which no call will start any more."""
    unstarted = sql.select(CallRow.key).where(CallRow.run == tx.run.id, CallRow.effect.is_(None))
    tx.execute(ClaimRow.table.delete().where(ClaimRow.holder.in_(unstarted)))


def begin_body(db: Db, started: CallRow, worker: str) -> None:
    if started.once:
        running: Values = {ClaimRow.worker: worker, ClaimRow.start: started.version}
        db.update(ClaimRow, {ClaimRow.holder: started.key}, running)


def end_body(db: Db, key: str, start: int) -> None:
    """For a body that gave no result. A result settles the claim by itself."""
    db.update(ClaimRow, {ClaimRow.holder: key, ClaimRow.start: start}, {ClaimRow.worker: None})


def live_worker(db: Db, held: ClaimRow | LockRow) -> WorkerRow | None:
    """The worker on which the holder's body may still be running, even as it shuts down."""
    if held.worker is None:
        return None
    seen = (each.worker for each in workers.seen(db, None, workers.LIVE_SECONDS))
    return next((worker for worker in seen if worker.queue == held.worker), None)
