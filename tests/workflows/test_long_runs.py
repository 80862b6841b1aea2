"""History stays small, and the workflow continues as new without losing anything."""

import asyncio
from itertools import cycle

import pytest

from signoff import Agent, Approval, tool
from signoff.store.db.rows import Row
from signoff.store.db.tables import CallRow, RequestRow
from signoff.testing import call
from tests.support import at_length, next_event, statuses, until
from tests.support.bank import Bank, refund


@tool(read_only=True)
async def fetch() -> str:
    return "x" * 2000


def fetches(count):
    def line(request):
        done = sum(message["role"] == "tool" for message in request["messages"])
        return call("fetch") if done < count(request) else "ok"

    return line


async def executions(temporal, run, at_least):
    found = await temporal.count_workflows(f"WorkflowId = '{run.id}'")
    return found.count >= at_least


@pytest.mark.parametrize("turns", [3, *at_length(10)])
async def test_history_grows_in_step_with_the_run(kit, temporal, turns):
    kit.script(fetches(lambda request: int(request["messages"][0]["content"])))
    agent, sizes = Agent("a", "", tools=[fetch], max_iterations=200), []
    for count in (turns, 10 * turns):
        run = await kit.start(agent, str(count))
        handle = temporal.get_workflow_handle(run.id)
        await handle.result()
        events = (await handle.fetch_history()).events
        assert not events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        sizes.append(sum(event.ByteSize() for event in events))

    assert sizes[1] <= 11 * sizes[0]


async def test_continuing_as_new_loses_no_request_and_no_signal(kit, temporal, limits):
    limits(history_events=40)
    bank = Bank()
    cashier = bank.agent(approval=Approval(timeout=600))
    parent = kit.script([call("desk", task="a"), call("clerk", task="b")], "ok")
    kit.script(refund(680), "Refunded.", agent="desk")
    clerk = kit.script(fetches(lambda request: 8), agent="clerk")
    boss = Agent("boss", "", tools=[cashier, Agent("clerk", "", tools=[fetch])])
    run = await kit.start(boss, "hi")
    opened = await kit.request(run)

    handle, sent = temporal.get_workflow_handle(run.id), []

    async def refused():
        return [e["request"] for e in await run.audit() if e["type"] == "signal_refused"]

    async def caught_up():
        return await refused() == sent

    # No fixed number: the slower the worker, the more signals each of its steps takes at once.
    while len(sent) < 30 or not await executions(temporal, run, 4):
        await until(caught_up)
        for _ in range(10):
            sent.append(f"none:{len(sent)}")
            await handle.signal("deny", {"request": sent[-1], "by": "lisi"})
    await handle.signal("approve", {"request": opened.request, "by": "lisi"})

    assert (await run.result(), bank.paid) == ("ok", [680])
    assert await refused() == sent
    assert (len(parent.requests), len(clerk.requests)) == (2, 9)


async def test_a_turn_wider_than_the_history_limit_still_ends(kit, limits):
    limits(history_events=40, events_a_call=0, calls_in_flight=5)
    kit.script(call("fetch"), [call("fetch")] * 20, "ok")
    run = await kit.start(Agent("a", "", tools=[fetch]), "hi")

    assert await statuses(run) == ["ok"] * 21


async def test_a_request_costs_the_same_however_many_wait_beside_it(kit, monkeypatch, limits):
    limits(history_events=40)  # As 1,000 calls are to the real one.
    read, of = [], Row.of.__func__
    monkeypatch.setattr(Row, "of", classmethod(lambda *row: read.append(row[0]) or of(*row)))
    # Its senders would read a request for as long as the worker takes.
    limits(verdict_seconds=0)
    pay = tool(lambda: "paid", name="pay", approval=True)
    kit.script(lambda request: [call("pay")] * int(request["messages"][0]["content"]))

    async def rows_read_for_each(count):
        read.clear()
        run = await kit.start(Agent("a", "", tools=[pay], max_iterations=1), str(count))
        asked, seq = [await kit.request(run) for _ in range(count)], 0
        for opened, decide in zip(asked, cycle([kit.client.deny, kit.client.approve])):
            await decide(opened.request, by="lisi")
            seq = (await next_event(run, "tool_finished", seq)).seq
        assert await statuses(run) == ["denied", "ok"] * (count // 2)
        return {kind: read.count(kind) / count for kind in (CallRow, RequestRow)}

    few, many = await rows_read_for_each(6), await rows_read_for_each(30)
    assert all(many[kind] < 1.3 * few[kind] for kind in few), (few, many)


async def test_a_cancel_that_races_with_a_decision_leaves_a_quiet_log(kit, caplog):
    async def guard(ctx) -> None:
        if ctx.approved_by:
            checking.set()
            await asyncio.Event().wait()

    checking, pay = asyncio.Event(), tool(lambda: "paid", name="pay", approval=True, guard=guard)
    kit.script(call("pay"), "It is waiting.")
    run = await kit.start(Agent("a", "", tools=[pay]), "hi")
    asked = await kit.request(run)
    await run.send("Well?")
    await next_event(run, "message", asked.seq)
    await kit.client.approve(asked.request, by="lisi")
    await checking.wait()
    await run.cancel()
    await statuses(run)

    assert "never retrieved" not in caplog.text
