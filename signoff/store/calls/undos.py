"""An undo: a direct run whose calls, its reversals, each reverse one call of another run."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from signoff.core import policy
from signoff.core.notes import UndoLink
from signoff.core.state import WRITES, reversal_name
from signoff.define.inputs import Undo, is_name
from signoff.errors import SignoffError
from signoff.events import Need, RequestOpened, Reversed, RunStarted, ToolFinished
from signoff.store import log
from signoff.store.calls import calls
from signoff.store.db.tables import CallRow, RequestRow, RunRow
from signoff.store.db.transaction import Db, run_in
from signoff.store.log import RunTx
from signoff.store.people import people
from signoff.text import preview, to_json

_LONGEST_KEY = 1000


@dataclass(frozen=True)
class Original:
    """The call that a reversal reverses.

    Attributes:
        needed_approval: Its tool's own, though a rule may have waived that.
        places: One for each signature that it needed. Empty if anyone could sign, or if the
            approval was an edit, since the stored policy is then of other arguments.
        undo_by: Who asks for it to be reversed.
        undone_by: The key of a reversal that has already succeeded.
    """

    call: CallRow
    needed_approval: bool
    places: list[Need]
    undo_by: str | None
    undone_by: str | None
    shown: Reversed


def run_of(db: Db, key_or_run: str) -> RunRow | None:
    if not is_name(key_or_run, _LONGEST_KEY):
        return None
    call = calls.brief(db, key_or_run)
    if run := db.find(RunRow, {RunRow.id: call.run if call else key_or_run}):
        return run
    run = db.find(RunRow, {RunRow.id: run_in(key_or_run)})
    return run if run and (run.pruned or run.erased) else None


def unknown(key_or_run: str) -> SignoffError:
    message = f"There is no call or run {preview(str(key_or_run))!r}. List runs with: signoff runs"
    return SignoffError("unknown_run", message)


def propose(tx: RunTx, undo: Undo) -> None:
    """Store the reversals of a new run, newest first."""
    found = run_of(tx, undo.of)
    if found is None or found.id == tx.run.id or found.tenant != tx.run.tenant:
        raise unknown(undo.of)
    # Under its lock, so a prune or an erasure is either over, or will see these reversals.
    run = tx.one(RunRow, {RunRow.id: found.id}, lock=True)
    if run.pruned or run.erased:
        raise _refusal(f"The content of run {run.id} was removed, so its calls are not known.")
    if _identity(run) != _identity(tx.run):
        raise unknown(undo.of)
    tx.run.trusted_values = run.trusted_values
    if run.kind == "undo":
        raise _refusal(f"{undo.of} is an undo itself. Make the original call again.")
    actions = [call for call in _actions(tx, run, undo.of) if not _undone_by(tx, call.key)]
    for position, call in enumerate(actions, 1):
        name, shown = reversal_name(call.tool), to_json(call.arguments)
        reversal = calls.propose_direct(tx, position, name, shown, reverses=call)
        link(tx, "undo_requested", call, reversal.key)


def link(tx: RunTx, type: str, original: CallRow, reversal: str, **fields: Any) -> None:
    fields |= {"key": original.key, "tool": original.tool, "by": tx.run.undo_by}
    fields |= {"reversal": reversal, "undo_run": tx.run.id}
    for each in (tx, other := RunTx(tx.connection, original.run)):
        each.note(UndoLink, type, f"{type}:{reversal}", **fields)
    other.save()


def original(db: Db, reversal: CallRow) -> Original | None:
    """None if it has been erased since."""
    if (call := calls.find(db, reversal.undoes or "")) is None:
        return None
    asked = _approvals(db, call.key)
    last, places = asked[-1] if asked else None, []
    own = last is not None and last.opened.own_approvers
    if last and own and last.closed and last.closed.arguments is None:
        places = [place for place in policy.declared(last.opened) if place]
    by = db.one(RunRow, {RunRow.id: reversal.run}).undo_by
    # A rule with no groups borrows the tool's approvers, but never asks its user to confirm.
    only_by_rule = last and not (last.opened.for_user or all(r.groups for r in last.opened.rules))
    needed = "wants" in (call.cleared or {}) or (own and not only_by_rule)
    started = log.find_event(db, reversal.run, 1)
    at = call.ended_at or call.started_at  # The first releases stored neither.
    # What the model was told of an edited call begins with a note about the edit.
    was_edited = any(row.closed and row.closed.arguments is not None for row in asked)
    shown = Reversed(
        key=call.key,
        tool=call.tool,
        at=datetime.fromtimestamp(at, UTC) if at else None,
        signers=last.closed.signers if last and last.closed else [],
        result=preview(to_json(call.output)) if was_edited else call.preview or "",
        comment=started.undo_comment if isinstance(started, RunStarted) else None,
    )
    return Original(call, needed, places, by, _undone_by(db, call.key), shown)


def reversed_by(db: Db, call: CallRow) -> Reversed | None:
    found = original(db, call) if call.undoes else None
    return found.shown if found else None


def obstacle(db: Db, undo: RunRow, of: str | None = None) -> policy.Obstacle | None:
    """Why nobody can approve this undo, or its reversal `of` one call. It needs no worker.

    A reversal that has yet to ask will ask those whom its original asked.
    """
    asked: list[RequestOpened] = []
    for call in calls.briefs(db, CallRow.run == undo.id) if undo.kind == "undo" else ():
        if of in (None, call.undoes) and not call.effect and call.status in (None, "blocked"):
            own = _approvals(db, call.key)
            if (rows := own or _approvals(db, call.undoes or "")) and (rows[-1].is_open or not own):
                unedited = {"undo_by": undo.undo_by, "edited_by": None, "near_name": False}
                asked.append(rows[-1].opened.model_copy(update=unedited))
    return next(filter(None, people.obstacles(db, asked)), None)


def _approvals(db: Db, key: str) -> list[RequestRow]:
    asked = db.all(RequestRow, {RequestRow.call: key})
    return [row for row in asked if row.opened.kind == "approval"]


def output(db: Db, run: str) -> dict[str | None, Any]:
    """The key of each call that the run reversed, with what its reversal returned."""
    made = sorted(calls.of_run(db, run), key=lambda call: call.position)
    return {call.undoes: call.output for call in made if call.effect != "read"}


def _identity(run: RunRow) -> tuple[object, ...]:
    """An undo that is started straight in Temporal cannot choose whom it acts for."""
    return run.agent, run.user, run.given_values


def _actions(db: Db, run: RunRow, key_or_run: str) -> list[CallRow]:
    """The writes that happened or may have, in the reverse of the order in which they ended."""
    if call := calls.brief(db, key_or_run):
        if call.effect == "agent":
            raise _refusal(f"Call {call.key} is a sub-agent. Undo its own calls, or the whole run.")
        if call.status != "ok":
            state = f"ended {call.status}" if call.status else "has not finished"
            raise _refusal(f"Call {call.key} {state}. Only a call that ended ok can be undone.")
        keys = [call.key]
    elif run.status == "running":
        raise _refusal(f"Run {run.id} has not ended. Wait for it, or: signoff cancel {run.id}")
    else:
        keys = [event.key for event in reversed(log.events(db, run.id, ToolFinished))]
    made = {call.key: call for call in calls.briefs(db, CallRow.run == run.id)}
    acted = (made[key] for key in keys if made[key].status in ("ok", "unknown"))
    return [call for call in acted if call.effect in WRITES]


def _undone_by(db: Db, key: str) -> str | None:
    done = calls.briefs(db, CallRow.undoes == key, CallRow.status == "ok")
    return next((call.key for call in done if call.effect != "read"), None)


def _refusal(message: str) -> SignoffError:
    return SignoffError("cannot_undo", message)
