"""Webhooks, sent to a real endpoint on loopback."""

import hashlib
import json
import logging
import re
from dataclasses import replace

import pytest
import temporalio.worker
from temporalio.client import Client, WorkflowFailureError

from signoff import (
    Agent,
    AllOf,
    Approval,
    Escalate,
    Group,
    SignoffError,
    SignoffPlugin,
    Worker,
    tool,
)
from signoff.notify import webhook
from signoff.testing import call
from signoff.wire.retry_after import retry_after
from tests.support import events_of, next_event, until
from tests.support.notifications import announcement, park
from tests.support.postgres import free_port
from tests.support.processes import REPO
from tests.support.webhooks import SECRET, SECRET_PATH


def payer(timeout=None):
    @tool(approval=Approval(timeout=timeout))
    def pay(reason: str) -> str:
        return "paid"

    return Agent("a", "Pay.", tools=[pay])


async def start(kit, timeout=None):
    kit.script(call("pay", reason="退款"), "Done.")
    return await kit.start(payer(timeout), "hi", user="ann")


@pytest.mark.parametrize("decision", ["approved", "expired", "cancelled"])
async def test_a_request_is_announced_when_it_opens_and_when_it_closes(kit, endpoint, decision):
    run = await start(kit, timeout=0.2 if decision == "expired" else None)
    [opened] = await until(lambda: endpoint.events()[:1])
    if decision == "approved":
        await kit.client.approve(opened["request"], by="bob")
    elif decision == "cancelled":
        await run.cancel()

    events = [e.model_dump(mode="json") for e in await events_of(run) if "request" in e.type]
    await until(lambda: len(endpoint.received) == 2)
    assert endpoint.events() == events
    assert events[1]["decision"] == decision


async def test_signatures_reminders_and_escalations_are_announced_with_their_tenant(kit, endpoint):
    policy = Approval(
        approvers=AllOf(["fay"], ["cleo"]), remind=1, escalate=Escalate(0.2, ["dora"])
    )
    kit.script(call("pay"), "Done.")
    agent = Agent("a", "", tools=[tool(lambda: "paid", name="pay", approval=policy)])
    run = await kit.start(agent, "hi", tenant="acme")
    opened = await kit.approve(run, by="fay")
    await next_event(run, "request_reminded")
    await kit.client.approve(opened.request, by="dora")

    events = [e.model_dump(mode="json") for e in await events_of(run) if "request" in e.type]
    await until(lambda: len(endpoint.received) == len(events))
    assert endpoint.events() == events
    assert (len({e["type"] for e in events}), {e["tenant"] for e in events}) == (5, {"acme"})


async def test_the_documented_check_accepts_a_delivery_and_nothing_else(kit, endpoint, monkeypatch):
    page = (REPO / "docs/notifications.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], documented := {})
    verified = documented["verified"]
    await start(kit)
    [(headers, body, _)] = await until(lambda: endpoint.received)

    assert verified(SECRET, headers, body)
    assert not verified(SECRET, headers, body.replace(b"ann", b"eve"))
    assert not verified(SECRET, headers | {"webhook-id": "msg_other"}, body)
    assert not verified(f"whsec_{'A' * 32}", headers, body)
    later = int(headers["webhook-timestamp"]) + 301
    with monkeypatch.context() as patched:
        patched.setattr("time.time", lambda: later)
        assert not verified(SECRET, headers, body)


async def test_a_refused_delivery_is_repeated_under_the_same_id(kit, endpoint):
    endpoint.status = 500
    run = await start(kit)
    await kit.approve(run)
    assert await run.result() == "Done."
    await until(lambda: len({event["type"] for event in endpoint.events(500)}) == 2)

    endpoint.status = 204
    await until(lambda: len(endpoint.events()) == 2)
    sent = {(headers["webhook-id"], body) for headers, body, _ in endpoint.received}
    assert len(sent) == len(dict(sent)) == 2


async def test_more_hung_deliveries_than_slots_hold_up_no_decision(
    kit, endpoint, temporal, signoff_database_url, monkeypatch
):
    monkeypatch.setattr(webhook, "SECONDS", 1000)
    endpoint.answering.clear()
    model = kit.script([call("pay", reason=str(number)) for number in range(4)], "Done.")
    agent = replace(payer(), model=model.model)
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}

    async with Worker(agent, temporal=temporal, max_concurrent_steps=2, **where):
        run = await kit.client.start(agent, "hi")
        await until(lambda: len(endpoint.received) == 4)
        for _, body, _ in endpoint.received[:4]:
            await kit.client.approve(json.loads(body)["request"], by="bob")
        assert await run.result() == "Done."
        await until(lambda: len(endpoint.received) == 8)
        endpoint.answering.set()


async def test_a_worker_of_your_own_delivers_too(kit, endpoint, temporal, signoff_database_url):
    agent = replace(payer(), model=kit.script(call("pay", reason="Rent.")).model)
    plugins = [SignoffPlugin(agent, database_url=signoff_database_url)]
    client = Client(**temporal.config() | {"plugins": plugins})

    async with temporalio.worker.Worker(client, task_queue=kit.task_queue):
        run = await kit.client.start(agent, "hi")
        [opened] = await until(endpoint.events)
    assert opened["run"] == run.id


