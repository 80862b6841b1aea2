"""The open requests, by pages. Those that wait for one person are searched and counted in SQL."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sql

from signoff.core import policy
from signoff.define.person import Person
from signoff.events import RequestOpened
from signoff.store.calls import inbox, requests
from signoff.store.db.tables import RequestRow
from signoff.store.db.transaction import Db
from signoff.store.people.access import Everything, decidable, may
from signoff.store.record import holders, receipts
from signoff.store.runs import mcp_calls

Order = Literal["oldest", "newest", "deadline"]

_MOST_WORDS = 10


@dataclass(frozen=True)
class Found:
    """`total` and `tools` are of the whole inbox, and `matching` of the search."""

    rows: list[RequestRow]
    matching: int
    total: int
    tools: list[str]


def page(
    db: Db,
    by: str | Person | None,
    user: str | None,
    tenant: str | None,
    after: str | None,
    size: int,
) -> tuple[list[RequestOpened], str | None]:
    """Oldest first, with the next page's `after`. A bare name is taken for an approver's."""
    person = by if by is None or isinstance(by, Person) else Person(by, approver=True)
    if isinstance(by, Person):
        if tenant not in (None, by.tenant or ""):
            return [], None
        tenant = by.tenant or ""
    rows = requests.page_of_open(db, after, size, user, tenant, person)
    kept = receipts.with_queued(db, decidable(db, person, rows) if person else rows)
    kept = [holders.shown_in(db, each, by if isinstance(by, Person) else None) for each in kept]
    more_after = rows[-1].id if len(rows) == size else None
    if isinstance(by, Person):  # Warnings are for the operator, and cost a read of every group.
        return kept, more_after
    return mcp_calls.with_warnings(db, requests.with_warnings(db, kept)), more_after


def search(
    db: Db, person: Person, words: str, kind: str | None, tool: str | None, order: Order, limit: int
) -> Found:
    sees_all = may(db, person, "read", Everything(person.tenant or ""))
    theirs = open_for(person, sees_all)
    wanted = [
        RequestRow.words.contains(word, autoescape=True)
        for word in inbox.searchable(words).split()[:_MOST_WORDS]
    ]
    wanted += [RequestRow.kind == kind] if kind else []
    wanted += [RequestRow.tool == tool] if tool else []

    # One pass for the counts and the page, since reading a request's wide row is most of the cost.
    matches = sql.case((sql.and_(sql.true(), *wanted), 1), else_=0).label("matches")
    narrow = sql.select(RequestRow.serial, RequestRow.tool, RequestRow.expires_at, matches)
    found = narrow.where(*theirs).cte().prefix_with("MATERIALIZED").c
    page = (
        sql.select(found.serial).where(found.matches == 1).order_by(*_in(order, found)).limit(limit)
    )
    counts = sql.select(sql.null(), found.tool, sql.func.count(), sql.func.sum(found.matches))
    both = db.execute(
        counts.group_by(found.tool).union_all(
            sql.select(page.subquery(), sql.null(), sql.null(), sql.null())
        )
    ).all()
    by_tool = [rest for serial, *rest in both if serial is None]
    shown = RequestRow.serial.in_([serial for serial, *_ in both if serial is not None])
    rows = db.rows(
        RequestRow, RequestRow.table.select().where(shown).order_by(*_in(order, RequestRow))
    )
    return Found(
        rows if sees_all else decidable(db, person, rows),
        matching=sum(matching for _, _, matching in by_tool),
        total=sum(count for _, count, _ in by_tool),
        tools=sorted(str(name) for name, _, _ in by_tool if name),
    )


def _in(order: Order, of: Any) -> list[Any]:
    by_deadline = [of.expires_at.nulls_last()] if order == "deadline" else []
    return [*by_deadline, of.serial.desc() if order == "newest" else of.serial]


def open_for(person: Person, sees_all: bool) -> list[sql.ColumnElement[bool]]:
    tenant = person.tenant or ""
    if sees_all:
        return [RequestRow.tenant == tenant, RequestRow.is_open == sql.true()]
    name = f"\n{policy.folded(person.name)}\n"
    is_barred = sql.func.coalesce(RequestRow.barred, "").contains(name, autoescape=True)
    return [inbox.holds(person, tenant), ~is_barred]
