"""The page, in a real Chromium."""

import asyncio
import json
import os
import re
import shutil
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

from signoff import REQUESTER, Agent, AllOf, Approval, Blocked, Group, ask_user, tool
from signoff.store.people import tokens
from signoff.testing import call
from tests.support import chunk, events_of, until
from tests.support.gateways import FIRST_HALF, WHOLE, WORDS, Halting
from tests.support.samples import PDF, PNG

# The first takes far less CPU.
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser"]
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
QUIET = "gpu quic background-networking component-update sync"

pytestmark = pytest.mark.skipif(
    not CHROMIUM and os.environ.get("CI") != "true", reason="needs chromium on PATH"
)
expect.set_options(timeout=40_000)


def at_most_1000(amount):
    if amount > 1000:
        raise Blocked("That is too much.")


@tool(approval=Approval(timeout=7200), guard=at_most_1000)
def pay(amount: int, note: str = "", account: int = 2**63 - 1) -> str:
    return f"paid {amount} to {account}"


@tool(approval=Approval(approvers=REQUESTER))
def subscribe() -> str:
    return "subscribed"


@tool
def wire() -> str:
    raise ConnectionError("The line went dead.")


@tool(read_only=True, return_directly=True)
def echo(text: str) -> str:
    return text


AGENT = Agent("a", "Help.", tools=[pay, subscribe, wire, echo, ask_user])


@pytest.fixture(autouse=True)
def temporal_ui(isolated_environment, monkeypatch):
    monkeypatch.setenv("SIGNOFF_TEMPORAL_UI", "http://127.0.0.1:9")


@asynccontextmanager
async def chromium():
    assert CHROMIUM, "Install chromium."
    async with async_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield await browser.new_context()
        await browser.close()


@pytest.fixture
async def tab(web):
    """Opens a logged-in tab. No test may see a script error, a broken policy or another host."""
    problems = []

    async def open(name, approver=False, *, locale=None, **roles):
        context = await window.browser.new_context(locale=locale) if locale else window
        page = await context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on(
            "request",
            lambda sent: (
                sent.url.removeprefix("blob:").startswith(web.url) or problems.append(sent.url)
            ),
        )
        await page.goto(f"{web.url}/?agent=a#token={await web.token(name, approver, **roles)}")
        await expect(page.locator(".who b")).to_have_text(name)
        return page

    async with chromium() as window:
        yield open
    assert problems == []


async def host(kit, *script, agent=AGENT):
    model = kit.script(*script)
    await kit.host(agent)
    return model


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def go(page, fragment):
    await page.goto(f"{page.url.partition('#')[0]}#/{fragment}")


async def assert_accessible(page):
    found = (await Axe().run(page)).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], [node["html"] for node in each["nodes"]]) for each in serious] == []


async def test_an_attached_photo_shows_to_the_customer_and_the_approver(kit, tab):
    model = await host(kit, "What next?", call("pay", amount=700), "All done.")
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    files = {"photo.png": PNG, "wrong.png": PNG, "invoice.pdf": PDF}
    await ann.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "text/html", "buffer": data} for name, data in files.items()]
    )
    await button(ann, "Remove wrong.png").click()
    await say(ann, "It arrived broken")
    await expect(ann.locator(".markdown")).to_have_text("What next?")
    await say(ann, "Pay me")
    await expect(ann.locator(".request")).to_contain_text("Waiting for approval")
    await go(bob, f"inbox/{(await kit.client.pending())[0].request}")

    for page in (ann, bob):
        await expect(page.locator(".files.sent img")).to_have_js_property("naturalWidth", 120)
        await expect(page.get_by_role("link", name="invoice.pdf")).to_be_visible()
    kinds = [part["type"] for part in model.requests[0]["messages"][-1]["content"]]
    assert kinds == ["text", "image_url", "file"]


