"""The user's own login: asking their `auth` who is calling, and what trusting a cookie entails."""

import inspect
import logging
from collections.abc import Awaitable, Callable

from fastapi import Request
from fastapi.security.utils import get_authorization_scheme_param
from starlette.concurrency import run_in_threadpool

from signoff import settings
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Store
from signoff.store.people import people
from signoff.text import inert, preview

log = logging.getLogger("signoff.gateway")

Auth = Callable[[Request], Person | Awaitable[Person | None] | None]

OUTER_SCOPE = "signoff.outer"
"""The key of the scope as it reached us. In that one, `request.app` is still the user's app."""


def bearer_token(request: Request) -> str:
    scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
    return token if scheme.lower() == "bearer" else ""


def warn(message: str) -> None:
    """Tell the operator, on one line. Parts of it are the words of a caller whom nobody knows."""
    log.warning("%s", inert(preview(message, 1000)))


async def ask(auth: Auth, request: Request) -> Person:
    # On a thread, since a plain function may block. An async one only makes its coroutine there.
    answer = await run_in_threadpool(auth, Request(dict(request.scope[OUTER_SCOPE])))
    person = await answer if inspect.isawaitable(answer) else answer
    if not person:
        raise SignoffError("unauthorized", "You are not signed in.")
    if not isinstance(person, Person):
        message = f"auth returned a {type(person).__name__}. Return a signoff.Person, or None."
        raise SignoffError("invalid_auth", message)
    return person


async def record_groups(store: Store, person: Person, issued_at: float | None = None) -> None:
    """Workers know nothing of the login, and read the groups in the store."""
    if person.groups is None:
        return
    who = person.tenant or "", person.name
    if issued_at is None:
        is_news = await store.read(people.groups_of, *who) != set(person.groups)
    else:
        is_news = await store.read(people.is_news, *who, issued_at)
    if is_news:
        await store.transact(people.set_groups, *who, person.groups, issued_at)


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
