"""Who is asked, who may still act, and what they are told of why. By HTTP and in Python."""

from dataclasses import replace

import pytest

from signoff import Agent, AllOf, Approval, Escalate, Group, SignoffError, tool
from signoff.core.request_view import RequestView
from tests.support import next_event, on_both_stores, until
from tests.support.gateways import failure

BOTH = AllOf(Group("finance"), Group("cfo"))
STAFF = {"fay": ["finance"], "finn": ["finance"], "cleo": ["cfo"], "dora": ["directors"]}
TWO_GROUPS = '[[rule]]\nname = "two"\ntool = "pay"\nthen = "ask"\ngroups = ["finance", "cfo"]'


@tool(approval=True, undo=lambda amount: f"Took back {amount}.")
def pay(amount: int) -> str:
    return f"Paid {amount}."


def paying(**policy):
    return Agent("a", "Help.", model="unused", tools=[replace(pay, approval=Approval(**policy))])


async def parked(kit, agent, user="ann"):
    for name, groups in STAFF.items():
        await kit.client.set_person(name, groups=groups)
    run = await kit.call(agent, "pay", {"amount": 700}, user=user)
    return run, (await kit.request(run)).request


async def paid(kit, agent, by="fay"):
    run, request = await parked(kit, agent)
    await kit.client.approve(request, by=by)
    await run.result()
    return run


async def asked(kit, web):
    """Those whom the only request waits for. The inbox, its count and `pending` must agree."""
    found = []
    for name in STAFF:
        inbox = (await (await web.login(name, True)).get("/api/views/inbox")).json()
        assert inbox["total"] == len(inbox["cards"]) == len(await kit.client.pending(by=name))
        found += [name] * inbox["total"]
    return found


async def card(http, request):
    return (await http.get(f"/api/views/requests/{request}")).raise_for_status().json()["card"]


@on_both_stores
@pytest.mark.parametrize("by_rule", [False, True])
async def test_only_those_are_asked_whose_signature_would_fill_a_place(kit, web, by_rule):
    agent = paying(when=False) if by_rule else paying(approvers=BOTH)
    if by_rule:
        await kit.set_rules(agent, TWO_GROUPS)
    _, request = await parked(kit, agent)
    await kit.client.approve(request, by="fay")
    assert await asked(kit, web) == ["cleo"]

    await kit.client.set_person("fay", groups=["finance", "cfo"])  # She can move up.
    assert await asked(kit, web) == ["finn", "cleo"]
    await kit.client.remove_person("fay")
    assert await asked(kit, web) == ["finn", "cleo"]
    shown = await card(await web.login("cleo", True), request)
    assert (shown["signers"], shown["missing"], shown["needed"]) == ([], 2, 2)

    await kit.client.set_person("fay", groups=["finance"])
    await kit.client.approve(request, by="finn")  # It is kept, and fills nothing.
    shown = await card(await web.login("cleo", True), request)
    assert (await asked(kit, web), shown["missing"], shown["needed"]) == (["cleo"], 1, 2)


async def test_a_stand_in_is_asked_only_for_the_tools_own_places(kit, web):
    agent = paying(approvers=Group("finance"), escalate=Escalate(after=0.1, to=Group("directors")))
    await kit.set_rules(agent, TWO_GROUPS)
    run, request = await parked(kit, agent)
    await next_event(run, "request_escalated")
    assert await asked(kit, web) == [*STAFF]
    await kit.client.approve(request, by="fay")
    assert await asked(kit, web) == ["cleo"]


async def test_an_undo_with_nobody_to_approve_it_says_so_with_no_worker(kit, web):
    agent, fay = paying(), await web.login("fay", True)
    run = await paid(kit, agent)
    await kit.stop_worker()
    started = (await fay.post(f"/api/runs/{run.id}/undo")).json()
    undo = kit.client.run(started["run"])
    assert "fay asked for it" in started["warning"] == (await undo.status()).warning

    await kit.host(agent)
    assert (await kit.request(undo)).warning == started["warning"]
    finn = await web.login("finn", True)
    assert (await undo.status()).warning is None
    assert failure(await finn.post(f"/api/runs/{undo.id}/cancel")) == (403, "not_allowed")
    (await fay.post(f"/api/runs/{undo.id}/cancel")).raise_for_status()
    assert (await next_event(undo, "request_closed")).decision == "cancelled"


async def test_an_undos_reason_reaches_its_approvers_and_goes_with_an_erasure(kit, temporal):
    run = await paid(kit, paying())
    with pytest.raises(SignoffError, match="1,000 characters"):
        await kit.client.undo(run.id, by="fay", comment="x" * 1001)
    undo = await kit.client.undo(run.id, by="fay", comment="Wrong\nvendor")
    opened = await kit.request(undo)
    was = opened.undoes
    assert (was.tool, was.signers, was.result) == ("pay", ["fay"], "Paid 700.")
    assert "Their reason: Wrong vendor\n" in opened.summary
    assert opened.summary.endswith(f"It ran at {was.at:%Y-%m-%d %H:%M} UTC, signed by fay.")

    await kit.client.erase_run(undo.id)
    assert "vendor" not in str([await run.audit(), await undo.audit()])


async def test_a_lapsed_approval_names_the_rule_or_the_standing_approval(kit):
    async def asked_again(run):
        await kit.client.resume(by="ops")
        [opened] = await until(lambda: kit.client.pending(user="ann"))
        await kit.client.deny(opened.request, by="fay")
        assert "\nAsked again, because " in RequestView(opened).headline
        return [(each.code, each.names) for each in opened.lapses]

    run, request = await parked(kit, agent := paying())
    await kit.client.approve(request, by="fay", until="1h")
    await run.result()
    await kit.client.pause(by="ops")
    await next_event(
        run := await kit.call(agent, "pay", {"amount": 700}, user="ann"), "tool_paused"
    )
    await kit.client.revoke((await kit.client.standing())[0].id, by="fay")
    assert await asked_again(run) == [("standing_ended", ["fay"])]

    run, request = await parked(kit, agent)
    await kit.client.pause(by="ops")
    await kit.client.approve(request, by="fay")
    await next_event(run, "tool_paused")
    await kit.set_rules(agent, TWO_GROUPS)
    assert await asked_again(run) == [("new_rule", ["two"])]


async def test_an_approver_who_audits_has_both_roles_and_no_more(kit, web):
    both = await web.login("fay", True, auditor=True)
    own, request = await parked(kit, agent := paying(approvers=Group("finance")), user="fay")
    assert failure(await both.post(f"/api/requests/{request}/approve")) == (403, "not_allowed")
    assert failure(await both.get(f"/api/runs/{own.id}/audit")) == (403, "not_allowed")

    run, request = await parked(kit, agent)
    for route in (f"requests/{request}/approve", "pause", "resume"):
        (await both.post(f"/api/{route}", json={})).raise_for_status()
    await run.result()
    (await both.get(f"/api/runs/{run.id}/audit")).raise_for_status()
    (await both.post(f"/api/runs/{run.id}/undo")).raise_for_status()
    not_placed = await web.login("cleo", True, auditor=True)
    assert failure(await not_placed.post(f"/api/runs/{run.id}/undo")) == (403, "not_allowed")