async def test_a_request_shows_its_signatures_and_follows_an_edit(kit, tab):
    both = replace(pay, approval=Approval(approvers=AllOf(Group("finance"), Group("cfo"))))
    await host(kit, call("pay", amount=700), "All done.", agent=replace(AGENT, tools=[both]))
    await kit.client.set_person("fay", groups=["finance"])
    await kit.client.set_person("cleo", groups=["cfo"])
    ann, fay, cleo = await tab("ann"), await tab("fay", True), await tab("cleo", True)
    await say(ann, "Pay me")
    for approver in (fay, cleo):
        await approver.locator(".entry").click()
    await button(fay, "Approve").click()

    waits = ["Signed by fay", "Waits for 1 more signature from group cfo"]
    for page in (fay, cleo):
        await expect(page.locator(".signatures .badge")).to_have_text(waits)
    await expect(ann.locator(".signatures")).to_contain_text("Signatures still needed: 1")
    await expect(fay.locator(".tally")).to_have_text("0 waiting")
    await expect(button(fay, "Approve")).to_have_count(0)
    await expect(fay.locator(".request")).to_contain_text("Waiting for approval")

    await button(cleo, "Edit").click()
    await expect(cleo.locator(".request .controls")).to_contain_text("Someone else must also sign")
    await cleo.get_by_label("amount", exact=True).fill("600")
    await button(cleo, "Approve as edited").click()
    await fay.get_by_role("link", name="Open the new request").click()
    await expect(fay.locator(".sheet > .request .signatures")).to_contain_text("Signed by cleo")
    changed = ["amount=700", "amount=600"]
    await expect(fay.locator(".sheet > .request .caution dd")).to_have_text(changed)
    await button(fay, "Approve").click()
    await expect(ann.locator(".request").last).to_contain_text("Approved by cleo, fay")


async def test_an_undo_says_who_asks_and_cannot_be_edited(kit, tab):
    agent = replace(AGENT, tools=[replace(pay, undo=lambda amount: f"took back {amount}")])
    run = await kit.call(agent, "pay", {"amount": 700}, user="ann")
    await kit.approve(run)
    await run.result()
    bob, cy = await tab("bob", approver=True), await tab("cy", approver=True)
    await go(cy, f"runs/{run.id}")
    await button(cy, "Undo").click()
    await button(cy.locator("dialog"), "Undo").click()
    await expect(cy.locator(".action")).to_contain_text("Undo asked for by cywaiting")
    await expect(button(cy, "Undo")).to_have_count(0)
    undo = kit.client.run((await kit.client.runs())[0].run)
    await bob.locator(".entry").click()
    await expect(bob.locator(".request")).to_contain_text(re.compile("Undo pay.*as cy asks"))
    await expect(button(bob, "Approve")).to_be_visible()
    await expect(button(bob, "Edit")).to_have_count(0)
    await button(bob, "Approve").click()

    assert list((await undo.result()).values()) == ["took back 700"]
    await bob.get_by_role("link", name="Timeline").click()
    await expect(bob.locator(".timeline .name")).to_have_text(["Approval · bob", "undo_pay"])
    await expect(cy.locator(".action .badge")).to_have_text(["undone", "done"])


async def test_two_tabs_are_two_people_and_an_edit_reaches_the_tool(kit, tab):
    model = await host(kit, ["Let me **see**.", call("pay", amount=700)], "All done.")
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    assert "token" not in ann.url
    await say(ann, "Pay me")
    await expect(ann.locator(".request")).to_contain_text("Waiting for approval")
    await expect(button(ann, "Approve")).to_have_count(0)

    await bob.locator(".entry").click()
    await expect(bob.locator(".facts")).to_contain_text("Asked byann")
    await expect(bob.locator(".request .expiry")).to_have_text("Expires in 2 hours")
    await expect(bob.locator(".history")).to_contain_text(re.compile("Pay me.*Let me see"))
    await expect(bob.locator(".arguments")).to_contain_text(str(2**63 - 1))
    await button(bob, "Edit").click()
    for amount, refusal in [("1,0", "must be JSON"), ("5000", "That is too much")]:
        await bob.get_by_label("amount", exact=True).fill(amount)
        await button(bob, "Approve as edited").click()
        await expect(bob.locator(".notice")).to_contain_text(refusal)
    await assert_accessible(bob)
    await bob.get_by_label("amount", exact=True).fill("600")
    await button(bob, "Approve as edited").click()

    for page in (ann, bob):
        await expect(page.locator(".request")).to_contain_text("Approved by bob, with an edit")
    await expect(ann.locator(".markdown").last).to_have_text("All done.")
    await expect(bob.locator(".action")).to_contain_text("paid 600")
    await expect(bob.locator(".notice")).to_have_count(0)
    assert f"paid 600 to {2**63 - 1}" in model.requests[-1]["messages"][-1]["content"]

    await bob.get_by_role("link", name="Timeline").click()
    await expect(bob.locator(".timeline .name")).to_have_text(
        ["scripted", "Approval · bob", "pay", "scripted"]
    )
    await expect(bob.locator(".took")).to_have_text([re.compile(r"^[\d.]+ (ms|sec)$")] * 4)
    [run] = await kit.client.runs()
    await expect(bob.get_by_role("link", name="Temporal")).to_have_count(0)
    audrey = await tab("audrey", auditor=True)
    await go(audrey, f"runs/{run.run}")
    link = await audrey.get_by_role("link", name="Temporal").get_attribute("href")
    assert link == f"http://127.0.0.1:9/namespaces/default/workflows/{run.run}"


