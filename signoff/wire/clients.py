"""Sending a request through the provider's own SDK. The response is read raw, by the wire."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import httpx2
import pydantic_core

from signoff.errors import missing_extra
from signoff.text import to_json
from signoff.wire.address import Address
from signoff.wire.faults import ModelFault

_tls = cache(httpx2.create_ssl_context)  # It is a quarter of the time of a test that has a worker.


class BadStatus(Exception):
    """The arguments are the response's status, text and headers."""


class Clients:
    """One pool of connections, and a client for each endpoint."""

    def __init__(self) -> None:
        import openai  # It takes half a second, which only a worker should pay.

        # A redirect would carry headers such as `api-key` to whichever host it names.
        self._http = openai.DefaultAsyncHttpxClient(follow_redirects=False, verify=_tls())
        self._sdks: dict[str, ModuleType] = {"openai": openai}
        self._clients: dict[tuple[str, str], Any] = {}

    async def aclose(self) -> None:
        await self._http.aclose()

    async def load(self, sdk: str) -> None:
        if sdk not in self._sdks:
            try:
                # In a thread, or no step on this worker could send its heartbeat meanwhile.
                self._sdks[sdk] = await asyncio.to_thread(import_module, sdk)
            except ImportError:
                raise ModelFault(str(missing_extra("This model", sdk))) from None

    @asynccontextmanager
    async def post(
        self, where: Address, path: str, fields: dict[str, Any], connect_timeout: float
    ) -> AsyncIterator[httpx2.Response]:
        """An open response. Raises `BadStatus`, or `httpx2.HTTPError` or `OSError` if it breaks."""
        sdk = self._sdks[where.sdk]
        omitted = dict.fromkeys(("Authorization", *where.withheld), sdk.omit)
        try:
            response = await self._client(where).post(
                path,
                cast_to=httpx2.Response,
                content=_encode(fields),
                stream=True,
                options={
                    "headers": {**omitted, **where.headers},
                    "params": where.query,
                    "timeout": httpx2.Timeout(None, connect=connect_timeout),
                },
            )
            async with aclosing(response):
                yield response
        except sdk.APIStatusError as error:
            raise BadStatus(
                error.status_code, error.response.text, error.response.headers
            ) from None
        except sdk.APIError as error:  # Anthropic's SDK raises its own in mid-stream too.
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.HTTPError) else OSError(error) from None

    def _client(self, where: Address) -> Any:
        key = (where.sdk, str(where.url))
        if key not in self._clients:
            sdk = self._sdks[where.sdk]
            # Each request brings its own key, so a rotated one takes effect at once.
            options = {"api_key": "unused", "max_retries": 0, "http_client": self._http}
            self._clients[key] = (
                sdk.AsyncAnthropic(base_url=key[1], open_telemetry=False, **options)
                if where.sdk == "anthropic"
                else sdk.AsyncOpenAI(base_url=key[1], **options)
            )
        return self._clients[key]


def _encode(fields: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(fields)  # Several times faster, but it refuses surrogates.
    except pydantic_core.PydanticSerializationError:
        return to_json(fields).encode()
