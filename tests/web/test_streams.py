"""Server-sent events: replay, keep-alives, and readers that idle, stall or lose their token."""

import asyncio

import psycopg
import pytest

from signoff import Agent, tool
from signoff.store.people import tokens
from signoff.testing import call
from signoff.web import stream
from tests.support import chunk, on_postgresql, until
from tests.support.gateways import events_in, failure, read, start


@tool(approval=True)
def pay() -> str:
    return "paid"


@pytest.fixture
async def parked(kit):
    """The request that a run of ann's waits on."""
    kit.script(call("pay"), "一\u2028二\x85三\n\ndata: 四")
    return await kit.request(await kit.start(Agent("a", "Pay.", tools=[pay]), "hi", user="ann"))


async def test_a_stream_replays_from_any_seq_and_ends_with_the_run(kit, web, parked):
    ann, run = await web.login("ann"), parked.run
    await kit.client.approve(parked.request, by="bob")
    events = await read(ann, run)

    assert events == [event.model_dump(mode="json") async for event in kit.client.run(run).events()]
    for after in [*range(len(events) + 1), 10**30]:
        assert await read(ann, run, params={"after": after}) == events[after:]
    assert await read(ann, run, params={"after": 1}, headers={"Last-Event-ID": "3"}) == events[3:]


async def test_a_reader_with_all_of_a_finished_run_is_told_not_to_reconnect(kit, web, parked):
    ann, url = await web.login("ann"), f"/api/runs/{parked.run}/events"
    async with ann.stream("GET", url, headers={"Last-Event-ID": str(parked.seq)}) as response:
        assert response.status_code == 200
    await kit.client.approve(parked.request, by="bob")
    last = (await read(ann, parked.run))[-1]["seq"]

    assert (await ann.get(url, headers={"Last-Event-ID": str(last - 1)})).status_code == 200
    assert (await ann.get(url, headers={"Last-Event-ID": str(last)})).status_code == 204
    assert (await ann.get(url, params={"after": last})).status_code == 204


async def test_a_reconnect_acknowledges_and_so_does_the_route(web, parked):
    ann, url = await web.login("ann"), f"/api/runs/{parked.run}"

    async def acknowledged():
        return (await ann.get(url)).json()["positions"]["reader_acknowledged"]

    async with ann.stream("GET", f"{url}/events?after=2"):
        assert await acknowledged() == 0
    async with ann.stream("GET", f"{url}/events", headers={"Last-Event-ID": "2"}):
        assert await acknowledged() == 2
    for seq, expected in [(1, 2), (10**30, parked.seq)]:
        await ann.post(f"{url}/acknowledge", json={"seq": seq})
        assert await acknowledged() == expected


@on_postgresql
async def test_an_idle_reader_gets_keep_alives_and_causes_no_query(
    kit, web, parked, signoff_database_url, monkeypatch
):
    monkeypatch.setattr(stream, "KEEP_ALIVE_SECONDS", 0.25)
    ann = await web.login("ann")

    def last_queries():
        with psycopg.connect(signoff_database_url) as connection:
            return connection.execute(
                "SELECT pid, query_start, query FROM pg_stat_activity WHERE backend_type = "
                "'client backend' AND datname = current_database() AND pid != pg_backend_pid() "
                "ORDER BY pid"
            ).fetchall()

    async def keep_alives(count):
        for _ in range(count):
            assert [await anext(lines), await anext(lines)] == [": keep-alive", ""]

    await kit.stop_worker()
    async with ann.stream("GET", f"/api/runs/{parked.run}/events?after={parked.seq}") as response:
        lines = response.aiter_lines()

        async def settled():
            before = last_queries()
            await keep_alives(2)
            return before == last_queries() and before

        quiet = await until(settled)
        await keep_alives(12)
        assert last_queries() == quiet

        await kit.client.run(parked.run).status()
        assert last_queries() != quiet


@on_postgresql
async def test_a_stream_outlasts_a_store_outage(kit, web, parked, postgres):
    ann = await web.login("ann")
    async with ann.stream("GET", f"/api/runs/{parked.run}/events") as response:
        events = events_in(response)
        seen = [await anext(events) for _ in range(parked.seq)]
        await asyncio.to_thread(postgres.crash)
        try:
            for path in ("/readyz", "/api/me"):
                assert failure(down := await ann.get(path)) == (503, "store_unavailable")
                assert str(postgres.port) not in down.text
            assert (await ann.get("/healthz")).is_success
        finally:
            await asyncio.to_thread(postgres.start)
        await kit.client.approve(parked.request, by="bob")
        seen += [event async for event in events]

    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["status"] == "completed"
    assert (await ann.get("/readyz")).is_success


async def test_revoking_a_token_ends_its_open_stream(kit, web, parked, monkeypatch):
    monkeypatch.setattr(stream, "TOKEN_CHECK_SECONDS", 0)
    ann = await web.login("ann")
    async with ann.stream("GET", f"/api/runs/{parked.run}/events?after={parked.seq}") as response:
        await web.store.transact(tokens.revoke, "ann")
        await kit.client.approve(parked.request, by="bob")
        assert [event async for event in events_in(response)] == []


async def test_a_reader_that_leaves_leaves_nothing_behind(web, parked):
    ann = await web.login("ann")
    async with ann.stream("GET", f"/api/runs/{parked.run}/events"):
        await until(lambda: parked.run in web.store.changes._readers)
    await until(lambda: not web.store.changes._readers)


async def test_a_reader_that_stalls_holds_up_neither_the_run_nor_other_readers(kit, web):
    more_than_sockets_buffer = ["字" * 100_000] * 10
    kit.script({"sse": [*map(chunk, more_than_sockets_buffer), chunk("", "stop")]})
    await kit.host(Agent("a", "Talk."))
    ann = await web.login("ann")
    run = await start(ann)
    async with ann.stream("GET", f"/api/runs/{run}/events") as stalled:
        events = await read(ann, run)
        assert events[-1]["output"] == "".join(more_than_sockets_buffer)
        assert [event async for event in events_in(stalled)] == events
