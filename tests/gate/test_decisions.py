"""Approvals, denials, edits, expiry and questions."""

import asyncio
import contextlib
import itertools
import json
import random
import uuid
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from signoff import REQUESTER, Agent, Approval, Blocked, RequestRefused, ToolContext, ask_user, tool
from signoff.testing import call, call_tool
from tests.support import at_length, events_of, last_result, on_both_stores, statuses, until
from tests.support.bank import Bank, refund


@pytest.fixture
def bank():
    return Bank()


async def refused(decision):
    with pytest.raises(RequestRefused) as refusal:
        await decision
    return refusal.value


async def refusals(run):
    return [entry["code"] for entry in await run.audit() if entry["type"] == "signal_refused"]


@on_both_stores
async def test_the_approver_sees_the_validated_arguments_that_then_run(kit, bank, limits):
    limits(verdict_seconds=60)  # However slow the worker.
    model = kit.script(refund("680.0"), "ok")
    run = await kit.start(bank.agent(), "hi", user="zhangsan")
    opened = await kit.request(run)

    assert opened.arguments == {"amount": "680.0", "order": "12345"}
    assert await kit.client.pending() == [opened]
    assert ((await run.status()).status, bank.paid) == ("waiting", [])
    assert await kit.client.approve(opened.request, by="lisi") == "accepted"
    await run.result()
    assert bank.paid == [680]
    assert model.requests[-1]["messages"][-1]["content"] == "Paid 680.0."
    assert await kit.client.pending() == []


async def test_a_denial_is_the_result_even_if_the_policy_is_dropped(kit, bank):
    model = kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    opened = await kit.request(run)
    await kit.host(bank.agent(approval=False))
    await kit.client.deny(opened.request, by="lisi", comment="Worn already.")

    assert (await statuses(run), bank.paid) == (["denied"], [])
    assert last_result(model)["message"] == "lisi denied this call: Worn already."


async def test_an_edit_runs_in_place_of_the_call_and_the_model_is_told(kit, bank):
    model = kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    await kit.approve(run, by="lisi", arguments={"amount": 600}, comment="Less shipping.")

    [closed] = await events_of(run, "request_closed")
    assert bank.paid == [600]
    assert (
        closed.arguments == last_result(model)["arguments"] == {"amount": "600", "order": "12345"}
    )
    assert (last_result(model)["result"], last_result(model)["comment"]) == (
        "Paid 600.",
        "Less shipping.",
    )


async def test_a_bad_edit_runs_nothing_and_leaves_the_request_open(kit, bank):
    by_size = Approval(approvers=lambda amount: ["cfo"] if amount > 5000 else ["lisi"])
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(approval=by_size), "hi")
    request = (await kit.request(run)).request
    for edit in [{"amount": "lots"}, {"amount": 1, "order": "9"}, {"amount": 9000}, {}]:
        with contextlib.suppress(RequestRefused):
            await kit.client.approve(request, by="lisi", arguments=edit)
    await until(lambda: has_refusals(run, 4))

    assert await refusals(run) == [
        *["invalid_arguments", "blocked", "not_allowed", "invalid_arguments"]
    ]
    assert "Order 9 is not yours" in (await run.audit())[-3]["reason"]
    assert bank.paid == []
    await kit.client.approve(request, by="lisi")
    assert (await statuses(run), bank.paid) == (["ok"], [680])


async def has_refusals(run, count):
    return len(await refusals(run)) >= count


async def test_only_the_named_people_decide_and_never_for_their_own_run(kit, bank):
    kit.script(refund(680), "ok")
    policy = Approval(approvers=["lisi", "zhangsan"], summary="Pay {amount}")
    run = await kit.start(bank.agent(approval=policy), "hi", user="zhangsan")
    opened = await kit.request(run)

    assert (opened.summary, opened.approvers) == ("Pay 680", ["lisi", "zhangsan"])
    for decision in [
        kit.client.approve(opened.request, by="wangwu"),
        kit.client.deny(opened.request, by="wangwu"),
        kit.client.approve(opened.request, by="zhangsan"),
    ]:
        assert (await refused(decision)).code == "not_allowed"
    await kit.client.approve(opened.request, by="lisi")
    assert (await statuses(run), await refusals(run)) == (["ok"], ["not_allowed"] * 3)


