"""What the page calls the desk, its tools and their parameters."""

DESCRIPTION = "Answers questions on a shop's policies, handles tickets and refunds orders."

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
    }
}
