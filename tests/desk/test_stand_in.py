"""The stand-in does what the message asks, and says only what the tools said."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from signoff import Approval, ToolError
from signoff.define.agent import models_of
from signoff.define.inputs import LATE_RESULT
from signoff.desk import SAMPLE_USER, ledger, open_desk, stand_in, tools
from signoff.desk.phrases import PHRASES
from tests.support import events_of

STORY = "我想退款订单 #12345，金额 680 元"


@pytest.fixture
async def start(kit):
    async with open_desk() as (agent, deps):

        async def start(message, user=SAMPLE_USER, refund=None, **options):
            changed = [replace(tools.refund, **refund), tools.search_knowledge] if refund else None
            hosted = replace(agent, tools=changed) if changed else agent
            return await kit.start(hosted, message, user=user, deps=deps, **options)

        yield start
        await kit.stop_worker()


def paid():
    return [(row.order_id, row.amount) for row in ledger()]


@pytest.mark.parametrize(
    ("message", "warning"),
    [("Refund 200 yuan for order 12345", "This repeats"), ("订单12345退款200元", "重复退款")],
)
async def test_the_customer_is_told_of_a_repeat(start, message, warning):
    first, second = [await (await start(message)).result() for _ in range(2)]
    assert (warning in first, warning in second) == (False, True)


def first_move(message):
    """The first line for a message, past the look at the policy that comes before a refund."""
    messages = [{"role": "user", "content": message}]
    line = stand_in.reply({"messages": messages})
    if not isinstance(line, str) and line.arguments.get("query") in ("refund policy", "退款政策"):
        return stand_in.reply({"messages": [*messages, {"role": "tool", "content": "[]"}]})
    return line


@pytest.mark.parametrize(
    ("message", "amount"),
    [
        (STORY, "680"),
        ("refund 300 yuan for order 12345", "300"),
        ("Refund order 12345 for 300.", "300"),
        ("Refund order #12345, ¥1,280.50", "1280.50"),
        ("Can I get a refund of 300 for order 12345?", "300"),
        ("refund 99999 for order no. 12345", "99999"),
        ("refund RMB680 12345", "680"),
        ("Refund 2 items of order 12345, 300 yuan: not what I ordered", "300"),
        ("refund order 12345 -50 yuan", "-50"),
        ("订单12345，680元，退款", "680"),
        ("退680块，订单号：１２３４５", "680"),
        ("订单＃１２３４５退款１，２８０．５０元", "1280.50"),
        ("耳机不好用想退款 12345 300", "300"),
    ],
)
def test_order_and_amount_are_read_as_people_type_them(message, amount):
    line = first_move(message)
    assert line.tool == "refund"
    assert (line.arguments["order_id"], line.arguments["amount"]) == ("12345", Decimal(amount))


@pytest.mark.parametrize(
    ("message", "tool"),
    [
        ("refund order 12345, I bought it 3 days ago", "ask_user"),
        ("refund order 12345 $300", "ask_user"),
        ("refund order 12345 1.280 yuan", "ask_user"),
        ("refund order 12345 1 280 yuan", "ask_user"),
        ("订单12345退1千200元", "ask_user"),
        ("I paid 1680 yuan for order 12345, refund 300", "ask_user"),
        ("refund order 12345 and order 12346, 300 yuan", "ask_user"),
        ("Where is my 300 yuan refund for order 12345?", "get_order"),
        ("订单12345的300元退款到账了吗", "get_order"),
        ("Don't refund 300 yuan for order 12345", None),
        ("不要退款 订单12345 300元", None),
        ("How do I open a ticket?", "search_knowledge"),
    ],
)
def test_an_unclear_message_moves_no_money(message, tool):
    assert getattr(first_move(message), "tool", None) == tool


async def test_the_story_a_small_refund_and_a_denial_fit_in_one_home(kit, start):
    run = await start(STORY)
    await kit.approve(run, by="lisi")
    assert await run.result() == "订单 12345 已退款 680.00 元，将在 3 到 5 个工作日内原路退回。"
    policy, refund = await events_of(run, "tool_finished")
    assert (policy.tool, refund.tool) == ("search_knowledge", "refund")
    assert "7 天" in json.loads(policy.result)[0]["text"]
    assert {message.model for message in await events_of(run, "message")} == {"stand-in"}

    run = await start("refund 300 yuan for order 12345")
    assert (await run.result()).startswith("I refunded ¥300.00 for order 12345.")

    run = await start(STORY)
    await kit.deny(run, by="李四", comment="重复申请")
    assert await run.result() == "本次没有退款。申请被拒绝，决定人：李四。原因：重复申请"

    run = await start("订单 12345 退款 701 元")
    assert await run.result() == "本次没有退款。订单 12345 最多还能退 700.00 元。"
    assert paid() == [("12345", 680), ("12345", 300)]


async def test_it_reports_the_edited_amount(kit, start):
    run = await start("Refund 680 yuan for order 12345")
    edit = {"order_id": "12345", "amount": 600, "reason": "used"}
    await kit.approve(run, by="lisi", arguments=edit)

    assert "The approver changed the request. I refunded ¥600.00 " in await run.result()
    assert paid() == [("12345", 600)]


async def test_it_asks_for_what_is_missing(kit, start):
    run = await start("我想退款")
    assert "订单号" in (await kit.answer(run, "#12346")).question
    assert "多少" in (await kit.answer(run, "99.5")).question
    assert "已退款 99.50 元" in await run.result()

    run = await start("Refund order 12345")
    await kit.answer(run, "never mind")
    assert "I did nothing" in await run.result()
    assert paid() == [("12346", Decimal("99.50"))]


async def test_a_session_remembers_the_order_but_never_the_amount(kit, start):
    async def say(message):
        return await (await start(message, session="chat")).result()

    assert "Paid: ¥399.50. Refunded: ¥0.00." in await say("Look up order 12346")
    assert "I refunded ¥100.00 for order 12346" in await say("Refund 100 yuan")
    run = await start("Refund the rest", session="chat")
    await kit.answer(run, "all of it")
    assert "I refunded ¥299.50 for order 12346" in await run.result()
    assert "实付 399.50 元，已退 399.50 元" in await say("查一下我的订单")


async def test_it_reads_articles_and_tickets_in_either_language(start):
    answers = {
        "退款多久到账？": "来源：refunds.zh.md",
        "What is the refund policy?": "Source: refunds.en.md",
        "zebra": "I found no article",
        "Show my tickets": "- T-1002: 补开发票 Invoice needed (closed, low priority)\n- T-1001",
        "查询工单 t-1001": "（处理中，优先级：高）",
        "查询工单 T-1003": "您的账户下没有工单 T-1003。",
        "订单 23456 退款 10 元": "本次没有退款。您的账户下没有订单 23456。",
        "订单 12001 退款 10 元": "本次没有退款。订单 12001 已超过 7 天的退款期限。",
        "订单 12345 退款 0 元": "本次没有退款。金额必须大于 0",
    }
    runs = {message: await start(message) for message in answers}
    for message, run in runs.items():
        assert answers[message] in await run.result()


async def test_it_opens_a_ticket_that_its_requester_confirms(kit, start):
    run = await start("帮我创建一个紧急工单，打印机坏了")
    assert (await kit.approve(run, by=SAMPLE_USER)).summary == "Open a ticket: 打印机坏了"
    assert await run.result() == "已创建工单 T-1004：打印机坏了（处理中，优先级：紧急）"

    run = await start("Open a ticket about my VPN", user="wangwu")
    assert await run.result() == (
        "No ticket was opened. This account has no permission to open tickets."
    )


async def test_it_says_that_an_expired_refund_was_not_paid(start):
    run = await start("Refund 680 yuan for order 12345", refund={"approval": Approval(timeout=0.1)})
    assert await run.result() == "No refund was paid. The request expired before anyone decided it."


async def test_it_says_that_a_failed_refund_was_not_paid_even_after_an_edit(kit, start):
    def fail(**arguments):
        raise ToolError("The bank is closed.")

    run = await start("Refund 680 yuan for order 12345", refund={"function": fail})
    await kit.approve(run, arguments={"order_id": "12345", "amount": 600, "reason": "used"})
    assert await run.result() == "No refund was paid. The bank is closed."


async def test_it_claims_nothing_about_a_refund_in_doubt(kit, start):
    def lose_the_reply(**arguments):
        raise ConnectionError

    lossy = {"function": lose_the_reply, "retries": 0}
    run = await start("Refund 100 yuan for order 12345", refund=lossy)
    await kit.deny(run)
    assert (await run.result()).startswith("I can't tell whether that went through.")


async def test_a_configured_model_takes_the_stand_ins_place(monkeypatch):
    monkeypatch.setenv("SIGNOFF_MODEL", "real")
    async with open_desk() as (agent, _):
        assert [model.name for model in models_of(agent)] == ["real"]


ENGLISH = "Refund 680 yuan for order 12345"


async def interim_reply(run, text, after):
    await run.send(text)
    async for event in run.events(after):
        if event.type == "message" and event.interim and not event.tool_calls:
            return event


@pytest.mark.parametrize(
    ("story", "question", "answer", "aside", "end"),
    [
        (ENGLISH, "How long will it take?", "waiting for an approver", "Shipping?", "I refunded"),
        (STORY, "还要多久？", "正在等待审批", "发货要多久？", "已退款 680"),
    ],
)
async def test_it_talks_while_the_approval_stays_open_and_reports_the_late_result(
    kit, start, story, question, answer, aside, end
):
    opened = await kit.request(run := await start(story))
    first = await interim_reply(run, question, opened.seq)
    second = await interim_reply(run, aside, first.seq)
    assert (answer in first.text, "shipping." in second.text) == (True, True)
    await kit.client.approve(opened.request, by="lisi")
    assert (end in await run.result(), paid()) == (True, [("12345", 680)])


@pytest.mark.parametrize(
    ("story", "change", "end", "amounts"),
    [
        (ENGLISH, "Make it 400", "I withdrew the earlier request. I refunded ¥400", [400]),
        (STORY, "算了，不退了", "申请已撤回", []),
        ("Refund order 12345", "200", "I refunded ¥200", [200]),
    ],
)
async def test_a_change_of_mind_withdraws_what_waits(kit, start, story, change, end, amounts):
    await kit.request(run := await start(story))
    await run.send(change)
    assert (await run.result()).startswith(end)
    assert [amount for _, amount in paid()] == amounts


def moves_while_waiting(message, withdrawal='{"withdrawn": ["r:2.1"]}', late=None):
    """Its next two lines, for a message that comes while a refund of 680 waits."""

    def made(tool, result, **arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        asked = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
        return [asked, {"role": "tool", "tool_call_id": "c", "content": result}]

    messages = [{"role": "user", "content": ENGLISH}, *made("search_knowledge", "[]")]
    messages += made("refund", '{"status": "waiting", "key": "r:2.1"}', order_id="12345")
    messages += [{"role": "user", "content": text} for text in (message, late) if text]
    first = stand_in.reply({"messages": messages})
    if getattr(first, "tool", None) != "withdraw":
        return [first]
    assert first.arguments == {"key": "r:2.1"}
    return ["withdraw", stand_in.reply({"messages": [*messages, *made("withdraw", withdrawal)]})]


@pytest.mark.parametrize(
    "message",
    [
        "make it 400",
        "Well, actually, make that ¥400 please",
        "Refund 400 instead",
        "Can you change it to 400?",
        "改成400",
        "改成 400 元吧",
        "只退400块",
    ],
)
def test_a_new_amount_is_asked_for_only_once_the_old_one_is_withdrawn(message):
    first, second = moves_while_waiting(message)
    assert (first, second.tool, second.arguments["amount"]) == ("withdraw", "refund", 400)
    _, too_late = moves_while_waiting(message, '{"status": "error", "kind": "too_late"}')
    assert too_late in PHRASES["too late"]


@pytest.mark.parametrize(
    ("message", "phrase"),
    [
        ("cancel that", "withdrawn"),
        ("Never mind.", "withdrawn"),
        ("I don't want a refund", "withdrawn"),
        ("取消吧", "withdrawn"),
        ("Don't cancel it", "waiting"),
        ("不要取消", "waiting"),
        ("any news?", "waiting"),
    ],
)
def test_what_is_said_about_a_waiting_refund(message, phrase):
    *calls, said = moves_while_waiting(message)
    assert (calls, said in PHRASES[phrase]) == (["withdraw"] * (phrase == "withdrawn"), True)


def test_a_change_that_comes_with_the_result_pays_nothing_more():
    result = json.dumps({"order_id": "12345", "refunded": "680.00"})
    late = LATE_RESULT + json.dumps({"key": "r:2.1", "result": result})
    [said] = moves_while_waiting("Make it 400", late=late)
    assert ("I refunded ¥680" in said, "too late" in said) == (True, True)
