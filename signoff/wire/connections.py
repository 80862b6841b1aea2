"""HTTP/1.1 connections to models, beneath httpx.

httpx's own transport takes every token through ten layers, and scans its whole pool for every
request. Here a packet is only set aside, and the reader takes many at once.
"""

import asyncio
import re
import select
import socket
import ssl
from asyncio.staggered import staggered_race
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Generator
from functools import cache, lru_cache, partial
from typing import Any, cast

import httpx2

_IDLE_SECONDS = 5  # Servers close an idle connection soon, and would race a later request.
_NEXT_ADDRESS_SECONDS = 0.25
_MOST_UNREAD = 2**16
_LONGEST_LINE = 100_000
_MOST_HEADERS = 1000

_STATUS = re.compile(rb"HTTP/1\.([01]) (\d{3})(?: .*)?")
_CHUNK = re.compile(rb"([0-9a-fA-F]{1,16})\s*(?:;.*)?")
_NEXT_CHUNK = re.compile(rb"\r\n([1-9a-f][0-9a-f]{0,7})\r\n")
_HEADER = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]+: [^\0\r\n]*")

_Origin = tuple[str, str, int]
_Headers = list[tuple[bytes, bytes]]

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
        return _Transport(_tls())  # Given `transport=`, httpx would ignore HTTPS_PROXY.


class Pace:
    """Lets a response gather between reads. Its end, or `hurry`, cuts a rest short."""

    def __init__(self) -> None:
        self._resting: set[_Response] = set()

    async def rest(self, response: httpx2.Response, seconds: float) -> None:
        if ours := response.extensions.get("signoff"):
            self._resting.add(ours)
            try:
                await ours.rest(seconds)
            finally:
                self._resting.remove(ours)

    def hurry(self) -> None:
        for each in self._resting:
            each.wake()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._idle = defaultdict[_Origin, dict[_Connection, asyncio.TimerHandle]](dict)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, message = request.url, [_head(request), await request.aread()]
        port = url.port or (443 if url.scheme == "https" else 80)
        origin = url.scheme, url.raw_host.decode(), port
        patience = request.extensions["timeout"]["connect"]
        connection = self._reuse(origin) or await self._connect(origin, patience)
        response = _Response(connection, partial(self._keep, origin, connection))
        try:
            connection.transport.writelines(message)
            status, headers = await response.head()
        except BaseException:
            await response.aclose()
            raise
        extensions = {"signoff": response}
        return httpx2.Response(status, headers=headers, stream=response, extensions=extensions)

    async def aclose(self) -> None:
        for origin, idle in self._idle.items():
            for connection in list(idle):
                self._drop(origin, connection)

    def _reuse(self, origin: _Origin) -> "_Connection | None":
        while self._idle[origin]:
            connection, expiry = self._idle[origin].popitem()
            expiry.cancel()
            if connection.is_quiet():
                return connection
            connection.transport.abort()
        return None

    def _keep(self, origin: _Origin, connection: "_Connection") -> None:
        later = asyncio.get_running_loop().call_later
        self._idle[origin][connection] = later(_IDLE_SECONDS, self._drop, origin, connection)

    def _drop(self, origin: _Origin, connection: "_Connection") -> None:
        self._idle[origin].pop(connection).cancel()
        connection.transport.abort()

    async def _connect(self, origin: _Origin, seconds: float) -> "_Connection":
        scheme, host, port = origin
        tls: dict[str, Any] = {"ssl": self._tls, "server_hostname": host}
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                _, connection = await asyncio.get_running_loop().create_connection(
                    _Connection, sock=await _dial(host, port), **(tls if scheme == "https" else {})
                )
        except OSError as error:
            kind = httpx2.ConnectTimeout if limit.expired() else httpx2.ConnectError
            raise kind(str(error)) from error
        return connection


async def _dial(host: str, port: int) -> socket.socket:
    """The first of the host's addresses to answer. uvloop would wait out each in turn."""
    loop = asyncio.get_running_loop()

    async def dial(family: int, kind: int, protocol: int, _: str, address: Any) -> socket.socket:
        made = socket.socket(family, kind, protocol)
        try:
            made.setblocking(False)
            await loop.sock_connect(made, address)
        except BaseException:
            made.close()
            raise
        return made

    first, *others = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    others.sort(key=lambda other: other[0] == first[0])  # If IPv6 is broken, all of it is.
    tries = [partial(dial, *each) for each in (first, *others)]
    winner, _, errors = await staggered_race(tries, _NEXT_ADDRESS_SECONDS)
    if winner is None:
        raise OSError("; ".join(sorted(set(map(str, errors)))))
    return cast(socket.socket, winner)


def _head(request: httpx2.Request) -> bytes:
    headers = [b"%b: %b" % header for header in request.headers.raw]
    if not all(map(_HEADER.fullmatch, headers)):
        raise httpx2.LocalProtocolError("A header holds a character that HTTP cannot carry.")
    first = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
    return b"\r\n".join([first, *headers, b"", b""])


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    response: "_Response | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.response:
            self.response.feed(data)
        else:  # The next request would take it for its answer.
            self.transport.abort()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.response:
            self.response.cut(exc)

    def is_quiet(self) -> bool:
        """The socket is asked too, as a busy event loop hears late that the server has left."""
        if self.transport.is_closing() or not (raw := self.transport.get_extra_info("socket")):
            return False
        waiting = select.poll()
        waiting.register(raw.fileno(), select.POLLIN)
        return not waiting.poll(0)


