"""What the page calls the desk, its tools and their parameters, and how it words what they say."""

DESCRIPTION = "Answers questions on a shop's policies, handles tickets and refunds orders."
_REFUND = "Refund ¥{amount} of order {order} (paid ¥{paid}, refunded so far ¥{so_far})"
_IN_CHINESE = "订单 {order} 退款 ¥{amount}（实付 ¥{paid}，已退 ¥{so_far}）"

LABELS = {
    "zh": {
        "desk": "客服助手",
        DESCRIPTION: "解答店铺政策，处理工单，办理退款。",
        "search_knowledge": "查询知识库",
        "list_my_tickets": "查看我的工单",
        "get_ticket": "查询工单",
        "create_ticket": "创建工单",
        "get_order": "查询订单",
        "refund": "退款",
        "undo_refund": "撤销退款",
        "query": "关键词",
        "question": "问题",
        "ticket_id": "工单号",
        "title": "标题",
        "description": "描述",
        "priority": "优先级",
        "priority=low": "低",
        "priority=normal": "普通",
        "priority=high": "高",
        "priority=urgent": "紧急",
        "order_id": "订单号",
        "amount": "金额",
        "reason": "原因",
        _REFUND: _IN_CHINESE,
        f"{_REFUND}. It repeats a refund of the same amount, paid {{at}}": (
            f"{_IN_CHINESE}。该订单在 {{at}} 已退过相同金额"
        ),
        "Open a ticket: {title}": "创建工单：{title}",
        "This account has no order {order}.": "该账户没有订单 {order}。",
        "This account has no ticket {ticket}.": "该账户没有工单 {ticket}。",
        "This account has no permission to open tickets.": "该账户没有创建工单的权限。",
        "Order {order} is past the {n} days for a refund.": "订单 {order} 已过 {n} 天退款期。",
        "Order {order} has only ¥{left} left to refund.": "订单 {order} 最多还能退 {left} 元。",
        "The amount must be above 0, with at most two decimal places.": "金额须为正，限两位小数。",
    }
}
