"""Waking a run's readers. One watcher serves a whole process, so an idle reader costs nothing."""

import asyncio
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sql

from signoff.store.db.transaction import Db

logger = logging.getLogger(__name__)

_CHANNEL = "signoff"
_NOTIFY = sql.text(f"SELECT pg_notify('{_CHANNEL}', unnest(CAST(:payloads AS text[])))")
_SQLITE_INTERVAL = 0.015
_SLOW_INTERVAL = 0.5
_POLLS_BEFORE_LISTENING = 60

ANY_RUN = ""
"""To subscribe to, in place of a run's id."""


class Changes:
    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine
        self._url = engine.url
        self._warned = False
        self._postgresql = engine.dialect.name == "postgresql"
        self._readers: dict[str, dict[asyncio.Event, bool]] = {}
        self._watcher: asyncio.Task[None] | None = None

    @contextmanager
    def subscribe(self, run: str, *, end_only: bool = False) -> Iterator[asyncio.Event]:
        """A flag that is set when the run may have new events. Clear it before reading."""
        flag = asyncio.Event()
        self._readers.setdefault(run, {})[flag] = end_only
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            yield flag
        finally:
            del self._readers[run][flag]
            if not self._readers[run]:
                del self._readers[run]

    def announce(self, db: Db, *runs: str, ended: bool) -> None:
        """Tell other processes, once this transaction commits."""
        if self._postgresql:
            db.execute(_NOTIFY, {"payloads": [f"{ended:d}{run}" for run in runs]})

    def wake(self, run: str, ended: bool) -> None:
        readers = self._readers.get(run, {}) | self._readers.get(ANY_RUN, {})
        for flag, end_only in readers.items():
            if ended or not end_only:
                flag.set()

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    async def _watch(self) -> None:
        while self._readers:
            try:
                await (self._listen() if self._postgresql else self._poll())
            except Exception as error:
                if self._postgresql and not self._warned:
                    cause = str(error).partition("\n")[0]
                    logger.warning("Cannot LISTEN to the store, so readers poll it: %s", cause)
                    self._warned = True
                await self._poll_slowly(_POLLS_BEFORE_LISTENING if self._postgresql else 1)

    async def _listen(self) -> None:
        import psycopg

        # Not the URL as text: SQLAlchemy and libpq differ on how to spell one.
        _, given = self._engine.dialect.create_connect_args(self._url)
        settings: dict[str, Any] = {**given, "autocommit": True}
        async with await psycopg.AsyncConnection.connect(**settings) as connection:
            await connection.execute(f"LISTEN {_CHANNEL}")
            self._wake_all()  # For whatever was committed while nobody listened.
            # PgBouncer in transaction mode accepts LISTEN, and then passes nothing on.
            await asyncio.to_thread(self._send_a_test)
            if not [each async for each in connection.notifies(timeout=2, stop_after=1)]:
                raise TimeoutError("no notification came through, as happens behind a pooler")
            self._wake_all()
            async for notice in connection.notifies():
                self.wake(notice.payload[1:], ended=notice.payload[0] == "1")

    def _send_a_test(self) -> None:
        with self._engine.begin() as connection:
            self.announce(Db(connection), "", ended=False)

    def _wake_all(self) -> None:
        for run in self._readers:
            self.wake(run, ended=True)

    async def _poll_slowly(self, times: int) -> None:
        for _ in range(times):
            await asyncio.sleep(_SLOW_INTERVAL)
            self._wake_all()

    async def _poll(self) -> None:
        """SQLite cannot notify, but it says for free whether anyone has committed."""
        seen_version, seen = None, set[tuple[str, int, str]]()
        with closing(sqlite3.connect(str(self._url.database), timeout=0)) as connection:
            while self._readers:
                version = connection.execute("PRAGMA data_version").fetchone()
                if version != seen_version:
                    marks = ",".join("?" * len(self._readers))
                    query = f"SELECT id, last_seq, status FROM signoff_runs WHERE id IN ({marks})"
                    latest = set(connection.execute(query, list(self._readers)))
                    for run, _, status in latest - seen:
                        self.wake(run, ended=status != "running")
                    self.wake(ANY_RUN, ended=False)
                    seen_version, seen = version, latest
                await asyncio.sleep(_SQLITE_INTERVAL)
