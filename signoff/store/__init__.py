"""The SQL store: transcripts, calls, requests, events and the audit. All SQL is in this folder.

Each module here is plain functions over one transaction. `Store` runs them off the event loop.
"""

from signoff.store.database import Store
from signoff.store.db.transaction import Db, RunTx

__all__ = ["Db", "RunTx", "Store"]
