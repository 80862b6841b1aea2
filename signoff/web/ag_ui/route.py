"""One request of a front end: what it starts or decides, and the events that answer it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from fastapi import Request, Response

from signoff.client import access, conversations, hosted
from signoff.client.caller import Caller, SessionBusy, through_outages
from signoff.client.run import Run
from signoff.core.request_view import RequestView
from signoff.errors import RequestRefused, SignoffError
from signoff.events import Event, RunFinished
from signoff.text import preview, to_json
from signoff.web import stream
from signoff.web.ag_ui.screen import Calls, Json, Screen, interrupt, last_words, run_of_restored
from signoff.web.ag_ui.shapes import Payload, Resume, RunAgentInput, ShownMessage
from signoff.web.gateway import Gateway
from signoff.web.routing import Id, TheCaller, TheGateway, guarded_router

router = guarded_router("/api")

GATHER_SECONDS = 3.0
"""How long an interrupt waits for calls beside it, which may have requests of their own."""

_RESTORED_RUNS = 50

# AG-UI wants what is wrong with a resume, or in the way of a message, told as an event.
_TOLD_IN_THE_STREAM = {
    "invalid_resume",
    "unknown_request",
    "not_allowed",
    "session_busy",
    "blocked",
}


@router.post(
    "/ag-ui/{agent}",
    response_class=Response,
    responses={200: {"content": {stream.MEDIA_TYPE: {}}}},
)
async def talk_in_ag_ui(
    gateway: TheGateway, caller: TheCaller, request: Request, agent: Id, body: RunAgentInput
) -> Response:
    """AG-UI 1.0. A thread is a session, and a request that you may decide is an interrupt."""
    await gateway.require_open_to(caller, agent, body.thread_id)
    await hosted.agent(gateway.services, agent)
    thread = _Thread(gateway, caller, agent, body)
    try:
        run = await thread.begin()
    except SignoffError as error:
        if not (isinstance(error, RequestRefused) or error.code in _TOLD_IN_THE_STREAM):
            raise
        refusal = (thread.started, _failed(error.code, error.message))
        return Response("".join(map(_framed, refusal)), media_type=stream.MEDIA_TYPE)
    return stream.EventStream(gateway, request, run.id, thread.events(run), _framed)


class _Thread:
    def __init__(self, gateway: Gateway, caller: Caller, agent: str, body: RunAgentInput) -> None:
        self._gateway, self._caller, self._agent, self._body = gateway, caller, agent, body
        self._session = body.thread_id
        self._screen = Screen(each.model_dump(exclude_none=True) for each in body.messages)
        self._ids = {"threadId": body.thread_id, "runId": body.run_id}
        self.started = {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}
        self._seen_up_to = 0

    async def begin(self) -> Run:
        """Do what the request asks, and return the run to follow."""
        if said := self._body.newest:
            self._body.as_input(said)  # If it is refused, no answer must count without it.
        resumed = await self._resume(self._body.resume) if self._body.resume else None
        if said is None:
            return await (self._caller.run(resumed) if resumed else self._restore())
        run = await self._run_that_has(said, resumed)
        self._seen_up_to = self._seen_up_to if run == resumed else 0
        return await self._caller.run(run)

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
                    mine = await through_outages(partial(self._interrupts, run.id, seq))
                    if mine:
                        for each in self._screen.pause():
                            yield each
                        yield self._finished(type="interrupt", interrupts=mine)
                        return

    async def _run_that_has(self, said: ShownMessage, resumed: str | None) -> str:
        """The same message again is the same run, which is how a stream is picked up."""
        read, person = self._caller.read, self._caller.person
        if resumed and said.text == last_words(await read(conversations.first_event, resumed)):
            return resumed
        if restored := run_of_restored(said.id):
            is_ours = await read(conversations.has_run, self._session, restored)
            if is_ours:
                return resumed or restored
        where = [self._gateway.services.task_queue, self._agent, self._session]
        id = conversations.id_from(*where, person.tenant, person.name, said.id, said.text)
        run, has_it = await read(conversations.run_for_message, self._session, id)
        return run if has_it else await self._deliver(said, id, run)

    async def _deliver(self, said: ShownMessage, id: str, run: str) -> str:
        """Start that run with the message, or send it to the one that is open."""
        input = self._body.as_input(said)
        while True:
            try:
                await self._caller.start(self._agent, input, self._session, id=run)
                return run
            except SessionBusy as busy:
                if await self._send(busy, said.text, id):
                    return busy.run
            except SignoffError as error:
                if error.code == "run_exists":  # The same message, from a screen that has changed.
                    return run
                raise

    async def _send(self, busy: SessionBusy, text: str, id: str) -> bool:
        """False if the run has ended meanwhile."""
        await self._gateway.require_served((await self._caller.read(access.run, busy.run)).agent)
        if await self._interrupts(busy.run):  # AG-UI wants a resume first.
            raise busy
        try:
            await (await self._caller.run(busy.run, "steer")).send(text, id=id)
        except SignoffError as error:
            if error.code != "run_ended":
                raise
            return False
        return True

    async def _resume(self, entries: list[Resume]) -> str:
        answers, ids = [each.answer for each in entries], [each.interrupt_id for each in entries]
        asked = await self._caller.read(conversations.asked_in, self._session, ids)
        for id, answer in zip(ids, answers, strict=True):
            await (self._decide(asked[id], answer) if answer else self._abandon(asked[id]))
        *_, last = asked.values()
        self._seen_up_to = last.opened.seq
        return last.opened.run

    async def _decide(self, view: RequestView, answer: Payload) -> None:
        if answer.repeats(view, self._caller.person.name):
            return
        decided = await self._caller.decide({"request": view.opened.request, **answer.decision})
        # Only a worker can tell an edit from arguments that were sent back as they were.
        if decided.error and decided.error.code != "already_signed":
            raise decided.error

    async def _abandon(self, view: RequestView) -> None:
        """This is also how a front end gets past a request that has closed since it was shown."""
        if view.closed:
            return
        if "deny" not in view.verbs:  # A question's tool cannot go on with no answer.
            return await (await self._caller.run(view.opened.run, "steer")).cancel()
        decided = await self._caller.decide({"request": view.opened.request, "decision": "deny"})
        if decided.error and not isinstance(decided.error, RequestRefused):
            raise decided.error

    async def _restore(self) -> Run:
        """For a front end that has lost its messages, as on a reload."""
        caller, thread = self._caller, self._session
        found = await caller.runs(None, caller.person.name, session=thread, limit=_RESTORED_RUNS)
        if not found:
            message = f"Thread {preview(thread)!r} is empty. Send a message with the role user."
            raise SignoffError("empty_input", message)
        last, *earlier = [await caller.run(each.run) for each in found]
        for run in reversed(earlier):
            async for event in run.events():
                self._screen.restore(event)
        self._screen.restore(await caller.read(conversations.first_event, last.id))
        return last

    async def _interrupts(self, run: str, read_up_to: int | None = None) -> list[Json]:
        # A decision of this request's may still be queued, and is not asked for again.
        answered = {entry.interrupt_id for entry in self._body.resume or ()}
        asked = await self._caller.read(conversations.to_decide, run, read_up_to)
        return [interrupt(view) for view in asked if view.opened.request not in answered]

    def _ending(self, finished: RunFinished) -> Json:
        if finished.status == "cancelled":
            return self._finished(type="cancelled")
        if finished.error:
            return _failed(finished.error.code, finished.error.message)
        result = {} if finished.output is None else {"result": finished.output}
        return self._finished(type="success") | result

    def _finished(self, **outcome: object) -> Json:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def _failed(code: str, message: str) -> Json:
    return {"type": "RUN_ERROR", "code": code, "message": message}


def _framed(event: Json) -> str:
    return stream.frame(to_json(event))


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
