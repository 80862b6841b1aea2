"""Groups, several signatures, edits, reminders and escalation, on a real server."""

import asyncio
import json
import subprocess

import pytest

from signoff import REQUESTER, Agent, AllOf, Approval, Escalate, Group, Person, tool
from signoff.temporal import embedded
from signoff.testing import call, call_tool
from tests.gate.test_decisions import refusals, refused
from tests.support import events_of, last_result, next_event, on_both_stores, statuses, until
from tests.support.bank import Bank, refund
from tests.support.gateways import failure

BOTH = AllOf(Group("finance"), Group("cfo"))
STAFF = {"fay": "finance", "finn": "finance", "cleo": "cfo", "dora": "directors", "ann": "cfo"}


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
async def client(kit, limits):
    limits(verdict_seconds=60)  # However slow the worker.
    for name, group in STAFF.items():
        await kit.client.set_person(name, groups=[group])
    return kit.client


@pytest.fixture
def park(kit, bank, client):
    async def park(amount=20_000, once=None, **policy):
        agent = bank.agent(approval=Approval(**policy), once=once)
        await kit.host(agent)
        run = await client.call(agent, "refund", {"amount": amount}, user="ann")
        return run, await kit.request(run)

    return park


async def inbox(client, name):
    return [opened.request for opened in await client.pending(by=name)]


def by_size(amount):
    return BOTH if amount > 10_000 else Group("finance")


@on_both_stores
async def test_one_request_collects_each_signature_under_its_own_name(park, client, bank):
    run, opened = await park(approvers=BOTH)
    request = opened.request
    assert [await inbox(client, name) for name in STAFF] == [[request]] * 3 + [[], []]
    for outsider in ("dora", "ann", "nobody"):
        assert (await refused(client.approve(request, by=outsider))).code == "not_allowed"

    assert await client.approve(request, by="fay", comment="Checked.") == "accepted"
    assert (await refused(client.approve(request, by="fay"))).code == "already_signed"
    assert await client.approve(request, by="finn") == "accepted"
    [standing] = (await run.status()).requests
    assert (standing.signers, standing.missing, bank.paid) == (["fay", "finn"], 1, [])
    assert (await inbox(client, "fay"), await inbox(client, "cleo")) == ([], [request])

    await client.approve(request, by="cleo")
    await run.result()
    audit = [entry for entry in await run.audit() if entry["type"] != "signal_refused"]
    assert [(e["type"], e.get("by"), e.get("comment"), e["signers"]) for e in audit[1:-2]] == [
        ("request_opened", None, None, []),
        ("request_signed", "fay", "Checked.", ["fay"]),
        ("request_signed", "finn", None, ["fay", "finn"]),
        ("request_closed", "cleo", None, ["fay", "finn", "cleo"]),
        ("tool_started", None, None, ["fay", "finn", "cleo"]),
    ]
    assert (bank.paid, await inbox(client, "cleo")) == ([20_000], [])


async def test_a_call_that_needed_no_approval_says_so(kit, bank):
    kit.script(refund(5), "ok")
    run = await kit.start(bank.agent(), "hi")

    [started] = await events_of(run, "tool_started")
    assert (started.approval, started.signers) == ("not_needed", [])


async def test_signatures_sent_at_once_pay_once_and_stock_signals_count(
    park, client, bank, temporal, signoff_temporal_address
):
    run, opened = await park(approvers=Group("finance", 2))
    body = {"request": opened.request, "by": "fay"}
    handle = temporal.get_workflow_handle(run.id)
    await asyncio.gather(*(handle.signal("approve", body) for _ in range(3)))
    await until(lambda: has_refusals(run, 2))
    assert (await refusals(run), bank.paid) == (["already_signed"] * 2, [])

    signal = ["workflow", "signal", "--address", signoff_temporal_address, "-w", run.id]
    signal += ["--name", "approve", "--input", json.dumps(body | {"by": "finn"})]
    await asyncio.to_thread(subprocess.run, [embedded.binary(), *signal], check=True)
    assert (await statuses(run), bank.paid) == (["ok"], [20_000])


async def has_refusals(run, count):
    return len(await refusals(run)) >= count


async def test_one_denial_ends_it_even_from_someone_who_has_signed(park, client, bank):
    run, opened = await park(approvers=BOTH)
    await client.approve(opened.request, by="fay")
    await client.deny(opened.request, by="fay")

    assert (await refused(client.approve(opened.request, by="cleo"))).code == "request_closed"
    assert (await statuses(run), bank.paid) == (["denied"], [])


