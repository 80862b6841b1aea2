"""The list of calls on the page."""

import asyncio
import threading

from playwright.async_api import expect

from signoff import Agent, tool
from signoff.testing import call
from tests.support.rules import Company, rule
from tests.web import test_page
from tests.web.test_page import button, go
from tests.web.test_rules_page import assert_sound

tab, pytestmark = test_page.tab, test_page.pytestmark


async def test_an_auditor_finds_what_ran_unsigned_and_under_which_rule(kit, tab):
    rules = [rule("small", "allow", when="amount < 10"), rule("large", "ask", when="amount > 99")]
    await (bank := Company(kit)).open(*rules, rule("never", "block", when="amount == 13"))
    small, _, _, large = [await bank.pay(n, "<b>DE89</b>" * 9) for n in (5, 50, 13, 500)]
    audrey = await tab("audrey", auditor=True)
    await audrey.get_by_role("link", name="Calls", exact=True).click()
    cleared = audrey.locator("td[data-column=Approval]")
    await expect(cleared.first).to_have_text("Asked because of “large” (rules version 1)")
    await bank.approve(large)
    await expect(cleared).to_contain_text(
        ["Signed by fay", "Blocked by “never”", "unsignedNo rule applied", "Allowed by “small”"]
    )
    await assert_sound(audrey)

    await audrey.get_by_label("nobody's approval").press("Space")
    await expect(cleared).to_have_count(2)
    async with audrey.expect_download() as saved:
        await button(audrey, "Export CSV").click()
    exported = (await (await saved.value).path()).read_text("utf-8-sig")
    assert small.id in exported and large.id not in exported
    await audrey.locator("tbody a").last.press("Enter")
    await expect(audrey).to_have_url(f"{audrey.url.partition('#')[0]}#/runs/{small.id}")

    for locale in ("en", "zh-CN"):
        phone = await tab("ada", True, auditor=True, admin=True, locale=locale)
        await phone.set_viewport_size({"width": 360, "height": 740})
        await go(phone, "calls")
        await expect(phone.locator("tbody tr")).to_have_count(4)
        await assert_sound(phone)


async def test_a_call_shows_as_it_runs_though_nothing_else_about_its_run_changes(kit, tab):
    may_end = asyncio.Event(), threading.Event()

    @tool
    async def pay():
        await may_end[0].wait()

    kit.script(call("pay"), lambda request: may_end[1].wait(60) and "Done.")
    pages = [await tab("audrey", auditor=True), await tab("ann")]
    run = await kit.start(Agent("a", "", tools=[pay]), "Pay.", user="ann")
    for page in pages:
        await go(page, "calls")
    for status, step in zip(["running", "done"], may_end, strict=True):
        for page in pages:
            await expect(page.locator("td[data-column=Status]")).to_have_text(status)
        step.set()
    await run.result()