async def test_an_approver_denies_by_keyboard_on_a_phone(kit, tab):
    await host(kit, call("pay", amount=7, note="x" * 300 + "\u202egnp.exe"), "Sorry.")
    run = await kit.client.start("a", "Pay " + "y" * 300, user="ann")
    bob = await tab("bob", approver=True)
    await bob.set_viewport_size({"width": 360, "height": 640})

    async def tab_to(target):
        await expect(target).to_be_visible()
        for _ in range(20):
            await bob.keyboard.press("Tab")
            if await target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    await tab_to(bob.locator(".entry"))
    await bob.keyboard.press("Enter")
    await tab_to(bob.get_by_label("Comment", exact=True))
    await expect(bob.locator(".arguments")).to_contain_text("\\u202egnp.exe")
    for part in ("html", ".scroller"):
        assert await bob.locator(part).evaluate("element => element.scrollWidth") <= 360
    await assert_accessible(bob)
    await bob.keyboard.type("Not today.")
    await tab_to(button(bob, "Deny"))
    await bob.keyboard.press("Enter")

    [closed] = await events_of(run, "request_closed")
    assert (closed.decision, closed.by, closed.comment) == ("denied", "bob", "Not today.")


async def test_a_user_answers_and_confirms_in_line_and_an_approver_settles_a_doubt(kit, tab):
    question = call("ask_user", question="Which?")
    await host(kit, question, question, call("subscribe"), call("wire"), "Done.")
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    await say(ann, "hi")
    await ann.get_by_label("Your answer").fill("In the card.")
    await button(ann, "Answer").click()
    await expect(ann.locator(".request")).to_have_count(2)
    await say(ann, "In the composer.")
    await button(ann, "Confirm").click()

    await bob.locator(".entry").click()
    await expect(bob.locator(".history .verdict").first).to_have_text("In the card.")
    await expect(bob.locator(".history")).to_contain_text("In the composer.")
    await expect(ann.locator(".request").last).to_contain_text("Someone will check")
    await expect(ann.locator("main")).not_to_contain_text("ConnectionError")
    await button(bob, "Run it again").click()
    await bob.get_by_role("link", name="Open the request that waits now").click()
    await expect(bob.locator(".timeline .badge")).to_have_text(
        ["in doubt", "run again", "in doubt", "waiting"]
    )
    await bob.get_by_label("Comment", exact=True).fill("I rang the bank.")
    await button(bob, "Enter its result").click()
    await bob.get_by_label("What the call returned").fill("It went through.")
    await bob.keyboard.press("Enter")
    decided = bob.locator(".sheet > .request")
    await expect(decided).to_contain_text(re.compile("Result entered by bob.*I rang the bank"))

    [run] = await kit.client.runs()
    results = [event.result for event in await events_of(kit.client.run(run.run), "tool_finished")]
    assert results == ["In the card.", "In the composer.", "subscribed", "It went through."]


async def test_a_reload_and_a_restart_in_mid_answer_lose_and_double_nothing(kit, web, tab):
    await host(kit, answer := Halting())
    ann = await tab("ann")
    await say(ann, "hi")
    await expect(ann.locator(".markdown")).to_have_text([FIRST_HALF])
    await ann.reload()
    await expect(ann.locator(".markdown")).to_have_text([FIRST_HALF])

    await web.stop()
    await expect(ann.locator(".banner")).to_be_visible()
    await web.start()
    await expect(ann.locator(".banner")).to_be_hidden()
    await expect(ann.locator(".markdown")).to_have_text([FIRST_HALF])
    answer.go.set()

    await expect(ann.locator(".markdown")).to_have_text([WHOLE])
    await expect(ann.locator(".bubble")).to_have_text(["hi"])
    [run] = await kit.client.runs()

    async def all_acknowledged():
        status = await kit.client.run(run.run).status()
        positions = status.positions
        return status.finished_at and positions.reader_acknowledged == positions.store_committed

    await until(all_acknowledged)


