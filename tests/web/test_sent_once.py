"""A message is sent once, whatever becomes of the tab, the request or its reply."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from signoff import Agent, ask_user, tool
from signoff.testing import call
from tests.support import events_of, on_both_stores, until
from tests.support.gateways import start
from tests.support.samples import PNG
from tests.web.test_page import button, pytestmark, say, tab  # noqa: F401

# ruff: noqa: F811

PHOTO = {"name": "photo.png", "mimeType": "image/png", "buffer": PNG}


@tool(approval=True)
def pay() -> str:
    return "paid"


AGENT = Agent("a", "Help.", tools=[pay, ask_user])
FIRST_REPLIES = {
    "ended": "Hello.",
    "waiting": call("pay"),
    "asking": call("ask_user", question="?"),
}


class Line:
    """Holds the next thing that a tab sends, until the test says what becomes of it."""

    @classmethod
    async def of(cls, page, web):
        line = cls()
        line._held, line._web = asyncio.get_running_loop().create_future(), web
        await page.route("**/api/**", line._hold)
        return line

    async def _hold(self, route):
        sent = route.request
        if sent.method != "POST" or sent.url.endswith("acknowledge") or self._held.done():
            return await route.fallback()
        self._held.set_result(route)

    async def held(self):
        return await self._held

    async def deliver(self):
        """It reaches the gateway, and the tab hears nothing."""
        sent = (await self._held).request
        headers = {k: v for k, v in sent.headers.items() if k.startswith(("auth", "idem", "cont"))}
        http = await self._web.login("nobody")
        reply = await http.post(sent.url, headers=headers, content=sent.post_data_buffer)
        if not (sent.url.endswith("/answer") and reply.status_code == 409):  # Its copy was first.
            reply.raise_for_status()


@pytest.fixture
async def chat(kit, tab):
    """Opens a chat whose run is in this state. Later, the model says only "Noted."."""

    async def chat(state):
        first = iter([FIRST_REPLIES[state]] if state != "new" else [])
        kit.script(lambda request: next(first, "Noted."))
        await kit.host(AGENT)
        ann = await tab("ann")
        if state != "new":
            await say(ann, "hi")
            await expect(ann.locator(".markdown, .request")).to_have_count(1)
            await settled(ann)
        return ann

    return chat


def box(page):
    return page.get_by_label("Message", exact=True)


async def settled(page):
    await expect(page.locator(".unconfirmed, .composer .spinner-icon, .working")).to_have_count(0)


async def heard(kit):
    """All that the user has said, in any way."""
    said = []
    for run in reversed(await kit.client.runs()):
        for entry in await kit.client.run(run.run).audit():
            if entry["type"] in ("run_started", "user_message", "request_closed"):
                said.append(entry.get("input") or entry.get("text"))
    return [each for each in said if each != "hi"]


@pytest.mark.parametrize("state", ["new", "ended", "waiting", "asking"])
@pytest.mark.parametrize("arrives", ["before", "after"])
async def test_a_reload_in_mid_send_leaves_nothing_to_send_again(kit, web, chat, state, arrives):
    ann = await chat(state)
    line = await Line.of(ann, web)
    await say(ann, "Pay me")
    await (line.deliver() if arrives == "before" else line.held())
    await ann.reload()
    await expect(box(ann)).to_have_value("")
    await expect(ann.locator(".markdown").last).to_have_text("Noted.")
    await settled(ann)
    if arrives == "after":
        await line.deliver()

    await box(ann).press("Enter")
    await say(ann, "Thanks")
    await expect(ann.locator(".bubble").last).to_have_text("Thanks")
    await settled(ann)
    assert await heard(kit) == ["Pay me", "Thanks"]


async def test_typing_on_and_a_second_enter_repeat_nothing(kit, web, chat):
    ann = await chat("new")
    line = await Line.of(ann, web)
    await say(ann, "Pay me")
    route = await line.held()
    await ann.keyboard.press("Enter")
    await ann.keyboard.type("Thanks")
    await route.fallback()
    await expect(ann.locator(".markdown")).to_have_text(["Noted."])
    await settled(ann)

    await expect(box(ann)).to_have_value("Thanks")
    await ann.keyboard.press("Enter")
    await expect(ann.locator(".markdown")).to_have_count(2)
    assert await heard(kit) == ["Pay me", "Thanks"]


@pytest.mark.parametrize("state", ["ended", "waiting", "asking"])
async def test_a_message_typed_again_after_an_error_is_the_same_one(kit, web, chat, state):
    ann = await chat(state)
    line = await Line.of(ann, web)
    await say(ann, "Pay me")
    await (await line.held()).abort()
    await expect(button(ann, "Send again")).to_be_visible()
    await say(ann, "Pay me")
    await expect(ann.locator(".markdown").last).to_have_text("Noted.")
    await settled(ann)
    await line.deliver()

    await expect(box(ann)).to_have_value("")
    assert await heard(kit) == ["Pay me"]


async def test_a_copy_of_a_tab_does_not_send_its_draft_again_but_words_can_be_repeated(kit, chat):
    ann = await chat("ended")
    await box(ann).fill("Pay me")
    async with ann.context.expect_page() as opened:
        await ann.evaluate("void window.open(location.href)")  # It copies the tab's storage.
    for page in (ann, await opened.value):
        await expect(box(page)).to_have_value("Pay me")
        await box(page).press("Enter")
        await expect(box(page)).to_have_value("")
        await expect(page.locator(".markdown").last).to_have_text("Noted.")
        await settled(page)
    assert await heard(kit) == ["Pay me"]

    await say(ann, "Pay me")
    await expect(ann.locator(".bubble")).to_have_text(["hi", "Pay me", "Pay me"])


@pytest.mark.parametrize("arrived", [True, False])
async def test_a_reload_neither_repeats_a_message_nor_sends_it_without_its_file(kit, chat, arrived):
    ann = await chat("ended")
    # The reply never comes. A route cannot pass a file's content on.
    await ann.evaluate(
        """arrived => {
            const real = fetch;
            window.fetch = (url, options) => url !== "api/runs" ? real(url, options) :
                new Promise(() => arrived && real(url, options));
        }""",
        arrived,
    )
    await ann.locator("input[type=file]").set_input_files(PHOTO)
    await say(ann, "Pay me")
    await until(lambda: heard(kit) if arrived else True)
    await ann.reload()
    if not arrived:
        await expect(ann.locator(".notice")).to_have_text("To send it, attach photo.png again.")
        assert await heard(kit) == []
        await ann.locator("input[type=file]").set_input_files(PHOTO)
        await button(ann, "Send again").click()

    await expect(ann.locator(".files.sent img")).to_have_count(1)
    await settled(ann)
    await expect(box(ann)).to_have_value("")
    await expect(button(ann, "Remove photo.png")).to_have_count(0)
    assert await heard(kit) == ["Pay me"]


async def test_a_refused_message_comes_back_to_the_box_with_its_file(kit, web, chat):
    ann = await chat("ended")
    line = await Line.of(ann, web)
    await ann.locator("input[type=file]").set_input_files(PHOTO)
    await say(ann, "Pay me")
    await ann.keyboard.type("Thanks")
    refusal = {"error": {"code": "too_many_runs", "message": "Not now."}}
    await (await line.held()).fulfill(status=429, body=json.dumps(refusal))

    await expect(ann.locator(".notice")).to_have_text("Not now.")
    await expect(box(ann)).to_have_value("Pay me\nThanks")
    await expect(button(ann, "Remove photo.png")).to_be_visible()


@on_both_stores
async def test_a_session_takes_a_key_once_by_either_route(kit, web):
    kit.script(call("pay"), "Noted.", "Done.")
    await kit.host(AGENT)
    ann = await web.login("ann")
    ann.headers["Idempotency-Key"] = f"first {kit.task_queue}"
    run = kit.client.run(await start(ann, "Pay me", session="s"))
    await kit.request(run)
    (await ann.post(f"/api/runs/{run.id}/messages", json={"text": "Pay me"})).raise_for_status()

    ann.headers["Idempotency-Key"] = f"second {kit.task_queue}"
    (await ann.post(f"/api/runs/{run.id}/messages", json={"text": "Today"})).raise_for_status()
    await run.cancel()
    await events_of(run)

    assert await start(ann, "Today", session="s") == run.id
    assert await heard(kit) == ["Pay me", "Today", None]
