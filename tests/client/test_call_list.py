"""Every write is listed once, with what became of it, who signed it and under which rule."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import SecretStr

from signoff import (
    REQUESTER,
    Agent,
    Approval,
    Blocked,
    Pending,
    SignoffError,
    ToolContext,
    ask_user,
    tool,
)
from signoff.client import search
from signoff.testing import Kit, call
from tests.mcp.test_server import REFUND, connected
from tests.store.test_migration import restored
from tests.support import events_of, next_event, on_both_stores, until
from tests.support.bank import Bank
from tests.support.gateways import failure
from tests.support.rules import Company, limit, rule, settled
from tests.workflows.test_messages import waiting_keys

pytestmark = on_both_stores

SMALL = rule("small", "allow", when="amount < 10")
LARGE = rule("large", "ask", when="amount >= 100")


async def listed(kit, run, *fields):
    [found] = await kit.client.calls(run=run.id)
    return tuple(getattr(found, name) for name in fields or ("status", "signers", "reasons"))


async def amount_of(kit, run):
    return (await listed(kit, run, "arguments"))[0]["amount"]


def tool_named(name, **options):
    return tool(lambda: "Done.", name=name, **options)


async def test_each_way_to_run_has_its_signers_and_its_rule(kit):
    huge = rule("huge", "ask", when="amount >= 1000", groups=["finance", "cfo"])
    await (bank := Company(kit)).open(SMALL, LARGE, huge)
    allowed, unasked, one, two = [await bank.pay(n) for n in (5, 50, 100, 1000)]
    assert await listed(kit, one) == ("waiting", [], ["large"])
    await bank.approve(one, until="1h")
    await bank.approve(two, "fay", "cleo")
    standing, edited = await bank.pay(100), await bank.pay(700)
    await bank.approve(edited, "finn", arguments={"amount": 60})
    failed, undo = await bank.pay(5, "CLOSED"), await bank.undo(unasked)
    await (await kit.client.call("bank", "balance")).result()

    assert await listed(kit, allowed) == ("ok", [], ["small"])
    assert await listed(kit, unasked) == ("ok", [], [])
    assert await listed(kit, one) == await listed(kit, standing) == ("ok", ["fay"], ["large"])
    assert await listed(kit, two) == ("ok", ["fay", "cleo"], ["huge", "large"])
    [started] = await events_of(edited, "tool_started")
    assert await listed(kit, edited) == ("ok", ["finn"], started.reasons)
    assert await amount_of(kit, edited) == "60"
    assert await listed(kit, failed) == ("error", [], ["small"])
    assert await listed(kit, undo, "tool", "status") == ("undo_pay", "ok")
    assert len(await kit.client.calls()) == 8
    unsigned = await kit.client.calls(unsigned=True)
    assert [each.run for each in unsigned] == [undo.id, failed.id, unasked.id, allowed.id]
    assert {each.rules_version for each in unsigned} == {1}


async def test_each_way_not_to_run_is_listed_and_no_secret_is(kit):
    closed = set()

    def guard(amount):
        if amount in closed:
            raise Blocked("No.")

    @tool(guard=guard, once="pay:{amount}")
    def pay(amount: Decimal, pin: SecretStr = SecretStr("")):  # noqa: B008
        return "Paid."

    agent = Agent("a", "", tools=[pay, tool_named("late", approval=Approval(timeout=0.1))])
    never = rule("never", "block", when="amount == 13")
    await kit.set_rules(agent, LARGE + never + limit(5000, then="block"))

    async def paying(amount):
        return await settled(await kit.call(agent, "pay", {"amount": amount, "pin": "s3cret"}))

    closed.add(7)
    first, again, guarded, ruled, over = [await paying(n) for n in (1, 1, 7, 13, 6000)]
    denied, cancelled, overtaken = [await paying(n) for n in (101, 102, 103)]
    await kit.deny(denied)
    await cancelled.cancel()
    closed.add(103)
    await kit.approve(overtaken)
    expired, invalid = await kit.call(agent, "late"), await kit.call(agent, "pay", {"amount": "x"})
    await asyncio.gather(*map(events_of, [denied, cancelled, overtaken, expired, invalid]))
    await kit.client.pause(by="ops")
    held, dropped = await paying(2), await paying(3)
    await dropped.cancel()
    await events_of(dropped)

    assert [await listed(kit, run) for run in (again, guarded, overtaken)] == [
        ("blocked", [], [])
    ] * 3
    assert await listed(kit, ruled) == ("blocked", [], ["never"])
    assert await listed(kit, over) == ("blocked", [], ["daily"])
    assert await listed(kit, denied) == ("denied", [], ["large"])
    assert await listed(kit, cancelled) == ("error", [], ["large"])
    assert await listed(kit, expired, "status", "arguments") == ("denied", {})
    assert await listed(kit, invalid, "status", "arguments") == ("error", {"amount": "x"})
    assert await listed(kit, held) == ("paused", [], [])
    amounts = [await amount_of(kit, run) for run in (again, guarded, denied, held, dropped)]
    assert amounts == ["1", "7", "101", "2", "3"]
    assert "s3cret" not in repr(await kit.client.calls())
    assert [each.run for each in await kit.client.calls(unsigned=True)] == [first.id]


async def test_a_call_that_starts_again_is_one_call_and_is_running_again(kit):
    ends = {name: [ConnectionError("Lost."), Pending(600)] for name in ("wire", "sync")}

    async def body(ctx: ToolContext, name: str):
        if isinstance(end := ends.get(name, [OSError()]).pop(0), Exception):
            raise end
        return end

    @tool(idempotent=True)
    def choose(ctx: ToolContext):
        ctx.ask("Which?")
        return Pending(600)

    tools = [tool(body, name="wire"), tool(body, name="sync", idempotent=True), choose]
    agent = Agent("a", "", tools=[*tools, tool(body, name="found", reconcile=lambda: "Paid.")])
    await kit.set_rules(agent, rule("wires", "allow", "wire"))
    wire, retried, found = [
        await kit.call(agent, n, {"name": n}) for n in ("wire", "sync", "found")
    ]
    asked, doubt = await kit.call(agent, "choose"), await kit.request(wire)
    assert await listed(kit, wire) == ("waiting", [], ["wires"])
    assert await kit.client.calls(tool="wire", status="running") == []

    await kit.client.pause(by="ops", tool="wire")
    await kit.client.approve(doubt.request, by="bob")
    await kit.paused(wire)
    await kit.client.resume(by="ops")
    await kit.answer(asked, "That.")
    for run in (wire, retried, asked):
        await next_event(run, "tool_pending")
        assert await listed(kit, run, "status", "signers") == ("running", [])
    await found.result()
    assert len(await kit.client.calls(status="running")) == 3
    await kit.complete(retried, "Done.")
    await wire.cancel()
    await events_of(wire)
    assert await listed(kit, wire) == ("unknown", [], ["wires"])
    assert await listed(kit, retried) == await listed(kit, found) == ("ok", [], [])


async def test_a_models_writes_are_listed_even_if_they_never_reach_the_gate(kit):
    clerk = Agent("clerk", "", tools=[tool_named("file")])
    tools = [tool_named("pay", approval=True), tool_named("look", read_only=True), ask_user, clerk]
    kit.script(call("file"), "Filed.", agent="clerk")
    kit.script(
        [call("look"), call("clerk", task="File it."), call("made_up")],
        call("pay"),
        call("pay"),
        lambda request: call("withdraw", key=waiting_keys(request)[-1]),
        "Done.",
    )
    run = await kit.start(Agent("boss", "", tools=tools), "Pay.")
    await kit.request(run)
    await run.send("Hurry.")
    await run.result()

    assert [(c.tool, c.status, c.path, c.arguments) for c in await kit.client.calls()] == [
        ("pay", "blocked", ["boss"], {}),
        ("pay", "withdrawn", ["boss"], {}),
        ("file", "ok", ["boss", "clerk"], {}),
    ]
    found = [await kit.client.calls(agent=name) for name in ("boss", "clerk", "cl*", "cler", "%")]
    assert [*map(len, found)] == [3, 1, 1, 0, 0]


async def test_a_call_over_mcp_is_listed(kit, web):
    await kit.host(Bank().agent())
    async with connected(web, wait=0) as client:
        await client.call_tool(*REFUND)
    [found] = await until(kit.client.calls)
    assert (found.tool, found.status, found.user) == ("refund", "waiting", "ann")


async def test_erasing_and_pruning_take_only_the_arguments_and_the_users_name(kit):
    await (bank := Company(kit)).open(approval=Approval(approvers=REQUESTER))
    await bank.approve(await bank.pay(1, user="eve"), "eve")
    await bank.approve(await bank.pay(2), "ann")
    anns, eves = await kit.client.calls()
    assert (anns.signers, anns.arguments["amount"]) == (["ann"], "2")

    await kit.client.erase("ann")
    await kit.client.prune(0)
    nameless = {"user": "(erased)", "signers": ["(erased)"], "arguments": None}
    assert await kit.client.calls() == [
        anns.model_copy(update=nameless),
        eves.model_copy(update={"arguments": None}),
    ]
    assert await kit.client.calls(unsigned=True) == await kit.client.calls(user="ann") == []


async def test_an_export_has_each_call_once_while_they_change(kit, web, monkeypatch):
    await (bank := Company(kit)).open(LARGE)
    runs = [await bank.pay(100 + n, "x" * 500) for n in range(5)]
    monkeypatch.setattr("signoff.store.db.pages.CHARACTERS", 900)
    audrey = await web.login("audrey", auditor=True)
    url, sizes = "/api/calls", []
    while url:
        sizes.append(len((page := await audrey.get(url)).json()))
        url = page.links.get("next", {}).get("url")
    assert sizes == [2, 2, 1]

    monkeypatch.setattr(search, "_RECORDS_A_PAGE", 2)
    seen = []
    async for page in search.pages(kit.client._services, search.CALLS):
        if not seen:
            for run in (runs[0], runs[4]):
                await bank.approve(run)
            await bank.pay(1)
        seen += [each.run for each in page]
    assert seen == [run.id for run in reversed(runs)]


async def test_nobody_lists_the_calls_of_a_run_that_they_may_not_read(kit, web):
    await (bank := Company(kit)).open(LARGE)
    anns, eves = await bank.pay(100), await bank.pay(1, user="eve")
    abroad = await bank.pay(1, tenant="acme")
    ann, fay = await web.login("ann"), await web.login("fay", approver=True)
    audrey = await web.login("audrey", auditor=True)

    async def seen(who, **filters):
        return [each["run"] for each in (await who.get("/api/calls", params=filters)).json()]

    assert [await seen(who) for who in (audrey, ann, fay)] == [[eves.id, anns.id], [anns.id], []]
    assert await seen(fay, run=anns.id) == [anns.id]
    assert await seen(ann, user="eve") == await seen(audrey, until="yesterday") == []
    assert await seen(audrey, unsigned=True, since="today", tool="pay") == [eves.id]
    assert eves.id not in (await ann.get("/api/calls?format=csv")).text
    for who, run in [(ann, eves), (fay, eves), (audrey, abroad)]:
        for query in (f"run={run.id}", f"run={run.id}&format=csv"):
            assert failure(await who.get(f"/api/calls?{query}")) == (404, "unknown_run")
        for key in (run.met.key, "nothing:1.1", "%00"):
            assert failure(await who.get(f"/api/calls?before={key}")) == (404, "unknown_call")
    with pytest.raises(SignoffError, match="one of: waiting, paused, running, ok"):
        await kit.client.calls(status="done")


@pytest.mark.parametrize(("release", "revision"), [("0.1.0", "0001"), ("0.2.0", "0014")])
async def test_what_a_release_stored_is_listed(
    release, revision, temporal, signoff_database_url, tmp_path
):
    restored(release, revision, signoff_database_url, tmp_path)
    async with Kit.open(temporal, signoff_database_url) as kit:
        found = await kit.client.calls()
    expected = {
        "cancelled:1.1": ("error", [], {"amount": 5}),
        "outcome:1.1": ("waiting", [], {}),
        "continued:171.1": ("waiting", [], {"amount": 4}),
        "nested:1.1-1.1": ("waiting", [], {"amount": 3}),
        "parked:2.1": ("waiting", [], {"amount": 2}),
        "finished:1.1": ("ok", ["lisi"], {"amount": 1}),
    }
    if release == "0.2.0":
        expected["undo:0.1"] = ("waiting", [], {"amount": 7})
        expected["direct:0.1"] = ("ok", ["wangwu", "lisi"], {"amount": 7})
        expected["awaiting:1.1"] = ("running", [], {})
        expected["signed:1.1"] = ("waiting", [], {"amount": 6})
    assert {each.key: (each.status, each.signers, each.arguments) for each in found} == expected
