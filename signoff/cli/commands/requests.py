"""Commands for what waits: requests, and calls that need a result."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from signoff.cli.flags import By, Json, Tenant, decider, json_object
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import QUEUED, emit, say
from signoff.errors import SignoffError

with lazy_imports():
    from signoff.cli.panels import show_request
    from signoff.client import connect, operator

CallKey = Annotated[str, Argument(metavar="KEY", help="The call's ctx.key, such as run-1a2b:1.1.")]
RequestIds = Annotated[
    list[str], Argument(metavar="REQUEST...", help="As `signoff pending` lists them.")
]
Comment = Annotated[str | None, Option(metavar="TEXT", help="For the model and the audit.")]

_PAGE = 100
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
    last = None
    async with connect() as client:
        while page := await client.pending(
            user=user, by=by, tenant=tenant, after=last, limit=_PAGE
        ):
            for request in page:
                emit(request) if json else show_request(request)
            last = page[-1].request
    if last is None and not json:
        say(f"No request is waiting for {by}." if by else "No request is waiting.")


async def approve(
    requests: RequestIds,
    by: By = None,
    comment: Comment = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Run the call with these in place of its own.")
    ] = None,
) -> None:
    """Let a call run, or several."""
    if arguments is not None and len(requests) > 1:
        raise BadParameter("--arguments edits one call. Give one request with it.")
    edited = None if arguments is None else json_object(arguments)
    await _decide("approve", requests, decider(by), comment=comment, arguments=edited)


async def deny(requests: RequestIds, by: By = None, comment: Comment = None) -> None:
    """Refuse a call, or several."""
    await _decide("deny", requests, decider(by), comment=comment)


async def answer(
    request: Annotated[str, Argument(metavar="REQUEST", help="As `signoff pending` lists it.")],
    text: Annotated[str, Argument(metavar="TEXT", help="The answer, or the call's result.")],
    by: By = None,
) -> None:
    """Answer a question, or give the result of a call in doubt."""
    await _decide("answer", [request], decider(by), text=text)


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
            else:
                say(("✓ ", "green"), f"{_DONE[verb]} {id} as {by}: accepted.")
                if left := await operator.left_open(client, id):
                    edit = f"The edit is request {left.request}. " if left.request != id else ""
                    say(("… ", "yellow"), f"{edit}It waits for {left.waits_for}.")
    if lost := sum(verdict.error is not None for verdict in verdicts):
        raise SignoffError("refused", f"{lost} of {len(verdicts)} decisions did not go through.")
