"""An approver's edit changes only what they changed."""

import json
from contextlib import suppress
from typing import Any

from signoff.define.callables import aside_if_large
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.gate.tool_code import validated
from signoff.text import to_json


async def validated_edit(
    tool: Tool, edit: dict[str, Any], shown: dict[str, Any], source: str
) -> tuple[str, Arguments]:
    """The edited call's source and arguments.

    An edit starts from what was `shown`, where a secret is asterisks and each validator has run
    once already. So whatever it leaves alone is taken from the `source` again.
    """
    plain = to_json(edit)
    with suppress(InvalidArguments, ValueError, RecursionError):
        text = await aside_if_large([plain, source], _as_written, tool, edit, shown, source)
        if text and text != plain:
            arguments = await validated(tool, text)
            is_kept = await aside_if_large([plain, source], _keeps, edit, shown, arguments.shown)
            if is_kept and not arguments.misfit:
                return text, arguments
    if (arguments := await validated(tool, plain)).misfit:
        raise InvalidArguments(arguments.misfit)
    return plain, arguments


def _as_written(tool: Tool, edit: dict[str, Any], shown: dict[str, Any], source: str) -> str | None:
    if not isinstance(written := json.loads(source), dict):
        return None
    written = {tool.parameters.aliases.get(name, name): v for name, v in written.items()}
    return to_json(_restored(edit, shown, written))


def _restored(edit: Any, shown: Any, written: Any) -> Any:
    if not isinstance(shown, dict | list) and _same(edit, shown):
        is_a_decimal = isinstance(written, float) and isinstance(shown, str)  # It has more digits.
        return shown if is_a_decimal else written
    if not (places := _shared(shown, edit, written)):
        return shown if _same(edit, shown) else edit
    restored = edit.copy()
    if isinstance(edit, dict):  # A browser and Temporal both reorder keys.
        restored = {key: None for key in shown if key in edit} | edit
    for at in places:
        restored[at] = _restored(edit[at], shown[at], written[at])
    return restored


def _keeps(edit: Any, shown: Any, now: Any) -> bool:
    if _same(edit, shown):
        return _same(now, shown)
    return all(_keeps(edit[at], shown[at], now[at]) for at in _shared(edit, shown, now))


def _shared(*values: Any) -> list[Any]:
    """The keys or indexes that all of them have."""
    if all(isinstance(each, dict) for each in values):
        return [key for key in values[0] if all(key in each for each in values)]
    if all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
        return list(range(len(values[0])))
    return []


def _same(one: Any, other: Any) -> bool:
    """For `==`, 1.0 and True are 1."""
    if type(one) is type(other) and type(one) in (str, int):
        return bool(one == other)
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
