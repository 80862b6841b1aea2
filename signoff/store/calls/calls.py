"""A tool call, from its proposal until it ends, which is in `call_ends`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sql

from signoff.core import results, state
from signoff.core.results import HolderState
from signoff.core.state import Duplicate, InDoubt, Outstanding
from signoff.define.model import ToolCall
from signoff.events import RequestClosed, RequestKind, ToolPending, ToolReconciled
from signoff.payloads import Call, Turn
from signoff.store import log
from signoff.store.calls import claims
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import CallRow, ClaimRow, RequestRow, RunRow
from signoff.store.db.transaction import Db, Superseded, Values, changed
from signoff.store.log import RunTx, require_wanted, store_behind, unknown_run
from signoff.store.rules import versions
from signoff.text import preview

BRIEFS = sql.select(
    *(sql.null().label(c.name) if c.name in ("output", "text") else c for c in CallRow.table.c)
).order_by(CallRow.key)
_CLOSINGS = Prepared(
    sql.select(RequestRow.closed).filter_by(call=sql.bindparam("call")).order_by(RequestRow.serial)
)
_FINDINGS = {
    state.Returned: "happened",
    state.Declined: "did_not_happen",
    state.Deferred: "pending",
    state.Crashed: "unknown",
}


@dataclass(frozen=True)
class StoredCall:
    """A call as the gate found it. A write based on it fails if the call has changed since.

    Attributes:
        ruled: Its tenant has, or has had, a rules file.
    """

    run: RunRow
    call: CallRow
    requests: Sequence[RequestRow]
    ruled: bool = False

    def of_kind(self, kind: RequestKind) -> list[RequestRow]:
        return [request for request in self.requests if request.opened.kind == kind]

    @property
    def approval(self) -> RequestRow | None:
        """Its last request for one, once that is closed."""
        return next((row for row in self.of_kind("approval")[-1:] if row.closed), None)

    @property
    def state(self) -> state.CallState:
        call, last = self.call, self.requests[-1] if self.requests else None
        if call.status:
            return state.Done()
        if call.effect == "agent":
            return state.Delegating()
        if last and last.closed is None:
            return state.Waiting(last.opened)
        if last and (closed := last.closed):
            in_doubt = last.opened.kind == "outcome"
            if closed.decision not in ("approved", "answered"):
                left = in_doubt and results.left_unknown(call.doubt or "", closed)
                return state.Refused(left or results.refused(closed))
            if in_doubt and closed.text is not None:
                return state.Supplied(closed.text)
        if call.parked_until:
            return state.Parked(call.parked_until)
        if call.doubt and call.effect:
            rerun_approved = any(each.tries == call.tries for each in self.of_kind("outcome"))
            return replace(in_doubt_of(call), rerun_approved=rerun_approved)
        return state.Ready()


def in_doubt_of(call: CallRow) -> InDoubt:
    assert call.doubt and call.effect
    return InDoubt(call.doubt, call.effect, call.tries, outstanding=call.outstanding)


def key(run: str, turn: Turn, position: int) -> str:
    """The reply's id plus the call's position: `RUN:3.1`, and below a sub-agent `RUN:3.1-2.1`."""
    prefix = f"{turn.parent}-" if turn.parent else f"{run}:"
    return f"{prefix}{turn.number}.{position}"


def propose(
    tx: RunTx,
    turn: Turn,
    made: Sequence[ToolCall],
    offered: Collection[str],
    writes: Collection[str],
) -> None:
    """Store the calls of a model's reply."""
    rows = [
        _new(tx, turn, number, call.name, call.arguments) for number, call in enumerate(made, 1)
    ]
    for row, call in zip(rows, made, strict=True):
        row.provider_id, row.offered = call.id, call.name in offered
        row.writes = row.offered and call.name in writes
    tx.insert(*rows)


def propose_direct(
    tx: RunTx, position: int, tool: str, arguments: str, reverses: CallRow | None = None
) -> Call:
    """Store a call that no model made. It belongs to no turn, and is in no transcript."""
    row = _new(tx, Turn([tx.run.agent], 0), position, tool, arguments)
    if reverses:
        row.path, row.undoes, row.writes = reverses.path, reverses.key, True
    tx.insert(row)
    return Call(row.key, preview(tool, 64))


def mark_withdrawn(tx: RunTx, sub_agent: CallRow) -> None:
    tx.update(CallRow, {CallRow.key: sub_agent.key}, {CallRow.withdrawn: True})


def open_below(db: Db, call: CallRow) -> list[CallRow]:
    """The calls with no result of this call's sub-agent, and of those below it."""
    below = CallRow.key.startswith(f"{call.key}-", autoescape=True)
    query = CallRow.table.select().filter_by(run=call.run, status=None).where(below)
    return db.rows(CallRow, query.order_by(CallRow.key))


