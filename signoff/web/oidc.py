"""An OpenID Connect provider: signing in through it, and accepting the JWTs that it issues."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx2
from fastapi import Request

from signoff.define.person import Person
from signoff.errors import SignoffError, missing_extra
from signoff.text import describe, preview
from signoff.web.auth import bearer_token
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
        self._audience = audience or client_id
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
        return await self._verify(
            {"id_token": jwt}, None, claims_cls=JWTClaims, claims_options=required
        )

    async def begin(self, callback: str) -> dict[str, str]:
        """The `url` to send the browser to, and the `state`, `nonce` and `code_verifier` in it."""
        return await self._client.create_authorization_url(callback)

    async def finish(self, callback: str, code: str, nonce: str, code_verifier: str) -> Person:
        with _refusing():
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=code_verifier
            )
        return await self._verify(token, nonce)

    async def _verify(self, token: Mapping[str, Any], nonce: str | None, **options: Any) -> Person:
        # Authlib fetches a new key by itself, but would trust a withdrawn one for good.
        if time.monotonic() - self._keys_read_at > _KEYS_SECONDS:
            self._keys_read_at = time.monotonic()
            with suppress(httpx2.HTTPError, ValueError):
                await self._client.fetch_jwk_set(force=True)
        with _refusing():
            claims = await self._client.parse_id_token(
                token, nonce, leeway=_CLOCK_SKEW_SECONDS, **options
            )
        return self._claims.person(claims or {})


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
