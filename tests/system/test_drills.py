"""Three drills on PostgreSQL, with two workers and two gateways as real processes."""

import asyncio
import itertools
import signal
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path

import httpx2
import pytest

from signoff import Agent, ToolContext, tool
from signoff.store import Store
from signoff.store.people import tokens
from signoff.testing import ScriptedModel, call
from tests.support import events_of, on_postgresql, until
from tests.support.gateways import (
    FIRST_HALF,
    WHOLE,
    Halting,
    events_in,
    first_request,
    http,
    start,
    url_of,
)
from tests.support.postgres import free_port

pytestmark = on_postgresql


@tool(approval=True)
def pay(ctx: ToolContext) -> str:
    with Path("payments").open("a") as payments:
        print(ctx.run, file=payments)
    return "paid"


agent = Agent("a", "Pay, then explain at length.", tools=[pay])


class Cluster:
    """Each worker asks for a model of its own name, which tells who is streaming."""

    def __init__(self, site, model, answer):
        self.site, self.model, self.answer = site, model, answer
        self.ports = [free_port(), free_port()]
        self.workers = {}

    async def boot(self):
        for name in ("left", "right"):
            self.workers[name] = self.site.spawn("worker", f"{__name__}:agent", SIGNOFF_MODEL=name)
        self.gateways = [
            self.site.spawn("serve", "--agent=a", f"--port={port}") for port in self.ports
        ]
        await until(lambda: all("Hosting" in w.log.read_text() for w in self.workers.values()))
        return [await url_of(gateway) for gateway in self.gateways]

    async def halfway(self, **options):
        """Start a run and approve it. Returns a reader on each gateway, with half the answer."""
        run = await start(self.ann[0])
        readers = [Reader(run, ann, **options) for ann in (self.ann, self.ann[::-1])]
        request = (await first_request(self.bob[1]))["request"]
        clicks = [bob.post(f"/api/requests/{request}/approve") for bob in self.bob]
        self.verdicts = [response.json() for response in await asyncio.gather(*clicks)]
        await until(lambda: all(reader.text.strip() == FIRST_HALF.strip() for reader in readers))
        return readers

    async def check(self, readers):
        """Each reader saw exactly what is in the store, and that is one payment and one answer."""
        run = readers[0].run
        stored = [e.model_dump(mode="json") for e in await events_of(self.site.client.run(run))]
        for reader in readers:
            await reader.task
            assert reader.events == stored
            assert reader.text == stored[-1]["output"] == WHOLE
        assert (self.site.folder / "payments").read_text().split() == [run]
        return stored


class Reader:
    """Reconnects as a browser does, to each gateway in turn. It drops no duplicate of its own."""

    def __init__(self, run, gateways, hang_up_after=None):
        self.run, self.events, self.connections = run, [], 0
        self.online = asyncio.Event()
        self.online.set()
        self.task = asyncio.create_task(self._follow(gateways, hang_up_after))

    @property
    def text(self):
        return "".join(event["text"] for event in self.events if event["type"] == "text_delta")

    async def _follow(self, gateways, hang_up_after):
        for gateway in itertools.cycle(gateways):
            await self.online.wait()
            with suppress(httpx2.TransportError):
                await self._connect(gateway, hang_up_after)
            if self.events and self.events[-1]["type"] == "run_finished":
                return
            await asyncio.sleep(0.05)

    async def _connect(self, gateway, hang_up_after):
        headers = {"Last-Event-ID": str(self.events[-1]["seq"])} if self.events else {}
        async with (
            gateway.stream("GET", f"/api/runs/{self.run}/events", headers=headers) as response,
            aclosing(events_in(response)) as events,
        ):
            self.connections += 1
            had = len(self.events)
            async for event in events:
                self.events.append(event)
                if len(self.events) - had == hang_up_after:
                    return


@pytest.fixture
async def cluster(site, signoff_database_url):
    answer = Halting()
    async with AsyncExitStack() as stack:
        site.use(model := stack.enter_context(ScriptedModel(call("pay"), answer)))
        stack.callback(answer.go.set)
        cluster = Cluster(site, model, answer)
        urls = await cluster.boot()
        store = await stack.enter_async_context(Store.open(signoff_database_url))

        async def login(name, approver):
            token = await store.transact(tokens.create, name, approver)
            return [await stack.enter_async_context(http(url, token)) for url in urls]

        cluster.ann, cluster.bob = await login("ann", False), await login("bob", True)
        yield cluster


async def test_the_browser_disconnects(cluster):
    flaky, away = readers = await cluster.halfway(hang_up_after=1)
    away.online.clear()
    cluster.answer.go.set()
    await flaky.task
    assert away.events[-1]["type"] != "run_finished"
    away.online.set()

    stored = await cluster.check(readers)
    assert flaky.connections == away.connections == len(stored)
    assert "model_retry" not in [event["type"] for event in stored]


async def test_the_gateways_and_the_workers_are_killed_in_mid_answer(cluster):
    readers = await cluster.halfway()
    for process in [*cluster.gateways, *cluster.workers.values()]:
        process.kill()
        process.wait()
    await cluster.boot()

    await cluster.check(readers)
    assert all(reader.connections > 1 for reader in readers)
    status = (await cluster.ann[1].get(f"/api/runs/{readers[0].run}")).json()
    [recovery] = status["recoveries"]
    assert recovery["kept"] + recovery["added"] == len(WHOLE)


async def test_two_workers_compete(cluster):
    readers = await cluster.halfway()
    frozen = cluster.workers[cluster.answer.halted]
    frozen.send_signal(signal.SIGSTOP)
    # Slow, because each poll that the frozen worker left open swallows one retry.
    await until(lambda: any(event["type"] == "model_retry" for event in readers[0].events), 150)
    # The other worker has taken over, and now both have the second half to write.
    cluster.answer.go.set()
    frozen.send_signal(signal.SIGCONT)
    await asyncio.gather(*(reader.task for reader in readers))
    frozen.terminate()  # It drains, so it has written all that it ever will.
    assert await asyncio.to_thread(frozen.wait) == 0

    stored = await cluster.check(readers)
    assert {request["model"] for request in cluster.model.requests[1:]} == set(cluster.workers)
    assert [verdict.get("status") for verdict in cluster.verdicts].count("accepted") <= 1
    assert [event["type"] for event in stored].count("request_closed") == 1
