"""The routes by which the page signs in and out.

Signing in through the provider gives the browser one of our own tokens, in a cookie. So any
gateway can serve it, `signoff revoke` ends it, and it can outlast a JWT that is good for minutes.
"""

from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from signoff import settings
from signoff.client import logins
from signoff.errors import SignoffError
from signoff.text import preview
from signoff.web.gateway import LOGIN_COOKIE, Gateway, refuse_cross_origin
from signoff.web.routing import TheGateway

if TYPE_CHECKING:
    from signoff.web.oidc import Provider

router = APIRouter(include_in_schema=False)

LOGIN_SECONDS = 8 * 3600
_ATTEMPT_SECONDS = 600


@router.get("/login")
async def how_to_sign_in(gateway: TheGateway) -> dict[str, Literal["token", "site", "provider"]]:
    return {"method": "provider" if gateway.provider else "site" if gateway.auth else "token"}


@router.get("/login/start")
async def go_to_provider(gateway: TheGateway, request: Request, next: str = "") -> Response:
    """`next` is the query and the fragment of the page to come back to."""
    attempt = await _provider(gateway).begin(f"{_base(request)}/login/callback")
    response = RedirectResponse(attempt.pop("url"), 303)
    attempt["next"] = next[:1000] if next.startswith(("?", "#")) else ""
    # Only the browser that began has this cookie. Its name lets two tabs sign in at once.
    name = f"{LOGIN_COOKIE}_{attempt.pop('state')}"
    response.set_cookie(name, urlencode(attempt), _ATTEMPT_SECONDS, **_cookie(request))
    return response


@router.get("/login/callback")
async def back_from_provider(
    gateway: TheGateway,
    request: Request,
    state: str = "",
    code: str = "",
    error: str = "",
    error_description: str = "",
) -> Response:
    provider, base, name = _provider(gateway), _base(request), f"{LOGIN_COOKIE}_{state}"
    attempt = dict(parse_qsl(request.cookies.get(name, "")))
    response = RedirectResponse(f"{base}/{attempt.get('next', '')}", 303)
    try:
        if not (attempt.get("nonce") and attempt.get("code_verifier")):
            cause = f"This browser did not begin it at {base} in the last ten minutes."
            raise SignoffError("unauthorized", cause)
        if error:
            said = preview(f"{error} {error_description}", 500)
            raise SignoffError("unauthorized", f"The provider said {said!r}.")
        person = await provider.finish(
            f"{base}/login/callback", code, attempt["nonce"], attempt["code_verifier"]
        )
    except SignoffError as refusal:
        logins.warn(f"Signing in failed. {refusal}")
        return RedirectResponse(f"{base}/#login=failed", 303)
    token = await logins.sign_in(gateway.services, person, LOGIN_SECONDS)
    response.set_cookie(LOGIN_COOKIE, token, LOGIN_SECONDS, **_cookie(request))
    response.delete_cookie(name, **_cookie(request))
    return response


@router.post("/logout")
async def sign_out(gateway: TheGateway, request: Request) -> Response:
    refuse_cross_origin(request)
    await logins.sign_out(gateway.services, request.cookies.get(LOGIN_COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(LOGIN_COOKIE, **_cookie(request))
    return response


def _provider(gateway: Gateway) -> "Provider":
    if gateway.provider is None:
        raise HTTPException(404, "This gateway has no OpenID Connect issuer.")
    return gateway.provider


def _base(request: Request) -> str:
    return settings.public_url() or str(request.base_url).rstrip("/")


def _cookie(request: Request) -> dict[str, Any]:
    url = urlsplit(_base(request))
    return {"path": url.path or "/", "secure": url.scheme == "https", "httponly": True}
