"""A run knows its store. A worker on another one leaves it alone."""

import secrets
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from signoff import SignoffError, Worker, connect
from signoff.hosting import interceptor
from signoff.temporal.rpc import executions_of, store_of
from signoff.workflows import scheduling
from tests.support import statuses, until
from tests.support.bank import Bank, refund


@pytest.fixture
def stranger(kit, temporal, tmp_path):
    """Hosts the same agent on the same queue, on another store, until it has turned a step down."""

    @asynccontextmanager
    async def host(agent, model, run):
        where = {"temporal": temporal, "task_queue": kit.task_queue}
        where["database_url"] = f"sqlite:///{tmp_path}/other.db"

        async def turned_down():
            workflow = await temporal.get_workflow_handle(run).describe()
            failures = [a.last_failure for a in workflow.raw_description.pending_activities]
            return any(each.application_failure_info.type == "other_store" for each in failures)

        async with Worker([replace(agent, model=model.model)], **where), connect(**where) as client:
            await until(turned_down)
            yield client
            assert await client.runs() == []

    return host


def start_in_temporal(kit, temporal, id):
    given = {"agent": "desk", "input": "hi"}
    return temporal.start_workflow("AgentWorkflow", given, id=id, task_queue=kit.task_queue)


async def test_another_stores_worker_does_not_begin_a_clients_run(kit, stranger):
    bank, model = Bank(), kit.script(refund(1), "ok")
    run = await kit.client.start("desk", "hi")
    async with stranger(bank.agent(), model, run.id) as other:

        async def needs_worker():
            return (await run.status()).needs_worker

        await until(needs_worker)
        for attempt in [other.start("desk", "hi", id=run.id), other.run(run.id).result()]:
            with pytest.raises(SignoffError, match="another store"):
                await attempt
        assert (model.requests, bank.paid) == ([], [])
    await kit.host(bank.agent())

    assert (await run.result(), bank.paid) == ("ok", [1])


@pytest.mark.parametrize("began", ["in Temporal", "before runs named their store"])
async def test_an_approval_outlives_another_stores_worker(
    kit, temporal, stranger, monkeypatch, began
):
    if began != "in Temporal":
        monkeypatch.setattr(interceptor._NameTheStore, "start_activity", without_a_header)
    bank, model = Bank(), kit.script(refund(680), "ok")
    await kit.host(bank.agent())
    handle = await start_in_temporal(kit, temporal, secrets.token_hex(8))
    run = kit.client.run(handle.id)
    opened = await kit.request(run)
    await until(lambda: parked(handle))
    await kit.stop_worker()
    await handle.signal("approve", {"request": opened.request, "by": "lisi"})
    async with stranger(bank.agent(), model, run.id):
        assert bank.paid == []
    await kit.host(bank.agent())

    assert (await statuses(run), bank.paid) == (["ok"], [680])


def without_a_header(self, input):
    return self.next.start_activity(input)


async def parked(handle):
    return (await handle.query("state"))["requests"]


async def test_a_finished_id_started_again_is_not_run_anew_on_another_store(
    kit, temporal, stranger, monkeypatch
):
    """This is also how `run_agent` attaches."""
    monkeypatch.setattr(scheduling, "_HISTORY_EVENTS", 1)
    monkeypatch.setattr(scheduling, "_EVENTS_A_CALL", 0)
    bank, model = Bank(), kit.script(refund(1), refund(2), refund(3), "ok")
    await kit.host(bank.agent())
    id = secrets.token_hex(8)
    await (await start_in_temporal(kit, temporal, id)).result()
    await kit.stop_worker()

    async def all_name_their_store():
        listed = await executions_of(temporal, id)
        return len(listed) > 1 and all([await store_of(each) for each in listed])

    await until(all_name_their_store)
    again = await start_in_temporal(kit, temporal, id)
    async with stranger(bank.agent(), model, id):
        pass
    await kit.host(bank.agent())

    assert (await again.result(), bank.paid) == ("ok", [1, 2, 3])
