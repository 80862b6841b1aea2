"""Serving the gateway, or the codec, on a port."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from signoff.errors import SignoffError
from signoff.web.app import build_app
from signoff.web.gateway import Gateway

_DRAIN_SECONDS = 5  # Longer than a decision waits for its verdict.
_FLAGS = "--host or --port"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's: uvicorn would wait on open streams, which never end."""
        yield


@asynccontextmanager
async def serving(gateway: Gateway, host: str, port: int) -> AsyncIterator[str]:
    """Serve for as long as the block lasts, and yield the URL. Port 0 takes any free one."""

    async def connect() -> Gateway:
        return gateway

    async with listening(build_app(connect), host, port) as url:
        try:
            yield url
        finally:
            gateway.stopping.set()


@asynccontextmanager
async def listening(app: ASGIApp, host: str, port: int, flags: str = _FLAGS) -> AsyncIterator[str]:
    """`flags` are those with which the user chooses another address."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(config)
    with _listen(host, port, flags) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def _listen(host: str, port: int, flags: str = _FLAGS) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        message = f"Cannot listen on {host}:{port}: {cause}. Choose another {flags}."
        raise SignoffError("cannot_listen", message) from None
    # Accepted sockets inherit this. Without it, each small write waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
