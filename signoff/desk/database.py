"""The desk's own tables: in SQLite under SIGNOFF_HOME, or in the PostgreSQL that workers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import sqlalchemy as sa
from sqlalchemy import exc

from signoff import SignoffError, settings


class Money(sa.TypeDecorator[Decimal]):
    """Yuan, stored as whole fen: SQLite would keep a decimal as a float."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else int(value.scaleb(2))

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(value).scaleb(-2)


class Text(sa.TypeDecorator[str]):
    """Text from a model or a user. PostgreSQL would refuse a NUL in it."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


# Nothing migrates these tables, and old databases must open: add a table, never change one.
TABLES = sa.MetaData()
LEDGER = sa.Table(
    "desk_ledger",
    TABLES,
    sa.Column("key", Text, primary_key=True),
    sa.Column("run", Text, nullable=False),
    sa.Column("order_id", Text, nullable=False, index=True),
    sa.Column("customer", Text, nullable=False),
    sa.Column("amount", Money, nullable=False),
    sa.Column("reason", Text, nullable=False),
    sa.Column("approved_by", Text),
    sa.Column("paid_at", Text, nullable=False),
)
CLAIMS = sa.Table(
    "desk_allowance_claims",
    TABLES,
    sa.Column("key", Text, primary_key=True),
    sa.Column("order_id", Text, nullable=False, index=True),
    sa.Column("amount", Money, nullable=False),
)
TICKETS = sa.Table(
    "desk_tickets",
    TABLES,
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", Text, nullable=False, unique=True),
    sa.Column("customer", Text, nullable=False, index=True),
    sa.Column("title", Text, nullable=False),
    sa.Column("description", Text, nullable=False),
    sa.Column("priority", Text, nullable=False),
    sa.Column("state", Text, nullable=False),
)

SAMPLE_TICKETS = [
    (1001, "sample-1", "zhangsan", "左耳没有声音 No sound on the left", "#12345", "high", "open"),
    (1002, "sample-2", "zhangsan", "补开发票 Invoice needed", "#12001", "low", "closed"),
    (1003, "sample-3", "wangwu", "咖啡机漏水 Machine leaks", "#23456", "normal", "open"),
]

_TAKE_WRITE_LOCK = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": f"SELECT pg_advisory_xact_lock({int.from_bytes(b'desk')})",
}


class Database:
    """Opens it, and makes its tables if they are missing."""

    def __init__(self) -> None:
        self._engine = _engine()
        self.read, self.close = self._engine.connect, self._engine.dispose
        try:
            with self.write() as db:
                TABLES.create_all(db)
                if not db.execute(TICKETS.select().limit(1)).first():
                    db.execute(TICKETS.insert().values(SAMPLE_TICKETS))
        except exc.DBAPIError as error:
            self.close()
            url, cause = self._engine.url.set(query={}), str(error.orig).partition("\n")[0]
            remedy = "Check SIGNOFF_DATABASE_URL and SIGNOFF_HOME."
            message = f"The desk cannot open {url}: {cause}. {remedy}"
            raise SignoffError("desk_database", message) from None

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction with no other writer in any process: what it reads stays true."""
        with self._engine.begin() as db:
            db.exec_driver_sql(_TAKE_WRITE_LOCK[db.dialect.name])
            yield db


def _engine() -> sa.Engine:
    shared = settings.get("SIGNOFF_DATABASE_URL")
    if not shared.startswith("postgres"):
        file = sa.URL.create("sqlite", database=str(settings.home() / "desk.db"))
        return sa.create_engine(file, connect_args={"timeout": 30})
    try:
        url = sa.make_url(shared).set(drivername="postgresql+psycopg")
        # At a stricter level, a writer would not see what was committed while it waited.
        return sa.create_engine(url, isolation_level="READ COMMITTED", pool_pre_ping=True)
    except ImportError:
        problem = "PostgreSQL needs psycopg. Install signoff with its 'postgres' extra."
    except (exc.ArgumentError, ValueError):
        problem = "SIGNOFF_DATABASE_URL must look like postgresql://user:password@host:5432/name."
    raise SignoffError("desk_database", problem)
