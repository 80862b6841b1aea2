"""Rules, limits, standing approvals and pauses on the page, in a real Chromium."""

import re

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from signoff.testing import call
from tests.support import statuses
from tests.web import test_page
from tests.web.test_page import button, go, say
from tests.web.test_rules import AGENT, paying

tab, pytestmark = test_page.tab, test_page.pytestmark

RULES = """timezone = "Asia/Shanghai"

[[rule]]
name = "small payments"
tool = "pay"
when = "amount <= 1000 and ctx.user != 'guest'"
then = "allow"

[[rule]]
name = "large <b>payments</b>"
tool = "pay"
when = "amount > 2000"
then = "ask"

[[rule]]
name = "a new account"
tool = "wire"
first_time = "iban"
then = "ask"
groups = ["finance", "cfo"]

[[rule]]
name = "absurd"
tool = "pay"
agent = "desk"
when = "amount * 2 > 1000000"
then = "block"

[[limit]]
name = "daily payments"
tool = "pay"
sum = "amount"
per = "ctx.user"
window = "24h"
max = 9000.50
"""
PHONE = {"width": 360, "height": 640}


async def assert_sound(page):
    found = (await Axe().run(page)).response["violations"]
    assert [(each["id"], [node["html"] for node in each["nodes"]]) for each in found] == []
    parts = page.locator("html, .scroller")
    assert await parts.evaluate_all("all => all.every((e) => e.scrollWidth <= e.clientWidth)")


async def test_the_rules_read_as_sentences_and_their_limits_fill_as_calls_start(kit, tab):
    await kit.set_rules(AGENT, RULES.replace("<= 1000", "<= 500"), by="ada")
    bob, audrey = await tab("bob", True), await tab("audrey", auditor=True, locale="zh-CN")
    await bob.get_by_role("link", name="Rules").click()
    await expect(bob.locator(".bars li")).to_have_text(["Used0 of 9,000.50"])
    await kit.set_rules(AGENT, RULES, by="ada")
    allowed, blocked = await paying(kit, "999.99"), await paying(kit, 10**6)
    await (await paying(kit, 20, "eve")).result()

    await expect(bob.locator(".bars li")).to_have_text(  # He may read neither run.
        ["Unnamed999.99 of 9,000.50", "Unnamed20 of 9,000.50"]
    )
    await expect(bob.locator(".items p")).to_have_text(
        [
            "For calls of pay, amount may add up to 9,000.50 in any 24 hours, counted separately "
            "by the user. Beyond that, ask an approver.",
            'Allow calls of pay, if amount is at most 1000 and the user is not "guest".',
            "Ask an approver about calls of pay, if amount is over 2000.",
            "Ask a different person from each of finance, cfo about calls of wire in which iban is "
            "new.",
            "Block calls of pay by desk, if amount * 2 > 1000000.",
        ]
    )
    await expect(bob.locator(".items code").first).to_contain_text("ctx.user != 'guest'")
    await expect(bob.locator("h3").nth(2)).to_have_text("large <b>payments</b>")
    await bob.locator("summary", has_text="Version 2").press("Enter")
    await expect(bob.locator(".difference :is(del, ins)")).to_contain_text(["<= 500", "<= 1000"])
    await assert_sound(bob)

    await audrey.set_viewport_size(PHONE)
    await go(audrey, "rules")
    await expect(audrey.locator("main")).to_contain_text('amount 不超过 1000 且 用户 不是 "guest"')
    await expect(audrey.locator(".bars li")).to_contain_text(["ann", "eve"])
    await expect(audrey.locator("main button")).to_have_count(0)
    await assert_sound(audrey)
    for run, why in [(allowed, "依据“small payments”放行"), (blocked, "依据“absurd”拦截")]:
        await go(audrey, f"runs/{run.id}")
        await expect(audrey.locator(".timeline .why")).to_have_text(f"{why}（规则第 2 版）")


