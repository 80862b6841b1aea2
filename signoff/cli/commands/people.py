"""`person` and `people`."""

from signoff.cli.stored import in_the_store, stored_tenant
from signoff.cli.terminal import emit, say, table
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store.people import people


def change(
    name: str,
    tenant: str | None,
    groups: list[str],
    approver: bool,
    email: str | None,
    slack: str | None,
    remove: bool,
) -> None:
    person = Person(name, tenant=tenant, groups=groups, approver=approver, email=email, slack=slack)
    if not remove:
        in_the_store(lambda db: people.put(db, person))
        table([_columns(person)])
    elif groups or approver or email or slack:
        message = "--remove forgets the whole person. To change a part, set them again without it."
        raise SignoffError("invalid_input", message)
    elif in_the_store(lambda db: people.remove(db, tenant or "", person.name)):
        say(f"Removed {person.name}. Any tokens of theirs work until: signoff revoke NAME")
    else:
        hint = f" in tenant {tenant}." if tenant else ". If they have a tenant, give --tenant."
        message = f"There is no person {person.name!r}{hint} List them with: signoff people"
        raise SignoffError("unknown_person", message)


def show(tenant: str | None, json: bool) -> None:
    wanted = stored_tenant(tenant) or None
    found = in_the_store(lambda db: people.listed(db, wanted))
    if json:
        for person in found:
            fields = ("name", "tenant", "groups", "approver", "email", "slack")
            emit({field: getattr(person, field) for field in fields})
    elif found:
        table([_columns(person) for person in found])
    else:
        say("No people. Add one with: signoff person NAME --group GROUP")


def _columns(person: Person) -> dict[str, str | None]:
    return {
        "NAME": person.name,
        "TENANT": person.tenant,
        "GROUPS": ", ".join(person.groups or ()) or "-",
        "APPROVER": "yes" if person.approver else "no",
        "EMAIL": person.email,
        "SLACK": person.slack,
    }
