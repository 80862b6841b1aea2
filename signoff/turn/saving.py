"""Saving a worker's drafts, all in one commit: promptly if someone watches, and else rarely."""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from signoff.errors import StoreUnavailable
from signoff.step.host import Host
from signoff.store.runs import deltas
from signoff.store.runs.deltas import Batch
from signoff.store.runs.turns import Lease
from signoff.turn.draft import Draft

T = TypeVar("T")

_WATCHED_SECONDS = 0.05
_UNWATCHED_SECONDS = 1


def _next_due() -> int:
    """On a whole second, so that unwatched drafts share their commits too."""
    return math.ceil(time.monotonic() + _UNWATCHED_SECONDS)


@dataclass(eq=False)
class _Open:
    run: str
    lease: Lease
    draft: Draft
    work: asyncio.Task[Any]
    failure: asyncio.Future[Exception] = field(default_factory=asyncio.Future)
    due: int = field(default_factory=_next_due)
    saved: asyncio.Event | None = None  # Set once its last batch has had its transaction.


class Saving:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._open: set[_Open] = set()
        self._rounds: asyncio.Task[None]

    async def during(self, work: Coroutine[Any, Any, T], run: str, lease: Lease, draft: Draft) -> T:
        """Save deltas while `work` adds them. The last batch stays pending."""
        open = _Open(run, lease, draft, task := asyncio.create_task(work))
        if not self._open:  # In a context of its own, since it outlives this step.
            self._rounds = asyncio.create_task(self._go_round(), context=Context())
        self._open.add(open)
        try:
            ends: list[asyncio.Future[Any]] = [task, open.failure]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if open.saved:  # Or the reply could be stored ahead of its own beginning.
                await open.saved.wait()
            if open.failure.done():
                raise open.failure.result()
            return task.result()
        finally:
            task.cancel()
            self._open.remove(open)
            if not self._open:
                self._rounds.cancel()

    async def _go_round(self) -> None:
        while True:
            await asyncio.sleep(_WATCHED_SECONDS)
            watched = set[str]()
            with suppress(Exception):  # Only a save that fails need end an attempt.
                watched = await self._host.store.read(deltas.watched, {o.run for o in self._open})
            now = time.monotonic()
            due = [open for open in self._open if open.run in watched or now >= open.due]
            for open in due:
                open.draft.pace.hurry()
            await asyncio.sleep(0)  # They read what has gathered.
            going = (o for o in due if not (o.work.done() or o.failure.done()) and o in self._open)
            if batches := {o: Batch(o.run, o.lease, new) for o in going if (new := o.draft.take())}:
                await self._save(batches)

    async def _save(self, batches: dict[_Open, Batch]) -> None:
        store, saved = self._host.store, asyncio.Event()
        for open in batches:
            open.saved = saved
        try:
            outcomes = await store.transact(deltas.save, store.changes, list(batches.values()))
        except Exception as error:  # It may have been committed, so only a new attempt can go on.
            message = f"Cannot save a draft. {error}"
            outcomes = [StoreUnavailable("store_unavailable", message) for _ in batches]
        for (open, batch), outcome in zip(batches.items(), outcomes, strict=True):
            if isinstance(outcome, Exception):
                open.failure.set_result(outcome)
            elif outcome:
                open.due = _next_due()
                store.changes.wake(open.run, ended=False)
            else:
                open.draft.put_back(batch.deltas)
        saved.set()
