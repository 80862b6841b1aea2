"""The store's front door: runs a function in a transaction, on a thread."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Concatenate, ParamSpec, Self, TypeVar

import sqlalchemy as sql
from sqlalchemy import exc
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_exponential

from signoff.core.notes import Withheld
from signoff.errors import SignoffError, StoreUnavailable
from signoff.store.db import engine, identity
from signoff.store.db.changes import Changes
from signoff.store.db.engine import upgrade
from signoff.store.db.prepared import Prepared
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx
from signoff.text import preview
from signoff.withheld import collected, withheld

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("signoff")

_BEGIN_IMMEDIATE = Prepared(sql.text("BEGIN IMMEDIATE"))


class Store:
    id: str
    """Made with the database, so a copy or a restored backup is the same store."""

    def __init__(self, url: str) -> None:
        self._engine = engine.create(url)
        self._sqlite = self._engine.dialect.name == "sqlite"
        self._readers = ThreadPoolExecutor(engine.CONNECTIONS // 2, "signoff-read")
        # SQLite takes one writer at a time, and a queue is faster than its sleep-and-try-again.
        writers = 1 if self._sqlite else engine.CONNECTIONS
        self._writers = ThreadPoolExecutor(writers, "signoff-write")
        self._writing: sql.Connection | None = None  # SQLite's one writer keeps its connection.
        self.changes = Changes(self._engine)

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        store = cls(url)
        try:
            await store._run(store._writers, lambda: upgrade(store._engine))
            known = await store.read(identity.find)
            store.id = known or await store.transact(identity.create)
            yield store
        finally:
            await store.changes.close()
            if store._writing:
                await store._run(store._writers, store._writing.close)
            store._readers.shutdown(wait=False)
            store._writers.shutdown(wait=False)
            store._engine.dispose()

    @property
    def location(self) -> str:
        return self._engine.url.set(query={}).render_as_string(hide_password=True)

    async def ping(self) -> None:
        await self.read(lambda db: db.execute(sql.select(1)).one())

    async def read(
        self, query: Callable[Concatenate[Db, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(self._readers, lambda: self.read_blocking(query, *args, **kwargs))

    def read_blocking(
        self, query: Callable[Concatenate[Db, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For what users' code reads, which may be sync."""
        with self._engine.connect() as connection:
            return query(Db(connection), *args, **kwargs)

    async def transact(
        self, change: Callable[Concatenate[Db, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Make a change that is not about one existing run."""

        def work() -> T:
            if not self._sqlite:
                with self._engine.begin() as connection:
                    return change(Db(connection), *args, **kwargs)
            connection = self._writing = self._writing or self._engine.connect()
            with connection.begin():
                _BEGIN_IMMEDIATE.change(connection, {})
                return change(Db(connection), *args, **kwargs)

        return await self._run(self._writers, work)

    async def write(
        self,
        run: str,
        change: Callable[Concatenate[RunTx, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Make a change under the run's lock, and wake its readers if it emitted events."""
        # In the same transaction, so that a reference is never read before the audit has its text.
        step = collected.get()
        raised = step.unnoted if step and step.run == run else []

        def work(db: Db) -> tuple[T, bool, bool]:
            tx = RunTx(db.connection, run)
            for each in () if tx.run.pruned else raised:
                tx.note(Withheld, "withheld", f"withheld:{each.reference}", **vars(each))
            result = change(tx, *args, **kwargs)
            emitted, ended = tx.save(), tx.run.status != "running"
            if emitted:
                self.changes.announce(db, run, ended=ended)
            return result, emitted, ended

        result, emitted, ended = await self.transact(work)
        if step:
            step.noted.update(raised)
        if emitted:
            self.changes.wake(run, ended)
        return result

    async def _run(self, threads: Executor, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work)
        except exc.DBAPIError as error:
            cause = preview(str(error.orig).partition("\n")[0])
            message = (
                f"Cannot use the store at {self.location}: {cause}. Check SIGNOFF_DATABASE_URL."
            )
            transient = exc.OperationalError | exc.InterfaceError | exc.InternalError
            if isinstance(error, transient) or error.connection_invalidated:
                raise StoreUnavailable("store_unavailable", message) from error
            if collected.get():  # In a step, where it becomes the run's own error.
                message = f"The store raised {withheld(error, 'the store', message)}."
            raise SignoffError("store_error", message) from error


async def through_outages(operation: Callable[[], Awaitable[T]], holding: str = "") -> T:
    """For the callers that Temporal cannot retry: a reader, and whoever holds a tool's result.

    Args:
        holding: What would be lost if this process ended meanwhile, for the log.
    """

    def warn(state: RetryCallState) -> None:
        if holding and state.outcome and state.attempt_number % 30 == 1:  # About once a minute.
            cause = state.outcome.exception()
            log.warning("Holding %s in memory, so keep this worker running. %s", holding, cause)

    with suppress(StoreUnavailable):  # Setting up the retries costs as much as a short read.
        return await operation()

    @retry(
        retry=retry_if_exception_type(StoreUnavailable),
        wait=wait_exponential(0.1, max=2),
        before_sleep=warn,
    )
    async def attempt() -> T:
        return await operation()

    return await attempt()