async def test_a_discarded_draft_disappears(kit, tab):
    def falter():
        yield chunk("A false start")
        answer.go.wait(120)

    answer, replies = Halting(), iter([{"sse": falter(), "then": "drop"}, "The real thing."])
    await host(kit, lambda request: next(replies))
    ann = await tab("ann")
    await say(ann, "hi")
    await expect(ann.locator(".markdown")).to_have_text(["A false start"])
    await kit.stop_worker()
    answer.go.set()
    await expect(ann.locator(".status")).to_contain_text("taking longer than usual")

    await kit.host(AGENT)
    await expect(ann.locator(".markdown")).to_have_text(["The real thing."])
    await expect(ann.locator(".status")).to_be_empty()


async def test_continue_goes_on_from_a_failed_runs_draft(kit, tab):
    cut = {"sse": list(map(chunk, WORDS[:60])), "then": "drop"}
    replies = iter([cut, {"status": 401}, "".join(WORDS[60:])])
    await host(kit, lambda request: next(replies))
    ann = await tab("ann")
    await say(ann, "hi")
    await expect(ann.locator(".notice")).to_have_text(
        "Sorry, something went wrong on our side.Nothing was changed."
    )
    await button(ann, "Continue").click()

    for _ in range(2):
        await expect(ann.locator(".run")).to_have_count(2)
        await expect(ann.locator(".markdown")).to_have_text([WHOLE])
        await expect(ann.locator(".bubble")).to_have_text(["hi"])
        await expect(button(ann, "Continue")).to_have_count(0)
        await ann.reload()


async def test_enter_in_an_ime_sends_nothing_and_withdrawing_asks_first(kit, tab):
    await host(kit, call("pay", amount=1))
    ann = await tab("ann")
    ime = await ann.context.new_cdp_session(ann)
    await ime.send(
        "Input.imeSetComposition", {"text": "tui", "selectionStart": 3, "selectionEnd": 3}
    )
    await ime.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await ime.send("Input.insertText", {"text": "退款"})
    await ann.keyboard.press("Shift+Enter")
    await ann.keyboard.type("680")
    await button(ann, "Send").dblclick(delay=150)

    await expect(ann.locator(".request")).to_contain_text("Waiting for approval")
    assert await ann.locator(".bubble").all_text_contents() == ["退款\n680"]
    await button(ann, "Withdraw the request").click()
    await ann.keyboard.press("Enter")  # The focus is on "Keep waiting".
    await expect(ann.locator("dialog")).to_have_count(0)
    assert len(await kit.client.pending()) == 1
    await button(ann, "Withdraw the request").click()
    await button(ann, "Withdraw").click()
    await expect(ann.locator(".notice")).to_have_text(
        re.compile("was withdrawn.*Nothing was changed")
    )
    await expect(ann.locator(".call summary")).to_have_text("paycancelled, and changed nothing")
    assert [run.status for run in await kit.client.runs()] == ["cancelled"]


async def test_two_sub_agents_of_one_name_stay_apart_and_a_stand_in_is_labelled(kit, tab):
    def task_in(request):
        return json.loads(request["messages"][-1]["content"])["task"]

    helper = Agent("helper", "Repeat.", description="Repeats.")
    script = kit.script(lambda request: task_in(request) * 30, agent="helper")
    script.model = replace(script.model, name="stand-in")
    tasks = [call("helper", task="left "), call("helper", task="right ")]
    await host(kit, tasks, "Both done.", agent=Agent("a", "Delegate.", tools=[helper]))
    ann = await tab("ann")
    await say(ann, "hi")

    await expect(ann.locator(".run > .speaker > .markdown")).to_have_text(["Both done."])
    await expect(ann.locator(".call .markdown")).to_have_text(
        [re.compile(r"^(left\s*){30}$"), re.compile(r"^(right\s*){30}$")]
    )
    await expect(ann.locator(".stand-in")).to_have_count(2)
    await expect(ann.locator(".call .stand-in")).to_have_count(2)


