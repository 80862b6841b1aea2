"""Commands for whoever looks after an installation."""

from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from signoff.cli.shared_flags import Json, Tenant
from signoff.cli.terminal import say

app = typer.Typer()


@app.command()
def agents(json: Json = False) -> None:
    """List the agents, their versions, and the workers that host them."""
    from signoff.cli.commands import agents

    agents.show(json)


@app.command()
def doctor(
    agents: Annotated[
        list[str] | None,
        Argument(metavar="[MODULE:AGENT]...", help="Try their models, and not SIGNOFF_MODEL."),
    ] = None,
) -> None:
    """Check Temporal, the store, the workers, their clocks and the model."""
    from signoff.cli.commands import doctor

    if not doctor.examine(agents or []):
        raise typer.Exit(1)


@app.command()
def replay(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, or a history's JSON file.")],
) -> None:
    """Check a run's history against today's workflow code."""
    from signoff.cli.commands import upkeep

    upkeep.replay(run)


@app.command()
def erase(
    user: Annotated[str | None, Option(metavar="NAME", help="Whose content.")] = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Or only this run's.")] = None,
    tenant: Tenant = None,
) -> None:
    """Remove a person's content, or one run's, everywhere and for good."""
    from signoff.cli.commands import upkeep

    if (user is None) == (run is None):
        raise BadParameter("Give either --user NAME or --run RUN.")
    upkeep.erase(user, run, tenant)


@app.command()
def prune(
    older_than: Annotated[float, Option(metavar="DAYS", help="How long ago they ended.")],
    tenant: Tenant = None,
) -> None:
    """Remove old runs' content for good. Their ids, decisions and `once=` names stay."""
    from signoff.cli.commands import upkeep

    upkeep.prune(older_than, tenant)


@app.command()
def down() -> None:
    """Stop the embedded Temporal server. Nothing is lost."""
    from signoff import settings
    from signoff.temporal import embedded

    if embedded.stop(settings.home()):
        say("Stopped the embedded Temporal server. Its runs go on when it next starts.")
    else:
        say("The embedded Temporal server is not running.")
