"""The routes under /api."""

import json
from collections.abc import AsyncIterator
from datetime import UTC
from typing import Annotated, Any, Literal

from fastapi import Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from signoff.client import access, conversations, evidence, search
from signoff.client.caller import Caller, ListedAgent
from signoff.client.controls import LimitUse, Pause, RulesVersion, Tried
from signoff.client.dates import period, zone_named
from signoff.client.search import CallRecord, DecisionRecord, RecordedDecision, WriteStatus
from signoff.client.spreadsheet import as_csv
from signoff.client.status import RunSummary, Status
from signoff.define.inputs import check_names
from signoff.define.model import Message
from signoff.events import Event, RequestOpened, RunError
from signoff.text import clean, parse_values
from signoff.web import shapes, stream
from signoff.web.errors import for_the_caller
from signoff.web.routing import (
    Id,
    Key,
    Page,
    TheCaller,
    TheGateway,
    Uploads,
    download,
    guarded_router,
    takes_files,
)

router = guarded_router("/api")

Count = Annotated[int, Query(ge=0)]
_When = Annotated[str | None, Query(description="A date, a time, 2026-Q4, today or 7d.")]


async def _filters(
    user: str | None = None,
    since: _When = None,
    until: _When = None,
    timezone: Annotated[str, Query(description="Of both dates, such as Asia/Shanghai.")] = "UTC",
) -> dict[str, Any]:
    check_names(user=user)
    first, last = period(since or None, until or None, zone_named(timezone or "UTC"))
    return {"user": user, "since": first, "until": last}


Filters = Annotated[dict[str, Any], Depends(_filters)]
Values = Annotated[list[str] | None, Query(description="K=V, among the run's values.")]
Format = Literal["json", "csv"]


@router.get("/me")
async def who_am_i(caller: TheCaller) -> shapes.Me:
    return shapes.Me.model_validate(vars(caller.person))


@router.get("/agents")
async def list_agents(gateway: TheGateway, caller: TheCaller) -> list[ListedAgent]:
    """The agents that this gateway serves, and that a worker has hosted."""
    queue = gateway.services.task_queue
    return await caller.read(access.listed_agents, queue, await gateway.served())


# Runs


@router.post("/runs", openapi_extra=takes_files(shapes.NewRun))
async def start_run(
    gateway: TheGateway, caller: TheCaller, new: shapes.NewRun, files: Uploads, key: Key = None
) -> shapes.RunRef:
    """Start a run as the token's user. The same `Idempotency-Key` again starts nothing."""
    await gateway.require_open_to(caller, new.agent, new.session)
    sent = await caller.read(conversations.sent_under, new.session, key) if key else None
    if sent and not sent.began_it and sent.is_the_same(new.input, files):
        return shapes.RunRef(run=sent.run)
    id = await caller.read(conversations.idempotent_id, key)
    input = new.model_dump()["input"]
    run = await caller.start(new.agent, input, new.session, id=id, files=files, values=new.values)
    return shapes.RunRef(run=run.id)


@router.get("/runs")
async def list_runs(
    caller: TheCaller,
    page: Page,
    filters: Filters,
    value: Values = None,
    session: str | None = None,
    agent: str | None = None,
    status: Status | None = None,
    before: str | None = None,
) -> list[RunSummary]:
    """Your own runs, newest first. An auditor gets all of the tenant's."""
    filters |= {"session": session, "agent": agent, "status": status}
    found = await caller.runs(
        before, limit=page.wanted, values=parse_values(value or ()), **filters
    )
    return page.of(found, lambda last: {"before": last.run})


@router.get("/runs/{run}")
async def get_run(caller: TheCaller, run: Id) -> shapes.RunDetail:
    handle = await caller.run(run)
    return shapes.RunDetail(**dict(await handle.status()), url=handle.url)


