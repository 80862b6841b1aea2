"""The gateway: which agents it serves, and who is calling."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fastapi import Request
from fastapi.security.utils import get_authorization_scheme_param
from starlette.concurrency import run_in_threadpool

from signoff import settings
from signoff.client import access, conversations, logins
from signoff.client.caller import Caller
from signoff.client.logins import log
from signoff.define.inputs import check_name
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.temporal.services import Services
from signoff.text import preview

if TYPE_CHECKING:
    from signoff.web.oidc import Provider

Auth = Callable[[Request], Person | Awaitable[Person | None] | None]

LOGIN_COOKIE = "signoff_login"
OUTER_SCOPE = "signoff.outer"
"""The key of the scope as it reached us. In that one, `request.app` is still the user's app."""


@dataclass(frozen=True)
class Gateway:
    services: Services
    auth: Auth | None = None
    provider: "Provider | None" = None
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    exposed: frozenset[str] = frozenset()
    """The agents whose tools may be called directly. They are served too."""
    agents: frozenset[str] = frozenset()
    """The agents that callers may talk to."""

    async def served(self) -> frozenset[str]:
        return self.agents | self.exposed or await access.sample_agents(self.services)

    async def require_served(self, agent: str, *, is_new: bool = False) -> None:
        """To the caller, an agent that is not served looks like one that doesn't exist.

        Args:
            is_new: It is for a new run, so a worker must also have hosted the agent. Until a first
                worker has said what it hosts, any name may be right.
        """
        served, names = await self.served(), await access.hosted_names(self.services)
        usable = served & names if names and is_new else served
        if agent in usable:
            return
        named = repr(preview(agent))
        remedy = "signoff serve --agent NAME, or create_app(agents=[NAME])"
        if agent in served:
            remedy = "signoff worker MODULE:AGENT"
        hosts = ", ".join(sorted(names)) or "none"
        log.warning("Refused the agent %s. Workers host: %s. To add one: %s", named, hosts, remedy)
        others = f" It has: {', '.join(sorted(usable))}." if usable else ""
        message = f"This gateway has no agent named {named}.{others} To add one: {remedy}"
        raise SignoffError("unknown_agent", message)

    async def require_open_to(self, caller: Caller, agent: str, session: str | None) -> None:
        """For a new run. What is said in a session is also read by the agent that was in it."""
        await self.require_served(agent, is_new=True)
        last = session and await caller.read(conversations.last_agent, session)
        if last and last != agent:
            await self.require_served(last)

    @property
    def login(self) -> Auth | None:
        """Identifies whoever brings none of our tokens."""
        return self.provider.identify if self.provider else self.auth


def agent_names(given: Collection[str]) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    for name in names:
        check_name("agent", name)
    return names


async def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = await request.app.state.connect()
    return gateway


async def identify(request: Request) -> Caller:
    gateway, token = await gateway_of(request), bearer_token(request)
    if gateway.provider:
        token = token or request.cookies.get(LOGIN_COOKIE, "")
    if gateway.login:
        refuse_cross_origin(request)
    if gateway.login and not token.startswith(logins.TOKEN_PREFIX):
        person = await _ask(gateway.login, request)
        issued_at = gateway.provider.issued_at(token) if gateway.provider else None
        await logins.record_groups(gateway.services, person, issued_at)
    elif token:
        person = await logins.by_token(gateway.services, token)
    else:
        raise SignoffError("unauthorized", "Send the header Authorization: Bearer TOKEN.")
    return Caller(gateway.services, person)


def bearer_token(request: Request) -> str:
    scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
    return token if scheme.lower() == "bearer" else ""


async def _ask(auth: Auth, request: Request) -> Person:
    # On a thread, since a plain function may block. An async one only makes its coroutine there.
    answer = await run_in_threadpool(auth, Request(dict(request.scope[OUTER_SCOPE])))
    person = await answer if inspect.isawaitable(answer) else answer
    if not person:
        raise SignoffError("unauthorized", "You are not signed in.")
    if not isinstance(person, Person):
        message = f"auth returned a {type(person).__name__}. Return a signoff.Person, or None."
        raise SignoffError("invalid_auth", message)
    return person


def refuse_cross_origin(request: Request) -> None:
    """Another site can have a browser send its cookies here. The browser says when it does."""
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return
    origin = request.headers.get("origin")
    if site := request.headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:  # Not a browser, or one on plain HTTP. A proxy may have changed the scheme and `Host`.
        hosts = request.headers.get("host", ""), _host(settings.public_url() or "")
        ours = origin is None or _host(origin) in (host.lower() for host in hosts if host)
    if not ours:
        raise SignoffError("not_allowed", "A page on another origin may not change anything here.")


def _host(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].lower()
