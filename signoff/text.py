"""Small operations on text that came from users, models and tools."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from signoff.errors import SignoffError

T = TypeVar("T")

BYTES_A_TOKEN = 3

# What a screen would obey instead of showing: controls, line separators and changes of direction.
_ACTIVE = re.compile(r"[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLACEHOLDER = re.compile(r"\{\{\w+\}\}|\{(\w+(?:\.\w+)*)\}")
_SPAN = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(?:([sm])|(sec|min|h|d|w)(?:ond|ute|our|r|ay|eek)?s?)")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

_ENCODER = json.JSONEncoder(ensure_ascii=False)


def clean(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def inert(words: str) -> str:
    """Spell out what a screen would obey, as JSON would, so JSON text stays valid."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", words.replace("\r\n", "\n"))


def to_json(value: Any) -> str:
    return clean(_ENCODER.encode(value))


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
    line = " ".join(text.replace("`", "'").split())
    return f"`{line if len(line) <= limit else line[:limit] + '…'}`"
