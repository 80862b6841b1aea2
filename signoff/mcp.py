"""An MCP server's tools as ordinary tools, which pass the same gate. Needs the `mcp` extra."""

import asyncio
import difflib
import json
import re
import shlex
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from os import PathLike, fspath
from typing import Any, Self

import httpx2
from pydantic_core import from_json

from signoff.context import ToolContext
from signoff.errors import SignoffError, ToolError
from signoff.schema import Arguments, InvalidArguments
from signoff.text import cut, describe, to_json
from signoff.tools import ApprovalSetting, Tool, Toolset

try:
    import jsonschema
    import referencing.exceptions
    from mcp import Client, MCPError, StdioServerParameters, types
    from mcp.client.streamable_http import streamable_http_client
except ImportError as error:
    raise ImportError(
        f"MCP tools need signoff's 'mcp' extra ({error}). In its folder: pip install '.[mcp]'"
    ) from None

__all__ = ["MCPServer"]

_PATIENCE = 60
"""Seconds for a server to start, or to show that it is alive."""
_AS_SENT = "arguments as sent"
_OTHERS = "*"


class MCPServer(Toolset):
    """An MCP server, to list among an agent's `tools`. Settings name tools as the server does.

    Args:
        server: The command that starts it, or its streamable HTTP URL.
        env: Variables for the command. Of the worker's own, it gets only the likes of PATH.
        headers: Sent with each HTTP request.
        only: The tools to offer. By default, all that the server lists when the worker starts.
        prefix: Put before each name, to tell two servers' tools apart.
        approval: For each tool, what `@tool` takes. `"*"` stands for the tools not named.
        guard: Likewise. An optional argument that the model left out is `None`.
        trust_hints: The tools whose read-only and idempotent hints count, or `True` for all.
            The others are writes that are never repeated unless a person says so.
        trust_errors: The writes whose error results mean that nothing happened, or `True` for
            all. An error from another write leaves it in doubt, and a person is asked.
        timeout: Seconds for one call.
    """

    def __init__(
        self,
        server: str | Sequence[str | PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        prefix: str = "",
        approval: Mapping[str, ApprovalSetting] | None = None,
        guard: Mapping[str, Callable[..., Any]] | None = None,
        trust_hints: bool | Collection[str] = False,
        trust_errors: bool | Collection[str] = False,
        timeout: float = 300,
    ) -> None:
        if not all(isinstance(given, Mapping | None) for given in (approval, guard)):
            raise TypeError('MCPServer: approval and guard go by tool, as in {"*": True}.')
        if any(isinstance(given, str) for given in (only, trust_hints, trust_errors)):
            raise TypeError("MCPServer: only, trust_hints and trust_errors take a list of names.")
        if not timeout > 0:
            raise ValueError("MCPServer: timeout must be above 0.")
        self._link = _link(server, env, headers)
        self._only = None if only is None else set(only)
        self._prefix = prefix
        self._approval = dict(approval or {})
        self._guard = dict(guard or {})
        self._trust_hints = _names(trust_hints)
        self._trust_errors = _names(trust_errors)
        self._timeout = timeout
        self._tools: list[Tool] = []

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    async def __aenter__(self) -> Self:
        try:
            listed = await self._link.list_tools()
            offered = [t for t in listed if self._only is None or t.name in self._only]
            self._check_names([t.name for t in listed])
            self._tools = [self._as_tool(t) for t in offered]
        except BaseException:
            await self._link.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._link.close()

    def _check_names(self, known: list[str]) -> None:
        """A misspelt name must stop the worker: it would leave the real tool unguarded."""
        for setting, names in {
            "only": self._only or (),
            "approval": self._approval.keys() - {_OTHERS},
            "guard": self._guard.keys() - {_OTHERS},
            "trust_hints": self._trust_hints - {_OTHERS},
            "trust_errors": self._trust_errors - {_OTHERS},
        }.items():
            for name in sorted(set(names) - set(known)):
                nearest = ", ".join(difflib.get_close_matches(name, known, 20, 0)) or "none"
                raise self._link.error(f"has no tool {name!r} for {setting}=. It has: {nearest}.")

    def _as_tool(self, listed: types.Tool) -> Tool:
        name = listed.name
        hints = listed.annotations if {name, _OTHERS} & self._trust_hints else None
        read_only = bool(hints and hints.read_only_hint)
        idempotent = bool(hints and hints.idempotent_hint)
        errors_are_safe = read_only or idempotent or bool({name, _OTHERS} & self._trust_errors)
        try:
            return Tool(
                name=self._prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name),
                description=listed.description or listed.title or "",
                parameters=_JsonSchema(listed.input_schema),
                function=partial(self._call, name, errors_are_safe),
                context_name="ctx",
                read_only=read_only,
                idempotent=idempotent,
                approval=self._approval.get(name, self._approval.get(_OTHERS)),
                guard=self._guard.get(name, self._guard.get(_OTHERS)),
                # A timeout of the gate means doubt, so it must not fall during a restart.
                timeout=self._timeout + 3 * _PATIENCE,
            )
        except jsonschema.SchemaError as error:
            problem = f"{name}: its schema is invalid ({error.message}). Leave it out with only=."
        except (TypeError, ValueError) as error:
            problem = str(error)
        raise self._link.error(f"has a tool that cannot be used. {problem}")

    async def _call(
        self, name: str, errors_are_safe: bool, /, ctx: ToolContext, **arguments: Any
    ) -> str:
        meta: Any = {"signoff/key": ctx.key}
        async with self._link.live_client() as client:
            try:
                result = await client.call_tool(name, arguments[_AS_SENT], self._timeout, meta=meta)
            except MCPError as error:
                if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                    raise ToolError(error.message) from None
                raise
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = to_json(result.structured_content)
        if not result.is_error:
            return text
        # Servers report any exception this way, also one that came after the money moved.
        raise (ToolError if errors_are_safe else RuntimeError)(text or f"{name} failed.")


