"""The sample shop's customers and orders. Your own desk would ask your own systems here."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

from signoff import Blocked


@dataclass(frozen=True)
class Order:
    """`days_old` stands where a real order has a date, so that the samples never go stale."""

    order_id: str
    customer: str
    item: str
    paid: Decimal
    days_old: int


ORDERS = [
    Order("12345", "zhangsan", "降噪耳机 Headphones", Decimal("1680.00"), days_old=2),
    Order("12346", "zhangsan", "机械键盘 Keyboard", Decimal("399.50"), days_old=7),
    Order("12001", "zhangsan", "台灯 Desk lamp", Decimal("259.00"), days_old=30),
    Order("23456", "wangwu", "咖啡机 Coffee machine", Decimal("899.00"), days_old=1),
]
NAMES = {"zhangsan": "张三"}
OTHER_SPELLINGS = {"张三": "zhangsan", "王五": "wangwu"}
MAY_OPEN_TICKETS = {"zhangsan"}


def customer(user: str | None) -> str:
    """The account of a run's `user`. Never pass it a run's `values`: anyone can type those."""
    if not user:
        raise Blocked("This run has no user. Start it with one, such as zhangsan.")
    return OTHER_SPELLINGS.get(user, user)


def own_order(user: str | None, order_id: str) -> Order:
    owner = customer(user)
    for order in ORDERS:
        if (order.order_id, order.customer) == (order_id, owner):
            return order
    # The same words for someone else's order, so that nobody learns which ids exist.
    raise Blocked(f"This account has no order {order_id}.")


def _order_id(typed: object) -> str:
    if match := re.fullmatch(r"#?(\w{1,32})", _squeeze(typed), re.ASCII):
        return match[1]
    raise ValueError("an order id looks like 12345")


def _ticket_id(typed: object) -> str:
    if match := re.fullmatch(r"#?(?:T[-‐–—_]?)?([0-9]{1,9})", _squeeze(typed)):
        return f"T-{int(match[1])}"
    raise ValueError("a ticket id looks like T-1001")


def _squeeze(typed: object) -> str:
    """In capitals, with no spaces and no full-width characters."""
    return "".join(unicodedata.normalize("NFKC", str(typed)).upper().split())


# Ids as people type them. They are tidied in validation, so an approver sees the tidy form.
OrderId = Annotated[str, BeforeValidator(_order_id)]
TicketId = Annotated[str, BeforeValidator(_ticket_id)]
