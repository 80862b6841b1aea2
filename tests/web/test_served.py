"""A gateway serves only the agents that it is told to."""

import shutil
from dataclasses import replace
from importlib import import_module

import httpx2
import pytest

from signoff import Agent, tool
from signoff.desk import desk
from signoff.testing import call
from signoff.web import Person, create_app
from tests.hosting.conftest import host  # noqa: F401
from tests.support.gateways import failure, start
from tests.support.processes import REPO
from tests.support.samples import PNG
from tests.web.test_ag_ui import body, said


@tool(approval=True, undo=lambda amount: "Taken back.")
def pay(amount: int) -> str:
    return "Paid."


SHOP, PAYROLL = Agent("shop", ""), Agent("payroll", "", tools=[pay])
UNKNOWN = (404, "unknown_agent")


@pytest.fixture
def gateway(kit, temporal, signoff_database_url):
    def gateway(person=Person("ann"), **told):  # noqa: B008
        where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
        app = create_app(lambda _: person, temporal=temporal, **where, **told)
        return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")

    return gateway


async def listed(http):
    return [each["name"] for each in (await http.get("/api/agents")).json()]


@pytest.mark.parametrize("told", [{}, {"agents": ["shop"]}, {"expose": ["shop"]}], ids=str)
async def test_another_agent_looks_like_one_that_does_not_exist(kit, gateway, told, caplog):
    kit.script("Hello.")
    await kit.host(SHOP, PAYROLL)
    ann = gateway(**told)

    async def replies(agent):
        new = {"agent": agent, "input": "hi"}
        return [
            await ann.post("/api/runs", json=new),
            await ann.post("/api/runs", data=new, files={"files": ("a.png", PNG)}),
            await ann.post(f"/api/ag-ui/{agent}", json=body()),
            await ann.post("/api/calls", json={"agent": agent, "tool": "pay"}),
            await ann.post(f"/mcp/{agent}", json={}),
        ]

    for hidden, missing in zip(await replies("payroll"), await replies("nobody"), strict=True):
        assert hidden.status_code == 404
        assert hidden.text.replace("payroll", "nobody") == missing.text
    assert "--agent NAME, or create_app(agents=" in caplog.text
    assert await kit.client.runs() == []
    assert failure(await ann.get("/metrics")) == (403, "not_allowed")
    for http in (ann, gateway(Person("audrey", auditor=True), **told)):
        assert await listed(http) == (["shop"] if told else [])
    if told:
        assert await kit.client.run(await start(ann, agent="shop")).result() == "Hello."


async def test_a_user_cannot_steer_their_run_of_another_agent(kit, gateway):
    model = kit.script(call("pay", amount=1), "Done.")
    await kit.host(SHOP, PAYROLL)
    run = await kit.client.start("payroll", "Pay ann.", user="ann", session="s")
    await kit.request(run)
    ann, at = gateway(agents=["shop"]), f"/api/runs/{run.id}"
    in_its_session = body([said("Pay more.")]) | {"threadId": "s"}

    assert failure(await ann.post(f"{at}/messages", json={"text": "Pay more."})) == UNKNOWN
    assert failure(await ann.post("/api/ag-ui/shop", json=in_its_session)) == UNKNOWN
    assert (await ann.post(f"{at}/cancel")).is_success
    assert [event async for event in run.events()][-1].status == "cancelled"
    assert failure(await ann.post(f"{at}/continue")) == UNKNOWN
    new = {"agent": "shop", "input": "Pay more.", "session": "s"}
    assert failure(await ann.post("/api/runs", json=new)) == UNKNOWN

    chat = (await ann.get("/api/views/chats/s")).json()
    assert (chat["may_write"], chat["may_continue"], len(model.requests)) == (False, False, 1)


async def test_another_agents_calls_are_still_decided_undone_and_read(kit, gateway):
    run = await kit.call(PAYROLL, "pay", {"amount": 1}, user="ann")
    request, bob = (await kit.request(run)).request, gateway(Person("bob", approver=True))

    assert [each["request"] for each in (await bob.get("/api/requests")).json()] == [request]
    assert (await bob.post(f"/api/requests/{request}/approve")).is_success
    assert await run.result() == "Paid."
    assert (await gateway().get(f"/api/runs/{run.id}")).json()["agent"] == "payroll"
    assert (await bob.post(f"/api/runs/{run.id}/undo")).is_success


@pytest.mark.parametrize(
    ("desks", "told", "is_served"),
    [
        ([desk], {}, True),
        ([desk], {"agents": ["shop"]}, False),
        ([Agent("desk", "")], {}, False),
        ([Agent("desk", "Ours.", tools=desk.tools)], {}, False),
        ([replace(desk, tools=[*desk.tools, pay])], {}, False),
        ([Agent("desk", ""), desk], {}, False),
        ([Agent("desk", "", desk.description, desk.tools)], {}, False),
    ],
    ids=["bundled", "told another", "own", "own with its tools", "extended", "both", "lookalike"],
)
async def test_untold_it_serves_the_bundled_desk_and_no_namesake(
    host,  # noqa: F811
    kit,
    gateway,
    desks,
    told,
    is_served,
):
    for each in desks:
        await host(replace(each, model=kit.script("Hello.").model))
    ann = gateway(**told)

    started = await ann.post("/api/runs", json={"agent": "desk", "input": "hi"})
    assert (started.status_code, await listed(ann)) == ((200, ["desk"]) if is_served else (404, []))


async def test_nor_a_copy_of_the_desk(kit, gateway, tmp_path, monkeypatch):
    shutil.copytree(REPO / "signoff/desk", tmp_path / "our_desk")
    for path in (tmp_path / "our_desk").glob("*.py"):
        path.write_text(path.read_text().replace("signoff.desk", "our_desk"))
    monkeypatch.syspath_prepend(tmp_path)
    kit.script("Hello.")
    await kit.host(import_module("our_desk").desk)

    assert await listed(gateway()) == []


async def test_a_mounted_gateway_lets_no_caller_name_themselves_to_the_desk(kit, gateway):
    model = kit.script("Hello.")
    await kit.host(desk)
    run = await start(gateway(), agent="desk", values={"user_name": "the boss", "city": "Oslo"})

    await kit.client.run(run).result()
    assert "you are helping ann." in model.requests[0]["messages"][0]["content"]
    assert "the boss" not in str(model.requests)
