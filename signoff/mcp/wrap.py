"""The gate before another MCP server. This process is its worker, on a task queue of its own."""

import asyncio
import hashlib
import json
import os
import re
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from signoff.define.agent import Agent
from signoff.define.context import ToolContext
from signoff.define.tools import Tool
from signoff.errors import SignoffError
from signoff.hosting.worker import Worker
from signoff.mcp import surroundings
from signoff.mcp.arguments import AS_SENT
from signoff.mcp.connection import Roots, path_of
from signoff.mcp.door import Door, failure
from signoff.mcp.server import Context, answer_call, log, server_for
from signoff.mcp.toolset import MCPServer
from signoff.payloads import LoopEnd
from signoff.store.db import identity
from signoff.store.runs import mcp_calls
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import call_text, cut, preview, to_json

_ROOTS = "mcp_roots"  # Among a run's values, and the name of our question to a client.
_ROOTS_SECONDS = 10


class Wrap(MCPServer):
    """Each call runs under the roots that were stored with it, whichever client is here now."""

    def __init__(self, server: str, approve: list[str], trust_errors: list[str]) -> None:
        is_url = re.match(r"https?://", server)
        super().__init__(
            server,
            env=None if is_url else surroundings.for_the_server(os.environ),
            approval=dict.fromkeys(approve or ["*"], True),
            trust_hints=True,
            trust_errors=trust_errors,
        )
        self._command = [server, sorted(approve), sorted(trust_errors), str(Path.cwd())]
        self._environment = surroundings.that_counts(os.environ)
        self._stages = surroundings.stages(
            self._environment | {"its URL" if is_url else "its command": server}
        )
        self._id = ""
        self._asking = asyncio.Lock()

    @asynccontextmanager
    async def serving(self, door: Door) -> AsyncIterator[Server[Any]]:
        """Host it behind that door. Only the same server with the same rules shares its calls."""
        shared, command = door.services.task_queue, [door.agent, *self._command]
        same = json.dumps([command, self._environment, surroundings.machine()], sort_keys=True)
        digest = await door.services.store.read(identity.keyed, same)
        self._id = digest[:6]
        services = replace(door.services, task_queue=mcp_calls.task_queue(shared, digest))
        former = f"{shared}-mcp-{hashlib.sha256(to_json(command).encode()).hexdigest()[:12]}"
        server = server_for(replace(door, services=services, former_queue=former), self._answer)
        for method in ("notifications/initialized", "notifications/roots/list_changed"):
            server.add_notification_handler(method, types.NotificationParams, self._heard)
        with cannot_wrap():
            agent = Agent(door.agent, "", tools=[self])
        async with Worker(agent, temporal=services.temporal, task_queue=services.task_queue):
            await _end_unbound_calls(services, former)
            yield server

    @property
    def _title(self) -> str:
        """For an approver. It has none of the command's arguments, and no variable's value."""
        facts = [f"in {Path.cwd()} on {socket.gethostname()}", *self._stages]
        return f"{preview(self._link.name, 60)} #{self._id} ({'; '.join(facts)})"

    def _as_tool(self, listed: types.Tool, wire_name: str) -> Tool | None:
        if (tool := super()._as_tool(listed, wire_name)) is None:
            return None
        approval = replace(tool.policy, summary=partial(self._summary, wire_name))
        # A repeat might come days later, when the client is next opened, over what was done since.
        return replace(tool, approval=approval, idempotent=False)

    def _summary(self, tool: str, /, ctx: ToolContext, **arguments: Any) -> str:
        lines = [cut(call_text(tool, arguments[AS_SENT]), 500), f"Server: {self._title}"]
        if (roots := self._roots_of(ctx)) and roots.listed:
            lines.append(f"Roots: {', '.join(map(path_of, roots.listed))}")
        return "\n".join(lines)

    def _roots_of(self, ctx: ToolContext) -> Roots | None:
        return Roots.model_validate(ctx.values[_ROOTS]) if _ROOTS in ctx.values else None

    async def _answer(self, door: Door, ctx: Context, params: types.CallToolRequestParams) -> Any:
        if missed := await door.services.key_missed():  # As its worker, it would take no step.
            return failure("unavailable", f"Nothing was started. {missed}", next="Tell the user.")
        roots = None
        if _has_roots(ctx) and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            # Such a client can be asked only in an answer, after which it makes its call again.
            given = (params.input_responses or {}).get(_ROOTS)
            if not isinstance(given, types.ListRootsResult):
                return types.InputRequiredResult(input_requests={_ROOTS: types.ListRootsRequest()})
            roots = self._note(given.roots)
        elif _has_roots(ctx):
            try:
                roots = await self._ask(ctx)
            except TimeoutError:
                message = "Nothing was started, since the client did not answer roots/list."
                return failure("unavailable", message, next="Make the same call again.")
        scope = {_ROOTS: roots.model_dump(mode="json", by_alias=True)} if roots else {}
        values = {**door.values, **scope, mcp_calls.SERVER: self._title}
        return await answer_call(replace(door, values=values, scope=scope), ctx, params)

    async def _heard(self, ctx: Context, params: object) -> None:
        if _has_roots(ctx) and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            with suppress(TimeoutError):  # Each call asks again.
                await self._link.under(await self._ask(ctx))  # So that the next call need not wait.

    async def _ask(self, ctx: Context) -> Roots:
        async with asyncio.timeout(_ROOTS_SECONDS), self._asking:
            try:
                asked = types.ListRootsRequest()
                listed = (await ctx.session.send_request(asked, types.ListRootsResult)).roots
            except (MCPError, ValidationError) as error:
                log.warning("The client gave no valid list of its roots: %s", error)
                listed = None
            return self._note(listed)

    def _note(self, listed: list[types.Root] | None) -> Roots:
        self._link.clients_roots = roots = Roots.after(self._link.clients_roots, listed)
        return roots


async def _end_unbound_calls(services: Services, queue: str) -> None:
    """Those that a wrap of 0.2.0 left. Nothing says which server they were for, so none may run."""
    message = (
        "signoff 0.2.0 did not record which server this call was for, so it was ended. "
        "If it never started, make the same call again in the client."
    )
    for run in await services.store.read(mcp_calls.unbound):
        if (workflow := await services.describe(run.id)) and workflow.task_queue == queue:
            await services.abandon(run.id, LoopEnd("cancelled", code="cancelled", message=message))
            log.warning("Run %s: %s", run.id, message)
            handle = services.temporal.get_workflow_handle(run.id)
            with talking_to_temporal(services.temporal), suppress_not_found():
                await handle.terminate(reason=message, rpc_timeout=RPC_TIMEOUT)


@contextmanager
def cannot_wrap() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise SignoffError("invalid_input", f"Cannot wrap that server. {error}") from None


def _has_roots(ctx: Context) -> bool:
    capabilities = ctx.session.client_capabilities
    return capabilities is not None and capabilities.roots is not None
