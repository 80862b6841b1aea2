"""SIGNOFF_ENCRYPTION_KEY: what Temporal holds, and what a missing or wrong key does."""

import asyncio
import base64
import json
import sys
import threading
from dataclasses import replace

import pytest
import temporalio.client
import temporalio.worker
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.contrib.pydantic import pydantic_data_converter

from signoff import (
    Agent,
    Approval,
    Blocked,
    Pending,
    RequestRefused,
    RunFailed,
    SignoffError,
    SignoffPlugin,
    ToolError,
    Worker,
    ask_user,
    connect,
    data_converter,
    settings,
    tool,
)
from signoff.hosting.replay import replay_export, replay_run
from signoff.middleware import Middleware
from signoff.store.people import workers
from signoff.temporal import embedded, encryption, labels
from signoff.testing import Kit, ScriptedModel, call
from tests.mcp.stdio import client_of, said, wrapping
from tests.support import at_length, events_of, next_event, statuses, until
from tests.support.flows import Named
from tests.support.keys import KEY, NEW, OLD, WRONG, OwnCodec, id_of
from tests.support.processes import REPO
from tests.support.webhooks import receiving


@pytest.fixture
def keys(monkeypatch):
    """Sets the keys of the workers and clients that are made from now on."""
    return lambda *keys: monkeypatch.setenv(KEY, ",".join(filter(None, keys)))


@pytest.fixture
def client(kit, keys, temporal, signoff_database_url):
    """Opens a client with these keys."""

    async def with_keys(*given):
        keys(*given)
        where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
        return await kit._stack.enter_async_context(connect(temporal, **where))

    return with_keys


@pytest.fixture
def host(kit, keys, limits):
    """Replaces the worker with one that has these keys. Its agent pays once approved."""
    limits(verdict_seconds=0)

    @tool(approval=True, retries=0)
    async def pay(amount: int) -> str:
        with_keys.paid.append(amount)
        await asyncio.sleep(0.3)  # So that it is handed over while it runs.
        return "Paid."

    async def with_keys(*given):
        keys(*given)
        await kit.host(with_keys.agent)

    with_keys.paid = []
    model = kit.script(call("pay", amount=7), "Done.").model
    with_keys.agent = Agent("a", "", tools=[pay], model=model)
    return with_keys


async def history(temporal, run):
    events = (await temporal.get_workflow_handle(run.id).fetch_history()).events
    return b"".join(each.SerializeToString() for each in events)


async def stalled(run):
    return (await run.status()).stalled


@pytest.mark.parametrize(
    "typed",
    [
        f"{NEW},{OLD}",
        f' "{NEW}", "{OLD}"\r\n',
        f"'{NEW} ， {OLD},'  # rotated in May",
        f"{NEW}\n{OLD}\n{NEW}",
        f"{NEW.rstrip('=')},{OLD.replace('+', '-').replace('/', '_')}",
        json.dumps([NEW, OLD]),
    ],
)
def test_keys_are_read_as_people_type_them(typed, keys):
    keys(typed)
    assert list(encryption.keys()) == [id_of(NEW), id_of(OLD)]
    assert NEW[:8] not in repr(data_converter())


@pytest.mark.parametrize(
    ("typed", "fault"),
    [
        (base64.b64decode(NEW).hex(), "looks like hex"),
        (f"{NEW},{OLD[:-3]}", "Key 2 of SIGNOFF_ENCRYPTION_KEY has 41 characters"),
        (NEW + OLD, "has 88 characters"),
        (",", "has 0 characters"),
    ],
)
def test_what_is_no_key_is_refused_and_not_quoted(typed, fault, keys):
    keys(typed)
    with pytest.raises(SignoffError, match=f"{fault}.*openssl rand -base64 32") as raised:
        data_converter()
    assert typed[:8] not in str(raised.value)


async def test_a_changed_payload_is_not_read(keys):
    keys(NEW)
    [payload] = await data_converter().encode([680])
    for data in (payload.data[:-1] + bytes([payload.data[-1] ^ 1]), b""):
        with pytest.raises(SignoffError, match="has been changed"):
            await data_converter().decode([Payload(metadata=payload.metadata, data=data)])


