"""The one rule of access. The page, the API, Slack and the command line all ask `may`."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Literal

from signoff.core import policy
from signoff.define.person import Person
from signoff.store.db.tables import PauseRow, RequestRow, RunRow, SessionRow, StandingRow
from signoff.store.db.transaction import Db
from signoff.store.people import inboxes, people

Action = Literal["read", "audit", "steer", "cancel", "complete", "release", "undo", "decide", "end"]
"""To steer a run or a session is to add to it or continue it. To complete a run is to give its
pending calls their results, and to release it is to free their names. Only a request can be
decided, and only a standing approval or a pause ended."""
Control = Literal["read", "try", "set", "pause"]
"""What is done to a tenant's rules. To read them is also to read its limits and its pauses."""
Thing = RunRow | SessionRow | RequestRow | StandingRow | PauseRow


def may(db: Db, person: Person, action: Action, thing: Thing) -> bool:
    """Whether `person` may do this. Their groups are read from the store, and not from `person`."""
    if thing.tenant != (person.tenant or ""):
        return False
    if isinstance(thing, StandingRow | PauseRow):
        is_own = thing.by == person.name
        confirmed_it = is_own and isinstance(thing, StandingRow) and thing.user == person.name
        reads = confirmed_it or may_control(person, "read")
        ends = reads and (person.admin or (is_own and not only_reads(person)))
        return {"read": reads, "end": ends}.get(action, False)
    user = thing.opened.user if isinstance(thing, RequestRow) else thing.user
    match action, thing:
        case "decide", RequestRow():
            return bool(decidable(db, person, [thing]))
        case "cancel", RunRow():
            return person.name in (user, thing.undo_by)
        case "steer", _:
            return user == person.name
        case "audit", RunRow():  # It has the text of exceptions, which is not for a run's user.
            return reads_all(person) and user != person.name
        case "complete", RunRow():
            return person.service
        case "undo", RunRow():  # Being its user is not enough, since a reversal skips the guard.
            return _reads_as_an_approver(db, person, thing)
        case "read", RunRow() if thing.undo_by == person.name:
            return True
        case "read", RequestRow() if thing.opened.undo_by == person.name:
            return True
        case "release", RunRow():  # It lets the action happen again, as a rerun does.
            placed = _reads_as_an_approver(db, person, thing) or not _requests(db, thing)
            return person.approver and user != person.name and placed
        case "read", _ if user == person.name or reads_all(person):
            return True
        case "read", RequestRow():
            return _has_a_place(person, people.groups_for(db, thing, person.name), thing)
        case "read", RunRow():
            return any(may(db, person, "read", each) for each in _requests(db, thing))
    return False


def may_control(person: Person, control: Control) -> bool:
    """Whoever approves calls can stop them all, but cannot change which ones need approving."""
    match control:
        case "read":
            return person.approver or person.auditor or person.admin
        case "try":  # Its answers tell of every call's arguments.
            return person.auditor or person.admin
        case "set":
            return person.admin
        case "pause":
            return person.approver or person.admin


def reads_all(person: Person) -> bool:
    """Whether they may read all that is in their tenant."""
    return person.auditor


def only_reads(person: Person) -> bool:
    return person.auditor and not person.approver


def deciders(db: Db, request: RequestRow) -> list[Person]:
    """The people in the store who may decide this request now. They are the ones to notify."""
    everyone = (in_their_role(person, request) for person in people.listed(db, request.tenant))
    signers = inboxes.signers_of(db, [request])[request.id]
    return [each for each in everyone if _is_awaited(each, each.groups or (), request, signers)]


def in_their_role(person: Person, request: RequestRow) -> Person:
    """Someone from the store is an approver by their flag, or of a request that names them.

    A place for anyone names nobody: customers are in the store too, with their addresses.
    """
    named = any(
        person.name in part.names or set(part.groups).intersection(person.groups or ())
        for part in policy.parts(request.opened)
        if part
    )
    return replace(person, approver=person.approver or named)


def decidable(db: Db, person: Person, found: Iterable[RequestRow]) -> list[RequestRow]:
    """Those that wait for this person, in the same few queries however many they are.

    In an operator's list, each request is judged for the person of this name in its own tenant.
    """
    rows, groups = [row for row in found if row.is_open], _groups(db, person)
    signers = inboxes.signers_of(db, rows)
    return [row for row in rows if _is_awaited(person, groups(row.tenant), row, signers[row.id])]


def deniable(db: Db, person: Person, found: Iterable[RequestRow]) -> list[RequestRow]:
    """Also those that this person has signed, or on which another has filled their place."""
    groups = _groups(db, person)
    return [row for row in found if _may_deny(person, groups(row.tenant), row)]


def _groups(db: Db, person: Person) -> Callable[[str], set[str]]:
    return cache(lambda tenant: people.groups_of(db, tenant, person.name))


def _requests(db: Db, run: RunRow) -> list[RequestRow]:
    return db.all(RequestRow, {RequestRow.run: run.id})


def _reads_as_an_approver(db: Db, person: Person, run: RunRow) -> bool:
    """Or an approver who also audits could act on every run, which neither role can."""
    return person.approver and may(db, replace(person, auditor=False), "read", run)


def _is_awaited(
    person: Person, groups: Collection[str], request: RequestRow, signers: policy.Groups
) -> bool:
    has_a_say = _may_deny(person, groups, request)
    return has_a_say and policy.waits_for(request.opened, signers, person.name, groups)


def _may_deny(person: Person, groups: Collection[str], request: RequestRow) -> bool:
    return request.is_open and not only_reads(person) and _has_a_place(person, groups, request)


def _has_a_place(person: Person, groups: Collection[str], request: RequestRow) -> bool:
    opened, name = request.opened, person.name
    trusted = person.approver or policy.asks_its_user(opened, name)
    return trusted and policy.may_sign(opened, name, groups)
