"""Talking to a gateway over real HTTP, and a model that stops in mid-answer until it is let go."""

import json
import re
import threading
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2

from signoff.store.people import tokens
from signoff.temporal.connect import open_services
from signoff.web.gateway import Gateway
from signoff.web.server import serving
from tests.support import chunk, until

# The first half is long enough to be kept as a draft, and no word comes twice.
WORDS = [f"字{number:03} " for number in range(120)]
FIRST_HALF, WHOLE = "".join(WORDS[:60]), "".join(WORDS)

EXPOSED = frozenset({"desk", "never-hosted"})
SERVED = frozenset({"a", "b", "billing", "boss", "front"})


class Web:
    """A gateway in this process, on a kit's store and task queue."""

    def __init__(self, services):
        self.store = services.store
        self.url = "http://127.0.0.1:0"
        self.agents = SERVED
        self._services = services
        self._serving = AsyncExitStack()
        self._clients = AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def open(cls, kit, temporal, database_url):
        async with open_services(temporal, database_url, kit.task_queue) as services:
            web = cls(services)
            async with web._clients, web._serving:
                await web.start()
                yield web

    async def start(self):
        gateway = Gateway(self._services, exposed=EXPOSED, agents=self.agents)
        server = serving(gateway, "127.0.0.1", httpx2.URL(self.url).port)
        self.url = await self._serving.enter_async_context(server)

    async def stop(self):
        await self._serving.aclose()

    async def token(self, name, approver=False, **more):
        return await self.store.transact(tokens.create, name, approver, **more)

    async def login(self, name, approver=False, **more):
        client = http(self.url, await self.token(name, approver, **more))
        return await self._clients.enter_async_context(client)


def http(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # There is no TLS to verify, and reading the system's authorities is slow.
    return httpx2.AsyncClient(
        base_url=url, headers=headers, timeout=60, trust_env=False, verify=False
    )


async def url_of(process):
    """Wait for a `serve` process to listen."""
    return (await until(lambda: re.search(r"Serving on (\S+)\n", process.log.read_text())))[1]


async def start(client, input="hi", agent="a", **fields):
    response = await client.post("/api/runs", json={"agent": agent, "input": input, **fields})
    return response.raise_for_status().json()["run"]


async def events_in(response):
    """Each event of an open stream. On the way, checks that its `id:` is its `seq`."""
    id = None
    async for line in response.raise_for_status().aiter_lines():
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert event["seq"] == id
            yield event


async def read(client, run, **options):
    async with client.stream("GET", f"/api/runs/{run}/events", **options) as response:
        return [event async for event in events_in(response)]


async def first_request(client):
    async def listed():
        return (await client.get("/api/requests")).json()

    return (await until(listed))[0]


def failure(response):
    assert list(response.json()) == ["error"]
    error = response.json()["error"]
    assert sorted(error) == ["code", "message"]
    return response.status_code, error["code"]


class Halting:
    """A script's line: `FIRST_HALF`, then the rest once `go` is set. A continuation gets the rest.

    Attributes:
        halted: The model that was asked for by the request that it stopped in.
    """

    def __init__(self):
        self.go = threading.Event()
        self.halted = None

    def __call__(self, request):
        continuing = FIRST_HALF.strip() in json.dumps(request["messages"], ensure_ascii=False)
        return {"sse": self._chunks(None if continuing else request["model"])}

    def _chunks(self, halting):
        if halting:
            self.halted = halting
            yield from map(chunk, WORDS[:60])
            self.go.wait(120)
        yield from map(chunk, WORDS[60:])
        yield chunk("", "stop")
