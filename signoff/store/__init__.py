"""The SQL store: transcripts, calls, requests, events and the audit.

Each module here is plain functions over one transaction. `Store` runs them off the event loop.
"""

from signoff.store.database import Store
from signoff.store.transaction import Db, Row, RunTx

__all__ = ["Db", "Row", "RunTx", "Store"]
