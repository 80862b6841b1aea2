"""Reading a model's JSON by its schema: what has one safe reading, and what has none.

This comes before validation, and never replaces it. A value that it leaves alone is refused there.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any, Literal
from urllib.parse import unquote

from signoff.text import preview, to_json

Schema = dict[str, Any]
Path = tuple[str | int, ...]

# What `describe.py` adds to a schema of a Python type, for this module alone.
OTHER_NAMES = "x-signoff-other-names"
PYTHON_TYPE = "x-signoff-type"
OWN_VALIDATOR = "x-signoff-own-validator"

_MOST_ALTERNATIVES = 200
_TYPES = {NoneType: "null", bool: "boolean", str: "string", list: "array", dict: "object"}
_SEVERAL = re.compile(r"[\s,;|，、；\[\]]|^$")
_NUMERAL = re.compile(r"[+-]?(\d+)(\.\d*)?")


class Misfit(ValueError):
    """Says which value is wrong and why, in words that a model or an approver can act on."""


def misfit(path: Path, wanted: str, came: Any) -> str:
    shown = preview(json.dumps(came, ensure_ascii=False, default=str), 100)
    return located(path, f"{wanted} (got {shown})")


def located(path: Path, problem: str) -> str:
    return f"{'.'.join(map(str, path))}: {problem}".removeprefix(": ")


def paths_in(error: Misfit) -> list[str]:
    """Those that `located` put before its problems."""
    return list(dict.fromkeys(re.findall(r"(?:^|; )([\w.-]+): ", str(error))))


class _Written(float):
    """A number that remembers its digits."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    found = {}
    for name, value in pairs:
        if name in found and found[name] != value:
            raise Misfit(misfit((name,), "Give it once", [found[name], value]))
        found[name] = value
    return found


def _parse(text: str) -> Any:
    return json.loads(text, parse_float=_Written, object_pairs_hook=_unique)


def reread(text: str, schema: Schema, how: Literal["renamed", "checked", "mended"]) -> str:
    """`text`, ready for validation. Each `how` includes the ones before it.

    - `renamed`: a field's other names become the one in the schema.
    - `checked`: raises `Misfit` for what validation would accept, but as something else.
    - `mended`: near misses are taken. This is for text that validation has refused.
    """
    try:
        return json.dumps(_Reader(schema, how).read(_parse(text), schema, ()))
    except Misfit:
        raise
    except (ValueError, RecursionError):
        return text


