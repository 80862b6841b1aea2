"""`serve` and `demo --web`."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from signoff import desk, settings
from signoff.cli.demo_stage import Stage, open_stage
from signoff.cli.sample_user import desk_values
from signoff.cli.terminal import STAND_IN_NOTICE, say
from signoff.errors import SignoffError
from signoff.store.people import tokens
from signoff.temporal import embedded
from signoff.temporal.connect import open_services
from signoff.web import exposed
from signoff.web.gateway import Gateway, agent_names
from signoff.web.jwt_claims import Claims
from signoff.web.server import serving

if TYPE_CHECKING:
    from signoff.web.oidc import Provider

_PEOPLE = [("Customer", desk.SAMPLE_USER, False), ("Approver", "lisi", True)]


def provider_at(
    issuer: str | None, client_id: str, claims: Claims, audience: str | None, scope: str
) -> "Provider | None":
    if not issuer:
        if claims != Claims() or audience:
            raise SignoffError("invalid_input", "Those flags are about a provider. Add --issuer.")
        return None
    from signoff.web.oidc import Provider

    secret = settings.get("SIGNOFF_CLIENT_SECRET") or None
    return Provider(issuer, client_id, claims, secret=secret, audience=audience, scope=scope)


def serve(
    host: str,
    port: int,
    provider: "Provider | None",
    agents: list[str],
    expose: list[str],
    runs_per_minute: int | None,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%F %T")
    names = agent_names(agents), exposed.checked(expose)
    asyncio.run(_serve(host, port, provider, *names, runs_per_minute))


async def _serve(
    host: str,
    port: int,
    provider: "Provider | None",
    agents: frozenset[str],
    expose: frozenset[str],
    runs_per_minute: int | None,
) -> None:
    if provider:
        await provider.discover()
    async with (
        _open_gateway(provider, agents, expose, runs_per_minute) as gateway,
        serving(gateway, host, port) as url,
    ):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, gateway.stopping.set)
        say("Serving on ", (url, "cyan"))
        default = "only the bundled desk, if it is hosted. For your own, add --agent NAME"
        say(f"Agents: {', '.join(sorted(agents | expose)) or default}.")
        how = "Log in with a token from `signoff token NAME`."
        if provider:
            how = f"Register {settings.public_url() or url}/login/callback with the provider."
        say((f"{how} Ctrl-C stops.", "dim"))
        await gateway.stopping.wait()


def demo() -> None:
    if not settings.model_names():
        say((STAND_IN_NOTICE, "dim"))
    with suppress(KeyboardInterrupt), open_stage() as stage:
        embedded.ensure(stage.home)
        stage.start("worker")
        asyncio.run(_demo(stage))
    say("\nStopped, and removed the demo's data.")


async def _demo(stage: Stage) -> None:
    async with (
        _open_gateway(agents=frozenset({"desk"})) as gateway,
        serving(gateway, "127.0.0.1", 0) as url,
    ):
        say("\nOpen each link in a tab of its own.\n")
        for role, name, approver in _PEOPLE:
            token = await gateway.store.transact(tokens.create, name, approver)
            say((f"  {role}  ", "bold"), (f"{url}/#token={token}", "cyan"))
        say(("  Temporal  ", "bold"), str(gateway.services.ui))
        say("\nAs the customer, ask for a refund of 680 yuan for order 12345. Ctrl-C stops.")
        await stage.check()


@asynccontextmanager
async def _open_gateway(
    provider: "Provider | None" = None,
    agents: frozenset[str] = frozenset(),
    expose: frozenset[str] = frozenset(),
    runs_per_minute: int | None = None,
) -> AsyncIterator[Gateway]:
    async with open_services(None, None, None) as services:
        services = replace(services, runs_per_minute=runs_per_minute)
        values = partial(desk_values, services)
        yield Gateway(services, values, provider=provider, exposed=expose, agents=agents)
