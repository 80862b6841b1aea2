"""Listing open requests, at a fixed cost for each page."""

import asyncio
from collections.abc import Iterable

from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestOpened
from signoff.store.record import waiting
from signoff.temporal.rpc import listed_as_running
from signoff.temporal.services import Services

_PAGE = 200


async def open_requests(
    services: Services,
    by: str | Person | None,
    user: str | None,
    tenant: str | None,
    after: str | None,
    limit: int | None,
) -> list[RequestOpened]:
    found: list[RequestOpened] = []
    size = _PAGE if limit is None else min(_PAGE, limit)
    while limit is None or len(found) < limit:
        page, after = await services.store.read(waiting.page, by, user, tenant, after, size)
        running, is_past = await alive(services, [o.run for o in page]), services.clock.is_past
        found += [o for o in page if o.run in running and not await is_past(o.expires_at)]
        if after is None:
            break
        size = _PAGE  # Some were left out, and many more may be.
    return found[:limit]


async def alive(services: Services, runs: Iterable[str]) -> set[str]:
    """Those that are. Any whose workflow has been terminated is ended in the store."""
    ids = set(runs)
    listed = await listed_as_running(services.temporal, ids)

    async def check(run: str) -> str | None:
        try:
            return run if await services.check_alive(run) else None
        except SignoffError as error:
            if error.code != "other_temporal":
                raise
            return None

    return listed | {run for run in await asyncio.gather(*map(check, ids - listed)) if run}
