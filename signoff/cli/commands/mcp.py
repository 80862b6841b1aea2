"""`mcp`. Standard output belongs to the protocol, so all else goes to standard error."""

import asyncio
import hashlib
import logging
import os
import re
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mcp.server.stdio import stdio_server

from signoff import settings
from signoff.cli.sample_user import with_sample_user
from signoff.cli.shared_flags import Caller
from signoff.cli.stored import stored_tenant
from signoff.client import hosted
from signoff.define.agent import Agent
from signoff.define.inputs import check_name
from signoff.errors import SignoffError
from signoff.mcp import MCPServer
from signoff.mcp.door import Door
from signoff.mcp.server import server_for
from signoff.temporal.connect import open_services, silence_the_sdk
from signoff.temporal.services import Services
from signoff.text import to_json

_WORKER_START_SECONDS = 5


@dataclass(frozen=True)
class Wrapped:
    """Another MCP server, which this process hosts as an agent."""

    server: str
    approve: list[str]
    trust_errors: list[str]

    def agent(self, name: str) -> Agent:
        # A client sets the server's variables on this process, but signoff's own are not for it.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SIGNOFF_", "TEMPORAL_"))}
        try:
            tools = MCPServer(
                self.server,
                env=None if re.match(r"https?://", self.server) else env,
                approval=dict.fromkeys(self.approve or ["*"], True),
                trust_hints=True,
                trust_errors=self.trust_errors,
            )
            return Agent(name, "", tools=[tools])
        except (TypeError, ValueError) as error:
            raise SignoffError("invalid_input", f"Cannot wrap that server. {error}") from None

    def task_queue(self, name: str) -> str:
        """Only processes that wrap the same server under the same rules may take its calls."""
        same = [name, self.server, sorted(self.approve), sorted(self.trust_errors), str(Path.cwd())]
        digest = hashlib.sha256(to_json(same).encode()).hexdigest()
        return f"{settings.task_queue()}-mcp-{digest[:12]}"


def wrapped(server: str | None, approve: list[str], trust_errors: list[str]) -> Wrapped | None:
    if server is None and (approve or trust_errors):
        message = (
            "--approve and --trust-errors go with --wrap. An agent's tools have their own rules."
        )
        raise SignoffError("invalid_input", message)
    return None if server is None else Wrapped(server, approve, trust_errors)


def serve(
    agent: str | None, wrapped: Wrapped | None, user: str | None, tenant: str | None, wait: float
) -> None:
    if agent is None and wrapped is None:
        message = 'Say what to serve: --agent NAME, or --wrap "COMMAND" for another MCP server.'
        raise SignoffError("invalid_input", message)
    if user is not None:
        check_name("user", user)
    caller = Caller("mcp" if agent is None else agent, user, {}, tenant)
    logging.basicConfig(format="signoff: %(message)s")
    silence_the_sdk()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or it would wait for the next line of input.
    asyncio.run(_serve(caller, wrapped, wait))


async def _serve(caller: Caller, wrapped: Wrapped | None, wait: float) -> None:
    tenant = stored_tenant(caller.tenant)
    async with _hosting(caller.agent, wrapped) as services:
        caller = await with_sample_user(services, caller)
        services = replace(services, tenant=tenant)
        server = server_for(Door(services, caller.agent, caller.user, caller.values, wait))
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


@asynccontextmanager
async def _hosting(name: str, wrapped: Wrapped | None) -> AsyncIterator[Services]:
    if wrapped is None:
        async with open_services(None, None, None) as services:
            await hosted.agent(services, name, patience=_WORKER_START_SECONDS)
            yield services
        return
    from signoff.hosting.worker import Worker

    agent, queue = wrapped.agent(name), wrapped.task_queue(name)
    async with (
        open_services(None, None, queue) as services,
        Worker(agent, temporal=services.temporal, task_queue=queue),
    ):
        yield services
