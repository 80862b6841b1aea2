"""A tenant's rules at the gate: alone, and with edits, undos, repeats and other callers."""

from dataclasses import replace
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from signoff import (
    REQUESTER,
    Agent,
    Approval,
    Escalate,
    Group,
    RequestRefused,
    SignoffError,
    ToolContext,
    ask_user,
    connect,
    tool,
)
from signoff.mcp.arguments import JsonSchema
from signoff.testing import call, call_tool
from tests.support import events_of, on_both_stores, statuses, until
from tests.support.rules import limit, rule, settled

SMALL = rule("small", "allow", when="amount <= 1000 and ctx.user != 'guest'")
LARGE = rule("large", "ask", when="amount > 10000", groups=["finance", "cfo"])
NEVER = rule("never", "block", when="iban == 'XX'")
NEW = rule("new", "ask", first_time="iban")


async def started(run):
    [event] = await events_of(run, "tool_started")
    return event


async def test_the_strictest_rule_decides_and_is_named(company):
    await company.open(SMALL, LARGE, NEVER, approval=True)

    small, blocked = await company.pay(1000), await company.pay(5, "XX")
    assert ((event := await started(small)).reasons, event.rules_version) == (["small"], 1)
    assert (blocked.fate, blocked.met.reasons, blocked.met.rules_version) == (
        "blocked",
        ["never"],
        1,
    )
    for asked in (await company.pay("1000.01"), await company.pay(5, user="guest")):
        assert (asked.fate, asked.met.reasons) == ("approval", [])
    assert await company.fate(5, tenant="other") == "approval"

    large = await company.pay(20_000)
    assert large.met.waits_for == "2 signatures from group finance and group cfo"
    await company.approve(large, "fay", "finn", "cleo")
    assert ((await started(large)).reasons, company.paid) == (["large"], [1000, 20_000])


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"approval": True}, "ok"),
        ({"approval": Approval(approvers=Group("finance", 2))}, "ok"),
        ({"approval": Approval(waivable=False)}, "waiting"),
        ({"approval": Approval(approvers=REQUESTER)}, "waiting"),
        ({"approval": Approval(approvers=lambda: [REQUESTER, "fay"])}, "waiting"),
        ({"approval": True, "guard": lambda: False}, "blocked"),
    ],
)
async def test_allow_waives_only_the_tools_own_approval(options, status):
    @tool(**options)
    def pay(amount: int): ...

    called = await call_tool(pay, {"amount": 5}, user="ann", rules=SMALL)
    assert (called.status, called.reasons) == (status, ["small"] if status == "ok" else [])


@pytest.mark.parametrize(("then", "status"), [("allow", "waiting"), ("block", "blocked")])
async def test_a_rule_that_cannot_be_evaluated_never_allows(then, status):
    @tool
    def pay(amount: int | None): ...

    called = await call_tool(pay, {"amount": None}, rules=rule("r", then, when="amount < 5"))
    assert (called.status, called.reasons) == (status, ["r"])
    assert "could not be evaluated" in (called.result or called.request.summary)


async def test_allow_waives_none_of_the_gates_doubts(company):
    await company.open(SMALL, approval=True, once="pay:{iban}")
    assert [await company.fate(5, iban) for iban in ("DE 1", "de1", "DE 1")] == [
        *("ok", "approval", "blocked")
    ]


async def test_a_file_with_a_mistake_changes_nothing(company):
    await company.open(SMALL, approval=True)
    for wrong in (rule("r", "block", tool="pya"), rule("r", "block", when="amout > 1")):
        with pytest.raises(SignoffError, match=r"Rule 'r'.*Did you mean") as error:
            await company.set(NEVER, wrong)
        assert error.value.code == "invalid_rules"
    assert (await company.set(SMALL)).version == 1
    assert (await company.set(NEVER, by="cleo")).version == 2
    assert [(v.by, v.text) for v in await company.client.rules_history()] == [
        *[("test", SMALL), ("cleo", NEVER)]
    ]
    assert (await company.client.rules(1)).text == SMALL


async def test_a_client_of_one_tenant_sets_and_sees_only_its_own(
    company, temporal, signoff_database_url
):
    await company.open(limit(5))
    await company.client.pause(by="ops", tenant="b")
    async with connect(temporal, database_url=signoff_database_url, tenant="a") as theirs:
        assert [await theirs.rules(), await theirs.limits(), await theirs.pauses()] == [
            None,
            [],
            [],
        ]
        assert await theirs.resume(by="eve") == []
        with pytest.raises(SignoffError, match="cannot act"):
            await theirs.set_rules("", by="eve", tenant="b")
        await theirs.set_rules(NEVER, by="eve")
    assert [await company.fate(1, "XX", tenant=each) for each in ("a", None)] == ["blocked", "ok"]


