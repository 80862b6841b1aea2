"""What the stand-in says, in English and in Chinese."""

import re

PHRASES = {
    "policy": ("refund policy", "退款政策"),
    "which order": (
        "Which order is it? Please give its number.",
        "请问是哪个订单？请告诉我订单号。",
    ),
    "how much": ("How much of order {0} should I refund, in yuan?", "订单 {0} 要退多少元？"),
    "unclear": (
        'I didn\'t catch that, so I did nothing. Try "Refund 300 yuan for order 12345".',
        "我没有看懂，所以没有办理。可以这样说：“订单 12345 退款 300 元”。",
    ),
    "left alone": ("All right, I won't start a refund.", "好的，我不会发起退款。"),
    "paid": (
        "I refunded ¥{refunded} for order {order_id}. It will be back in 3 to 5 working days.",
        "订单 {order_id} 已退款 {refunded} 元，将在 3 到 5 个工作日内原路退回。",
    ),
    "repeat": (
        " This repeats a refund of the same amount, paid {0}. If that is a mistake, tell us.",
        "请注意：这是重复退款，该订单在 {0} 已退过相同金额。如果只想退一次，请联系人工客服。",
    ),
    "edited": ("The approver changed the request. ", "审批人修改了申请。"),
    "order": (
        "Order {order_id} ({item}) is {days_old} days old. Paid: ¥{paid}. Refunded: ¥{refunded}.",
        "订单 {order_id}（{item}）下单于 {days_old} 天前，实付 {paid} 元，已退 {refunded} 元。",
    ),
    "ticket": (
        "{ticket_id}: {title} ({state}, {priority} priority)",
        "{ticket_id}：{title}（{state}，优先级：{priority}）",
    ),
    "tickets": ("Your tickets:", "您的工单："),
    "no tickets": ("You have no tickets.", "您还没有工单。"),
    "what problem": ("What should the ticket say?", "请问工单要反映什么问题？"),
    "opened": ("I opened ticket {0}", "已创建工单 {0}"),
    "article": ("{text}\n\nSource: {source}", "{text}\n\n来源：{source}"),
    "no article": (
        "I found no article on that. I can look up orders and tickets, open a ticket, or refund.",
        "知识库里没有找到相关内容。我可以查订单、查工单、创建工单或办理退款。",
    ),
    "reported": ("The result on record: {0}", "记录的结果是：{0}"),
    "which invoice": (
        'I pay one invoice at a time. Try "Pay invoice 1003".',
        "我一次支付一张发票。可以这样说：“支付发票 1003”。",
    ),
    "invoice paid": (
        "I paid €{amount} for invoice {invoice}, to {iban}.",
        "发票 {invoice} 已支付 {amount} 欧元，收款账户为 {iban}。",
    ),
    # While a call waits.
    "waiting": (
        "It is waiting for an approver, and I can't say how long that takes. I'll tell you here.",
        "申请正在等待审批，暂时无法确定需要多久。有结果我会在这里告诉您。",
    ),
    "needs an answer": ("I need your answer to my question first.", "请先回答我上面的问题。"),
    "asked already": ("I have asked for that already, and it waits.", "这笔申请已提交，正在等待。"),
    "changed": ("I withdrew the earlier request. ", "之前的申请已撤回。"),
    "withdrawn": ("I withdrew the request, so nothing was paid.", "申请已撤回，没有付款。"),
    "too late": ("It was too late to take the request back.", "申请已经处理，来不及撤回了。"),
    "noted": ("All right.", "好的。"),
    # What didn't happen, and why.
    "not refund": ("No refund was paid. ", "本次没有退款。"),
    "not pay": ("I made no payment. ", "本次没有付款。"),
    "not create_ticket": ("No ticket was opened. ", "没有创建工单。"),
    "not done": ("I couldn't do that. ", "没能办理。"),
    "denied": ("{0}", "申请被拒绝：{0}"),
    "expired": ("The request expired before anyone decided it.", "申请无人处理，已过期。"),
    "blocked": ("{0}", "{0}"),
    "error": ("{0}", "{0}"),
    "unknown": (
        "I can't tell whether that went through. Please have our staff check before you try again.",
        "暂时无法确认是否办理成功。请先联系人工客服核实，不要重复提交。",
    ),
}

# The tools speak English. A real model would translate them.
_TRANSLATIONS = {
    r"This account has no order (\w+)\.": r"您的账户下没有订单 \1。",
    r"This account has no ticket (\S+)\.": r"您的账户下没有工单 \1。",
    r"This account has no permission to open tickets\.": "您的账户没有创建工单的权限。",
    r"Order (\w+) is past the (\d+) days for a refund\.": r"订单 \1 已超过 \2 天的退款期限。",
    r"Order (\w+) has only ¥(\S+) left to refund\.": r"订单 \1 最多还能退 \2 元。",
    r"There is no invoice (\w+)\.": r"没有发票 \1。",
    r"It is blocked by '(.+)'\.": r"规则“\1”拦截了这次操作。",
    r"The action invoice:(\w+) belongs .* is done\.": r"发票 \1 已经付过了。",
    r"The action invoice:(\w+) belongs .* is waiting for a person\.": r"发票 \1 已在等待审批。",
    r"The amount must be above 0, .*": "金额必须大于 0，且最多两位小数。",
    r"：(.+) denied this call\.$": r"，决定人：\1。",
    r"：(.+?) denied this call: ": r"，决定人：\1。原因：",
    r"（open，": "（处理中，",
    r"（closed，": "（已关闭，",
    r"：low）": "：低）",
    r"：normal）": "：普通）",
    r"：high）": "：高）",
    r"：urgent）": "：紧急）",
}


def in_chinese(text: str) -> str:
    for english, chinese in _TRANSLATIONS.items():
        text = re.sub(english, chinese, text)
    return text