def _names(setting: bool | Collection[str]) -> set[str]:
    return {_OTHERS} if setting is True else set(setting or ())


def _as_text(content: types.ContentBlock) -> str:
    """A tool's result is text, so anything else is named and left out."""
    match content:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=resource):
            return f"[{resource.uri}: binary content, not shown]"
        case types.ResourceLink(name=name, uri=uri):
            return f"[{name}: {uri}]"
        case _:
            return f"[{content.mime_type}, not shown]"


class _JsonSchema:
    """A tool's parameters, as the server's JSON Schema describes them."""

    def __init__(self, schema: dict[str, Any]) -> None:
        dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        dialect.check_schema(schema)
        self.schema = {"type": "object", "properties": {}, **schema}
        self.names = [name for name in self.schema["properties"] if name != "ctx"]
        # An undeclared argument gets past a guard, and some servers read "Path" as "path".
        declared_elsewhere = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if"}
        closed = {} if declared_elsewhere else {"additionalProperties": False}
        # An empty registry, because the default one fetches any URL that a $ref names.
        self._validator = dialect({**closed, **self.schema}, registry=referencing.Registry())

    def validate(self, text: str) -> Arguments:
        try:
            given = from_json(text)
            json.dumps(given, allow_nan=False)  # `amount > 500` is false for NaN.
            problems = [
                f"{'.'.join(map(str, error.path))}: {error.message}".removeprefix(": ")
                for error in self._validator.iter_errors(given)
            ]
        except ValueError as error:
            raise InvalidArguments(f"Invalid JSON: {error}") from None
        except referencing.exceptions.Unresolvable as error:
            raise InvalidArguments(f"The tool's schema lacks {error.ref}, its own $ref.") from None
        if problems:
            raise InvalidArguments(cut("; ".join(problems), 2000))
        sent = self._with_defaults(given)
        return Arguments({**{name: sent.get(name) for name in self.names}, _AS_SENT: sent}, sent)

    def _with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Defaults are sent, so that what runs is what the approver saw."""
        for name, declared in self.schema["properties"].items():
            if name not in given and isinstance(declared, dict) and "default" in declared:
                filled = {**given, name: declared["default"]}
                # Servers often give a string the default null, and then refuse null.
                given = filled if self._validator.is_valid(filled) else given
        return given


_OpenClient = Callable[[], AbstractAsyncContextManager[Client]]


def _link(
    server: str | Sequence[str | PathLike[str]],
    env: Mapping[str, str] | None,
    headers: Mapping[str, str] | None,
) -> "_Link":
    # The label leaves out a URL's path and a command's arguments, which often hold a key.
    if isinstance(server, str) and re.match(r"https?://", server):
        if env:
            raise TypeError("MCPServer: env is for a command. With a URL, use headers.")
        return _Link(httpx2.URL(server).netloc.decode(), partial(_over_http, server, headers))
    words = shlex.split(server) if isinstance(server, str) else [fspath(w) for w in server]
    if not words or headers:
        raise TypeError("MCPServer: give a command and its env, or an http(s) URL and its headers.")
    command = StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}))
    return _Link(words[0], lambda: Client(command, cache=None, validate_tool_results=False))


@asynccontextmanager
async def _over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Client]:
    async with httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as http:
        transport = streamable_http_client(
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
        )
        async with Client(transport, cache=None, validate_tool_results=False) as client:
            yield client


class _Link:
    """The way to one server. It replaces a connection that has died."""

    def __init__(self, label: str, open_client: _OpenClient) -> None:
        self._label = label
        self._open_client = open_client
        self._current: _Connection | None = None
        self._connections: list[_Connection] = []

    def error(self, problem: str) -> SignoffError:
        return SignoffError("mcp_server", f"MCP server {self._label!r} {problem}")

    async def list_tools(self) -> list[types.Tool]:
        try:
            async with asyncio.timeout(_PATIENCE):
                client = await self._connection().client()
                page = await client.list_tools()
                found = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    found += page.tools
                return found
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
                    async with asyncio.timeout(_PATIENCE):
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
