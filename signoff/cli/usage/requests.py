"""Commands for what waits: requests, and calls that need a result."""

from typing import Annotated

import typer
from typer import Argument, Option

from signoff.cli import shared_flags
from signoff.cli.shared_flags import By, CallKey, Comment, Json, RequestId, RequestIds, Tenant

app = typer.Typer()


@app.command()
def pending(
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's runs.")] = None,
    by: Annotated[
        str | None, Option("--by", metavar="NAME", help="Only what this person may decide.")
    ] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """List the open requests of all runs."""
    from signoff.cli.commands.pending import pending

    pending(user, by, tenant, json)


@app.command()
def approve(
    requests: RequestIds,
    by: By = None,
    comment: Comment = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Run the call with these in place of its own.")
    ] = None,
) -> None:
    """Let a call run, or several."""
    from signoff.cli.commands import decide

    if arguments is not None and len(requests) > 1:
        raise typer.BadParameter("--arguments edits one call. Give one request with it.")
    edited = None if arguments is None else shared_flags.json_object(arguments)
    decide.send(requests, decide.Approve(comment, edited), by)


@app.command()
def deny(requests: RequestIds, by: By = None, comment: Comment = None) -> None:
    """Refuse a call, or several."""
    from signoff.cli.commands import decide

    decide.send(requests, decide.Deny(comment), by)


@app.command()
def answer(
    request: RequestId,
    text: Annotated[str, Argument(metavar="TEXT", help="The answer, or the call's result.")],
    by: By = None,
) -> None:
    """Answer a question, or give the result of a call in doubt."""
    from signoff.cli.commands import decide

    decide.send([request], decide.Answer(text), by)


@app.command()
def complete(
    key: CallKey,
    text: Annotated[str, Argument(metavar="TEXT", help="The call's result.")],
    error: Annotated[
        bool, Option("--error", help="TEXT says why the job failed, and nothing happened.")
    ] = False,
    by: By = None,
) -> None:
    """Give a pending call its result."""
    from signoff.cli.commands import calls

    calls.complete(key, text, error, by)


@app.command()
def release(key: CallKey, by: By = None, comment: Comment = None) -> None:
    """Free the once= name of a call that ended unknown."""
    from signoff.cli.commands import calls

    calls.release(key, by, comment)
