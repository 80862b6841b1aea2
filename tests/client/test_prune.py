"""Pruning removes old runs' content, and nothing that keeps an action from happening twice."""

import asyncio

import pytest

from signoff import Agent, File, Pending, RunFailed, SignoffError, connect, tool
from signoff.define import inputs
from signoff.payloads import CANCELLED
from signoff.store import RunTx
from signoff.store.db.rows import metadata
from signoff.store.db.tables import RunRow
from signoff.store.record.search import DAY
from signoff.store.runs import runs
from signoff.testing import call
from tests.mcp.test_server import connected, problem, text
from tests.support import events_of, next_event, on_both_stores, statuses, until
from tests.support.bank import Bank, refund
from tests.support.gateways import failure, read
from tests.support.samples import PNG
from tests.web.test_ag_ui import body, post


async def code_of(refused):
    with pytest.raises(SignoffError) as error:
        await refused
    return error.value.code


def everything(db):
    return str([db.execute(table.select()).all() for table in metadata.tables.values()])


def ended(db, count, days_ago=0, **fields):
    for _ in range(count):
        new = inputs.parse({"agent": "a", "input": "hi", **fields})
        id = f"run-{len(db.all(RunRow, {}))}"
        tx = RunTx(db.connection, runs.create(db, id, "n", new).id)
        runs.finish(tx, CANCELLED)
        tx.run.finished_at -= days_ago * DAY
        tx.save()


@on_both_stores
async def test_the_content_goes_and_the_id_the_decision_and_the_name_stay(kit, web):
    bank = Bank()
    helper = bank.agent(once="order:{order}", undo=lambda: "Back.")
    delegate = call("desk", task="SECRET task")
    kit.script(lambda r: delegate if "SECRET" in str(r) else "Hello.", "SECRET end", agent="front")
    kit.script(refund(680), "SECRET report")
    front = Agent("front", "", tools=[helper])
    await kit.host(front, helper)
    who = {"user": "ann", "session": "s", "values": {"case": "SECRET"}}
    run = await kit.start(front, "SECRET", files=[File(PNG, "SECRET.png")], **who)
    opened = await kit.approve(run, by="bob", comment="Fine.")
    *_, end = await events_of(run)
    decided = await kit.client.decisions()
    assert (await kit.client.prune(1), await kit.client.prune(0)) == (0, 1)

    assert "SECRET" not in await web.store.read(everything)
    assert await kit.client.decisions(values=who["values"]) == decided != []
    status = await run.status()
    assert (status.status, status.error.code, status.usage) == ("completed", "pruned", end.usage)
    for after in (0, 3):
        assert [(e.seq, e.error.code) async for e in run.events(after)] == [(end.seq, "pruned")]
    with pytest.raises(RunFailed, match="ended as completed"):
        await (await kit.client.start(front, "SECRET", id=run.id, **who)).result()
    assert await code_of(kit.client.continue_run(run.id)) == "cannot_continue"
    for target in (run.id, opened.key):
        assert await code_of(kit.client.undo(target, by="bob")) == "cannot_undo"
    assert await code_of(kit.client.approve(opened.request, by="bob")) == "unknown_request"
    assert await statuses(await kit.call(helper, "refund", {"amount": 5})) == ["blocked"]
    assert bank.paid == [680]

    ann = await web.login("ann")
    for path in ("runs", "sessions", "views/chats/s", f"views/runs/{run.id}", f"runs/{run.id}"):
        assert "pruned" in (await ann.get(f"/api/{path}")).raise_for_status().text
    assert len(await read(ann, run.id)) == 1
    assert failure(await ann.get(f"/api/requests/{opened.request}")) == (404, "unknown_request")
    assert failure(await ann.post("/api/ag-ui/front", json=body([], threadId="s"))) == (
        410,
        "pruned",
    )

    assert await (await kit.client.start(front, "Again.", user="ann", session="s")).result()
    assert [each["content"] for each in await kit.client.messages("s")] == ["Again.", "Hello."]
    assert (await ann.get("/api/views/chats/s")).json()["title"] == "Again."
    assert (await post(ann, [], agent="front", threadId="s"))[-1]["type"] == "RUN_FINISHED"
    await kit.client.erase_run(run.id)
    assert [event.error.code async for event in run.events()] == ["erased"]


