"""Declaring a table as a class, so that a type checker knows its columns.

`RunRow.id` is the column, for use in a statement, and `run.id` is one row's value. SQLAlchemy's
ORM does the same, but the store needs no session, and every command would pay for importing it.
"""

from collections.abc import Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Self,
    TypeVar,
    dataclass_transform,
    overload,
)

import sqlalchemy as sql

T = TypeVar("T")

metadata = sql.MetaData()


class Col(Generic[T]):
    """A column whose values are of type `T`. Only a type checker ever sees one."""

    if TYPE_CHECKING:

        @overload
        def __get__(self, row: None, owner: type) -> sql.Column[T]: ...
        @overload
        def __get__(self, row: "Row", owner: type) -> T: ...
        def __get__(self, row: object, owner: type) -> Any: ...
        def __set__(self, row: "Row", value: T) -> None: ...


def column(type: Any, *, default: Any = None, nullable: bool = False, **options: Any) -> Any:
    """A new row must be given every column that is declared with no `default=`."""
    return sql.Column(type, nullable=nullable, info={"default": default}, **options)


@dataclass_transform(kw_only_default=True, field_specifiers=(column,))
class Row:
    table: ClassVar[sql.Table]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, table: str) -> None:
        columns = {name: c for name, c in vars(cls).items() if isinstance(c, sql.Column)}
        for name, each in columns.items():
            each.name = each.key = name
        cls.table = sql.Table(table, metadata, *columns.values())
        cls._defaults = {name: each.info["default"] for name, each in columns.items()}

    def __init__(self, **values: Any) -> None:
        vars(self).update(self._defaults, **values)

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        """The row that a statement returned, if it selected the table's columns."""
        row = object.__new__(cls)
        vars(row).update(zip(cls._defaults, values, strict=True))
        return row
