"""How the stand-in reads a conversation. Where it cannot be sure of a number, it finds none."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

LATE_RESULT = "[Not from the user: the result of a call that was waiting.]\n"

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


@dataclass
class Made:
    """A call, and its result so far. `key` is known only if it has had to wait."""

    tool: str
    arguments: Any
    result: str
    about: str  # The user's message.
    key: str | None = None
    ended: bool = True


@dataclass(eq=False)
class Topic:
    """One message of the user's, and the calls that were made about it.

    Attributes:
        earlier: The conversation up to it.
        waiting: Calls about other messages that had no result when it came.
    """

    message: str
    earlier: list[dict[str, Any]]
    waiting: list[Made]
    made: list[Made] = field(default_factory=list)


def with_news(messages: list[dict[str, Any]], calls: Callable[[Topic], bool]) -> list[Topic]:
    """The topics that have had a message or a result since the agent last spoke.

    Args:
        calls: Whether a topic's next line is a call. The first such topic makes the next call.
    """
    news: list[Topic] = []
    waiting: dict[str, tuple[Topic, Made]] = {}
    functions: dict[Any, Any] = {}
    for number, message in enumerate(messages):
        role, text = message["role"], text_in(message)
        if role == "assistant":
            functions = {each["id"]: each["function"] for each in message.get("tool_calls") or ()}
            news = news if functions else []
        elif role == "tool" and news:
            topic = next(filter(calls, news[:-1]), news[-1])
            function = functions.get(message.get("tool_call_id"), {})
            arguments = from_json(function.get("arguments", ""))
            made = Made(function.get("name", ""), arguments, text, topic.message)
            topic.made.append(made)
            match from_json(text):
                case {"status": "waiting", "key": str(key)}:
                    made.key, made.ended, waiting[key] = key, False, (topic, made)
        elif role == "user" and text.startswith(LATE_RESULT):
            late = json.JSONDecoder().raw_decode(text, len(LATE_RESULT))[0]
            if late["key"] in waiting:
                topic, made = waiting.pop(late["key"])
                made.result, made.ended = late["result"], True
                news = news if topic in news else [topic, *news]
        elif role == "user":
            # With nothing waiting, a message takes the place of one that got no reply.
            news = news if waiting or any(m.key for t in news for m in t.made) else []
            news.append(Topic(text, messages[:number], [made for _, made in waiting.values()]))
    return news


def is_in_chinese(topic: Topic) -> bool:
    """By the last message of the user's that has words in it."""
    said = [text_in(m) for m in topic.earlier if m["role"] == "user"] + [topic.message]
    worded = [s for s in said if re.search(r"[^\W\d]", s) and not s.startswith(LATE_RESULT)]
    return has("[\u4e00-\u9fff]", "".join(worded[-1:]))


def text_in(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def from_json(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
