"""`pending`. It loads a client only if the store cannot be taken at its word."""

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from signoff import settings
from signoff.cli.lookout import AllRunning, lookout
from signoff.cli.terminal import emit, say

if TYPE_CHECKING:
    from signoff.client import Client
    from signoff.events import RequestOpened

_PAGE = 100


def pending(user: str | None, by: str | None, tenant: str | None, json: bool) -> None:
    listing = _Listing(user, by, tenant, json)
    with lookout() as all_running:
        complete = asyncio.run(listing.from_the_store(all_running))
    if not complete:
        from signoff.cli.connection import connected

        connected(listing.through_a_client)()
    if listing.last is None and not json:
        say(f"No request is waiting for {by}." if by else "No request is waiting.")


class _Listing:
    def __init__(self, user: str | None, by: str | None, tenant: str | None, json: bool) -> None:
        self._user, self._by, self._tenant, self._json = user, by, tenant, json
        self.last: str | None = None

    async def from_the_store(self, all_running: AllRunning) -> bool:
        """False at a page with a request that may have expired, or whose run may be terminated."""
        from signoff.define.inputs import check_names
        from signoff.store import Store
        from signoff.store.record import waiting

        check_names(user=self._user, tenant=self._tenant)
        after, size = None, 1  # The oldest is shown while Temporal is asked about the rest.
        async with Store.open(settings.database_url()) as store:
            while True:
                wanted = self._by, self._user, self._tenant, after, size
                page, after = await store.read(waiting.page, *wanted)
                now = datetime.now(UTC)
                if any(each.expires_at and each.expires_at <= now for each in page):
                    return False
                if not all_running(store.id, {each.run for each in page}):
                    return False
                self._show(page)
                if after is None:
                    return True
                size = _PAGE

    async def through_a_client(self, client: "Client") -> None:
        while page := await client.pending(
            user=self._user, by=self._by, tenant=self._tenant, after=self.last, limit=_PAGE
        ):
            self._show(page)

    def _show(self, page: "list[RequestOpened]") -> None:
        for request in page:
            if self._json:
                emit(request.model_dump(mode="json"))
            else:
                from signoff.cli.panels import show_request

                show_request(request)
            self.last = request.request
