"""A call's life as a state machine: from where it stands and what its tool declares, to one move.

    Ready ──Check──▶ Guarded ──Assess──▶ Checked ──Start──▶ Attempted ──Record──▶ Done
      ▲                 │                   │                   │
      │        Claim ──▶ Duplicate     AskApproval          NoteDoubt
      │                                     ▼                   ▼
      └───────────────────────────────── Waiting             InDoubt ──▶ Repeat, or AskOutcome

    Attempted ──Park──▶ Parked ──▶ Done, or InDoubt when the time is up
    InDoubt ──Reconcile──▶ Reconciled ──▶ Finish, Restart, Park or AskOutcome

Nothing here does I/O. `gate.py` makes each move, and `store/calls.py` reads the state from rows.
`Guarded`, `Duplicate`, `DeniedBefore`, `Checked`, `Attempted` and `Reconciled` are known only to
the attempt that reached them. If it dies, the next one finds the call `Ready` or `InDoubt`.
"""

from dataclasses import replace
from typing import assert_never

from signoff.core import results
from signoff.core.state import (
    Attempted,
    CallState,
    Checked,
    Crashed,
    Declaration,
    Declined,
    Deferred,
    Delegating,
    DeniedBefore,
    Done,
    Duplicate,
    Guarded,
    InDoubt,
    LeftUnknown,
    Parked,
    Question,
    Ready,
    Reconciled,
    Refused,
    Returned,
    Supplied,
    Waiting,
)
from signoff.gate.moves import (
    AskApproval,
    AskOutcome,
    AskUser,
    Assess,
    AwaitResult,
    BackOff,
    Check,
    Claim,
    Delegate,
    Finish,
    Move,
    NoteDoubt,
    Park,
    Reconcile,
    Record,
    Reject,
    Repeat,
    Restart,
    Return,
    Start,
    Wait,
)


def next_move(call: CallState, tool: Declaration | None) -> Move:
    """`tool` is None if there is no such tool, or a deploy has removed it."""
    match call:
        case Done():
            return Return()
        case Waiting(request):
            return Wait(request)
        case Delegating():
            return Delegate()
        case Refused(closed):
            return Finish(results.refused(closed))
        case DeniedBefore(closed):
            return Finish(results.refused(closed, again=True))
        case LeftUnknown(reason, closed):
            return Finish(results.left_unknown(reason, closed))
        case Supplied(text):
            return Finish(results.returned(text, final=tool is not None and tool.final))
        case Ready():
            return Check() if tool else Reject()
        case Guarded(claimed):
            if tool is None:
                return Reject()
            return Claim() if tool.once and not claimed else Assess()
        case Duplicate():
            return Finish(results.duplicate(call.name, call.holder, call.state))
        case Checked(approval):
            if tool is None:
                return Reject()
            if approval not in ("not_needed", "given"):
                return AskApproval()
            return Delegate() if tool.effect == "agent" else Start()
        case Attempted():
            return _after_attempt(call)
        case InDoubt():
            return _in_doubt(call, tool)
        case Reconciled():
            return _after_reconciling(call, tool)
        case Parked(until):
            return AwaitResult(until)
        case _:
            assert_never(call)


def needs_tool(call: CallState) -> bool:
    """Whether the next move depends on the tool. If not, any worker can make it."""
    return not isinstance(call, Done | Waiting | Delegating | Refused | LeftUnknown)


def _after_attempt(call: Attempted) -> Move:
    match call.outcome:
        case Returned(result):
            return Record(result)
        case Question(text):
            return AskUser(text, call.earlier_doubt)
        case Declined(result) if not call.earlier_doubt or call.effect == "read":
            return Finish(replace(result, declined=True))
        case Declined(reason=reason):
            # "Nothing happened" speaks for this attempt, and not for the one before it.
            return NoteDoubt(f"{call.earlier_doubt} A repeat then failed: {reason}")
        case Crashed(reason, outstanding):
            return NoteDoubt(reason, outstanding)
        case Deferred(seconds):
            return Park(seconds)
        case _:
            assert_never(call.outcome)


def _in_doubt(call: InDoubt, tool: Declaration | None) -> Move:
    reason = call.reason
    if tool and tool.effect != "agent" and (move := _without_a_person(call, tool)):
        if call.just_failed:
            return BackOff(0.25 * 2 ** min(call.tries, 7))
        if not call.changed:
            return move
        reason = "An earlier start never finished, and the tool's parameters have changed."
    # A write never gets a plain error: the model would call again, under a new key.
    return Finish(results.failed(reason)) if call.effect == "read" else AskOutcome(reason)


def _without_a_person(call: InDoubt, tool: Declaration) -> Repeat | Reconcile | None:
    if call.rerun_approved or may_retry(call, tool):
        return Repeat()
    return Reconcile() if tool.reconciles and call.effect != "read" else None


def may_retry(call: InDoubt, tool: Declaration) -> bool:
    repeatable = "write" not in (call.effect, tool.effect) and call.outstanding != "job"
    return repeatable and call.tries <= tool.retries


def _after_reconciling(call: Reconciled, tool: Declaration | None) -> Move:
    doubt = call.doubt
    match call.finding:
        case Returned(result):
            return Finish(result)
        case Deferred(seconds):
            return Park(seconds)
        case Crashed(reason):
            return AskOutcome(f"{doubt.reason} {reason}")
        case Declined(reason=reason) if doubt.outstanding:
            # "It didn't happen" is only "not yet" while something may still act.
            found = f"reconcile= says that it has not happened ({reason.rstrip('.')})"
            return AskOutcome(f"{doubt.reason} {found}, but it still may.")
        case Declined(result):
            retry = tool is not None and doubt.tries <= tool.retries
            return Restart() if retry else Finish(replace(result, declined=True))
        case _:
            assert_never(call.finding)
