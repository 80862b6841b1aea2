"""`run`, `call`, `undo`, `continue`, `watch`, `send` and `cancel`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import typer

from signoff.cli.connection import connected
from signoff.cli.follow import JsonView, Prompt, follow, needs_worker
from signoff.cli.sample_user import with_sample_user
from signoff.cli.shared_flags import Caller
from signoff.cli.terminal import command, emit, interactive, note, say
from signoff.cli.view import View
from signoff.client import Client
from signoff.client.run import Run
from signoff.errors import RunFailed

_CANCEL_SECONDS = 4


@dataclass(frozen=True)
class Following:
    """What to do with a run once it has started."""

    by: str | None
    json: bool
    detach: bool
    decides: bool = True


@connected
async def start(
    client: Client,
    caller: Caller,
    text: str,
    files: list[str],
    id: str | None,
    session: str | None,
    how: Following,
) -> None:
    await _start(
        client, caller, partial(client.start, input=text, session=session, files=files), id, how
    )


@connected
async def call(
    client: Client,
    caller: Caller,
    tool: str,
    arguments: dict[str, Any],
    id: str | None,
    how: Following,
) -> None:
    await _start(client, caller, partial(client.call, tool=tool, arguments=arguments), id, how)


@connected
async def undo(client: Client, key_or_run: str, by: str, json: bool, detach: bool) -> None:
    run = await client.undo(key_or_run, by=by)
    await _attend(client, run, Following(by, json, detach, decides=False))
    if not detach and not await run.result():
        note("Nothing was left to undo.")


@connected
async def continue_run(client: Client, id: str, how: Following) -> None:
    await _attend(client, await client.continue_run(id), how)


@connected
async def watch(client: Client, id: str, after: int, json: bool) -> None:
    run = client.run(id)
    await needs_worker(run)  # It raises if there is no such run, and then there is no link.
    announce(run, on_stderr=json)
    await _follow(run, json, after=after)


@connected
async def send(client: Client, id: str, text: str, files: list[str]) -> None:
    if await client.run(id).send(text, files=files) == "accepted":
        say("Sent. See the reply with: ", (command("watch", id), "cyan"))
    else:
        say("The message is queued for a worker. Until it has its reply, no write starts.")


@connected
async def cancel(client: Client, id: str) -> None:
    run = client.run(id)
    await run.cancel()
    with suppress(TimeoutError, RunFailed):
        await asyncio.wait_for(run.result(), _CANCEL_SECONDS)
    match (await run.status()).status:
        case "cancelled":
            say(f"Run {id} is cancelled.")
        case "running" | "waiting":
            say(f"The cancel of {id} is queued: a worker ends the run, after any started write.")
        case ended:
            say(f"Run {id} had already ended: {ended}.")


def announce(run: Run, *, on_stderr: bool = False) -> None:
    (note if on_stderr else say)((f"run {run.id}  {run.url or ''}".rstrip(), "dim"))


def prompt_at_a_terminal(client: Client, by: str | None) -> Prompt | None:
    if not interactive():
        return None
    from signoff.cli import prompts

    return partial(prompts.settle, client, by)


@contextmanager
def leaving_the_run_going(way_back: str) -> Iterator[None]:
    """On Ctrl-C, say how to come back."""
    try:
        yield
    except asyncio.CancelledError:
        note("\nThe run goes on without you. Come back with: ", (way_back, "cyan"))
        raise


async def _start(
    client: Client,
    caller: Caller,
    start: Callable[..., Awaitable[Run]],
    id: str | None,
    how: Following,
) -> None:
    caller = await with_sample_user(client._services, caller)
    asked_at = datetime.now(UTC)
    run = await start(
        caller.agent, id=id, user=caller.user, tenant=caller.tenant, values=caller.values
    )
    if id and (await run.status()).started_at < asked_at:
        note((f"Run {id} exists already, so this attaches to it and sends no message.", "yellow"))
    await _attend(client, run, how)


async def _attend(client: Client, run: Run, how: Following) -> None:
    announce(run, on_stderr=how.json or how.detach)
    if not how.detach:
        await _follow(
            run,
            how.json,
            prompt=prompt_at_a_terminal(client, how.by) if how.decides and not how.json else None,
        )
    elif how.json:
        emit({"run": run.id})
    else:
        say(run.id)


async def _follow(run: Run, json: bool, after: int = 0, prompt: Prompt | None = None) -> None:
    way_back = command("watch", run.id)
    with leaving_the_run_going(way_back):
        completed = await follow(run, JsonView() if json else View(), after=after, prompt=prompt)
    if not completed:
        raise typer.Exit(1)
