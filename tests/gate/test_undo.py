"""Reversing what was done, through the same gate."""

import asyncio
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from temporalio.client import WorkflowFailureError

from signoff import (
    Agent,
    AllOf,
    Approval,
    Blocked,
    Group,
    RequestRefused,
    RunFailed,
    SignoffError,
    ToolContext,
    ToolError,
    Worker,
    connect,
    tool,
)
from signoff.store.calls import requests
from signoff.testing import call
from tests.support import events_of, gateways, on_both_stores, statuses
from tests.support.terminals import objects, signoff


class Books:
    """`pay` can be reversed, and `mail` cannot."""

    def __init__(self):
        self.lines, self.contexts, self.final = [], [], set()

    def reverse(self, ctx, invoice):
        if invoice in self.final:
            raise ToolError(f"{invoice} has settled.")
        self.lines.append(f"-{invoice}")
        self.contexts.append(ctx)
        return f"Reversed {invoice}."

    def agent(self, **options):
        def unpaid(invoice):
            if self.lines.count(invoice) > self.lines.count(f"-{invoice}"):
                raise Blocked("It is paid.")

        @tool(**{"undo": self.reverse, "guard": unpaid} | options)
        def pay(invoice: str, amount: int = 1) -> str:
            self.lines.append(invoice)
            return f"Paid {invoice}."

        @tool
        def mail() -> str:
            return "Sent."

        @tool(read_only=True)
        def look() -> str:
            return "Seen."

        return Agent("clerk", "", tools=[pay, mail, look])


@pytest.fixture
def books():
    return Books()


def pay(invoice):
    return call("pay", invoice=invoice)


async def finished(kit, agent, *script, **options):
    kit.script(*script, "Done.")
    run = await kit.start(agent, "Go.", **options)
    await run.result()
    return run


async def keys_of(run):
    return [event.key for event in await events_of(run, "tool_finished")]


async def failure(run):
    with pytest.raises(RunFailed) as failed:
        await run.result()
    return failed.value


@on_both_stores
async def test_a_run_is_undone_newest_first_as_its_own_user_and_only_once(kit, books):
    script = pay("A"), call("look"), pay("A"), pay("B"), pay("C")
    who = {"user": "ann", "tenant": "acme", "values": {"city": "Oslo"}}
    run = await finished(kit, books.agent(), *script, **who)
    assert await statuses(run) == ["ok", "ok", "blocked", "ok", "ok"]
    a, _, _, b, c = await keys_of(run)

    assert await (await kit.undo(b)).result() == {b: "Reversed B."}
    undo = await kit.undo(run, by="bob")
    assert await undo.result() == {c: "Reversed C.", a: "Reversed A."}
    assert await (await kit.undo(run)).result() == await (await kit.undo(a)).result() == {}
    assert books.lines == ["A", "B", "C", "-B", "-C", "-A"]

    ctx = books.contexts[-1]
    assert (ctx.user, ctx.tenant, ctx.values, ctx.undoes) == (*who.values(), a)
    assert ctx.key == (await keys_of(undo))[-1]
    for audit in (await run.audit(), await undo.audit()):
        links = [entry for entry in audit if entry.get("reversal") == ctx.key]
        assert (links[0]["type"], links[0]["key"], links[0]["by"]) == ("undo_requested", a, "bob")
    assert [e["status"] for e in await run.audit() if e["type"] == "undo_finished"] == ["ok"] * 3


async def test_it_stops_at_a_write_with_no_undo(kit, books):
    run = await finished(kit, books.agent(), pay("A"), call("mail"), pay("B"))
    stopped = await failure(await kit.undo(run))
    assert stopped.code == "blocked"
    assert "mail has no undo=" in stopped.message
    assert books.lines == ["A", "B", "-B"]


async def test_it_stops_at_a_reversal_that_fails_and_can_be_tried_again(kit, books):
    run = await finished(kit, books.agent(), pay("A"), pay("B"), pay("C"))
    books.final.add("B")
    stopped = await failure(await kit.undo(run))
    assert (stopped.code, "B has settled." in stopped.message) == ("error", True)
    assert books.lines[3:] == ["-C"]

    books.final.clear()
    await (await kit.undo(run)).result()
    assert books.lines[3:] == ["-C", "-B", "-A"]


