"""Once a pause has returned, no write in its scope starts, and nothing is lost."""

import asyncio

import pytest

from signoff import Agent, Approval, SignoffError, ToolError, tool
from signoff.client.controls import Controls
from signoff.testing import call
from tests.support import events_of, on_both_stores, statuses, until
from tests.support.rules import limit, settled


@on_both_stores
async def test_calls_wait_with_their_approvals_and_reads_go_on(company):
    await company.open(limit(5000), approval=lambda amount: amount > 100)
    client, done, asked = company.client, await company.pay(1), await company.pay(200)
    await client.pause(by="ops", tool="pay", comment="Fraud?")
    await client.pause(by="ops", tool="pay")

    held = [await company.approve(asked), await company.pay(2), await company.undo(done)]
    assert [run.fate for run in held] == ["paused"] * 3
    assert await (await client.call("bank", "balance")).result() == 7
    assert {run.run for run in await client.runs() if run.paused} == {run.id for run in held}
    assert (company.paid, company.returned, await company.used()) == ([1], [], {"None": 1})

    await company.kit.stop_worker()
    assert [each.comment for each in await client.resume(by="ops", tool="pay")] == ["Fraud?"]
    await company.kit.host(company.agent)
    assert [(await settled(run)).fate for run in held] == ["ok"] * 3
    assert (sorted(company.paid), company.returned) == ([1, 2, 200], [1])


async def test_a_pause_has_its_scope_and_only_the_same_scope_lifts_it(company):
    await company.open()
    client = company.client
    with pytest.raises(SignoffError, match=r"Nothing was paused.*Did you mean 'pay'"):
        await client.pause(by="ops", tool="pya")
    with pytest.raises(SignoffError, match="a writing tool 'balance'"):
        await client.pause(by="ops", tool="balance")
    await client.pause(by="fay", tenant="a", agent="bank")
    runs = [await company.pay(1, tenant=each) for each in ("a", "b", None)]
    assert [run.fate for run in runs] == ["paused", "ok", "ok"]

    await client.pause(by="ops", tool="pay")
    assert (other := await company.pay(2, tenant="b")).fate == "paused"
    assert [len(await client.resume(by="ops", tool="pay")) for _ in range(2)] == [1, 0]
    assert ((await settled(other)).fate, (await runs[0].status()).paused) == ("ok", True)
    await runs[0].cancel()
    assert (await statuses(runs[0]), company.paid) == (["error"], [1, 1, 2])
    await client.pause(by="ops")
    assert (len(await client.resume(by="ops")), await client.pauses()) == (2, [])


@pytest.mark.parametrize("how", ["idempotent", "reconcile", "person"])
async def test_no_repeat_starts_and_none_is_used_up(kit, how):
    starts, going = [], asyncio.Event()

    def not_found():
        raise ToolError("No such payment.")

    options = {"idempotent": {"idempotent": True}, "reconcile": {"reconcile": not_found}}

    @tool(retries=1, **options.get(how, {}))
    async def pay():
        starts.append(await going.wait())
        if len(starts) == 1:
            raise ConnectionError

    run = await kit.call(Agent("bank", "", tools=[pay]), "pay")
    await until(lambda: going._waiters)
    pausing = asyncio.create_task(kit.client.pause(by="ops"))
    await until(kit.client.pauses)
    if how == "idempotent":
        assert (await pausing).under_way == (f"{run.id}:0.1",)
    going.set()
    await pausing
    if how == "person":
        await kit.approve(run)
    await kit.paused(run)
    for _ in range(3):  # As its timer does.
        await kit.client._services.recheck(run.id)
    assert len(starts) == 1

    await kit.client.resume(by="ops")
    assert (await statuses(run), len(starts)) == (["ok"], 2)
    assert len(await events_of(run, "tool_paused")) == 1


async def test_with_no_tenants_the_operator_lifts_a_pause_from_the_page(company):
    await company.open()
    await Controls(company.client._store, "").pause(by="fay", tool="pay")
    run = await company.pay(1)
    assert [each.by for each in await company.client.resume(by="ops", tool="pay")] == ["fay"]
    assert [run.fate, (await settled(run)).fate] == ["paused", "ok"]


async def test_fresh_calls_do_not_wait_for_one_that_is_paused(company):
    await company.open(approval=Approval(fresh=True))
    await company.client.pause(by="ops")
    runs = [await company.approve(await company.pay(each)) for each in (1, 2)]
    await company.client.resume(by="ops")
    assert [[run.fate, (await settled(run)).fate] for run in runs] == [["paused", "ok"]] * 2


async def test_the_user_can_take_back_a_call_that_is_paused(company, kit):
    await company.open()
    agent = Agent("desk", "Help.", tools=company.agent.tools)
    kit.script(call("pay", amount=5), call("withdraw", key="r:1.1"), "Taken back.")
    await kit.client.pause(by="ops")
    await kit.paused(run := await kit.start(agent, "Pay.", id="r"))
    await run.send("Don't.")
    assert (await run.result(), company.paid) == ("Taken back.", [])


async def test_a_run_wakes_when_resume_is_run_again_after_its_signal_was_lost(company):
    await company.open()
    await (store_only := Controls(company.client._store)).pause(by="ops")
    run = await company.pay(1)
    await store_only._lift("ops", None, None, None)
    assert await company.client.resume(by="ops") == []
    assert (await settled(run)).fate == "ok"


async def test_a_paused_tool_does_not_run_as_the_undo_of_another(kit):
    refunded = []

    @tool
    def refund(amount: int):
        refunded.append(amount)

    @tool(undo=refund)
    def charge(amount: int): ...

    agent = Agent("shop", "", tools=[charge, refund])
    await (run := await kit.call(agent, "charge", {"amount": 5})).result()
    await kit.client.pause(by="ops", tool="refund")
    assert ((undo := await settled(await kit.undo(run))).fate, refunded) == ("paused", [])
    await kit.client.resume(by="ops", tool="refund")
    assert ((await settled(undo)).fate, refunded) == ("ok", [5])
