"""Statements that are compiled once, and from then on go straight to the driver.

A step runs about thirty short statements, and SQLAlchemy's way to the driver costs several times
what SQLite then does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
    parameters: Sequence[tuple[str, Any, _Convert | None]]  # Each with the value that it was given.
    columns: list[tuple[int, _Convert]] | None = None

    def bind(self, bound: Bound) -> Any:
        values = [
            convert(bound.get(name, given)) if convert else bound.get(name, given)
            for name, given, convert in self.parameters
        ]
        if self.positional:
            return values
        return {name: value for (name, _, _), value in zip(self.parameters, values, strict=True)}


class Prepared:
    def __init__(self, statement: sql.ClauseElement, sets: Sequence[str] | None = None) -> None:
        """`sets` names the columns of an insert or an update. `IN (list)` cannot be prepared."""
        self._statement, self._sets = statement, sets
        self._compiled: dict[str, _Compiled] = {}

    def change(self, connection: sql.Connection, *each: Bound) -> int:
        """Returns how many rows it changed."""
        with self._cursor(connection) as (cursor, compiled):
            if len(each) == 1:
                cursor.execute(compiled.text, compiled.bind(each[0]))
            else:
                cursor.executemany(compiled.text, [compiled.bind(bound) for bound in each])
            return int(cursor.rowcount)

    def select(self, connection: sql.Connection, bound: Bound) -> list[list[Any]]:
        with self._cursor(connection) as (cursor, compiled):
            cursor.execute(compiled.text, compiled.bind(bound))
            if compiled.columns is None:
                compiled.columns = list(self._conversions(connection.dialect, cursor.description))
            rows = list(map(list, cursor.fetchall()))
        for row in rows:
            for index, convert in compiled.columns:
                row[index] = convert(row[index])
        return rows

    @contextmanager
    def _cursor(self, connection: sql.Connection) -> Iterator[tuple[Any, _Compiled]]:
        dialect, driver = connection.dialect, connection.dialect.loaded_dbapi
        compiled = self._compiled.get(dialect.name) or self._compile(dialect)
        try:
            yield connection.connection.cursor(), compiled
        except driver.Error as error:
            if dialect.is_disconnect(error, connection.connection, None):
                connection.invalidate(error)
            raise exc.DBAPIError.instance(compiled.text, None, error, driver.Error) from error

    def _compile(self, dialect: sql.Dialect) -> _Compiled:
        compiler = self._statement.compile(dialect=dialect, column_keys=self._sets)
        assert isinstance(compiler, SQLCompiler)
        parameters = []
        for name in compiler.positiontup or compiler.bind_names.values():
            bind = compiler.binds[name]
            convert = bind.type.dialect_impl(dialect).bind_processor(dialect)
            parameters.append((name, bind.value, convert))
        self._compiled[dialect.name] = _Compiled(compiler.string, compiler.positional, parameters)
        return self._compiled[dialect.name]

    def _conversions(self, dialect: sql.Dialect, found: Any) -> Iterator[tuple[int, _Convert]]:
        assert isinstance(self._statement, sql.Select | sql.Delete)
        for index, column in enumerate(self._statement.exported_columns):
            if convert := column.type.dialect_impl(dialect).result_processor(
                dialect, found[index][1]
            ):
                yield index, convert
