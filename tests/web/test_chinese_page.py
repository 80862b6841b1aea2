"""With a Chinese browser, nothing that signoff wrote is in English."""

import asyncio
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.async_api import expect

from signoff import Agent, Approval, tool
from signoff.desk import open_desk
from signoff.testing import call
from signoff.web import app, errors
from tests.support import until
from tests.web import test_page
from tests.web.test_page import button, go
from tests.web.test_rules_page import PHONE, assert_sound

tab, pytestmark = test_page.tab, test_page.pytestmark

# Code and data are the application's, and an original is shown only to whoever unfolds it.
WORDS = """() => {
  const own = "code, pre, .original .detail, noscript, .avatar";
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode())
    if (!walker.currentNode.parentElement.closest(own)) found.push(walker.currentNode.data);
  for (const name of ["aria-label", "placeholder", "title", "alt"])
    for (const each of document.querySelectorAll(`[${name}]`)) found.push(each.getAttribute(name));
  return found;
}"""
IDS = re.compile(r"[!-~]*\d[!-~]*")
NAMES = {"signoff", "Temporal", "Token", "CSV", "PDF", "UTC", "order"}


async def assert_chinese(page):
    def has_english(text):
        return set(re.findall(r"[A-Za-z_]{3,}", IDS.sub("", text))) - NAMES

    await expect(page.get_by_text("加载中")).to_have_count(0)
    await page.evaluate("import('./static/views.js').then((views) => views.refetch())")
    assert [*filter(has_english, await page.evaluate(WORDS))] == []
    await assert_sound(page)


async def say(page, text):
    await page.get_by_label("消息", exact=True).fill(text)
    await page.keyboard.press("Enter")


async def edit(page, label, value):
    await page.get_by_label(label, exact=True).fill(value)
    await button(page, "按修改批准").click()


def test_every_refusal_of_the_gateway_has_words_on_the_page():
    source = (Path(app.__file__).with_name("static") / "refusals.js").read_text()
    worded = set(re.findall(r"^  (\w+): ", source, re.M))
    others = {"bad_request", "invalid_json", "decision_failed"}
    assert {*errors._STATUS, *errors._OUTAGES, *errors._HTTP_CODES.values(), *others} <= worded


@pytest.mark.parametrize("labels", [{"refund": "退款"}, {"zh-CN": {}}, {"zh": {"a": 1}}, None])
def test_labels_go_by_language(labels):
    with pytest.raises(TypeError, match="under en or zh"):
        Agent("a", "", labels=labels)


async def test_the_desk_is_chinese_on_every_screen(kit, tab):
    async with open_desk() as (desk, deps):
        await kit.host(desk, deps=deps)
        customer = await tab("张三", locale="zh-CN")
        approver = await tab("李四", True, locale="zh-CN")
        auditor = await tab("赵六", True, auditor=True, admin=True, locale="zh-CN")
        await customer.set_viewport_size(PHONE)
        await customer.get_by_label("客服助手").click()
        await assert_chinese(customer)
        await say(customer, "订单 12001 退款 100 元")
        await expect(customer.locator(".markdown")).to_contain_text("已超过 7 天")
        await say(customer, "创建工单：键盘坏了")
        await button(customer, "确认").click()
        await expect(customer.locator(".markdown").last).to_contain_text("已创建工单")
        await say(customer, "订单 12345 退款 680 元")

        await approver.set_viewport_size(PHONE)
        await expect(approver.locator(".entry")).to_contain_text("订单 12345 退款 ¥680.00")
        await assert_chinese(approver)
        await approver.locator(".entry").click()
        await expect(approver.locator(".arguments dt").nth(2)).to_have_text("金额 amount")
        await button(approver, "修改").click()
        for amount, why in [("很多", "金额 的值不符合"), ("5000", "最多还能退 1,680.00 元")]:
            await edit(approver, "金额", amount)
            await expect(approver.get_by_role("alert")).to_contain_text(why)
            await assert_chinese(approver)
        await edit(approver, "金额", "600")
        await button(approver, "撤销").click()
        await button(approver.locator("dialog"), "撤销").click()
        await auditor.locator(".entry").click()
        await expect(auditor.locator(".request .summary")).to_contain_text("撤销")
        for page in (customer, approver, auditor):
            await assert_chinese(page)
        runs = [f"runs/{each.run}" for each in await kit.client.runs()]
        for screen in [*runs, "overview", "rules", "runs", "decisions", "calls"]:
            await go(auditor, screen)
            await assert_chinese(auditor)
        await auditor.get_by_placeholder("2026-10-31").fill("2月31日")
        await auditor.keyboard.press("Enter")
        await expect(auditor.get_by_role("alert")).to_contain_text("日期无法识别")
        await assert_chinese(auditor)
        await kit.stop_worker()


