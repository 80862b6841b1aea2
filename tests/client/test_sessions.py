"""Conversations over several runs, continuing a failed run, and erasing a person."""

import asyncio
import secrets

import pytest
import sqlalchemy as sql
from temporalio.service import RPCError

from signoff import Agent, RunFailed, SignoffError
from signoff.store.db import engine
from signoff.store.db.rows import metadata
from tests.support import events_of, on_both_stores, until
from tests.support.bank import Bank, refund


async def code_of(operation):
    with pytest.raises(SignoffError) as error:
        await operation
    return error.value.code


@on_both_stores
async def test_a_session_carries_the_conversation_for_its_user_only(kit):
    model = kit.script("Hello Ann.", "You are Ann.")
    agent = Agent("a", "Be brief.")
    await (await kit.start(agent, "I am Ann.", session="s", user="ann")).result()
    await kit.host(agent)
    await (await kit.start(agent, "Who am I?", session="s", user="ann")).result()

    said = ["I am Ann.", "Hello Ann.", "Who am I?", "You are Ann."]
    assert [message["content"] for message in await kit.client.messages("s")] == said
    assert [message["content"] for message in model.requests[-1]["messages"][1:]] == said[:3]
    for user in ["bo", None]:
        assert (
            await code_of(kit.client.start("a", "hi", session="s", user=user))
            == "session_forbidden"
        )


@on_both_stores
async def test_a_session_takes_one_run_at_a_time(kit):
    starts = [kit.client.start("a", "hi", session="s") for _ in range(6)]
    outcomes = await asyncio.gather(*starts, return_exceptions=True)

    [run] = [outcome for outcome in outcomes if not isinstance(outcome, Exception)]
    for refusal in set(outcomes) - {run}:
        assert refusal.code == "session_busy"
        assert run.id in refusal.message
    assert (await kit.client.start("a", "hi", session="s", id=run.id)).id == run.id


@pytest.mark.parametrize("session", [None, "s"])
async def test_continue_picks_up_a_failed_run_without_repeating_a_tool(kit, session):
    bank, down = Bank(), {"status": 401, "body": {"error": {"message": "Bad key."}}}
    model = kit.script(refund(5), down)
    failed = await kit.start(bank.agent(), "hi", session=session, user="ann")
    assert await code_of(failed.result()) == "model_failed"
    model.script[1] = "ok"

    run = await kit.client.continue_run(failed.id)
    assert (await run.result(), bank.paid) == ("ok", [5])
    assert model.requests[-1]["messages"] == model.requests[-2]["messages"]
    assert (await kit.client.continue_run(failed.id)).id == run.id
    assert await code_of(kit.client.continue_run(run.id)) == "cannot_continue"


async def test_a_run_cannot_be_continued_once_its_session_has_moved_on(kit):
    model = kit.script({"status": 401, "body": {}})
    failed = await kit.start(Agent("a", ""), "hi", session="s")
    await events_of(failed)
    model.script[0] = "ok"
    await (await kit.client.start("a", "again", session="s")).result()

    assert await code_of(kit.client.continue_run(failed.id)) == "cannot_continue"


@on_both_stores
async def test_lists_are_paged(kit):
    kit.script([refund(600), refund(601)])
    agent = Bank().agent()
    runs = [await kit.start(agent, "hi", user=user) for user in ["ann", "bo", "ann"]]
    for run in runs * 2:
        await kit.request(run)

    everything = await kit.client.pending()
    first = await kit.client.pending(limit=4)
    assert first + await kit.client.pending(after=first[-1].request) == everything
    assert (len(everything), len(await kit.client.pending(user="bo"))) == (6, 2)
    assert [each.run for each in await kit.client.runs(user="ann")] == [runs[2].id, runs[0].id]
    assert [each.run for each in await kit.client.runs(before=runs[2].id, limit=1)] == [runs[1].id]


async def is_deleted(temporal, run):
    try:
        await temporal.get_workflow_handle(run.id).describe()
    except RPCError as error:
        return error.status.name == "NOT_FOUND"


@pytest.mark.parametrize("shape", ['"{}', "{}'s 50%\\"])
async def test_erase_finds_each_execution_whatever_is_in_the_id(kit, temporal, shape):
    async def are_listed(count):
        return len([each async for each in temporal.list_workflows() if each.id in ids]) == count

    id = shape.format(secrets.token_hex(4))
    ids = [id, id, f"{id} too"]
    for each in ids:  # An id that is started again has two executions, as after a continue-as-new.
        given = {"agent": "a", "input": "hi"}
        options = {"id": each, "task_queue": kit.task_queue}
        await (await temporal.start_workflow("AgentWorkflow", given, **options)).terminate()
    await kit.client.start("a", "hi", id=id)
    await until(lambda: are_listed(3))

    await kit.client.erase_run(id)
    await until(lambda: are_listed(1))


@on_both_stores
async def test_erase_removes_a_persons_content_and_keeps_the_outline(
    kit, temporal, signoff_database_url
):
    bank = Bank()
    kit.script(refund(680, order="SECRET"), refund(680), "SECRET answer", refund(681))
    options = {"user": "SECRET-ann", "session": "SECRET-s", "values": {"v": "SECRET"}}
    done = await kit.start(bank.agent(), "SECRET question", **options)
    await kit.approve(done, by="lisi", comment="SECRET comment")
    await done.result()
    parked = await kit.client.start("desk", "SECRET again", **options)
    await kit.request(parked)
    begun = [{"role": "user", "content": "Mine."}, {"role": "assistant", "content": "Yes."}]
    kept = await kit.client.start("desk", begun, user="bo")
    others = await kit.request(kept)

    assert await kit.client.erase("SECRET-ann") == [done.id, parked.id]

    database = engine.create(signoff_database_url)
    with database.connect() as connection:
        rows = [connection.execute(sql.select(t)).all() for t in metadata.sorted_tables]
    database.dispose()
    assert "SECRET" not in repr([list(map(tuple, each)) for each in rows])
    await until(lambda: is_deleted(temporal, done))
    await until(lambda: is_deleted(temporal, parked))
    outline = [(e["type"], e.get("tool"), e.get("by")) for e in await done.audit()]
    assert {("request_closed", None, "lisi"), ("tool_finished", "refund", None)} <= set(outline)
    with pytest.raises(RunFailed, match="erased"):
        await done.result()
    assert await code_of(kit.client.start("desk", "hi", id=done.id)) == "run_exists"
    assert (await kit.client.pending(), bank.paid) == ([others], [680])
