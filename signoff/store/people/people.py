"""People: their groups, and where to reach them. Here, as in all the store, no tenant is ""."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sql

from signoff.core import mailboxes, policy
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestOpened
from signoff.store.db import identity
from signoff.store.db.tables import (
    GroupTimeRow,
    InboxRow,
    MemberRow,
    PersonRow,
    RequestRow,
    StandingRow,
    TokenRow,
)
from signoff.store.db.transaction import Db, Values, within
from signoff.store.people import inboxes
from signoff.text import preview


def put(db: Db, person: Person) -> None:
    """Store a person whole, in place of all that was known of them."""
    tenant = person.tenant or ""
    if person.email is not None and not mailboxes.parse(person.email):
        message = f"{preview(person.email)!r} is no email address. Give one like ann@example.com."
        raise SignoffError("invalid_input", message)
    owner = by_slack(db, tenant, person.slack) if person.slack else None
    if owner and owner.name != person.name:
        message = f"The Slack id {person.slack} is {owner.name}'s. Take it from them first."
        raise SignoffError("invalid_input", message)
    if (was := db.find(PersonRow, _person(tenant, person.name))) and was.approver > person.approver:
        end_standing(db, tenant, person.name)
    set_groups(db, tenant, person.name, person.groups or ())
    changes: Values = {
        PersonRow.approver: person.approver,
        PersonRow.email: person.email,
        PersonRow.slack: person.slack,
    }
    db.update(PersonRow, _person(tenant, person.name), changes)


def set_groups(
    db: Db, tenant: str, name: str, groups: Collection[str], issued_at: float | None = None
) -> None:
    """Replace a person's groups, and keep the rest. It adds the person if they are new.

    Args:
        issued_at: Of the JWT that has these groups. It changes nothing if later ones are known.
    """
    if not _advance(db, tenant, name, issued_at) and issued_at is not None:
        return
    db.insert_first(PersonRow(tenant=tenant, name=name))
    db.delete(MemberRow, {MemberRow.tenant: tenant, MemberRow.name: name})
    db.insert(*(MemberRow(tenant=tenant, name=name, group=group) for group in set(groups)))
    inboxes.file_signed_by(db, tenant, name)


def remove(db: Db, tenant: str, name: str) -> bool:
    """Returns whether there was such a person."""
    if db.find(PersonRow, _person(tenant, name)) is None:
        return False
    _advance(db, tenant, name, None)
    end_standing(db, tenant, name)
    db.delete(MemberRow, {MemberRow.tenant: tenant, MemberRow.name: name})
    db.delete(PersonRow, _person(tenant, name))
    inboxes.file_signed_by(db, tenant, name)
    return True


def end_standing(db: Db, tenant: str, name: str) -> None:
    """Revoke the standing approvals of someone who has lost a role. No place in a request would
    show that, since one that is for anyone takes any name."""
    theirs = StandingRow.tenant == tenant, StandingRow.by == name, StandingRow.revoked_at.is_(None)
    db.execute(StandingRow.table.update().where(*theirs).values(revoked_at=time.time()))


def is_news(db: Db, tenant: str, name: str, issued_at: float) -> bool:
    """Whether a JWT is later than all that is known of this person's groups."""
    known = db.find(GroupTimeRow, {GroupTimeRow.person: identity.keyed(db, within(tenant, name))})
    return known is None or issued_at > known.at


def _advance(db: Db, tenant: str, name: str, issued_at: float | None) -> bool:
    """Note the time of a change of groups. Returns whether it is the latest."""
    at = time.time() - 1 if issued_at is None else issued_at  # A JWT's time is rounded down.
    person = identity.keyed(db, within(tenant, name))
    theirs: Values = {GroupTimeRow.person: person}
    known = db.locked(GroupTimeRow(person=person, at=0)).at  # Or two writers' groups would add up.
    db.update(GroupTimeRow, theirs, {GroupTimeRow.at: max(at, known)})
    return at > known


def groups_of(db: Db, tenant: str, name: str) -> set[str]:
    return {
        row.group for row in db.all(MemberRow, {MemberRow.tenant: tenant, MemberRow.name: name})
    }


