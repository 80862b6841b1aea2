"""A standing approval signs later calls like the one it was given on, and no others."""

from datetime import date, timedelta

import pytest
from pydantic import SecretStr

from signoff import REQUESTER, Agent, AllOf, Approval, Blocked, Group, SignoffError, tool
from signoff.store.people import tokens
from signoff.store.rules import versions
from signoff.testing import call
from tests.support import on_both_stores
from tests.support.rules import limit, rule, settled

TERMS = {"until": "2h", "up_to": {"amount": 500}}


async def stand(company, *names, **terms):
    await company.approve(await company.pay(100), *names, **TERMS | terms)
    return (await company.client.standing())[-1]


@on_both_stores
async def test_it_signs_the_calls_within_its_terms_and_the_audit_names_it(company):
    await company.open(approval=True)
    given = await stand(company, times=3)

    for amount, options in [("500.01", {}), (-1, {}), (5, {"iban": "de89"}), (5, {"user": "bo"})]:
        assert await company.fate(amount, **options) == "approval"
    assert await company.fate(5, tenant="other") == "approval"
    run = await company.pay(500)
    assert (await run.result(), await company.fate(0)) == (["fay"], "ok")
    [used] = [entry for entry in await run.audit() if entry["type"] == "standing_used"]
    assert (used["standing"], used["by"]) == (given.id, "fay")
    assert [await company.fate(1), await company.fate(1)] == ["ok", "approval"]
    assert await company.client.standing() == []


async def test_other_arguments_are_the_same_as_values_and_secrets_count(kit):
    @tool(approval=True)
    def deploy(key: SecretStr, size: float, note: str, flag: bool | int): ...

    agent, first = Agent("a", "", tools=[deploy]), {"key": "k", "size": 1, "note": "", "flag": 1}
    await kit.approve(await kit.call(agent, "deploy", first), until="2h", any="note")
    changes = [{"size": 1.0, "note": "x"}, {"key": "other"}, {"flag": True}]
    runs = [await settled(await kit.call(agent, "deploy", first | each)) for each in changes]
    assert [run.fate for run in runs] == ["ok", "approval", "approval"]


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"until": "91d"}, "over 90 days"),
        ({"until": date(2020, 1, 1)}, "has passed"),
        ({"until": "soon"}, "no date"),
        ({"times": 2}, "need an `until`"),
        ({"until": "2h", "times": 0}, "times"),
        ({"until": "2h", "any": ["ibn"]}, "Did you mean 'iban'"),
        ({"until": "2h", "up_to": {"iban": 5}}, "takes a number"),
        ({"until": "2h", "up_to": {"amount": -1}}, "up_to"),
        ({"until": "2h", "arguments": {"amount": 1}}, "no edit"),
    ],
)
async def test_terms_with_a_mistake_approve_nothing(company, terms, said):
    await company.open(approval=True)
    run = await company.pay(100, "0042")
    with pytest.raises(SignoffError, match=said):
        await company.approve(run, **terms)
    assert (await company.client.standing(), company.paid) == ([], [])
    await company.approve(run, until=date.today() + timedelta(days=89))
    assert company.paid == [100]


async def test_it_is_refused_for_a_fresh_tool_an_undo_and_a_call_in_doubt(company):
    await company.open(approval=Approval(fresh=True))
    asked = [await company.pay(1)]
    await company.open(approval=True)
    asked.append(await company.undo(await company.approve(await company.pay(2))))
    asked.append(await company.approve(await company.pay(3, "LOST")))
    for run in asked:
        with pytest.raises(SignoffError) as error:
            await company.approve(run, until="2h")
        assert error.value.code == "invalid_standing"


async def test_it_fills_one_place_while_its_giver_could(company):
    await company.open(approval=Approval(approvers=AllOf(Group("finance"), Group("cfo"))))
    first = await company.pay(100)
    await company.client.approve(first.met.request, by="fay", **TERMS)
    await company.approve(first, "cleo")

    run, lapsing = await company.pay(5), await company.pay(6)
    assert (run.met.signers, run.met.waits_for) == (["fay"], "1 more signature from group cfo")
    assert await (await company.approve(run, "cleo", **TERMS)).result() == ["fay", "cleo"]
    assert await company.fate(7) == "ok"

    await company.client.revoke((await company.client.standing())[0].id, by="fay")
    await company.client.approve(lapsing.met.request, by="cleo")
    assert (await lapsing.status()).requests[0].signers == ["cleo"]
    await company.client.set_person("cleo", groups=[], approver=True)
    assert ((await company.pay(8)).met.signers, company.paid) == ([], [100, 5, 7])


