"""One transaction, with shorthand for statements that pick rows by equality."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import Any, TypeVar

import sqlalchemy as sql

from signoff.store.db.prepared import Prepared
from signoff.store.db.rows import Row

R = TypeVar("R", bound=Row)

Values = Mapping[sql.Column[Any], Any]
"""Columns and their values: what to match, or what to set."""

_MOST_ALONG = 4


class Superseded(Exception):
    """Another attempt has taken this step over, so this one must not write."""


class Db:
    def __init__(self, connection: sql.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute

    def rows(self, kind: type[R], query: sql.Executable, bound: Any = None) -> list[R]:
        """The rows of a statement that selects `kind.table`."""
        return [kind.of(values) for values in self.execute(query, bound).all()]

    def all(self, kind: type[R], where: Values, *, lock: bool = False) -> list[R]:
        """Matching rows, in the order of the primary key."""
        found = _select(kind.table, _names(where), lock).select(self.connection, _bound(where))
        return [kind.of(values) for values in found]

    def find(self, kind: type[R], where: Values, *, lock: bool = False) -> R | None:
        return next(iter(self.all(kind, where, lock=lock)), None)

    def one(self, kind: type[R], where: Values, *, lock: bool = False) -> R:
        [row] = self.all(kind, where, lock=lock)
        return row

    def insert(self, *rows: Row) -> None:
        for table, some in groupby(rows, lambda row: row.table):
            _insert(table).change(self.connection, *map(vars, some))

    def insert_first(self, row: Row) -> bool:
        """Insert unless the row's key is taken. Returns whether it did."""
        statement = _insert_first(row.table, self.connection.dialect.name)
        values = {name: getattr(row, name) for name in _given(row.table)}
        return self.execute(statement, values).first() is not None

    def locked(self, new: R) -> R:
        """Lock the row with this key, which is inserted if there is none."""
        key = {column: getattr(new, column.name) for column in new.table.primary_key}
        # In a loop, because another may insert it and delete it again between the two.
        while not (row := self.find(type(new), key, lock=True)):
            self.insert_first(new)
        return row

    def update(self, kind: type[Row], where: Values, changes: Values, *new: Row) -> bool:
        """Returns whether a row matched. `new` rows are inserted, and a few in the same trip."""
        if new and (len(new) > _MOST_ALONG or self.connection.dialect.name == "sqlite"):
            Db.insert(self, *new)
            new = ()
        bound = _bound(where) | {column.name: value for column, value in changes.items()}
        bound |= {f"new{n}_{k}": v for n, row in enumerate(new) for k, v in vars(row).items()}
        statement = _update(kind.table, _names(where), _names(changes), *(r.table for r in new))
        return statement.change(self.connection, bound) > 0

    def rewrite(self, *rows: Row) -> None:
        """Store rows of one table as they now are."""
        if rows:
            keys = tuple(rows[0].table.primary_key.columns.keys())
            others = tuple(name for name in vars(rows[0]) if name not in keys)
            bound = (vars(r) | {f"where_{key}": vars(r)[key] for key in keys} for r in rows)
            _update(rows[0].table, keys, others).change(self.connection, *bound)

    def lock(self, *names: str, shared: bool = False) -> None:
        """Have others who lock one of these wait for the commit. On SQLite every writer does."""
        for name in sorted(set(names)) if self.connection.dialect.name == "postgresql" else ():
            _lock(shared).select(self.connection, {"name": name})

    def delete(self, kind: type[Row], where: Values) -> None:
        statement = kind.table.delete().where(*_matching(kind.table, _names(where)))
        self.execute(statement, _bound(where))


def changed(row: R, changes: Values) -> R:
    """A copy of the row, as an update with these changes leaves it."""
    return type(row)(**vars(row) | {column.name: value for column, value in changes.items()})


def within(tenant: str, key: str) -> str:
    """A key that no other tenant can have, as no name holds a line break."""
    return f"{tenant}\n{key}" if tenant else key


def run_in(key: str) -> str:
    """The id of the run that made the call with this key."""
    return key.rpartition(":")[0]


def advisory_lock(shared: bool = False) -> sql.Function[Any]:
    """PostgreSQL's, on the parameter `name`, until the commit."""
    take = sql.func.pg_advisory_xact_lock_shared if shared else sql.func.pg_advisory_xact_lock
    return take(sql.func.hashtextextended(sql.bindparam("name", "", sql.Text), 0))


def upsert(table: sql.Table, dialect: str) -> Any:
    """An insert that can say what to do on a conflict. The unused dialect is slow to load."""
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


# Building a statement costs more than running it, so each shape is built once.
@cache
def _select(table: sql.Table, where: tuple[str, ...], lock: bool) -> Prepared:
    statement = table.select().where(*_matching(table, where)).order_by(*table.primary_key)
    return Prepared(statement.with_for_update() if lock else statement)


@cache
def _lock(shared: bool) -> Prepared:
    return Prepared(sql.select(advisory_lock(shared)))


@cache
def _insert(table: sql.Table) -> Prepared:
    return Prepared(table.insert().inline(), _given(table))


@cache
def _insert_first(table: sql.Table, dialect: str) -> sql.Executable:
    insert = upsert(table, dialect).on_conflict_do_nothing()
    statement: sql.Executable = insert.returning(*table.primary_key)
    return statement


@cache
def _update(
    table: sql.Table, where: tuple[str, ...], sets: tuple[str, ...], *inserts: sql.Table
) -> Prepared:
    statement = table.update().where(*_matching(table, where))
    for n, into in enumerate(inserts):
        values = {c: sql.bindparam(f"new{n}_{c}", type_=into.c[c].type) for c in _given(into)}
        statement = statement.add_cte(into.insert().inline().values(values).cte(f"new{n}"))
    return Prepared(statement, sets)


def _matching(table: sql.Table, names: tuple[str, ...]) -> list[sql.ColumnElement[bool]]:
    return [table.c[name] == sql.bindparam(f"where_{name}") for name in names]


def _names(where: Values) -> tuple[str, ...]:
    return tuple(column.name for column in where)


def _bound(where: Values) -> dict[str, Any]:
    return {f"where_{column.name}": value for column, value in where.items()}


def _given(table: sql.Table) -> list[str]:
    """A `serial` is the database's to fill in."""
    return [column.name for column in table.c if column.name != "serial"]
