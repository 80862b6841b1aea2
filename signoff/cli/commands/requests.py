"""Commands for what waits: requests, standing approvals, and calls that need a result."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from signoff.cli.controls import given, paused, signed_calls
from signoff.cli.flags import By, Files, Json, Tenant, bounds, decider, json_object
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import QUEUED, emit, listing, moment, say
from signoff.errors import SignoffError

with lazy_imports():
    from signoff.cli.panels import show_evidence, show_request, show_written
    from signoff.client import connect, operator
    from signoff.define.inputs import check_names

CallKey = Annotated[str, Argument(metavar="KEY", help="The call's ctx.key, such as run-1a2b:1.1.")]
RequestIds = Annotated[
    list[str], Argument(metavar="REQUEST...", help="As `signoff pending` lists them.")
]
Comment = Annotated[str | None, Option(metavar="TEXT", help="For the model and the audit.")]

_DONE = {"approve": "Approved", "deny": "Denied", "answer": "Answered"}


async def pending(
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's runs.")] = None,
    by: Annotated[
        str | None, Option(metavar="NAME", help="Only what this person may decide.")
    ] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """List the open requests of all runs."""
    page = None
    async with connect() as client:
        async for page in operator.pending_by_pages(client, by, user, tenant):
            pauses = {} if json else await operator.pauses_over(client, page)
            evidence = {} if json else await operator.evidence_on(client, *page)
            wrote = {} if json else await operator.written_since(client, [r.request for r in page])
            for request in page:
                if json:
                    emit(request)
                    continue
                since = view.since if (view := wrote.get(request.request)) else ()
                show_request(request, paused(pauses[request.request]), since=since)
                if request.request in evidence:
                    show_evidence(evidence[request.request])
    if page is None and not json:
        say(f"No request is waiting for {by}." if by else "No request is waiting.")


async def approve(
    requests: RequestIds,
    by: By = None,
    comment: Comment = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Run the call with these in place of its own.")
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="WHEN", help="Don't ask again until this date, or for a span such as 2h."),
    ] = None,
    any: Annotated[
        list[str] | None,
        Option(metavar="ARG", help="In later calls, it may be anything. May be repeated."),
    ] = None,
    up_to: Annotated[
        list[str] | None,
        Option(metavar="ARG=N", help="In later calls, it may be from 0 to N. May be repeated."),
    ] = None,
    times: Annotated[
        int | None, Option(metavar="N", min=1, help="Sign at most this many later calls.")
    ] = None,
) -> None:
    """Let a call run, or several. With --until, also later calls like it."""
    if until is None and (any or up_to or times):
        raise BadParameter("--any, --up-to and --times need --until, such as --until 2h.")
    if until is not None and len(requests) > 1:  # Each would have all of --times to itself.
        raise BadParameter("--until signs calls like one call. Give one request with it.")
    if arguments is not None and len(requests) > 1:
        raise BadParameter("--arguments edits one call. Give one request with it.")
    edited = None if arguments is None else json_object(arguments)
    terms = {"until": until, "any": any, "up_to": bounds(up_to or ()) or None, "times": times}
    await _decide("approve", requests, decider(by), comment=comment, arguments=edited, **terms)


async def standing(
    tenant: Tenant = None,
    json: Json = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="End this one.")] = None,
    by: By = None,
) -> None:
    """List the standing approvals, or revoke one."""
    check_names(tenant=tenant)
    async with operator.controls(tenant) as controls:
        if revoke is not None:
            ended = await controls.revoke(revoke.strip(), by=decider(by))
            said = f"Revoked {ended.id}, by which {ended.by} signed {signed_calls(ended)}."
            return emit(ended) if json else say(("✓ ", "green"), said)
        found = await controls.standing()
    rows = (
        {"ID": each.id, "BY": each.by, "UNTIL": moment(each.until)[:16]}
        | {"USED": f"{each.used:,}" + (f" of {each.times:,}" if each.times else "")}
        | {"TENANT": each.tenant, "USER": each.user, "AGENT": each.agent}
        | {"SIGNS": signed_calls(each)}
        for each in found
    )
    listing(found, json, rows, "No standing approvals.")


async def deny(requests: RequestIds, by: By = None, comment: Comment = None) -> None:
    """Refuse a call, or several."""
    await _decide("deny", requests, decider(by), comment=comment)


async def answer(
    request: Annotated[str, Argument(metavar="REQUEST", help="As `signoff pending` lists it.")],
    text: Annotated[str, Argument(metavar="TEXT", help="The answer, or the call's result.")],
    by: By = None,
    file: Files = None,
) -> None:
    """Answer a question, or give the result of a call in doubt."""
    await _decide("answer", [request], decider(by), text=text, files=file)


async def complete(
    key: CallKey,
    text: Annotated[str, Argument(metavar="TEXT", help="The call's result.")],
    error: Annotated[
        bool, Option("--error", help="TEXT says why the job failed, and nothing happened.")
    ] = False,
    by: By = None,
) -> None:
    """Give a pending call its result."""
    what = "error" if error else "result"
    async with connect() as client:
        if await client.complete(key, by=decider(by), **{what: text}) == "accepted":
            say(("✓ ", "green"), f"Gave {key} its {what}: accepted.")
        else:
            say(("… ", "yellow"), f"{key} had already ended. The audit has this as a late result.")


async def release(key: CallKey, by: By = None, comment: Comment = None) -> None:
    """Free the once= name of a call that ended unknown."""
    async with connect() as client:
        await client.release(key, by=decider(by), comment=comment)
    say(("✓ ", "green"), f"Released the name that {key} held. Another call can now take it.")


async def _decide(verb: str, ids: list[str], by: str, **fields: Any) -> None:
    several = len(ids) > 1
    async with connect() as client:
        if verb == "approve" and several:
            fields["messages_seen"] = 0
        elif verb == "approve":
            for view in (await operator.written_since(client, ids)).values():
                show_written(view.opened, view.since)
        each = [{"request": id, "decision": verb, **fields} for id in ids]
        verdicts = await client.decide(each, by=by)
        for id, verdict in zip(ids, verdicts, strict=True):
            which = f"{id}: " if several else ""
            if verdict.error and not several:
                raise verdict.error
            if verdict.error:
                say(("✗ ", "red"), which, verdict.error.message)
            elif verdict.status == "queued":
                say(("… ", "yellow"), which, QUEUED + verdict.behind)
                if fields.get("until"):
                    say("The standing approval begins then. See it with: signoff standing")
            else:
                say(("✓ ", "green"), f"{_DONE[verb]} {id} as {by}: accepted.")
                if left := await operator.left_open(client, id):
                    edit = f"The edit is request {left.request}. " if left.request != id else ""
                    say(("… ", "yellow"), f"{edit}It waits for {left.waits_for}.")
                if fields.get("until"):
                    for made in await operator.standing_given(client, id, by):
                        say(("✓ ", "green"), given(made))
            if verb == "approve" and not verdict.error:
                for line in paused(await operator.pauses_over_one(client, id)):
                    say(("… ", "yellow"), which, f"The call will not start yet: {line}")
    if lost := sum(verdict.error is not None for verdict in verdicts):
        raise SignoffError("refused", f"{lost} of {len(verdicts)} decisions did not go through.")