@pytest.mark.parametrize(("when", "signers"), [(True, ["ann", "fay"]), (False, ["fay"])])
async def test_the_runs_user_never_answers_a_rule(company, when, signers):
    await company.open(rule("all", "ask"), approval=Approval(when, approvers=REQUESTER))
    run = await company.pay(5)
    assert run.met.missing == len(signers)
    assert await (await company.approve(run, *signers)).result() == signers


async def test_a_rule_with_groups_asks_nobody_else(company):
    await company.open(rule("cfo", "ask", groups="cfo"))
    run = await company.pay(5)
    with pytest.raises(RequestRefused, match="open to: group cfo"):
        await company.client.deny(run.met.request, by="fay")
    assert [len(await company.client.pending(by=name)) for name in ("fay", "cleo")] == [0, 1]


async def test_a_stricter_rule_binds_what_waits_and_a_looser_one_releases_nothing(company):
    await company.open(approval=True)
    blocked, raised, enough, small = [
        await company.pay(*each) for each in [(2000, "XX"), (20_000,), (30_000,), (5,)]
    ]
    await company.set(SMALL, NEVER, rule("cfo", "ask", when="amount > 10000", groups="cfo"))

    assert (await company.approve(blocked)).fate == "blocked"
    assert (await company.approve(enough, "cleo")).fate == "ok"
    assert ((await company.approve(raised)).fate, raised.met.reasons) == ("approval", ["cfo"])
    assert (await company.approve(raised, "cleo")).fate == "ok"
    assert (await small.status()).status == "waiting"
    assert company.paid == [30_000, 20_000]


async def test_taking_an_allow_away_is_stricter_too(company):
    cfo = rule("cfo", "ask", groups="cfo")
    await company.open(SMALL, cfo, approval=Approval(approvers=Group("finance")))
    first, second = await company.pay(5), await company.pay(6)
    assert (await company.approve(first, "cleo")).fate == "ok"
    await company.set(cfo)
    assert (await company.approve(second, "cleo")).fate == "approval"
    assert (await company.approve(second, "cleo", "fay")).fate == "ok"


async def test_an_edit_is_no_way_around_a_rule(company):
    await company.open(SMALL, LARGE, NEVER, approval=True)
    run = await company.pay(2000)
    with pytest.raises(RequestRefused, match="blocked by 'never'"):
        await company.approve(run, arguments={"amount": 2000, "iban": "XX"})

    await company.approve(run, arguments={"amount": 20_000})
    assert (run.fate, run.met.reasons) == ("approval", ["large"])
    await company.approve(run, "finn", arguments={"amount": 5, "iban": "MINE"})
    assert (run.fate, company.paid) == ("approval", [])
    await company.approve(run, "cleo")

    lowered = await company.pay(20_000)
    await company.approve(lowered, arguments={"amount": 9000})
    assert company.paid == [5, 9000]


async def test_an_edit_that_a_limit_or_a_new_account_would_ask_about_is_asked_about(company):
    await company.open(approval=True)
    await company.approve(await company.pay(100))
    await company.set(NEW, limit(5000))
    run = await company.approve(await company.pay(100), arguments={"amount": 6000, "iban": "NEW"})
    assert (run.fate, run.met.reasons, company.paid) == ("approval", ["daily", "new"], [100])


async def test_a_reversal_needs_what_its_original_needed_and_no_rule_allows_it(company):
    await company.open(rule("all", "allow", tool=None), LARGE, approval=lambda amount: amount > 1)
    free, waived = await company.pay(1), await company.pay(5)
    large = await company.approve(await company.pay(20_000), "fay", "cleo")
    await company.set(rule("all", "allow", tool=None))

    undos = [await company.undo(run) for run in (free, waived)]
    assert [undo.fate for undo in undos] == ["ok", "approval"]
    assert (await started(undos[0])).reasons == []
    undo = await company.undo(large)
    assert (undo.met.reasons, undo.met.missing) == (["large"], 2)
    await company.approve(undo, "finn", "cleo")
    assert company.returned == [1, 20_000]


async def test_a_call_that_has_started_is_never_blocked(company):
    await company.open(once="pay:{iban}")
    run = await company.pay(5, "LOST")
    await company.set(rule("stop", "block"))

    assert ((await company.approve(run)).fate, run.met.reasons) == ("outcome", ["stop"])
    await company.client.deny(run.met.request, by="fay")
    await company.set("")
    assert ((await settled(run)).fate, await company.fate(5, "LOST")) == ("unknown", "blocked")
    assert company.paid == [5]


