"""What an approver's edit changed, for every screen, list and message that shows it."""

from collections.abc import Iterable, Mapping
from typing import Any

from signoff.events import Change
from signoff.text import preview, to_json

_LONGEST = 200
_MOST_WITHIN_A_VALUE = 10


def changes(proposed: Mapping[str, Any] | None, edited: Mapping[str, Any] | None) -> list[Change]:
    """There are none unless both are known."""
    return [] if proposed is None or edited is None else _within("", proposed, edited)


def same(one: Any, other: Any) -> bool:
    """Of two JSON values. 1 is 1.0, but to Python it is also true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def in_words(changed: Iterable[Change]) -> str:
    return ", ".join(f"{c.name}={to_json(c.after)} (was {to_json(c.before)})" for c in changed)


def _within(path: str, before: Mapping[Any, Any], after: Mapping[Any, Any]) -> list[Change]:
    pairs = ((f"{path}{name}", before.get(name), after.get(name)) for name in {**before, **after})
    return [change for pair in pairs for change in _between(*pair)]


def _between(name: str, before: Any, after: Any) -> list[Change]:
    if same(before, after):
        return []
    parts = []
    if isinstance(before, dict) and isinstance(after, dict):
        parts = _within(f"{name}.", before, after)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = _within(f"{name}.", dict(enumerate(before)), dict(enumerate(after)))
    if 0 < len(parts) <= _MOST_WITHIN_A_VALUE:
        return parts
    return [Change(name=name, before=short(before), after=short(after))]


def short(value: Any) -> Any:
    text = value if isinstance(value, str) else to_json(value)
    return value if len(text) <= _LONGEST else preview(text, _LONGEST)
