"""Pruning the store in batches, while runs go on."""

import asyncio
import time

from signoff.define.model import is_amount
from signoff.errors import SignoffError
from signoff.store import Store
from signoff.store.record import erasure, pruning
from signoff.store.record.overview import DAY
from signoff.text import preview

_BATCH_SECONDS = 0.05
_LARGEST_BATCH = 200


async def prune(store: Store, tenant: str | None, days: float) -> int:
    if not is_amount(days):
        message = f"The age to prune is a number of days, 0 or more, not {preview(repr(days))}."
        raise SignoffError("invalid_input", message)
    ended_by = time.time() - float(days) * DAY
    pruned, size, before = 0, 1, None
    while batch := await store.read(pruning.due, tenant, ended_by, before, size):
        began = time.monotonic()
        pruned += await store.transact(pruning.prune, batch)
        took, before = time.monotonic() - began, batch[-1]
        size = min(size * 2, _LARGEST_BATCH) if took < _BATCH_SECONDS else max(size // 2, 1)
        # SQLite has no queue of writers. Another process gets in only if it wakes in a pause.
        await asyncio.sleep(took)
    if pruned:
        await store.read(erasure.scrub)
    return pruned