async def test_running_it_again_takes_the_rules_groups(company):
    await company.open(LARGE)
    run = await company.approve(await company.pay(20_000, "LOST"), "fay", "cleo")
    assert (run.fate, run.met.missing) == ("outcome", 2)


async def test_a_call_that_goes_on_after_its_question_is_cleared_once(kit):
    @tool(idempotent=True, approval=True)
    async def pay(ctx: ToolContext, amount: int):
        return [await ctx.ask("Sure?"), await ctx.ask("Really?")]

    agent = Agent("bank", "", tools=[pay, ask_user])
    await kit.set_rules(agent, SMALL + limit(5, then="block"))
    run = await kit.call(agent, "pay", {"amount": 5}, user="ann")
    await kit.answer(run, "Yes.")
    second = await kit.request(run)
    await kit.set_rules(agent, rule("stop", "block"))
    await kit.client.answer(second.request, "Yes.", by="ann")
    assert (second.kind, (await kit.deny(run)).kind) == ("question", "outcome")
    assert await statuses(run) == ["unknown"]


@pytest.mark.parametrize("refuse", [lambda: False, lambda: 1 / 0], ids=["refuses", "fails"])
@pytest.mark.parametrize(("kind", "status"), [("idempotent", "unknown"), ("read_only", "error")])
async def test_a_call_that_its_guard_stops_after_its_question_is_not_blocked(
    kit, refuse, kind, status
):
    asked = []

    def guard():
        return refuse() if asked else True

    @tool(**{kind: True}, guard=guard, retries=0)
    async def pay(ctx: ToolContext):
        asked.append(True)
        return await ctx.ask("Sure?")

    run = await kit.call(Agent("bank", "", tools=[pay]), "pay", {}, user="ann")
    await kit.answer(run, "Yes.")
    assert (await statuses(run), asked) == ([status], [True])


async def test_rules_and_limits_bind_a_tool_that_runs_as_the_undo_of_another(kit):
    refunded = []

    @tool
    def refund(amount: int):
        refunded.append(amount)

    @tool(undo=refund)
    def charge(amount: int): ...

    async def undo(amount):
        await (run := await kit.call(agent, "charge", {"amount": amount})).result()
        return (await settled(await kit.undo(run))).fate

    agent = Agent("shop", "", tools=[charge, refund])
    assert await undo(60) == "ok"
    rules = limit(100, tool="refund") + rule("13", "block", tool="refund", when="amount == 13")
    await kit.set_rules(agent, rules)
    assert [await undo(amount) for amount in (13, 40, 1)] == ["blocked", "ok", "approval"]
    assert (refunded, [each.used for each in await kit.client.limits()]) == ([60, 40], [100])
    assert (await kit.client.try_rules(rules)).differences == []


@on_both_stores
async def test_a_value_is_new_until_a_call_with_it_has_ended_ok_and_stands(company):
    await company.open()
    kept, undone, pruned = [await company.pay(5, iban) for iban in ("DE 89", "FR1", "IT1")]
    await company.client.erase_run((await company.undo(undone)).id)
    await company.pay(5, "CLOSED")
    await company.client.deny((lost := await company.pay(5, "LOST")).met.request, by="fay")
    await settled(lost)
    await (await company.client.call("bank", "balance", {"iban": "READ"})).result()
    await company.set(rule("new", "ask", tool="*", first_time="iban"))

    for iban in ("FR1", "CLOSED", "LOST", "READ", "DE-89", "DE089"):
        assert await company.fate(5, iban) == "approval", iban
    await company.undo(pruned)
    fresh = await company.approve(await company.pay(5, "ES1"))
    failed = await company.approve(await company.pay(5, "LOST"))
    await company.client.erase_run(failed.id)
    await company.client.prune(0)
    fates = [await company.fate(5, iban) for iban in ("de89", " es 1", "IT1", "LOST")]
    assert (kept.fate, fresh.fate, fates) == ("ok", "ok", ["ok", "ok", "approval", "approval"])


async def test_each_item_of_a_list_is_new_or_not_by_itself(kit):
    @tool
    def mail(to: list[str]): ...

    agent = Agent("a", "", tools=[mail])
    await kit.set_rules(agent, rule("new", "ask", tool="mail", first_time="to"))
    await kit.approve(run := await kit.call(agent, "mail", {"to": ["a", "b"]}))
    await run.result()
    runs = [await settled(await kit.call(agent, "mail", {"to": to})) for to in (["b"], ["a", "c"])]
    assert [run.fate for run in runs] == ["ok", "approval"]


