"""Reading the chains and their rows by pages, while runs write. It takes no lock."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import Any, NamedTuple

import sqlalchemy as sql

from signoff.core.chain import Part, Sealed
from signoff.core.proof import UNREADABLE, Chain, Fault, fault
from signoff.store import chain, log
from signoff.store.db.tables import DecisionRow, LinkRow, LogRow, RulesRow, RunRow, TipRow, WriteRow
from signoff.store.db.transaction import Db

_MOST_STRAYS = 1000
_TEXT_OR_NULL = {str, type(None)}
_WRITERS = sql.text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = 'signoff_links'::regclass"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND mode = 'RowExclusiveLock'"
)
# With no statistics, as on a restored backup, each page would read the whole log.
_BY_INDEX = sql.text("SELECT set_config('enable_seqscan','off',true), set_config('jit','off',true)")
_IN_ORDER = LinkRow.chain, LinkRow.serial
_LINKS = sql.select(*_IN_ORDER, LinkRow.link).order_by(*_IN_ORDER)
_RUNS = chain.stored(
    *(RunRow.id, RunRow.tenant, RunRow.agent, RunRow.user, RunRow.salt, RunRow.digest),
    *(RunRow.head, RunRow.status, RunRow.erased, RunRow.pruned),
)
_PARTS: list[tuple[Part, sql.Select[Any], Callable[[chain.Stored], Sealed]]] = [
    ("audit", chain.stored(*LogRow.table.c).where(LogRow.type.not_in(log.DELTAS)), chain.of_log),
    ("decisions", chain.stored(*DecisionRow.table.c), chain.of_decision),
    ("calls", chain.stored(*WriteRow.table.c), chain.of_write),
]


class Page(NamedTuple):
    """`links` and `entries` are by chain, and are kept only for an export."""

    chains: list[Chain]
    links: dict[str, list[tuple[int, str]]]
    entries: dict[str, list[Sealed]]


def last_serial(db: Db) -> int:
    return db.execute(sql.select(sql.func.max(LinkRow.serial))).scalar() or 0


def settled_serial(db: Db) -> int:
    """The last, once no lower one can appear. PostgreSQL hands them out ahead of the commit."""
    last = last_serial(db)
    if db.connection.dialect.name == "postgresql":
        writers = set(db.execute(_WRITERS).scalars())
        while writers := writers & set(db.execute(_WRITERS).scalars()):
            time.sleep(0.01)
    return last


def tips(db: Db, tenant: str | None) -> list[TipRow]:
    return db.all(TipRow, {} if tenant is None else {TipRow.tenant: tenant})


def page(
    db: Db,
    tenant: str | None,
    after: int,
    size: int,
    with_rows: Callable[[Chain], bool],
    keep: bool = False,
) -> Page:
    """The next chains by their first links' serials, as they were at one moment."""
    theirs = LinkRow.tenant.is_not(None) if tenant is None else LinkRow.tenant == tenant
    first = sql.select(LinkRow.serial, LinkRow.chain, LinkRow.tenant).where(theirs)
    first = first.where(LinkRow.serial > after).order_by(LinkRow.serial).limit(size)
    with _snapshot(db):
        if db.connection.dialect.name == "postgresql":
            db.execute(_BY_INDEX)
        chains = [Chain(serial, id, whose or "") for serial, id, whose in db.execute(first)]
        found = Page(chains, defaultdict(list), defaultdict(list))
        by_id = {each.id: each for each in chains}
        for id, serial, text in db.execute(_LINKS.where(LinkRow.chain.in_(by_id))):
            by_id[id].link(serial, text)
            if keep:
                found.links[id].append((serial, text))
        wanted = {id: each for id, each in by_id.items() if with_rows(each)}
        for each, entry in _entries(db, wanted):
            each.row(entry)
            if keep:
                found.entries[each.id].append(entry)
    return found


@contextmanager
def _snapshot(db: Db) -> Iterator[None]:
    if db.connection.dialect.name == "postgresql":
        db.execute(sql.text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        yield
        return
    db.execute(sql.text("BEGIN"))
    # SQLite takes any bytes as text. The driver would then raise, and no run would be named.
    driver: Any = db.connection.connection.driver_connection
    driver.text_factory = methodcaller("decode", "utf-8", "backslashreplace")
    try:
        yield
    finally:
        driver.text_factory = str


def _entries(db: Db, chains: dict[str, Chain]) -> Iterator[tuple[Chain, Sealed]]:
    if not chains:
        return
    values = chain.values_of(db, chains)
    for row in _streamed(db, _RUNS.where(RunRow.id.in_(chains))):
        chains[row["id"]].ends_as(row["head"], row["status"], row["erased"], row["pruned"])
        yield chains[row["id"]], _read("run", chain.of_run, row, values[row["id"]])
    for part, query, sealed in _PARTS:
        for row in _streamed(db, query.where(query.selected_columns.run.in_(chains))):
            yield chains[row["run"]], _read(part, sealed, row)
    for each in chains.values():
        if each.id == chain.rules_chain(each.tenant):
            versions = chain.stored(*RulesRow.table.c).where(RulesRow.tenant == each.tenant)
            yield from ((each, _read("rules", chain.of_rules, r)) for r in _streamed(db, versions))


def _streamed(db: Db, query: sql.Select[Any]) -> Iterator[chain.Stored]:
    """An entry may have megabytes."""
    found = db.execute(query.execution_options(yield_per=250))
    names = list(found.keys())
    return (dict(zip(names, row, strict=True)) for rows in found.partitions() for row in rows)


def _read(part: Part, sealed: Callable[..., Sealed], *row: Any) -> Sealed:
    try:
        entry = sealed(*row)
        if _TEXT_OR_NULL.issuperset(map(type, entry[2:])):  # SQLite takes any type.
            return entry
    except UNREADABLE:
        pass
    return Sealed(part, b"null")


def strays(db: Db, tenant: str | None) -> list[Fault]:
    """Of the rows that a listing would show, and that no chain of their tenant leads to."""
    tables: Sequence[tuple[Any, Any, Any]] = [
        *((run, run, run.table.c.tenant) for run in (RunRow.id, DecisionRow.run, WriteRow.run)),
        (sql.null(), chain.rules_chain("") + RulesRow.tenant, RulesRow.tenant),
    ]
    found: list[Any] = []
    with _snapshot(db):
        for run, id, whose in tables:
            theirs = sql.select(run.label("run"), id.label("id"), whose.label("tenant")).distinct()
            row = (theirs if tenant is None else theirs.where(whose == tenant)).subquery().c
            first = LinkRow.chain == row.id, LinkRow.tenant == row.tenant
            is_read = sql.exists().where(*first, LinkRow.serial > 0)  # Pages begin after 0.
            found += db.execute(sql.select(row.run, row.tenant).where(~is_read).limit(_MOST_STRAYS))
    return [fault(run, whose, "some of its rows are in no chain") for run, whose in found]