async def test_it_stops_at_a_call_that_may_not_have_happened(kit, books):
    kit.script(pay("A"), call("mail"), pay("B"), "Done.")
    kit.crash(after="mail")
    run = await kit.start(books.agent(), "Go.")
    doubt = await kit.deny(run)
    await run.result()

    assert "may or may not have happened" in (await failure(await kit.undo(run))).message
    with pytest.raises(SignoffError, match="ended unknown"):
        await kit.undo(doubt.key)
    assert books.lines == ["A", "B", "-B"]


async def test_a_reversal_in_doubt_is_not_repeated_even_if_its_tool_is_idempotent(kit, books):
    run = await finished(kit, books.agent(idempotent=True), pay("A"))
    kit.crash(after="undo_pay")
    undo = await kit.undo(run)
    assert (await kit.deny(undo)).kind == "outcome"
    assert (await failure(undo)).code == "unknown"

    assert (await failure(await kit.undo(run))).code == "blocked"
    assert books.lines == ["A", "-A"]


async def test_an_undo_that_is_a_tool_says_what_a_repeat_would_do(kit, books):
    def find(invoice, result):
        return f"Found: {result}" if f"-{invoice}" in books.lines else None

    @tool(reconcile=find)
    def reverse(context: ToolContext, invoice: str, result: str) -> str:
        return books.reverse(context, invoice)

    run = await finished(kit, books.agent(undo=reverse), pay("A"))
    kit.crash(after="undo_pay")
    assert list((await (await kit.undo(run)).result()).values()) == ["Found: Paid A."]
    assert books.lines == ["A", "-A"]


async def test_it_needs_the_approvals_that_the_original_needed_from_someone_else(kit, books):
    def when():  # It would not ask for one by the time of the undo.
        return not books.lines

    agent = books.agent(approval=Approval(when, approvers=["ann", "bob", "cy"]))
    run = await kit.call(agent, "pay", {"invoice": "A"}, user="ann")
    await kit.approve(run, by="bob", arguments={"invoice": "B"})
    await kit.approve(run, by="cy")
    await run.result()

    undo = await kit.undo(run, by="bob")
    request = await kit.request(undo)
    assert (request.tool, request.arguments["invoice"]) == ("undo_pay", "B")
    assert request.summary.startswith('Undo pay(invoice="B", amount=1), as bob asks')
    for by in ("bob", "ann", "eve"):
        with pytest.raises(RequestRefused) as refused:
            await kit.client.approve(request.request, by=by)
        assert refused.value.code == "not_allowed"
    with pytest.raises(RequestRefused, match="Leave out the edit"):
        await kit.client.approve(request.request, by="cy", arguments={"invoice": "A"})
    assert books.lines == ["B"]

    await kit.client.approve(request.request, by="cy")
    await undo.result()
    assert (books.lines, books.contexts[0].approved_by) == (["B", "-B"], "cy")


async def test_an_undo_that_only_its_asker_could_approve_is_blocked(kit, books):
    run = await kit.call(books.agent(approval=Approval(approvers=["bob"])), "pay", {"invoice": "A"})
    await kit.approve(run, by="bob")
    await run.result()
    assert (await failure(await kit.undo(run, by="bob"))).code == "blocked"
    assert books.lines == ["A"]


async def test_it_needs_as_many_signatures_as_the_original(kit, books):
    for name, group in {"fay": "finance", "uma": "finance", "cleo": "cfo"}.items():
        await kit.client.set_person(name, groups=[group])

    def signers(invoice):  # The payment itself changes its answer.
        return Group("finance") if invoice in books.lines else AllOf(Group("finance"), Group("cfo"))

    run = await kit.call(books.agent(approval=Approval(approvers=signers)), "pay", {"invoice": "A"})
    await kit.client.approve((await kit.approve(run, by="uma")).request, by="cleo")
    await run.result()

    undo = await kit.undo(run, by="uma")
    request = (await kit.approve(undo, by="cleo")).request
    with pytest.raises(RequestRefused, match="uma asked for this undo"):
        await kit.client.approve(request, by="uma")
    assert books.lines == ["A"]
    await kit.client.approve(request, by="fay")
    await undo.result()
    assert books.lines == ["A", "-A"]


