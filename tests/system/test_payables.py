"""The accounts-payable example, on real processes."""

import json
from datetime import timedelta

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from examples import payables
from signoff import Person, RequestRefused
from signoff.testing import ScriptedModel, call, call_tool
from tests.support import events_of, next_event, statuses
from tests.support.processes import REPO

FAY, CLEO = Person("fay", groups=["finance"]), Person("cleo", groups=["cfo"])
RULES = REPO / "examples" / "payables.toml"


def test_it_is_short():
    assert len((REPO / "examples" / "payables.py").read_text().splitlines()) < 100


@pytest.mark.parametrize(
    ("tenant", "invoice", "amount", "signers", "status"),
    [
        ("acme", "INV-1", "240", [], "ok"),
        ("globex", "INV-1", "240", [], "blocked"),
        ("globex", "INV-1", "1000", [], "waiting"),
        ("globex", "INV-1", "1000", [FAY], "ok"),
        ("globex", "INV-3", "10000.01", [FAY, Person("finn", groups=["finance"])], "waiting"),
        ("globex", "INV-3", "10000.01", [CLEO, FAY], "ok"),
    ],
)
async def test_the_amount_says_who_signs(
    tmp_path, monkeypatch, tenant, invoice, amount, signers, status
):
    monkeypatch.chdir(tmp_path)
    arguments = {"invoice": invoice, "amount": amount}
    called = await call_tool(
        payables.pay, arguments, tenant=tenant, approved_by=signers, rules=RULES
    )

    assert (called.status, (tmp_path / payables.BANK).exists()) == (status, status == "ok")


async def test_a_company_with_no_rules_is_asked_about_everything(kit):
    await kit.set_rules(payables.payables, RULES, tenant="globex")
    small = {"invoice": "INV-1", "amount": "240"}
    opened = await kit.request(await kit.call(payables.payables, "pay", small, tenant="acme"))

    assert (opened.waits_for, opened.reasons) == ("1 signature from group finance", [])


async def test_small_invoices_go_unsigned_up_to_the_daily_limit(
    kit, temporal, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    await kit.client.set_person("fay", tenant="acme", groups=["finance"])
    assert not (await kit.set_rules(payables.payables, RULES, tenant="acme")).warnings

    async def pay(invoice):
        arguments = {"invoice": invoice, "amount": payables.INVOICES["acme"][invoice]["amount"]}
        return await kit.call(payables.payables, "pay", arguments, tenant="acme")

    for invoice in ("INV-1", "INV-4"):
        [started] = await events_of(run := await pay(invoice), "tool_started")
        assert started.reasons == ["small invoices"]
    handle = temporal.get_workflow_handle(run.id)
    shown = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "ended ok, under `small invoices`" in shown.current_details

    opened = await kit.approve(third := await pay("INV-5"), by="fay")
    await third.result()

    assert opened.reasons == ["small invoices in a day"]
    paid = map(json.loads, (tmp_path / payables.BANK).read_text().splitlines())
    assert [each["signers"] for each in paid] == [[], [], ["fay"]]
    assert [each.used for each in await kit.client.limits(tenant="acme")] == [240 + 860 + 950]


async def test_a_worker_killed_between_two_signatures_loses_neither_and_pays_once(site):
    client, bank = site.client, site.folder / payables.BANK
    await client.set_person("fay", tenant="acme", groups=["finance"])
    await client.set_person("cleo", tenant="acme", groups=["cfo"])
    await client.set_person("gus", tenant="globex", groups=["finance", "cfo"])

    def script(request):
        return "Done." if request["messages"][-1]["role"] == "tool" else call("pay", **steel)

    steel = {"invoice": "INV-3", "amount": "48000.00"}
    with ScriptedModel(script) as model:
        site.use(model)
        worker = site.spawn("worker", "examples.payables:payables")
        run = await client.start("payables", "Pay INV-3.", tenant="acme", user="ann")
        opened = await next_event(run, "request_opened")
        assert opened.summary == "Pay 48,000.00 to Harbour Steel for INV-3"
        assert opened.reminder.every == 4 * 3600
        assert abs(opened.escalation.at - opened.at - timedelta(days=1)) < timedelta(minutes=5)
        with pytest.raises(RequestRefused, match="gus may not decide"):
            await client.approve(opened.request, by="gus")
        await client.approve(opened.request, by="fay")
        await next_event(run, "request_signed")

        worker.kill()
        worker.wait()
        assert await client.approve(opened.request, by="cleo") == "queued"
        assert not bank.exists()
        site.spawn("worker", "examples.payables:payables")
        [closed] = await events_of(run, "request_closed")
        assert (closed.signers, await statuses(run)) == (["fay", "cleo"], ["ok"])

        again = await client.start("payables", "Pay INV-3.", tenant="acme", user="bob")
        assert await statuses(again) == ["blocked"]
    [payment] = map(json.loads, bank.read_text().splitlines())
    assert payment == {"company": "acme", **steel, "signers": ["fay", "cleo"]}

    theirs = {"invoice": "INV-3", "amount": "10000.01"}  # The same number, in another company.
    other = await client.call("payables", "pay", theirs, tenant="globex")
    assert "too few people" in (await next_event(other, "request_opened")).warning