async def test_a_user_cannot_approve_under_another_spelling(kit, bank):
    kit.script(refund(680), "ok")
    opened = await kit.request(await kit.start(bank.agent(), "hi", user="zhangsan"))
    for by in ["ZhangSan", " zhangsan ", "ｚｈａｎｇｓａｎ"]:
        assert (await refused(kit.client.approve(opened.request, by=by))).code == "not_allowed"


async def test_a_confirmation_is_for_the_requester_alone(kit, bank):
    kit.script(refund(1), "ok")
    run = await kit.start(bank.agent(approval=Approval(approvers=REQUESTER)), "hi", user="ann")
    opened = await kit.request(run)

    assert (await refused(kit.client.approve(opened.request, by="lisi"))).code == "not_allowed"
    await kit.client.approve(opened.request, by="ann")
    assert (await statuses(run), bank.paid) == (["ok"], [1])


async def test_expiry_means_no(kit, bank):
    model = kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(approval=Approval(timeout=0.3)), "hi")

    [closed] = await events_of(run, "request_closed")
    assert (closed.decision, last_result(model)["kind"], bank.paid) == ("expired", "expired", [])
    assert "expired" in (await refused(kit.client.approve(closed.request, by="lisi"))).message


async def test_with_no_worker_an_approval_counts_only_if_sent_in_time(kit, bank, temporal):
    kit.script([refund(601), refund(602)], "ok")
    agent = bank.agent(approval=Approval(timeout=8))
    run = await kit.start(agent, "hi")
    early, late = await kit.request(run), await kit.request(run)
    handle = temporal.get_workflow_handle(run.id)
    await kit.stop_worker()
    await handle.signal("approve", {"request": early.request, "by": "lisi"})
    await until(lambda: datetime.now(UTC) > late.expires_at)
    await handle.signal("approve", {"request": late.request, "by": "lisi"})

    async def none_listed():  # A client's reading of Temporal's clock is one round trip behind.
        return await kit.client.pending() == []

    await until(none_listed)
    assert "expired" in (await refused(kit.client.approve(late.request, by="wangwu"))).message
    await kit.host(agent)
    assert sorted(await statuses(run)) == ["denied", "ok"]
    assert bank.keys == [early.key]


async def test_a_turns_requests_are_open_at_once_and_small_calls_do_not_wait(kit, bank):
    kit.script([refund(600), refund(600), refund(5)], "ok")
    run = await kit.start(bank.agent(), "hi")
    first, second = sorted([await kit.request(run), await kit.request(run)], key=lambda r: r.key)

    await until(lambda: bank.paid == [5])
    await kit.client.approve(second.request, by="lisi")
    await until(lambda: bank.paid == [5, 600])
    assert await kit.client.pending() == [first]
    await kit.client.deny(first.request, by="lisi")
    assert (await statuses(run), bank.keys[1]) == (["ok", "ok", "denied"], second.key)