async def test_each_signature_is_posted_and_the_opening_stays_as_it_was(kit, endpoint):
    endpoint.status = 500
    run, request = await park(kit, approvers=Group("finance", 2))
    for name in ("fay", "finn"):
        await kit.client.approve(request, by=name)
    events = [e.model_dump(mode="json") for e in await events_of(run) if "request" in e.type]
    endpoint.status = 204

    await until(lambda: len(endpoint.events()) == 3)
    assert endpoint.events() == events
    assert [event["signers"] for event in events] == [[], ["fay"], ["fay", "finn"]]


async def test_a_receiver_that_is_gone_is_sent_nothing_more(kit, endpoint, temporal):
    endpoint.status = 410
    run = await start(kit)
    request = (await kit.request(run)).request
    with pytest.raises(WorkflowFailureError):
        await (await announcement(temporal, request, "request_opened")).result()
    await kit.client.approve(request, by="bob")
    with pytest.raises(WorkflowFailureError):
        await (await announcement(temporal, request, "request_closed")).result()
    assert len(endpoint.received) == 1


async def test_the_next_attempt_waits_as_long_as_the_receiver_asks(kit, endpoint, temporal):
    endpoint.status, endpoint.retry_after = 429, "7200"
    request = (await kit.request(await start(kit))).request
    delivery = await announcement(temporal, request, "request_opened")

    async def put_off():
        pending = (await delivery.describe()).raw_description.pending_activities
        return [each for each in pending if each.attempt == 2]

    [pending] = await until(put_off)
    next_at, last_at = pending.next_attempt_schedule_time, pending.last_attempt_complete_time
    assert next_at.ToSeconds() - last_at.ToSeconds() == pytest.approx(7200, abs=2)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 50),
        ("Thu Jan  1 00:01:00 1970", 50),
        ("soon", None),
        ("-1", 0),
        ("", None),
    ],
)
def test_retry_after_is_a_number_or_a_date(given, seconds, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 10)
    assert retry_after({"Retry-After": given}) == seconds


async def test_a_delivery_that_the_first_release_began_finishes(kit, endpoint, temporal):
    request = (await kit.request(await start(kit))).request
    [(first, body, _)] = await until(lambda: list(endpoint.received))
    given = {"request": request, "type": "request_opened"}
    await temporal.execute_workflow(
        "SignoffWebhook", given, id=f"{request}:old", task_queue=kit.task_queue
    )

    [(headers, again, _)] = await until(lambda: endpoint.received[1:])
    digest = hashlib.sha256(f"{request}:request_opened".encode()).hexdigest()
    assert headers["webhook-id"] == first["webhook-id"] == f"msg_{digest[:32]}"
    assert again == body


@pytest.mark.parametrize("problem", ["HTTP 500", "ConnectError"])
async def test_neither_the_url_nor_the_secret_reaches_history_or_logs(
    kit, endpoint, temporal, caplog, monkeypatch, problem
):
    caplog.set_level(logging.INFO)
    endpoint.status = 500
    if problem == "ConnectError":
        monkeypatch.setenv("SIGNOFF_WEBHOOK_URL", f"http://127.0.0.1:{free_port()}{SECRET_PATH}")
    run = await start(kit)
    delivery = temporal.get_workflow_handle(f"{(await kit.approve(run)).request}:request_opened")
    assert await run.result() == "Done."

    async def failed():
        described = str((await delivery.describe()).raw_description)
        return problem in described and described

    written = await until(failed) + caplog.text
    assert f"the webhook was not delivered: {problem}" in caplog.text
    for workflow in (delivery, temporal.get_workflow_handle(run.id)):
        written += str((await workflow.fetch_history()).events)
    assert SECRET_PATH not in written
    assert SECRET.removeprefix("whsec_") not in written


@pytest.mark.parametrize(
    ("url", "secret", "named"),
    [
        ("http://127.0.0.1:9", "", "SIGNOFF_WEBHOOK_SECRET"),
        ("http://127.0.0.1:9", "whsec_c2hvcnQ=", "SIGNOFF_WEBHOOK_SECRET"),
        ("http://127.0.0.1:9", "不是 base64", "SIGNOFF_WEBHOOK_SECRET"),
        ("127.0.0.1:9", SECRET, "https://"),
    ],
    ids=["no secret", "short secret", "not base64", "no scheme"],
)
async def test_a_worker_refuses_to_start_with_half_a_webhook(kit, monkeypatch, url, secret, named):
    monkeypatch.setenv("SIGNOFF_WEBHOOK_URL", url + SECRET_PATH)
    monkeypatch.setenv("SIGNOFF_WEBHOOK_SECRET", secret)
    with pytest.raises(SignoffError, match=named) as refusal:
        await start(kit)
    assert SECRET_PATH not in refusal.value.message
