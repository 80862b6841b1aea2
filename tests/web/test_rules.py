"""Rules, limits, standing approvals and pauses over HTTP."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from decimal import Decimal

import pytest

from signoff import REQUESTER, Agent, Approval, Group, tool
from signoff.client.views import conditions
from signoff.core.rules import file
from signoff.testing import call
from tests.support import events_of, on_both_stores, statuses, until
from tests.support.gateways import failure, read, start
from tests.web.test_ag_ui import stream


@tool(approval=True, undo=lambda amount: "taken back")
def pay(amount: Decimal, note: str = "") -> str:
    return f"paid {amount}"


@tool(approval=Approval(approvers=Group("finance")))
def wire(iban: str) -> str:
    return "wired"


@tool(approval=Approval(approvers=REQUESTER))
def subscribe(plan: str) -> str:
    return "subscribed"


AGENT = Agent("desk", "Help.", tools=[pay, wire, subscribe])
SMALL = '[[rule]]\nname = "small"\ntool = "pay"\nwhen = "amount <= 100"\nthen = "allow"\n'
DAILY = """[[limit]]
name = "daily"
tool = "pay"
sum = "amount"
per = "ctx.user"
window = "24h"
max = 12345678901234567.89
"""


async def got(client, url, **params):
    return (await client.get(url, params=params)).raise_for_status().json()


async def posted(client, url, **body):
    return (await client.post(url, json=body)).raise_for_status().json()


async def paying(kit, amount, user="ann", **options):
    return await kit.call(AGENT, "pay", {"amount": amount}, user=user, **options)


@on_both_stores
async def test_an_admin_sets_their_own_tenants_rules_and_others_read_and_try_them(kit, web):
    kit.script()
    await kit.host(AGENT)
    ada, bob = await web.login("ada", admin=True, tenant="acme"), await web.login("bob", True)
    audrey = await web.login("audrey", auditor=True, tenant="acme")
    assert [(await got(each, "/api/me"))["admin"] for each in (ada, bob)] == [True, False]

    typo = await ada.put("/api/rules", json={"text": SMALL.replace("amount", "amout")})
    assert failure(typo) == (422, "invalid_rules") and "'small'" in typo.text
    assert failure(await ada.put("/api/rules", json={"text": "rules.toml"}))[1] == "invalid_rules"
    assert failure(await ada.put("/api/rules", json={"text": SMALL, "tenant": "x"}))[0] == 422
    assert await got(audrey, "/api/rules") is None
    for text in (SMALL, SMALL + DAILY, SMALL + DAILY):
        await ada.put("/api/rules", json={"text": text, "by": "mallory"})
    history = await got(audrey, "/api/rules/history")
    assert [(each["version"], each["by"]) for each in history] == [(1, "ada"), (2, "ada")]
    assert [await got(ada, "/api/rules", version=1), await got(ada, "/api/rules")] == history
    for person, version in [(ada, 3), (ada, 0), (ada, 10**30), (bob, 1)]:
        missing = await person.get("/api/rules", params={"version": version})
        assert failure(missing) == (404, "unknown_version")

    for user, amount in [("ann", "0.1"), ("ann", "0.2"), ("eve", "0.25")]:
        await (await paying(kit, amount, user, tenant="acme")).result()
    totals = [(e["per"], e["used"], e["max"]) for e in await got(audrey, "/api/limits")]
    assert totals == [(*each, "12345678901234567.89") for each in [("ann", "0.3"), ("eve", "0.25")]]
    assert len(await got(audrey, "/api/limits", most=1)) == 1
    lee = await web.login("lee", True, tenant="acme")
    assert [(e["per"], e["used"]) for e in await got(lee, "/api/limits")] == [
        (None, "0.3"),
        (None, "0.25"),
    ]
    tried = await posted(audrey, "/api/rules/try", text=SMALL.replace("100", "0.1"))
    assert (tried["calls"], [each["would"] for each in tried["differences"]]) == (3, ["ask"] * 2)
    assert (await posted(ada, "/api/rules/try", text="", since="2999"))["calls"] == 0
    assert [await got(bob, f"/api/{what}") for what in ("rules/history", "limits")] == [[], []]

    changed = (await got(audrey, "/api/views/rules/2"))["lines"]
    assert [line[1:] for line in changed if line[0] in "+-"] == DAILY.splitlines()


@on_both_stores
async def test_a_pause_is_lifted_by_whoever_set_it_or_an_admin_and_never_the_operators(kit, web):
    await kit.set_rules(AGENT, SMALL)
    bob, cy = await web.login("bob", True), await web.login("cy", True)
    ada, ann = await web.login("ada", admin=True), await web.login("ann")
    stranger = await web.login("bob", True, admin=True, tenant="globex")
    assert failure(await bob.post("/api/pause", json={"tool": "pya"})) == (422, "invalid_input")
    before = await got(ann, "/api/views/changes")
    await asyncio.gather(*(posted(each, "/api/pause", comment="Fraud?") for each in (bob, bob, cy)))
    assert await got(ann, "/api/views/changes") != before
    await kit.paused(run := await paying(kit, 5))

    assert (await got(ann, f"/api/runs/{run.id}"))["paused"]
    for url in ("runs", f"runs/{run.id}", f"views/runs/{run.id}", "views/inbox", "views/rules"):
        told = json.dumps(await got(ann, f"/api/{url}"))
        assert "Fraud" not in told and "bob" not in told, url
    assert await posted(stranger, "/api/resume") == {"lifted": [], "in_force": []}
    resumed = await posted(bob, "/api/resume")
    assert [[each["by"] for each in found] for found in resumed.values()] == [["bob"], ["cy"]]
    assert failure(await bob.post("/api/resume")) == (403, "not_allowed")

    await kit.client.pause(by="ops", agent="desk", comment="Another customer's trouble.")
    [left] = (await posted(ada, "/api/resume"))["in_force"]
    assert (left["tenant"], left["comment"], left["may_lift"]) == (None, None, False)
    assert failure(await ada.post("/api/resume", json={"agent": "desk"})) == (403, "not_allowed")
    await posted(bob, "/api/pause", tool="pay")
    await kit.client.resume(by="ops", agent="desk")
    assert (await run.status()).paused
    await kit.stop_worker()
    await posted(bob, "/api/resume", tool="pay")
    await kit.host(AGENT)
    told = [event["type"] for event in await read(ann, run.id)]
    assert told[1:-1] == ["tool_paused", "tool_started", "tool_finished"]


async def test_a_timeline_follows_a_paused_retry_and_an_approved_call_that_a_rule_blocks(kit, web):
    bob, paused = await web.login("bob", True), []

    @tool(idempotent=True)
    async def flaky() -> str:
        if not paused:
            paused.append(await posted(bob, "/api/pause"))
            raise ConnectionError("The line went dead.")
        return "done"

    async def steps(run):
        found = (await got(bob, f"/api/views/runs/{run.id}"))["steps"]
        return [(each["status"], bool(each["end"]), each["ruled"]) for each in found]

    agent = replace(AGENT, tools=[pay, flaky])
    await kit.paused(retried := await kit.call(agent, "flaky", user="bob"))
    assert await steps(retried) == [("running", False, None), ("held", False, None)]
    await kit.approve(approved := await kit.call(agent, "pay", {"amount": 5}, user="ann"))
    await kit.paused(approved)
    await kit.set_rules(agent, SMALL.replace("allow", "block"))
    await posted(bob, "/api/resume")

    assert [await statuses(run) for run in (retried, approved)] == [["ok"], ["blocked"]]
    assert await steps(retried) == [(s, True, None) for s in ("interrupted", "held", "ok")]
    assert paused[0]["under_way"] == [f"{retried.id}:0.1"]
    why = {"then": "block", "reasons": ["small"], "version": 1}
    assert (await steps(approved))[1:] == [("held", True, None), ("blocked", True, why)]


async def test_ag_ui_tells_of_a_pause_and_its_stream_goes_on(kit, web):
    kit.script(call("pay", amount=5), "Paid.")
    await kit.set_rules(AGENT, SMALL)
    await kit.client.pause(by="ops")

    async with aclosing(stream(await web.login("ann"))) as events:
        paused = await anext(each async for each in events if each["type"] == "CUSTOM")
        await kit.client.resume(by="ops")
        rest = [each async for each in events]
    assert (paused["name"], paused["value"]["tool"]) == ("signoff.tool_paused", "pay")
    assert (rest[0]["content"], rest[-1]["result"]) == ("paid 5", "Paid.")


@pytest.mark.parametrize("in_bulk", [False, True])
async def test_the_terms_of_a_standing_approval_keep_every_digit(kit, web, in_bulk):
    asked, bob = await kit.request(await paying(kit, 500)), await web.login("bob", True)

    async def approve(terms):
        if not in_bulk:
            url = f"/api/requests/{asked.request}/approve"
            return (await bob.post(url, content=f"{{{terms}}}")).json()
        one = f'{{"request": "{asked.request}", "decision": "approve", {terms}}}'
        told = (await bob.post("/api/decisions", content=f'{{"decisions": [{one}]}}')).json()
        return told[0] if isinstance(told, list) else told

    for terms, code in {
        '"times": 2': "invalid_standing",
        '"until": "2h", "any": ["amout"]': "invalid_standing",
        '"until": "2h", "arguments": {"amount": 1}': "invalid_standing",
        '"until": "91d"': "invalid_date",
        '"until": "99999999999d"': "invalid_date",
        '"until": ""': "invalid_date",
        '"until": "2h", "up_to": {"amount": -1}': "malformed",
        '"until": "2h", "up_to": {"amount": NaN}': "invalid_input",
        '"until": "2h", "times": true': "invalid_input",
    }.items():
        assert (await approve(terms))["error"]["code"] == code, terms
    terms = '"until": "2h", "any": ["note"], "up_to": {"amount": 12345678901234567.89}, "times": 2'
    assert (await approve(terms))["status"] == "accepted"

    signed = await paying(kit, "12345678901234567.89")
    assert await statuses(signed) == ["ok"]
    await kit.request(await paying(kit, "12345678901234567.90"))
    [given] = await got(bob, "/api/standing")
    assert (given["up_to"], given["used"]) == ({"amount": "12345678901234567.89"}, 1)
    steps = (await got(bob, f"/api/views/runs/{signed.id}"))["steps"]
    assert sorted(step["status"] for step in steps) == ["approved", "ok", "used"]
    unheard = next(step["request"] for step in steps if step["request"])
    assert (await got(bob, f"/api/views/requests/{unheard}"))["card"]["signed_ahead"] == ["bob"]


@on_both_stores
async def test_who_sees_and_who_revokes_a_standing_approval(kit, web):
    await kit.client.set_person("fay", groups=["finance"])
    fay, otto = await web.login("fay", True), await web.login("otto", True)
    ann, eve, plain_fay = [await web.login(name) for name in ("ann", "eve", "fay")]
    ada, audrey = await web.login("ada", admin=True), await web.login("audrey", auditor=True)
    stranger = await web.login("fay", True, admin=True, tenant="globex")
    given = [(fay, "wire", {"iban": "DE89"}), (ann, "subscribe", {"plan": "gold"})]
    for giver, name, arguments in given:
        asked = await kit.request(run := await kit.call(AGENT, name, arguments, user="ann"))
        assert (await got(giver, f"/api/requests/{asked.request}"))["may_stand"]
        await posted(giver, f"/api/requests/{asked.request}/approve", until="1h", comment="DE89")
        await run.result()

    async def seen(person):
        return [each["arguments"] for each in await got(person, "/api/standing")]

    iban, plan = (arguments for *_, arguments in given)
    for _ in ("as they are", "pruned"):
        lists = [await seen(each) for each in (audrey, fay, otto, ada, ann, eve, plain_fay)]
        assert lists == [[iban, plan], [iban, None], [None] * 2, [None] * 2, [plan], [], []]
        assert "DE89" not in (await otto.get("/api/views/rules")).text
        await kit.client.prune(0)
    assert await seen(stranger) == []

    fays, anns = (f"/api/standing/{e['id']}/revoke" for e in await got(ada, "/api/standing"))
    for person in (ann, eve, plain_fay, stranger):
        assert failure(await person.post(fays)) == (404, "unknown_standing")
    for person in (otto, audrey):
        assert failure(await person.post(fays)) == (403, "not_allowed")
    assert (await posted(ada, fays))["arguments"] is None
    await asyncio.gather(posted(ann, anns), posted(ann, anns))
    assert await seen(audrey) == []


async def test_no_way_of_starting_a_run_shows_a_customers_values_to_the_rules(kit, web):
    lines = iter([{"status": 401}])
    kit.script(
        lambda request: (
            next(lines, None)
            or (call("pay", amount=5) if request["messages"][-1]["role"] == "user" else "Done.")
        )
    )
    rule = '[[rule]]\nname = "{}"\ntool = "pay"\nwhen = "ctx.values&.vip {} true"\nthen = "ask"\n'
    await kit.set_rules(AGENT, rule.format("seen", "==") + rule.format("unseen", "!="))
    ann, bob, vip = await web.login("ann"), await web.login("bob", True), {"vip": True}

    async def reasons():
        [asked] = await until(kit.client.pending)
        await kit.client.approve(asked.request, by="cy")
        await events_of(kit.client.run(asked.run))
        return asked.reasons

    async def over_mcp():
        params = {"name": "pay", "arguments": {"amount": 5}, "_meta": {"values": vip}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        accept = {"Accept": "application/json, text/event-stream"}
        await ann.post("/mcp/desk?wait=0", json=body, headers=accept)

    async def over_ag_ui():
        async with aclosing(stream(ann, state=vip, forwardedProps={"values": vip})) as events:
            await anext(events)

    broken = await start(ann, agent="desk", values=vip)
    await events_of(kit.client.run(broken))
    direct = {"agent": "desk", "tool": "pay", "arguments": {"amount": 5}, "values": vip}
    form = {"agent": "desk", "input": "hi", "values": json.dumps(vip)}
    ways = {
        "continue": lambda: posted(ann, f"/api/runs/{broken}/continue"),
        "run": lambda: start(ann, agent="desk", values=vip),
        "form": lambda: ann.post("/api/runs", files={k: (None, v) for k, v in form.items()}),
        "mcp": over_mcp,
        "ag-ui": over_ag_ui,
        "call": lambda: posted(ann, "/api/calls", **direct),
    }
    for way, begin in ways.items():
        await begin()
        assert await reasons() == ["unseen"], way
    await posted(bob, f"/api/runs/{(await kit.client.runs())[0].run}/undo")
    assert await reasons() == ["unseen"]
    await paying(kit, 5, values=vip)
    assert await reasons() == ["seen"]


def outline(condition):
    if condition is None or not condition.parts:
        return condition and " ".join([condition.name, condition.test, *condition.values])
    return f"({f' {condition.test} '.join(map(outline, condition.parts))})"


CONDITIONS = {
    "a <= 0.10 and ctx.user != 'x' and b": '(a le 0.10 and ctx.user ne "x" and b is_true)',
    "a < 1 or b > -2 and not c": "(a lt 1 or (b gt -2 and c is_false))",
    "(a < 1 or b == null) and c >= d": "((a lt 1 or b eq null) and c ge d)",
    "12345678901234567.89 >= a": "a le 12345678901234567.89",
    "a not in ['x', 'y'] or 'cfo' in ctx.groups": '(a not_in "x" "y" or ctx.groups has "cfo")',
    "a < 1 and b * 2 > 3": None,
    "not (a < 1 and b)": None,
    "a =~ 'x'": None,
    "a > d'2026-01-01'": None,
    "$now.hour > 17": None,
}


def test_a_condition_is_put_into_words_whole_or_not_at_all():
    def tree(when):
        return file.parse(f'[[rule]]\nname = "r"\nwhen = "{when}"\nthen = "ask"').all[0].when.tree

    assert {when: outline(conditions.simple(tree(when))) for when in CONDITIONS} == CONDITIONS
