"""What holds for any rules file and any call."""

import json
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signoff.core import policy
from signoff.core.clearance import Allow, Around, Ask, CallFacts, clearance, fate
from signoff.core.names import loose_forms
from signoff.core.rules import Subject, file
from signoff.core.state import Declaration, InDoubt
from signoff.events import Escalation, Need, RequestOpened, RuleNeed

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
one_of = st.sampled_from

SHARED = {
    "tool": one_of(["pay", "p*", ["pay", "read"], "read"]),
    "agent": one_of(["desk", "clerk", "other"]),
    "when": one_of(["amount > 100", "amount <= 500", "ctx.user != 'guest'", "missing > 1"]),
}
GROUPS = one_of([["finance"], ["finance", "cfo"]])
LIMIT = {"window": one_of(["day", "run"]), "max": one_of([0, 600, 5000])}


def tables(then):
    more = SHARED | ({"groups": GROUPS} if then == "ask" else {})
    rule = st.fixed_dictionaries({"then": st.just(then)}, optional=more)
    if then == "allow":
        return rule
    counting = [
        {"first_time": one_of(["iban", "missing"])},
        LIMIT,
        LIMIT | {"sum": st.just("amount")},
    ]
    fixed = ({"then": st.just(then)} | each for each in counting)
    return st.one_of(rule, *(st.fixed_dictionaries(each, optional=more) for each in fixed))


STRICT = tables("ask") | tables("block")
FILES = st.lists(tables("allow") | tables("allow") | STRICT, max_size=5)
CALLS = st.builds(
    Subject,
    tool=one_of(["pay", "read"]),
    writes=st.booleans(),
    path=one_of([["desk"], ["desk", "clerk"]]),
    arguments=st.fixed_dictionaries({"amount": one_of([-5, 50, 300, 900]), "iban": st.just("X")}),
    user=one_of(["ann", "guest", None]),
    kind=st.just(Declaration("write").arguments),
    groups=st.just(()),
    values=st.just({}),
    at=st.just(0),
)


def request(**fields):
    event = {"run": "r", "seq": 1, "at": datetime.now(UTC), "agent": "a", "path": ["a"]}
    about = {"request": "q", "kind": "approval", "key": "k", "tool": "pay", "summary": ""}
    return RequestOpened(**event, **about, arguments={}, user="ann", **fields)


FACTS = st.builds(
    lambda effect, state, wants, waivable: CallFacts(
        Declaration(effect, retries=3), wants_approval=wants, waivable=waivable, **state
    ),
    one_of(["write", "idempotent", "read"]),
    one_of(
        [
            {},
            {"last_denied": "r:1.1"},
            {"started": True},
            {"doubt": InDoubt("Lost.", "idempotent", 1)},
            {"signers": ["fay"], "approved": request(signers=["fay"])},
            {"signers": ["fay"], "approved": request(signers=["fay"], reasons=["0", "1"])},
        ]
    ),
    st.booleans(),
    st.booleans(),
)


def verdict(named, call, facts, used):
    text = "".join(
        f"[[{'limit' if 'max' in table else 'rule'}]]\nname = '{name}'\n"
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in named
    )
    rules = file.parse(text)
    totals = dict.fromkeys(rules.shares(call, str), Decimal(used))
    return clearance(
        facts, Around(rulings=rules.rulings(call, totals), groups={"fay": ["finance"]})
    )


@seeded
@given(FILES, CALLS, FACTS, one_of([0, 500]), st.randoms(use_true_random=False))
def test_the_order_of_rules_never_matters(tables, call, facts, used, random):
    named = list(enumerate(tables))
    shuffled = random.sample(named, len(named))
    assert verdict(shuffled, call, facts, used) == verdict(named, call, facts, used)