def alternatives(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> list[Schema]:
    """The forms that a value may take, each with its `$ref` and `allOf` merged in."""
    if not isinstance(schema, dict):
        return [{}]
    parts = [alternatives(each, root, followed) for each in schema.get("allOf", ())]
    if isinstance(ref := schema.get("$ref"), str) and ref not in followed:
        parts.append(alternatives(_target(ref, root), root, (*followed, ref)))
    for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
        parts.append([form for each in choices for form in alternatives(each, root, followed)])
    found = [schema]
    for part in parts:
        if len(found) * len(part) > _MOST_ALTERNATIVES:
            return [{}]
        found = [_merged(outer, inner) for outer in found for inner in part]
    return found


def _target(ref: str, root: Schema) -> Any:
    address, *steps = unquote(ref).split("/")
    with suppress(LookupError, TypeError):
        names = [step.replace("~1", "/").replace("~0", "~") for step in steps]
        return reduce(lambda held, name: held[name], names, root) if address == "#" else None


def _merged(outer: Schema, inner: Schema) -> Schema:
    merged = inner | outer
    if "properties" in merged:
        ours, theirs = outer.get("properties", {}), inner.get("properties", {})
        both = {name: {"allOf": [ours[name], theirs[name]]} for name in ours.keys() & theirs.keys()}
        merged["properties"] = ours | theirs | both
    return merged | {"required": [*outer.get("required", ()), *inner.get("required", ())]}


def _choices(form: Schema) -> list[Any] | None:
    return [form["const"]] if "const" in form else form.get("enum")


def _fits(value: Any, form: Schema) -> bool:
    """By its type and its listed choices alone."""
    if (choices := _choices(form)) is not None:
        return any(value == c and isinstance(value, bool) == isinstance(c, bool) for c in choices)
    kinds = [_TYPES[type(value)]] if type(value) in _TYPES else ["number", "integer"]
    declared = form.get("type", kinds)
    return any(kind in declared for kind in kinds)  # One name, or a list of them.


class _Place:
    """What a schema says of one place. A list has one for all its items, so this is found once.

    Attributes:
        taken: The types of which every value is taken as it is.
    """

    def __init__(self, schema: Any, root: Schema) -> None:
        self.schema = schema  # Kept, so that its id is not reused.
        self.forms = forms = alternatives(schema, root)
        self.is_checked = not any(OWN_VALIDATOR in form for form in forms)
        self._has_choices = any(_choices(form) is not None for form in forms)
        self._by_type: dict[type, list[Schema]] = {}
        free = [form for form in forms if _choices(form) is None]
        is_plain = not any(form.get(PYTHON_TYPE) in ("datetime", "decimal") for form in forms)
        singles = ("", 0, _Written("0"), True, None) if is_plain else ()
        self.taken = {type(each) for each in singles if any(_fits(each, form) for form in free)}

    def fitting(self, value: Any) -> list[Schema]:
        if self._has_choices or type(value) not in self._by_type:
            self._by_type[type(value)] = [form for form in self.forms if _fits(value, form)]
        return self._by_type[type(value)]


class _Reader:
    def __init__(self, root: Schema, how: str) -> None:
        self._root = root
        self._checks = how != "renamed"
        self._mends = how == "mended"
        self._places: dict[int, _Place] = {}

    def read(self, value: Any, schema: Any, path: Path) -> Any:
        place = self._places.get(id(schema)) or self._place(schema)
        if type(value) in place.taken:
            return value
        forms, fitting = place.forms, place.fitting(value)
        if self._checks and place.is_checked and type(value) is not dict:
            _check(value, fitting or forms, bool(fitting), path)
        if not fitting:
            readings = {to_json(each): each for each in self._near(value, forms, path)}
            return readings.popitem()[1] if len(readings) == 1 else value
        if isinstance(value, dict):
            form = self._likeliest(value, fitting) if len(fitting) > 1 else fitting[0]
            return self._object(value, form, path)
        if isinstance(value, list) and len(fitting) == 1:
            first, rest = fitting[0].get("prefixItems", ()), fitting[0].get("items")
            return [
                self.read(item, first[n] if n < len(first) else rest, (*path, n))
                for n, item in enumerate(value)
            ]
        # pydantic reads a decimal by way of a float, which holds only 15 digits.
        if isinstance(value, _Written) and fitting[0].get(PYTHON_TYPE) == "decimal":
            return value if Decimal(value.digits) == Decimal(repr(value)) else value.digits
        return value

    def _place(self, schema: Any) -> _Place:
        if id(schema) not in self._places:
            self._places[id(schema)] = _Place(schema, self._root)
        return self._places[id(schema)]

    def _allows(self, value: Any, schema: Any) -> bool:
        return bool(self._place(schema).fitting(value))

    def _likeliest(self, value: dict[str, Any], forms: list[Schema]) -> Schema:
        """The one form that an object can be, or else what all of them agree on."""

        def tagged(form: Schema) -> bool:
            tags = {n: s for n, s in form.get("properties", {}).items() if s is not True and s}
            return all(
                value.get(n, s["const"]) == s["const"] for n, s in tags.items() if "const" in s
            )

        forms = list(filter(tagged, forms)) or forms
        forms = [form for form in forms if value.keys() >= {*form.get("required", ())}] or forms
        if len(forms) == 1:
            return forms[0]
        first, *others = [form.get("properties", {}) for form in forms]
        shared = {n: s for n, s in first.items() if all(other.get(n) == s for other in others)}
        return {"properties": shared, "required": [n for f in forms for n in f.get("required", ())]}

    def _object(self, value: dict[str, Any], form: Schema, path: Path) -> dict[str, Any]:
        declared, others = form.get("properties", {}), form.get("additionalProperties")
        if OTHER_NAMES in form and not value.keys() <= declared.keys():
            value = self._renamed(value, form, path)
        optional = declared.keys() - {*form.get("required", ())} if self._mends else ()
        return {
            name: self.read(held, declared.get(name, others), (*path, name))
            for name, held in value.items()
            if held is not None or name not in optional or self._allows(None, declared[name])
        }

    def _renamed(self, value: dict[str, Any], form: Schema, path: Path) -> dict[str, Any]:
        declared, others = form.get("properties", {}), form.get("additionalProperties")
        renames = {
            other: name
            for other, name in form[OTHER_NAMES].items()
            if name not in value and other not in declared
        }
        value = _unique([(renames.get(name, name), held) for name, held in value.items()])
        # pydantic drops a name that it doesn't know, and fills the gap with a default.
        if self._checks and others is None and OWN_VALIDATOR not in form:
            unknown = [name for name in value if name not in declared]
            if unknown and declared.keys() - value.keys():
                wanted = f"There is no such field. The fields are {', '.join(declared)}"
                raise Misfit(misfit((*path, unknown[0]), wanted, value[unknown[0]]))
        return value

    def _near(self, value: Any, forms: list[Schema], path: Path) -> Iterator[Any]:
        """Each thing that a value of the wrong type, or none of the choices, could mean."""
        if not self._mends or value is None:
            return
        for form in forms:
            if isinstance(value, str):
                for choice in _choices(form) or ():
                    if isinstance(choice, str) and choice.casefold() == value.strip().casefold():
                        yield choice
                with suppress(json.JSONDecodeError):
                    decoded = _parse(value.lower() if value in ("True", "False") else value)
                    if not isinstance(decoded, str) and _fits(decoded, form):
                        yield self.read(decoded, {"anyOf": forms}, path)
            # Not a float, whose 1.10 has become 1.1.
            if type(value) is int and "format" not in form and _fits(str(value), form):
                yield str(value)
            several = isinstance(value, list) or (isinstance(value, str) and _SEVERAL.search(value))
            if not several and _fits([], form) and "prefixItems" not in form:
                item = self.read(value, form.get("items"), (*path, 0))
                if self._allows(item, form.get("items")):
                    yield [item]


def _check(value: Any, forms: list[Schema], fits: bool, path: Path) -> None:
    """Refuse what pydantic would take for something else: true for 1, and 20260102 for 1970."""
    if isinstance(value, bool):
        if not fits and any(_fits(int(value), form) for form in forms):
            raise Misfit(misfit(path, "Input should be a number", value))
    elif isinstance(value, str | int | float) and (numeral := _NUMERAL.fullmatch(str(value))):
        kinds = {form.get(PYTHON_TYPE) for form in forms if form.get("type") != "null"}
        if kinds == {"datetime"} and len(numeral[1]) not in (10, 13):  # Seconds or milliseconds.
            wanted = "Input should be a date and time, such as 2026-01-31T09:30:00"
            raise Misfit(misfit(path, wanted, value))
