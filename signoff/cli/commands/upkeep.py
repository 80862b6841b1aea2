"""Commands for whoever looks after an installation."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from signoff import settings
from signoff.cli.flags import Json, Tenant
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import count, listing, say
from signoff.errors import SignoffError

with lazy_imports():
    from signoff.client import connect, operator
    from signoff.hosting.replay import replay_export, replay_run
    from signoff.temporal import embedded
    from signoff.temporal.connect import open_services


async def agents(json: Json = False) -> None:
    """List the agents, their versions, and the workers that host them."""
    found = await operator.list_agents()
    rows = [
        {
            "AGENT": agent.name,
            "QUEUE": agent.task_queue,
            "VERSION": version.version,
            "WORKERS": ", ".join(str(each.identity) for each in version.workers) or "none running",
            "TOOLS": ", ".join(version.tools),
        }
        for agent in found
        for version in agent.versions or ()
    ]
    empty = "No worker has hosted an agent yet. Start one with: signoff worker MODULE:AGENT"
    listing(found, json, rows, empty)


async def replay(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, or a history's JSON file.")],
) -> None:
    """Check a run's history against today's workflow code."""
    if (exported := _history_file(run)) is not None:
        checked = await replay_export(exported)
    else:
        async with open_services(None, None, None) as services:
            checked = await replay_run(services, run)
    say(("✓ ", "green"), f"This code agrees with all {checked:,} history events of {run}.")


async def erase(
    user: Annotated[str | None, Option(metavar="NAME", help="Whose content.")] = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Or only this run's.")] = None,
    tenant: Tenant = None,
) -> None:
    """Remove a person's content, or one run's, everywhere and for good."""
    if (user is None) == (run is None):
        raise BadParameter("Give either --user NAME or --run RUN.")
    async with connect() as client:
        if run is not None:
            await client.erase_run(run, tenant=tenant)
            say(f"Erased run {run}. The audit keeps its outline.")
        elif runs := await client.erase(user or "", tenant=tenant):
            say(f"Erased {count(len(runs), 'run')} of {user}. The audit keeps an outline of each.")
        else:
            say(f"{user} has no runs. Check the name with: signoff runs")


async def prune(
    older_than: Annotated[float, Option(metavar="DAYS", help="How long ago they ended.")],
    tenant: Tenant = None,
) -> None:
    """Remove old runs' content for good. Their ids, decisions and `once=` names stay."""
    async with connect() as client:
        if pruned := await client.prune(older_than, tenant=tenant):
            say(f"Pruned {count(pruned, 'run')}. Ids, decisions and once= names are kept.")
        else:
            say("Nothing to prune.")


def down() -> None:
    """Stop the embedded Temporal server. Nothing is lost."""
    if embedded.stop(settings.home()):
        say("Stopped the embedded Temporal server. Its runs go on when it next starts.")
    else:
        say("The embedded Temporal server is not running.")


def _history_file(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if path.endswith(".json") or os.path.isfile(path) else None
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Give a run's id or a history's file."
        raise SignoffError("invalid_history", message) from None
