"""Choosing the index for a list, which SQLite cannot.

It keeps no statistics, so given `tenant = ? AND user = ?` it may as well walk the tenant's 100,000
runs as the user's ten. So each filter's matches are counted, up to a limit, and only the narrowest
is left in a form that an index can serve. PostgreSQL needs none of this.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy.sql import operators

from signoff.store.db.transaction import Db, Values

Condition = sql.ColumnElement[bool]
Query = sql.Select[Any] | sql.CompoundSelect[Any]

_MANY = 5000  # Fewer rows than this are quickly sorted.


@dataclass(frozen=True)
class Filter:
    """One condition, in three forms.

    Attributes:
        counted: One that has as many matches, on any table.
        leading: For an index to serve.
        following: For checking the rows that another's index has found.
        in_order: Its index gives the rows in the list's order.
    """

    counted: Condition
    leading: Condition
    following: Condition
    in_order: bool


def on(condition: Condition, *, in_order: bool = True) -> Filter:
    return Filter(condition, condition, unindexed(condition), in_order)


def equal(wanted: Values) -> list[Filter]:
    """Put first the columns that usually match the fewest rows. None is anything."""
    return [on(column == value) for column, value in wanted.items() if value is not None]


def unindexed(condition: Condition) -> Condition:
    return condition.self_group(against=operators.is_).is_(sql.true())


def needs_help(db: Db) -> bool:
    return db.connection.dialect.name == "sqlite"


def conditions(db: Db, filters: Sequence[Filter]) -> list[Condition]:
    if not needs_help(db) or (len(filters) < 2 and all(each.in_order for each in filters)):
        return [each.leading for each in filters]
    sizes = db.execute(sql.select(*map(_size, filters))).one()
    fit = [n for n, each in enumerate(filters) if each.in_order or sizes[n] < _MANY]
    lead = min(fit, key=lambda n: sizes[n], default=None)
    return [each.leading if n == lead else each.following for n, each in enumerate(filters)]


def if_few(db: Db, query: Query) -> Sequence[Any] | None:
    """Its values, unless they are too many to sort."""
    found = db.execute(query.limit(_MANY)).scalars().all()
    return found if len(found) < _MANY else None


def _size(filter: Filter) -> sql.ScalarSelect[int]:
    some = sql.select(sql.literal(1)).where(filter.counted).limit(_MANY).subquery()
    return sql.select(sql.func.count()).select_from(some).scalar_subquery()