async def test_html_from_users_models_and_tools_stays_text(kit, tab):
    html = '<img src="/x" onerror="document.title=1"><script>document.title=1</script>'
    await host(kit, [html, call("pay", amount=1, note=html), call(html)], call("echo", text=html))
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    await say(ann, html)
    await bob.locator(".entry").click()
    await bob.get_by_label("Comment", exact=True).fill(html)
    await button(bob, "Approve").click()
    await expect(ann.locator(".markdown")).to_have_text([html, html])
    await expect(bob.locator(".sheet > .request .verdict")).to_have_text(html)

    elements = "main img, main script, .entries img"
    assert [await page.locator(elements).count() for page in (ann, bob)] == [0, 0]
    await bob.get_by_role("link", name="Timeline").click()
    await expect(bob.locator(".timeline")).to_contain_text(html)
    assert await bob.locator(elements).count() == 0
    # Even a mistake in the page's own code could not parse HTML.
    with pytest.raises(Exception, match="TrustedHTML"):
        await ann.evaluate("document.body.innerHTML = '<b>'")


async def test_a_chat_goes_on_while_it_waits_in_any_number_of_tabs(kit, tab):
    await host(kit, call("pay", amount=700), "About a day.", "All done.")
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    await say(ann, "Pay me")
    await bob.locator(".entry").click()
    others = [await tab("ann") for _ in range(5)]
    for other in others:
        await other.locator(".entry").click()
    await say(others[-1], "How long?")

    for page in (ann, *others):
        await expect(page.locator(".bubble")).to_have_text(["Pay me", "How long?"])
        await expect(page.locator(".markdown")).to_have_text(["About a day."])
    await expect(bob.locator(".since")).to_have_text("ann has written sinceHow long?")
    await ann.get_by_label("Message", exact=True).fill("Not sent yet")
    await ann.get_by_role("link", name="Timeline").click()
    await ann.get_by_role("link", name="Back").click()
    await button(bob, "Approve").click()
    await expect(ann.locator(".markdown").last).to_have_text("All done.")
    await expect(ann.get_by_label("Message", exact=True)).to_have_value("Not sent yet")


async def test_a_lost_reply_and_an_outage_mend_themselves(kit, web, tab):
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await host(kit, call("pay", amount=700), "All done.")
    ann, bob = await tab("ann"), await tab("bob", approver=True)
    await ann.route("**/api/runs", lose_the_reply)
    await say(ann, "Pay me")
    await expect(ann.locator(".request")).to_contain_text("Waiting for approval")
    await expect(ann.get_by_label("Message", exact=True)).to_have_value("")
    await expect(ann.locator(".notice")).to_have_count(0)

    await expect(bob.locator(".entry")).to_be_visible()
    await web.stop()
    await bob.locator(".entry").click()
    await expect(bob.locator("main")).to_contain_text("This will load by itself.")
    await say(ann, "Hello?")
    await expect(ann.locator(".dock .notice")).to_contain_text("out of reach")
    await expect(ann.locator(".banner")).to_be_visible()
    await web.start()
    await expect(button(bob, "Approve")).to_be_visible()
    await expect(ann.locator(".notice")).to_have_count(0)
    await expect(ann.locator(".unconfirmed")).to_contain_text("Hello?This may not have arrived.")
    await assert_accessible(ann)
    await button(ann, "Send again").click()
    await expect(ann.locator(".bubble")).to_have_text(["Pay me", "Hello?"])


async def test_decisions_with_no_worker_show_to_all_and_each_sender_learns_the_verdict(
    kit, tab, monkeypatch
):
    monkeypatch.setattr("signoff.client.signals.VERDICT_SECONDS", 0.1)
    await host(kit, call("pay", amount=700), "All done.")
    run = await kit.client.start("a", "Pay me", user="ann")
    bob, cy = await tab("bob", approver=True), await tab("cy", approver=True)
    for page in (bob, cy):
        await page.locator(".entry").click()
    await kit.stop_worker()
    await button(bob, "Approve").click()
    await expect(cy.locator(".request")).to_contain_text("bob's approval is sent")
    await button(cy, "Deny").click()
    await bob.reload()
    await expect(bob.locator(".request")).to_contain_text("Then cy's denial")
    await expect(bob.locator("main")).to_contain_text("No worker can take this")

    await kit.host(AGENT)
    await run.result()
    await expect(cy.locator(".request")).to_contain_text(
        re.compile("Approved by bob.*Your denial didn't count")
    )
    await expect(bob.locator(".notice")).to_have_count(0)