PLANTED = "input value user session summary argument edit result comment refusal question answer"
PLANTED += " error task output blocked direct flow"


def found_in(folder):
    stored = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())

    def spellings(text):
        encoded = (base64.b64encode(b" " * shift + text)[4:-4] for shift in range(3))
        return [text, text.hex().encode(), *encoded]

    markers = {word: f"planted-{word}-".encode() for word in PLANTED.split()}
    return {word for word, text in markers.items() if any(s in stored for s in spellings(text))}


class Refusing(Middleware):
    async def before_run(self, ctx, *_):
        if ctx.user == "refused":
            raise Blocked("planted-blocked-")


@pytest.mark.parametrize("key", [NEW, *at_length(None)], ids=["with a key", "with none"])
async def test_no_content_is_in_temporals_database(
    key, keys, limits, monkeypatch, signoff_database_url
):
    @tool(approval=Approval(summary="planted-summary- {to}"))
    def pay(to: str) -> str:
        return "planted-result-"

    @tool
    def fail() -> str:
        raise ToolError("planted-error-")

    keys(key)
    limits(history_events=30, events_a_call=1)
    helper = Agent("helper", "", description="Helps.", tools=[fail])
    agent = Agent("a", "", tools=[pay, ask_user, helper], middleware=[Refusing()])
    server = embedded.ensure(settings.home(), durable=False)
    try:
        temporal = await temporalio.client.Client.connect(server.address)
        with receiving(monkeypatch.setenv) as hook:
            async with Kit.open(temporal, signoff_database_url) as kit:
                kit.script(call("fail"), "planted-task-", agent="helper")
                asking = call("ask_user", question="planted-question-")
                paying = call("pay", to="planted-argument-")
                kit.script(paying, asking, call("helper", task="Go."), "planted-output-")
                who = {"user": "planted-user-", "session": "planted-session-"}
                run = await kit.start(
                    agent, "planted-input-", values={"v": "planted-value-"}, **who
                )
                request = (await kit.request(run)).request
                handle = kit.client._services.temporal.get_workflow_handle(run.id)
                first = (await handle.describe()).run_id
                await handle.query("state")
                with pytest.raises(RequestRefused):
                    await kit.client.approve(request, by="li", arguments={"planted-refusal-": 1})
                edit = {"arguments": {"to": "planted-edit-"}, "comment": "planted-comment-"}
                await kit.client.approve(request, by="li", **edit)
                await kit.answer(run, "planted-answer-")
                assert await run.result() == await handle.result() == "planted-output-"
                assert (await handle.describe()).run_id != first  # It has continued as new.

                refused = await kit.start(agent, "Hi.", user="refused")
                with pytest.raises(temporalio.client.WorkflowFailureError) as failed:
                    await kit.client._services.temporal.get_workflow_handle(refused.id).result()
                assert "planted-blocked-" in failed.value.cause.message

                direct = await kit.call(agent, "pay", {"to": "planted-direct-"})
                await kit.request(direct)
                await direct.cancel()
                with pytest.raises(RunFailed):
                    await direct.result()
                await until(lambda: len(hook.events()) >= 6)

        with ScriptedModel("planted-flow-") as model:
            plugin = SignoffPlugin(Agent("payer", "", model=model.model))
            own = {"task_queue": "own", "workflows": [Named], "plugins": [plugin], "build_id": "-"}
            async with temporalio.worker.Worker(temporal, **own):
                flow = {"id": "flow", "task_queue": "own"}
                await temporal.execute_workflow(Named.run, ["child"], **flow)
                assert await temporal.get_workflow_handle("flow-child").result() == "planted-flow-"
        found = found_in(settings.home() / "temporal")  # With its write-ahead log.
    finally:
        embedded.stop(settings.home())

    assert found == (set() if key else set(PLANTED.split()))


