"""A SQLAlchemy engine set up for SQLite or for PostgreSQL."""

import re
from typing import Any

import sqlalchemy as sql
from sqlalchemy import event, exc

from signoff.errors import SignoffError, missing_extra

CONNECTIONS = 8

# A frozen worker would otherwise hold its run's lock against the one that takes over.
_IDLE_LIMIT = "idle_in_transaction_session_timeout = '5s'"


def create(url: str) -> sql.Engine:
    try:
        parsed = _parse(url)
    except (exc.ArgumentError, ValueError):
        raise _unusable() from None
    match parsed.get_backend_name():
        case "sqlite" if parsed.database not in (None, "", ":memory:"):
            return _sqlite(parsed.set(drivername="sqlite"))
        case "postgres" | "postgresql":
            return _postgresql(parsed.set(drivername="postgresql+psycopg"))
    raise _unusable()


def _parse(url: str) -> sql.URL:
    """SQLAlchemy takes several hosts only in the query. PostgreSQL lists them before it."""
    several = re.fullmatch(r"(postgres[^:]*://(?:[^/]*@)?)([^/@?]*,[^/@?]*)(.*)", url)
    if several is None:
        return sql.make_url(url)
    before, hosts, after = several.groups()
    return sql.make_url(before + after).update_query_dict({"host": hosts.split(",")})


def _sqlite(url: sql.URL) -> sql.Engine:
    engine = sql.create_engine(
        url,
        # The store issues BEGIN IMMEDIATE itself; the driver's BEGIN would take the lock too late.
        connect_args={"isolation_level": None, "timeout": 10},
        pool_size=CONNECTIONS,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # With less than FULL, a power cut could forget that a payment had started.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")

    return engine


def _postgresql(url: sql.URL) -> sql.Engine:
    try:
        engine = sql.create_engine(
            url,
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10},
            pool_size=CONNECTIONS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise missing_extra("PostgreSQL", "postgres") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        # A pooler such as PgBouncer makes up a process id. Behind one, nothing outlives a
        # transaction: neither a prepared statement nor a setting.
        [pid] = connection.execute("SELECT pg_backend_pid()").fetchone()
        record.info["pooled"] = pid != connection.info.backend_pid
        if record.info["pooled"]:
            connection.prepare_threshold = None
        else:
            connection.execute(f"SET {_IDLE_LIMIT}")
        connection.commit()

    @event.listens_for(engine, "begin")
    def limit_this_transaction(connection: sql.Connection) -> None:
        if connection.info.get("pooled"):
            connection.exec_driver_sql(f"SET LOCAL {_IDLE_LIMIT}")

    return engine


def _unusable() -> SignoffError:
    return SignoffError(
        "invalid_database_url",
        "SIGNOFF_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.",
    )
