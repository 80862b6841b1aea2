"""Workers that host different things on one task queue.

Beside a worker that is started `behind`, the other gets every step first, and must send it on.
"""

from collections import Counter
from dataclasses import replace

import pytest
from temporalio.worker import Worker

from signoff import Agent, Approval, RunFailed, ToolContext, tool
from signoff.middleware import Middleware
from signoff.store.db.tables import WorkerRow
from signoff.store.people import workers
from signoff.testing import call
from tests.support import events_of, last_result, on_both_stores, statuses, until
from tests.support.statements import statements

OTHER_TEAM = Agent("hr", "")


@pytest.fixture
def done():
    return []


@pytest.fixture
def pay(done):
    def signers(amount: int):
        return ["bob"]

    def take_back(ctx: ToolContext, amount: int) -> str:
        done.append((ctx.deps, "undo", amount))
        return "taken back"

    @tool(approval=Approval(approvers=signers), undo=take_back)
    def pay(ctx: ToolContext, amount: int) -> str:
        done.append((ctx.deps, "pay", amount))
        return "paid"

    return pay


@pytest.fixture
def behind(kit, host, monkeypatch):
    """Starts a worker that gets only the steps which others send it."""

    async def start(*agents, **options):
        with monkeypatch.context() as patch:
            patch.setattr("temporalio.worker.Worker", off_the_shared_queue)
            return await host(*agents, deps="right", **options)

    def off_the_shared_queue(client, task_queue, **options):
        queue = f"{task_queue}.unused" if task_queue == kit.task_queue else task_queue
        return Worker(client, task_queue=queue, **options)

    return start


async def stalled(run):
    async def words():
        return (await run.status()).stalled

    return await until(words)


async def pass_ten_minutes(kit):
    earlier = WorkerRow.table.update().values(seen_at=WorkerRow.seen_at - workers.RECENT_SECONDS)
    await kit.client._store.transact(
        lambda db: db.execute(earlier.filter_by(stopped=True)).rowcount
    )


@on_both_stores
async def test_every_kind_of_step_reaches_the_team_that_has_the_agent(kit, host, behind, pay, done):
    class Hooks(Middleware):
        async def before_run(self, ctx, messages):
            done.append((ctx.deps, "before_run", messages[-1]["content"]))

        async def after_run(self, ctx, finished):
            done.append((ctx.deps, "after_run", finished.status))

    def lead(request):
        last = request["messages"][-1]["content"]
        return {"hi": call("clerk", task="Pay."), "Well?": "Soon."}.get(last, "Done.")

    clerk = Agent("clerk", "", tools=[pay], model=kit.script(call("pay", amount=1), "Paid.").model)
    desk = Agent("desk", "", tools=[clerk], model=kit.script(lead).model, middleware=[Hooks()])
    await host(OTHER_TEAM), await behind(desk)
    run = await kit.client.start("desk", "hi")
    opened = await kit.request(run)
    await run.send("Well?")
    await kit.client.approve(opened.request, by="bob", arguments={"amount": 0})

    assert (await run.result(), await statuses(run)) == ("Done.", ["ok", "ok"])
    await until(lambda: ("right", "after_run", "completed") in done)
    assert [each[1:] for each in done] == [
        *(("before_run", "hi"), ("before_run", "Well?")),
        *(("pay", 0), ("after_run", "completed")),
    ]


@pytest.mark.parametrize("lacking", ["agent", "tool", "undo"])
async def test_a_direct_call_and_its_undo_reach_the_version_that_has_them(
    kit, host, behind, pay, done, lacking
):
    tools = [replace(pay, undo=None)] if lacking == "undo" else []
    await host(OTHER_TEAM if lacking == "agent" else Agent("desk", "", tools=tools), deps="wrong")
    await behind(Agent("desk", "", tools=[pay]))
    run = await kit.client.call("desk", "pay", {"amount": 5})
    await kit.approve(run, by="bob")
    await run.result()
    undo = await kit.undo(run)
    await kit.approve(undo, by="bob")
    await undo.result()

    assert done == [("wrong" if lacking == "undo" else "right", "pay", 5), ("right", "undo", 5)]


