"""Workers say what they host, and the command line and the gateway list it."""

from importlib.metadata import version

from signoff import Agent, tool
from signoff.store.db.tables import WorkerRow
from signoff.store.people import agents, workers
from tests.support import on_both_stores, until
from tests.support.terminals import objects, signoff


@tool
def pay() -> str:
    return "paid"


@tool
def refund() -> str:
    return "refunded"


OLD = Agent("desk", "", tools=[pay], description="Old.")
NEW = Agent("desk", "", tools=[pay, Agent("clerk", "", tools=[refund])], description="New.")


async def hosted(kit):
    """The tools of each version that is listed, with the number of its workers."""
    [agent] = await kit.client._store.read(agents.listed, kit.task_queue)
    return [(each.tools, len(each.workers)) for each in agent.versions]


async def test_the_command_lists_every_team_and_version(kit, host, site, temporal):
    await host(OLD), await host(OLD), await host(NEW)
    stop = await host(Agent("hr", ""), task_queue="hr")
    await stop()

    hr, desk = objects((await signoff(site, "agents", "--json")).stdout)
    assert (hr["name"], hr["task_queue"], hr["live"]) == ("hr", "hr", False)
    assert (desk["name"], desk["description"], desk["live"]) == ("desk", "New.", True)
    new, old = desk["versions"]
    assert (new["tools"], old["tools"]) == (["pay", "clerk", "clerk/refund"], ["pay"])
    assert [each["identity"] for each in old["workers"]] == [temporal.identity] * 2
    assert new["workers"][0]["signoff_version"] == version("signoff")
    lines = (await signoff(site, "agents")).stdout.splitlines()
    assert "none running" in lines[1]
    assert lines[3].split()[:3] == ["desk", kit.task_queue, old["version"]]


async def test_the_gateway_shows_tools_only_to_an_auditor_and_machines_to_nobody(kit, host, web):
    await host(OLD), await host(Agent("hr", ""), task_queue="hr")

    async def listed(**roles):
        return (await (await web.login("ann", **roles)).get("/api/agents")).json()

    plain = {"name": "desk", "description": "Old.", "task_queue": kit.task_queue, "live": True}
    assert await listed() == await listed(approver=True) == [plain | {"versions": None}]
    [[only]] = [agent["versions"] for agent in await listed(auditor=True)]
    assert (only["tools"], [each["identity"] for each in only["workers"]]) == (["pay"], [None])


@on_both_stores
async def test_a_worker_is_listed_for_as_long_as_it_keeps_saying_so(kit, host, monkeypatch):
    monkeypatch.setattr(workers, "REFRESH_SECONDS", 3600)  # As if it were killed at once.
    await host(OLD)
    assert await hosted(kit) == [(["pay"], 1)]
    monkeypatch.setattr(workers, "REFRESH_SECONDS", 0.05)
    stop = await host(NEW)
    earlier = WorkerRow.table.update().values(seen_at=WorkerRow.seen_at - workers.LIVE_SECONDS)
    await kit.client._store.transact(lambda db: db.execute(earlier).rowcount)

    async def only_the_new():
        return await hosted(kit) == [(["pay", "clerk", "clerk/refund"], 1)]

    await until(only_the_new)
    await stop()
    assert (["pay", "clerk", "clerk/refund"], 1) not in await hosted(kit)