async def test_a_pause_shows_at_once_wherever_a_run_does_and_a_customer_learns_no_more(kit, tab):
    kit.script(call("pay", amount=3000), "All done.")
    await kit.set_rules(AGENT, RULES)
    await kit.client.start("desk", "Pay me", user="ann", session="s")
    ann, bob, cy = await tab("ann"), await tab("bob", True), await tab("cy", True)
    await go(ann, "chat/s")
    await bob.locator(".entry").click()
    await go(cy, "rules")
    await cy.get_by_label("Why pause?").fill("Fraud <i>alarm</i>")
    await cy.keyboard.press("Enter")

    for page in (ann, bob):
        for part in (".entry", ".request header", ".notice"):
            await expect(page.locator(part)).to_contain_text("paused")
    await expect(bob.locator(".request")).to_contain_text("because of “large <b>payments</b>”")
    await assert_sound(bob)
    await button(bob, "Approve").click()
    await expect(ann.locator(".call summary")).to_contain_text("paypaused")
    await expect(ann.locator("body")).not_to_contain_text(re.compile("Fraud|cy|Rules|Working"))
    await assert_sound(ann)
    await bob.get_by_role("link", name="Timeline").click()
    await expect(bob.locator(".timeline .badge")).to_have_text(["replied", "approved", "paused"])
    await bob.get_by_role("link", name="See the pause").click()
    await expect(bob.locator("blockquote")).to_have_text("Fraud <i>alarm</i>")
    await expect(button(bob, "Lift")).to_have_count(0)

    await button(cy, "Lift").click()
    await button(cy.locator("dialog"), "Lift").click()
    await expect(ann.locator(".markdown")).to_have_text("All done.")
    for page in (ann, bob):
        await expect(page.locator(".badge, .notice, .count", has_text="paused")).to_have_count(0)


async def test_an_approver_on_a_phone_signs_for_exactly_what_is_shown_and_revokes_it(kit, tab):
    first = await paying(kit, 300)
    asked = await kit.request(first)
    bob = await tab("bob", True)
    await bob.set_viewport_size(PHONE)
    await go(bob, f"inbox/{asked.request}")
    await button(bob, "Approve, and don't ask again for…").press("Enter")
    await expect(bob.get_by_label("Don't ask again for")).to_be_focused()
    await expect(bob.locator(".signed-for li")).to_have_text(['amount is "300"', 'note is ""'])
    for key in ("ArrowDown", "Tab", "ArrowDown", "Tab"):
        await bob.keyboard.press(key)
    await bob.keyboard.type("1,000")
    await expect(bob.locator(".notice")).to_contain_text("plain digits")
    await expect(button(bob, "Approve, and don't ask again")).to_be_disabled()
    await bob.get_by_label("The most for amount").fill("12345678901234567.89")
    await bob.get_by_label("In later calls, note may be").select_option("any")
    terms = ["amount is from 0 to 12,345,678,901,234,567.89", "note is anything"]
    await expect(bob.locator(".signed-for li")).to_have_text(terms)
    await expect(bob.locator(".signed-for")).to_contain_text("For 8 hours, you also sign every pay")
    await assert_sound(bob)
    await button(bob, "Approve, and don't ask again").press("Enter")
    await first.result()

    [given] = await kit.client.standing()
    assert round((given.until - given.at).total_seconds() / 3600) == 8
    second = await paying(kit, "12345678901234567.89")
    assert await statuses(second) == ["ok"]
    await go(bob, f"runs/{second.id}")
    await bob.locator(".person summary").click()
    await bob.get_by_role("link", name="Open this request").click()
    await expect(bob.locator(".request .why")).to_have_text("bob signed by a standing approval")
    await go(bob, "rules")
    await expect(bob.locator(".items li li")).to_have_text(terms)
    await assert_sound(bob)
    await button(bob, "Revoke").press("Enter")
    await expect(bob.locator(".items")).to_have_count(0)
    await kit.request(await paying(kit, 1))
    await go(bob, f"runs/{first.id}")
    await expect(bob.locator(".standing .badge")).to_have_text(["given", "revoked"])


async def test_a_customer_who_said_not_to_ask_again_can_take_that_back(kit, tab):
    kit.script(*[call("subscribe", plan="gold"), "Done."] * 2)
    await kit.start(AGENT, "Subscribe", user="ann", session="s")
    ann = await tab("ann")
    await go(ann, "chat/s")
    await button(ann, "Confirm, and don't ask again for…").click()
    await button(ann, "Confirm, and don't ask again").click()
    await expect(ann.locator(".markdown")).to_have_text("Done.")
    await say(ann, "Again")
    await expect(ann.locator(".request").nth(1)).to_contain_text("by a standing approval")

    await ann.get_by_role("link", name="Standing approvals").click()
    await button(ann, "Revoke").click()
    await expect(ann.locator("main")).to_contain_text("None.")
    assert await kit.client.standing() == []