async def test_a_call_goes_to_the_version_whose_parameters_it_has(kit, host, behind, pay):
    @tool(name="pay")
    def newer(amount: int, currency: str) -> str:
        return f"{amount} {currency}"

    await host(Agent("desk", "", tools=[pay]))
    stop = await behind(Agent("desk", "", tools=[newer]))

    async def paying(**arguments):
        return await (await kit.client.call("desk", "pay", arguments)).result()

    assert await paying(amount=5, currency="EUR") == "5 EUR"
    with pytest.raises(RunFailed, match="colour"):  # No version takes it, and it does not circle.
        await paying(amount=5, colour="red")
    await stop()
    with pytest.raises(RunFailed, match="currency"):
        await paying(amount=5, currency="EUR")


async def test_no_approved_call_is_lost_between_old_and_new_workers(kit, host, pay, done):
    """Here all of them poll the shared queue."""
    model = kit.script(lambda asked: "ok" if asked["messages"][1:] else call("pay", amount=1))
    await host(Agent("desk", "", tools=[pay], model=model.model), deps="new")
    runs = [await kit.client.start("desk", "hi") for _ in range(10)]
    requests = [await kit.request(run) for run in runs]
    await host(Agent("desk", "", model=model.model), deps="old"), await host(OTHER_TEAM)
    for opened in requests:
        await kit.client.approve(opened.request, by="bob")

    assert [await statuses(run) for run in runs] == [["ok"]] * 10
    assert Counter(done) == {("new", "pay", 1): 10}


@pytest.mark.parametrize("comes_back", [True, False])
async def test_an_approved_call_waits_ten_minutes_for_its_tool(kit, host, pay, done, comes_back):
    model = kit.script(call("pay", amount=1), "ok")
    new = Agent("desk", "", tools=[replace(pay, approval=True)], model=model.model)
    stop = await host(new)
    run = await kit.client.start("desk", "hi")
    opened = await kit.request(run)
    await stop()
    await host(replace(new, tools=[])), await host(OTHER_TEAM)
    await kit.client.approve(opened.request, by="bob")

    async def says_what_it_needs():
        status = await run.status()
        return status.needs_worker and "with tool 'pay' of agent 'desk'" in status.stalled

    await until(says_what_it_needs)
    await (host(new) if comes_back else pass_ten_minutes(kit))
    assert await run.result() == "ok"
    assert (len(done), (await run.status()).stalled) == (comes_back, None)
    assert comes_back or last_result(model)["kind"] == "unknown_tool"


async def test_a_new_run_waits_for_its_team_until_it_is_cancelled_or_time_is_up(kit, host, pay):
    desk = Agent("desk", "", tools=[pay], model=kit.script("ok").model)
    await (await host(desk))()
    await host(OTHER_TEAM)
    runs = [await kit.client.start("desk", "hi") for _ in range(2)]
    runs.append(await kit.client.call("desk", "pay", {"amount": 1}))

    for run in runs:
        assert "needs a worker with agent 'desk'" in await stalled(run)
    for run in runs[1:]:
        await run.cancel()
        assert (await events_of(run))[-1].status == "cancelled"
    await pass_ten_minutes(kit)
    assert (await events_of(runs[0]))[-1].error.code == "unknown_agent"


async def test_a_worker_that_has_the_code_does_not_ask_who_else_has(kit, host, pay):
    clerk = Agent("clerk", "", tools=[pay], model=kit.script(call("pay", amount=1), "Paid.").model)
    model = kit.script(call("clerk", task="Pay."), "ok").model
    await host(Agent("desk", "", tools=[clerk], model=model))
    with statements() as asked:
        run = await kit.client.start("desk", "hi")
        await kit.approve(run, by="bob")
        await run.result()

    assert any("FROM signoff_calls" in text for text, _ in asked)
    assert not any("signoff_workers.agents" in text for text, _ in asked)