async def test_its_approvers_function_still_says_who_holds_a_place_today(kit, books):
    names = ["fay"]
    agent = books.agent(approval=Approval(approvers=lambda: names))
    run = await kit.call(agent, "pay", {"invoice": "A"})
    await kit.approve(run, by="fay")
    await run.result()

    names[:] = ["newt"]
    assert (await kit.request(await kit.undo(run))).approvers == ["newt"]


@on_both_stores
async def test_undos_from_many_places_at_once_reverse_once(kit, books):
    run = await finished(kit, books.agent(), pay("A"), pay("B"))
    undos = await asyncio.gather(*(kit.undo(run) for _ in range(5)))
    await asyncio.gather(*(undo.result() for undo in undos), return_exceptions=True)
    assert books.lines == ["A", "B", "-B", "-A"]


async def test_a_call_that_was_undone_while_this_undo_waited_is_skipped(kit, books):
    kit.script(pay("A"), pay("B"), pay("C"), "Done.")
    run = await kit.start(books.agent(approval=lambda invoice: invoice == "C"), "Go.")
    await kit.approve(run)
    a, b, c = await keys_of(run)
    whole = await kit.undo(run)
    await (await kit.undo(b)).result()
    await kit.approve(whole)

    assert list(await whole.result()) == [c, a]
    assert books.lines[3:] == ["-B", "-C", "-A"]


async def test_the_name_of_an_action_is_free_only_once_it_is_undone(kit, books):
    agent = books.agent(once="invoice:{invoice}", guard=None, approval=True)
    run = await kit.call(agent, "pay", {"invoice": "A"})
    await kit.approve(run)
    await run.result()
    await kit.deny(denied := await kit.undo(run))
    assert (await failure(denied)).code == "denied"
    assert (await failure(await kit.call(agent, "pay", {"invoice": "A"}))).code == "blocked"

    await kit.approve(undo := await kit.undo(run))
    await undo.result()
    await kit.approve(again := await kit.call(agent, "pay", {"invoice": "A"}))
    await again.result()
    assert books.lines == ["A", "-A", "A"]


async def test_a_sub_agents_actions_are_undone_with_the_run(kit, books):
    kit.script(pay("A"), "Paid.", agent="clerk")
    boss = Agent("boss", "", tools=[books.agent()])
    run = await finished(kit, boss, call("clerk", task="Pay A."))
    with pytest.raises(SignoffError, match="is a sub-agent"):
        await kit.undo((await keys_of(run))[-1])
    await (await kit.undo(run)).result()
    assert (books.lines, books.contexts[0].path) == (["A", "-A"], ("boss", "clerk"))


async def test_a_long_undo_continues_as_new_and_repeats_nothing(kit, books, temporal, limits):
    run = await finished(kit, books.agent(), *map(pay, "ABC"))
    limits(history_events=1)
    undo = await kit.undo(run)
    assert len(await undo.result()) == 3
    assert books.lines == ["A", "B", "C", "-C", "-B", "-A"]
    await temporal.get_workflow_handle(undo.id).result()
    [started, *_] = (await temporal.get_workflow_handle(undo.id).fetch_history()).events
    assert started.workflow_execution_started_event_attributes.continued_execution_run_id


async def test_no_other_tenant_or_user_can_stand_in(kit, books, temporal, signoff_database_url):
    run = await kit.call(books.agent(), "pay", {"invoice": "A"}, user="ann", tenant="acme")
    await run.result()
    async with connect(temporal, database_url=signoff_database_url, tenant="other") as other:
        with pytest.raises(SignoffError, match="There is no call or run"):
            await other.undo(run.id, by="bob")

    given = {"agent": "clerk", "tenant": "acme", "user": "eve", "undo": {"of": run.id, "by": "bob"}}
    with pytest.raises(WorkflowFailureError) as failed:
        await temporal.execute_workflow(
            "AgentWorkflow", given, id=f"undo-{run.id}", task_queue=kit.task_queue
        )
    assert (failed.value.cause.type, books.lines) == ("unknown_run", ["A"])


class Receipt(BaseModel):
    total: Decimal


