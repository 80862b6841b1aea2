"""The gateway's bearer tokens. Only their hashes are kept."""

import hashlib
import secrets
import time
from collections.abc import Sequence

from signoff.store.tables import tokens
from signoff.store.transaction import Db, Row


def create(db: Db, name: str, approver: bool) -> str:
    token = f"signoff_{secrets.token_hex(24)}"
    row = {"hash": _hash(token), "name": name, "approver": approver, "created_at": time.time()}
    db.insert(tokens, row)
    return token


def find(db: Db, token: str) -> Row | None:
    """The token's row, unless it is unknown or revoked."""
    row = db.find(tokens, hash=_hash(token))
    return row if row and row.revoked_at is None else None


def valid(db: Db) -> Sequence[Row]:
    query = tokens.select().where(tokens.c.revoked_at.is_(None)).order_by(tokens.c.created_at)
    return db.execute(query).all()


def revoke(db: Db, name_or_id: str) -> list[Row]:
    """Revoke the token with this id, or all the tokens of the person with this name."""
    found = [row for row in valid(db) if name_or_id in (row.name, id_of(row))]
    for row in found:
        db.update(tokens, {"hash": row.hash}, revoked_at=time.time())
    return found


def id_of(row: Row) -> str:
    """Names a token in lists, and is no use for logging in."""
    return str(row.hash[:12])


def _hash(token: str) -> str:
    # A token is 192 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