def test_adding_an_ask_or_a_block_never_lets_more_run():
    moves, strictness = Counter(), ["allow", "ask", "block"].index

    @seeded
    @given(FILES, STRICT, CALLS, FACTS, one_of([0, 500]))
    def check(tables, added, call, facts, used):
        before = verdict(enumerate(tables), call, facts, used)
        after = verdict(enumerate([*tables, added]), call, facts, used)
        assert isinstance(before, Allow) or not isinstance(after, Allow)
        assert strictness(fate(after)) >= strictness(fate(before))
        if isinstance(before, Ask) and isinstance(after, Ask):  # Nor fewer people sign.
            assert after.own == before.own and all(r in after.rulings for r in before.rulings)
        moves[fate(before), fate(after)] += 1

    check()
    assert min(moves["allow", "ask"], moves["allow", "block"], moves["ask", "block"]) > 0


PEOPLE = {"fay": ["finance"], "finn": ["finance"], "cleo": ["cfo"], "bo": ["finance", "cfo"]}
FINANCE, CFO = RuleNeed(name="f", groups=["finance"]), RuleNeed(name="c", groups=["cfo"])
BOTH, ANY = RuleNeed(name="b", groups=["finance", "cfo"]), RuleNeed(name="any")
BOSS = Escalation(to=Need(names=["boss"]), at=datetime.now(UTC), reached=True)
USER = {"approvers": ["ann"], "for_user": True}


@pytest.mark.parametrize(
    ("fields", "enough", "too_few"),
    [
        ({"rules": [FINANCE, CFO]}, ["bo", "fay cleo"], ["fay finn", "cleo", "ann"]),
        ({"rules": [BOTH, FINANCE]}, ["fay cleo", "bo fay", "bo cleo"], ["bo", "fay finn"]),
        ({"rules": [CFO], "approvers": ["lee"]}, ["lee cleo"], ["lee", "cleo", "cleo bo"]),
        ({"rules": [ANY], **USER}, ["ann lee"], ["ann", "lee fay"]),
        ({"rules": [CFO], **USER}, ["ann cleo"], ["ann lee", "cleo"]),
        ({"rules": [ANY], "needs": [Need(names=["lee"], requester=True)]}, ["lee"], ["ann"]),
        ({"rules": [FINANCE], "edited_by": "fay"}, ["fay finn", "fay lee"], ["fay", "lee al"]),
        ({"rules": [CFO], "approvers": ["bo"], "edited_by": "bo"}, ["bo cleo"], ["bo", "bo lee"]),
        ({"rules": [FINANCE, CFO], "edited_by": "bo"}, ["bo fay", "fay cleo"], ["bo"]),
        ({"rules": [CFO], "approvers": ["lee"], "escalation": BOSS}, ["boss cleo"], ["boss lee"]),
    ],
)
def test_one_request_satisfies_every_rule_and_the_tool(fields, enough, too_few):
    def missing(names):
        signers = {name: PEOPLE.get(name, ()) for name in names.split()}
        return policy.signed_by(request(**fields), signers).missing

    assert not any(map(missing, enough))
    assert all(map(missing, too_few))


@pytest.mark.parametrize(
    ("window", "now", "since"),
    [
        ("day", "2026-10-25T23:30+01:00", "2026-10-25T00:00+02:00"),  # It has 25 hours.
        ("week", "2027-01-03T23:59+01:00", "2026-12-28T00:00+01:00"),
        ("month", "2026-10-31T23:30+00:00", "2026-11-01T00:00+01:00"),
        ("24h", "2026-10-25T23:30+01:00", "2026-10-25T00:30+02:00"),
    ],
)
def test_a_window_begins_by_the_files_timezone(window, now, since):
    text = f"timezone = 'Europe/Berlin'\n[[limit]]\nname = 'n'\nmax = 1\nwindow = '{window}'"
    [limit], now, since = file.parse(text).limits, *map(datetime.fromisoformat, (now, since))
    assert limit.since(now.timestamp()) == since.timestamp()


@seeded
@given(st.text(st.characters(max_codepoint=127)))
def test_the_short_way_to_an_ascii_names_forms_gives_the_same(name):
    assert loose_forms(name) == loose_forms(f"{name}\u2011")