@pytest.mark.parametrize("before", [None, OLD], ids=["no key", "the previous key"])
async def test_a_run_parked_under_something_else_finishes(before, kit, host, client, temporal):
    await host(before)
    run = await (await client(before)).start("a", "Pay.")
    request = (await kit.request(run)).request
    await host(NEW, before)
    await (await client(NEW, before)).approve(request, by="li", comment="planted")

    assert (await run.result(), host.paid) == ("Done.", [7])
    assert b"planted" not in await history(temporal, run)


@pytest.mark.parametrize("wrong", [None, *at_length(WRONG)], ids=["no key", "a wrong key"])
@pytest.mark.parametrize("parked_under", [None, NEW], ids=["a plain run", "an encrypted run"])
async def test_a_decision_waits_for_a_worker_that_can_read_it(
    parked_under, wrong, kit, host, client, caplog
):
    await host(parked_under)
    run = await (await client(parked_under)).start("a", "Pay.")
    request = (await kit.request(run)).request
    await kit.stop_worker()
    await (await client(NEW)).approve(request, by="li", comment="Fine.")
    await host(wrong)

    why = await until(lambda: stalled(kit.client.run(run.id)))
    assert id_of(NEW) in why and KEY in why and KEY in caplog.text
    assert ((await run.status()).status, host.paid) == ("waiting", [])
    await host(NEW)
    assert (await run.result(), host.paid) == ("Done.", [7])
    assert [(each.by, each.comment) for each in await kit.client.decisions()] == [("li", "Fine.")]
    assert not any(key[:12] in caplog.text for key in (NEW, WRONG))


async def test_a_step_that_a_worker_cannot_read_waits_and_leaves_nothing_unreadable(
    kit, host, client, temporal, monkeypatch
):
    """The step's arguments are readable, and its heartbeat is not, which the SDK takes as final."""
    monkeypatch.setattr("signoff.step.activity._FIRST_HEARTBEAT_SECONDS", 600)
    go = threading.Event()
    model = kit.script(lambda _: go.wait(60) and "Done.")
    await host(OLD)
    run = await (await client(OLD)).start("a", "Hi.")
    await until(lambda: model.requests)
    handle = temporal.get_workflow_handle(run.id)
    [step] = (await handle.describe()).raw_description.pending_activities
    newer = (await client(NEW, OLD))._services.temporal
    await newer.get_async_activity_handle(
        workflow_id=run.id, run_id=None, activity_id=step.activity_id
    ).heartbeat(3)
    await host(OLD)
    go.set()

    async def failure():
        [step] = (await handle.describe()).raw_description.pending_activities
        return id_of(NEW) in step.last_failure.message and step.last_failure

    assert not encryption.keys_in(await until(failure))
    assert KEY in await until(lambda: stalled(run))
    await host(NEW, OLD)
    assert await run.result() == "Done."


@pytest.mark.parametrize("wrong", [*at_length(None, WRONG), OLD], ids=["none", "wrong", "old"])
async def test_runs_finish_beside_a_worker_that_lacks_the_key(
    wrong, kit, keys, host, client, temporal, signoff_database_url
):
    await host(NEW, OLD)
    right = await client(NEW, OLD)
    keys(wrong)
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    async with Worker(host.agent, temporal=temporal, **where):
        runs = [await right.start("a", "planted") for _ in range(3)]
        for run in runs:
            await right.approve((await kit.request(run)).request, by="li")
        assert [await run.result() for run in runs] == ["Done."] * 3

    assert host.paid == [7] * 3
    for run in runs:
        assert [each.kind for each in await events_of(run, "request_opened")] == ["approval"]
        assert not await events_of(run, "model_retry")


