"""Noting the SQL that this process runs."""

from contextlib import contextmanager
from unittest.mock import patch

import sqlalchemy as sql

from signoff.store.db import prepared


@contextmanager
def statements():
    """A list of each statement's text and parameters."""
    noted, bind = [], prepared._Compiled.bind

    def note(connection, cursor, statement, parameters, *_):
        noted.append((statement, parameters))

    def note_prepared(compiled, bound):
        noted.append((compiled.text, parameters := bind(compiled, bound)))
        return parameters

    sql.event.listen(sql.Engine, "before_cursor_execute", note)
    try:
        with patch.object(prepared._Compiled, "bind", note_prepared):
            yield noted
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", note)
