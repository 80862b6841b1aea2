"""Staying connected to an MCP server, over stdio or HTTP."""

import asyncio
import logging
import os
import re
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Self
from urllib.request import url2pathname

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client import MCPMessage, SendNext, Transport
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types.methods import validate_server_result
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from signoff.define.parameters import explain
from signoff.errors import SignoffError, ToolError
from signoff.text import describe
from signoff.withheld import withheld

START_SECONDS = 60
"""Seconds for a server to start, or to show that it is alive."""

# A server asks for roots in its own time, and never says when they are in force. Until then it
# may allow more, so calls are held back for this long while it may ask, and once it has.
_SECONDS_TO_ASK = 1
_SECONDS_TO_APPLY = 0.5

UNUSABLE = "signoff/unusable"
"""In a listed tool's `_meta`: why its declaration is invalid."""


class Roots(BaseModel, frozen=True):
    """What one call was asked under. For a client that has no roots at all, there is None.

    Attributes:
        listed: None if the client has roots, and gave no valid list of them.
        last_real: The last list in which a folder existed. Given any other, a server may keep
            those that it had, or else fall back on wider ones from its command line.
    """

    listed: list[types.Root] | None
    last_real: list[types.Root] = []

    @classmethod
    def after(cls, earlier: "Roots | None", listed: list[types.Root] | None) -> Self:
        if listed and _any_exists(listed):
            return cls(listed=listed, last_real=listed)
        return cls(listed=listed, last_real=earlier.last_real if earlier else [])

    @property
    def first(self) -> list[types.Root] | None:
        """What a new server is told, before it is told of the change to `listed`."""
        return self.last_real or self.listed

    @property
    def flaw(self) -> str | None:
        """Why they would not confine a server today."""
        if self.listed is None:
            return "its client gave no valid list of file:// roots"
        if self.last_real and not _any_exists(self.last_real):
            return "the folders that were its client's roots are gone"
        return None


def path_of(root: types.Root) -> str:
    return url2pathname(root.uri.path or "")


def _any_exists(listed: list[types.Root]) -> bool:
    return any(os.path.isdir(path_of(root)) for root in listed)


def link_to(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    headers: Mapping[str, str] | None,
) -> "Link":
    # The label leaves out a URL's path and a command's arguments, which often hold a key.
    if isinstance(server, str) and re.match(r"https?://", server):
        if env:
            raise TypeError("MCPServer: env is for a command. With a URL, use headers.")
        return Link(httpx2.URL(server).netloc.decode(), partial(_over_http, server, headers))
    words = shlex.split(server) if isinstance(server, str) else [os.fspath(w) for w in server]
    if not words or headers:
        raise TypeError("MCPServer: give a command and its env, or an http(s) URL and its headers.")
    command = StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}))
    return Link(words[0], partial(stdio_client, command))


class Link:
    """The way to one server. It replaces a connection that has died, or has other roots.

    Attributes:
        name: What the server calls itself.
        clients_roots: Those that a wrap's own client has now.
    """

    def __init__(self, label: str, transport: Callable[[], Transport]) -> None:
        self.name = self._label = label
        self._transport = transport
        self.clients_roots: Roots | None = None
        self._choosing = asyncio.Lock()
        self._current: _Connection | None = None
        self._connections: list[_Connection] = []

    def error(self, problem: str) -> SignoffError:
        return SignoffError("mcp_server", f"MCP server {self._label!r} {problem}")

    async def list_tools(self) -> tuple[list[types.Tool], str]:
        """The server's tools, and its instructions for them."""
        try:
            async with asyncio.timeout(START_SECONDS):
                client = await (await self.under(None)).client()
                self.name = client.server_info.name if client.server_info else self.name
                page = await client.list_tools()
                found = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    found += page.tools
                return found, client.instructions or ""
        except Exception as error:
            problem = f"did not start ({_cause(error)}). Check its command or URL."
            raise self.error(problem) from None

    @asynccontextmanager
    async def live_client(self, roots: Roots | None) -> AsyncIterator[Client]:
        """A client whose server has just answered. A call sent to a dead one would be in doubt."""
        for _ in ("the connection that we have", "a new one"):
            with (connection := await self.under(roots)).in_use():
                try:
                    async with asyncio.timeout(START_SECONDS):
                        client = await connection.client()
                        await client.list_tools()  # The protocol has dropped `ping`.
                except Exception as error:
                    cause = withheld(error, f"MCP server {self._label!r}")
                    connection.retired = True
                else:
                    if roots and connection.asked.is_set() and (flaw := roots.flaw):
                        raise ToolError(f"Nothing was sent to the MCP server, since {flaw}.")
                    yield client
                    return
        # The cause, and even the server's host, may hold a key.
        logging.getLogger("signoff").warning("%s", self.error(f"is down ({cause})."))
        raise ToolError("The tool's MCP server is down. Nothing was sent.", retry=True)

    async def close(self) -> None:
        connections, self._connections, self._current = self._connections, [], None
        for connection in connections:
            connection.close()
        await asyncio.gather(*(c.holder for c in connections), return_exceptions=True)

    async def under(self, roots: Roots | None) -> "_Connection":
        """The connection whose server has these roots."""
        async with self._choosing:
            is_clients = roots == self.clients_roots
            if (old := self._current) and not old.retired and old.roots != roots:
                # A server may remember what earlier roots let it see. So only a client's own
                # change is sent on as one, and another client's call gets a new server.
                await old.change(roots, may_tell=is_clients and old.is_clients)
            if not self._current or self._current.retired:
                self._current = _Connection(self._transport, roots)
                self._connections = [c for c in self._connections if not c.holder.done()]
                self._connections.append(self._current)
            self._current.is_clients = is_clients
            return self._current


