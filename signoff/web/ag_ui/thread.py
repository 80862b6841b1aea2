"""One request of a front end: what it starts or decides, and the events that answer it."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from signoff.client.run import Run
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import Event, RunFinished
from signoff.store import Db
from signoff.store.calls import requests
from signoff.store.database import through_outages
from signoff.store.messages import queued
from signoff.store.people.access import may
from signoff.store.runs import runs
from signoff.text import preview, to_json
from signoff.web import access
from signoff.web.ag_ui import resume
from signoff.web.ag_ui.screen import Calls, Json, Screen, interrupt, last_words, run_of_restored
from signoff.web.ag_ui.shapes import Resume, RunAgentInput, ShownMessage
from signoff.web.gateway import Gateway

GATHER_SECONDS = 3.0
"""How long an interrupt waits for calls beside it, which may have requests of their own."""

_RESTORED_RUNS = 50


class Thread:
    def __init__(self, gateway: Gateway, caller: Person, agent: str, body: RunAgentInput) -> None:
        self._gateway, self._caller, self._agent, self._body = gateway, caller, agent, body
        self._client, self._store = gateway.client_for(caller), gateway.store
        self._screen = Screen(each.model_dump(exclude_none=True) for each in body.messages)
        self._ids = {"threadId": body.thread_id, "runId": body.run_id}
        self._seen_up_to = 0

    @property
    def started(self) -> Json:
        return {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}

    async def begin(self) -> Run:
        """Do what the request asks, and return the run to follow."""
        resumed = await self._resume(self._body.resume) if self._body.resume else None
        if (said := self._body.newest) is None:
            return self._client.run(resumed) if resumed else await self._restore()
        # The same message again is the same run, which is how a stream is picked up.
        run = await self._store.read(self._run_that_has, said, resumed) or await self._deliver(said)
        self._seen_up_to = self._seen_up_to if run == resumed else 0
        return self._client.run(run)

    async def events(self, run: Run) -> AsyncGenerator[Json, None]:
        yield self.started
        if not (self._body.resume or self._body.newest):
            yield self._screen.snapshot()
        calls, seq = Calls(), 0
        async with aclosing(_with_lulls(run.events())) as events:
            async for event in events:
                if event:
                    calls.note(event)
                    shown, seq = self._screen.show(event), event.seq
                    for each in shown if seq > self._seen_up_to else ():
                        yield each
                if isinstance(event, RunFinished):
                    yield self._ending(event)
                elif calls.asking and (event is None or calls.all_waiting):
                    read: Any = partial(self._store.read, self._to_decide, run.id, seq)
                    if mine := await through_outages(read):
                        for each in self._screen.pause():
                            yield each
                        yield self._finished(type="interrupt", interrupts=mine)
                        return

    def _id_of(self, said: ShownMessage) -> str:
        where = [self._gateway.services.task_queue, self._agent, self._body.thread_id]
        same = [*where, self._caller.tenant, self._caller.name, said.id, said.text]
        return f"run-{hashlib.sha256(to_json(same).encode()).hexdigest()[:20]}"

    def _run_that_has(self, db: Db, said: ShownMessage, resumed: str | None) -> str | None:
        if resumed and said.text == last_words(runs.first_event(db, resumed)):
            return resumed
        if (restored := run_of_restored(said.id)) and self._in_thread(db, restored):
            return resumed or restored
        conversation = runs.session_conversation(self._caller.tenant or "", self._body.thread_id)
        row = queued.run_that_was_sent(db, conversation, self._id_of(said))
        return row.id if row else None

    async def _deliver(self, said: ShownMessage) -> str:
        """Start a run with the message, or send it to the one that is open."""
        id, name, thread = self._id_of(said), self._caller.name, self._body.thread_id
        values = await self._gateway.default_values(self._agent, name)
        run = await self._store.read(runs.keyed_id, id)
        while True:
            try:
                input = self._body.as_input(said)
                await self._client.start(
                    self._agent, input, id=run, session=thread, user=name, values=values
                )
                return run
            except runs.SessionBusy as busy:
                if await self._send(busy, said.text, id):
                    return busy.run
            except SignoffError as error:
                if error.code == "run_exists":  # The same message, from a screen that has changed.
                    return run
                if error.code == "session_forbidden":
                    raise access.missing("session", thread) from None
                raise

    async def _send(self, busy: runs.SessionBusy, text: str, id: str) -> bool:
        """False if the run has ended meanwhile."""
        await self._gateway.require_served((await self._store.read(runs.get, busy.run)).agent)
        if await self._store.read(self._to_decide, busy.run):  # AG-UI wants a resume first.
            raise busy
        try:
            await self._client.run(busy.run).send(text, id=id)
        except SignoffError as error:
            if error.code != "run_ended":
                raise
            return False
        return True

    async def _resume(self, entries: list[Resume]) -> str:
        payloads = [resume.payload_of(entry) for entry in entries]
        rows = [
            await self._store.read(access.decidable_request, self._caller, entry.interrupt_id)
            for entry in entries
        ]
        for row in rows:
            if not await self._store.read(self._in_thread, row.run):
                raise access.missing("request", row.id)
        for row, payload in zip(rows, payloads, strict=True):
            await resume.decide(self._client, row, payload, self._caller.name)
        last = max(rows, key=lambda row: row.serial)
        self._seen_up_to = last.opened.seq
        return last.run

    async def _restore(self) -> Run:
        """For a front end that has lost its messages, as on a reload."""
        thread = self._body.thread_id
        found = await self._client.runs(
            user=self._caller.name, session=thread, limit=_RESTORED_RUNS
        )
        if not found:
            message = f"Thread {preview(thread)!r} is empty. Send a message with the role user."
            raise SignoffError("empty_input", message)
        last, *earlier = (self._client.run(each.run) for each in found)
        for run in reversed(earlier):
            async for event in run.events():
                self._screen.restore(event)
        self._screen.restore(await self._store.read(runs.first_event, last.id))
        return last

    def _to_decide(self, db: Db, run: str, read_up_to: int | None = None) -> list[Json]:
        if read_up_to is not None and runs.get(db, run).last_seq > read_up_to:
            return []
        # A decision of this request's may still be queued, and is not asked for again.
        answered = {entry.interrupt_id for entry in self._body.resume or ()}
        asked = (row for row in requests.of_run(db, run) if row.is_open and row.id not in answered)
        return [interrupt(row.opened) for row in asked if may(db, self._caller, "decide", row)]

    def _in_thread(self, db: Db, run: str) -> bool:
        with suppress(SignoffError):
            return access.own_run(db, self._caller, run).session == self._body.thread_id
        return False

    def _ending(self, finished: RunFinished) -> Json:
        if finished.status == "cancelled":
            return self._finished(type="cancelled")
        if finished.error:
            return failed(finished.error.code, finished.error.message)
        result = {} if finished.output is None else {"result": finished.output}
        return self._finished(type="success") | result

    def _finished(self, **outcome: object) -> Json:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def failed(code: str, message: str) -> Json:
    return {"type": "RUN_ERROR", "code": code, "message": message}


async def _with_lulls(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event | None, None]:
    """The events, and None once for each lull between two."""
    async with aclosing(events):
        while True:
            coming = asyncio.ensure_future(anext(events, None))
            try:
                if not (await asyncio.wait([coming], timeout=GATHER_SECONDS))[0]:
                    yield None
                if (event := await coming) is None:
                    return
            finally:
                coming.cancel()
                await asyncio.wait([coming])  # A generator cannot be closed while it runs.
            yield event
