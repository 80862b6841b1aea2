"""Who has a place on a request, and whether its signatures fill every place. All of it is pure."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Self

from signoff.events import Need, RequestOpened, RuleNeed

Groups = Mapping[str, Collection[str]]
"""People's names, and the groups that each is in now."""

Place = Need | None
"""One signature. None is a place for anyone."""


@dataclass(frozen=True)
class Policy:
    """A reading of a tool's `approvers`, and what rules add, in the fields of `RequestOpened`."""

    approvers: list[str] | None = None
    for_user: bool = False
    needs: list[Need] | None = None
    rules: list[RuleNeed] = field(default_factory=list)
    own_approvers: bool = True

    @classmethod
    def of(cls, opened: RequestOpened) -> Self:
        return cls(**{each.name: getattr(opened, each.name) for each in fields(cls)})

    @classmethod
    def of_rules(cls, rules: list[RuleNeed]) -> Self:
        """For rules that all name groups. `needs` has the first, for readers that know no more."""
        needs = [Need(groups=[group]) for group in rules[0].groups]
        return cls([], needs=needs, rules=rules, own_approvers=False)

    @classmethod
    def needing(cls, needs: list[Need], user: str | None) -> Self:
        match needs:
            case [Need(names=names, groups=[], requester=False, count=1)]:
                return cls(names)
            case [Need(names=[], groups=[], requester=True)]:
                return cls([user] if user else None, for_user=True)
        # No names, and not None: a reader that knows nothing of `needs` must not see "anyone".
        return cls([], needs=needs)

    def for_an_outcome(self) -> "Policy":
        """A user can confirm a call, but is not the one to say what became of it."""
        return Policy(rules=self.rules) if self.for_user else self

    def with_rules(self, rules: list[RuleNeed]) -> "Policy":
        return replace(self, rules=rules)

    def on(self, opened: RequestOpened) -> RequestOpened:
        return opened.model_copy(update=vars(self))


@dataclass(frozen=True)
class Obstacle:
    """Why nobody can approve a request.

    Attributes:
        needs: The parts that have too few people. With none, no other approver is known.
        aside: Those who would have a place, had they not asked for it.
    """

    needs: list[Need]
    aside: list[str]

    def __str__(self) -> str:
        aside = "".join(f" {name} asked for it, and so does not count." for name in self.aside)
        if not self.needs:
            return f"No other approver is known who could approve this.{aside}"
        short = " and ".join(map(str, self.needs))
        return f"There are too few people to approve this: it needs {short}.{aside}"


@dataclass(frozen=True)
class Missing:
    """Whose signatures a request waits for. They can be more than it needs, if any will do."""

    places: list[Place]
    stand_ins: list[Need]


def declared(opened: RequestOpened) -> list[Place]:
    """The places of the tool's own policy."""
    if opened.needs:
        return [need for need in opened.needs for _ in range(need.count)]
    if opened.approvers is None:
        return [None]
    return [Need(requester=True) if opened.for_user else Need(names=opened.approvers)]


def places(opened: RequestOpened) -> list[Place]:
    """The tool's own. With two or more, neither a user nor an editor decides alone."""
    beyond_its_user = opened.near_name or not all(rule.groups for rule in opened.rules)
    match declared(opened):
        case [Need(names=[], groups=[], requester=True) as user]:
            return [user, None] if beyond_its_user else [user]
        case [Need() as place] if opened.edited_by and not _of_rules(opened):
            return [place, place]
        case [Need() as place] if beyond_its_user:
            return [place.model_copy(update={"requester": False})]
        case as_declared:
            return as_declared


def demands(opened: RequestOpened) -> list[list[Place]]:
    """Each list must be filled by different people. One person can have a place in every list."""
    found = [places(opened), *_of_rules(opened)]
    if opened.edited_by and len(found) > 1 and max(map(len, found)) == 1:
        named = [place for [place] in found if place]
        names = sorted({name for place in named for name in place.names})
        groups = sorted({group for place in named for group in place.groups})
        either = Need(names=names, groups=groups, requester=any(p.requester for p in named))
        found.append([None if [None] in found else either] * 2)
    return found


def parts(opened: RequestOpened) -> list[Place]:
    """All places and, once the request has escalated, those who may stand in."""
    every = [place for each in [places(opened), *_of_rules(opened)] for place in each]
    return [*(place for place, _ in groupby(every)), *_stand_ins(opened)]


def open_to(opened: RequestOpened) -> str:
    """In words."""
    listed = [
        name
        for part in parts(opened)
        for name in (part.listed(opened.user or "the requester") if part else ["anyone"])
    ]
    return ", ".join(dict.fromkeys(listed)) or "nobody"