@pytest.mark.parametrize("end", ["revoke", "expire", "remove", "demote", "token", "erase"])
async def test_once_it_has_ended_even_a_call_that_it_signed_asks_again(company, end, monkeypatch):
    await company.open(approval=True)
    client = company.client
    await client._store.transact(tokens.create, "fay", True)
    given = await stand(company)
    await client.pause(by="ops")
    held = await company.pay(5)

    later = given.until.timestamp() + 1
    match end:
        case "revoke":
            await client.revoke(given.id, by="ops")
        case "expire":
            monkeypatch.setattr(versions, "now", lambda db, **_: later)
        case "remove":
            await client.remove_person("fay")
        case "demote":
            await client.set_person("fay")
        case "token":
            await client._store.transact(tokens.revoke, "fay")
        case "erase":
            await client.erase_run(given.request.rpartition(":")[0])
    assert (held.fate, await client.standing()) == ("paused", [])
    await client.resume(by="ops")
    assert [(await settled(held)).fate, await company.fate(5)] == ["approval"] * 2


async def test_it_answers_only_the_plain_rules_that_its_giver_knew(company):
    known = rule("all", "ask", groups="finance")
    await company.open(known)
    await stand(company, any="iban")
    await company.client.prune(0)
    later = rule("later", "ask", when="amount == 2")
    await company.set(known, later, rule("new", "ask", first_time="iban", when="amount == 3"))
    calls = [(1,), (2,), (3, "NEW")]
    assert [await company.fate(*each) for each in calls] == ["ok", "approval", "approval"]

    await company.set(known, limit(10))
    await company.approve(await company.pay(20), **TERMS)
    assert await company.fate(1) == "approval"


async def test_it_answers_no_doubt_and_no_reversal_and_the_guard_sees_its_giver(company):
    def not_fay(ctx, amount):
        if amount == 13 and ctx.approved_by == "fay":
            raise Blocked("Not on her word.")

    await company.open(approval=True, once="pay:{iban}", guard=not_fay)
    await stand(company, any="iban")
    signed = await company.pay(5, "FR1")
    fates = [await company.fate(5, "fr 1"), (await company.undo(signed)).fate]
    assert [signed.fate, *fates, await company.fate(13, "IT1")] == [
        *("ok", "approval", "approval", "blocked")
    ]


async def test_a_user_can_stop_confirming_but_not_answer_a_rule(company):
    await company.open(
        rule("big", "ask", when="amount > 200"), approval=Approval(approvers=REQUESTER)
    )
    await stand(company, "ann")
    big = await company.pay(300)
    assert (await company.fate(5), big.met.signers, big.met.missing) == ("ok", ["ann"], 1)


async def test_it_answers_no_denial_that_comes_before_its_call_starts(company, kit):
    await company.open(approval=True)
    agent = Agent("desk", "Help.", tools=company.agent.tools)
    kit.script([call("pay", amount=5), call("pay", amount=900)], "Done.")
    await kit.approve(first := await kit.call(agent, "pay", {"amount": 100}), **TERMS)
    await first.result()
    await kit.client.pause(by="ops")

    run = await kit.start(agent, "Pay.")
    assert {(await settled(run)).fate for _ in range(2)} == {"paused", "approval"}
    [large] = (await run.status()).requests
    await kit.client.deny(large.request, by="fay")
    await kit.client.resume(by="ops")
    assert ((await settled(run)).fate, company.paid) == ("approval", [100])


async def test_it_answers_no_rule_that_changes_before_its_call_starts(company):
    same = rule("same", "ask", when="amount == 1")
    await company.open(same, rule("changed", "ask", when="amount > 1"))
    await stand(company)
    await company.client.pause(by="ops")
    held = [await company.pay(amount) for amount in (1, 200)]
    await company.set(same, rule("changed", "ask", when="amount > 150"))
    await company.client.resume(by="ops")
    assert [(await settled(run)).fate for run in held] == ["ok", "approval"]
