"""The one rule of access. The page, the API, Slack and the command line all ask `may`."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Literal

from signoff.core import policy
from signoff.define.person import Person
from signoff.store.db.tables import PauseRow, RequestRow, RunRow, SessionRow, StandingRow
from signoff.store.db.transaction import Db
from signoff.store.people import people

Action = Literal["read", "audit", "steer", "complete", "release", "undo", "decide", "end"]
"""To steer a run or a session is to add to it, stop it or continue it. To complete a run is to
give its pending calls their results, and to release it is to free their names.
Only a request can be decided, and only a standing approval or a pause ended."""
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
        ends = reads and (is_own or person.admin) and not person.auditor
        return {"read": reads, "end": ends}.get(action, False)
    user = thing.opened.user if isinstance(thing, RequestRow) else thing.user
    match action, thing:
        case "decide", RequestRow():
            return _may_decide(person, people.groups_for(db, thing, person.name), thing)
        case "steer", _:
            return user == person.name
        case "audit", RunRow():  # It has the text of exceptions, which is not for a run's user.
            return reads_all(person) and user != person.name
        case "complete", RunRow():
            return person.service
        case "undo", RunRow():  # Being its user is not enough, since a reversal skips the guard.
            return person.approver and not person.auditor and may(db, person, "read", thing)
        case "read", RunRow() if thing.undo_by == person.name:
            return True
        case "release", RunRow():  # It lets the action happen again, as a rerun does.
            placed = may(db, person, "read", thing) or not _requests(db, thing)
            return person.approver and not person.auditor and user != person.name and placed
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
            return person.admin and not person.auditor
        case "pause":
            return (person.approver or person.admin) and not person.auditor


def reads_all(person: Person) -> bool:
    """Whether they may read all that is in their tenant."""
    return person.auditor


def deciders(db: Db, request: RequestRow) -> list[Person]:
    """The people in the store who may decide this request now. They are the ones to notify."""
    everyone = (in_their_role(person, request) for person in people.listed(db, request.tenant))
    return [person for person in everyone if _may_decide(person, person.groups or (), request)]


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
    """Those of one inbox that `may` allows, with one query for the person's groups.

    In an operator's list, each request is judged for the person of this name in its own tenant.
    """
    groups = cache(lambda tenant: people.groups_of(db, tenant, person.name))
    return [row for row in found if _may_decide(person, groups(row.tenant), row)]


def _requests(db: Db, run: RunRow) -> list[RequestRow]:
    return db.all(RequestRow, {RequestRow.run: run.id})


def _may_decide(person: Person, groups: Collection[str], request: RequestRow) -> bool:
    """Someone who has signed can still deny, but the request no longer waits for them."""
    opened = request.opened
    waits = request.is_open and not (opened.missing and policy.has_signed(opened, person.name))
    return waits and not person.auditor and _has_a_place(person, groups, request)


def _has_a_place(person: Person, groups: Collection[str], request: RequestRow) -> bool:
    opened, name = request.opened, person.name
    trusted = person.approver or policy.asks_its_user(opened, name)
    return trusted and policy.may_sign(opened, name, groups)