def is_named(opened: RequestOpened, name: str, groups: Collection[str]) -> bool:
    """Whether the policy takes in this person. That is enough to deny, even for the requester."""
    return any(_includes(part, opened, name, groups) for part in parts(opened))


def may_sign(opened: RequestOpened, name: str, groups: Collection[str]) -> bool:
    return any(_counts(part, opened, name, groups) for part in parts(opened))


def asks_its_user(opened: RequestOpened, name: str) -> bool:
    """Whether this is the run's own user, and the request has a place for them as such."""
    return name == opened.user and any(part and part.requester for part in parts(opened))


def is_requester(opened: RequestOpened, name: str) -> bool:
    return opened.user is not None and folded(name) == folded(opened.user)


def asked_for_the_undo(opened: RequestOpened, name: str) -> bool:
    return opened.undo_by is not None and folded(name) == folded(opened.undo_by)


def has_signed(opened: RequestOpened, name: str) -> bool:
    return folded(name) in map(folded, opened.signers)


def shortfall(opened: RequestOpened, signers: Groups) -> int:
    """How many places stay empty, however these people are seated. At 0 the policy is met."""
    return sum(_empty(each, opened, signers, not n) for n, each in enumerate(demands(opened)))


def answers(approved: RequestOpened, groups: Sequence[str], signers: Groups) -> bool:
    """Whether an approval satisfies a rule that asks these groups, or with none an approver."""
    if any(sorted(rule.groups) == sorted(groups) for rule in approved.rules):
        return True
    if groups:
        return not _empty([Need(groups=[group]) for group in groups], approved, signers)
    asked = approved.model_copy(update={"rules": [RuleNeed(name="")], "edited_by": None})
    return approved.own_approvers and not shortfall(asked, signers)


def signed_by(opened: RequestOpened, signers: Groups) -> RequestOpened:
    """The request with these signatures, less those of people who have no place on it any more."""
    kept = {name: groups for name, groups in signers.items() if may_sign(opened, name, groups)}
    count = _wanted(opened, kept)[0]
    words = _in_words(opened, kept, count) if count else None
    ahead = {name: id for name, id in opened.signed_ahead.items() if name in kept}
    counted = {"signers": list(kept), "missing": count, "waits_for": words}
    return opened.model_copy(update=counted | {"signed_ahead": ahead})


def to_approve_again(met: RequestOpened) -> RequestOpened:
    """A change of policy or groups can make old signatures enough, but only a person approves."""
    return met.model_copy(update={"waits_for": "one of its signers to approve it again"})


def needed(opened: RequestOpened) -> int:
    """How many signatures it takes in all."""
    return _wanted(opened, {})[0]


def of_use(opened: RequestOpened, signers: Groups) -> list[Place]:
    """The parts in which one more person would fill a place, if need be by moving a signer."""
    if not (signers and shortfall(opened, signers)):
        return parts(opened)
    useful = (_useful(each, opened, signers, not n) for n, each in enumerate(demands(opened)))
    return [*(place for each in useful for place in each), *_useful_stand_ins(opened, signers)]


def waits_for(opened: RequestOpened, signers: Groups, name: str, groups: Collection[str]) -> bool:
    """Whether this person's signature would bring it nearer to being approved."""
    if has_signed(opened, name) and shortfall(opened, signers):
        return False
    return any(_counts(part, opened, name, groups) for part in of_use(opened, signers))


def missing(opened: RequestOpened, signers: Groups) -> Missing | None:
    """None if its approvers say it all."""
    count, needs = _wanted(opened, signers)
    stand_ins = _useful_stand_ins(opened, signers)
    if not opened.needs and not stand_ins and [*map(len, demands(opened))] == [1]:
        return None
    anyone = [None] if None in places(opened) and len(needs) < count else []
    return Missing([*needs, *anyone], stand_ins)


def obstacle(opened: RequestOpened, members: Groups) -> Obstacle | None:
    """Why the request cannot be approved today, if so. `members` are those of its groups."""
    everyone = _everyone(opened, members)
    if not (short := _wanted(opened, everyone, only_named=True)[1]):
        return None
    aside = [
        name
        for name, groups in everyone.items()
        if is_named(opened, name, groups) and not may_sign(opened, name, groups)
    ]
    return Obstacle(short, aside)


def left_to_its_asker(opened: RequestOpened, approvers: Collection[str]) -> Obstacle | None:
    """For an undo that is open to any approver, if its asker is the only one of these."""
    asker = [name for name in approvers if asked_for_the_undo(opened, name)]
    others = any(_counts(None, opened, name, ()) for name in approvers)
    return Obstacle([], asker[:1]) if asker and not others and None in places(opened) else None


def has_another_signer(opened: RequestOpened, editor: str, members: Groups) -> bool:
    return None in demands(opened)[-1] or any(
        folded(name) != folded(editor)
        and any(_counts(part, opened, name, groups) for part in parts(opened) if part)
        for name, groups in _everyone(opened, members).items()
    )


