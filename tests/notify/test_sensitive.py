"""`sensitive=`: a marker is planted, and all that left the store is searched for it."""

import json
import logging
import re
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from temporalio.api.sdk.v1 import WorkflowMetadata

from signoff import Agent, Approval, Blocked, Escalate, Group, ToolError, Worker, ask_user, tool
from signoff.errors import RequestRefused, SignoffError
from signoff.mcp import MCPServer
from signoff.store.db.tables import MemoRow
from signoff.testing import call, call_tool
from tests.mcp import test_toolset
from tests.mcp.test_toolset import use
from tests.notify import test_slack
from tests.notify.test_slack import words
from tests.otel import test_traces
from tests.support import events_of, next_event, on_both_stores, until
from tests.support.notifications import delivered
from tests.support.slack import buttons
from tests.temporal.test_operator import reset

bank, click, collector = test_toolset.bank, test_slack.click, test_traces.collector

IBAN, OTHER, THIRD = "DE89370400440532013000", "GB29NWBK60161331926819", "NL91ABNA0417164300"


def spaced(iban):
    return " ".join(re.findall("....?|.+", iban)).lower()


class Outside:
    """All that the channels, the collector, the log and Temporal have got."""

    def __init__(self, kit, temporal, slack, mailbox, endpoint, collector, caplog):
        vars(self).update(locals())
        self.to_slack, self.labels, called = [], [], slack.call
        slack.call = lambda name, fields: self.to_slack.append(fields) or called(name, fields)

    async def message(self, request):
        await delivered(self.temporal, request, "request_opened")
        handle = self.temporal.get_workflow_handle(request.rpartition(":")[0])

        async def details():
            shown = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
            return request in shown.current_details and shown.current_details

        await until(details)
        self.labels.append(await details())
        return next(m for m in self.slack.sent_to("UFAY") if request[-8:] in json.dumps(m))

    async def lacks(self, runs, *values):
        """Not 8 characters in a row of any."""
        history = b""
        for run in runs:
            handle = self.temporal.get_workflow_handle(run.id)
            await until(lambda handle=handle: _is_closed(handle))
            for closed in await events_of(run, "request_closed"):
                await delivered(self.temporal, closed.request, "request_closed")
            for event in (await handle.fetch_history()).events:
                history += event.SerializeToString()
        await self.kit.stop_worker()
        mail = [f"{each['Subject']} {each.get_content()}" for _, each in self.mailbox.received]
        places = {
            "Slack": str([self.to_slack, self.slack.whispers]),
            "email": str(mail),
            "webhook": str(self.endpoint.events()),
            "traces": b"".join(self.collector.bodies).decode(errors="replace"),
            "log": self.caplog.text,
            "labels": str(self.labels),
            "history": history.decode(errors="replace"),
        }
        for place, text in places.items():
            bare = re.sub(r"[\W_]", "", text).lower()
            for value in values:
                pieces = (value.lower()[at : at + 8] for at in range(len(value) - 7))
                assert not [piece for piece in pieces if piece in bare], (place, value, text)
        return places


async def _is_closed(handle):
    return (await handle.describe()).close_time


