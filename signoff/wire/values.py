"""Reading JSON whose shape is up to the server."""

import json
from collections.abc import Callable
from typing import Any

BROKEN = object()

# Fields that stream like an answer does. In any other, an equal string is a restatement.
_PROSE = ("reasoning", "thinking", "text", "summary", "content")


def parse(text: str, decode: Callable[[str], Any] = json.loads) -> Any:
    """The value of JSON `text`, or `BROKEN`."""
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return BROKEN


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_dicts(value: Any) -> list[dict[str, Any]]:
    """The objects in a list. A lone object counts as a list of one."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def merge(whole: dict[str, Any], piece: dict[str, Any], skip: frozenset[str] = frozenset()) -> None:
    """Add a streamed piece of an object, whose fields we don't know, to what came before."""
    for key, new in piece.items():
        if key in skip or new in (None, [], {}):
            continue
        old = whole.get(key)
        if isinstance(old, str) and isinstance(new, str):
            if new != old or key.startswith(_PROSE):
                whole[key] = old + new
        elif isinstance(old, dict) and isinstance(new, dict):
            merge(old, new)
        elif isinstance(new, list):
            whole[key] = _extend(old if isinstance(old, list) else [], new)
        else:
            whole[key] = new


def _extend(items: list[Any], new: list[Any]) -> list[Any]:
    if new == items and not any(map(_is_block, new)):
        return items
    for item in new:
        if items and _is_block(items[-1]) and _is_block(item) and _continues(items[-1], item):
            merge(items[-1], item)
        else:
            items.append(item)
    return items


def _is_block(item: Any) -> bool:
    """Whether this is a kind of list item that comes in pieces, such as signed reasoning."""
    item = as_dict(item)
    return "index" in item or as_text(item.get("type")).endswith(_PROSE)


def _continues(last: dict[str, Any], item: dict[str, Any]) -> bool:
    is_sealed = last.get("signature") or last.get("data")
    same = (item.get(key) in (None, last.get(key)) for key in ("index", "type", "id"))
    return not is_sealed and all(same)