def _new(tx: RunTx, turn: Turn, position: int, tool: str, source: str) -> CallRow:
    tx.run.tool_calls += 1
    return CallRow(
        key=key(tx.run.id, turn, position),
        run=tx.run.id,
        parent=turn.parent,
        turn=turn.number,
        position=position,
        path=turn.path,
        tool=tool,
        source=source,
    )


def find(db: Db, call_key: str) -> CallRow | None:
    return db.find(CallRow, {CallRow.key: call_key})


def of_run(db: Db, run: str) -> list[CallRow]:
    return db.all(CallRow, {CallRow.run: run})


def briefs(db: Db, *where: sql.ColumnElement[bool]) -> list[CallRow]:
    """Calls without their results, which can take too long to parse under a lock."""
    return db.rows(CallRow, BRIEFS.where(*where))


def brief(db: Db, call_key: str) -> CallRow | None:
    return next(iter(briefs(db, CallRow.key == call_key)), None)


def load(db: Db, run: str, call_key: str) -> StoredCall:
    row, ruled = versions.run_and_whether_ruled(db, run)
    if row is None:
        raise unknown_run(run)
    require_wanted(row)
    # The call is read before its requests, so its version can only be too old, never too new.
    if (call := find(db, call_key)) is None:
        raise store_behind(run)
    return StoredCall(row, call, requests_of(db, call), ruled)


def requests_of(db: Db, call: CallRow) -> list[RequestRow]:
    return db.all(RequestRow, {RequestRow.call: call.key}) if call.version else []


def closings(db: Db, call: CallRow) -> list[RequestClosed | None]:
    """How each of its requests closed, if it has. Their arguments are not parsed."""
    return [closed for [closed] in _CLOSINGS.select(db.connection, {"call": call.key})]


def is_waiting(db: Db, call: CallRow) -> bool:
    return any(closed is None for closed in closings(db, call))


def change(tx: RunTx, call: CallRow, changes: Values) -> CallRow:
    """Change a call that is still as `call` has it, and return its next version."""
    log.require_running(tx.run)
    changes = {**changes, CallRow.version: call.version + 1, CallRow.writes: call.writes}
    if not tx.update(CallRow, {CallRow.key: call.key, CallRow.version: call.version}, changes):
        raise Superseded
    return changed(call, changes)


def claim(tx: RunTx, call: CallRow, name: str) -> CallRow | Duplicate:
    """Give the call this name in place of any that it had, or say which call holds it."""
    require_wanted(tx.run)
    if (held := claims.take(tx, call, name)).holder != call.key:
        return Duplicate(name, held.holder, held.holder_run, holder_state(tx, held))
    return change(tx, call, {CallRow.once: name})


def holder_state(db: Db, held: ClaimRow) -> HolderState:
    holder = None if held.ended else brief(db, held.holder)
    if holder is None or holder.status:
        return "done" if (holder.status if holder else held.ended) == "ok" else "unknown"
    if holder.doubt and not (holder.under_way or holder.parked_until):
        return "in_doubt"
    return "waiting" if is_waiting(db, holder) else "running"


def reasons(call: CallRow) -> list[str]:
    return list(dict.fromkeys(each["name"] for each in call.rulings or ()))


def note_doubt(
    tx: RunTx, call: CallRow, reason: str, outstanding: Outstanding | None = None
) -> CallRow:
    changes: Values = {
        CallRow.doubt: reason,
        CallRow.under_way: False,
        CallRow.parked_until: None,
        CallRow.outstanding: "job"
        if call.outstanding == "job"
        else outstanding or call.outstanding,
    }
    return change(tx, call, changes)


def note_finding(tx: RunTx, call: CallRow, finding: state.Finding) -> CallRow:
    fields = {"key": call.key, "tool": call.tool, "reason": call.doubt}
    tx.emit(ToolReconciled, call, **fields, finding=_FINDINGS[type(finding)])
    return change(tx, call, {})


def park(tx: RunTx, call: CallRow, until: float) -> CallRow:
    """Have the call wait for its result, unless that came while its body was still running."""
    if (current := find(tx, call.key)) and current.status:
        return current
    expires_at = datetime.fromtimestamp(until, UTC)
    tx.emit(ToolPending, call, key=call.key, tool=call.tool, expires_at=expires_at)
    parked: Values = {CallRow.outstanding: "job", CallRow.parked_until: until}
    return change(tx, call, {**parked, CallRow.under_way: False})


def take_back_start(tx: RunTx, call: CallRow) -> CallRow:
    """A start that ended in a question was no failure."""
    return change(tx, call, {CallRow.tries: call.tries - 1, CallRow.doubt: call.earlier_doubt})


def is_writing(db: Db, run: str) -> bool:
    """Whether a write's body may be running now."""
    writes = CallRow.run == run, CallRow.status.is_(None), CallRow.effect.in_(state.WRITES)
    return bool(briefs(db, *writes, CallRow.under_way == sql.true()))
