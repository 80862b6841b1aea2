"""The routes under /api."""

import hashlib
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import Header, Query, Request, Response
from pydantic import AfterValidator

from signoff.client import status
from signoff.client.several import Decided, send_all
from signoff.client.signals import Receipt, queued_ahead, send_decision
from signoff.client.status import RunSummary, Status
from signoff.core.decisions import Verb
from signoff.define.files import is_readable
from signoff.define.inputs import is_name
from signoff.define.model import Message
from signoff.define.person import Person
from signoff.errors import RequestRefused, SignoffError
from signoff.events import RequestOpened, RunError
from signoff.store import Db
from signoff.store.calls import undos
from signoff.store.db.transaction import within
from signoff.store.messages import files, transcripts
from signoff.store.people import agents
from signoff.store.people.access import may
from signoff.store.record import holders, receipts
from signoff.store.runs import runs, sessions
from signoff.store.runs.sessions import Taken
from signoff.text import clean, to_json
from signoff.web import access, shapes, uploads
from signoff.web.decisions import Filters
from signoff.web.errors import for_the_caller
from signoff.web.gateway import Gateway, TheCaller, TheGateway, guarded_router
from signoff.web.paging import Page
from signoff.web.stream import EventStream, frames_of

router = guarded_router("/api")

# Paths are matched still encoded, so that a "/" in an id cannot pass for part of a route.
Id = Annotated[str, AfterValidator(unquote)]
Count = Annotated[int, Query(ge=0)]


@router.get("/me")
async def who_am_i(caller: TheCaller) -> shapes.Me:
    return shapes.Me.model_validate(vars(caller))


@router.get("/agents")
async def list_agents(gateway: TheGateway, caller: TheCaller) -> list[agents.ListedAgent]:
    """The agents that this gateway serves, and that a worker has hosted."""
    queue, served = gateway.services.task_queue, await gateway.store.read(gateway.served)
    return await gateway.store.read(access.listed_agents, caller, queue, served)


# Runs


def idempotent_id(db: Db, caller: Person, key: str | None) -> str | None:
    """A caller who chose the id itself could take one that another user or workflow needs."""
    owner = within(caller.tenant or "", caller.name)
    digest = hashlib.sha256(to_json([owner, key]).encode()).hexdigest()
    return runs.keyed_id(db, f"run-{digest[:20]}") if key else None


def sent_under(db: Db, caller: Person, session: str | None, key: str | None) -> Taken | None:
    """The message that one of the caller's sessions has taken under this key.

    A sender who had no reply cannot know whether it began a run or joined one, and by the time
    it tries again the other route may be the right one.
    """
    if not (session and key and is_name(key) and access.last_agent(db, caller, session)):
        return None
    conversation = runs.session_conversation(caller.tenant or "", session)
    return sessions.taken(db, conversation, idempotent_id(db, caller, key), key)


