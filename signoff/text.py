"""Small operations on text that came from users, models and tools."""

import difflib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from itertools import takewhile
from typing import Any, TypeVar

from signoff.errors import SignoffError

T = TypeVar("T")

BYTES_A_TOKEN = 3
_LARGE = 30_000  # Characters.

# `inert` and `isolated` have twins in the page's legible.js, and one table tests both.
_EMOJI = (
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935"
    "\u2b05-\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(c)) for c in f"gb{land}\x7f") for land in ("eng", "sct", "wls")
)
_JOINS_NEXT = "[\u0626\u0628\u062a-\u062e\u0633-\u0647\u0649\u064a\u0678-\u0687\u069a-\u06bf\u06c1\u06cc\u06ce\u06d0]"  # noqa: E501
_VIRAMA = "[\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca]"
_WIDE = "[\u3001-\u30ff\u3400-\u9fff\uac00-\ud7a3\uff01-\uff60]"
# The first group is where a character with no shape of its own changes how its neighbours look.
_UNUSUAL = re.compile(
    f"(\U0001f3f4(?:{_FLAGS})|[0-9#*]\ufe0f\u20e3|{_EMOJI}[\ufe0e\ufe0f]?(?:\u200d(?={_EMOJI}))?"
    f"|{_JOINS_NEXT}[\u064b-\u0652]*\u200c(?=[\u0622-\u064a\u0671-\u06d3])"
    f"|{_VIRAMA}[\u200c\u200d]|\u200d(?={_VIRAMA})|(?<={_WIDE})\u3000|\u3000{{1,4}}(?={_WIDE}))"
    "|[^\t\n -~]"
)
# `unicodedata` lacks Default_Ignorable_Code_Point. This is what that adds to the categories, with
# the three symbols that are blank, and the format characters that are newer than Python 3.11.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8"
    "\U000e0000-\U000e0fff\u2800\ufffc\U0001d159\U00013439-\U0001343f]"
)
_RTL = "\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"  # noqa: E501
_RTL_RUN = re.compile(f"[{_RTL}]+(?:[ \u200c]+[{_RTL}]+)*|[\u0660-\u066c]+")
_NUMBERS = re.compile(r"(?<!\d)(?<!\d[.,])\d+(?:[.,]\d+)*(?:[ -]+\d+(?:[.,]\d+)*)+")
_MOST_VALUES = 100
_PLACEHOLDER = re.compile(r"\{\{\w+\}\}|\{(\w+(?:\.\w+)*)\}")
_SPAN = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(?:([sm])|(sec|min|h|d|w)(?:ond|ute|our|r|ay|eek)?s?)")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

_ENCODER = json.JSONEncoder(ensure_ascii=False)