def groups_of_each(db: Db, wanted: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
    """By tenant and name, in one query."""
    found = defaultdict[tuple[str, str], list[str]](list)
    tenants, names = {tenant for tenant, _ in wanted}, {name for _, name in wanted}
    query = MemberRow.table.select().where(MemberRow.tenant.in_(tenants), MemberRow.name.in_(names))
    for row in db.rows(MemberRow, query):
        found[row.tenant, row.name].append(row.group)
    return found


def groups_for(db: Db, request: RequestRow, name: str) -> set[str]:
    """A person's groups, unless the request names none and so they cannot matter."""
    return groups_of(db, request.tenant, name) if policy.groups_in(request.opened) else set()


def members(db: Db, opened: Iterable[RequestOpened]) -> dict[str, dict[str, set[str]]]:
    """For each tenant, who is in the groups that its requests name, and in which of them."""
    wanted = {(each.tenant or "", group) for each in opened for group in policy.groups_in(each)}
    found = defaultdict[str, dict[str, set[str]]](dict)
    if wanted:
        tenants, groups = map(set, zip(*wanted, strict=True))
        where = MemberRow.tenant.in_(tenants), MemberRow.group.in_(groups)
        for row in db.rows(MemberRow, MemberRow.table.select().where(*where)):
            found[row.tenant].setdefault(row.name, set()).add(row.group)
    return found


def obstacles(db: Db, found: Sequence[RequestOpened]) -> list[policy.Obstacle | None]:
    """For each request, why nobody can approve it as things are."""
    everyone = members(db, found)
    known = {t: _approvers(db, t) for t in {each.tenant or "" for each in found if each.undo_by}}
    return [
        policy.obstacle(each, everyone[each.tenant or ""])
        or policy.left_to_its_asker(each, known.get(each.tenant or "", ()))
        for each in found
    ]


def _approvers(db: Db, tenant: str) -> list[str]:
    """Those who are stored as one, or have a token. A login's provider may know of more."""
    stored = sql.select(PersonRow.name).where(PersonRow.tenant == tenant, PersonRow.approver)
    by_token = sql.select(TokenRow.name).where(
        TokenRow.tenant == tenant, TokenRow.approver, TokenRow.revoked_at.is_(None)
    )
    return sorted(db.execute(stored.union(by_token)).scalars())


def find(db: Db, tenant: str, name: str) -> Person | None:
    return next(iter(_people(db, PersonRow.tenant == tenant, PersonRow.name == name)), None)


def by_slack(db: Db, tenant: str, slack: str) -> Person | None:
    found = _people(db, PersonRow.tenant == tenant, PersonRow.slack == slack)
    return found[0] if len(found) == 1 else None


def listed(db: Db, tenant: str | None) -> list[Person]:
    """A tenant's people, or with None everyone, in order of tenant and name."""
    return _people(db, sql.true() if tenant is None else PersonRow.tenant == tenant)


def tenants_with_no_approver(db: Db, addresses: Collection[str]) -> list[str]:
    """Those where a request waits for any approver, and none has one of these `addresses`."""
    has_one = sql.or_(*(PersonRow.table.c[each].is_not(None) for each in addresses))
    staffed = sql.select(PersonRow.tenant).where(PersonRow.approver, has_one)
    query = sql.select(InboxRow.tenant).distinct().where(InboxRow.reader == "anyone")
    return sorted(db.execute(query.where(InboxRow.tenant.not_in(staffed))).scalars())


def one_at_each_domain(db: Db) -> dict[str, str]:
    """Some people's names, by their email addresses. Approvers and groups' members come first."""
    found: dict[tuple[str, bool], tuple[str, str]] = {}
    reached = _people(db, PersonRow.email.is_not(None))
    for person in sorted(reached, key=lambda each: not (each.approver or each.groups)):
        local, _, domain = (address := person.email or "").rpartition("@")
        found.setdefault((domain.lower(), local.isascii()), (address, person.name))
    return dict(found.values())


def _people(db: Db, *where: sql.ColumnElement[bool]) -> list[Person]:
    is_theirs = sql.and_(MemberRow.tenant == PersonRow.tenant, MemberRow.name == PersonRow.name)
    query = (
        sql.select(PersonRow.tenant, PersonRow.name, PersonRow.email, PersonRow.slack)
        .add_columns(PersonRow.approver, MemberRow.group)
        .outerjoin_from(PersonRow.table, MemberRow.table, is_theirs)
        .where(*where)
        .order_by(PersonRow.tenant, PersonRow.name)
    )
    found = defaultdict[tuple[str, str, str | None, str | None, bool], list[str]](list)
    for tenant, name, email, slack, approver, group in db.execute(query):
        found[tenant, name, email, slack, approver] += [group] if group else []
    return [
        Person(
            name, tenant=tenant or None, groups=groups, approver=approver, email=email, slack=slack
        )
        for (tenant, name, email, slack, approver), groups in found.items()
    ]


def _person(tenant: str, name: str) -> Values:
    return {PersonRow.tenant: tenant, PersonRow.name: name}
