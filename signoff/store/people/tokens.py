"""The gateway's bearer tokens. Only their hashes are kept."""

import hashlib
import secrets
import time
from dataclasses import replace
from functools import partial
from typing import Any

from signoff.define.person import Person
from signoff.store.db.tables import TokenRow
from signoff.store.db.transaction import Db
from signoff.store.people import people

PREFIX = "signoff_"
_FOREIGN = "It is none of signoff's own. To take a provider's JWTs, give --issuer."


def create(
    db: Db,
    name: str,
    approver: bool,
    *,
    tenant: str = "",
    auditor: bool = False,
    service: bool = False,
    admin: bool = False,
    expires_at: float | None = None,
) -> str:
    token = f"{PREFIX}{secrets.token_hex(24)}"
    db.insert(
        TokenRow(
            hash=_hash(token),
            tenant=tenant,
            name=name,
            approver=approver,
            auditor=auditor,
            service=service,
            admin=admin,
            created_at=time.time(),
            expires_at=expires_at,
        )
    )
    return token


def create_for(db: Db, person: Person, expires_at: float | None = None) -> str:
    token = partial(create, db, person.name, person.approver, tenant=person.tenant or "")
    roles: dict[str, Any] = {
        "auditor": person.auditor,
        "service": person.service,
        "admin": person.admin,
    }
    return token(**roles, expires_at=expires_at)


def create_expiring(db: Db, person: Person, seconds: float) -> str:
    """A token for one login. Those that have expired go, or the table would grow for ever."""
    db.execute(TokenRow.table.delete().where(TokenRow.expires_at < time.time()))
    return create_for(db, replace(person, service=False), time.time() + seconds)


def forget(db: Db, token: str) -> None:
    db.delete(TokenRow, {TokenRow.hash: _hash(token)})


def find(db: Db, token: str) -> TokenRow | None:
    """The token's row, unless it is unknown, revoked or expired."""
    row = db.find(TokenRow, {TokenRow.hash: _hash(token)})
    return row if row and _is_valid(row) else None


def why_not(db: Db, token: str) -> str:
    """Why `find` gives nothing. For the operator, since it names the token's person."""
    if (row := db.find(TokenRow, {TokenRow.hash: _hash(token)})) is None:
        return "This store does not know it." if token.startswith(PREFIX) else _FOREIGN
    ended = "was revoked" if row.revoked_at else "has expired"
    return f"It is {id_of(row)}, of {row.name!r}, and {ended}."


def valid(db: Db) -> list[TokenRow]:
    rows = db.rows(TokenRow, TokenRow.table.select().order_by(TokenRow.created_at))
    return [row for row in rows if _is_valid(row)]


def revoke(db: Db, name_or_id: str, tenant: str = "") -> list[TokenRow]:
    """Revoke the token with this id, or all the tokens of the tenant's person with this name."""
    found = [
        row
        for row in valid(db)
        if (row.tenant, row.name) == (tenant, name_or_id)
        or (id_of(row) == name_or_id and tenant in ("", row.tenant))
    ]
    for row in found:
        db.update(TokenRow, {TokenRow.hash: row.hash}, {TokenRow.revoked_at: time.time()})
    left = {(row.tenant, row.name, row.approver) for row in valid(db)}
    for row in found:
        if left.isdisjoint((row.tenant, row.name, role) for role in (True, row.approver)):
            people.end_standing(db, row.tenant, row.name)
    return found


def id_of(row: TokenRow) -> str:
    """Names a token in lists, and is no use for logging in."""
    return row.hash[:12]


def _is_valid(row: TokenRow) -> bool:
    return row.revoked_at is None and (row.expires_at is None or row.expires_at > time.time())


def _hash(token: str) -> str:
    # A token is 192 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