class _Response(httpx2.AsyncByteStream):
    """While its reader rests, it is parsed only if it may have ended, or is getting large."""

    def __init__(self, connection: _Connection, keep: Callable[[], None]) -> None:
        self._connection, self._keep, connection.response = connection, keep, self
        self._raw, self._body = bytearray(), bytearray()
        self._head: tuple[int, _Headers] | None = None
        self._parser = self._parse()
        self._ends_at_close = self._is_chunked = self._is_resting = False
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def head(self) -> tuple[int, _Headers]:
        while not self._head:
            if self._error:
                raise self._error
            await self._wait()
        return self._head

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._body or self._is_coming:
            if self._body:
                body = bytes(self._body)
                self._body.clear()
                if self._is_coming and len(body) >= _MOST_UNREAD:
                    self._connection.transport.resume_reading()
                yield body
            else:
                await self._wait()
        if self._error:  # Only now: what came before a cut is the draft to go on from.
            raise self._error

    async def aclose(self) -> None:
        self._error = None  # It holds the request, in a cycle.
        if self._is_coming:
            self._end(is_reusable=False)

    async def rest(self, seconds: float) -> None:
        if self._is_coming and len(self._body) < _MOST_UNREAD:
            timer = asyncio.get_running_loop().call_later(seconds, self.wake)
            self._is_resting = True
            try:
                await self._wait()
            finally:
                self._is_resting = False
                timer.cancel()
            self._advance()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def feed(self, data: bytes) -> None:
        self._raw += data
        is_middle = self._is_chunked and not self._raw.endswith(b"\r\n\r\n")
        if not (self._is_resting and is_middle and len(self._raw) < _MOST_UNREAD):
            self._advance()

    def _advance(self) -> None:
        if not self._is_coming:
            return
        try:
            next(self._parser)
        except StopIteration as parsed:
            # A server may refuse a request before it has read all of it.
            is_clean = not (self._raw or self._connection.transport.get_write_buffer_size())
            self._end(is_reusable=parsed.value and is_clean)
        except ValueError as error:
            self._error = httpx2.RemoteProtocolError(f"The response is not HTTP: {error}")
            self._end(is_reusable=False)
        else:
            if len(self._body) >= _MOST_UNREAD:
                self._connection.transport.pause_reading()
                self.wake()
            elif not self._is_resting:
                self.wake()

    def cut(self, error: Exception | None) -> None:
        self._advance()
        if not self._is_coming:
            return
        if error:
            self._error = httpx2.ReadError(str(error))
        elif not self._ends_at_close:
            when = "in the middle of its response" if self._head else "without a response"
            self._error = httpx2.RemoteProtocolError(f"The server disconnected {when}")
        self._end(is_reusable=False)

    @property
    def _is_coming(self) -> bool:
        return self._connection.response is self

    def _end(self, is_reusable: bool) -> None:
        self._connection.response = None
        if is_reusable:
            self._connection.transport.resume_reading()
            self._keep()
        else:
            self._connection.transport.abort()
        self.wake()

    def _wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _parse(self) -> Generator[None, None, bool]:
        """Yields when it needs more bytes. Returns whether another request may follow."""
        status = 100
        while status < 200:
            if not (first := _STATUS.fullmatch((yield from self._line()))):
                raise ValueError("no status line")
            status, is_recent = int(first[2]), first[1] == b"1"
            headers = yield from self._headers()
        self._head = status, headers
        named = {name.lower(): value.lower() for name, value in headers}
        if status in (204, 304):
            pass
        elif named.get(b"transfer-encoding") == b"chunked":
            self._is_chunked = True
            yield from self._chunks()
        elif b"content-length" in named:
            if not (length := named[b"content-length"].partition(b",")[0]).isdigit():
                raise ValueError("a length that is no number")
            yield from self._take(int(length))
        else:
            self._ends_at_close = True
            yield from self._take(2**64)
        return is_recent and b"close" not in named.get(b"connection", b"")

    def _headers(self) -> Generator[None, None, _Headers]:
        headers: _Headers = []
        for _ in range(_MOST_HEADERS):
            if not (line := (yield from self._line())):
                return headers
            name, _colon, value = line.partition(b":")
            headers.append((name, value.strip()))
        raise ValueError("too many headers")

    def _chunks(self) -> Generator[None, None, None]:
        while found := _CHUNK.fullmatch((yield from self._line())):
            if not (size := int(found[1], 16)):
                yield from self._headers()
                return
            yield from self._take(size)
            self._take_whole_chunks()
            if (yield from self._line()):
                break
        raise ValueError("a broken chunk")

    def _take_whole_chunks(self) -> None:
        """What `_chunks` would do, without a generator for each line."""
        raw, at = self._raw, 0
        while (found := _NEXT_CHUNK.match(raw, at)) and (
            end := found.end() + int(found[1], 16)
        ) <= len(raw):
            self._body += raw[found.end() : (at := end)]
        del raw[:at]

    def _line(self) -> Generator[None, None, bytes]:
        while (end := self._raw.find(b"\n")) < 0:
            if len(self._raw) > _LONGEST_LINE:
                raise ValueError("a line with no end")
            yield
        line = bytes(self._raw[:end])
        del self._raw[: end + 1]
        return line.removesuffix(b"\r")

    def _take(self, size: int) -> Generator[None, None, None]:
        while size > len(self._raw):
            size -= len(self._raw)
            self._body += self._raw
            self._raw.clear()
            yield
        self._body += self._raw[:size]
        del self._raw[:size]