async def test_a_second_click_does_not_approve_the_next_refund(kit, bank, temporal):
    kit.script(refund(680), refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    first = await kit.approve(run, by="lisi")
    second = await kit.request(run)

    assert "approved by lisi" in (await refused(kit.client.deny(first.request, by="x"))).message
    await temporal.get_workflow_handle(run.id).signal(
        "approve", {"request": first.request, "by": "lisi"}
    )
    await until(lambda: has_refusals(run, 2))
    assert (await kit.client.pending(), bank.paid) == ([second], [680])


async def test_with_no_worker_decisions_queue_and_the_first_wins(kit, bank):
    kit.script(refund(680), "ok")
    agent = bank.agent()
    run = await kit.start(agent, "hi")
    opened = await kit.request(run)
    await kit.stop_worker()

    assert await kit.client.deny(opened.request, by="lisi") == "queued"
    late = asyncio.create_task(kit.client.approve(opened.request, by="wangwu"))
    await until(lambda: needs_worker(run))
    await kit.host(agent)
    await asyncio.wait([late])
    assert late.exception() or late.result() == "queued"
    assert (await statuses(run), bank.paid) == (["denied"], [])


async def needs_worker(run):
    return (await run.status()).needs_worker


async def test_no_signal_wedges_a_run_and_each_shows_in_the_audit(kit, bank, temporal):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    other = await kit.request(await kit.client.start("desk", "hi"))
    good = {"request": (await kit.request(run)).request, "by": "lisi"}
    junk = [
        *[[], [None], ["yes"], [[1]], [b"\xff"], [good, good], [{"request": good["request"]}]],
        *[[good | {"by": 7}], [good | {"by": "a\0"}], [good | {"args": {"amount": 1}}]],
        *[[good | {"arguments": "{}"}], [good | {"comment": "x" * 1_500_000}]],
        *[[good | {"request": "\0"}]],
    ]
    handle = temporal.get_workflow_handle(run.id)
    for payloads in junk:
        await handle.signal("approve", args=payloads)
    await handle.signal("aprove", good)
    await handle.signal("answer", good | {"text": "yes"})
    await handle.signal("approve", good | {"request": other.request})
    await handle.signal("deny", good | {"comment": "\0\ud800"})

    assert (await statuses(run), bank.paid) == (["denied"], [])
    assert await refusals(run) == ["malformed"] * (len(junk) + 1) + [
        "wrong_kind",
        "unknown_request",
    ]
    assert await kit.client.pending() == [other]


async def test_a_refused_edit_of_any_depth_is_in_the_audit_and_can_be_erased(kit, bank, temporal):
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi", user="ann")
    edit = json.loads('{"amount": ' * 300 + "1" + "}" * 300)
    body = {"request": (await kit.request(run)).request, "by": "ann", "arguments": edit}
    await temporal.get_workflow_handle(run.id).signal("approve", body)
    await kit.client.deny(body["request"], by="lisi")
    await run.result()

    assert [e["arguments"] for e in await run.audit() if e["type"] == "signal_refused"] == [edit]
    await kit.client.erase_run(run.id)
    assert "amount" not in json.dumps(await run.audit())


@pytest.mark.parametrize("seed", [0, 1, *at_length(2, 3, 4, 5)])
async def test_any_order_of_signals_runs_what_was_first_approved_and_only_once(
    kit, bank, temporal, seed
):
    chance = random.Random(seed)
    amounts = [601, 602, 603]
    kit.script([refund(amount) for amount in amounts], refund(999), "ok")
    run = await kit.start(bank.agent(approval=Approval(approvers=["a", "b"])), "hi", user="b")
    opened = {(r := await kit.request(run)).request: int(r.arguments["amount"]) for _ in amounts}
    edits = [None, {"amount": 7}, {"amount": "x"}, {"amount": 8, "order": "9"}]
    requests = [*sorted(opened, key=opened.get), f"{run.id}:nothing"]
    every = list(itertools.product(["approve", "deny", "answer"], requests, "abc", edits))
    signals = chance.choices(every, k=25) + [("deny", request, "a", None) for request in opened]

    expected, handle = {}, temporal.get_workflow_handle(run.id)
    for verb, request, by, edit in signals:
        await handle.signal(verb, {"request": request, "by": by, "arguments": edit, "text": "t"})
        if verb == "deny" and request in opened and by in "ab":
            expected.setdefault(request, None)
        if verb == "approve" and request in opened and by == "a" and edit in edits[:2]:
            expected.setdefault(request, 7 if edit else opened[request])
    await kit.deny(run, by="a")
    await run.result()

    assert sorted(bank.paid) == sorted(filter(None, expected.values()))
    assert len(await refusals(run)) == len(signals) - len(opened)


async def test_a_predicate_that_raises_asks_a_person(kit, bank):
    kit.script(refund(1), "ok")
    run = await kit.start(bank.agent(approval=lambda amount: amount / 0 > 1), "hi")

    assert (await kit.request(run)).kind == "approval"
    assert bank.paid == []


@pytest.mark.parametrize(
    "mistake",
    [
        {"approval": Approval(approvers=lambda ctx: {}.get(ctx.user))},
        {"guard": lambda: Blocked("Returned, and not raised.")},
    ],
    ids=["no approvers found", "a refusal returned"],
)
async def test_a_mistake_in_a_rule_lets_nothing_through(bank, mistake):
    [refund] = bank.agent(**mistake).tools
    called = await call_tool(refund, {"amount": 680}, approved_by="stranger")

    assert (called.status in ("error", "blocked"), bank.paid) == (True, [])


async def test_a_rule_cannot_change_what_runs():
    @tool(guard=lambda ids: ids.clear() or True)
    def delete(ids: list[int]) -> list[int]:
        return ids

    assert (await call_tool(delete, {"ids": [1, 2]})).result == "[1, 2]"


async def test_the_deepest_arguments_leave_the_lists_readable(kit):
    @tool(approval=True)
    def save(data: list) -> None: ...

    kit.script(call("save", data=json.loads("[" * 199 + "]" * 199)))
    opened = await kit.request(await kit.start(Agent("a", "", tools=[save]), "hi"))

    assert await kit.client.pending() == [opened]


async def test_the_guard_runs_again_after_the_approval(kit, bank):
    still_allowed = [True, False]
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(guard=lambda: still_allowed.pop(0)), "hi")
    await kit.approve(run)

    assert (await statuses(run), bank.paid) == (["blocked"], [])