async def test_a_signer_who_has_left_is_dropped_and_a_newcomer_may_sign(park, client, bank):
    run, opened = await park(approvers=BOTH)
    await client.approve(opened.request, by="fay")
    await client.remove_person("fay")
    await client.approve(opened.request, by="cleo")

    [standing] = await client.pending()
    assert (standing.signers, bank.paid) == (["cleo"], [])
    assert [e["by"] for e in await run.audit() if e["type"] == "signature_dropped"] == ["fay"]
    await client.set_person("newt", groups=["finance"])
    assert await inbox(client, "newt") == [opened.request]
    await client.approve(opened.request, by="newt")
    assert (await events_of(run, "request_closed"))[0].signers == ["cleo", "newt"]


async def test_an_approvers_function_is_read_again_at_each_decision(park, client, bank):
    names = ["fay", "finn"]
    run, opened = await park(approvers=lambda: names or 1 / 0)
    names[:] = ["cleo"]
    assert (await refused(client.approve(opened.request, by="fay"))).code == "not_allowed"
    assert (await inbox(client, "finn"), await inbox(client, "cleo")) == ([], [opened.request])

    names.clear()
    for decide in (client.approve, client.deny):
        assert "ZeroDivisionError" in (await refused(decide(opened.request, by="cleo"))).message
    assert bank.paid == []
    names.append("newt")
    await client.approve(opened.request, by="newt")
    assert (await statuses(run), bank.paid) == (["ok"], [20_000])


async def test_the_gateway_takes_the_decision_of_someone_just_named(park, web, bank):
    names = ["fay"]
    run, opened = await park(approvers=lambda: names)
    url = f"/api/requests/{opened.request}/approve"
    newt = await web.login("newt", approver=True)
    assert failure(await newt.post(url)) == (404, "unknown_request")

    names.append("newt")
    for roles in ({}, {"approver": True, "tenant": "acme"}):
        namesake = await web.login("newt", **roles)
        assert failure(await namesake.post(url)) == (404, "unknown_request")
    assert (await newt.post(url)).json()["status"] == "accepted"
    assert (await statuses(run), bank.paid) == (["ok"], [20_000])


async def test_an_edit_voids_the_other_signatures_and_keeps_the_deadline(kit, client, bank):
    model = kit.script(refund(20_000), "ok")
    policy = Approval(approvers=by_size, timeout=3600, summary="Pay {amount}")
    run = await kit.start(bank.agent(approval=policy), "hi", user="ann")
    first = await kit.approve(run, by="fay")
    unfit = await refused(client.approve(first.request, by="cleo", arguments={"amount": 50}))
    assert (unfit.code, (await client.pending())[0].signers) == ("not_allowed", ["fay"])

    assert (
        await client.approve(first.request, by="cleo", arguments={"amount": 15_000}) == "accepted"
    )
    [second] = await client.pending()
    assert second.summary == 'Pay 15000\nEdited by cleo. Before: amount="20000"'
    assert (second.signers, bank.paid) == (["cleo"], [])
    assert (second.replaces, second.expires_at) == (first.request, first.expires_at)
    assert second.request in (await refused(client.approve(first.request, by="finn"))).message

    await client.approve(second.request, by="fay")
    assert [e.decision for e in await events_of(run, "request_closed")] == ["edited", "approved"]
    assert (bank.paid, last_result(model)["arguments"]["amount"]) == ([15_000], "15000")


async def test_an_edit_upwards_takes_the_larger_calls_signatures_and_its_name(park, client, bank):
    run, opened = await park(5000, approvers=by_size, once="refund:{amount}")
    other = await client.call("desk", "refund", {"amount": 7000})
    await next_event(other, "request_opened")
    taken = await refused(client.approve(opened.request, by="fay", arguments={"amount": 7000}))
    assert (taken.code, other.id in taken.message) == ("blocked", True)

    await client.approve(opened.request, by="fay", arguments={"amount": 90_000})
    [edited] = (await run.status()).requests
    assert (edited.waits_for, bank.paid) == ("1 more signature from group cfo", [])
    assert await statuses(await client.call("desk", "refund", {"amount": 90_000})) == ["blocked"]
    await next_event(await client.call("desk", "refund", {"amount": 5000}), "request_opened")

    await client.approve(edited.request, by="finn", arguments={"amount": 4000})
    assert (await events_of(run, "request_closed"))[-1].signers == ["finn"]
    assert bank.paid == [4000]


async def test_reminders_repeat_across_a_restart_and_end_with_the_request(kit, park, client, bank):
    run, opened = await park(approvers=BOTH, remind=0.3)
    first = await next_event(run, "request_reminded")
    await kit.host(bank.agent(approval=Approval(approvers=BOTH)))
    await client.approve(opened.request, by="fay")
    signed = await next_event(run, "request_signed")
    later = await next_event(run, "request_reminded", after=signed.seq)
    assert (first.missing, later.missing, later.request) == (2, 1, opened.request)

    await client.approve(opened.request, by="cleo")
    types = [event.type for event in await events_of(run)]
    assert types[-4:] == ["request_closed", "tool_started", "tool_finished", "run_finished"]


