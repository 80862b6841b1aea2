"""What a way in checks before it starts anything."""

import asyncio
import time
from contextlib import suppress
from importlib.util import find_spec

from signoff.define.inputs import is_name
from signoff.errors import SignoffError, missing_extra
from signoff.store import Db
from signoff.store.people import agents
from signoff.store.people.agents import HostedAgent, HostedTool
from signoff.temporal.services import Services
from signoff.text import preview

DESK = "desk"

_DESK_DESCRIPTION = "Answers questions on a shop's policies, handles tickets and refunds orders."
_WORKER_START_SECONDS = 3


async def agent(services: Services, name: str, patience: float = 0) -> HostedAgent:
    """As its last worker described it. `patience` is seconds to wait for its first to start."""
    deadline = time.monotonic() + patience
    while is_name(name):
        if found := await services.store.read(agents.find, services.task_queue, name):
            return found
        if time.monotonic() >= deadline:
            break
        await asyncio.sleep(0.1)
    raise SignoffError(
        "unknown_agent",
        f"No worker has hosted an agent named {preview(name)!r}. "
        "Check the name, or start one with: signoff worker MODULE:AGENT",
    )


async def desks(services: Services) -> list[HostedAgent]:
    """Each form of the agent named `desk`, newest first. Its first worker may be starting now."""
    with suppress(SignoffError):
        await agent(services, DESK, _WORKER_START_SECONDS)
    return await services.store.read(_desks, services.task_queue)


async def desk_values(services: Services, name: str, user: str) -> dict[str, str]:
    """Set unless every `desk` is known to be another agent, or a caller could name themselves."""
    if name != DESK:
        return {}
    found = await desks(services)
    return {"user_name": user} if not found or any(map(has_desk_tools, found)) else {}


def is_the_bundled_desk(db: Db, task_queue: str) -> bool:
    """Whether a run of `desk` can reach nothing but the bundled one."""
    found = _desks(db, task_queue)
    return bool(found) and all(
        each.description == _DESK_DESCRIPTION
        and all(_is_the_desks(tool) or tool.name == "ask_user" for tool in each.tools)
        for each in found
    )


def has_desk_tools(hosted: HostedAgent) -> bool:
    return any(map(_is_the_desks, hosted.tools))


def _is_the_desks(tool: HostedTool) -> bool:
    return tool.module.startswith("signoff.desk.")


def _desks(db: Db, task_queue: str) -> list[HostedAgent]:
    found = agents.versions(db, task_queue, DESK)
    live = [each for each in found if any(seen.is_live for seen in each.sightings)]
    return [each.agent for each in live or found[:1]]


def require_mcp() -> None:
    if find_spec("mcp") is None:
        raise missing_extra("Serving an agent's tools", "mcp")