@tool(approval=Approval(approvers=["李四"]), once="{invoice}", guard=lambda amount: amount < 900)
def pay(invoice: str, amount: int) -> str:
    raise ConnectionError("The line went dead.")


LABELS = {"zh": {"a": "财务", "pay": "付款", "invoice": "发票", "amount": "金额"}}
PAYER = Agent("a", "", tools=[pay], labels=LABELS)


async def test_what_the_gate_says_is_chinese(kit, tab):
    async def paying(invoice, amount=700):
        return await kit.call(PAYER, "pay", {"invoice": invoice, "amount": amount}, user="张三")

    await kit.approve(in_doubt := await paying("甲-1"), by="李四")
    outcome = await kit.request(in_doubt)
    near, blocked = await kit.request(await paying("甲1")), await paying("乙", 901)
    page = await tab("李四", True, auditor=True, locale="zh-CN")
    await go(page, f"inbox/{near.request}")
    await expect(page.locator(".summary")).to_have_text("执行“付款”（发票：甲1、金额：700）")
    await expect(page.locator(".caution").last).to_contain_text("甲-1 属于调用")
    await button(page, "修改").click()
    for amount, why in [("950", "未通过工具的检查"), ("800", "修改需要另一人签署")]:
        await edit(page, "金额", amount)
        await expect(page.get_by_role("alert")).to_contain_text(why)
        await assert_chinese(page)
    await go(page, f"inbox/{outcome.request}")
    await page.locator(".request").get_by_text("查看原文").click()
    await expect(page.locator(".request [lang=en]")).to_contain_text("ConnectionError")
    for screen in [f"inbox/{outcome.request}", f"runs/{blocked.id}", "overview", "runs"]:
        await go(page, screen)
        await assert_chinese(page)


@pytest.mark.parametrize("fate", ["on time", "late", "lost"])
async def test_a_request_waits_a_moment_for_its_labels(kit, tab, fate):
    await kit.request(await kit.call(PAYER, "pay", {"invoice": "甲", "amount": 700}))
    page = await tab("李四", True, locale="zh-CN")
    entry, held = page.locator(".entry"), asyncio.Queue()
    await expect(entry).to_contain_text("执行“付款”")
    await page.route("**/views/labels/*", lambda route: held.put_nowait(route))
    await page.clock.pause_at(time.time() + 600)
    await page.reload()
    labels = await held.get()
    assert await entry.count() == 0
    if fate != "on time":
        await (page.clock.run_for(2000) if fate == "late" else labels.abort())
        await expect(entry).to_contain_text("执行“pay”")
    if fate == "lost":
        await page.clock.resume()
        labels = await held.get()
    await labels.continue_()
    await expect(entry).to_contain_text("执行“付款”")


async def test_labels_are_kept_from_whoever_has_not_met_their_agent(kit, web):
    hidden = replace(PAYER, name="hidden")
    await kit.request(await kit.call(hidden, "pay", {"invoice": "1", "amount": 1}, user="ann"))
    people = [await web.login("ann"), await web.login("bob", True), await web.login("eve")]
    found = [(await each.get("/api/views/labels/hidden")).json() for each in people]
    assert found == [LABELS, LABELS, {}]


async def test_a_comment_for_several_stays_while_one_is_left(kit, tab):
    agent = replace(PAYER, tools=[replace(pay, once=None)])
    for invoice, amount in [("short", 1), ("too long to approve with others " * 200, 2)]:
        await kit.request(await kit.call(agent, "pay", {"invoice": invoice, "amount": amount}))
    page = await tab("李四", True)
    await page.get_by_label("Select all shown").check()
    await page.get_by_label("Comment for all").fill("Checked")
    await button(page, "Approve 2").click()
    await button(page.locator("dialog"), "Approve").click()
    await expect(page.locator(".several")).to_contain_text("Sent 1 of 2")
    await expect(page.locator(".entry")).to_have_count(1)
    await page.locator(".tick input").check()
    await expect(page.get_by_label("Comment for all")).to_have_value("Checked")


async def test_an_operators_cancel_is_not_called_a_withdrawal(kit, tab):
    await test_page.host(kit, call("pay", amount=700))
    ann = await tab("ann")
    await test_page.say(ann, "Pay me")
    [asked] = await until(kit.client.pending)
    await kit.client.run(asked.run).cancel()
    await expect(ann.locator(".run > .notice")).to_contain_text("This was cancelled")