async def test_after_an_escalation_a_director_stands_in_for_one_signature(park, client, bank):
    _, early = await park(approvers=BOTH, escalate=Escalate(after=3600, to=Group("directors")))
    assert (await refused(client.approve(early.request, by="dora"))).code == "not_allowed"

    run, opened = await park(approvers=BOTH, escalate=Escalate(after=0.2, to=Group("directors")))
    await next_event(run, "request_escalated")
    assert await inbox(client, "dora") == [opened.request]
    await client.approve(opened.request, by="dora")
    assert (await refused(client.approve(opened.request, by="dora"))).code == "already_signed"
    await client.approve(opened.request, by="fay")
    assert (len(await events_of(run, "request_escalated")), bank.paid) == (1, [20_000])


async def test_a_change_that_makes_old_signatures_enough_approves_nothing(park, client, bank):
    policy = [BOTH]
    run, opened = await park(approvers=lambda: policy[0])
    await client.approve(opened.request, by="fay")
    policy[0] = Group("finance")
    await refused(client.approve(opened.request, by="dora"))

    [standing] = await client.pending(by="fay")
    assert (standing.waits_for, bank.paid) == ("one of its signers to approve it again", [])
    await client.approve(opened.request, by="fay")
    assert (await statuses(run), bank.paid) == (["ok"], [20_000])


async def test_reminders_alone_continue_a_run_as_new(park, client, temporal, limits):
    limits(history_events=40)
    run, opened = await park(approvers=BOTH, remind=0.1)
    await client.approve(opened.request, by="fay")
    handle = temporal.get_workflow_handle(run.id)
    first = (await handle.describe()).run_id

    async def continued():
        return (await handle.describe()).run_id != first

    await until(continued)
    await next_event(run, "request_reminded", (await run.status()).positions.store_committed)
    await client.approve(opened.request, by="cleo")
    assert (await events_of(run, "request_closed"))[0].signers == ["fay", "cleo"]


async def test_reminders_do_not_put_off_the_expiry(park, bank):
    run, _ = await park(approvers=BOTH, remind=0.4, timeout=1.5)
    assert [closed.decision for closed in await events_of(run, "request_closed")] == ["expired"]


async def test_a_rerun_takes_every_signature_and_an_answer_takes_one(kit, client):
    tries = []

    @tool(approval=Approval(approvers=BOTH))
    def wire() -> str:
        tries.append(1)
        raise ConnectionError

    kit.script(call("wire"), "ok")
    run = await kit.start(Agent("a", "", tools=[wire]), "hi", user="ann")
    await kit.approve(run, by=["fay", "cleo"])
    doubt = await kit.approve(run, by="cleo")
    assert (doubt.kind, (await client.pending())[0].missing, len(tries)) == ("outcome", 1, 1)

    await client.approve(doubt.request, by="finn")
    again = await kit.request(run)
    assert (await refused(client.answer(again.request, "Sent.", by="dora"))).code == "not_allowed"
    await client.answer(again.request, "Sent.", by="fay")
    assert (await statuses(run), len(tries)) == (["ok"], 2)


async def test_a_failed_approvers_function_does_not_open_a_doubt_to_anyone():
    @tool(approval=Approval(False, approvers=lambda: 1 / 0))
    def wire() -> str:
        raise ConnectionError

    doubt = (await call_tool(wire, {})).request
    assert (doubt.kind, doubt.approvers, bool(doubt.warning)) == ("outcome", [], True)


@pytest.mark.parametrize("approvers", [["ann"], lambda amount: [], AllOf(Group("cfo"), ["ann"])])
async def test_a_call_that_nobody_could_approve_is_blocked_with_the_reason(bank, approvers):
    [pay] = bank.agent(approval=Approval(approvers=approvers)).tools
    called = await call_tool(pay, {"amount": 1}, user="ann")

    assert (called.status, "too few people" in called.result) == ("blocked", True)


async def test_an_empty_group_waits_flagged_until_it_fills(park, client, bank, caplog):
    run, opened = await park(approvers=Group("legal"))
    assert "group legal" in opened.warning
    assert (await client.pending())[0].warning == opened.warning
    await until(lambda: opened.warning in caplog.text)

    await client.set_person("lex", groups=["legal"])
    assert (await client.pending())[0].warning is None
    await client.approve(opened.request, by="lex")
    assert await statuses(run) == ["ok"]


async def test_the_requester_signs_only_their_own_place(bank):
    [pay] = bank.agent(approval=Approval(approvers=AllOf(REQUESTER, Group("cfo")))).tools
    ann, cleo = Person("ann", groups=["cfo"]), Person("cleo", groups=["cfo"])
    for signers, status in [([ann, ann], "waiting"), ([cleo], "waiting"), ([cleo, ann], "ok")]:
        called = await call_tool(pay, {"amount": 1}, user="ann", approved_by=signers)
        assert called.status == status