async def test_a_wait_for_a_key_uses_up_none_of_a_guards_retries(host, client):
    script = ["fails", "hangs", "fails", "passes"]

    async def flaky():
        if (turn := script.pop(0)) == "hangs":
            await asyncio.Event().wait()
        if turn == "fails":
            raise ConnectionError

    @tool(guard=flaky, retries=2)
    def pay(amount: int) -> str:
        return "Paid."

    host.agent = replace(host.agent, tools=[pay])
    await host(NEW)
    run = await (await client(NEW)).start("a", "Pay.")
    await until(lambda: len(script) == 2)
    await host(WRONG)
    await until(lambda: stalled(run))
    await host(NEW)
    assert await statuses(run) == ["ok"]


async def test_a_worker_with_no_key_takes_no_step_while_another_has_one(
    kit, host, temporal, monkeypatch
):
    monkeypatch.setattr("signoff.store.people.workers.REFRESH_SECONDS", 0.1)
    await host(NEW)
    [row] = await kit.client._store.read(
        lambda db: [each.worker for each in workers.seen(db, kit.task_queue)]
    )
    await kit.stop_worker()
    await kit.client._store.transact(workers.refresh, row)  # As if it were there, but busy.
    await host(None)
    given = {"agent": "a", "input": "Pay."}
    where = {"id": kit.task_queue, "task_queue": kit.task_queue}
    handle = await temporal.start_workflow("AgentWorkflow", given, **where)

    async def refused():
        steps = (await handle.describe()).raw_description.pending_activities
        return any("workers encrypt" in step.last_failure.message for step in steps)

    await until(refused)
    await kit.client._store.transact(workers.refresh, row, stopped=True)
    await kit.approve(run := kit.client.run(handle.id))
    assert await run.result() == "Done."


async def test_a_client_that_lacks_the_key_neither_leaks_nor_stops_a_run(
    kit, keys, client, temporal, caplog
):
    @tool(approval=True)
    def wire(to: str) -> str:
        return Pending(600)

    kit.script(call("wire", to="planted"), "Done.")
    keys(NEW)
    await kit.host(Agent("a", "", tools=[wire]))
    right, wrong, none = [await client(key) for key in (NEW, WRONG, None)]
    for starter in (right, none):
        run = await starter.start("a", "planted")
        request = (await kit.request(run)).request
        for sender in (wrong, none):
            with pytest.raises(SignoffError, match=f"Nothing was sent.*{id_of(NEW)}.*{KEY}"):
                await sender.approve(request, by="li", comment="planted")
        await none.approve(request, by="li")
        await wrong.complete((await next_event(run, "tool_pending")).key, "planted", by="bank")
        assert await wrong.run(run.id).result() == "Done."
        assert b"planted" not in await history(temporal, run)

    direct = await none.call("a", "wire", {"to": "planted"})
    assert (await kit.request(direct)).arguments == {"to": "planted"}
    assert b"planted" not in await history(temporal, direct)
    assert "this process has no key" in caplog.text


async def test_a_client_with_a_wrong_key_ends_a_terminated_run_and_what_it_starts_waits(
    kit, host, client, temporal, monkeypatch
):
    with receiving(monkeypatch.setenv) as hook:
        await host(NEW)
        run = await (await client(NEW)).start("a", "planted")
        await kit.request(run)
        await until(hook.events)
        await temporal.get_workflow_handle(run.id).terminate()
        again = await (await client(WRONG)).continue_run(run.id)

        await until(lambda: [each["type"] for each in hook.events()][1:] == ["request_closed"])
        assert id_of(WRONG) in await until(lambda: stalled(again))
        await host(NEW, WRONG)
        assert await again.result() == "Done."
        assert b"planted" not in await history(temporal, again)


@pytest.mark.parametrize("wrong", ["", WRONG], ids=["no key", "a wrong key"])
async def test_a_wrap_that_lacks_the_workers_key_tells_its_client(
    wrong, site, keys, temporal, signoff_database_url
):
    keys(NEW)
    command = wrapping([sys.executable, REPO / "tests/support/mcp_server.py", site.folder])
    where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
    async with (
        Worker(Agent("a", ""), temporal=temporal, **where),
        client_of(site, command, **{KEY: wrong}) as mcp,
    ):
        answer = await said(mcp, "pay", amount=5)
    assert "Nothing was started" in answer and id_of(NEW) in answer and KEY in answer
    assert not await site.client.runs()


