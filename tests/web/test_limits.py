"""The limit on the runs that one caller starts."""

import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from signoff import Agent, tool
from signoff.store.db.tables import JoinRow, RunRow
from signoff.testing import call
from signoff.web import Person, create_app
from tests.mcp.test_server import problem
from tests.support import events_of, on_both_stores
from tests.support.gateways import failure, start
from tests.web.test_ag_ui import body

LIMITED = (429, "too_many_runs")
NEW = {"agent": "a", "input": "hi"}


@pytest.fixture
def gateway(kit, temporal, signoff_database_url):
    """Each is another gateway, with connections of its own."""

    def gateway(most, person=Person("ann")):  # noqa: B008
        where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
        app = create_app(
            lambda _: person, expose=["a"], runs_per_minute=most, temporal=temporal, **where
        )
        return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")

    return gateway


@on_both_stores
async def test_gateways_count_a_callers_runs_together(kit, gateway):
    both = [gateway(3), gateway(3)]
    replies = await asyncio.gather(*(each.post("/api/runs", json=NEW) for each in both * 6))
    refused = [reply for reply in replies if reply.is_error]
    assert [*map(failure, refused)] == [LIMITED] * 9
    runs = await kit.client.runs()
    assert len(runs) == 3
    for other in (Person("bob"), Person("ann", tenant="acme")):
        await start(gateway(3, other))

    async def age_the_first(seconds):
        earlier = {RunRow.started_at: runs[-1].started_at.timestamp() - seconds}
        first = {RunRow.id: runs[-1].run}
        await kit.client._store.transact(lambda db: db.update(RunRow, first, earlier))
        return await both[0].post("/api/runs", json=NEW)

    assert 0 < int((await age_the_first(20)).headers["Retry-After"]) <= 40
    assert (await age_the_first(60)).is_success
    assert failure(await both[1].post("/api/runs", json=NEW)) == LIMITED


@on_both_stores
async def test_the_same_start_again_is_not_refused(kit, gateway):
    same = {"json": NEW, "headers": {"Idempotency-Key": kit.task_queue}}
    replies = await asyncio.gather(*(gateway(1).post("/api/runs", **same) for _ in range(4)))
    assert len({reply.raise_for_status().json()["run"] for reply in replies}) == 1


async def test_every_door_is_limited_but_an_undo_is_not(kit, gateway):
    pay = tool(lambda: "Paid.", name="pay", undo=lambda: "Reversed.", approval=True)
    kit.script(call("pay"))
    await kit.host(Agent("a", "", tools=[pay]))
    http, direct = gateway(2), {"agent": "a", "tool": "pay"}
    paid = kit.client.run((await http.post("/api/calls", json=direct)).json()["run"])
    await kit.approve(paid, by="lisi")
    await paid.result()
    undo = await gateway(1, Person("lisi", approver=True)).post(f"/api/runs/{paid.id}/undo")
    assert undo.is_success
    await kit.request(broke := kit.client.run(await start(http)))
    await broke.cancel()
    await events_of(broke)

    assert failure(await http.post("/api/calls", json=direct)) == LIMITED
    assert failure(await http.post(f"/api/runs/{broke.id}/continue")) == LIMITED
    assert failure(await http.post("/api/ag-ui/a", json=body())) == LIMITED
    async with Client(streamable_http_client("http://127.0.0.1/mcp/a", http_client=http)) as mcp:
        assert problem(await mcp.call_tool("pay", {}))["kind"] == "too_many_runs"
    assert await kit.client._store.read(lambda db: db.all(JoinRow, {})) == []


@pytest.mark.parametrize("most", [0, -1, 1.5, "10"])
def test_a_limit_that_makes_no_sense_is_refused_at_start_up(most):
    with pytest.raises(ValueError, match="whole number"):
        create_app(runs_per_minute=most)