@router.post("/runs", openapi_extra=uploads.TAKES_FILES)
async def start_run(
    gateway: TheGateway,
    caller: TheCaller,
    new: shapes.NewRun,
    attached: uploads.Uploads,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> shapes.RunRef:
    """Start a run as the token's user. The same `Idempotency-Key` again starts nothing."""
    await gateway.require_open_to(caller, new.agent, new.session)
    key = idempotency_key
    id, sent = await gateway.store.read(
        lambda db: (idempotent_id(db, caller, key), sent_under(db, caller, new.session, key))
    )
    if sent and sent.run != id and sent.is_the_same(new.input, attached):
        return shapes.RunRef(run=sent.run)
    try:
        run = await gateway.client_for(caller).start(
            new.agent,
            new.model_dump()["input"],
            id=id,
            session=new.session,
            files=attached,
            user=caller.name,
            values=(new.values or {}) | await gateway.default_values(new.agent, caller.name),
        )
    except SignoffError as error:
        if error.code == "session_forbidden":
            raise access.missing("session", str(new.session)) from None
        raise
    return shapes.RunRef(run=run.id)


@router.get("/runs")
async def list_runs(
    gateway: TheGateway,
    caller: TheCaller,
    page: Page,
    filters: Filters,
    session: str | None = None,
    agent: str | None = None,
    status: Status | None = None,
    before: str | None = None,
) -> list[RunSummary]:
    """Your own runs, newest first. An auditor gets all of the tenant's."""
    if before is not None:
        await gateway.store.read(access.readable_run, caller, before)
    if not caller.auditor:
        if filters["user"] not in (None, caller.name):
            return []
        filters["user"] = caller.name
    found = await gateway.client_for(caller).runs(
        **filters,
        agent=agent,
        status=status,
        session=session,
        before=before,
        limit=page.wanted,
    )
    return page.of(found, lambda last: {"before": last.run})


@router.get("/runs/{run}")
async def get_run(gateway: TheGateway, caller: TheCaller, run: Id) -> shapes.RunDetail:
    await gateway.store.read(access.readable_run, caller, run)
    handle = gateway.client_for(caller).run(run)
    return shapes.RunDetail(**dict(await handle.status()), url=handle.url)


@router.get(
    "/runs/{run}/events",
    response_class=Response,
    responses={200: {"content": {EventStream.media_type: {}}}, 204: {"description": "No more"}},
)
async def follow_run(
    gateway: TheGateway,
    caller: TheCaller,
    request: Request,
    run: Id,
    after: Count = 0,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
) -> Response:
    """Server-sent events to the run's end. `Last-Event-ID` overrides `after`, and acknowledges."""
    row = await gateway.store.read(access.readable_run, caller, run)
    handle = gateway.client_for(caller).run(run)
    if last_event_id is not None:
        await handle.acknowledge(after := last_event_id)
    if row.status != "running" and after >= row.last_seq:
        return Response(status_code=204)  # Nothing else keeps an EventSource from reconnecting.
    return EventStream(gateway, request, handle, frames_of(handle, after))


@router.get("/runs/{run}/files/{file}", response_class=Response)
async def download_file(gateway: TheGateway, caller: TheCaller, run: Id, file: Id) -> Response:
    """A file that one of the run's events names. It is always sent as a download."""
    await gateway.store.read(access.readable_run, caller, run)
    return await download(gateway, run, file)


async def download(gateway: Gateway, run: str, file: str) -> Response:
    found = await gateway.store.read(files.find, run, file) if is_name(file) else None
    if found is None:
        raise access.missing("file", file)
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(found.name, safe='')}"}
    media_type = found.media_type if is_readable(found) else "application/octet-stream"
    return Response(found.data, headers=headers, media_type=media_type)


@router.get("/runs/{run}/audit")
async def get_audit(gateway: TheGateway, caller: TheCaller, run: Id) -> list[dict[str, Any]]:
    """The run's audit, with the text of its exceptions. Only for an auditor who isn't its user."""
    row = await gateway.store.read(access.readable_run, caller, run)
    if not caller.auditor or caller.name == row.user:
        raise SignoffError("not_allowed", "A run's audit is for an auditor who is not its user.")
    return await gateway.client_for(caller).run(run).audit()


@router.post("/runs/{run}/acknowledge")
async def acknowledge_events(
    gateway: TheGateway, caller: TheCaller, run: Id, body: shapes.Acknowledge
) -> shapes.RunRef:
    """Say that you have every event up to `seq`. It shows in the run's `positions`."""
    await gateway.store.read(access.readable_run, caller, run)
    await gateway.client_for(caller).run(run).acknowledge(body.seq)
    return shapes.RunRef(run=run)


