"""Giving a call its one result, from its run or from outside, and what follows for its name."""

import hashlib
import re
import time
from dataclasses import replace
from typing import Literal

from signoff.core import results
from signoff.core.notes import LateResult, NameReleased, Outline
from signoff.core.results import Result
from signoff.core.rules import Ruling
from signoff.core.state import WRITES, Crashed, Declined, Returned, counted, frees_its_name
from signoff.define.inputs import is_name
from signoff.errors import SignoffError
from signoff.events import ToolFinished
from signoff.payloads import CallEnd
from signoff.store import log
from signoff.store.calls import calls, claims, requests, undos
from signoff.store.db.tables import CallRow, ClaimRow, RunRow, WorkerRow
from signoff.store.db.transaction import Db, Values, run_in
from signoff.store.log import RunTx
from signoff.store.messages import files, queued
from signoff.store.people.workers import LIVE_SECONDS
from signoff.store.rules import shares
from signoff.text import clean, cut, preview, to_json

Completion = Literal["accepted", "late"]

_PLACE = re.compile(r":[0-9.-]+\Z")
RESULT_ARRIVED = "The tool's result arrived."
_RESULT_IN_EVENTS = 4000


def end_of(call: CallRow) -> CallEnd:
    """What the workflow hears of a call that has its result."""
    once, reasons = preview(call.once or ""), preview(", ".join(calls.reasons(call)))
    return CallEnd(call.status or "", call.preview or "", call.final, once=once, reasons=reasons)


def finish(tx: RunTx, call: CallRow, result: Result, returned_by: int | None = None) -> CallEnd:
    """Give the call its result, which tells the model of any edit to its arguments."""
    closed = [*filter(None, calls.closings(tx, call))] if call.version else []
    if edits := [each for each in closed if each.arguments is not None]:
        result = results.edited(result, edits[-1])
    changes: Values = {
        CallRow.status: result.status,
        CallRow.preview: preview(result.text) + (f" (from {result.by})" if result.by else ""),
        CallRow.final: result.final,
        CallRow.output: result.output,
        CallRow.text: None if call.turn else result.text,
        CallRow.returned_by: returned_by,
        CallRow.ended_at: time.time(),
        CallRow.declined: bool(call.effect) and result.declined,
        CallRow.rulings: call.rulings or [vars(Ruling(n, "block")) for n in result.reasons] or None,
    }
    call = calls.change(tx, call, changes)
    if call.arguments is None and (asked := calls.requests_of(tx, call)):
        edit = asked[-1].closed.arguments if asked[-1].closed else None
        call.arguments = asked[-1].opened.arguments if edit is None else edit
    if call.once and frees_its_name(call.effect, result):
        claims.free(tx, call.key)
    elif call.once:
        claims.keep(tx, call.key, result.status)
    if call.undoes and call.effect != "read":  # As a read, it found the call undone already.
        if original := calls.brief(tx, call.undoes):
            undos.link(tx, "undo_finished", original, call.key, status=result.status)
        if result.status == "ok":
            claims.free(tx, call.undoes)
    _settle_shares(tx, call)
    if call.turn:
        answers = files.found(tx, call.run, (file.id for each in closed for file in each.files))
        queued.add_result(tx, call, result.text, list(dict.fromkeys([*answers, *result.files])))
    shown = cut(result.text, _RESULT_IN_EVENTS)
    kept = files.add(tx, result.files, attached=False)
    tx.emit(
        ToolFinished,
        call,
        key=call.key,
        tool=call.tool,
        status=result.status,
        result=shown,
        by=result.by,
        files=kept,
        reasons=result.reasons,
        rules_version=result.rules_version,
    )
    return end_of(call)


