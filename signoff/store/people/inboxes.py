"""Finding a person's open requests without reading anyone else's.

Each request has a row for each name or group that it waits for. A group's members are joined when
an inbox is read, so only a signer's groups call for filing it again. This only narrows the search:
`access.may` has the last word.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sql

from signoff.core import policy
from signoff.define.person import Person
from signoff.events import RequestOpened
from signoff.store.db.tables import InboxRow, MemberRow, RequestRow
from signoff.store.db.transaction import Db, Values
from signoff.text import start_of, to_json

_SEARCHED = 4000  # Characters of each part of a request.


def signers_of(db: Db, found: Iterable[RequestRow]) -> dict[str, policy.Groups]:
    """For each request, its signers with their groups as they are now. It is one query at most."""
    rows, groups = list(found), defaultdict[tuple[str, str], set[str]](set)
    if signed := [row for row in rows if row.opened.signers and policy.groups_in(row.opened)]:
        names = {name for row in signed for name in row.opened.signers}
        where = MemberRow.tenant.in_({row.tenant for row in signed}), MemberRow.name.in_(names)
        for member in db.rows(MemberRow, MemberRow.table.select().where(*where)):
            groups[member.tenant, member.name].add(member.group)
    return {row.id: {name: groups[row.tenant, name] for name in row.opened.signers} for row in rows}


def file(db: Db, row: RequestRow) -> None:
    """Make the inboxes agree with the request."""
    db.delete(InboxRow, {InboxRow.request: row.serial})
    if not row.is_open:
        return
    signers = signers_of(db, [row])[row.id]
    readers = set(_readers(row.opened, signers))
    db.insert(*(InboxRow(request=row.serial, reader=each, tenant=row.tenant) for each in readers))
    columns = inbox_columns(policy.signed_by(row.opened, signers) if signers else row.opened)
    db.update(RequestRow, {RequestRow.serial: row.serial}, columns)


def file_signed_by(db: Db, tenant: str, name: str) -> None:
    """After their groups have changed, and with them the places that they can fill."""
    theirs = db.all(InboxRow, {InboxRow.reader: f"signer {name}", InboxRow.tenant: tenant})
    for serial in sorted(each.request for each in theirs):
        if row := db.find(RequestRow, {RequestRow.serial: serial}, lock=True):
            file(db, row)


def inbox_columns(opened: RequestOpened) -> Values:
    """`barred` has those whom it doesn't wait for, though a name or a group takes them in."""
    barred = [opened.undo_by, *(opened.signers if opened.missing else ())]
    barred += [] if policy.asks_its_user(opened, opened.user or "") else [opened.user]
    arguments = to_json(start_of(opened.arguments, _SEARCHED))
    words = [opened.request, opened.user, opened.tool, opened.summary, arguments]
    return {
        RequestRow.kind: opened.kind,
        RequestRow.tool: opened.tool,
        RequestRow.opened_at: opened.at.timestamp(),
        RequestRow.expires_at: opened.expires_at.timestamp() if opened.expires_at else None,
        RequestRow.words: searchable(" ".join(each[:_SEARCHED] for each in words if each)),
        RequestRow.barred: "".join(f"\n{policy.folded(name)}\n" for name in barred if name),
    }


def searchable(text: str) -> str:
    return policy.folded(text).replace("\0", " ")  # PostgreSQL refuses a NUL.


def in_inbox_of(person: Person, tenant: str | None) -> list[sql.ColumnElement[bool]]:
    """Conditions on requests. With no `tenant`, it takes the person of that name in each."""
    readers = [f"user {person.name}"]
    readers += [f"name {person.name}", "anyone"] if person.approver else []
    by_name = sql.select(InboxRow.request).where(InboxRow.reader.in_(readers))
    is_theirs = sql.and_(
        InboxRow.reader == sql.literal("group ") + MemberRow.group,
        InboxRow.tenant == MemberRow.tenant,
    )
    by_group = sql.select(InboxRow.request).join_from(MemberRow.table, InboxRow.table, is_theirs)
    by_group = by_group.where(MemberRow.name == person.name)
    if tenant is not None:
        by_name = by_name.where(InboxRow.tenant == tenant)
        by_group = by_group.where(MemberRow.tenant == tenant)
    inboxes = [by_name, by_group] if person.approver else [by_name]
    name = f"\n{policy.folded(person.name)}\n"
    is_barred = sql.func.coalesce(RequestRow.barred, "").contains(name, autoescape=True)
    return [RequestRow.serial.in_(sql.union_all(*inboxes)), ~is_barred]


def _readers(opened: RequestOpened, signers: policy.Groups) -> Iterator[str]:
    yield from (f"signer {name}" for name in signers)  # In no inbox, but for `file_signed_by`.
    for part in policy.of_use(opened, signers):
        if part is None:
            yield "anyone"
            continue
        yield from (f"name {name}" for name in part.names)
        yield from (f"group {group}" for group in part.groups)
        if part.requester and opened.user:
            yield f"user {opened.user}"
