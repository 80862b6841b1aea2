"""Calls with `fresh=True` are checked and run one at a time, so each sees what the last did."""

import asyncio

import pytest

from signoff import Agent, Approval, Pending, tool
from signoff.testing import call
from tests.support import next_event, on_both_stores, statuses, until


class Orders:
    """A refund is slow: it shows in the summary only once `proceed` is set."""

    def __init__(self, kit, when=True):
        self.kit, self.begun, self.refunded, self.proceed = kit, [], [], asyncio.Event()
        policy = Approval(when, summary=lambda: f"So far: {sum(self.refunded)}", fresh=True)

        @tool(approval=policy)
        async def refund(amount: int, how: str = ""):
            self.begun.append(amount)
            if how == "later":
                return Pending(3600)
            if how == "lost":
                raise ConnectionError
            await self.proceed.wait()
            self.refunded.append(amount)

        self.agent = Agent("desk", "", tools=[refund])

    async def start(self, amount, how="", **options):
        return await self.kit.call(self.agent, "refund", {"amount": amount, "how": how}, **options)


async def held_back(temporal, *runs, count=1):
    """Wait until so many of these runs' calls have been to the gate, and have been sent away."""

    async def enough():
        described = [await temporal.get_workflow_handle(run.id).describe() for run in runs]
        steps = [step for each in described for step in each.raw_description.pending_activities]
        return sum("goes first" in step.last_failure.message for step in steps) >= count

    await until(enough)


@on_both_stores
async def test_of_equal_refunds_approved_together_one_is_paid_and_the_rest_ask_again(kit, temporal):
    orders = Orders(kit)
    runs = [await orders.start(680) for _ in range(4)]
    asked = [await kit.request(run) for run in runs]
    await asyncio.gather(*(kit.client.approve(each.request, by="lisi") for each in asked))
    await held_back(temporal, *runs, count=3)
    orders.proceed.set()

    async def all_settled():
        return len(await kit.client.pending()) + len(orders.refunded) == 4

    await until(all_settled)
    assert [each.summary for each in await kit.client.pending()] == ["So far: 680"] * 3
    assert orders.begun == [680]


async def test_another_tenants_call_does_not_wait(kit, temporal):
    orders = Orders(kit, when=False)
    await orders.start(1)
    await until(lambda: orders.begun)
    await held_back(temporal, await orders.start(2))
    await orders.start(3, tenant="acme")
    await until(lambda: orders.begun == [1, 3])
    orders.proceed.set()
    await until(lambda: orders.begun == [1, 3, 2])


async def test_a_body_that_outlives_its_erased_run_is_still_waited_for(kit, temporal):
    orders = Orders(kit, when=False)
    first = await orders.start(1)
    await until(lambda: orders.begun)
    await kit.client.erase_run(first.id)
    second = await orders.start(2)
    await held_back(temporal, second)
    orders.proceed.set()
    assert (await statuses(second), orders.refunded) == (["ok"], [1, 2])


async def test_a_run_that_was_terminated_between_two_tries_lets_go(kit, temporal):
    def pay(amount: int):
        if amount:
            raise ConnectionError

    policy = Approval(False, fresh=True)
    agent = Agent("desk", "", tools=[tool(pay, approval=policy, idempotent=True, retries=1000)])
    first = await kit.call(agent, "pay", {"amount": 1})
    await next_event(first, "tool_started")
    await temporal.get_workflow_handle(first.id).terminate()
    assert await statuses(await kit.call(agent, "pay", {"amount": 0})) == ["ok"]


@pytest.mark.parametrize(("how", "event"), [("later", "tool_pending"), ("lost", "request_opened")])
async def test_a_call_that_waits_for_a_result_or_a_person_lets_the_next_go(kit, how, event):
    orders = Orders(kit, when=False)
    orders.proceed.set()
    await next_event(await orders.start(1, how), event)
    assert await statuses(await orders.start(2)) == ["ok"]


async def test_so_does_one_that_waits_for_its_model_to_read_a_message(kit):
    orders, reading = Orders(kit, when=lambda amount: amount > 500), asyncio.Event()
    loop = asyncio.get_running_loop()

    def slowly(request):
        asyncio.run_coroutine_threadsafe(reading.wait(), loop).result(120)
        return "Soon."

    kit.script(call("refund", amount=680), slowly, "Done.")
    orders.proceed.set()
    run = await kit.start(orders.agent, "Refund it.")
    opened = await kit.request(run)
    await run.send("Any news?")
    await kit.client.approve(opened.request, by="lisi")
    assert await statuses(await orders.start(0)) == ["ok"]
    reading.set()
    assert (await statuses(run), orders.refunded) == (["ok"], [0, 680])


@on_both_stores
async def test_an_approved_call_that_waits_for_room_holds_up_no_other(kit, limits):
    limits(calls_in_flight=1)
    begun, proceed = asyncio.Event(), asyncio.Event()

    @tool(approval=Approval(fresh=True))
    async def refund(amount: int): ...

    @tool(read_only=True)
    async def search():
        begun.set()
        await proceed.wait()

    kit.script([call("refund", amount=1), call("refund", amount=2), call("search")], "Done.")
    run = await kit.start(Agent("desk", "", tools=[refund, search]), "Refund both.")
    await begun.wait()
    for _ in range(2):
        await kit.approve(run)
    proceed.set()
    assert await statuses(run) == ["ok"] * 3
