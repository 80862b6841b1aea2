"""Commands that start a run, follow it or steer it."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from signoff.cli import flags
from signoff.cli.flags import AgentName, By, Files, Json, RunId, Session, Tenant, User, Values
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import command, emit, interactive, note, say
from signoff.errors import RunFailed
from signoff.text import parse_values

with lazy_imports():
    import asyncio

    from signoff.cli import prompts
    from signoff.cli.follow import Follower, announce, why_stalled
    from signoff.cli.view import JsonView, View
    from signoff.client import Client, connect
    from signoff.client.run import Run

NewId = Annotated[
    str | None, Option("--id", metavar="RUN", help="Name the run. The same id again attaches.")
]
Detach = Annotated[bool, Option("--detach", help="Print only the run's id, and don't follow it.")]

_CANCEL_SECONDS = 4


async def run(
    text: Annotated[str, Argument(metavar="TEXT", help="What the agent should do.")],
    agent: AgentName = flags.DESK,
    id: NewId = None,
    session: Session = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    file: Files = None,
    by: By = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Start a run and follow it."""
    values = parse_values(value or ())
    async with connect() as client:
        user, asked_at = await flags.acting_user(client, agent, user), datetime.now(UTC)
        start = partial(client.start, agent, text, session=session, files=file or ())
        run = await start(id=id, user=user, tenant=tenant, values=values)
        await _say_if_attached(run, id, asked_at)
        await _attend(run, json, detach, client, by)


async def call(
    agent: Annotated[str, Argument(metavar="AGENT", help="An agent that a worker hosts.")],
    tool: Annotated[str, Argument(metavar="TOOL", help="One of that agent's own tools.")],
    arguments: Annotated[str, Option(metavar="JSON", help="The arguments, as one object.")] = "{}",
    id: NewId = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    by: By = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Make one call through the gate, with no model, and follow it."""
    values, given = parse_values(value or ()), flags.json_object(arguments)
    async with connect() as client:
        user, asked_at = await flags.acting_user(client, agent, user), datetime.now(UTC)
        run = await client.call(agent, tool, given, id=id, user=user, tenant=tenant, values=values)
        await _say_if_attached(run, id, asked_at)
        await _attend(run, json, detach, client, by)


async def undo(
    key_or_run: Annotated[str, Argument(metavar="KEY|RUN", help="One call, or a finished run.")],
    by: Annotated[
        str | None,
        Option(metavar="NAME", help="Who asks, and so cannot approve. Default: your login."),
    ] = None,
    comment: Annotated[str | None, Option(metavar="TEXT", help="Why, for its approvers.")] = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Reverse a call, or a run's calls newest first, and follow that."""
    async with connect() as client:
        run = await client.undo(key_or_run, by=flags.decider(by), comment=comment)
        if warning := (await run.status()).warning:
            withdraw = command("cancel", run.id)
            note((warning, "bold red"), " Withdraw it with: ", (withdraw, "cyan"))
        await _attend(run, json, detach)
        if not detach and not await run.result():
            note("Nothing was left to undo.")


async def watch(
    run: RunId,
    after: Annotated[int, Option(metavar="SEQ", min=0, help="Skip events up to this one.")] = 0,
    json: Json = False,
) -> None:
    """Replay a run's events and follow it to its end."""
    async with connect() as client:
        await why_stalled(client.run(run))  # It raises if there is no such run to link to.
        await _attend(client.run(run), json, after=after)


async def send(
    run: RunId,
    text: Annotated[str, Argument(metavar="TEXT", help="What its user says.")],
    file: Files = None,
) -> None:
    """Write to a run while it works or waits."""
    async with connect() as client:
        if await client.run(run).send(text, files=file or ()) == "accepted":
            say("Sent. See the reply with: ", (command("watch", run), "cyan"))
        else:
            say("The message is queued for a worker. Until it has its reply, no write starts.")


async def cancel(run: RunId) -> None:
    """Stop a run. A write that has started finishes first."""
    async with connect() as client:
        await client.run(run).cancel()
        with suppress(TimeoutError, RunFailed):
            await asyncio.wait_for(client.run(run).result(), _CANCEL_SECONDS)
        status = (await client.run(run).status()).status
    if status == "cancelled":
        say(f"Run {run} is cancelled.")
    elif status in ("running", "waiting"):
        say(f"The cancel of {run} is queued: a worker ends the run, after any started write.")
    else:
        say(f"Run {run} had already ended: {status}.")


async def continue_(run: RunId, by: By = None, detach: Detach = False, json: Json = False) -> None:
    """Pick up where a failed or cancelled run ended."""
    async with connect() as client:
        await _attend(await client.continue_run(run), json, detach, client, by)


async def _say_if_attached(run: Run, id: str | None, asked_at: datetime) -> None:
    if id and (await run.status()).started_at < asked_at:
        note((f"Run {id} exists already, so this attaches to it and sends no message.", "yellow"))


async def _attend(
    run: Run,
    json: bool,
    detach: bool = False,
    client: "Client | None" = None,
    by: str | None = None,
    after: int = 0,
) -> None:
    """Follow the run. Given a `client`, a person at a terminal is asked to decide its requests."""
    announce(run, on_stderr=json or detach)
    if detach:
        return emit({"run": run.id}) if json else say(run.id)
    prompt = partial(prompts.settle, client, by) if client and interactive() and not json else None
    try:
        if not await Follower(run, JsonView() if json else View(), after=after).to_the_end(prompt):
            raise Exit(1)
    except asyncio.CancelledError:
        note("\nThe run goes on without you. Come back with: ", (command("watch", run.id), "cyan"))
        raise
