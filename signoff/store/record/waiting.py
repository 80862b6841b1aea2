"""The open requests: which they are, by pages, searched and counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sql

from signoff.define.person import Person
from signoff.events import RequestOpened
from signoff.store.db.filters import Condition
from signoff.store.db.pages import fitting, size_of
from signoff.store.db.tables import RequestRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.people import inboxes
from signoff.store.people.access import decidable, reads_all
from signoff.store.record import request_views
from signoff.store.rules import versions

Order = Literal["oldest", "newest", "deadline"]

_MOST_WORDS = 10
_SIZES = sql.select(RequestRow.serial, size_of(RequestRow.opened))


@dataclass(frozen=True)
class Found:
    """`total` and `tools` are of the whole inbox, and `matching` of the search.

    The rows are read as they are drawn from `pages`, so that large ones need not be held at once.
    """

    pages: Iterator[list[RequestRow]]
    matching: int
    total: int
    tools: list[str]


def is_open(tenant: str | None, waiting_for: Person | None = None) -> list[Condition]:
    """What every list and count of open requests selects by. With no `tenant`, it takes all."""
    if waiting_for:  # With nothing else, or the planner may walk every open request of the tenant.
        return inboxes.in_inbox_of(waiting_for, tenant)
    whose = [] if tenant is None else [RequestRow.tenant == tenant]
    return [*whose, RequestRow.is_open == sql.true()]


def in_inbox(db: Db, person: Person) -> list[Condition]:
    return [*is_open(person.tenant or "", None if reads_all(person) else person), ~is_due(db)]


def is_due(db: Db) -> Condition:
    """Its time is up, though it stays open until a worker says so."""
    return RequestRow.expires_at.is_not(None) & (RequestRow.expires_at <= versions.now(db))


def page(
    db: Db,
    by: str | Person | None,
    user: str | None,
    tenant: str | None,
    after: str | None,
    size: int,
) -> tuple[list[RequestOpened], str | None]:
    """Oldest first, with the next page's `after`. Of large ones, fewer than `size` fit.

    A bare name is taken for an approver's.
    """
    person = by if by is None or isinstance(by, Person) else Person(by, approver=True)
    if isinstance(by, Person):
        if tenant not in (None, by.tenant or ""):
            return [], None
        tenant = by.tenant or ""
    where = is_open(tenant, person)
    if after is not None:
        start = sql.select(RequestRow.serial).where(RequestRow.id == after).correlate(None)
        where.append(RequestRow.serial > sql.func.coalesce(start.scalar_subquery(), 0))
    if user is not None:
        where.append(RequestRow.run.in_(sql.select(RunRow.id).where(RunRow.user == user)))
    found = db.execute(_SIZES.where(*where).order_by(RequestRow.serial).limit(size)).all()
    serials = [each.id for each in next(fitting(found))]
    rows = _rows(db, serials, "oldest")
    more = len(found) == size or len(serials) < len(found)
    if more and not rows:  # They have all been erased since.
        return page(db, by, user, tenant, after, size)
    last, rows = rows[-1].id if more else None, [row for row in rows if row.is_open]
    kept = decidable(db, person, rows) if person else rows
    reader: request_views.Reader = by if isinstance(by, Person) else "operator"
    views = request_views.of(db, kept, reader, warnings=reader == "operator")
    return [view.opened for view in views], last


def search(
    db: Db, person: Person, words: str, kind: str | None, tool: str | None, order: Order, limit: int
) -> Found:
    wanted = [
        RequestRow.words.contains(word, autoescape=True)
        for word in inboxes.searchable(words).split()[:_MOST_WORDS]
    ]
    wanted += [RequestRow.kind == kind] if kind else []
    wanted += [RequestRow.tool == tool] if tool else []

    # One pass for the counts and the page, since reading a request's wide row is most of the cost.
    matches = sql.case((sql.and_(sql.true(), *wanted), 1), else_=0).label("matches")
    narrow = sql.select(RequestRow.serial, RequestRow.tool, RequestRow.expires_at, matches)
    found = narrow.where(*in_inbox(db, person)).cte().prefix_with("MATERIALIZED").c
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

    def pages() -> Iterator[list[RequestRow]]:
        sizes = db.execute(_SIZES.where(shown).order_by(*_in(order, RequestRow))).all()
        for some in fitting(sizes):
            rows = _rows(db, [each.id for each in some], order)
            yield rows if reads_all(person) else decidable(db, person, rows)

    return Found(
        pages(),
        matching=sum(matching for _, _, matching in by_tool),
        total=sum(count for _, count, _ in by_tool),
        tools=sorted(str(name) for name, _, _ in by_tool if name),
    )


def by_age(db: Db, tenant: str, now: float, ages: Sequence[float]) -> dict[int, tuple[int, float]]:
    """How many, and since when, by the index of the first of `ages` that they have not reached."""
    younger = [(RequestRow.opened_at > now - age, index) for index, age in enumerate(ages)]
    age = sql.case(*younger, else_=len(ages)).label("age")
    each = sql.select(age, RequestRow.opened_at).where(*is_open(tenant), ~is_due(db))
    age_of = each.subquery().c
    query = sql.select(age_of.age, sql.func.count(), sql.func.min(age_of.opened_at))
    return {age: (count, since) for age, count, since in db.execute(query.group_by(age_of.age))}


def _rows(db: Db, serials: Sequence[int], order: Order) -> list[RequestRow]:
    query = RequestRow.table.select().where(RequestRow.serial.in_(serials))
    return db.rows(RequestRow, query.order_by(*_in(order, RequestRow))) if serials else []


def _in(order: Order, of: Any) -> list[Any]:
    by_deadline = [of.expires_at.nulls_last()] if order == "deadline" else []
    return [*by_deadline, of.serial.desc() if order == "newest" else of.serial]