async def test_a_deploy_that_changes_what_was_approved_asks_again(kit, bank):
    @tool(name="refund")
    def in_dollars(amount: float, order: str = "12345", currency: str = "USD") -> str:
        return bank.pay("", (amount, currency))

    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    first = await kit.request(run)
    await kit.host(Agent("desk", "", tools=[in_dollars]))
    await kit.client.approve(first.request, by="lisi")

    second = await kit.request(run)
    assert (second.arguments["currency"], bank.paid) == ("USD", [])
    await kit.client.approve(second.request, by="lisi")
    assert (await statuses(run), bank.paid) == (["ok"], [(680, "USD")])


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[
            int, AfterValidator(lambda yuan: yuan * 100), Field(default=5, validate_default=True)
        ],
        Annotated[int, Field(default_factory=lambda: uuid.uuid4().int % 10**12)],
    ],
    ids=["a validator that converts", "a default that varies"],
)
async def test_one_approval_is_enough_when_validation_is_not_repeatable(kit, bank, annotation):
    @tool(approval=True)
    def pay(amount: annotation) -> str:
        return bank.pay("", amount)

    kit.script(call("pay"), "ok")
    run = await kit.start(Agent("a", "", tools=[pay]), "hi")
    opened = await kit.approve(run)

    assert (await statuses(run), bank.paid) == (["ok"], [opened.arguments["amount"]])


async def test_ask_user_takes_an_answer_from_the_user_and_nothing_else(kit):
    model = kit.script(call("ask_user", question="Which day?"), "ok")
    run = await kit.start(Agent("a", "", tools=[ask_user]), "hi", user="ann")
    opened = await kit.request(run)

    assert (opened.kind, opened.question) == ("question", "Which day?")
    assert (await refused(kit.client.approve(opened.request, by="ann"))).code == "wrong_kind"
    assert (await refused(kit.client.answer(opened.request, "x", by="bo"))).code == "not_allowed"
    assert (await refused(kit.client.answer(opened.request, " ", by="ann"))).code == "malformed"
    await kit.client.answer(opened.request, "周六", by="ann")
    await run.result()
    assert model.requests[-1]["messages"][-1]["content"] == "周六"


async def test_a_sync_tool_asks_several_questions_without_using_up_its_retries(kit):
    @tool(idempotent=True, retries=0, approval=True)
    def book(ctx: ToolContext) -> list[str]:
        try:
            return [ctx.ask("Guest?"), ctx.ask("Guest?"), ctx.ask("Day?")]
        except Exception:
            return []

    model = kit.script(call("book"), "ok")
    run = await kit.start(Agent("a", "", tools=[book]), "hi")
    await kit.approve(run)
    for text in ["Ann", "Bo", "Monday"]:
        await kit.answer(run, text)

    assert len(await events_of(run, "tool_started")) == 1
    assert last_result(model) == ["Ann", "Bo", "Monday"]