@pytest.fixture
async def outside(kit, temporal, slack, mailbox, endpoint, collector, caplog, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    caplog.set_level(logging.INFO)
    for name in ("fay", "finn", "ann"):
        reach = {"slack": f"U{name.upper()}", "email": f"{name}@acme.example"}
        await kit.client.set_person(name, groups=["finance"], approver=True, **reach)
    return Outside(kit, temporal, slack, mailbox, endpoint, collector, caplog)


def payer(*, summary=None, approvers=None, **options):
    @tool(approval=Approval(summary=summary, approvers=approvers), **options)
    def pay(iban: str, amount: int, memo: str = "") -> str:
        return f"Paid {amount} to {spaced(iban)}."

    return Agent("a", "", model="unused", tools=[pay])


@on_both_stores
async def test_a_value_leaves_by_no_door_and_those_inside_get_it(kit, outside):
    paid = []

    @tool(read_only=True)
    def look_up(vendor: str) -> str:
        return IBAN

    def summary(iban, amount):
        return f"Pay {amount:,.2f} to {spaced(iban)}."

    policy = Approval(summary=summary, remind=1, escalate=Escalate(after=1, to=["finn"]))

    @tool(approval=policy, sensitive=["iban"], once="to:{iban}", idempotent=True)
    def pay(iban: str, amount: int, memo: str) -> str:
        logging.getLogger("bank").warning("paying %s", spaced(iban))
        paid.append(iban)
        if len(paid) == 1:
            raise ConnectionError(f"no route to {iban}") from KeyError(iban[4:])
        return f"Paid {iban}."

    model = kit.script(
        call("look_up", vendor="Acme"),
        call("ask_user", question=f"Is it {IBAN}?"),
        call("pay", iban=IBAN, amount=1500, memo=f"Rent for {IBAN}"),
        f"I paid {spaced(IBAN)}.",
        call("ask_user", question="More?"),
        f"Still {IBAN}.",
    )
    agent = Agent("a", "", tools=[look_up, ask_user, pay])
    run = await kit.start(agent, f"Pay {IBAN}", user="ann", session="s", values={"to": IBAN})
    await kit.answer(run, f"Yes, {IBAN}")
    opened = await kit.request(run)
    message = await outside.message(opened.request)
    assert "Pay 1,500.00 to ***." in words(message) and "Rent for ***" in words(message)
    assert list(buttons(message)) == ["Deny"] and "|Open the request>" in words(message)
    await next_event(run, "request_escalated")
    await next_event(run, "request_reminded")
    [listed] = await kit.client.pending()
    assert listed.arguments["iban"] == IBAN and spaced(IBAN) in listed.summary
    await kit.client.approve(opened.request, by="fay")
    assert await run.result() == f"I paid {spaced(IBAN)}."
    later = await kit.start(agent, "And now?", user="ann", session="s")
    await kit.answer(later, "No.")
    await later.result()

    got = await outside.lacks([run, later], IBAN)
    assert paid == [IBAN, IBAN] and f"Paid {IBAN}." in json.dumps(model.requests[3])
    assert f"Yes, {IBAN}" in json.dumps(model.requests[2])
    assert "paying ***" in got["log"] and "ConnectionError: no route to ***" in got["log"]
    assert '{"iban": "***", "amount": 1500, "memo": "Rent for ***"}' in got["traces"]
    assert all("Pay 1,500.00 to ***." in got[each] for each in ("email", "webhook", "labels"))
    assert IBAN in str(await run.audit())


async def test_edits_and_comments_are_masked_before_and_after(kit, outside):
    def guard(iban):
        if iban == THIRD:
            logging.getLogger("bank").warning("%s is barred", iban)
            raise Blocked(f"{iban} is barred.")

    agent = payer(sensitive="iban", guard=guard, approvers=Group("finance", 2))
    run = await kit.call(agent, "pay", {"iban": IBAN, "amount": 5}, user="ann")
    first = (await kit.request(run)).request
    message = await outside.message(first)
    with pytest.raises(RequestRefused, match=THIRD):
        await kit.client.approve(first, by="fay", arguments={"iban": THIRD, "amount": 5})
    edit = {"arguments": {"iban": OTHER, "amount": 4}, "comment": f"Not {IBAN}, but {OTHER}"}
    await kit.client.approve(first, by="fay", **edit)
    second = (await kit.request(run)).request
    await delivered(outside.temporal, second, "request_opened")
    await kit.client.approve(second, by="finn", comment=spaced(OTHER))
    assert await run.result() == f"Paid 4 to {spaced(OTHER)}."

    got = await outside.lacks([run], IBAN, OTHER, THIRD)
    assert 'Edited: iban="***" (was "***"), amount=4 (was 5)' in words(message)
    assert 'Edited by fay. Before: iban="***", amount=5' in got["email"]
    assert "Not ***, but ***" in got["webhook"]
    assert edit["comment"] in [each.comment for each in await kit.client.decisions()]


async def test_an_outcome_an_undo_and_a_refused_call_repeat_nothing(kit, outside):
    tries = []

    def unpay(iban):
        raise ToolError(f"{iban} is closed.")

    @tool(approval=True, sensitive=["iban"], undo=unpay, once="{iban}")
    def pay(memo: str, iban: Annotated[str, Field(max_length=22)]) -> str:
        tries.append(iban)
        if len(tries) == 1:
            raise TimeoutError(iban)
        return f"From {THIRD}.\n{'x' * 160}{iban}"

    agent = Agent("a", "", model="unused", tools=[pay])
    run = await kit.call(agent, "pay", {"memo": "m" * 470, "iban": IBAN}, user="ann")
    await kit.approve(run, by="fay")
    outcome = await kit.request(run)
    assert list(buttons(await outside.message(outcome.request))) == ["Leave it unknown"]
    await kit.client.approve(outcome.request, by="fay")
    await run.result()
    undo = await kit.client.undo(run.id, by="ann", comment=f"{IBAN} was wrong")
    reversal = await kit.request(undo)
    assert THIRD in reversal.summary
    assert list(buttons(await outside.message(reversal.request))) == ["Deny"]
    await kit.client.approve(reversal.request, by="fay")
    refused = [
        await kit.client.call("a", "pay", {"memo": ""} | given)
        for given in ({"iban": IBAN}, {"iban": OTHER * 2}, {"IBAN": THIRD})
    ]
    for each, value in zip([undo, *refused], [IBAN, IBAN, OTHER, THIRD], strict=True):
        with pytest.raises(SignoffError, match=value):
            await each.result()

    got = await outside.lacks([run, undo, *refused], IBAN, OTHER, THIRD)
    assert "Their reason: *** was wrong" in got["Slack"] and "*** is closed." in got["history"]


class Payee(BaseModel):
    name: str
    iban: Annotated[str, AfterValidator(lambda iban: OTHER), Field(alias="accountNumber")]


async def test_fields_aliases_and_secrets_are_masked_below_a_sub_agent(kit, outside):
    @tool(approval=True, sensitive=["payees.iban", "token", "limits"])
    def pay(
        payees: list[Payee], limits: dict[str, int], token: Annotated[SecretStr, Field(alias="t")]
    ) -> None:
        logging.warning("%s %s %s as %s", payees, limits, token.get_secret_value(), IBAN)

    given = {"payees": [{"name": "Acme", "accountNumber": IBAN}], "limits": {THIRD: 918273645}}
    kit.script(call("pay", t="swordfish77", **given), f"Paid {IBAN}", agent="clerk")
    kit.script(call("clerk", task=f"Pay Acme at {IBAN}"), "Done.")
    clerk = Agent("clerk", "", tools=[pay]).as_tool(approval=True)
    run = await kit.start(Agent("a", "", tools=[clerk]), "Pay.", user="ann")
    for shown in ('clerk(task="***"', '{"name": "Acme", "accountNumber": "***"}'):
        request = (await kit.request(run)).request
        message = await outside.message(request)
        assert shown in words(message) and list(buttons(message)) == ["Deny"]
        await kit.client.approve(request, by="fay")
    await run.result()
    await outside.lacks([run], IBAN, OTHER, THIRD, "swordfish77", "918273645")


async def test_a_near_names_holder_and_a_stale_summary_show_no_value(kit, outside):
    balance = [10]

    @tool(
        approval=Approval(summary=lambda iban: f"{iban[::-1]} has {balance}", fresh=True),
        sensitive=["iban"],
        once="{invoice}",
    )
    def pay(iban: str, invoice: str) -> str:
        return "paid"

    agent, runs = Agent("a", "", model="unused", tools=[pay]), []
    for iban, invoice in [(IBAN, "INV-7"), (OTHER, "inv 7")]:
        runs.append(run := await kit.call(agent, "pay", {"iban": iban, "invoice": invoice}))
        await outside.message(request := (await kit.request(run)).request)
        balance[0] += 1
        await kit.client.approve(request, by="fay")
        message = await outside.message(request := (await kit.request(run)).request)
        assert "Asked again" in words(message)
        assert ("belongs to call" in words(message)) == (iban == OTHER)
        await kit.client.approve(request, by="fay")
        await run.result()
    await outside.lacks(runs, IBAN, OTHER, IBAN[::-1], OTHER[::-1])


async def test_an_earlier_request_is_masked_by_a_worker_that_lacks_the_agent(
    kit, outside, click, temporal, signoff_database_url, monkeypatch
):
    run = await kit.call(payer(), "pay", {"iban": IBAN, "amount": 5}, user="ann")
    request = (await kit.request(run)).request
    approve, deny = buttons(message := await outside.message(request)).values()
    await kit.host(payer(sensitive=["iban"]))
    await kit.stop_worker()
    for received in (outside.to_slack, outside.mailbox.received, outside.endpoint.received):
        received.clear()

    monkeypatch.delenv("SIGNOFF_PUBLIC_URL")
    monkeypatch.delenv("SIGNOFF_SMTP_URL")
    where = {"temporal": temporal, "database_url": signoff_database_url}
    async with Worker(Agent("hr", ""), task_queue=kit.task_queue, **where):
        await click("UFAY", approve)
        [(_, said)] = await until(lambda: outside.slack.whispers)
        assert "cannot be approved here" in words(said) and "signoff pending" in words(said)
        assert len(await kit.client.pending()) == 1
        await click("UFAY", deny)
        with pytest.raises(SignoffError, match="denied"):
            await run.result()
        await delivered(temporal, request, "request_closed")
    assert "Denied by fay" in words(message)
    assert IBAN not in str([outside.to_slack, outside.endpoint.received])


async def test_without_sensitive_any_more_a_new_request_can_be_approved_in_slack(kit, outside):
    old = await kit.call(payer(sensitive=["iban"]), "pay", {"iban": IBAN, "amount": 5})
    message = await outside.message(request := (await kit.request(old)).request)
    await kit.host(agent := payer())
    await kit.client.deny(request, by="fay")
    await delivered(outside.temporal, request, "request_closed")
    assert IBAN not in words(message)
    new = await kit.call(agent, "pay", {"iban": OTHER, "amount": 5})
    assert "Approve" in buttons(await outside.message((await kit.request(new)).request))


@pytest.mark.parametrize(
    ("summary", "shown"),
    [
        ("Pay 1 to a vendor, {iban}: {amount}", "Pay 1 to a vendor, ***: ***"),
        (lambda iban: f"Pay 1 to {iban}", 'pay(iban="***", amount="***", memo="a 1")'),
    ],
)
async def test_short_values_give_the_same_message_whatever_they_are(kit, outside, summary, shown):
    agent, seen = payer(sensitive=["iban", "amount"], summary=summary), set()
    for iban, amount in [("a", 1), ("b", 2)]:
        run = await kit.call(agent, "pay", {"iban": iban, "amount": amount, "memo": "a 1"})
        message = await outside.message((await kit.request(run)).request)
        seen.add(words(message).partition("<https")[0])
    [text] = seen
    assert shown in text and "waiting for a person" in outside.caplog.text


async def test_a_short_value_costs_an_exception_its_text_and_not_its_stack(caplog):
    @tool(sensitive=["pin", "born"])
    def unlock(pin: int, born: date) -> None:
        raise KeyError(f"{pin} is not the PIN")

    called = await call_tool(unlock, {"pin": 7, "born": "1990-05-03"})
    assert called.raised == ("KeyError: '7 is not the PIN'",)
    assert "raised KeyError" in caplog.text and "in unlock" in caplog.text
    assert "7 is not" not in caplog.text


async def test_a_structured_log_keeps_its_fields_and_a_huge_line_is_cut(caplog):
    @tool(sensitive=["iban"])
    def pay(iban: str) -> None:
        logging.warning({"event": "paying", "to": [iban], "tries": 2})
        logging.warning("%s %s", " " * 19_992, iban * 100_000)
        logging.warning("%d", iban)

    await call_tool(pay, {"iban": IBAN})
    fields, huge, unfit = (record.msg for record in caplog.records[:3])
    assert fields == {"event": "paying", "to": "['***']", "tries": 2}
    assert (huge.strip(), unfit) == ("***…", "%d (its arguments don't fit)")


@on_both_stores
async def test_a_standing_approvals_bound_stays_in_and_an_erasure_takes_it(kit, outside):
    agent = payer(sensitive=["amount"])
    run = await kit.call(agent, "pay", {"iban": "x", "amount": 918273645}, user="ann")
    terms = {"until": "1h", "up_to": {"amount": 918273645}, "comment": "Always."}
    await kit.client.approve((await kit.request(run)).request, by="fay", **terms)
    later = await kit.call(agent, "pay", {"iban": "x", "amount": 918273644}, user="ann")
    assert await later.result() == "Paid 918273644 to x."
    await outside.lacks([run, later], "918273645")

    store = kit.client._services.store
    assert await store.read(lambda db: db.all(MemoRow, {MemoRow.run: run.id}))
    await kit.client.erase_run(run.id)
    assert not await store.read(lambda db: db.all(MemoRow, {MemoRow.run: run.id}))


async def test_a_parameter_may_have_the_name_that_another_has_inside_pydantic(caplog):
    await call_tool(
        tool(lambda p1, p0: logging.warning(p1 + p0), name="t", sensitive="p1"),
        {"p1": IBAN, "p0": " is plain"},
    )
    assert caplog.messages[0] == "*** is plain"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (["ibn"], "'ibn', which is no parameter. Did you mean 'iban'?"),
        (["payee.nam"], "there is no 'nam'. Did you mean 'name'?"),
        (["iban.x"], "there is no field 'x'"),
        (True, "takes parameters' names"),
        ([1], "takes parameters' names"),
    ],
)
def test_a_name_that_masks_nothing_is_an_error(given, said):
    def pay(iban: str, payee: Payee | None): ...

    with pytest.raises(TypeError, match=re.escape(said)):
        tool(pay, sensitive=given)


