"""An OpenID Connect provider: signing in through it, and accepting the JWTs that it issues."""

import base64
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import httpx2
from fastapi import Request

from signoff.client.logins import warn
from signoff.define.person import Person
from signoff.errors import SignoffError, missing_extra
from signoff.text import describe, preview
from signoff.web.gateway import bearer_token
from signoff.web.jwt_claims import Claims

try:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App
    from authlib.oauth2.claims import JWTClaims
except ImportError:
    raise missing_extra("OpenID Connect", "oidc") from None

_KEYS_SECONDS = 3600
_CLOCK_SKEW_SECONDS = 30


class Provider:
    """`audience` is what a JWT sent to the API must be meant for. By default it is `client_id`."""

    def __init__(
        self,
        issuer: str,
        client_id: str,
        claims: Claims,
        *,
        secret: str | None = None,
        audience: str | None = None,
        scope: str = "openid profile email",
    ) -> None:
        self._issuer, self._claims = issuer.rstrip("/"), claims
        self._client_id, self._audience = client_id, audience or client_id
        self._warn_once = lru_cache(1000)(warn)  # A program sends its token with every call.
        self._keys_read_at = time.monotonic()
        scope = " ".join(dict.fromkeys(["openid", *scope.split()]))
        self._client = StarletteOAuth2App(
            StarletteIntegration("signoff"),
            client_id=client_id,
            client_secret=secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": scope, "code_challenge_method": "S256", "timeout": 10},
        )

    async def discover(self) -> None:
        """Read the provider's configuration and keys, so that a wrong issuer shows at once."""
        try:
            url = httpx2.URL(self._issuer)
            if url.scheme != "https" and url.host not in ("localhost", "127.0.0.1", "::1"):
                raise ValueError("it must be an https:// URL")
            named = (await self._client.load_server_metadata()).get("issuer", "")
            if named.rstrip("/") != self._issuer:
                raise ValueError(f"it calls itself {named!r}")
            await self._client.fetch_jwk_set()
        except Exception as error:
            cause = preview(str(error) or describe(error)).rstrip(".")
            message = f"Cannot use the issuer {self._issuer}: {cause}. Check --issuer."
            raise SignoffError("invalid_issuer", message) from None

    async def identify(self, request: Request) -> Person | None:
        """The gateway's `auth`: whoever the request's JWT is about."""
        if not (jwt := bearer_token(request)):
            return None
        required: Any = {claim: {"essential": True} for claim in ("iss", "exp", "aud")}
        required["aud"]["values"] = [self._audience]
        try:
            self._explain_misdirected(jwt)
            claims = await self._verify(
                {"id_token": jwt}, None, claims_cls=JWTClaims, claims_options=required
            )
            is_ours = self._audience == self._client_id == claims.get("azp", self._client_id)
            is_id_token = is_ours and claims.keys().isdisjoint({"scope", "scp", "cid"})
            # A provider fills an access token by other rules than the ID token that the page gets.
            if self._claims.name == "sub" and not is_id_token:
                self._check_subject(claims, is_ours)
            return self._claims.person(claims, self._warn_once, complete=is_id_token)
        except SignoffError as refusal:
            if refusal.code == "unauthorized":
                warn(f"A token was refused. {refusal}")
            raise

    def issued_at(self, jwt: str) -> float | None:
        """Of a JWT that `identify` has taken."""
        at = _payload(jwt).get("iat")
        return at if type(at) in (int, float) else None

    async def begin(self, callback: str) -> dict[str, str]:
        """The `url` to send the browser to, and the `state`, `nonce` and `code_verifier` in it."""
        return await self._client.create_authorization_url(callback)

    async def finish(self, callback: str, code: str, nonce: str, code_verifier: str) -> Person:
        with _refusing():
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=code_verifier
            )
        return self._claims.person(await self._verify(token, nonce), warn)

    def _explain_misdirected(self, jwt: str) -> None:
        """Authlib refuses these too, but names neither value. Nothing is trusted here."""
        try:
            claims = _payload(jwt)
        except (IndexError, ValueError, TypeError, RecursionError):
            message = "It is no JWT, and none of signoff's own. An opaque access token won't do."
            raise SignoffError("unauthorized", message) from None
        issuer, audience = preview(str(claims.get("iss"))), claims.get("aud")
        if str(claims.get("iss")).rstrip("/") != self._issuer:
            message = f"The token's issuer is {issuer!r}, and --issuer is {self._issuer!r}."
            if claims.get("ver") == "1.0" or issuer.startswith("https://sts.windows.net/"):
                message += (
                    " It is a v1.0 token of Entra ID. In the manifest of the API's registration,"
                    " set requestedAccessTokenVersion to 2."
                )
            raise SignoffError("unauthorized", message)
        if self._audience not in (audience if isinstance(audience, list) else [audience]):
            given = preview(str(audience))
            message = f"The token's audience is {given!r}, and --audience is {self._audience!r}."
            raise SignoffError("unauthorized", message)

    def _check_subject(self, claims: Mapping[str, Any], is_ours: bool) -> None:
        """With one `sub` in a JWT and another on the page, someone could approve their own call."""
        sub = claims.get("sub")
        kinds = self._client.server_metadata.get("subject_types_supported") or ["public"]
        if str(claims.get("uid", sub)) != str(sub):
            cause = (
                "it differs from its uid, as on Okta. Have the provider put the user's id in the "
                "sub of access tokens, or give --name-claim a claim that both tokens share"
            )
        elif is_ours or claims.get("oid") == sub:
            return
        elif "oid" in claims:
            cause = "Entra ID gives a person another in each application. Use --name-claim oid"
        elif "public" not in kinds:
            cause = (
                "this provider gives a person another in each application. "
                "Give --name-claim a claim that both tokens share"
            )
        else:
            return
        message = f"The token's sub may not be the name that its person has on the page: {cause}."
        raise SignoffError("unauthorized", message)

    async def _verify(
        self, token: Mapping[str, Any], nonce: str | None, **options: Any
    ) -> Mapping[str, Any]:
        # Authlib fetches a new key by itself, but would trust a withdrawn one for good.
        if time.monotonic() - self._keys_read_at > _KEYS_SECONDS:
            self._keys_read_at = time.monotonic()
            with suppress(httpx2.HTTPError, ValueError):
                await self._client.fetch_jwk_set(force=True)
        with _refusing():
            claims = await self._client.parse_id_token(
                token, nonce, leeway=_CLOCK_SKEW_SECONDS, **options
            )
        return claims or {}


def _payload(jwt: str) -> dict[str, Any]:
    return dict(json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "==")))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPError as error:
        message = f"Cannot reach the OpenID Connect provider: {preview(describe(error))}."
        raise SignoffError("provider_unavailable", message) from None
    except (AuthlibBaseError, ValueError) as error:
        message = f"The token is not accepted ({preview(str(error))})."
        raise SignoffError("unauthorized", message) from None
