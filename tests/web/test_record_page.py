"""The timeline, the lists and the overview, on the page and wherever else they are read."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from playwright.async_api import expect

from signoff import Agent, AllOf, Approval, Escalate, Group, tool
from signoff.cli.commands import records
from signoff.cli.view import View
from signoff.core import edits
from signoff.store.db.tables import DecisionRow, RunRow
from signoff.testing import call
from tests.support import events_of, next_event, on_both_stores, until
from tests.support.gateways import failure
from tests.web import test_page
from tests.web.test_page import assert_accessible, button, go
from tests.wire import fragment, stream

tab, pytestmark = test_page.tab, test_page.pytestmark

LONG = "averylongname" * 4
BOTH = AllOf(Group("finance"), Group("cfo"))


@tool(approval=True)
def pay(amount: int, note: str = "") -> str:
    return "paid"


async def in_zone(page, zone):
    session = await page.context.new_cdp_session(page)
    await session.send("Emulation.setTimezoneOverride", {"timezoneId": zone})
    await page.reload()


async def test_a_timeline_tells_the_whole_story(kit, tab):
    failures = [ConnectionError("db.internal is down")]

    @tool(read_only=True)
    def look() -> str:
        if failures:
            raise failures.pop()
        return "seen"

    policy = Approval(approvers=BOTH, escalate=Escalate(0.2, Group("directors")))
    agent = Agent("a", "", tools=[look, replace(pay, approval=policy)])
    priced = stream(fragment(0, "c", "look", "{}"), {"usage": {"prompt_tokens": 9, "cost": 0.5}})
    replies = iter([{"status": 500}, priced, call("pay", amount=700), {"status": 401}])
    kit.script(lambda request: next(replies))
    await kit.client.set_person("fay", groups=["finance"])
    await kit.client.set_person("cleo", groups=["cfo"])
    run = await kit.start(agent, "Pay me 700", user="ann")
    first = (await next_event(run, "request_escalated")).request
    await kit.client.approve(first, by="fay", comment="The invoice matches.")
    await kit.client.approve(first, by="cleo", arguments={"amount": 600}, comment="Less tax.")
    await kit.client.approve((await kit.client.pending())[0].request, by="fay")
    await events_of(run)

    audrey, ann = await tab("audrey", auditor=True), await tab("ann", locale="zh-CN")
    for page in (audrey, ann):
        await go(page, f"runs/{run.id}")
    await expect(audrey.locator(".facts")).to_contain_text("At least $0.50")
    await expect(audrey.locator(".day").first).to_contain_text(str(datetime.now().year))
    await expect(audrey.locator(".attempt")).to_have_text([" · attempt 1", " · attempt 2"] * 2)
    story = ["Escalated to the group directors", "Signed by fayThe invoice matches."]
    story += ["Edited by cleoLess tax.", "Signed by cleo", "Approved by fay"]
    await expect(audrey.locator(".progress li")).to_contain_text(story)
    edited = "amount: 600 (edited from 700)"
    await expect(audrey.locator("li.tool .changes, .action .changes")).to_have_text([edited] * 2)
    await expect(audrey.locator(".reason")).to_contain_text(["was busy", "failed or", "refused"])
    await expect(audrey.locator("main .notice")).to_contain_text(re.compile("No model gave.*401"))
    await assert_accessible(audrey)

    await expect(ann.locator("main .notice")).to_have_text("没有模型给出回复。")
    await expect(ann.locator(".took").first).to_contain_text("秒")
    await expect(ann.locator(".progress li")).to_have_count(4)
    await go(audrey, "runs")
    await expect(audrey.locator("tbody td")).to_contain_text([f"pay › {edited}", "At least $0.50"])
    await go(audrey, "overview")
    await expect(audrey.locator(".tiles")).to_contain_text("At least $0.50")
    await expect(audrey.locator(".times td")).to_contain_text(["pay", "s", "s"])
    [listed] = await kit.client.runs()
    assert records._row(listed)["COST"] == "At least $0.50"
    assert "amount=600 (was 700)" in records._row(listed)["MESSAGE"][0]


async def test_reminders_in_a_row_are_one_line(kit, web):
    nagging = replace(pay, approval=Approval(remind=0.1))
    run = await kit.call(Agent("a", "", tools=[nagging]), "pay", {"amount": 1})

    async def was_reminded_twice():
        return [entry["type"] for entry in await run.audit()].count("request_reminded") > 1

    await until(was_reminded_twice)
    await kit.deny(run, by="bob")
    audrey = await web.login("audrey", auditor=True)
    [step] = (await audrey.get(f"/api/views/runs/{run.id}")).json()["steps"]
    assert [(each["what"], each["times"] > 1) for each in step["progress"]] == [
        ("reminded", True),
        ("denied", False),
    ]


@on_both_stores
async def test_lists_have_an_edit_until_it_is_erased(kit, web, capsys):
    run = await kit.call(Agent("a", "", tools=[pay]), "pay", {"amount": 700}, user="ann")
    await kit.approve(run, by="bob", arguments={"amount": 600})
    watched = View()
    for event in await events_of(run):
        watched.show(event)
    assert "✓ pay paid" in capsys.readouterr().out
    audrey, change = await web.login("audrey", auditor=True), ["amount", 700, 600]

    [listed] = (await audrey.get("/api/runs")).json()
    assert listed["title"] == (await run.status()).title == 'pay(amount=600, note="")'
    [decided] = (await audrey.get("/api/decisions")).json()
    assert decided["changes"] == listed["edits"][0]["changes"]
    assert [list(each.values()) for each in decided["changes"]] == [change]
    assert '""before"": 700' in (await audrey.get("/api/decisions?format=csv")).text
    await kit.client.erase(user="ann")
    assert [row.proposed for row in await web.store.read(lambda db: db.all(DecisionRow, {}))] == [
        None
    ]


def test_a_change_is_named_by_its_path_and_a_long_one_is_cut():
    before = {"legs": [{"amount": 7, "to": "x"}], "same": 1, "tags": [1], "body": "a" * 999}
    after = before | {"legs": [{"amount": 6, "to": "x"}], "tags": [], "body": "b"}
    assert edits.in_words(edits.changes(before, after)) == (
        f'legs.0.amount=6 (was 7), tags=[] (was [1]), body="b" (was "{"a" * 200}…")'
    )


def decision(at, **fields):
    usual = {"tenant": "", "by": "bob", "decision": "approved", "kind": "approval", "tool": "pay"}
    usual |= {"request": "r:1", "run": "r", "user": "ann", "arguments": {}, "comment": None}
    return DecisionRow(at=at.timestamp(), text=None, **usual | fields)


@on_both_stores
async def test_the_overview_times_peoples_decisions_and_has_the_readers_days(kit, web):
    now = datetime.now(UTC)
    rows = [decision(now, waited=seconds) for seconds in (900, 1, 3)]
    rows += [decision(now, waited=5, decision="denied"), decision(now, tool="old")]
    rows += [decision(now, waited=9999, decision=other) for other in ("expired", "signed")]
    rows += [decision(now - timedelta(30), waited=9999)]
    await web.store.transact(lambda db: db.insert(*rows))
    run = await kit.call(Agent("a", "", tools=[pay]), "pay", {"amount": 1})
    late = (now - timedelta(3)).replace(hour=18, minute=20)  # Past midnight in Nepal, not in India.
    began = {RunRow.started_at: late.timestamp()}
    await web.store.transact(lambda db: db.update(RunRow, {RunRow.id: run.id}, began))
    audrey = await web.login("audrey", auditor=True)

    for zone, later in [("Asia/Kolkata", 0), ("Asia/Kathmandu", 1)]:
        shown = (await audrey.get("/api/views/overview", params={"timezone": zone})).json()
        assert [d["day"] for d in shown["days"] if d["runs"]] == [f"{late + timedelta(later):%F}"]
    assert [(each["median"], each["slowest"]) for each in shown["tools"]] == [
        (4, 900),
        (None, None),
    ]
    for zone in ("Mars/Olympus", "Asia", "x" * 500):
        assert failure(await audrey.get(f"/api/runs?timezone={zone}"))[1] == "invalid_date"


async def test_decisions_are_filtered_in_the_readers_zone_and_long_ones_wrap(web, tab):
    long = {"by": LONG, "user": LONG, "tool": LONG, "arguments": {LONG: LONG * 9}}
    rows = [
        decision(datetime(2026, 7, 1, 3, 30, tzinfo=UTC), comment="The night before."),
        decision(datetime(2026, 7, 1, 4, 30, tzinfo=UTC), comment=f"{LONG} " * 9 + "End.", **long),
    ]
    await web.store.transact(lambda db: db.insert(*rows))
    audrey = await tab("audrey", auditor=True)
    await go(audrey, "decisions")
    await in_zone(audrey, "America/New_York")
    await expect(audrey.locator("tbody tr")).to_have_count(2)
    await audrey.get_by_label("From", exact=True).fill("2026年7月1日")
    await audrey.keyboard.press("Enter")
    await expect(audrey.locator("tbody tr")).to_have_text([re.compile(r"Jul 1, 2026, 12:30\sAM")])
    async with audrey.expect_download() as saved:
        await button(audrey, "Export CSV").click()
    exported = (await (await saved.value).path()).read_text("utf-8-sig")
    assert "End." in exported and "night" not in exported

    fits = "(e) => e.scrollWidth <= e.clientWidth && e.getBoundingClientRect().right <= innerWidth"
    for width in (1280, 360):
        await audrey.set_viewport_size({"width": width, "height": 800})
        for cell in await audrey.locator("tbody td").all():
            assert await cell.evaluate(fits)
            assert (await cell.bounding_box())["width"] > 60
    await assert_accessible(audrey)