@router.post("/runs/{run}/messages", openapi_extra=uploads.TAKES_FILES)
async def send_message(
    gateway: TheGateway,
    caller: TheCaller,
    run: Id,
    body: shapes.NewMessage,
    attached: uploads.Uploads,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> shapes.Sent:
    """Write to your run while it works or waits. The same `Idempotency-Key` adds nothing."""
    row = await gateway.store.read(access.own_run, caller, run)
    await gateway.require_served(row.agent)
    sent = await gateway.store.read(sent_under, caller, row.session, idempotency_key)
    if sent and (sent.began_it or sent.run != run) and sent.is_the_same(body.text, attached):
        return shapes.Sent(run=sent.run, status="accepted")
    handle = gateway.client_for(caller).run(run)
    receipt = await handle.send(body.text, files=attached, id=idempotency_key or None)
    return shapes.Sent(run=run, status=receipt)


@router.post("/runs/{run}/cancel")
async def cancel_run(gateway: TheGateway, caller: TheCaller, run: Id) -> shapes.RunRef:
    """Ask your run to stop. A write that has started finishes first."""
    await gateway.store.read(access.own_run, caller, run)
    await gateway.client_for(caller).run(run).cancel()
    return shapes.RunRef(run=run)


@router.post("/runs/{run}/continue")
async def continue_run(gateway: TheGateway, caller: TheCaller, run: Id) -> shapes.RunRef:
    """Start a run that picks up where your failed or cancelled one ended."""
    row = await gateway.store.read(access.own_run, caller, run)
    await gateway.require_served(row.agent)
    return shapes.RunRef(run=(await gateway.client_for(caller).continue_run(run)).id)


@router.post("/runs/{run}/undo")
async def undo_run(
    gateway: TheGateway, caller: TheCaller, run: Id, body: shapes.Undo | None = None
) -> shapes.RunRef:
    """Start a run that reverses this one's actions, newest first. You cannot also approve it."""
    await gateway.store.read(access.undoable_run, caller, run)
    target = body.key if body and body.key is not None else run
    if (found := await gateway.store.read(undos.run_of, target)) is None or found.id != run:
        raise SignoffError("invalid_input", f"Run {run} has no call with that key.")
    return shapes.RunRef(run=(await gateway.client_for(caller).undo(target, by=caller.name)).id)


# Calls


@router.post("/calls/{key}/complete")
async def complete_call(
    gateway: TheGateway, caller: TheCaller, key: Id, body: shapes.Complete
) -> shapes.Completed:
    """Give a pending call its result. This takes a service token, and is safe to send again."""
    await gateway.store.read(access.check_call, caller, "complete", key)
    status = await gateway.client_for(caller).complete(key, by=caller.name, **dict(body))
    return shapes.Completed(key=key, status=status)


@router.post("/calls/{key}/release")
async def release_call(
    gateway: TheGateway, caller: TheCaller, key: Id, body: shapes.Release | None = None
) -> shapes.CallRef:
    """Free the `once=` name of a call that ended `unknown`, so that it can be tried again."""
    await gateway.store.read(access.check_call, caller, "release", key)
    await gateway.client_for(caller).release(key, by=caller.name, **dict(body or {}))
    return shapes.CallRef(key=key)


# Sessions


@router.get("/sessions")
async def list_sessions(
    gateway: TheGateway, caller: TheCaller, page: Page, before: str | None = None
) -> list[shapes.Session]:
    """Your own sessions, last used first."""
    end = await gateway.store.read(access.readable_session, caller, before) if before else None

    def listed(db: Db) -> list[shapes.Session]:
        user = None if caller.auditor else caller.name
        found = sessions.last_runs(db, caller.tenant or "", user, end, page.wanted)
        titled = zip(status.summaries(db, found), sessions.titles(db, found), strict=True)
        return [shapes.Session.model_validate(dict(s) | {"title": title}) for s, title in titled]

    return page.of(await gateway.store.read(listed), lambda last: {"before": last.session})


@router.get("/sessions/{session}/messages")
async def list_messages(
    gateway: TheGateway, caller: TheCaller, page: Page, session: Id, offset: Count = 0
) -> list[Message]:
    """A session's transcript, as OpenAI-style messages."""
    await gateway.store.read(access.readable_session, caller, session)
    return page.sliced(await gateway.client_for(caller).messages(session), offset)


# Requests


@router.get("/requests")
async def list_requests(
    gateway: TheGateway, caller: TheCaller, page: Page, after: str | None = None
) -> list[RequestOpened]:
    """The open requests that you may decide, oldest first. An auditor gets all of the tenant's."""
    if after is not None:
        await gateway.store.read(access.readable_request, caller, after)
    by = None if caller.auditor else caller
    found = await gateway.client_for(caller).pending(by=by, after=after, limit=page.wanted)
    return page.of(found, lambda last: {"after": last.request})


@router.get("/requests/{request}")
async def get_request(gateway: TheGateway, caller: TheCaller, request: Id) -> shapes.RequestDetail:
    def read(db: Db) -> shapes.RequestDetail:
        row = access.readable_request(db, caller, request)
        sent = receipts.of_request(db, row)
        return shapes.RequestDetail(
            opened=holders.shown_in(db, receipts.with_queued(db, [row])[0], caller),
            closed=row.closed,
            may_decide=may(db, caller, "decide", row),
            sent=[each for each in sent if caller.auditor or each.by == caller.name],
        )

    return await gateway.store.read(read)


@router.get("/requests/{request}/messages")
async def list_messages_leading_to_request(
    gateway: TheGateway, caller: TheCaller, page: Page, request: Id, offset: Count = 0
) -> list[Message]:
    """The conversation up to the reply that made the request's call. Replies name their `model`."""
    row = await gateway.store.read(access.readable_request, caller, request)
    return page.sliced(await gateway.store.read(transcripts.leading_to, row), offset)


async def _decide(
    gateway: Gateway, caller: Person, verb: Verb, request: str, fields: dict[str, Any]
) -> Receipt:
    if not (outsider := await gateway.store.read(access.may_have_gained_a_place, caller, request)):
        await gateway.store.read(access.decidable_request, caller, request)
    try:
        return await send_decision(gateway.services, verb, request, fields | {"by": caller.name})
    except RequestRefused:
        if outsider:  # The reason is only for those whom the request now takes in.
            await gateway.store.read(access.readable_request, caller, request)
        raise


@router.post("/decisions")
async def decide_several(
    gateway: TheGateway, caller: TheCaller, body: shapes.Several
) -> list[shapes.Verdict]:
    """Decide several requests. Each gets its own verdict, and a refusal stops no other."""

    async def send(one: shapes.OneOfSeveral) -> Receipt:
        fields = one.model_dump(exclude={"request", "decision"})
        return await _decide(gateway, caller, one.decision, one.request, fields)

    async def shown(decided: Decided) -> shapes.Verdict:
        error = decided.error
        told = RunError(code=error.code, message=for_the_caller(error)[1]) if error else None
        request, status = clean(decided.request), decided.status
        ahead = await queued_ahead(gateway.store, status, request, caller.name)
        return shapes.Verdict(request=request, status=status, error=told, ahead=ahead)

    sends = [(one.request, partial(send, one)) for one in body.decisions]
    return [await shown(decided) for decided in await send_all(sends)]


@router.post("/requests/{request}/approve")
async def approve(
    gateway: TheGateway, caller: TheCaller, request: Id, body: shapes.Approve | None = None
) -> shapes.Decided:
    receipt = await _decide(gateway, caller, "approve", request, dict(body or {}))
    return await _decided(gateway, caller, request, receipt)


@router.post("/requests/{request}/deny")
async def deny(
    gateway: TheGateway, caller: TheCaller, request: Id, body: shapes.Deny | None = None
) -> shapes.Decided:
    receipt = await _decide(gateway, caller, "deny", request, dict(body or {}))
    return await _decided(gateway, caller, request, receipt)


@router.post("/requests/{request}/answer")
async def answer(
    gateway: TheGateway, caller: TheCaller, request: Id, body: shapes.Answer
) -> shapes.Decided:
    """Answer a question, or supply the result of a call whose outcome is in doubt."""
    receipt = await _decide(gateway, caller, "answer", request, {"text": body.text})
    return await _decided(gateway, caller, request, receipt)


async def _decided(gateway: Gateway, caller: Person, id: str, status: Receipt) -> shapes.Decided:
    ahead = await queued_ahead(gateway.store, status, id, caller.name)
    return shapes.Decided(request=id, status=status, ahead=ahead)
