"""Calls of a `fresh=True` tool go one at a time, from their check to the end of their body.

A lock need not be given back, so no crash can leave it taken. It passes to the next call as soon as
its holder has ended or waits for somebody.
"""

from signoff.store.calls import calls, claims
from signoff.store.db.tables import LockRow
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx


def take(tx: RunTx, tool: str, key: str, worker: str) -> str | None:
    """Take the tool's lock for this call, or else return the key of the call that is using it."""
    last = tx.locked(LockRow(tenant=tx.run.tenant, tool=tool, holder=key))
    if last.holder != key and (claims.live_worker(tx, last) or _is_at_work(tx, last.holder)):
        return last.holder
    tx.update(LockRow, _of(tx, tool), {LockRow.holder: key, LockRow.worker: worker})
    return None


def step_out(tx: RunTx, tool: str, key: str, worker: str) -> None:
    """The worker is done with the call for now. From here on, the call's own state says."""
    held: Values = {LockRow.holder: key, LockRow.worker: worker}
    tx.update(LockRow, {**_of(tx, tool), **held}, {LockRow.worker: None})


def leave(tx: RunTx, tool: str, key: str) -> None:
    """For a call that may not be back soon, when nothing in it would show that it waits."""
    free: Values = {LockRow.holder: "", LockRow.worker: None}
    tx.update(LockRow, {**_of(tx, tool), LockRow.holder: key}, free)


def _of(tx: RunTx, tool: str) -> Values:
    return {LockRow.tenant: tx.run.tenant, LockRow.tool: tool}


def _is_at_work(db: Db, key: str) -> bool:
    if (
        (call := calls.brief(db, key)) is None
        or call.status
        or call.parked_until
        or call.effect == "agent"
    ):
        return False
    # A thread that has passed its timeout may still act.
    return call.outstanding == "body" or not calls.is_waiting(db, call)