async def test_a_run_that_is_kept_out_of_temporal_can_be_reset_and_awaited(kit, temporal):
    run = await kit.call(payer(sensitive="iban"), "pay", given := {"iban": IBAN, "amount": 5})
    await kit.approve(run)
    await temporal.get_workflow_handle(run.id).result()
    await reset(temporal, run)
    assert await temporal.get_workflow_handle(run.id).result() == "(see the store)"

    again = {"agent": "a", "call": {"tool": "pay", "arguments": given}}  # As `run_tool` sends it.
    where = {"id": run.id, "task_queue": kit.task_queue}
    assert await temporal.execute_workflow("AgentWorkflow", again, **where) == await run.result()


async def test_a_decision_whose_edit_the_store_has_lost_approves_nothing(kit, temporal):
    run = await kit.call(payer(sensitive="iban"), "pay", {"iban": IBAN, "amount": 5})
    body = {"request": (await kit.request(run)).request, "by": "fay", "id": "x", "in_store": True}
    await temporal.get_workflow_handle(run.id).signal("approve", body)
    await kit.client.deny(body["request"], by="fay")
    assert "Send it again" in str(await run.audit())


async def test_an_mcp_servers_error_is_masked_in_the_log(bank, caplog):
    async with MCPServer(bank.command, sensitive={"*": "currency"}) as server:
        called = await use(server, "pay", amount=13, currency="reply was lost")
    assert "reply was lost" in called.raised[0]
    assert "The bank's ***." in caplog.text and "was lost" not in caplog.text
    with pytest.raises(SignoffError, match="no tool with the parameter 'curency'"):
        await MCPServer(bank.command, sensitive={"*": ["curency"]}).__aenter__()
