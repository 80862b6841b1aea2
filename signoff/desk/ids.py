"""Ids as people type them. They are tidied in validation, so an approver sees the tidy form."""

import re
import unicodedata
from typing import Annotated

from pydantic import BeforeValidator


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


OrderId = Annotated[str, BeforeValidator(_order_id)]
TicketId = Annotated[str, BeforeValidator(_ticket_id)]
