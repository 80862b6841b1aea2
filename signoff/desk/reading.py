"""How the stand-in reads a message. Where it cannot be sure of a number, it finds none."""

import re
import unicodedata
from decimal import Decimal

_NUMBER = r"(?<![a-z0-9.,$€£百千万-])-?[0-9]+(?:[., ][0-9]+)*+"
_UNIT = r"\s*(?:元|块|yuan\b|rmb\b|cny\b|kuai\b|¥)(?![0-9])"
_SIGN = r"(?:¥|rmb|cny|人民币)\s*"
_SCALE = r"\s*[百千万]|k\b"
_ORDER = re.compile(
    rf"(?:订单|单号|order|#)(?:[\s:#.]|编?号|是|为|no|number|id|is)*([0-9]{{4,}}+)(?!{_UNIT}),?"
)
_BARE_ORDER = re.compile(rf"(?<![a-z0-9.¥-])(?<!¥ )([0-9]{{5,}}+)(?!{_UNIT}|\.[0-9]),?")
_MONEY = re.compile(rf"{_SIGN}({_NUMBER})(?!{_SCALE})|({_NUMBER}){_UNIT}")
# With no unit, only its place makes a number an amount: "refund 300 for", but not "3 days ago".
_BARE_MONEY = re.compile(
    rf"(?:^|refund|amount|退款?|金额|#)(?:[\s:,]|me|of|for|is|我|是|为)*({_NUMBER})"
    r"(?=\s*(?:$|[,.;!?。#吧]|(?:for|on|of|from|to|please|because)\b))"
)


def plain(text: str) -> str:
    """In lower case, with single spaces and no full-width characters."""
    spaced = re.sub(r"(?<=\D)，|，(?=\D)", ", ", text[:10_000])
    return " ".join(unicodedata.normalize("NFKC", spaced).lower().split())


def has(pattern: str, text: str) -> bool:
    return re.search(pattern, plain(text), re.ASCII) is not None


def orders_in(text: str) -> set[str]:
    return set(_ORDER.findall(plain(text)) or _BARE_ORDER.findall(plain(text)))


def amount_in(text: str, order_id: str) -> Decimal | None:
    rest = re.sub(rf"(?<![0-9]){order_id}(?![0-9]|{_UNIT}),?", " # ", plain(text))
    rest = re.sub(r"(?<=rmb|cny)(?=[0-9])", " ", rest)
    found = {*map("".join, _MONEY.findall(rest)), *_BARE_MONEY.findall(rest)}
    if len(found) != 1:
        return None
    number = found.pop()
    # 1.280 and 1280,50 mean different sums in different countries.
    clear = re.fullmatch(r"-?([0-9]{1,3}(,[0-9]{3})+|[0-9]+)(\.[0-9]{1,2})?", number)
    return Decimal(number.replace(",", "")) if clear else None


def ticket_in(text: str) -> str | None:
    match = re.search(r"(?:\bt|ticket|工单号?)[\s#:-]*([0-9]{4,})", plain(text), re.ASCII)
    return f"T-{match[1]}" if match else None
