"""What a card offers to whom, in a real Chromium."""

from playwright.async_api import expect

from signoff import Agent, tool
from tests.support import next_event, statuses
from tests.web import test_page
from tests.web.test_deciders import BOTH, paid, parked, paying
from tests.web.test_page import button, go
from tests.web.test_rules_page import PHONE, assert_sound

tab, pytestmark = test_page.tab, test_page.pytestmark


async def test_a_signer_who_also_audits_changes_their_mind(kit, tab):
    run, _ = await parked(kit, paying(approvers=BOTH))
    fay, finn = await tab("fay", True, auditor=True), await tab("finn", True, locale="zh-CN")
    await expect(fay.locator(".who small")).to_have_text("Approver, Auditor")
    await expect(fay.locator(".entry")).to_contain_text("Waiting for you")
    for page in (fay, finn):
        await page.locator(".entry").click()
    await button(fay, "Approve").click()

    await expect(finn.locator(".entry")).to_have_count(0)
    await expect(finn.locator(".signatures")).to_contain_text("还需要 cfo 组 的 1 个签字")
    await expect(fay.locator(".request button")).to_have_text(["Deny"])
    await assert_sound(fay)
    await button(fay, "Deny").press("Enter")
    assert await statuses(run) == ["denied"]


async def test_an_undo_shows_its_reason_and_its_call_and_its_asker_can_withdraw_it(kit, tab):
    run, fay = await paid(kit, paying()), await tab("fay", True)
    await fay.set_viewport_size(PHONE)
    await go(fay, f"runs/{run.id}")
    await button(fay, "Undo").click()
    await fay.get_by_label("Why? (optional)").fill("Wrong <b>vendor</b>")
    await button(fay.locator("dialog"), "Undo").click()
    await expect(fay.locator(".action .notice")).to_contain_text("No other approver is known")
    await expect(fay.locator(".action .notice")).to_be_in_viewport()
    await assert_sound(fay)

    finn = await tab("finn", True)
    await finn.locator(".entry").click()
    for said in ("ReasonWrong <b>vendor</b>", "Signed byfay", "ResultPaid 700."):
        await expect(finn.locator(".reversed")).to_contain_text(said)
    await assert_sound(finn)
    await button(fay, "Withdraw the undo").click()
    await expect(finn.locator(".request button")).to_have_count(0)
    await expect(button(fay, "Undo")).to_be_visible()


async def test_a_request_that_is_asked_again_says_what_changed(kit, tab):
    left = [1000]
    _, request = await parked(kit, paying(fresh=True, summary=lambda: f"Pay from {left[0]}"))
    left[0] = 800
    await kit.client.approve(request, by="fay")
    fay = await tab("fay", True, locale="zh-CN")
    await fay.set_viewport_size(PHONE)
    await fay.locator(".entry").click()
    await expect(fay.locator(".request .summary")).to_have_text("Pay from 800")
    await expect(fay.locator(".caution")).to_have_text(
        "批准之后内容有了变化，因此再次请求审批。之前Pay from 1000现在Pay from 800"
    )
    await assert_sound(fay)


async def test_an_approver_releases_the_name_of_a_call_left_unknown(kit, tab):
    @tool(once="wire:{to}")
    def wire(to: str) -> str:
        raise ConnectionError

    agent = Agent("a", "Help.", tools=[wire])
    run = await kit.call(agent, "wire", {"to": "x"}, user="ann")
    fay, audrey = await tab("fay", True), await tab("audrey", auditor=True)
    await fay.locator(".entry").click()
    await button(fay, "Leave it unknown").click()
    await go(audrey, f"runs/{run.id}")
    await expect(audrey.locator(".action")).to_contain_text("outcome unknown")
    await expect(audrey.locator(".action button")).to_have_count(0)

    await button(fay, "Release its name").click()
    await fay.get_by_label("What did you check? (optional)").fill("The bank has none.")
    await button(fay.locator("dialog"), "Release").click()
    await expect(fay.locator(".action")).to_contain_text("fay released its name.")
    await expect(fay.locator(".action button")).to_have_count(0)
    assert (await run.audit())[-1]["comment"] == "The bank has none."
    await next_event(await kit.call(agent, "wire", {"to": "x"}, user="ann"), "tool_started")


async def test_a_request_loses_its_buttons_at_its_deadline_with_no_worker(kit, tab, monkeypatch):
    _, request = await parked(kit, paying(approvers=BOTH, timeout=3600))
    await kit.client.approve(request, by="fay")
    fay, cleo = await tab("fay", True), await tab("cleo", True)
    for page in (fay, cleo):
        await go(page, f"inbox/{request}")
        await expect(button(page, "Deny")).to_be_visible()
    await kit.stop_worker()

    [opened] = await kit.client.pending()
    monkeypatch.setattr(
        "signoff.store.rules.versions.now", lambda db: opened.expires_at.timestamp()
    )
    for page in (fay, cleo):
        await expect(page.locator(".request .expiry")).to_have_text("Expired")
        await expect(page.locator(".request button, .entry")).to_have_count(0)
