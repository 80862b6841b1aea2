"""A tool's schema in a form that endpoints accept. One that they refuse fails the whole request.

What that form cannot say goes into a description. Arguments are still checked by the original.
"""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from signoff.text import to_json
from signoff.wire.values import as_dict, as_dicts, as_text

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
_HOLD_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLD_SCHEMAS = (
    *(*_CHOICES, "allOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
)
_TO_WHAT_MOVES = re.compile(r"^#/(any|one|all)Of/|/(prefixItems|items)/\d")


def portable_tools(tools: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Tools in chat's format. One that is no function, which a hook may add, is left alone."""

    def offer(function: dict[str, Any]) -> dict[str, Any]:
        return {"function": {**function, "parameters": portable(function.get("parameters"))}}

    return [tool | offer(tool["function"]) if "function" in tool else tool for tool in tools]


def portable(schema: Any) -> Schema:
    whole = _rewritten(as_dict(schema))
    top = _one_object(whole, whole, seen=())
    top.pop("$schema", None)
    for key in ("enum", "const", "not"):
        if key in top:
            _say(top, f"It must fit {to_json({key: top.pop(key)})}.")
    return top | {"type": "object", "properties": as_dict(top.get("properties"))}


def _rewritten(original: Schema) -> Schema:
    """With what is wrong at any depth mended. Whatever is referred to and will move is copied."""
    copies: dict[str, Any] = {}

    def rewrite(schema: Any) -> Any:
        if isinstance(schema, list):
            return [rewrite(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        new = dict(schema)
        for key, value in schema.items():
            if key in _HOLD_NAMED and isinstance(value, dict):
                new[key] = {name: rewrite(each) for name, each in value.items()}
            elif key in _HOLD_SCHEMAS:
                new[key] = rewrite(value)
        if isinstance(ref := new.get("$ref"), str) and _TO_WHAT_MOVES.search(ref):
            new["$ref"] = f"#/$defs/{copied(ref)}"
        types = new.get("type")
        if types == "array" or (isinstance(types, list) and "array" in types):
            _give_items(new)
        try:  # OpenAI refuses the patterns that Python's `re` does, such as those with `\p{L}`.
            re.compile(as_text(new.get("pattern")))
        except (re.error, OverflowError):
            _say(new, f"It must match the regular expression {new.pop('pattern')}")
        if not isinstance(new.get("required", []), list):  # The form of JSON Schema's draft 3.
            del new["required"]
        return new

    def copied(ref: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}_", ref[2:])
        name = name.replace("_2f_", ".")
        if name not in copies:
            copies[name] = {}  # It may refer to itself.
            copies[name] = rewrite(_resolve(original, ref))
        return name

    whole: Schema = rewrite(original)
    return whole | ({"$defs": as_dict(whole.get("$defs")) | copies} if copies else {})


def _give_items(array: Schema) -> None:
    """OpenAI wants one schema under `items`, also for a tuple."""
    rest = array.get("items")
    listed = array.pop("prefixItems", None)
    if isinstance(rest, list):
        listed, rest = rest, array.pop("additionalItems", None)
    members = as_dicts(listed or None)
    if rest is False:
        array.setdefault("maxItems", len(members))
    array["items"] = _any_of([*members, *as_dicts(rest or None)])
    if any(member != array["items"] for member in members):
        _say(array, f"Its items, in order: {to_json(members)}")


def _one_object(schema: Schema, whole: Schema, seen: tuple[str, ...]) -> Schema:
    """The top must be one object, with no reference and no choice of forms."""
    flat = dict(schema)
    parts = as_dicts(flat.pop("allOf", None))
    if isinstance(ref := flat.pop("$ref", None), str) and ref not in seen:
        parts, seen = [*parts, _resolve(whole, ref)], (*seen, ref)
    for part in parts:
        _merge(flat, [_one_object(part, whole, seen)])
    for key in _CHOICES:
        if forms := [_one_object(form, whole, seen) for form in as_dicts(flat.pop(key, None))]:
            _merge(flat, forms)
            which = "exactly one" if key == "oneOf" else "at least one"
            _say(flat, f"The arguments must fit {which} of these: {to_json(forms)}")
    return flat


def _merge(flat: Schema, forms: list[Schema]) -> None:
    """Add to `flat` the properties of any of the forms, and require what all of them require."""
    properties = dict(as_dict(flat.get("properties")))
    offered = [as_dict(form.get("properties")) for form in forms]
    for name in {name: None for each in offered for name in each}:
        merged = _any_of([each[name] for each in offered if name in each])
        properties[name] = as_dict(merged) | as_dict(properties.get(name))
    flat["properties"] = properties
    needs = [form.get("required", []) for form in forms]
    required = list(flat.get("required", []))
    required += [n for n in needs[0] if n not in required and all(n in each for each in needs)]
    if required:
        flat["required"] = required
    if len(forms) == 1 and isinstance(words := forms[0].get("description"), str):
        _say(flat, words)


def _any_of(schemas: list[Any]) -> Any:
    distinct = [each for n, each in enumerate(schemas) if each not in schemas[:n]]
    return {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})


def _resolve(root: Schema, ref: str) -> Schema:
    found: Any = root if ref.startswith("#") else None
    for step in unquote(ref).split("/")[1:]:
        named = {str(n): each for n, each in enumerate(found)} if isinstance(found, list) else found
        found = as_dict(named).get(step.replace("~1", "/").replace("~0", "~"))
    return as_dict(found)


def _say(schema: Schema, words: str) -> None:
    schema["description"] = f"{schema.get('description') or ''}\n{words}".strip()
