"""Waking a run's readers. One watcher serves a whole process, so an idle reader costs nothing."""

import asyncio
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sql

from signoff.store.transaction import Db

logger = logging.getLogger(__name__)

_CHANNEL = "signoff"
_NOTIFY = sql.select(sql.func.pg_notify(_CHANNEL, sql.bindparam("run")))
_SQLITE_INTERVAL = 0.015


class Changes:
    def __init__(self, engine: sql.Engine) -> None:
        self._url = engine.url
        self._postgresql = engine.dialect.name == "postgresql"
        self._readers: dict[str, set[asyncio.Event]] = {}
        self._watcher: asyncio.Task[None] | None = None

    @contextmanager
    def subscribe(self, run: str) -> Iterator[asyncio.Event]:
        """A flag that is set when the run may have new events. Clear it before reading."""
        flag = asyncio.Event()
        self._readers.setdefault(run, set()).add(flag)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            yield flag
        finally:
            self._readers[run].discard(flag)
            if not self._readers[run]:
                del self._readers[run]

    def announce(self, db: Db, run: str) -> None:
        """Tell other processes, once this transaction commits."""
        if self._postgresql:
            db.execute(_NOTIFY, {"run": run})

    def wake(self, *runs: str) -> None:
        for run in runs:
            for flag in self._readers.get(run, ()):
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
                logger.debug("Lost the store's change feed: %s", error)
                await asyncio.sleep(0.5)

    async def _listen(self) -> None:
        import psycopg

        url = self._url.set(drivername="postgresql").render_as_string(hide_password=False)
        async with await psycopg.AsyncConnection.connect(
            url, autocommit=True, connect_timeout=5, keepalives_idle=10, keepalives_interval=2
        ) as connection:
            await connection.execute(f"LISTEN {_CHANNEL}")
            self.wake(*self._readers)  # For whatever was committed while nobody listened.
            async for notice in connection.notifies():
                self.wake(notice.payload)

    async def _poll(self) -> None:
        """SQLite cannot notify, but it says for free whether anyone has committed."""
        seen_version, seen = None, dict[str, int]()
        with closing(sqlite3.connect(str(self._url.database), timeout=0)) as connection:
            while self._readers:
                version = connection.execute("PRAGMA data_version").fetchone()
                if version != seen_version:
                    marks = ",".join("?" * len(self._readers))
                    query = f"SELECT id, last_seq FROM signoff_runs WHERE id IN ({marks})"
                    latest = dict(connection.execute(query, list(self._readers)))
                    self.wake(*(run for run, seq in latest.items() if seen.get(run) != seq))
                    seen_version, seen = version, latest
                await asyncio.sleep(_SQLITE_INTERVAL)