def _settle_shares(tx: RunTx, call: CallRow) -> None:
    """The time is read under the lock, so that `rules try` sees ends and starts in their order."""
    reverses = call.undoes and call.effect in WRITES and not call.declined
    if call.declined or reverses or "watched" in (call.cleared or {}):
        at = shares.lock(tx, tx.run.tenant)
        tx.update(CallRow, {CallRow.key: call.key}, {CallRow.ended_at: at})
    if call.declined:
        shares.give_back(tx, call)
    if reverses:
        shares.forget_values(tx, call.undoes or "")


def record_return(tx: RunTx, call_key: str, start: int, result: Result) -> tuple[CallEnd, bool]:
    """Record what a body returned, however late. Also returns whether a request is left open."""
    call = calls.find(tx, call_key)
    if call is None:  # Erased or pruned while the tool ran.
        ended = log.outlined(tx, tx.run.id, call_key)
        if acted_late(tx, call_key) or (ended and ended.status == "unknown"):
            _outline(tx, "late_result", call_key)
        return CallEnd(result.status, ""), False
    if call.status is None:
        done = finish(tx, call, result, start)
        return done, call.version > 1 and calls.is_waiting(tx, call)
    if call.effect != "read" and call.returned_by != start:
        _note_late(tx, call, start, result)
        acted_late(tx, call.key)
    return end_of(call), False


def acted_late(tx: RunTx, key: str) -> bool:
    """Settle the names of a call that turns out to have acted. Returns whether it holds one.

    It reads nothing that erasing or pruning removes.
    """
    if claims.of_call(tx, key) is None:
        return False
    claims.keep(tx, key, "ok")
    for link in log.undo_links(tx, tx.run.id):
        if link.reversal == key and link.key:
            claims.free(tx, link.key)
    return True


def _note_late(tx: RunTx, call: CallRow, source: object, result: Result, **by: str) -> None:
    fields = {"key": call.key, "tool": call.tool, "result": cut(result.text, _RESULT_IN_EVENTS)}
    tx.note(LateResult, "late_result", f"late:{call.key}:{source}", **fields, **by)


def _outline(tx: RunTx, type: str, key: str, **fields: str) -> None:
    """What became of a call after its run's content had gone. It takes no words, so none stay."""
    if (ended := log.outlined(tx, tx.run.id, key)) and ended.tool:
        fields["tool"] = ended.tool
    tx.note(Outline, type, f"outline:{type}:{key}", key=key, erased=True, **fields)


def abandon_all(tx: RunTx) -> None:
    """Give every unanswered call a result, so that the session's next request is valid."""
    query = CallRow.table.select().where(CallRow.run == tx.run.id, CallRow.status.is_(None))
    unanswered = tx.rows(CallRow, query)
    # Sub-agents' calls go first: their results are part of their parents'.
    for call in sorted(unanswered, key=lambda call: (-len(call.path), call.position)):
        if call.effect == "agent":
            result = results.sub_agent_failed("The run ended.", actions_below(tx, call.key))
        elif call.doubt and call.effect != "read":
            result = results.unknown("The run ended before this call's result was known.")
        else:
            result = results.abandoned(started=call.effect == "idempotent")
        finish(tx, call, result)


def actions_below(tx: RunTx, call_key: str) -> list[str]:
    """The writes that a sub-agent, and those below it, made or may have made."""
    writes = calls.briefs(
        tx,
        CallRow.run == tx.run.id,
        CallRow.key.startswith(f"{call_key}-", autoescape=True),
        CallRow.effect.in_(WRITES),
        CallRow.status.in_(["ok", "unknown"]),
    )
    return [
        f"{call.tool}({preview(to_json(call.arguments))}): {call.status}, {call.preview}"
        for call in writes
    ]


def run_of(db: Db, key: str) -> RunRow | None:
    """The run that made this call. Once its content has gone, its name or the outline says."""
    if not is_key(key):
        return None
    run = run_in(key)
    known = calls.brief(db, key) or claims.of_call(db, key) or log.outlined(db, run, key)
    return db.find(RunRow, {RunRow.id: run}) if known else None


