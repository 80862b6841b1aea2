"""Server-sent events, for as long as their reader has access."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Generic, TypeVar

from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from signoff.client.caller import through_outages
from signoff.errors import SignoffError, StoreUnavailable
from signoff.web.gateway import Gateway, identify

T = TypeVar("T")

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE_SECONDS = 10.0
TOKEN_CHECK_SECONDS = 1.0

# JSON allows these unescaped, and Python's HTTP clients end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def frame(json: str, id: int | None = None) -> str:
    numbered = "" if id is None else f"id: {id}\n"
    return f"{numbered}data: {json.translate(_LINE_BREAKS)}\n\n"


class EventStream(Response, Generic[T]):
    """It ends when the items do, the reader leaves or may not read `run`, or the server stops."""

    media_type, status_code, background = MEDIA_TYPE, 200, None

    def __init__(
        self,
        gateway: Gateway,
        request: Request,
        run: str | None,
        items: AsyncGenerator[T, None],
        framed: Callable[[T], str],
    ) -> None:
        self._gateway, self._request, self._run = gateway, request, run
        self._items, self._framed = items, framed
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        ends = [self._relay(send), self._idle(send), _left(receive), self._gateway.stopping.wait()]
        tasks = [asyncio.create_task(end) for end in ends]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        done.pop().result()
        await send({"type": "http.response.body"})

    async def _relay(self, send: Send) -> None:
        checked_at = time.monotonic()
        async with aclosing(self._items) as items:
            async for item in items:
                # Before an event and not on a timer, so that an idle reader causes no query.
                if time.monotonic() - checked_at > TOKEN_CHECK_SECONDS:
                    if not await through_outages(self._has_access):
                        return
                    checked_at = time.monotonic()
                await _write(send, self._framed(item))

    async def _idle(self, send: Send) -> None:
        """Keep the connection alive, until its reader has signed out."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await _write(send, ": keep-alive\n\n")
            with suppress(StoreUnavailable):
                if self._gateway.login and not await self._has_access():
                    return

    async def _has_access(self) -> bool:
        try:
            caller = await identify(self._request)
            if self._run:
                await caller.run(self._run)
        except StoreUnavailable:
            raise
        except (SignoffError, HTTPException):  # The second is how a user's `auth` may say no.
            return False
        return True


async def _left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _write(send: Send, text: str) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
