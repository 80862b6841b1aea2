"""One store for several companies, none of which can tell that the others are there."""

import secrets

import pytest

from signoff import Agent, Approval, Group, Person, SignoffError, ToolContext, connect, tool
from signoff.core.policy import Policy
from signoff.define import inputs
from signoff.events import Need
from signoff.store import Store
from signoff.store.calls import calls, requests
from signoff.store.people import tokens
from signoff.store.runs import runs
from signoff.temporal.services import Services
from signoff.testing import call
from tests.support import events_of, next_event, on_both_stores, until
from tests.support.statements import statements


@tool(approval=Approval(approvers=Group("finance")))
def pay(ctx: ToolContext) -> str:
    return f"paid for {ctx.tenant}"


AGENT = Agent("a", "", tools=[pay])


@pytest.fixture
async def acme(kit, temporal, signoff_database_url):
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    async with connect(temporal, tenant="acme", **where) as client:
        yield client


async def code_of(failing):
    with pytest.raises(SignoffError) as error:
        await failing
    return error.value.code


@pytest.mark.parametrize("other", ["globex", None])
async def test_a_scoped_client_cannot_see_or_touch_another_tenants_run(kit, acme, other):
    kit.script(call("pay"), "Done.")
    await acme.set_person("fay", groups=["finance"])
    run = await kit.start(AGENT, "hi", user="ann", session="s", tenant=other)
    opened, handle = await kit.request(run), acme.run(run.id)

    for failing in [
        *(handle.status(), handle.result(), handle.audit(), handle.cancel(), handle.files()),
        *(handle.acknowledge(1), anext(handle.events()), acme.continue_run(run.id)),
        *(acme.runs(before=run.id), acme.undo(run.id, by="fay")),
    ]:
        assert await code_of(failing) == "unknown_run"
    for decide in (acme.approve, acme.deny):
        assert await code_of(decide(opened.request, by="fay")) == "unknown_request"
    assert await code_of(acme.complete(opened.key, "Paid.", by="fay")) == "unknown_call"
    assert await code_of(acme.start("a", "hi", id=run.id, user="ann")) == "run_exists"
    assert await code_of(acme.start("a", "hi", tenant="globex")) == "not_allowed"
    assert await acme.pending(by=Person("fay", tenant=other, approver=True)) == []
    for listed in (acme.runs(), acme.pending(), acme.messages("s"), acme.erase("ann")):
        assert await listed == []

    # The operator sees it, and `by` is looked up in the run's tenant.
    assert await code_of(kit.client.approve(opened.request, by="fay")) == "not_allowed"
    await kit.client.set_person("fay", tenant=other, groups=["finance"])
    assert [person.tenant for person in await acme.people()] == ["acme"]
    await kit.client.approve(opened.request, by="fay")
    assert (await events_of(run, "tool_finished"))[0].result == f"paid for {other}"


async def test_a_run_started_straight_in_temporal_takes_its_tenant(kit, acme, temporal):
    await kit.host(AGENT)
    given = {"agent": "a", "call": {"tool": "pay"}, "tenant": "acme"}
    id = f"raw-{secrets.token_hex(4)}"
    await temporal.start_workflow("AgentWorkflow", given, id=id, task_queue=kit.task_queue)

    assert (await next_event(acme.run(id), "request_opened")).tenant == "acme"


@on_both_stores
async def test_erasing_and_revoking_stop_at_the_tenant(kit, acme):
    model = kit.script(lambda request: "Done.")
    store, started = kit.client._store, {}
    for tenant in ("acme", "globex", None):
        started[tenant] = await kit.start(
            AGENT, f"I am in {tenant}", user="ann", session="s", tenant=tenant
        )
        await started[tenant].result()
        await kit.client.set_person("ann", tenant=tenant, email="ann@example.com")
        await store.transact(tokens.create, "ann", False, tenant=tenant or "")
    assert "acme" not in str(model.requests[1:])

    assert await acme.erase("ann") == [started["acme"].id]
    assert [row.tenant for row in await store.transact(tokens.revoke, "ann")] == [""]
    assert await kit.client.erase("ann") == [started[None].id]
    assert [person.tenant for person in await kit.client.people()] == ["globex"]
    assert [row.tenant for row in await store.read(tokens.valid)] == ["globex"]
    assert len(await kit.client.messages("s", tenant="globex")) == 2


def fill(db, count):
    """One run with many requests for others: to a name, to a group, and in another tenant."""
    for tenant, policy in [
        ("acme", Policy(["someone else"])),
        ("acme", Policy([], needs=[Need(groups=["legal"])])),
        ("globex", Policy([], needs=[Need(groups=["finance"])])),
    ]:
        new = inputs.parse({"agent": "a", "input": "hi", "tenant": tenant})
        tx = runs.RunTx(db.connection, runs.create(db, secrets.token_hex(4), "n", new).id)
        for position in range(count):
            made = calls.find(tx, calls.propose_direct(tx, position, "pay", "{}").key)
            requests.open(tx, made, requests.NewRequest("approval", {}, "Pay", None, policy), False)
        tx.save()


@on_both_stores
async def test_an_empty_inbox_is_one_indexed_query_and_no_rpc(acme, signoff_database_url):
    await acme.set_person("fay", groups=["finance"])
    await acme._store.transact(fill, 40)
    async with Store.open(signoff_database_url) as store:
        no_temporal = type(acme)(Services(None, store, "", "", None, tenant="acme"))
        with statements() as asked:
            assert await no_temporal.pending(by="fay") == []
        [(statement, parameters)] = asked

        def plan(db):
            if db.connection.dialect.name == "sqlite":
                return db.connection.exec_driver_sql(
                    f"EXPLAIN QUERY PLAN {statement}", parameters
                ).all()
            db.connection.exec_driver_sql("SET LOCAL enable_seqscan = off")  # The tables are tiny.
            return db.connection.exec_driver_sql(f"EXPLAIN {statement}", parameters).all()

        steps = str(await store.read(plan))
    assert "signoff_inboxes_by_reader" in steps
    assert "SCAN signoff" not in steps
    assert "Seq Scan" not in steps


async def test_a_full_inbox_asks_temporal_once_and_still_loses_a_terminated_run(
    kit, acme, temporal, monkeypatch
):
    await kit.host(AGENT)
    await acme.set_person("fay", groups=["finance"])
    odd = f'{secrets.token_hex(4)}\\") OR WorkflowId != ("'  # It must stay text in the query.
    started = [await acme.call("a", "pay", id=id) for id in [None] * 5 + [odd]]
    for run in started:
        await next_event(run, "request_opened")
    described, describe = [], Services.describe
    monkeypatch.setattr(Services, "describe", lambda *a: described.append(a[1]) or describe(*a))

    async def listed_without_asking_about_each(count):
        described.clear()
        return len(await acme.pending(by="fay")) == count and set(described) <= {odd}

    await until(lambda: listed_without_asking_about_each(6))
    await temporal.get_workflow_handle(started[0].id).terminate()
    await until(lambda: listed_without_asking_about_each(5))
    assert (await started[0].status()).error.code == "terminated"
