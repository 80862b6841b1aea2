"""Commands for people and their tokens. They need the store, and not Temporal."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from signoff.cli.flags import Json, Tenant
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import Row, count, listing, moment, say, table
from signoff.errors import SignoffError

with lazy_imports():
    from signoff.client import operator
    from signoff.define.person import Person


async def person(
    name: Annotated[str, Argument(metavar="NAME", help="As their token or their --by has it.")],
    tenant: Tenant = None,
    group: Annotated[list[str] | None, Option(metavar="NAME", help="May be repeated.")] = None,
    approver: Annotated[
        bool, Option("--approver", help="Is sent the requests that name no approvers.")
    ] = False,
    email: Annotated[str | None, Option(metavar="ADDRESS", help="For notifications.")] = None,
    slack: Annotated[str | None, Option(metavar="ID", help="Their Slack member id.")] = None,
    remove: Annotated[bool, Option("--remove", help="Forget them and their groups.")] = False,
) -> None:
    """Set a person's groups, role and addresses. What you leave out is cleared."""
    who = Person(
        name, tenant=tenant, groups=group or (), approver=approver, email=email, slack=slack
    )
    if not remove:
        await operator.set_person(who)
        table([_row(who)])
    elif group or approver or email or slack:
        message = "--remove forgets the whole person. To change a part, set them again without it."
        raise SignoffError("invalid_input", message)
    elif await operator.remove_person(who):
        say(f"Removed {who.name}. Any tokens of theirs work until: signoff revoke NAME")
    else:
        hint = f" in tenant {tenant}." if tenant else ". If they have a tenant, give --tenant."
        message = f"There is no person {who.name!r}{hint} List them with: signoff people"
        raise SignoffError("unknown_person", message)


async def people(tenant: Tenant = None, json: Json = False) -> None:
    """List people and their groups."""
    found = await operator.list_people(tenant)
    fields = ("name", "tenant", "groups", "approver", "email", "slack")
    objects = [{field: getattr(each, field) for field in fields} for each in found]
    empty = "No people. Add one with: signoff person NAME --group GROUP"
    listing(objects, json, map(_row, found), empty)


async def token(
    name: Annotated[str, Argument(metavar="NAME", help="Their runs' user, their decisions' by.")],
    tenant: Tenant = None,
    approver: Annotated[bool, Option("--approver", help="May decide others' requests.")] = False,
    auditor: Annotated[bool, Option("--auditor", help="May read all of the tenant.")] = False,
    service: Annotated[bool, Option("--service", help="May complete pending calls.")] = False,
    admin: Annotated[bool, Option("--admin", help="May set rules, and lift any pause.")] = False,
) -> None:
    """Print a new token for the gateway."""
    who = Person(
        name, tenant=tenant, approver=approver, auditor=auditor, service=service, admin=admin
    )
    say(await operator.create_token(who))


async def tokens(tenant: Tenant = None, json: Json = False) -> None:
    """List the gateway's valid tokens."""
    objects, rows = [], []
    for id, who in (await operator.list_tokens(tenant)).items():
        created_at = datetime.fromtimestamp(who.created_at, UTC)
        roles = {"approver": who.approver, "auditor": who.auditor, "service": who.service}
        roles["admin"] = who.admin
        named = {"id": id, "name": who.name, "tenant": who.tenant or None}
        objects.append({**named, **roles, "created_at": created_at.isoformat()})
        role, at = ",".join(filter(roles.get, roles)) or "user", moment(created_at)
        rows.append({"ID": id, "CREATED": at, "ROLE": role, "TENANT": who.tenant, "NAME": who.name})
    listing(objects, json, rows, "No tokens.")


async def revoke(
    which: Annotated[str, Argument(metavar="ID|NAME", help="One token, or all of a person's.")],
    tenant: Tenant = None,
) -> None:
    """Make a token stop working."""
    if not (owners := await operator.revoke_tokens(which.strip(), tenant)):
        raise SignoffError(
            "unknown_token",
            f"No valid token has the id or name {which!r}. If theirs has a tenant, give that "
            "--tenant. List them with: signoff tokens",
        )
    say(f"Revoked {count(len(owners), 'token')} of {owners[0]}.")


def _row(person: Person) -> Row:
    return {
        "NAME": person.name,
        "TENANT": person.tenant,
        "GROUPS": ", ".join(person.groups or ()) or "-",
        "APPROVER": "yes" if person.approver else "no",
        "EMAIL": person.email,
        "SLACK": person.slack,
    }
