"""Staying connected to an MCP server, over stdio or HTTP."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from os import PathLike, fspath
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from signoff.errors import SignoffError, ToolError
from signoff.mcp.sdk_middleware import MIDDLEWARE
from signoff.text import describe

START_SECONDS = 60
"""Seconds for a server to start, or to show that it is alive."""

_OpenClient = Callable[[], AbstractAsyncContextManager[Client]]


def link_to(
    server: str | Sequence[str | PathLike[str]],
    env: Mapping[str, str] | None,
    headers: Mapping[str, str] | None,
) -> "Link":
    # The label leaves out a URL's path and a command's arguments, which often hold a key.
    if isinstance(server, str) and re.match(r"https?://", server):
        if env:
            raise TypeError("MCPServer: env is for a command. With a URL, use headers.")
        return Link(httpx2.URL(server).netloc.decode(), partial(_over_http, server, headers))
    words = shlex.split(server) if isinstance(server, str) else [fspath(w) for w in server]
    if not words or headers:
        raise TypeError("MCPServer: give a command and its env, or an http(s) URL and its headers.")
    command = StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}))
    return Link(words[0], partial(_client, command))


def _client(server: Any) -> Client:
    return Client(server, cache=None, validate_tool_results=False, middleware=MIDDLEWARE)


@asynccontextmanager
async def _over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Client]:
    async with httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as http:
        transport = streamable_http_client(
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
        )
        async with _client(transport) as client:
            yield client


class Link:
    """The way to one server. It replaces a connection that has died."""

    def __init__(self, label: str, open_client: _OpenClient) -> None:
        self._label = label
        self._open_client = open_client
        self._current: _Connection | None = None
        self._connections: list[_Connection] = []

    def error(self, problem: str) -> SignoffError:
        return SignoffError("mcp_server", f"MCP server {self._label!r} {problem}")

    async def list_tools(self) -> tuple[list[types.Tool], str]:
        """The server's tools, and its instructions for them."""
        try:
            async with asyncio.timeout(START_SECONDS):
                client = await self._connection().client()
                page = await client.list_tools()
                found = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    found += page.tools
                return found, client.instructions or ""
        except Exception as error:
            raise self.error(
                f"did not start ({_cause(error)}). Check its command or URL."
            ) from None

    @asynccontextmanager
    async def live_client(self) -> AsyncIterator[Client]:
        """A client whose server has just answered. A call sent to a dead one would be in doubt."""
        for _ in ("the connection that we have", "a new one"):
            with (connection := self._connection()).in_use():
                try:
                    async with asyncio.timeout(START_SECONDS):
                        client = await connection.client()
                        await client.list_tools()  # The protocol has dropped `ping`.
                except Exception as error:
                    cause = _cause(error)
                    connection.retired = True
                else:
                    yield client
                    return
        raise ToolError(str(self.error(f"is down ({cause}). Nothing was sent.")), retry=True)

    async def close(self) -> None:
        connections, self._connections, self._current = self._connections, [], None
        for connection in connections:
            connection.close()
        await asyncio.gather(*(c.holder for c in connections), return_exceptions=True)

    def _connection(self) -> "_Connection":
        if not self._current or self._current.retired:
            self._current = _Connection(self._open_client)
            self._connections = [c for c in self._connections if not c.holder.done()]
            self._connections.append(self._current)
        return self._current


class _Connection:
    """One client, in a task of its own: the SDK must be left by the task that entered it."""

    def __init__(self, open_client: _OpenClient) -> None:
        self.retired = False
        self._calls = 0
        self._opened: asyncio.Future[Client] = asyncio.Future()
        self._closing = asyncio.Event()
        self.holder = asyncio.create_task(self._hold(open_client))

    async def client(self) -> Client:
        return await asyncio.shield(self._opened)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A retired connection closes after its last call: its server may only have been busy."""
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if self.retired and not self._calls:
                self.close()

    def close(self) -> None:
        if not self._opened.done():
            self._opened.cancel()
            self.holder.cancel()
        self._closing.set()

    async def _hold(self, open_client: _OpenClient) -> None:
        try:
            async with open_client() as client:
                self._opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            self.retired = True
            if not self._opened.done():
                self._opened.set_exception(error)


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else describe(error)