async def test_a_run_stays_while_an_open_run_reads_it_or_undoes_it(kit):
    bank = Bank()
    agent = bank.agent(undo=lambda: bank.pay("", -680))
    kit.script("Hello.", refund(680), "Done.")
    await (await kit.start(agent, "Hi.", session="s")).result()
    parked = await kit.start(agent, "Refund.", session="s")
    opened = await kit.request(parked)
    assert await kit.client.prune(0) == 0

    await kit.client.approve(opened.request, by="bob")
    await parked.result()
    undo = await kit.undo(parked)
    opened = await kit.request(undo)
    assert await kit.client.prune(0) == 1  # Only the greeting.

    await kit.client.approve(opened.request, by="bob")
    await undo.result()
    assert (bank.paid, await kit.client.prune(0)) == ([680, -680], 2)


async def test_an_unknown_call_stays_while_its_session_goes_on_and_its_name_for_good(kit):
    pay = tool(lambda: Pending(timeout=600), name="pay", once="the invoice")
    agent = Agent("a", "", tools=[pay])
    kit.script(call("pay"), "Hello.")
    old = await kit.start(agent, "Pay.", session="s")
    key = (await next_event(old, "tool_pending")).key
    await old.cancel()
    assert await statuses(old) == ["unknown"]
    await (await kit.start(agent, "Hi.", session="s")).result()
    store = kit.client._store
    await store.write(old.id, lambda tx: setattr(tx.run, "finished_at", 1))
    assert (await kit.client.prune(1), await kit.client.prune(0)) == (0, 2)

    assert await kit.client.complete(key, error="No funds.", by="bank") == "late"
    assert await statuses(await kit.call(agent, "pay")) == ["blocked"]
    await kit.client.release(key, by="bob")
    await next_event(await kit.call(agent, "pay"), "tool_pending")


async def test_a_run_stays_as_long_as_the_one_that_continues_it(kit):
    store = kit.client._store
    await store.transact(ended, 1, days_ago=9)
    new, old = inputs.parse({"agent": "a", "input": "hi"}), await store.read(runs.get, "run-0")
    await store.transact(runs.create, "next", "n", new, old)
    await store.write("next", runs.finish, CANCELLED)
    assert (await kit.client.prune(1), await kit.client.prune(0)) == (0, 2)

    await store.transact(ended, 1)
    read_before = await store.read(runs.get, "run-2")
    await kit.client.prune(0)
    assert (
        await code_of(store.transact(runs.create, "x", "n", new, read_before)) == "cannot_continue"
    )


async def test_an_mcp_call_whose_result_nobody_heard_does_not_act_again(kit, web):
    bank = Bank()
    kit.script()
    await kit.host(bank.agent())
    async with connected(web, wait=0) as client:
        run = problem(await client.call_tool("refund", {"amount": 680}))["run"]
    await kit.approve(kit.client.run(run))
    await until(lambda: kit.client.prune(0))

    async with connected(web) as client:
        assert "ended as completed" in text(await client.call_tool("refund", {"amount": 680}))
    assert bank.paid == [680]


@on_both_stores
async def test_prunes_at_once_count_each_run_once_and_keep_to_their_tenant(
    kit, temporal, signoff_database_url
):
    for fields in ({}, {"session": "s"}, {"tenant": "acme"}):
        await kit.client._store.transact(ended, 15, days_ago=31, **fields)
        await kit.client._store.transact(ended, 1, days_ago=29, **fields)
    async with (
        connect(temporal, database_url=signoff_database_url) as other,
        connect(temporal, database_url=signoff_database_url, tenant="acme") as acme,
    ):
        assert await code_of(acme.prune(30, tenant="globex")) == "not_allowed"
        assert await acme.prune(30) == 15
        assert sum(await asyncio.gather(kit.client.prune(30), other.prune(30))) == 30
    assert [run.title for run in await kit.client.runs()].count("hi") == 3
    for days in (-1, float("nan"), float("inf"), "30", None, True):
        assert await code_of(kit.client.prune(days)) == "invalid_input"