def clean(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def inert(words: str, *, prose: bool = False) -> str:
    """Spell out what a screen would obey or not draw, as JSON would, so JSON text stays valid.

    Args:
        prose: Nobody signs it, and it may be cut anywhere, so spaces and joiners stay.
    """

    def spelt(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        category = unicodedata.category(found := match[0])
        if prose and (category == "Zs" or found in "\u200c\u200d\ufe0f"):
            return found
        if category in ("Cc", "Cf", "Co", "Cs", "Zl", "Zp", "Zs") or _BLANK.match(found):
            units = found.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
            return "".join(f"\\u{unit}" for unit in units)
        return found

    if words.replace("\n", "").isprintable() and not _BLANK.search(words):
        return words
    return _UNUSUAL.sub(spelt, words.replace("\r\n", "\n"))


def isolated(words: str, values: Any = None) -> str:
    """Inert text, marked so that right-to-left words move nothing that stands beside them.

    Args:
        values: JSON whose texts may stand in `words`. Each stays apart from the others.
    """
    if not _RTL_RUN.search(words):
        return words
    inside = {text for text in map(inert, _texts(values)) if _RTL_RUN.search(text)}
    longest = sorted(inside, key=len, reverse=True)[:_MOST_VALUES]
    known = [re.escape(text) for text in longest if text in words]
    parts = re.compile("|".join([*(f"{each}(?![{_RTL}])" for each in known), _RTL_RUN.pattern]))

    def part(match: re.Match[str]) -> str:
        return f"\u2068{match[0] if _RTL_RUN.fullmatch(match[0]) else isolated(match[0])}\u2069"

    def line(text: str) -> str:
        if not _RTL_RUN.search(text):
            return text
        if _reads_leftwards(re.sub("|".join(known), "", text)):
            return "\u2067" + _NUMBERS.sub("\u2066\\g<0>\u2069", text) + "\u2069"
        return parts.sub(part, text)

    return "\n".join(map(line, words.split("\n")))


def _reads_leftwards(line: str) -> bool:
    rtl = [bool(_RTL_RUN.match(each)) for each in line if each.isalpha()]
    return bool(rtl) and rtl[0] and sum(rtl) * 2 > len(rtl)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [text for each in inner for text in _texts(each)]
    return [value] if isinstance(value, str) else []


def to_json(value: Any) -> str:
    return clean(_ENCODER.encode(value))


def is_large(value: Any) -> bool:
    """Whether work on this text or JSON value would hold others up. It reads only its start."""
    room, parts = _LARGE, [value]
    for part in parts:
        if isinstance(part, str):
            room -= len(part)
        elif isinstance(part, dict | list | tuple) and (room := room - 8 * len(part)) > 0:
            parts += [*part, *part.values()] if isinstance(part, dict) else part
        if room <= 0:
            return True
    return False


def start_of(value: Any, room: int) -> Any:
    """A JSON value in its own shape, with at least that many characters of its text."""

    def has_room(_: object) -> bool:
        return room > 0

    def start(part: Any) -> Any:
        nonlocal room
        room -= 1
        if isinstance(part, dict):
            return {start(k): start(v) for k, v in takewhile(has_room, part.items())}
        if isinstance(part, list):
            return [*map(start, takewhile(has_room, part))]
        if not isinstance(part, str):
            return part
        left, room = max(room, 0), room - len(part)
        return part if len(part) <= left else f"{part[:left]}…"

    return start(value)


def clean_json(value: T) -> T:
    """`clean` every string inside a JSON value."""
    cleaned: T = json.loads(to_json(value))
    return cleaned


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def preview(text: str, limit: int = 200) -> str:
    """The start of `text` on one line."""
    line = " ".join(text[: limit * 2].split())
    return line if len(line) <= limit and len(text) <= limit * 2 else f"{line[:limit]}…"


def did_you_mean(typed: str, known: Collection[str]) -> str:
    """A sentence to end an error about a name that is none of those `known`."""
    by_case = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(typed[:200].casefold(), by_case, 1):
        return f"Did you mean {by_case[near[0]]!r}?"
    return f"Use one of: {preview(', '.join(sorted(known)), 300)}." if known else "There is none."


def span_of(text: str) -> timedelta | None:
    """A length of time as people type it, such as 90s, 30m, 2h or 7 days."""
    if not (span := _SPAN.fullmatch(text)):
        return None
    return timedelta(**{_UNITS[(span[2] or span[3])[0]]: float(span[1])})


def call_text(tool: str, arguments: Any) -> str:
    """A call on one line, as in `pay(amount=680)`. A model's arguments may be no object."""
    if not isinstance(arguments, Mapping):
        return f"{tool}({to_json(arguments)})"
    return f"{tool}({', '.join(f'{name}={to_json(value)}' for name, value in arguments.items())})"


def describe(error: BaseException) -> str:
    return cut(clean(f"{type(error).__name__}: {error}".removesuffix(": ")), 2000)


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Replace each `{name}` that `values` has. All other braces stay as written."""
    return _PLACEHOLDER.sub(lambda m: str(values[m[1]]) if m[1] in values else m[0], template)


def parse_values(pairs: Iterable[str]) -> dict[str, str]:
    """A run's values, each typed as K=V."""
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name.strip() and equals):
            message = f"A value is written K=V, such as city=Paris, but got {preview(pair)!r}."
            raise SignoffError("invalid_input", message)
        values[name.strip()] = value
    return values


def unfilled(template: str, names: Collection[str]) -> list[str]:
    """The plain `{name}`s that `fill` would leave as written."""
    plain = [name for name in _PLACEHOLDER.findall(template) if name and "." not in name]
    return [name for name in plain if name not in names]


def text_of(message: Mapping[str, Any]) -> str:
    """The words of an OpenAI-style message, without its images and other parts."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(str(part["text"]) for part in content if "text" in part)


def estimated_tokens(text: str) -> int:
    """No tokenizer fits every endpoint. This is near enough, and safe, in most languages."""
    return -(-len(text.encode(errors="replace")) // BYTES_A_TOKEN)


def code_span(text: str, limit: int = 100) -> str:
    """Temporal's Web UI renders summaries as Markdown. In a code span, text stays text."""
    line = inert(" ".join(text.replace("`", "'").split()))
    return f"`{line if len(line) <= limit else line[:limit] + '…'}`"
