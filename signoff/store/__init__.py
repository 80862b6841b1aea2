"""The SQL store. All SQL is here, as plain functions over one transaction that `Store` runs."""

from signoff.store.database import Store
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx

__all__ = ["Db", "RunTx", "Store"]
