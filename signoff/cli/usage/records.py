"""Commands that look back."""

from typing import Annotated

import typer
from typer import Option

from signoff.cli import shared_flags
from signoff.cli.shared_flags import Json, RunId, Tenant

app = typer.Typer()


@app.command()
def runs(
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's.")] = None,
    session: Annotated[str | None, Option(metavar="NAME", help="Only this session's.")] = None,
    tenant: Tenant = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent's.")] = None,
    status: Annotated[
        str | None, Option("--status", metavar="WORD", help="Such as waiting, or failed.")
    ] = None,
    since: shared_flags.Since = None,
    until: shared_flags.Until = None,
    value: shared_flags.Matching = None,
    before: Annotated[str | None, Option(metavar="RUN", help="Only those older than this.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, max=10_000, help="How many.")] = 100,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    from signoff.cli.commands import lists

    filters = {"user": user, "session": session, "tenant": tenant, "agent": agent, "status": status}
    filters |= {"since": since, "until": until, "before": before}
    lists.runs(filters, value or [], limit, json)


@app.command("decisions")
def list_decisions(
    by: Annotated[str | None, Option(metavar="NAME", help="Only this person's.")] = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Only about this tool.")] = None,
    decision: Annotated[
        str | None, Option(metavar="WORD", help="signed, approved, denied, answered or expired.")
    ] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Only on this user's runs.")] = None,
    tenant: Tenant = None,
    since: shared_flags.Since = None,
    until: shared_flags.Until = None,
    value: shared_flags.Matching = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print a file for a spreadsheet.")] = False,
) -> None:
    """List each signature, denial, answer and expiry, newest first."""
    from signoff.cli.commands import lists

    filters = {"user": user, "tenant": tenant, "since": since, "until": until}
    lists.decisions(filters, value or [], {"by": by, "tool": tool, "decision": decision}, json, csv)


@app.command()
def audit(run: RunId, json: Json = False) -> None:
    """Show who asked, what was proposed, who decided, and what ran."""
    from signoff.cli.commands import audit

    audit.audit(run, json)
