"""The ASGI application: the API, the probes and the page."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, unquote

import temporalio.client
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from signoff import settings
from signoff.client.views import metrics
from signoff.private_apis import uvicorn_is_stopping
from signoff.temporal.connect import open_services
from signoff.temporal.rpc import RPC_TIMEOUT, talking_to_temporal
from signoff.text import clean
from signoff.web import api, errors, exposed, login, page, slack
from signoff.web.ag_ui import route as ag_ui
from signoff.web.gateway import OUTER_SCOPE, Auth, Gateway, agent_names, bearer_token, identify
from signoff.web.routing import TheGateway

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# Swagger UI starts from an inline script.
_DOCS_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
_HOW_TO_TRY = (
    "Make a token with `signoff token NAME`, and give it to **Authorize**. The examples are for "
    "the service desk, which a bare `signoff worker` hosts. Begin with `POST /api/runs`. To decide "
    "its request, use another token, from `signoff token NAME --approver`."
)

public = APIRouter()


@public.get("/", include_in_schema=False)
async def index() -> FileResponse:
    return FileResponse(_STATIC / "index.html")


@public.get("/healthz")
async def health() -> dict[str, str]:
    """The process is up."""
    return {"status": "ok"}


@public.get("/readyz")
async def readiness(gateway: TheGateway) -> dict[str, str]:
    """The store and Temporal both answer."""
    await gateway.services.store.ping()
    temporal = gateway.services.temporal
    with talking_to_temporal(temporal):
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        await temporal.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
    return {"status": "ok"}


async def read_metrics(gateway: TheGateway, request: Request) -> Response:
    """For Prometheus. `SIGNOFF_METRICS_TOKEN` reads every tenant's, and an auditor their own."""
    token, secret = clean(bearer_token(request)), clean(settings.get("SIGNOFF_METRICS_TOKEN"))
    is_operator = bool(secret) and hmac.compare_digest(token.encode(), secret.encode())
    reader = None if is_operator else (await identify(request)).person
    text = await metrics.as_text(gateway.services, reader)
    return Response(text, media_type="text/plain; version=0.0.4")


def create_app(
    auth: Auth | None = None,
    *,
    agents: Collection[str] = (),
    expose: Collection[str] = (),
    runs_per_minute: int | None = None,
    temporal: temporalio.client.Client | None = None,
    database_url: str | None = None,
    task_queue: str | None = None,
) -> ASGIApp:
    """The gateway and its page, as an ASGI app to mount under any path.

    It connects when it first needs to. What you leave out comes from the environment.

    Args:
        auth: Takes the HTTP request and returns a `Person`, or None. It may be async. Whoever
            brings a token from `signoff token` is known by that instead.
        agents: The names of those that callers may talk to. With none, only the bundled desk.
        expose: More of them, whose tools may also be called directly, over plain HTTP and MCP.
        runs_per_minute: The most that one caller may start, through all gateways together.
    """
    if runs_per_minute is not None and not (
        isinstance(runs_per_minute, int) and 0 < runs_per_minute <= 1_000_000
    ):
        raise ValueError("runs_per_minute is a whole number from 1 to 1,000,000, or None.")
    served, names = agent_names(agents), exposed.checked(expose)

    @asynccontextmanager
    async def open_gateway() -> AsyncIterator[Gateway]:
        async with open_services(temporal, database_url, task_queue) as services:
            services = replace(services, runs_per_minute=runs_per_minute)
            yield Gateway(services, auth=auth, exposed=names, agents=served)

    return build_app(_OnDemand(open_gateway))


def build_app(connect: Callable[[], Awaitable[Gateway]]) -> ASGIApp:
    app = FastAPIOffline(
        title="signoff",
        description=_HOW_TO_TRY,
        version=version("signoff"),
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.connect = connect
    for routes in (api, page, ag_ui, exposed, login, slack):
        app.include_router(routes.router)
    app.add_api_route("/metrics", read_metrics, name="metrics", response_class=Response)
    slack.check_installed()
    settings.public_url()  # Fails now, and not when someone signs in, if it is no URL.
    app.include_router(public)
    app.mount("/static", StaticFiles(directory=_STATIC))
    errors.install(app)

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        root, path = _encoded_paths(scope)  # See `routing.Id`.
        inner = {**scope, "root_path": root, "path": root + path, OUTER_SCOPE: scope}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_headers(path))
            await send(message)

        await app(inner, receive, send_with_headers)

    return wrapped


def _headers(path: str) -> dict[str, str]:
    return {
        "Cache-Control": "no-cache" if path.startswith("/static/") else "no-store",
        "Content-Security-Policy": _DOCS_POLICY if path == "/docs" else _POLICY,
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }


def _encoded_paths(scope: Scope) -> tuple[str, str]:
    """Where the app is mounted, and the path below that, both still percent-encoded."""
    root, path = scope.get("root_path", ""), scope["path"]
    # A proxy's own prefix is in `root_path` and, depending on who set it, not in `path`.
    mount = root if path.startswith(root) else root.removeprefix(scope.get("app_root_path", ""))
    below = path.removeprefix(mount)
    raw = (scope.get("raw_path") or b"").decode("latin-1")
    tails = (raw[at:] for at, character in enumerate(raw) if character == "/")
    return quote(root), next((tail for tail in tails if unquote(tail) == below), quote(below))


class _OnDemand:
    """A mounted app has no lifespan. So a gateway opens when needed, and closes with the loop."""

    def __init__(self, open: Callable[[], AbstractAsyncContextManager[Gateway]]) -> None:
        self._open = open
        # A test client may give each request a loop of its own.
        self._opened: dict[asyncio.AbstractEventLoop, asyncio.Future[Gateway]] = {}
        self._holders: set[asyncio.Task[None]] = set()

    async def __call__(self) -> Gateway:
        loop = asyncio.get_running_loop()
        if loop not in self._opened:
            self._opened[loop] = loop.create_future()
            # In an empty context, or it would keep this request's trace for good.
            holder = loop.create_task(self._hold(self._opened[loop]), context=Context())
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._opened[loop])

    async def _hold(self, opened: asyncio.Future[Gateway]) -> None:
        try:
            async with self._open() as gateway:
                opened.set_result(gateway)
                while not uvicorn_is_stopping():  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
                gateway.stopping.set()
                await asyncio.Event().wait()  # Other requests may still be finishing.
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
        finally:
            del self._opened[opened.get_loop()]
