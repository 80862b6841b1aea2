"""Direct calls, as plain HTTP and as MCP, for the agents that the gateway was told to expose.

A direct call skips the hooks that keep a tool from a model, so no agent is exposed by default.
The `mcp` extra is imported only once one is.
"""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Annotated

from fastapi import Header, Query, Request, Response

from signoff.client import hosted
from signoff.errors import SignoffError
from signoff.store.people.agents import HostedAgent
from signoff.text import preview
from signoff.web import shapes
from signoff.web.api import Id, idempotent_id
from signoff.web.errors import log
from signoff.web.gateway import (
    Gateway,
    TheCaller,
    TheGateway,
    agent_names,
    guarded_router,
    identify,
)

router = guarded_router("")


def checked(given: Collection[str]) -> frozenset[str]:
    """For start-up, which is when a missing extra should be noticed."""
    if names := agent_names(given):
        hosted.require_mcp()
        import_module("signoff.web.mcp_reply")  # Slow, and a request would hold up all others.
    return names


@router.post("/api/calls")
async def make_call(
    gateway: TheGateway,
    caller: TheCaller,
    new: shapes.NewCall,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> shapes.RunRef:
    """Start a run that makes one call, with no model. It takes an `Idempotency-Key`, as runs do."""
    agent = await _exposed(gateway, new.agent)
    from signoff.mcp import arguments

    await asyncio.to_thread(arguments.checked, agent, new.tool, new.arguments)
    run = await gateway.client_for(caller).call(
        new.agent,
        new.tool,
        new.arguments,
        id=await gateway.store.read(idempotent_id, caller, idempotency_key),
        user=caller.name,
        values=(new.values or {}) | await gateway.default_values(new.agent, caller.name),
    )
    return shapes.RunRef(run=run.id)


@router.post("/mcp/{agent}", response_class=Response)
async def talk_in_mcp(
    gateway: TheGateway,
    caller: TheCaller,
    request: Request,
    agent: Id,
    wait: Annotated[float, Query(ge=0, le=3600)] = 45,
) -> Response:
    """The agent's tools, over MCP's streamable HTTP. A call waits `wait` seconds for its result."""
    await _exposed(gateway, agent)
    from signoff.mcp.door import Door
    from signoff.web.mcp_reply import McpReply

    services = replace(gateway.services, tenant=caller.tenant or "")
    values = await gateway.default_values(agent, caller.name)
    check_access = partial(identify, request)
    door = Door(services, agent, caller.name, values, wait, [gateway.stopping], check_access)
    return McpReply(door, await request.body())


async def _exposed(gateway: Gateway, name: str) -> HostedAgent:
    if name not in gateway.exposed:
        message = (
            f"This gateway takes no direct calls for an agent named {preview(name)!r}. "
            "Check the name, or start it with: signoff serve --expose NAME"
        )
        log.warning("%s", message)
        raise SignoffError("not_exposed", message)
    return await hosted.agent(gateway.services, name)
