"""Connections to models: aiohttp, beneath the httpx client that the providers' SDKs take.

httpx's own transport takes every token through ten layers, and scans its whole pool for every
request. aiohttp only sets a token aside, so the reader can take many at once.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, lru_cache
from typing import Any

import aiohttp
import httpx2
import yarl

from signoff.private_apis import unread

_IDLE_SECONDS = 4  # Many servers close an idle connection at 5, and would race a later request.
_BATCH_BYTES = 2**16

_tls = cache(httpx2.create_ssl_context)  # It is a quarter of the time of a test that has a worker.
_url = lru_cache(256)(httpx2.URL)


class Client(httpx2.AsyncClient):
    """A request that the environment sends through a proxy takes httpx's own transport."""

    def __init__(self) -> None:
        limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
        # A redirect would carry headers such as `api-key` to whichever host it names.
        super().__init__(follow_redirects=False, verify=_tls(), limits=limits)

    def build_request(self, method: str, url: httpx2.URL | str, **given: Any) -> httpx2.Request:
        """The SDK gives it whole, and merging it with defaults costs as much as sending it."""
        extensions = {"timeout": httpx2.Timeout(given.pop("timeout")).as_dict()}
        cookies = self.cookies
        return httpx2.Request(method, _url(url), cookies=cookies, extensions=extensions, **given)

    def _init_transport(self, *args: Any, **kwargs: Any) -> httpx2.AsyncBaseTransport:
        return _Transport()  # Given `transport=`, httpx would ignore HTTPS_PROXY.


class Pace:
    """Lets a response gather between reads. Its end, or `hurry`, cuts a rest short."""

    def __init__(self) -> None:
        self._resting: set[_Body] = set()

    async def rest(self, response: httpx2.Response, seconds: float) -> None:
        if body := response.extensions.get("signoff"):
            self._resting.add(body)
            try:
                await body.rest(seconds)
            finally:
                self._resting.remove(body)

    def hurry(self) -> None:
        for body in self._resting:
            body.woken.set()


class _Transport(httpx2.AsyncBaseTransport):
    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It leaves cookies and compression to httpx."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_tls(), limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
            read_bufsize=4 * _BATCH_BYTES,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                yarl.URL(str(request.url), encoded=True).with_user(None),  # httpx has used it.
                headers=request.headers.multi_items(),
                data=await request.aread(),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=request.extensions["timeout"]["connect"]),
            )
        body, headers = _Body(response), response.raw_headers
        extensions = {"signoff": body}
        return httpx2.Response(response.status, headers=headers, stream=body, extensions=extensions)

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.woken = asyncio.Event()
        self._response, self._content = response, response.content
        self._ending: asyncio.Task[None] | None = None
        self._has_more = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while not self._content.at_eof():
                if self._content.exception():  # What came before a cut is the draft to go on from.
                    yield unread(self._content)
                batch = await self._content.read(_BATCH_BYTES)
                self._has_more = len(batch) == _BATCH_BYTES
                yield batch

    async def rest(self, seconds: float) -> None:
        if self._has_more or self._content.is_eof() or self._content.exception():
            return
        self._ending = self._ending or asyncio.create_task(self._wake_at_its_end())
        self.woken.clear()
        timer = asyncio.get_running_loop().call_later(seconds, self.woken.set)
        await self.woken.wait()
        timer.cancel()

    async def aclose(self) -> None:
        if self._ending:
            self._ending.cancel()
        self._response.close()  # One that has ended has given its connection back already.

    async def _wake_at_its_end(self) -> None:
        with suppress(Exception):  # The next read raises it.
            if not self._content.exception():
                await self._content.wait_eof()
        self.woken.set()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise httpx2.ConnectError(str(error)) from error
    except aiohttp.ClientResponseError as error:  # Its whole text has the URL, with any key in it.
        raise httpx2.ReadError(error.message) from None
    # Reading on after a chunk that was malformed raises the last of these.
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, RuntimeError) as error:
        raise httpx2.ReadError(str(error)) from error
