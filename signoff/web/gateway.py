"""What a route is given: the gateway's connections, and a caller who has been identified."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive

from signoff.client import Client, hosted
from signoff.define.files import MAX_FILE_BYTES
from signoff.define.inputs import check_name
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db, Store
from signoff.store.people import agents, tokens
from signoff.temporal.services import Services
from signoff.text import preview
from signoff.web import access, auth, shapes, uploads
from signoff.web.auth import Auth
from signoff.web.errors import log

if TYPE_CHECKING:
    from signoff.web.oidc import Provider

LOGIN_COOKIE = "signoff_login"
MAX_BODY_BYTES = 1_000_000


@dataclass(frozen=True)
class Gateway:
    services: Services
    default_values: Callable[[str, str], Awaitable[dict[str, Any]]]
    """From an agent's name and a user's to the `values` that the server vouches for. They win."""
    auth: Auth | None = None
    provider: "Provider | None" = None
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    exposed: frozenset[str] = frozenset()
    """The agents whose tools may be called directly. They are served too."""
    agents: frozenset[str] = frozenset()
    """The agents that callers may talk to."""

    def served(self, db: Db) -> frozenset[str]:
        if told := self.agents | self.exposed:
            return told
        is_hosted = hosted.is_the_bundled_desk(db, self.services.task_queue)
        return frozenset([hosted.DESK] if is_hosted else [])

    async def require_served(self, agent: str, *, is_new: bool = False) -> None:
        """To the caller, an agent that is not served looks like one that doesn't exist.

        Args:
            is_new: It is for a new run, so a worker must also have hosted the agent. Until a first
                worker has said what it hosts, any name may be right.
        """
        if agent == hosted.DESK and not (self.agents or self.exposed):
            await hosted.desks(self.services)  # Waits for a worker that is just starting.
        served, names = await self.store.read(
            lambda db: (self.served(db), set(agents.names_on(db, self.services.task_queue)))
        )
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

    async def require_open_to(self, caller: Person, agent: str, session: str | None) -> None:
        """For a new run. What is said in a session is also read by the agent that was in it."""
        await self.require_served(agent, is_new=True)
        last = session and await self.store.read(access.last_agent, caller, session)
        if last and last != agent:
            await self.require_served(last)

    @property
    def login(self) -> Auth | None:
        """Identifies whoever brings none of our tokens."""
        return self.provider.identify if self.provider else self.auth

    def client_for(self, person: Person) -> Client:
        """A client that sees only this person's tenant."""
        return Client(replace(self.services, tenant=person.tenant or ""))

    @property
    def store(self) -> Store:
        return self.services.store


def agent_names(given: Collection[str]) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    for name in names:
        check_name("agent", name)
    return names


class GuardedRoute(APIRoute):
    """Identifies the caller first. FastAPI would read the body before it ran a dependency."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.scope["signoff.caller"] = await identify(request)
            is_form = request.headers.get("content-type", "").startswith(uploads.FORM)
            has_files = is_form and self.openapi_extra == uploads.TAKES_FILES
            limit = MAX_BODY_BYTES + (MAX_FILE_BYTES if has_files else 0)
            _check_size(int(request.headers.get("content-length", 0)), limit)
            receive = _counting(request.receive, limit)
            if has_files:
                receive = await uploads.as_json(Request(request.scope, receive))
            # Every other body here is JSON, and `curl -d` calls it a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(Request(request.scope, receive))

        return guarded


async def identify(request: Request) -> Person:
    gateway = await _gateway(request)
    token = auth.bearer_token(request)
    if gateway.provider:
        token = token or request.cookies.get(LOGIN_COOKIE, "")
    if gateway.login:
        auth.refuse_cross_origin(request)
        if not token.startswith(tokens.PREFIX):
            person = await auth.ask(gateway.login, request)
            issued_at = gateway.provider.issued_at(token) if gateway.provider else None
            await auth.record_groups(gateway.store, person, issued_at)
            return person
    if not token:
        raise SignoffError("unauthorized", "Send the header Authorization: Bearer TOKEN.")
    return await gateway.store.read(access.authenticate, token)


async def limited_body(request: Request) -> bytes:
    """For a route that is not a `GuardedRoute`."""
    return await Request(request.scope, _counting(request.receive, MAX_BODY_BYTES)).body()


def guarded_router(prefix: str) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        route_class=GuardedRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the OpenAPI document.
        responses={"default": {"model": shapes.Failure, "description": "An error"}},
    )


def _counting(receive: Receive, limit: int) -> Receive:
    """A chunked body declares no length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return counted


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"A body is limited to {limit:,} bytes. Send less.")


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = await request.app.state.connect()
    return gateway


async def _caller(request: Request) -> Person:
    caller: Person = request.scope["signoff.caller"]
    return caller


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheCaller = Annotated[Person, Depends(_caller)]
