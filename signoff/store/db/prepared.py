"""Statements that are compiled once, and from then on go straight to the driver.

A step runs about thirty short statements, and SQLAlchemy's way to the driver costs several times
what SQLite then does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import exc
from sqlalchemy.sql.compiler import SQLCompiler

Bound = Mapping[str, Any]
_Convert = Callable[[Any], Any]


@dataclass
class _Compiled:
    text: str
    positional: bool
    names: list[str]
    given: list[Any]
    converted: list[tuple[int, _Convert]]
    columns: list[tuple[int, _Convert]] | None = None

    def bind(self, bound: Bound) -> Any:
        values = _converted(list(map(bound.get, self.names, self.given)), self.converted)
        return values if self.positional else dict(zip(self.names, values, strict=True))


class Prepared:
    def __init__(self, statement: sql.ClauseElement, sets: Sequence[str] | None = None) -> None:
        """`sets` names the columns of an insert or an update. `IN (list)` cannot be prepared."""
        self._statement, self._sets = statement, sets
        self._has_rows = bool(getattr(statement, "exported_columns", ()))
        self._compiled: dict[str, _Compiled] = {}

    def change(self, connection: sql.Connection, *each: Bound) -> int:
        """Returns how many rows it changed."""
        return int(self._execute(connection, each)[0].rowcount)

    def select(self, connection: sql.Connection, bound: Bound) -> list[list[Any]]:
        cursor, compiled, rows = self._execute(connection, [bound])
        if compiled.columns is None:
            compiled.columns = list(self._conversions(connection.dialect, cursor.description))
        return [_converted(list(row), compiled.columns) for row in rows]

    def _execute(
        self, connection: sql.Connection, each: Sequence[Bound]
    ) -> tuple[Any, _Compiled, Sequence[Any]]:
        dialect = connection.dialect
        compiled = self._compiled.get(dialect.name) or self._compile(dialect)
        try:
            cursor = connection.connection.cursor()
            if len(each) == 1:
                cursor.execute(compiled.text, compiled.bind(each[0]))
            else:
                cursor.executemany(compiled.text, list(map(compiled.bind, each)))
            return cursor, compiled, cursor.fetchall() if self._has_rows else []
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, connection.connection, None):
                connection.invalidate(error)
            base = dialect.loaded_dbapi.Error
            raise exc.DBAPIError.instance(compiled.text, None, error, base) from error

    def _compile(self, dialect: sql.Dialect) -> _Compiled:
        compiler = self._statement.compile(dialect=dialect, column_keys=self._sets)
        assert isinstance(compiler, SQLCompiler)
        names = list(compiler.positiontup or compiler.bind_names.values())
        binds = [compiler.binds[name] for name in names]
        converts = (bind.type.dialect_impl(dialect).bind_processor(dialect) for bind in binds)
        found = self._compiled[dialect.name] = _Compiled(
            compiler.string,
            compiler.positional,
            names,
            [bind.value for bind in binds],
            [(index, convert) for index, convert in enumerate(converts) if convert],
        )
        return found

    def _conversions(self, dialect: sql.Dialect, found: Any) -> Iterator[tuple[int, _Convert]]:
        assert isinstance(self._statement, sql.Select | sql.Delete)
        for index, column in enumerate(self._statement.exported_columns):
            if convert := column.type.dialect_impl(dialect).result_processor(
                dialect, found[index][1]
            ):
                yield index, convert


def _converted(values: list[Any], conversions: list[tuple[int, _Convert]]) -> list[Any]:
    """Every type in the store takes null for None."""
    for index, convert in conversions:
        if values[index] is not None:
            values[index] = convert(values[index])
    return values