def complete(tx: RunTx, key: str, outcome: Returned | Declined, by: str) -> Completion:
    """Treat `outcome` as the end of the call's latest start. The first result wins."""
    if (call := calls.brief(tx, key)) is None:
        if run_of(tx, key) is None:
            raise unknown_call(key)
        if isinstance(outcome, Returned):  # An outline could not tell a failure from a result.
            acted_late(tx, key)
            _outline(tx, "late_result", key, by=by)
        return "late"
    if call.effect == "agent":
        raise SignoffError("wrong_kind", f"Call {key} is a sub-agent, which gives its own result.")
    if call.effect is None:
        message = f"Call {key} has not started, so it can have no result. See: signoff audit"
        raise SignoffError("not_started", f"{message} {call.run}")
    if call.status:
        sent = hashlib.sha256(clean(f"{by}\n{outcome.result.text}").encode()).hexdigest()[:16]
        _note_late(tx, call, sent, outcome.result, by=by)  # A sender's retries make one note.
        if isinstance(outcome, Returned):
            acted_late(tx, key)
        return "late"
    if isinstance(doubt := counted(outcome, call.effect, call.earlier_doubt), Crashed):
        calls.note_doubt(tx, call, doubt.reason, "job")
    else:
        requests.cancel(tx, call, RESULT_ARRIVED)
        final = call.final and outcome.result.status == "ok"
        finish(tx, call, replace(outcome.result, final=final, by=by))
    return "accepted"


def release(tx: RunTx, key: str, by: str, comment: str | None) -> None:
    """Free the name of a call that has ended with nobody knowing whether it acted."""
    if (claim := claims.of_call(tx, key)) is None:
        raise SignoffError("cannot_release", f"Call {key} holds no name, so none is in the way.")
    if claim.ended is None:
        message = f"Call {key} has not ended, and may yet act. Decide its request, or cancel it:"
        raise SignoffError("cannot_release", f"{message} signoff cancel {tx.run.id}")
    call = calls.brief(tx, key)
    if claim.ended == "ok" and not (call and call.status == "ok"):
        late = ": its result came late" if call else ""
        message = f"Call {key} did act{late}. A release would let it happen twice."
        raise SignoffError("cannot_release", f"{message} See: signoff audit {tx.run.id}")
    if claim.ended == "ok":
        message = f"Call {key} is done, so a release would let it happen twice. To reverse it:"
        raise SignoffError("cannot_release", f"{message} signoff undo {key}")
    if worker := _still_running(tx, claim, call):
        message = f"Call {key} is still running on the worker {worker.identity}, and may yet act."
        remedy = f"Wait for it to end, or until that worker has been gone for {LIVE_SECONDS} s."
        raise SignoffError("cannot_release", f"{message} {remedy}")
    claims.free(tx, key)
    if tx.run.erased:
        return _outline(tx, "name_released", key, by=by)
    said = {"once": call and call.once, "by": by, "comment": comment and cut(comment, 4000)}
    tx.note(NameReleased, "name_released", f"release:{key}", key=key, **said)


def _still_running(db: Db, claim: ClaimRow, call: CallRow | None) -> WorkerRow | None:
    """A worker that Temporal has given up for dead counts only if it has been seen since."""
    worker = claims.live_worker(db, claim)
    if worker and call and not call.outstanding:
        asked = [each.opened for each in calls.requests_of(db, call) if each.tries == call.tries]
        if any(each.kind == "outcome" and each.at.timestamp() > worker.clock for each in asked):
            return None
    return worker


def is_key(key: object) -> bool:
    """Anything else is not worth a query, which PostgreSQL would refuse if it held a NUL."""
    return isinstance(key, str) and is_name(run_in(key)) and bool(_PLACE.search(key))


def unknown_call(key: str) -> SignoffError:
    message = f"There is no call {preview(key)!r}. A call's key is in: signoff audit RUN --json"
    return SignoffError("unknown_call", message)
