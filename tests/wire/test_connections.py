"""HTTP as servers and proxies speak it, on the event loop that a worker has."""

import asyncio
import gzip
import json
import socket
import ssl
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import wraps

import pytest
import trustme
import uvloop

from signoff.define.model import Model, ModelRequest
from signoff.wire import Endpoints, Pace, connections, endpoints
from tests.support import until
from tests.wire import chunk, fault_of
from tests.wire.conftest import HELLO

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
LAST = b"0\r\n\r\n"


def event(text="", finish=None):
    return f"data: {json.dumps(chunk(finish, content=text), ensure_ascii=False)}\n\n".encode()


def framed(*parts):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)


PARTS = [event("One "), event("二 "), event("three", "stop")]
BODY, TEXT = b"".join(PARTS), "One 二 three"
WHOLE = CHUNKED + framed(*PARTS) + LAST
ZIPPED = gzip.compress(BODY)


@pytest.fixture(autouse=True)
def rests_never_run_out(monkeypatch):
    monkeypatch.setattr(endpoints, "_LONGEST_REST", 900)


def on_uvloop(test):
    @wraps(test)
    def run(**given):
        async def limited():
            async with asyncio.timeout(60):
                await test(**given)

        uvloop.run(limited())

    return run


@asynccontextmanager
async def serving(respond, tls=None, reads_body=True):
    """Gives a way to ask it, and each request's peer and head. False from `respond` closes."""
    seen = []

    async def serve(reader, writer):
        with closing(writer), suppress(EOFError, OSError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                seen.append((writer.get_extra_info("peername"), head))
                size = int(head.lower().split(b"content-length:")[1].split()[0])
                await reader.readexactly(size if reads_body else 0)
                if await respond(writer) is False:
                    return

    server = await asyncio.start_server(serve, "127.0.0.1", ssl=tls)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with closing(server):
        async with aclosing(Endpoints()) as asked:

            def ask(request=HELLO, on_delta=lambda kind, text: None, url=url, idle=900, **more):
                model = Model("m", base_url=url, idle_timeout=idle)
                return asked.complete(model, request, on_delta, **more)

            ask.url = url
            yield ask, seen


def sending(response, size=2**30, stays=True):
    async def respond(writer):
        for at in range(0, len(response), size):
            writer.write(response[at : at + size])
            await asyncio.sleep(0.001)
        return stays

    return respond


@pytest.mark.parametrize("size", [1, 97, 2**30])
@pytest.mark.parametrize(
    "response, stays, connections",
    [
        (WHOLE, True, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: a\r\n\r\n" + WHOLE, True, 1),
        (CHUNKED + b"%03X ;a=b\r\n%b\r\n0\r\nsum: 1\r\n\r\n" % (len(BODY), BODY), True, 1),
        (b"HTTP/1.1 200\ncontent-length:%d\n\n%b" % (len(BODY), BODY), True, 1),
        (CHUNKED[:-2] + b"content-encoding: gzip\r\n\r\n" + framed(ZIPPED) + LAST, True, 1),
        (OK + b"Connection: Close\r\n" + WHOLE.removeprefix(OK), True, 2),
        (b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY), True, 2),
        (OK + b"\r\n" + BODY, False, 2),
    ],
    ids=["chunks", "hints", "trailer", "length", "gzip", "close", "1.0", "unframed"],
)
@on_uvloop
async def test_a_reply_ends_with_its_response_however_that_is_framed(
    response, stays, connections, size, monkeypatch
):
    monkeypatch.setattr(endpoints, "_WAIT_FOR_USAGE", 900)
    async with serving(sending(response, size, stays)) as (ask, seen):
        assert [(await ask()).text, (await ask()).text] == [TEXT, TEXT]
    assert len({peer for peer, _ in seen}) == connections


@pytest.mark.parametrize("rest", [b"", b"9\r\ndata", b"no number\r\n", b"1\r\ntoo long\r\n"])
@on_uvloop
async def test_what_came_before_a_cut_is_not_lost(rest, monkeypatch):
    idle = 2 if rest.endswith(b"\n") else 900  # aiohttp wakes no reader for a malformed chunk.
    monkeypatch.setattr(endpoints, "_LONGEST_REST", idle / 4)
    response, heard = CHUNKED + framed(*PARTS[:2]) + rest, []
    async with serving(sending(response, len(response) // 9, stays=False)) as (ask, _):
        fault = await fault_of(ask(on_delta=lambda kind, text: heard.append(text), idle=idle))
    assert fault.transient
    assert "".join(heard) == "One 二 "


@pytest.mark.parametrize("response", [b"", b"SSH-2.0\r\n", OK + b"content-length: -1\r\n\r\n"])
@on_uvloop
async def test_what_is_no_response_is_a_passing_fault(response):
    async with serving(sending(response, stays=False)) as (ask, _):
        fault = await fault_of(ask())
    assert fault.transient and "broke" in fault.reason


@on_uvloop
async def test_tokens_gather_until_they_are_asked_for():
    more, heard, pace = asyncio.Queue(), [], Pace()

    async def respond(writer):
        writer.write(CHUNKED + framed(PARTS[0]))
        while True:
            writer.write(await more.get())

    async with serving(respond) as (ask, _):
        reply = asyncio.create_task(ask(on_delta=lambda kind, text: heard.append(text), pace=pace))
        await until(lambda: heard)
        more.put_nowait(framed(PARTS[1]))
        await asyncio.sleep(0.1)
        assert heard == ["One "]
        pace.hurry()
        await until(lambda: heard == ["One ", "二 "])
        more.put_nowait(framed(PARTS[2]) + LAST)
        assert (await reply).text == TEXT


@on_uvloop
async def test_a_reply_of_many_buffers_needs_no_hurrying(monkeypatch):
    monkeypatch.setattr(endpoints, "_LONGEST_REST", 0.05)
    words = [f"{number} " for number in range(20_000)]
    response = CHUNKED + framed(*map(event, words), event(finish="stop")) + LAST
    async with serving(sending(response, 50_000)) as (ask, seen):
        assert {(await ask()).text for _ in range(2)} == {"".join(words)}
    assert len({peer for peer, _ in seen}) == 1


@on_uvloop
async def test_an_idle_connection_that_the_server_has_given_up_is_not_used():
    left = asyncio.Event()

    async def respond(writer):
        writer.write(WHOLE)
        writer.close()
        await writer.wait_closed()
        left.set()

    async with serving(respond) as (ask, seen):
        await ask()
        await left.wait()
        await asyncio.sleep(0.01)
        assert (await ask()).text == TEXT
    assert len({peer for peer, _ in seen}) == 2


@on_uvloop
async def test_a_refusal_is_heard_while_the_request_is_still_being_sent():
    async def respond(writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        await asyncio.Event().wait()

    large = ModelRequest([{"role": "user", "content": "x" * 30_000_000}])
    async with serving(respond, reads_body=False) as (ask, _):
        assert [(await fault_of(ask(large))).blame for _ in range(2)] == ["size", "size"]


@pytest.mark.parametrize(
    "name, is_trusted", [("127.0.0.1", True), ("127.0.0.1", False), ("other.example", True)]
)
@on_uvloop
async def test_a_certificate_must_be_trusted_and_for_the_host(
    name, is_trusted, monkeypatch, tmp_path
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(tls)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setattr(endpoints, "_LONGEST_REST", 0.05)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(connections, "_tls", connections._tls.__wrapped__)
    words = [f"{number} " for number in range(5000)]
    response = CHUNKED + framed(*map(event, words), event(finish="stop")) + LAST
    async with serving(sending(response, 100_000), tls) as (ask, seen):
        if is_trusted and name == "127.0.0.1":
            assert {(await ask()).text for _ in range(2)} == {"".join(words)}
            assert len({peer for peer, _ in seen}) == 1
        else:
            assert "Cannot connect" in (await fault_of(ask())).reason and not seen


@on_uvloop
async def test_the_environments_proxy_is_used_but_for_its_exceptions(monkeypatch):
    async with serving(sending(WHOLE)) as (proxy, proxied):
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        async with serving(sending(WHOLE)) as (ask, direct):
            assert (await ask(url="http://localhost:1/v1")).text == (await ask()).text == TEXT
    assert [head.split()[1] for _, head in proxied + direct] == [
        b"http://localhost:1/v1/chat/completions",
        b"/chat/completions",
    ]


async def test_an_address_that_does_not_answer_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        async with serving(sending(WHOLE)) as (ask, _):
            ports = full.getsockname()[1], int(ask.url.rpartition(":")[2])
            found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", p)) for p in ports]
            with socket.create_connection(full.getsockname()):
                monkeypatch.setattr(socket, "getaddrinfo", lambda *args: found)
                assert (await ask()).text == TEXT
