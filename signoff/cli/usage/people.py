"""Commands for people and their tokens."""

from typing import Annotated

import typer
from typer import Argument, Option

from signoff.cli.shared_flags import Json, Tenant

app = typer.Typer()


@app.command()
def person(
    name: Annotated[str, Argument(metavar="NAME", help="As their token or their --by has it.")],
    tenant: Tenant = None,
    group: Annotated[
        list[str] | None, Option("--group", metavar="NAME", help="May be repeated.")
    ] = None,
    approver: Annotated[
        bool, Option("--approver", help="Is sent the requests that name no approvers.")
    ] = False,
    email: Annotated[str | None, Option(metavar="ADDRESS", help="For notifications.")] = None,
    slack: Annotated[str | None, Option(metavar="ID", help="Their Slack member id.")] = None,
    remove: Annotated[bool, Option("--remove", help="Forget them and their groups.")] = False,
) -> None:
    """Set a person's groups, role and addresses. What you leave out is cleared."""
    from signoff.cli.commands import people

    people.change(name, tenant, group or [], approver, email, slack, remove)


@app.command("people")
def list_people(tenant: Tenant = None, json: Json = False) -> None:
    """List people and their groups."""
    from signoff.cli.commands import people

    people.show(tenant, json)


@app.command()
def token(
    name: Annotated[str, Argument(metavar="NAME", help="Their runs' user, their decisions' by.")],
    tenant: Tenant = None,
    approver: Annotated[bool, Option("--approver", help="May decide others' requests.")] = False,
    auditor: Annotated[bool, Option("--auditor", help="Reads all, and decides nothing.")] = False,
    service: Annotated[bool, Option("--service", help="May complete pending calls.")] = False,
) -> None:
    """Print a new token for the gateway."""
    from signoff.cli.commands import tokens

    tokens.create(name, tenant, approver, auditor, service)


@app.command("tokens")
def list_tokens(tenant: Tenant = None, json: Json = False) -> None:
    """List the gateway's valid tokens."""
    from signoff.cli.commands import tokens

    tokens.show(tenant, json)


@app.command()
def revoke(
    which: Annotated[str, Argument(metavar="ID|NAME", help="One token, or all of a person's.")],
    tenant: Tenant = None,
) -> None:
    """Make a token stop working."""
    from signoff.cli.commands import tokens

    tokens.revoke(which, tenant)