async def test_it_gets_the_arguments_that_ran_and_the_result_as_its_type(kit):
    seen = []

    async def void(ticket, result: Receipt):
        seen.append((ticket, result))

    @tool(undo=void)
    def charge(ticket: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> Receipt:
        seen.append((ticket, Receipt(total=Decimal("0.10"))))
        return seen[0][1]

    run = await kit.call(Agent("till", "", tools=[charge]), "charge")
    await run.result()
    await (await kit.undo(run)).result()
    assert seen == [seen[0]] * 2


async def test_what_cannot_be_undone_starts_nothing(kit, books):
    run = await kit.call(books.agent(approval=True), "pay", {"invoice": "A"}, user="ann")
    request = await kit.request(run)

    async def refusal(target, by="bob"):
        with pytest.raises(SignoffError) as refused:
            await kit.client.undo(target, by=by)
        return refused.value.code

    assert [await refusal(run.id), await refusal(request.key)] == ["cannot_undo"] * 2
    assert await refusal("nothing") == "unknown_run"
    assert await refusal(run.id, by=None) == await refusal(run.id, by=" ") == "invalid_input"
    await kit.client.approve(request.request, by="bob")
    await run.result()
    await kit.client.erase("ann")
    assert await refusal(run.id) == "cannot_undo"
    assert len(await kit.client.runs()) == 1


@tool(approval=True)
def with_a_policy(invoice: str): ...


@tool
def with_a_typo(invoce: str): ...


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"undo": lambda invoce: None}, "the undo function takes 'invoce'"),
        ({"undo": with_a_typo}, "the undo function takes 'invoce'"),
        ({"undo": "reverse"}, "undo must be a function"),
        ({"undo": with_a_policy}, "cannot have"),
        ({"undo": lambda: None, "read_only": True}, "nothing to undo"),
    ],
)
def test_a_wrong_undo_fails_when_the_tool_is_defined(books, options, complaint):
    with pytest.raises(TypeError, match=complaint):
        books.agent(**options)


async def test_over_http_one_approver_asks_and_another_approves(kit, web, books):
    ann, eve = await web.login("ann"), await web.login("eve", approver=True)
    bob, cy = await web.login("bob", approver=True), await web.login("cy", approver=True)
    agent = books.agent(approval=Approval(approvers=["bob", "cy"]))
    run = await kit.call(agent, "pay", {"invoice": "A"}, user="ann")
    paid = await kit.approve(run, by="bob")
    await run.result()

    route = f"/api/runs/{run.id}/undo"
    assert gateways.failure(await ann.post(route)) == (403, "not_allowed")
    assert gateways.failure(await eve.post(route)) == (404, "unknown_run")
    assert gateways.failure(await bob.post(route, json={"key": "x:0.1"})) == (422, "invalid_input")
    undo = (await bob.post(route, json={"key": paid.key})).json()["run"]
    request = await gateways.first_request(cy)
    assert (request["undo_by"], (await bob.get("/api/requests")).json()) == ("bob", [])
    await cy.post(f"/api/requests/{request['request']}/approve")
    assert (await gateways.read(bob, undo))[-1]["output"] == {paid.key: "Reversed A."}


async def test_the_command_line_undoes_and_shows_it_in_the_audit(site, books, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    async with Worker(books.agent()):
        run = await site.client.call("clerk", "pay", {"invoice": "A"}, tenant="acme")
        [key] = await keys_of(run)
        done = await signoff(site, "undo", key, "--by", "bob", "--json")
    assert (done.returncode, objects(done.stdout)[-1]["output"]) == (0, {key: "Reversed A."})
    audit = (await signoff(site, "audit", run.id)).stdout
    assert "bob asked to reverse pay" in audit
    assert "undone" in audit


async def test_an_undo_that_waits_is_not_asked_again_because_a_release_rewords_it(kit):
    returned = []

    @tool(approval=Approval(fresh=True), undo=lambda amount: returned.append(amount))
    def pay(amount: int): ...

    await kit.approve(run := await kit.call(Agent("a", "", tools=[pay]), "pay", {"amount": 7}))
    await run.result()
    request = await kit.request(undo := await kit.undo(run))
    as_released = request.model_copy(update={"summary": request.summary.rpartition("\n")[0]})
    await kit.client._store.write(
        undo.id, lambda tx: requests.revise(tx, requests.get(tx, request.request), as_released)
    )
    await kit.client.approve(request.request, by="lisi")

    async for event in undo.events(request.seq):
        assert event.type != "request_opened"
    assert returned == [7]
