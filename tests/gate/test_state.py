"""A call's next move, for every state and every kind of tool."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import get_args

import pytest

from signoff.core import results, state
from signoff.core.state import Declaration, InDoubt
from signoff.events import RequestClosed, RequestOpened
from signoff.gate import moves
from signoff.gate.next_move import needs_tool, next_move

EVENT = {"run": "r", "seq": 1, "at": datetime.now(UTC), "agent": "a", "path": ["a"], "request": "q"}
OPENED = RequestOpened(**EVENT, kind="approval", key="k", tool="t", arguments={}, summary="")
DENIED = RequestClosed(**EVENT, decision="denied", by="lisi")
EXPIRED = RequestClosed(**EVENT, decision="expired")
RETURNED = state.Returned(results.returned("Paid."))
DECLINED = state.Declined(results.tool_error("No.", False), "No.")
LOST = InDoubt("Lost.", "write", 1)

TOOLS = [None, *(Declaration(effect, retries=1) for effect in get_args(state.Effect))]

# The columns: no such tool, read, idempotent, write, sub-agent. One word stands for all five.
TABLE = [
    (state.Done(), "Return"),
    (state.Waiting(OPENED), "Wait"),
    (state.Delegating(), "Delegate"),
    (state.Refused(DENIED), "denied"),
    (state.Refused(EXPIRED), "denied"),
    (state.DeniedBefore(DENIED), "denied"),
    (state.LeftUnknown("Lost.", DENIED), "unknown"),
    (state.Supplied("Paid."), "ok"),
    (state.Ready(), "Reject Check Check Check Check"),
    (state.Guarded(), "Reject Assess Assess Assess Assess"),
    (state.Duplicate("invoice:7", "r:1.1", "r", "done"), "blocked"),
    (state.Checked("not_needed"), "Reject Start Start Start Delegate"),
    (state.Checked("given"), "Reject Start Start Start Delegate"),
    (state.Checked("needed"), "Reject AskApproval AskApproval AskApproval AskApproval"),
    (state.Checked("stale"), "Reject AskApproval AskApproval AskApproval AskApproval"),
    (state.Attempted(RETURNED, "write"), "Record"),
    (state.Attempted(RETURNED, "write", "Lost."), "Record"),
    (state.Attempted(state.Question("Why?"), "idempotent"), "AskUser"),
    (state.Attempted(state.Crashed("Raised."), "read"), "NoteDoubt"),
    (state.Attempted(state.Crashed("Raised."), "write"), "NoteDoubt"),
    (state.Attempted(DECLINED, "write"), "error"),
    (state.Attempted(DECLINED, "read", "Lost."), "error"),
    (state.Attempted(DECLINED, "idempotent", "Lost."), "NoteDoubt"),
    (state.Attempted(DECLINED, "write", "Lost."), "NoteDoubt"),
    (InDoubt("Lost.", "read", 1), "error Repeat Repeat error error"),
    (InDoubt("Lost.", "read", 2), "error"),
    (InDoubt("Lost.", "read", 1, just_failed=True), "error BackOff BackOff error error"),
    (InDoubt("Lost.", "read", 1, changed=True), "error"),
    (InDoubt("Lost.", "idempotent", 1), "AskOutcome Repeat Repeat AskOutcome AskOutcome"),
    (InDoubt("Lost.", "idempotent", 2), "AskOutcome"),
    (InDoubt("Lost.", "idempotent", 2, True), "AskOutcome Repeat Repeat Repeat AskOutcome"),
    (InDoubt("Lost.", "idempotent", 1, changed=True), "AskOutcome"),
    (
        InDoubt("Lost.", "idempotent", 1, just_failed=True),
        "AskOutcome BackOff BackOff AskOutcome AskOutcome",
    ),
    (InDoubt("Lost.", "idempotent", 2, just_failed=True), "AskOutcome"),
    (InDoubt("Lost.", "write", 1), "AskOutcome"),
    (InDoubt("Lost.", "write", 1, just_failed=True), "AskOutcome"),
    (InDoubt("Lost.", "write", 1, True), "AskOutcome Repeat Repeat Repeat AskOutcome"),
    (InDoubt("Lost.", "write", 1, True, changed=True), "AskOutcome"),
    (state.Attempted(state.Deferred(60), "write"), "Park"),
    (state.Parked(1e9), "AwaitResult"),
    (InDoubt("Late.", "read", 1, outstanding="job"), "error"),
    (InDoubt("Late.", "idempotent", 1, outstanding="job"), "AskOutcome"),
    (
        InDoubt("Slow.", "idempotent", 1, outstanding="body"),
        "AskOutcome Repeat Repeat AskOutcome AskOutcome",
    ),
    (state.Reconciled(LOST, RETURNED), "ok"),
    (state.Reconciled(LOST, state.Deferred(60)), "Park"),
    (state.Reconciled(LOST, state.Crashed("Cannot tell.")), "AskOutcome"),
    (state.Reconciled(LOST, DECLINED), "error Restart Restart Restart Restart"),
    (state.Reconciled(replace(LOST, tries=2), DECLINED), "error"),
    (state.Reconciled(replace(LOST, outstanding="body"), DECLINED), "AskOutcome"),
    (state.Reconciled(replace(LOST, outstanding="job"), DECLINED), "AskOutcome"),
]

# What a tool's further declarations change. The columns: idempotent, write.
EFFECTS = [
    ({"once": True}, state.Guarded(), "Claim Claim"),
    ({"once": True}, state.Guarded(claimed=True), "Assess Assess"),
    ({"reconciles": True}, LOST, "Reconcile Reconcile"),
    ({"reconciles": True}, replace(LOST, just_failed=True), "BackOff BackOff"),
    ({"reconciles": True}, replace(LOST, rerun_approved=True), "Repeat Repeat"),
    ({"reconciles": True}, replace(LOST, changed=True), "AskOutcome AskOutcome"),
    ({"reconciles": True}, InDoubt("Lost.", "idempotent", 1), "Repeat Reconcile"),
    ({"reconciles": True}, InDoubt("Lost.", "idempotent", 2), "Reconcile Reconcile"),
    (
        {"reconciles": True},
        InDoubt("Late.", "idempotent", 1, outstanding="job"),
        "Reconcile Reconcile",
    ),
    ({"reconciles": True}, InDoubt("Lost.", "read", 2), "error error"),
]


def moves_with(declared, call):
    tools = [Declaration(effect, retries=1, **declared) for effect in ("idempotent", "write")]
    return [next_move(call, tool) for tool in tools]


def word(move):
    """A move's name or, if it finishes the call, the status that it gives."""
    return move.result.status if isinstance(move, moves.Finish) else type(move).__name__