async def test_rules_read_the_users_groups_and_the_values_that_the_server_set(company):
    when = "'cfo' in ctx.groups or ctx.values&.plan == 'gold'"
    await company.open(rule("trusted", "allow", when=when), approval=True)
    callers = [{"user": "cleo"}, {"values": {"plan": "gold"}}, {}]
    assert [await company.fate(5, **each) for each in callers] == ["ok", "ok", "approval"]


async def test_rules_hold_for_a_models_calls_through_sub_agents_and_for_named_reads(company, kit):
    await company.open()
    clerk = Agent("clerk", "Pay.", tools=company.agent.tools)
    desk = Agent("desk", "Help.", tools=[clerk, Agent("spy", "Look.")])
    calls = [call("pay", amount=4), call("pay", amount=4, iban="B"), call("balance")]
    kit.script(calls, "Done.", agent="clerk")
    task = {"task": "Go.", "evidence": [], "expected_output": "A word."}
    kit.script([call("clerk", **task), call("spy", **task)], "Done.")
    hidden = rule("hidden", "block", tool=["balance", "spy"])
    await kit.set_rules(
        desk, hidden + limit(5, tool=None, agent="desk", window="run", then="block")
    )

    ended = await events_of(await kit.start(desk, "Go."), "tool_finished")
    assert sorted((each.tool, each.status, each.reasons) for each in ended) == [
        ("balance", "blocked", ["hidden"]),
        ("clerk", "ok", []),
        ("pay", "blocked", ["daily"]),
        ("pay", "ok", []),
        ("spy", "blocked", ["hidden"]),
    ]


async def test_no_means_no_for_a_read_that_only_a_rule_asks_about(kit):
    @tool(read_only=True)
    def salaries(rows: int): ...

    agent = Agent("desk", "Help.", tools=[salaries])
    kit.script(*(call("salaries", rows=rows) for rows in (10, 10, 5)), "Sorry.")
    await kit.set_rules(agent, rule("many", "ask", tool="salaries", when="rows > 5"))
    await kit.deny(run := await kit.start(agent, "Go."))
    assert (await kit.deny(run)).arguments == {"rows": 5}
    assert await statuses(run) == ["denied"] * 3


async def test_a_reversal_needs_the_confirmation_that_an_edit_brought_on(company):
    confirmed = Approval(lambda amount: amount > 100, approvers=REQUESTER)
    await company.open(rule("all", "ask"), approval=confirmed)
    run = await company.approve(await company.pay(5), arguments={"amount": 500})
    undo = await company.undo(await company.approve(run, "ann"))
    assert undo.met.waits_for == "2 signatures from the requester and an approver"


async def test_a_call_that_nobody_could_approve_names_the_limit_that_asked(company):
    await company.open(limit(10), approval=Approval(False, approvers=["ann"]))
    run = await company.pay(50)
    assert (run.fate, run.met.reasons, run.met.rules_version) == ("blocked", ["daily"], 1)


class Renamed(BaseModel):
    iban: str = Field("", validation_alias="IBAN")


class Hidden(BaseModel):
    IBAN: str = Field(exclude=True)


@pytest.mark.parametrize("kind", [Renamed, Hidden])
async def test_a_field_that_is_not_shown_under_its_name_does_not_pass_for_null(kind):
    @tool
    def pay(to: kind): ...

    never = rule("never", "block", when="to.IBAN == 'XX'")
    assert (await call_tool(pay, {"to": {"IBAN": "XX"}}, rules=never)).status == "blocked"


@pytest.mark.parametrize(("default", "status"), [(True, "blocked"), (False, "ok")])
async def test_a_field_that_a_server_fills_in_has_its_default(default, status):
    options = {"type": "object", "properties": {"force": {"type": "boolean", "default": default}}}
    push = replace(
        tool(lambda: None, name="push"),
        function=lambda **_: None,
        parameters=JsonSchema({"properties": {"options": options}}),
    )
    never = rule("never", "block", tool="push", when="options.force")
    assert (await call_tool(push, {"options": {}}, rules=never)).status == status


async def test_an_amount_that_could_also_be_a_word_is_a_number():
    @tool
    def pay(amount: Decimal | Literal["all"]): ...

    small = rule("small", "allow", when="amount <= 10")
    called = [await call_tool(pay, {"amount": each}, rules=small) for each in (5, "all")]
    assert [each.status for each in called] == ["ok", "waiting"]


async def test_nobody_is_said_to_stand_in_for_a_rules_group(company):
    escalating = Approval(approvers=["finn"], escalate=Escalate(0.01, ["fay"]))
    await company.open(rule("cfo", "ask", groups="cfo"), approval=escalating)
    run = await company.pay(5)
    await until(lambda: company.client.pending(by="fay"))
    await company.client.approve(run.met.request, by="fay")
    assert (await run.status()).requests[0].waits_for == "1 more signature from group cfo"
