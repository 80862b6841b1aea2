"""Keeping a page of a list to a bounded size, whatever its rows hold."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql

CHARACTERS = 4_000_000
"""A page ends with the row that takes it past these."""


class Found(NamedTuple):
    """A row whose content is yet to be read. `last` is a call's latest `seq`."""

    id: Any
    size: int
    last: int = 0


def size_of(*texts: sql.Column[Any]) -> sql.ColumnElement[int]:
    first, *others = (sql.func.coalesce(sql.func.length(each), 0) for each in texts)
    return sum(others, first + 0)


def fitting(found: Iterable[Iterable[Any]]) -> Iterator[list[Found]]:
    """Pages of `Found`, from its fields. There is at least one."""
    page, size = list[Found](), 0
    for each in found:
        if size > CHARACTERS:
            yield page
            page, size = [], 0
        page.append(Found(*each))
        size += page[-1].size
    yield page
