"""Telling a tab when to fetch its views again. Nothing but marks goes this way."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from signoff.client import access
from signoff.client.caller import Caller
from signoff.client.run import Run, watch
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db
from signoff.store.db.changes import ANY_RUN
from signoff.store.db.tables import RunRow
from signoff.store.record import marks
from signoff.store.runs import runs

# No event says that a worker has gone or a group has changed, so it also looks this often.
_BEAT_SECONDS = 3
_PAUSE_SECONDS = 0.5
_PAUSE_IN_A_REPLY_SECONDS = 0.1


@dataclass(frozen=True)
class Watched:
    """What the tab's screen is about, if anything."""

    session: str | None = None
    request: str | None = None
    run: str | None = None
    rules: bool = False


class Changes(BaseModel):
    """Fetch the lists or the screen again when its mark is not the one that you last saw."""

    lists: str
    screen: str
    needs_worker: bool


async def now(caller: Caller, watched: Watched) -> Changes:
    run, screen = await caller.read(_screen, watched)
    lists = _digest(await caller.read(marks.of_lists))
    return Changes(lists=lists, screen=screen, needs_worker=await _stuck(caller, run))


async def follow(caller: Caller, watched: Watched) -> AsyncGenerator[Changes, None]:
    """It ends in an outage, so that the tab asks again and is told of it."""
    changes, sent = caller.services.store.changes, None
    lists, stuck, lists_due, beat_due = "", False, 0.0, 0.0
    with changes.subscribe(ANY_RUN) as changed, suppress(SignoffError):
        while True:
            changed.clear()
            run, screen = await caller.read(_screen, watched)
            if (began := time.monotonic()) >= lists_due:
                lists = _digest(await caller.read(marks.of_lists))
                # Less often for a huge inbox, or open tabs alone could keep the store busy.
                rest = min(20 * (time.monotonic() - began), _BEAT_SECONDS)
                lists_due = began + max(rest, _PAUSE_SECONDS)
            else:
                changed.set()  # The lists are still owed a look.
            beat = began >= beat_due
            if beat or (stuck and sent and sent.screen != screen):
                stuck, beat_due = await _stuck(caller, run), began + _BEAT_SECONDS
            moving = sent is not None and sent.screen != screen
            latest = Changes(lists=lists, screen=screen, needs_worker=stuck)
            if beat or latest != sent:
                yield (sent := latest)
            if run:
                await watch(caller.services.store, run)
            await asyncio.sleep(_PAUSE_IN_A_REPLY_SECONDS if moving else _PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _BEAT_SECONDS)


def _screen(db: Db, person: Person, watched: Watched) -> tuple[RunRow | None, str]:
    if watched.rules:  # Windows move and standing approvals run out, with no write to tell of it.
        return None, _digest([time.time() // _BEAT_SECONDS])
    id = None
    try:
        if watched.session:
            id = access.session(db, person, watched.session).last_run
        elif watched.request:
            id = access.request(db, person, watched.request).run
        elif watched.run:
            id = access.run(db, person, watched.run).id
    except SignoffError:  # It may be there later, as a new chat will.
        pass
    run = runs.find(db, id) if id else None
    return run, _digest(marks.of_run(db, run)) if run else ""


async def _stuck(caller: Caller, run: RunRow | None) -> bool:
    if run is None or run.status != "running":
        return False
    with suppress(SignoffError, TimeoutError):  # Temporal's trouble must not silence the store.
        status = await asyncio.wait_for(Run(caller.services, run.id).status(), 2)
        return status.needs_worker
    return False


def _digest(mark: list[Any]) -> str:
    return hashlib.sha256(repr(mark).encode()).hexdigest()[:16]
