"""Who has a place on a request, and whether its signatures fill every place. All of it is pure."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from signoff.events import Need, RequestOpened

Groups = Mapping[str, Collection[str]]
"""People's names, and the groups that each is in now."""

Place = Need | None
"""One signature. None is a place for anyone."""


@dataclass(frozen=True)
class Policy:
    """One reading of a tool's `approvers`, in the fields that `RequestOpened` gives it."""

    approvers: list[str] | None = None
    for_user: bool = False
    needs: list[Need] | None = None

    @classmethod
    def of(cls, opened: RequestOpened) -> Self:
        return cls(opened.approvers, opened.for_user, opened.needs)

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
        return Policy() if self.for_user else self

    def on(self, opened: RequestOpened) -> RequestOpened:
        return opened.model_copy(update=vars(self))


def declared(opened: RequestOpened) -> list[Place]:
    """The places of the tool's own policy."""
    if opened.needs:
        return [need for need in opened.needs for _ in range(need.count)]
    if opened.approvers is None:
        return [None]
    return [Need(requester=True) if opened.for_user else Need(names=opened.approvers)]


def places(opened: RequestOpened) -> list[Place]:
    """Those that must be filled. With two or more, neither a user nor an editor decides alone."""
    match declared(opened):
        case [Need(names=[], groups=[], requester=True) as user]:
            return [user, None] if opened.near_name else [user]
        case [Need() as place] if opened.edited_by:
            return [place, place]
        case [Need() as place] if opened.near_name:
            return [place.model_copy(update={"requester": False})]
        case as_declared:
            return as_declared


def parts(opened: RequestOpened) -> list[Place]:
    """The places and, once the request has escalated, those who may stand in."""
    escalation = opened.escalation
    stand_ins = [escalation.to] if escalation and escalation.reached else []
    return [*(place for place, _ in groupby(places(opened))), *stand_ins]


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
    return _empty(places(opened), opened, signers)


def signed_by(opened: RequestOpened, signers: Groups) -> RequestOpened:
    """The request with these signatures, less those of people who have no place on it any more."""
    kept = {name: groups for name, groups in signers.items() if may_sign(opened, name, groups)}
    missing = shortfall(opened, kept)
    waits_for = _waits_for(opened, kept, missing) if missing else None
    return opened.model_copy(
        update={"signers": list(kept), "missing": missing, "waits_for": waits_for}
    )


def obstacle(opened: RequestOpened, members: Groups) -> str | None:
    """Why the request cannot be approved today, if so. `members` are those of its groups."""
    everyone = _everyone(opened, members)
    if None in places(opened) or not (missing := shortfall(opened, everyone)):
        return None
    short = " and ".join(map(str, _wanted(opened, everyone, missing)))
    aside = "".join(
        f" {name} asked for it, and so does not count."
        for name, groups in everyone.items()
        if is_named(opened, name, groups) and not may_sign(opened, name, groups)
    )
    return f"There are too few people to approve this: it needs {short}.{aside}"


def has_another_signer(opened: RequestOpened, editor: str, members: Groups) -> bool:
    return None in places(opened) or any(
        folded(name) != folded(editor) and may_sign(opened, name, groups)
        for name, groups in _everyone(opened, members).items()
    )


def an_edit_needs_another(opened: RequestOpened) -> bool:
    return len(places(opened.model_copy(update={"edited_by": "anyone"}))) > 1


def lasting_obstacle(opened: RequestOpened) -> str | None:
    """One that stays after the request escalates, and after its groups have filled."""
    if escalation := opened.escalation:
        reached = escalation.model_copy(update={"reached": True})
        opened = opened.model_copy(update={"escalation": reached})
    groups = groups_in(opened)
    # No name holds a line break, so these are nobody that the policy names.
    hired = {f"hired\n{number}": groups for number in range(len(places(opened)))}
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


def _empty(wanted: Sequence[Place], opened: RequestOpened, signers: Groups) -> int:
    """A maximum matching. Seating people as they come could waste the CFO on finance's place."""
    escalation = opened.escalation
    stand_in = [escalation.to] if escalation and escalation.reached else []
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


def _wanted(opened: RequestOpened, signers: Groups, missing: int) -> list[Need]:
    """The parts for which one more person would bring the request nearer to its end."""
    found: list[Need] = []
    for place in places(opened):
        if place and place not in found:
            others = places(opened)
            others.remove(place)
            if _empty(others, opened, signers) < missing:
                found.append(place)
    return found


def _waits_for(opened: RequestOpened, signers: Groups, missing: int) -> str | None:
    escalation = opened.escalation
    stand_ins = f"; {escalation.to.who} may stand in" if escalation and escalation.reached else ""
    if not opened.needs and not stand_ins and len(places(opened)) == 1:
        return None
    wanted = [need.who for need in _wanted(opened, signers, missing)]
    if None in places(opened) and len(wanted) < missing:
        wanted.append("an approver")
    signatures = f"{missing} {'more ' if signers else ''}signature{'s' if missing > 1 else ''}"
    who = (" and " if missing >= len(wanted) else " or ").join(wanted)
    return f"{signatures} from {who}{stand_ins}"
