"""Whether a call may start, for each thing that can be known of it and each kind of tool."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import get_args

import pytest

from signoff.core import results, state
from signoff.core.clearance import Around, Block, CallFacts, Verdict, clearance
from signoff.core.state import Crashed, Declaration, InDoubt
from signoff.events import RequestClosed

EVENT = {"run": "r", "seq": 1, "at": datetime.now(UTC), "agent": "a", "path": ["a"], "request": "q"}
DENIED = RequestClosed(**EVENT, decision="denied", by="lisi")
DECLINED = state.Declined(results.tool_error("No.", False), "No.")
LOST = InDoubt("Lost.", "write", 1)
SIGNED = {"signers": ["lisi"]}

TOOLS = [None, *(Declaration(effect, retries=1) for effect in get_args(state.Effect))]

# What is known of a write that is not in doubt, the near names around it, and the verdict.
FIRST = [
    ({}, [], "Allow"),
    ({"wants_approval": True}, [], "Ask"),
    ({"unknown_twin": "r:1.1"}, [], "Ask"),
    ({"last_denied": "r:1.1"}, [], "Ask"),
    ({"last_denied": "r:1.1", "denied_twin": DENIED, "wants_approval": True}, [], "denied"),
    ({}, ["r:1.1"], "Ask"),
    (SIGNED, [], "Allow"),
    (SIGNED | {"unknown_twin": "r:1.1", "last_denied": "r:1.2"}, [], "Allow"),
    (SIGNED | {"stale": True}, [], "Ask"),
    (SIGNED | {"rivals_shown": ["r:1.1"]}, ["r:1.1"], "Allow"),
    (SIGNED | {"rivals_shown": ["r:1.1"]}, ["r:1.1", "r:1.2"], "Ask"),
    (SIGNED | {"refusal": results.blocked("No.")}, [], "blocked"),
    ({"wants_approval": True, "refusal": results.blocked("No.")}, ["r:1.1"], "blocked"),
]

# The columns: no such tool, read, idempotent, write, sub-agent. One word stands for all five.
AGAIN = [
    (InDoubt("Lost.", "read", 1), "error Allow Allow error error"),
    (InDoubt("Lost.", "read", 2), "error"),
    (InDoubt("Lost.", "read", 1, changed=True), "error"),
    (InDoubt("Lost.", "idempotent", 1), "AskOutcome Allow Allow AskOutcome AskOutcome"),
    (InDoubt("Lost.", "idempotent", 2), "AskOutcome"),
    (InDoubt("Lost.", "idempotent", 2, True), "AskOutcome Allow Allow Allow AskOutcome"),
    (InDoubt("Lost.", "idempotent", 1, changed=True), "AskOutcome"),
    (LOST, "AskOutcome"),
    (replace(LOST, rerun_approved=True), "AskOutcome Allow Allow Allow AskOutcome"),
    (replace(LOST, rerun_approved=True, changed=True), "AskOutcome"),
    (InDoubt("Late.", "read", 1, outstanding="job"), "error"),
    (InDoubt("Late.", "idempotent", 1, outstanding="job"), "AskOutcome"),
    (
        InDoubt("Slow.", "idempotent", 1, outstanding="body"),
        "AskOutcome Allow Allow AskOutcome AskOutcome",
    ),
    (replace(LOST, finding=Crashed("Cannot tell.")), "AskOutcome"),
    (replace(LOST, finding=DECLINED), "error Allow Allow Allow Allow"),
    (replace(LOST, finding=DECLINED, tries=2), "error"),
    (replace(LOST, finding=DECLINED, outstanding="body"), "AskOutcome"),
    (replace(LOST, finding=DECLINED, outstanding="job"), "AskOutcome"),
]


def word(call, **around):
    """A verdict's name or, if it ends the call, the status that it gives."""
    verdict = clearance(call, Around(**around))
    return verdict.result.status if isinstance(verdict, Block) else type(verdict).__name__


@pytest.mark.parametrize(("facts", "rivals", "expected"), FIRST)
def test_a_call_that_is_not_in_doubt(facts, rivals, expected):
    assert word(CallFacts(Declaration("write"), **facts), rivals=rivals) == expected


@pytest.mark.parametrize(("doubt", "expected"), AGAIN)
def test_a_call_that_has_started_and_has_no_result(doubt, expected):
    words = expected.split() if " " in expected else [expected] * len(TOOLS)
    assert [word(CallFacts(tool, doubt)) for tool in TOOLS] == words


def test_an_unanswered_message_holds_every_start_of_a_write_and_changes_nothing_else():
    calls = [CallFacts(tool, doubt) for doubt, _ in AGAIN for tool in TOOLS]
    calls += [CallFacts(tool, **facts) for facts, _, _ in FIRST for tool in TOOLS[1:]]
    for call in calls:
        is_held = word(call) == "Allow" and call.tool.effect in ("write", "idempotent")
        assert word(call, unanswered=3) == ("Hold" if is_held else word(call))
    made = {type(clearance(call, Around(unanswered=n))) for call in calls for n in (0, 3)}
    assert made == set(get_args(Verdict))


@pytest.mark.parametrize(
    ("doubt", "expected"),
    [
        (LOST, ["reconcile", "reconcile"]),
        (replace(LOST, rerun_approved=True), ["repeat", "repeat"]),
        (InDoubt("Lost.", "idempotent", 1), ["repeat", "reconcile"]),
        (InDoubt("Lost.", "idempotent", 2), ["reconcile", "reconcile"]),
        (InDoubt("Late.", "idempotent", 1, outstanding="job"), ["reconcile", "reconcile"]),
        (InDoubt("Lost.", "read", 2), [None, None]),
    ],
)
def test_reconcile_is_asked_where_a_repeat_is_not_safe(doubt, expected):
    tools = [Declaration(effect, 1, reconciles=True) for effect in ("idempotent", "write")]
    assert [state.remedy(doubt, tool) for tool in tools] == expected


@pytest.mark.parametrize(
    ("effect", "earlier_doubt", "is_believed"),
    [
        ("write", None, True),
        ("read", "Lost.", True),
        ("idempotent", "Lost.", False),
        ("write", "Lost.", False),
    ],
)
def test_nothing_happened_speaks_for_one_attempt(effect, earlier_doubt, is_believed):
    assert (state.counted(DECLINED, effect, earlier_doubt) == DECLINED) == is_believed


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
