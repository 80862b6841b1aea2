"""Stopping writes, and letting them go on. Both work while Temporal is down."""

from typing import Annotated

from typer import Option

from signoff.cli.controls import paused, resume_command, scope
from signoff.cli.flags import By, decider
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import count, say, warn
from signoff.errors import SignoffError

with lazy_imports():
    from signoff.client import operator

OneTenant = Annotated[str | None, Option(metavar="NAME", help="Only this tenant's writes.")]
OneAgent = Annotated[
    str | None, Option(metavar="NAME", help="Only this agent's, and its sub-agents'.")
]
OneTool = Annotated[str | None, Option(metavar="NAME", help="Only this tool, and its reversal.")]
Why = Annotated[str | None, Option(metavar="TEXT", help="Why, for the record.")]


async def pause(
    tenant: OneTenant = None,
    agent: OneAgent = None,
    tool: OneTool = None,
    by: By = None,
    comment: Why = None,
) -> None:
    """Let no write start, until `resume`. Calls wait, and reads go on."""
    async with operator.controls() as controls:
        made = await controls.pause(
            by=decider(by), tenant=tenant, agent=agent, tool=tool, comment=comment
        )
        say(("✓ ", "green"), f"Paused {scope(made)}. Lift it with: {resume_command(made)}")
        if made.under_way:
            writes = count(len(made.under_way), "write")
            say(("… ", "yellow"), f"{writes} had started already, and may still act:")
            for key in made.under_way:
                say(f"  {key}")
        warn(*await operator.doubts_about_scope(controls, tenant))


async def resume(
    tenant: OneTenant = None,
    agent: OneAgent = None,
    tool: OneTool = None,
    by: By = None,
    comment: Why = None,
) -> None:
    """Lift the pauses that were set with exactly these flags. With none, lift them all."""
    async with operator.controls() as controls:
        lifted = await operator.lift(controls, decider(by), tenant, agent, tool, comment)
        for each in lifted:
            say(("✓ ", "green"), f"Lifted {each.by}'s pause of {scope(each)}.")
        left = await controls.pauses(tenant=tenant)
        if not (lifted or left):
            say("Nothing is paused.")
        for line in paused(left):
            say(("Still paused: ", "yellow"), line)
        try:
            await operator.wake(controls)
        except SignoffError as error:
            when = "The runs that waited wake within minutes of Temporal's return"
            warn(f"{error.message} {when}, or at once if you then run this again.")
    if left and not lifted:
        raise SignoffError("not_paused", "No pause has exactly this scope, so none was lifted.")
