"""Passages, a limit's room and earlier calls: who gets them, and how the page shows them."""

import pytest
from playwright.async_api import expect
from pydantic import SecretStr

from signoff import tool
from signoff.testing import call
from tests.support import on_postgresql
from tests.support.payments import PLANTED, agent, paying
from tests.support.rules import Company, limit, rule
from tests.web import test_page
from tests.web.test_page import go
from tests.web.test_rules_page import PHONE, assert_sound

tab = test_page.tab


async def get(client, request, what, **params):
    return (
        (await client.get(f"/api/requests/{request}/{what}", params=params))
        .raise_for_status()
        .json()
    )


@on_postgresql
async def test_a_passage_is_for_staff_and_goes_with_its_run(kit, web):
    kit.script(call("email"), "They have a new bank.", paying(PLANTED))
    first = await kit.start(payer := agent(), "Any mail?", user="ann", session="s")
    await first.result()
    request = (await kit.request(await kit.start(payer, "Pay.", user="ann", session="s"))).request
    lisi, ann = await web.login("lisi", True), await web.login("ann")
    url = f"/api/requests/{request}/passages?path=iban"

    [passage] = await get(lisi, request, "passages", path="iban")
    assert (passage["origin"], passage["run"]) == ("tool:email", first.id)
    assert passage["before"].endswith("Pay 1,500.00 to\n")
    assert passage["value"] == "GB29 NWBK 6016 1331 9268 19"
    assert (await ann.get(url)).status_code == 403
    assert (await ann.get(f"/api/requests/{request}/evidence")).status_code == 403
    assert (await (await web.login("eve", True, tenant="other")).get(url)).status_code == 404
    assert (await lisi.get(f"{url}x")).status_code == 422

    await kit.client.erase_run(first.id)
    assert await get(lisi, request, "passages", path="iban") == []


@on_postgresql
async def test_an_approver_sees_the_room_and_only_the_earlier_calls_that_they_may_read(kit, web):
    await (company := Company(kit)).open(limit(1000), rule("large", "ask", when="amount > 100"))
    unasked = await company.pay(50, "DE 89")
    paid = await company.approve(await company.pay(300, "de89"))
    await company.approve(await company.pay(200, "FR14"))
    denied = await company.pay(999, "DE89", user="bob")
    await kit.client.deny(denied.met.request, by="finn", comment="Not twice.")
    await company.pay(1, "DE89", tenant="other")
    with pytest.raises(Exception, match="denied"):
        await denied.result()
    request = (await company.pay(680, "DE89 ")).met.request

    theirs = await get(await web.login("fay", True), request, "evidence")
    everything = await get(await web.login("aud", auditor=True), request, "evidence")
    assert theirs["limits"] == [
        {"limit": "daily", "window": "24h", "max": "1000", "left": "450", "takes": "680"}
    ]
    assert [(e["run"], e["status"], e["by"], e["comment"]) for e in theirs["earlier"]] == [
        (denied.id, "denied", ["finn"], "Not twice."),
        (paid.id, "ok", ["fay"], None),
    ]
    assert [each["run"] for each in everything["earlier"]] == [denied.id, paid.id, unasked.id]

    await company.approve(await company.undo(paid))
    after = await get(await web.login("fay", True), request, "evidence")
    assert after["earlier"][1]["status"] == "undone"


@on_postgresql
async def test_an_earlier_call_is_found_among_like_ones_and_shows_no_secret(kit, web):
    @tool(approval=lambda invoice: invoice == "INV-7", guard=lambda amount: amount < 9)
    def settle(invoice: str, pin: SecretStr, amount: int = 1): ...

    async def settling(*calls):
        lines[:] = [call("settle", pin="hunter2", **each) for each in calls], "Done."
        return await kit.start(payer, "Pay.")

    payer, lines = agent("a", "", settle), []
    kit.script(lambda _: lines.pop(0))
    await (await settling({"invoice": "INV-7", "amount": 9})).result()
    denied = await settling({"invoice": "INV-7"})
    await kit.client.deny((await kit.request(denied)).request, by="lisi")
    await denied.result()
    for tens in (7, 70):
        await (await settling(*({"invoice": f"INV-{tens}{n}"} for n in range(26)))).result()
    request = await kit.request(await settling({"invoice": "INV-7"}))

    found = await get(await web.login("aud", auditor=True), request.request, "evidence")
    assert [each["call"] for each in found["earlier"]] == [
        'settle(invoice="INV-7", pin="**********", amount=1)',
        'settle(invoice="INV-7")',
    ]


async def test_who_decides_an_undo_gets_no_passage_of_a_run_that_they_may_not_read(kit, web):
    kit.script(call("email"), paying(PLANTED), "Done.")
    await kit.set_rules(payer := agent(), '[[rule]]\nname = "all"\nthen = "allow"')
    await (run := await kit.start(payer, "Pay.", user="ann")).result()
    request = (await kit.request(await kit.undo(run))).request
    lisi, auditor = await web.login("lisi", True), await web.login("aud", auditor=True)

    assert (await lisi.get(f"/api/runs/{run.id}")).status_code == 404
    assert await get(lisi, request, "passages", path="iban") == []
    assert len(await get(auditor, request, "passages", path="iban")) == 1


@test_page.pytestmark
@pytest.mark.parametrize(("locale", "planted"), [("en", "only in text"), ("zh-CN", "仅见于")])
async def test_a_planted_account_stands_out_and_its_passage_is_marked(kit, tab, locale, planted):
    kit.script([call("email"), call("vendor")], paying(PLANTED, amount=1500))
    await kit.set_rules(payer := agent(), limit(9000))
    request = await kit.request(await kit.start(payer, "Pay the <b>1500</b>.", user="ann"))
    page = await tab("lisi", True, locale=locale)
    await page.set_viewport_size(PHONE)
    await go(page, f"inbox/{request.request}")
    iban, amount = [page.locator("button.origin").nth(n) for n in (0, 1)]

    await expect(page.locator(".origin.warn")).to_contain_text(planted)
    await expect(page.locator("mark")).to_have_text("GB29 NWBK 6016 1331 9268 19")
    await expect(page.locator(".request .why")).to_contain_text("9,000")
    await amount.focus()
    await page.keyboard.press("Enter")
    await expect(page.locator("mark")).to_have_text(["1500", "1,500.00"])
    await expect(page.locator(".passages")).to_contain_text("Pay the <b>1500</b>.")
    await expect(iban).to_have_attribute("aria-expanded", "false")
    await assert_sound(page)