async def test_a_gateway_with_no_key_refuses_a_comment(kit, web, host, client, caplog):
    await host(NEW)
    run = await (await client(NEW)).start("a", "Pay.")
    request = (await kit.request(run)).request
    lisi = await web.login("lisi", approver=True)
    refused = await lisi.post(f"/api/requests/{request}/approve", json={"comment": "Fine."})
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "key_needed")
    assert id_of(NEW) in caplog.text


async def test_a_plain_signal_decides(kit, host, client, temporal):
    await host(NEW)
    run = await (await client(NEW)).start("a", "Pay.")
    body = {"request": (await kit.request(run)).request, "by": "li"}
    await temporal.get_workflow_handle(run.id).signal("approve", body)
    assert (await run.result(), host.paid) == ("Done.", [7])


async def test_replay_reads_an_encrypted_history_or_says_that_it_cannot(
    kit, host, client, temporal
):
    await host(NEW)
    run = await (right := await client(NEW)).start("a", "Pay.")
    await kit.approve(run)
    await run.result()
    await kit.stop_worker()
    exported = (await temporal.get_workflow_handle(run.id).fetch_history()).to_json()
    assert await replay_run(right._services, run.id) == await replay_export(exported)

    for key in (None, WRONG):
        lacking = await client(key)
        for replaying in (replay_run(lacking._services, run.id), replay_export(exported)):
            with pytest.raises(SignoffError, match=f"takes key {id_of(NEW)}"):
                await replaying


async def test_a_users_own_codec_stays_inside_and_the_labels_still_fit(
    keys, signoff_temporal_address, signoff_database_url
):
    @tool(approval=Approval(summary="{note}"))
    def pay(note: str) -> str:
        return "Paid."

    own = replace(pydantic_data_converter, payload_codec=OwnCodec())
    temporal = await temporalio.client.Client.connect(signoff_temporal_address, data_converter=own)
    agent, long = Agent("a", "", tools=[pay]), "planted" + '"' * 3000
    async with Kit.open(temporal, signoff_database_url) as kit:
        kit.script([call("pay", note=f"{long}{n}") for n in range(10)], "Done.")
        earlier = await kit.start(agent, "Pay.")
        await kit.request(earlier)
        keys(NEW)
        await kit.host(agent)
        async with connect(**kit._where) as client:
            run = await client.start(agent, long)
            await until(lambda: has_pending(client, 20))
            handle = client._services.temporal.get_workflow_handle(run.id)
            assert '"""' in await (await handle.describe()).static_summary()
            details = await handle.query("__temporal_workflow_metadata", result_type=RawValue)
            [sent] = await client._services.temporal.data_converter.encode([details])
            assert sent.ByteSize() <= 20_000
            for each in await client.pending():
                await client.approve(each.request, by="li")
            assert await earlier.result() == await run.result() == await handle.result()

    [label] = await data_converter(own).encode([labels.fit(long)])
    assert label.ByteSize() <= 400
    assert b"planted" not in await history(temporal, run)
    assert temporal.data_converter is own


async def test_the_command_line_follows_and_completes_a_run_under_a_users_own_codec(
    site, signoff_temporal_address, signoff_database_url
):
    @tool
    def wire() -> str:
        return Pending(600)

    own = replace(pydantic_data_converter, payload_codec=OwnCodec())
    temporal = await temporalio.client.Client.connect(signoff_temporal_address, data_converter=own)
    where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
    agent = Agent("a", "", tools=[wire])
    async with Worker(agent, temporal=temporal, **where), connect(temporal, **where) as client:
        run = await client.call("a", "wire")
        key = (await next_event(run, "tool_pending")).key
        for command in (["runs"], ["complete", key, "Sent.", "--by=bank"], ["watch", run.id]):
            assert await asyncio.to_thread(site.spawn(*command).wait) == 0
        assert await run.result() == "Sent."


async def has_pending(client, count):
    return len(await client.pending()) == count
