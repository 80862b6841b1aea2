"""Commands that start a run, follow it or steer it."""

from typing import Annotated

import typer
from typer import Argument, Option

from signoff.cli import shared_flags
from signoff.cli.shared_flags import (
    AgentName,
    By,
    Detach,
    Json,
    RunId,
    Session,
    Tenant,
    User,
    Values,
)

app = typer.Typer()


@app.command()
def run(
    text: Annotated[str, Argument(metavar="TEXT", help="What the agent should do.")],
    agent: AgentName = "desk",
    id: Annotated[
        str | None, Option("--id", metavar="RUN", help="Name the run. The same id again attaches.")
    ] = None,
    session: Session = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    file: shared_flags.Files = None,
    by: By = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Start a run and follow it."""
    from signoff.cli.commands import runs

    caller = shared_flags.caller(agent, user, value, tenant)
    runs.start(caller, text, file or [], id, session, runs.Following(by, json, detach))


@app.command()
def call(
    agent: Annotated[str, Argument(metavar="AGENT", help="An agent that a worker hosts.")],
    tool: Annotated[str, Argument(metavar="TOOL", help="One of that agent's own tools.")],
    arguments: Annotated[str, Option(metavar="JSON", help="The arguments, as one object.")] = "{}",
    id: Annotated[
        str | None, Option("--id", metavar="RUN", help="Name the run. The same id again attaches.")
    ] = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    by: By = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Make one call through the gate, with no model, and follow it."""
    from signoff.cli.commands import runs

    caller, given = (
        shared_flags.caller(agent, user, value, tenant),
        shared_flags.json_object(arguments),
    )
    runs.call(caller, tool, given, id, runs.Following(by, json, detach))


@app.command()
def undo(
    key_or_run: Annotated[str, Argument(metavar="KEY|RUN", help="One call, or a finished run.")],
    by: Annotated[
        str | None,
        Option(
            "--by", metavar="NAME", help="Who asks, and so cannot approve. Default: your login."
        ),
    ] = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Reverse a call, or a run's calls newest first, and follow that."""
    from signoff.cli.commands import runs

    runs.undo(key_or_run, shared_flags.decider(by), json, detach)


@app.command()
def chat(
    agent: AgentName = "desk",
    session: Session = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    by: By = None,
) -> None:
    """Talk to an agent, deciding its requests in line."""
    from signoff.cli.commands import chat

    chat.chat(shared_flags.caller(agent, user, value, tenant), session, by)


@app.command()
def watch(
    run: RunId,
    after: Annotated[int, Option(metavar="SEQ", min=0, help="Skip events up to this one.")] = 0,
    json: Json = False,
) -> None:
    """Replay a run's events and follow it to its end."""
    from signoff.cli.commands import runs

    runs.watch(run, after, json)


@app.command()
def send(
    run: RunId,
    text: Annotated[str, Argument(metavar="TEXT", help="What its user says.")],
    file: shared_flags.Files = None,
) -> None:
    """Write to a run while it works or waits."""
    from signoff.cli.commands import runs

    runs.send(run, text, file or [])


@app.command()
def cancel(run: RunId) -> None:
    """Stop a run. A write that has started finishes first."""
    from signoff.cli.commands import runs

    runs.cancel(run)


@app.command("continue")
def continue_run(run: RunId, by: By = None, detach: Detach = False, json: Json = False) -> None:
    """Pick up where a failed or cancelled run ended."""
    from signoff.cli.commands import runs

    runs.continue_run(run, runs.Following(by, json, detach))