async def test_a_long_inbox_is_searched_and_decided_in_bulk_and_an_auditor_finds_it(kit, tab):
    await host(kit, lambda request: "Done.")
    await asyncio.gather(
        *(kit.client.call("a", "pay", {"amount": 100 + n}, user="ann") for n in range(31)),
        *(kit.client.call("a", "pay", {"amount": n, "note": "键盘"}, user="eve") for n in (1, 2)),
    )
    bob = await tab("bob", approver=True)
    await expect(bob.locator(".tally")).to_have_text("33 waiting")
    await button(bob, "Show more").click()
    await expect(bob.locator(".entry").nth(30)).to_be_focused()
    top = await bob.locator(".listed").evaluate("list => list.scrollTop")
    await kit.client.call("a", "pay", {"amount": 999}, user="ann")
    await expect(bob.locator(".entry")).to_have_count(34)
    await expect(bob.locator(".entry").nth(30)).to_be_focused()
    assert await bob.locator(".listed").evaluate("list => list.scrollTop") == top > 0

    await bob.get_by_label("Search").fill("键盘 EVE")
    await expect(bob.locator(".tally")).to_have_text("2 of 34")
    await bob.get_by_label("Select all shown").check()
    await bob.get_by_label("Comment for all").fill("Under warranty.")
    await button(bob, "Deny 2").click()
    await expect(bob.locator("dialog li")).to_have_count(2)
    await assert_accessible(bob)
    await button(bob, "Deny").click()
    await expect(bob.locator(".tally")).to_have_text("0 of 32")

    audrey = await tab("audrey", auditor=True)
    await expect(audrey.locator(".tiles b").first).to_have_text("32")
    await expect(audrey.locator(".bars").last).to_have_text("pay0 / 2 / 0")
    await assert_accessible(audrey)
    await audrey.get_by_role("link", name="Decisions").click()
    await expect(audrey.locator("tbody tr")).to_contain_text(["Under warranty."] * 2)
    await assert_accessible(audrey)
    async with audrey.expect_download() as saved:
        await button(audrey, "Export CSV").click()
    assert (await (await saved.value).path()).read_text("utf-8-sig").count("键盘") == 2
    for since, shown in [("01/02/2026", ".notice"), ("2999", ".nothing")]:
        await audrey.get_by_label("From", exact=True).fill(since)
        await audrey.keyboard.press("Enter")
        await expect(audrey.locator(f"main {shown}")).to_be_visible()
    await audrey.get_by_role("link", name="Runs").click()
    await expect(audrey.locator("tbody tr")).to_have_count(34)  # Decisions has a User field too.
    await audrey.get_by_label("User").fill("eve")
    await audrey.keyboard.press("Enter")
    await expect(audrey.locator("tbody tr")).to_have_count(2)


async def test_a_customer_picks_an_agent_and_reads_chinese(kit, tab):
    kit.script(call("pay", amount=700), "好了。")
    await kit.host(AGENT, replace(AGENT, name="billing", description="账单"))
    ann = await tab("ann", locale="zh-CN")
    await ann.get_by_label("billing").check()
    await assert_accessible(ann)
    await ann.get_by_label("消息", exact=True).fill("退款")
    await ann.keyboard.press("Enter")

    await expect(ann.locator(".request")).to_contain_text("等待审批")
    await assert_accessible(ann)
    assert [run.agent for run in await kit.client.runs()] == ["billing"]


async def test_a_revoked_token_leads_back_to_the_login_form(web, tab):
    ann = await tab("ann")
    await web.store.transact(tokens.revoke, "ann")
    await expect(ann.locator(".login")).to_contain_text("unknown or revoked")
    await ann.get_by_label("Token").fill(f" {await web.token('ann')} ")
    await ann.keyboard.press("Enter")
    await expect(ann.locator(".who b")).to_have_text("ann")