def an_edit_needs_another(opened: RequestOpened) -> bool:
    return max(map(len, demands(opened.model_copy(update={"edited_by": "anyone"})))) > 1


def lasting_obstacle(opened: RequestOpened) -> Obstacle | None:
    """One that stays after the request escalates, and after its groups have filled."""
    if escalation := opened.escalation:
        reached = escalation.model_copy(update={"reached": True})
        opened = opened.model_copy(update={"escalation": reached})
    groups = groups_in(opened)
    # No name holds a line break, so these are nobody that the policy names.
    hired = {f"hired\n{number}": groups for number in range(max(map(len, demands(opened))))}
    return obstacle(opened, hired)


def groups_in(opened: RequestOpened) -> set[str]:
    return {group for part in parts(opened) if part for group in part.groups}


def folded(name: str) -> str:
    """Two spellings of a name must not pass for two people."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _everyone(opened: RequestOpened, members: Groups) -> Groups:
    named = [name for part in parts(opened) if part for name in part.names]
    return {name: () for name in [*named, opened.user] if name} | dict(members)


def _includes(place: Place, opened: RequestOpened, name: str, groups: Collection[str]) -> bool:
    if place is None or name in place.names or (place.requester and name == opened.user):
        return True
    return any(group in groups for group in place.groups)


def _counts(place: Place, opened: RequestOpened, name: str, groups: Collection[str]) -> bool:
    if asked_for_the_undo(opened, name):
        return False
    if is_requester(opened, name):
        return place is not None and place.requester and name == opened.user
    return _includes(place, opened, name, groups)


def _of_rules(opened: RequestOpened) -> list[list[Place]]:
    lists = dict.fromkeys(tuple(rule.groups) for rule in opened.rules if rule.groups)
    return [[Need(groups=[group]) for group in groups] for groups in lists]


def _stand_ins(opened: RequestOpened) -> list[Need]:
    return [opened.escalation.to] if opened.escalation and opened.escalation.reached else []


def _empty(
    wanted: Sequence[Place], opened: RequestOpened, signers: Groups, own: bool = False
) -> int:
    """A maximum matching. Seating people as they come could waste the CFO on finance's place.

    An escalation is in the tool's code, so its stand-ins fill only the tool's `own` places.
    """
    stand_in = _stand_ins(opened) if own else []
    fit = [
        {
            folded(name)
            for name, groups in signers.items()
            if any(_counts(each, opened, name, groups) for each in [place, *stand_in])
        }
        for place in wanted
    ]
    seats: dict[str, int] = {}

    def fill(place: int, tried: set[str]) -> bool:
        for person in fit[place]:
            if person not in tried:
                tried.add(person)
                if person not in seats or fill(seats[person], tried):
                    seats[person] = place
                    return True
        return False

    return sum(not fill(place, set()) for place in range(len(wanted)))


def _wanted(
    opened: RequestOpened, signers: Groups, only_named: bool = False
) -> tuple[int, list[Need]]:
    """How many signatures are missing, and the parts for which one more person would be of use.

    It counts one for each part that is named differently, though one person may be in two groups.
    """
    most, found = 0, Counter[str]()
    wanted: dict[str, Need] = {}
    for number, each in enumerate(demands(opened)):
        if (only_named and None in each) or not (
            empty := _empty(each, opened, signers, not number)
        ):
            continue
        most, useful = max(most, empty), [*filter(None, _useful(each, opened, signers, not number))]
        for place in useful:
            wanted.setdefault(place.who, place)
        found |= Counter(place.who for place in useful[:empty])
    return max(most, found.total()), list(wanted.values())


def _useful(demand: list[Place], opened: RequestOpened, signers: Groups, own: bool) -> list[Place]:
    """Those of its places that some best seating of the signers leaves empty."""
    empty, found = _empty(demand, opened, signers, own), []
    for place, _ in groupby(demand):
        others = list(demand)
        others.remove(place)
        if _empty(others, opened, signers, own) < empty:
            found.append(place)
    return found


def _useful_stand_ins(opened: RequestOpened, signers: Groups) -> list[Need]:
    return _stand_ins(opened) if _empty(places(opened), opened, signers, own=True) else []


def _in_words(opened: RequestOpened, signers: Groups, count: int) -> str | None:
    if (whose := missing(opened, signers)) is None:
        return None
    wanted = [place.who if place else "an approver" for place in whose.places]
    signatures = f"{count} {'more ' if signers else ''}signature{'s' if count > 1 else ''}"
    who = (" and " if count >= len(wanted) else " or ").join(wanted)
    stand_ins = "".join(f"; {each.who} may stand in" for each in whose.stand_ins)
    return f"{signatures} from {who}{stand_ins}"
