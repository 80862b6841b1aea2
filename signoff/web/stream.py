"""Server-sent events, for as long as their reader has access."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

import anyio
from fastapi import Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.exceptions import HTTPException

from signoff.client.caller import through_outages
from signoff.errors import SignoffError
from signoff.web.gateway import Gateway, identify

T = TypeVar("T")

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE_SECONDS = 10.0
TOKEN_CHECK_SECONDS = 1.0

_REFUSALS = (SignoffError, HTTPException)  # The second is how a user's `auth` may say no.

# JSON allows these unescaped, and Python's HTTP clients end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def frame(json: str, id: int | None = None) -> str:
    numbered = "" if id is None else f"id: {id}\n"
    return f"{numbered}data: {json.translate(_LINE_BREAKS)}\n\n"


def respond(
    gateway: Gateway,
    request: Request,
    run: str | None,
    items: AsyncGenerator[T, None],
    framed: Callable[[T], str],
) -> Response:
    """It ends when the items do, the reader leaves or may not read `run`, or the server stops."""
    sender, frames = anyio.create_memory_object_stream[bytes]()

    async def check_access() -> None:
        caller = await identify(request)
        if run:
            await caller.run(run)

    async def relay() -> None:
        checked_at = time.monotonic()
        async with aclosing(items):
            async for item in items:
                # Before an event and not on a timer, so that an idle reader causes no query.
                if time.monotonic() - checked_at > TOKEN_CHECK_SECONDS:
                    try:
                        await through_outages(check_access)
                    except _REFUSALS:
                        return
                    checked_at = time.monotonic()
                await sender.send(framed(item).encode())

    async def until_signed_out() -> None:
        with suppress(*_REFUSALS):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await through_outages(check_access)

    async def feed() -> None:
        ends = [relay(), gateway.stopping.wait(), *([until_signed_out()] if gateway.login else [])]
        tasks = [asyncio.create_task(end) for end in ends]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            sender.close()
            for task in tasks:
                task.cancel()

    return EventSourceResponse(
        frames,
        data_sender_callable=feed,
        ping=KEEP_ALIVE_SECONDS,
        ping_message_factory=lambda: ServerSentEvent(comment="keep-alive", sep="\n"),
    )
