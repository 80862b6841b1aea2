"""Whether signatures satisfy a policy: tables, then seeded properties against brute force."""

import itertools
import random
from datetime import UTC, datetime

import pytest

from signoff import REQUESTER, AllOf, Approval, Escalate, Group
from signoff.core import policy
from signoff.core.policy import Policy
from signoff.define.approval import needs_of
from signoff.events import Escalation, RequestOpened

FINANCE, CFO, DIRECTORS = Group("finance"), Group("cfo"), Group("directors")
STAFF = {
    "fay": {"finance"},
    "finn": {"finance"},
    "Fay": {"finance"},
    "cleo": {"cfo"},
    "both": {"finance", "cfo"},
    "dora": {"directors"},
    "dan": {"directors"},
    "ann": {"finance", "cfo", "directors"},  # The requester.
    "zed": set(),
}


def request(approvers, to=None, reached=True, **fields):
    escalation = to and Escalation(to=needs_of(to)[0], at=datetime.now(UTC), reached=reached)
    read = Policy.needing(needs_of(approvers), "ann")
    return RequestOpened.model_construct(user="ann", escalation=escalation, **vars(read), **fields)


def signed(opened, names):
    return policy.signed_by(opened, {name: STAFF[name] for name in names.split()})


@pytest.mark.parametrize(
    ("opened", "signers", "waits_for"),
    [
        (request(FINANCE), "", "1 signature from group finance"),
        (request(FINANCE), "fay", None),
        (request(FINANCE), "ann zed", "1 signature from group finance"),
        (request(FINANCE, undo_by="FAY"), "fay", "1 signature from group finance"),
        (request(Group("finance", 2)), "fay Fay", "1 more signature from group finance"),
        (request(Group("finance", 2)), "fay finn", None),
        (request(AllOf(FINANCE, CFO)), "", "2 signatures from group finance and group cfo"),
        (request(AllOf(FINANCE, CFO)), "fay finn", "1 more signature from group cfo"),
        (request(AllOf(FINANCE, CFO)), "both", "1 more signature from group finance or group cfo"),
        (request(AllOf(FINANCE, CFO)), "both fay", None),
        (request(AllOf(["zed", "dan"], CFO)), "cleo", "1 more signature from one of (dan, zed)"),
        (request(AllOf(REQUESTER, CFO)), "ann", "1 more signature from group cfo"),
        (request(AllOf(REQUESTER, CFO)), "cleo ann", None),
        (request(["zed", CFO]), "cleo", None),
        (request(CFO, DIRECTORS, reached=False), "dora", "1 signature from group cfo"),
        (request(AllOf(FINANCE, CFO), DIRECTORS), "dora dan", None),
        (request(["zed"], ["dan"]), "ann", "1 signature from zed; dan may stand in"),
    ],
)
def test_what_a_request_waits_for(opened, signers, waits_for):
    standing = signed(opened, signers)
    assert (standing.waits_for, standing.missing > 0) == (waits_for, waits_for is not None)


@pytest.mark.parametrize(
    ("opened", "never"),
    [
        (request([]), True),
        (request(["ann"]), True),
        (request([" ANN"]), True),
        (request(AllOf(["fay"], ["fay"])), True),
        (request(AllOf(FINANCE, ["ann"])), True),
        (request(["ann"], DIRECTORS, reached=False), False),
        (request(Group("nobody yet", 3)), False),
        (request(REQUESTER), False),
    ],
)
def test_a_policy_that_no_hiring_could_meet_is_told_from_an_empty_group(opened, never):
    assert (policy.lasting_obstacle(opened) is not None) == never


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Group(""),
        lambda: Group("finance", 0),
        lambda: Group("finance", 1.5),
        lambda: AllOf(),
        lambda: AllOf(FINANCE, None),
        lambda: Approval(approvers=[Group("finance", 2)]),
        lambda: Approval(approvers=[AllOf(FINANCE, CFO)]),
        lambda: Approval(remind=0),
        lambda: Approval(escalate=DIRECTORS),
        lambda: Escalate(after=-1, to=DIRECTORS),
        lambda: Escalate(after=1, to=[]),
        lambda: Escalate(after=1, to=AllOf(FINANCE, CFO)),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused_where_it_is_written(mistake):
    with pytest.raises((TypeError, ValueError), match=r"Give|give|AllOf|Escalate"):
        mistake()


def by_brute_force(parts, to, people):
    """The most places that any seating fills, straight from the documented rules."""

    def is_in(part, name):
        return part.name in people[name] if isinstance(part, Group) else name in part

    def fits(part, name):
        if name == "ann":
            return part is REQUESTER
        return (part is not REQUESTER and is_in(part, name)) or bool(to and is_in(to, name))

    seats = [part for part in parts for _ in range(part.count if isinstance(part, Group) else 1)]
    options = [[None, *(name for name in people if fits(part, name))] for part in seats]
    seatings = ([name for name in each if name] for each in itertools.product(*options))
    return len(seats) - max(len(each) for each in seatings if len(set(each)) == len(each))


@pytest.mark.parametrize("seed", range(4))
def test_the_matching_agrees_with_brute_force_in_any_order(seed):
    chance, groups, names = random.Random(seed), ["x", "y", "z"], ["ann", "b", "c", "d", "e"]
    ends = set()
    for _ in range(150):
        kinds = [Group(chance.choice(groups), chance.randint(1, 2)), chance.sample(names, 2)]
        parts = chance.sample(
            [*kinds, Group(chance.choice(groups)), REQUESTER], chance.randint(1, 3)
        )
        to = chance.choice([None, None, Group("z"), ["ann", "e"]])
        signers = chance.sample(names, chance.randint(0, 5))
        people = {name: set(chance.sample(groups, chance.randint(0, 3))) for name in signers}
        opened = request(AllOf(*parts), to)

        missing = policy.shortfall(opened, people)
        assert missing == by_brute_force(parts, to, people), (parts, to, people)
        backwards = dict(reversed(people.items()))
        assert policy.shortfall(request(AllOf(*parts[::-1]), to), backwards) == missing
        assert policy.signed_by(opened, people).missing == missing
        for name in people:  # One person is worth at most one signature, and never less than none.
            others = {other: held for other, held in people.items() if other != name}
            assert policy.shortfall(opened, others) - missing in (0, 1)
        ends.add(missing == 0)
    assert ends == {True, False}