class _Connection:
    """One client, in a task of its own: the SDK must be left by the task that entered it."""

    def __init__(self, transport: Callable[[], Transport], roots: Roots | None) -> None:
        self.roots = roots
        self.is_clients = False  # Whether its last use was under the `clients_roots` of the time.
        self.asked = asyncio.Event()  # Set once the server has asked for roots.
        self.retired = False
        self._told = roots.first if roots else None
        self._calls = 0
        self._opened: asyncio.Future[Client] = asyncio.Future()
        self._closing = asyncio.Event()
        self.holder = asyncio.create_task(self._hold(transport))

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

    async def change(self, roots: Roots | None, may_tell: bool) -> None:
        """Keep the server and its state if it can be brought to these roots. Or else retire."""
        is_idle, self.retired = not self._calls, True
        with self.in_use(), suppress(Exception):
            if is_idle and roots and self.roots:
                async with asyncio.timeout(START_SECONDS):
                    client = await self.client()
                    if not self.asked.is_set() or (may_tell and await self._tell(client, roots)):
                        self.roots, self._told, self.retired = roots, roots.listed, False
        if self.retired and is_idle:  # It may hold a lock or a port that the next one needs.
            await asyncio.wait([self.holder])

    async def _tell(self, client: Client, roots: Roots) -> bool:
        """Whether the server has taken the change."""
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS:  # It has no such notification.
            return False
        for listed in [roots.first, roots.listed]:
            if listed != self._told:
                self._told = listed
                self.asked.clear()
                await client.session.send_notification(types.RootsListChangedNotification())
                taken = await self._has_taken_roots(client)
                self.asked.set()
                if not taken:
                    return False
        return True

    async def _has_taken_roots(self, client: Client) -> bool:
        await client.list_tools()  # So that the time counts from when the server is awake.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.asked.wait(), _SECONDS_TO_ASK)
        if self.asked.is_set():
            await asyncio.sleep(_SECONDS_TO_APPLY / 2)
            await client.list_tools()
            await asyncio.sleep(_SECONDS_TO_APPLY / 2)
        return self.asked.is_set()

    async def _list_roots(self, context: object) -> types.ListRootsResult | types.ErrorData:
        self.asked.set()
        if self._told is None:
            return types.ErrorData(code=types.INTERNAL_ERROR, message="The client gave no roots.")
        return types.ListRootsResult(roots=self._told)

    def close(self) -> None:
        if not self._opened.done():
            self._opened.cancel()
            self.holder.cancel()
        self._closing.set()

    async def _hold(self, transport: Callable[[], Transport]) -> None:
        try:
            async with Client(
                transport(),
                cache=None,
                validate_tool_results=False,
                middleware=[_list_each_tool_alone, _await_tasks],
                list_roots_callback=self._list_roots if self.roots else None,
            ) as client:
                if roots := self.roots:
                    is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
                    if not is_modern and await self._has_taken_roots(client):
                        await self._tell(client, roots)
                    self._told = roots.listed
                self._opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            self.retired = True
            if not self._opened.done():
                self._opened.set_exception(error)


@asynccontextmanager
async def _over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as http,
        streamable_http_client(
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
        ) as streams,
    ):
        yield streams


async def _list_each_tool_alone(message: MCPMessage[Any], call_next: SendNext) -> Any:
    """The SDK judges a reply as a whole."""
    reply = await call_next(message)
    if message.method != "tools/list" or not isinstance(listed := reply.get("tools"), list):
        return reply
    named = [
        each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)
    ]
    return reply | {"tools": list(map(_sound, named))}


def _sound(listed: dict[str, Any]) -> dict[str, Any]:
    """Or else a stub, so that one odd tool doesn't void the list."""
    listed = {name: value for name, value in listed.items() if name != "outputSchema"}
    if isinstance(schema := listed.get("inputSchema") or {}, dict):
        listed["inputSchema"] = {"type": "object"} | schema
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [listed]})
    except ValidationError as error:
        meta = {UNUSABLE: explain(error).replace("tools.0.", "")}
        return {"name": listed["name"], "inputSchema": {"type": "object"}, "_meta": meta}
    return listed


async def call_tool(
    client: Client, listed: types.Tool, arguments: dict[str, Any], key: str, seconds: float
) -> types.CallToolResult:
    meta: Any = {"signoff/key": key}
    if not (listed.execution and listed.execution.task_support == "required"):
        return await client.call_tool(listed.name, arguments, seconds, meta=meta)
    params = types.CallToolRequestParams(
        name=listed.name, arguments=arguments, task=types.TaskMetadata(), _meta=meta
    )
    async with asyncio.timeout(seconds):
        request = types.CallToolRequest(params=params)
        return await client.session.send_request(request, types.CallToolResult)


async def _await_tasks(message: MCPMessage[Any], call_next: SendNext) -> Any:
    """A call that is made as a task is answered with the task's id, and then with its result."""
    reply = await call_next(message)
    if "task" not in message.params or "task" not in reply:
        return reply
    params = types.GetTaskPayloadRequestParams(task_id=reply["task"]["taskId"])
    request = types.GetTaskPayloadRequest(params=params)
    return await message.context.send_request(request, types.CallToolResult)


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else describe(error)
