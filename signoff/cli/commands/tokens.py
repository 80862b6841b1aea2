"""`token`, `tokens` and `revoke`."""

from datetime import UTC, datetime

from signoff.cli.stored import in_the_store, stored_tenant
from signoff.cli.terminal import count, emit, moment, note, say, table
from signoff.define.inputs import check_name
from signoff.errors import SignoffError
from signoff.store.db.tables import TokenRow
from signoff.store.people import tokens


def create(name: str, tenant: str | None, approver: bool, auditor: bool, service: bool) -> None:
    check_name("name", name)
    tenant = stored_tenant(tenant)
    if approver and auditor:
        note(("An auditor decides nothing, so --approver has no effect on this token.", "yellow"))
    token = in_the_store(
        lambda db: tokens.create(
            db, name.strip(), approver, tenant=tenant, auditor=auditor, service=service
        )
    )
    say(token)


def show(tenant: str | None, json: bool) -> None:
    wanted = stored_tenant(tenant)
    rows = [row for row in in_the_store(tokens.valid) if wanted in ("", row.tenant)]
    if json:
        for row in rows:
            fields = {"id": tokens.id_of(row), "name": row.name, "tenant": row.tenant or None}
            emit(fields | _roles(row) | {"created_at": _created(row).isoformat()})
    elif rows:
        table([_columns(row) for row in rows])
    else:
        say("No tokens.")


def revoke(which: str, tenant: str | None) -> None:
    tenant = stored_tenant(tenant)
    if not (revoked := in_the_store(lambda db: tokens.revoke(db, which.strip(), tenant))):
        raise SignoffError(
            "unknown_token",
            f"No valid token has the id or name {which!r}. If theirs has a tenant, give that "
            "--tenant. List them with: signoff tokens",
        )
    say(f"Revoked {count(len(revoked), 'token')} of {revoked[0].name}.")


def _columns(row: TokenRow) -> dict[str, str | None]:
    return {
        "ID": tokens.id_of(row),
        "CREATED": moment(_created(row)),
        "ROLE": ",".join(role for role, has in _roles(row).items() if has) or "user",
        "TENANT": row.tenant,
        "NAME": row.name,
    }


def _roles(row: TokenRow) -> dict[str, bool]:
    return {"approver": row.approver, "auditor": row.auditor, "service": row.service}


def _created(row: TokenRow) -> datetime:
    return datetime.fromtimestamp(row.created_at, UTC)
