"""The store's id. A run carries it, so that a worker on another store leaves the run alone."""

import hmac
import secrets

from signoff.store.db.tables import IdentityRow
from signoff.store.db.transaction import Db


def find(db: Db) -> str | None:
    row = db.find(IdentityRow, {IdentityRow.only: 1})
    return row.id if row else None


def create(db: Db) -> str:
    db.insert_first(IdentityRow(only=1, id=secrets.token_hex(8), secret=secrets.token_hex(32)))
    return db.one(IdentityRow, {IdentityRow.only: 1}).id


def keyed(db: Db, text: str) -> str:
    """A hash that nobody can check a guess against without this store's secret."""
    secret = db.one(IdentityRow, {IdentityRow.only: 1}).secret
    return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()