@router.get(
    "/runs/{run}/events",
    response_class=Response,
    responses={200: {"content": {stream.MEDIA_TYPE: {}}}, 204: {"description": "No more"}},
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
    row, handle = await caller.read(access.run, run), await caller.run(run)
    if last_event_id is not None:
        await handle.acknowledge(after := last_event_id)
    if row.status != "running" and after >= row.last_seq:
        return Response(status_code=204)  # Nothing else keeps an EventSource from reconnecting.
    return stream.EventStream(gateway, request, run, handle.events(after), _framed)


def _framed(event: Event) -> str:
    return stream.frame(event.model_dump_json(), event.seq)


@router.get("/runs/{run}/files/{file}", response_class=Response)
async def download_file(caller: TheCaller, run: Id, file: Id) -> Response:
    """A file that one of the run's events names. It is always sent as a download."""
    return download(await caller.read(access.file, run, file))


@router.get("/runs/{run}/audit")
async def get_audit(caller: TheCaller, run: Id) -> list[dict[str, Any]]:
    """The run's audit, with the text of its exceptions. Only for an auditor who isn't its user."""
    return await (await caller.run(run, "audit")).audit()


@router.post("/runs/{run}/acknowledge")
async def acknowledge_events(caller: TheCaller, run: Id, body: shapes.Acknowledge) -> shapes.RunRef:
    """Say that you have every event up to `seq`. It shows in the run's `positions`."""
    await (await caller.run(run)).acknowledge(body.seq)
    return shapes.RunRef(run=run)


@router.post("/runs/{run}/messages", openapi_extra=takes_files(shapes.NewMessage))
async def send_message(
    gateway: TheGateway,
    caller: TheCaller,
    run: Id,
    body: shapes.NewMessage,
    files: Uploads,
    key: Key = None,
) -> shapes.Sent:
    """Write to your run while it works or waits. The same `Idempotency-Key` adds nothing."""
    row, handle = await caller.read(access.run, run), await caller.run(run, "steer")
    await gateway.require_served(row.agent)
    sent = await caller.read(conversations.sent_under, row.session, key)
    if sent and (sent.began_it or sent.run != run) and sent.is_the_same(body.text, files):
        return shapes.Sent(run=sent.run, status="accepted")
    return shapes.Sent(run=run, status=await handle.send(body.text, files=files, id=key or None))


@router.post("/runs/{run}/cancel")
async def cancel_run(caller: TheCaller, run: Id) -> shapes.RunRef:
    """Ask your run to stop, or withdraw your undo. A write that has started finishes first."""
    await (await caller.run(run, "cancel")).cancel()
    return shapes.RunRef(run=run)


@router.post("/runs/{run}/continue")
async def continue_run(gateway: TheGateway, caller: TheCaller, run: Id) -> shapes.RunRef:
    """Start a run that picks up where your failed or cancelled one ended."""
    await gateway.require_served((await caller.read(access.run, run, "steer")).agent)
    return shapes.RunRef(run=(await caller.continue_run(run)).id)


@router.post("/runs/{run}/undo")
async def undo_run(caller: TheCaller, run: Id, body: shapes.Undo | None = None) -> shapes.Undoing:
    """Start a run that reverses this one's actions, newest first. You cannot also approve it."""
    undo = await caller.undo(run, **dict(body or shapes.Undo(key=None, comment=None)))
    return shapes.Undoing(run=undo.id, warning=await caller.read(access.undo_warning, undo.id))


# Calls


@router.get("/calls", response_model=list[CallRecord])
async def list_calls(
    caller: TheCaller,
    page: Page,
    filters: Filters,
    agent: str | None = None,
    tool: str | None = None,
    status: WriteStatus | None = None,
    unsigned: Annotated[bool, Query(description="Only what ran with nobody's approval.")] = False,
    run: str | None = None,
    before: str | None = None,
    format: Format = "json",
) -> Any:
    """The writes of your own runs, or of a `run` that you may read. An auditor gets the tenant's.

    They are newest first. With `format=csv` it is a download of all that match, and not a page.
    """
    filters |= {"agent": agent, "tool": tool, "status": status, "unsigned": unsigned, "run": run}
    return await _listed(caller, search.CALLS, page, format, before=before, **filters)


@router.post("/calls/{key}/complete")
async def complete_call(caller: TheCaller, key: Id, body: shapes.Complete) -> shapes.Completed:
    """Give a pending call its result. This takes a service token, and is safe to send again."""
    return shapes.Completed(key=key, status=await caller.complete(key, body.result, body.error))


@router.post("/calls/{key}/release")
async def release_call(
    caller: TheCaller, key: Id, body: shapes.Release | None = None
) -> shapes.CallRef:
    """Free the `once=` name of a call that ended `unknown`, so that it can be tried again."""
    await caller.release(key, body.comment if body else None)
    return shapes.CallRef(key=key)


# Sessions


@router.get("/sessions", response_model=list[shapes.Session])
async def list_sessions(caller: TheCaller, page: Page, before: str | None = None) -> Any:
    """Your own sessions, last used first."""
    found = await caller.read(conversations.listed, before, page.wanted)
    return page.of(found, lambda last: {"before": last.session})


@router.get("/sessions/{session}/messages")
async def list_messages(
    caller: TheCaller, page: Page, session: Id, offset: Count = 0
) -> list[Message]:
    """A session's transcript, as OpenAI-style messages."""
    return page.sliced(await caller.messages(session), offset)


# Requests and decisions


@router.get("/requests")
async def list_requests(
    caller: TheCaller, page: Page, after: str | None = None
) -> list[RequestOpened]:
    """The open requests that you may decide, oldest first. An auditor gets all of the tenant's."""
    parts = caller.pending(after, page.wanted)
    return await page.gathered(parts, lambda last: {"after": last.request})


@router.get("/requests/{request}")
async def get_request(caller: TheCaller, request: Id) -> shapes.RequestDetail:
    view = await caller.read(access.request_view, request)
    return shapes.RequestDetail(**vars(view), may_stand=view.may_stand)


@router.get("/requests/{request}/messages")
async def list_messages_leading_to_request(
    caller: TheCaller, page: Page, request: Id, offset: Count = 0
) -> list[Message]:
    """The conversation up to the reply that made the request's call. Replies name their `model`."""
    return page.sliced(await caller.read(access.messages_leading_to, request), offset)


@router.get("/requests/{request}/passages")
async def list_passages(caller: TheCaller, request: Id, path: str = "") -> list[evidence.Passage]:
    """Where the value at this dotted path stood, for each of its origins."""
    return await evidence.passages(caller, request, path)


@router.get("/requests/{request}/evidence")
async def get_evidence(caller: TheCaller, request: Id) -> evidence.Evidence:
    """What an open request's limits have left, and the last calls with the same key values."""
    return await caller.read(evidence.for_staff, request)


@router.post("/requests/{request}/approve")
async def approve(
    caller: TheCaller, request: Id, sent: Request, body: shapes.Approve | None = None
) -> shapes.Decided:
    fields = dict(body or {})
    if body and body.up_to:
        fields["up_to"] = (await _as_typed(sent))["up_to"]
    return await _decide(caller, request=request, decision="approve", **fields)


async def _as_typed(sent: Request) -> Any:
    """The body with its fractions as text. FastAPI reads them as floats, which can lose digits."""
    return json.loads(await sent.body(), parse_float=str)


@router.post("/requests/{request}/deny")
async def deny(caller: TheCaller, request: Id, body: shapes.Deny | None = None) -> shapes.Decided:
    return await _decide(caller, request=request, decision="deny", **dict(body or {}))


@router.post("/requests/{request}/answer", openapi_extra=takes_files(shapes.Answer))
async def answer(
    caller: TheCaller, request: Id, body: shapes.Answer, files: Uploads
) -> shapes.Decided:
    """Answer a question, or supply the result of a call whose outcome is in doubt."""
    return await _decide(caller, request=request, decision="answer", text=body.text, files=files)


async def _decide(caller: Caller, **decision: Any) -> shapes.Decided:
    decided = await caller.decide(decision)
    return shapes.Decided(request=decided.request, status=decided.receipt(), ahead=decided.ahead)


@router.post("/decisions")
async def decide_several(
    caller: TheCaller, sent: Request, body: shapes.Several
) -> list[shapes.Verdict]:
    """Decide several requests. Each gets its own verdict, and a refusal stops no other."""
    verdicts, typed = [], (await _as_typed(sent))["decisions"]
    decisions = [
        one.model_dump() | {"up_to": exact.get("up_to")}
        for one, exact in zip(body.decisions, typed, strict=True)
    ]
    for each in await caller.decide_all(decisions):
        error = each.error and RunError(code=each.error.code, message=for_the_caller(each.error)[1])
        told = {"request": clean(each.request), "error": error}
        verdicts.append(shapes.Verdict.model_validate(vars(each) | told))
    return verdicts


@router.get("/decisions", response_model=list[DecisionRecord])
async def list_decisions(
    caller: TheCaller,
    page: Page,
    filters: Filters,
    value: Values = None,
    by: str | None = None,
    tool: str | None = None,
    decision: RecordedDecision | None = None,
    run: str | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    format: Format = "json",
) -> Any:
    """Your own decisions and those on your runs, newest first. An auditor gets the tenant's.

    With `format=csv` it is a download of all that match, and not a page.
    """
    filters |= {"by": by, "tool": tool, "decision": decision, "run": run}
    filters |= {"values": parse_values(value or ())}
    return await _listed(caller, search.DECISIONS, page, format, before=before, **filters)


async def _listed(
    caller: Caller, listing: search.Listing[Any], page: Page, format: Format, **filters: Any
) -> Any:
    if format == "json":
        parts = caller.pages(listing, limit=page.wanted, **filters)
        return await page.gathered(parts, lambda last: {"before": getattr(last, listing.cursor)})
    chunks = as_csv(listing.record, caller.pages(listing, **filters))
    headers = {"Content-Disposition": f'attachment; filename="{listing.name}.csv"'}
    return StreamingResponse(_after(await anext(chunks), chunks), 200, headers, "text/csv")


async def _after(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk


# Rules, limits, standing approvals and pauses


@router.get("/rules")
async def get_rules(caller: TheCaller, version: int | None = None) -> RulesVersion | None:
    """Your tenant's file in force, or null if it has never had one. Or else that `version`."""
    return await caller.rules(version)


@router.put("/rules")
async def set_rules(caller: TheCaller, body: shapes.NewRules) -> RulesVersion:
    """Put a file in force. Only for an admin. With any mistake in it, nothing changes."""
    return await caller.set_rules(body.text)


@router.get("/rules/history")
async def list_versions(caller: TheCaller, page: Page, offset: Count = 0) -> list[RulesVersion]:
    """Oldest first."""
    return page.sliced(await caller.rules_history(), offset)


@router.post("/rules/try")
async def try_rules(caller: TheCaller, body: shapes.RulesToTry) -> Tried:
    """The stored calls whose fate a file would change. For an auditor or an admin."""
    return await caller.try_rules(body.text, period(body.since or None, None, UTC)[0])


@router.get("/limits")
async def list_limits(
    caller: TheCaller,
    page: Page,
    most: Annotated[int, Query(ge=1, le=1000, description="Of each limit's totals.")] = 100,
    offset: Count = 0,
) -> list[LimitUse]:
    """Each limit's totals in its present window, fullest first."""
    return page.sliced(await caller.limits(most), offset)


@router.get("/standing")
async def list_standing(caller: TheCaller, page: Page, offset: Count = 0) -> list[access.Standing]:
    """The standing approvals that can still sign, oldest first. A customer gets only their own."""
    found = await caller.read(access.standing_approvals, offset, page.wanted)
    return page.of(found, lambda _: {"offset": offset + page.limit})


@router.post("/standing/{standing}/revoke")
async def revoke_standing(caller: TheCaller, standing: Id) -> access.Standing:
    """End one that you gave. An admin may end any. It is safe to send again."""
    return await caller.revoke(standing)


@router.get("/pauses")
async def list_pauses(
    caller: TheCaller, page: Page, offset: Count = 0
) -> list[access.PauseInForce]:
    """Those that bind your tenant. One whose `tenant` is null is the operator's, of all tenants."""
    return page.sliced(await caller.read(access.pauses_in_force), offset)


@router.post("/pause")
async def pause(caller: TheCaller, body: shapes.NewPause | None = None) -> Pause:
    """Once this returns, no write in its scope starts. `under_way` has those that had started."""
    return await caller.pause(**dict(body or shapes.NewPause()))


@router.post("/resume")
async def resume(caller: TheCaller, body: shapes.Scope | None = None) -> shapes.Resumed:
    """Lift your own pause with exactly this scope. An admin lifts everyone's."""
    lifted = await caller.resume(**dict(body or shapes.Scope()))
    return shapes.Resumed(lifted=lifted, in_force=await caller.read(access.pauses_in_force))
