"""Bringing a database to today's schema, with any number of processes starting at once."""

import threading
from pathlib import Path

import sqlalchemy as sql

from signoff.errors import SignoffError
from signoff.store.tables import RunRow

VERSION_TABLE = "signoff_version"
MIGRATIONS = Path(__file__).with_name("migrations")
REVISION = max(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))

# Alembic keeps its connection in a global, so two stores in one process must take turns.
_ALEMBIC = threading.Lock()


def upgrade(engine: sql.Engine) -> None:
    with engine.connect() as connection:
        if _revision(connection) == REVISION:
            return
    if engine.dialect.name == "postgresql":
        with engine.begin() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('signoff'))")
            _migrate(connection)
        return
    from filelock import FileLock

    # The switch to WAL fails at once if another process is making it, whatever the busy timeout.
    with FileLock(f"{engine.url.database}.lock"), engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        _migrate(connection)


def _revision(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(sql.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found and found > REVISION:
        raise SignoffError(
            "store_too_new",
            f"A newer signoff wrote this store (schema {found}, not {REVISION}). Upgrade signoff.",
        )
    return found


def _migrate(connection: sql.Connection) -> None:
    if _revision(connection) is None:
        _create(connection)
    else:
        run_migrations(connection)


def _create(connection: sql.Connection) -> None:
    """A new store is made from the tables. A test checks that the migrations reach the same."""
    RunRow.table.metadata.create_all(connection)
    column = sql.Column("version_num", sql.String(32), primary_key=True)
    version = sql.Table(VERSION_TABLE, sql.MetaData(), column)
    version.create(connection)
    connection.execute(version.insert().values(version_num=REVISION))


def run_migrations(connection: sql.Connection, up_to: str = "head") -> None:
    # Imported here because it is slow to load, and most starts find nothing to do.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(settings, up_to)