@pytest.mark.parametrize(("call", "expected"), TABLE)
def test_the_next_move(call, expected):
    words = expected.split() if " " in expected else [expected] * len(TOOLS)
    assert [word(next_move(call, tool)) for tool in TOOLS] == words


@pytest.mark.parametrize(("declared", "call", "expected"), EFFECTS)
def test_the_next_move_of_a_tool_that_declares_more(declared, call, expected):
    assert [word(move) for move in moves_with(declared, call)] == expected.split()


def test_the_table_has_every_state_and_every_move():
    assert {type(call) for call, _ in TABLE} == set(get_args(state.CallState))
    made = {type(next_move(call, tool)) for call, _ in TABLE for tool in TOOLS}
    made |= {type(move) for declared, call, _ in EFFECTS for move in moves_with(declared, call)}
    assert made == set(get_args(moves.Move))


def test_a_state_that_needs_no_tool_moves_the_same_with_any():
    for call in (call for call, _ in TABLE if not needs_tool(call)):
        assert all(next_move(call, tool) == next_move(call, None) for tool in TOOLS)


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        (None, ["read", "idempotent", "write"]),
        ("read", ["read", "idempotent", "write"]),
        ("idempotent", ["idempotent", "idempotent", "write"]),
        ("write", ["write", "write", "write"]),
    ],
)
def test_a_deploy_cannot_make_an_earlier_start_safer(earlier, expected):
    assert [state.riskiest(earlier, now) for now in ("read", "idempotent", "write")] == expected
