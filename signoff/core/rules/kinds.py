"""What kind of value an argument is, by its tool's JSON Schema, and that value as a rule sees it.

Arguments are stored as JSON, where a `Decimal` and a date are text. Only the schema tells them
from text that merely looks so.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from signoff.schemas.near_misses import Schema, alternatives

Name = Literal[
    "a number",
    "text",
    "true or false",
    "a date",
    "a span of time",
    "a list",
    "an object",
    "a secret",
    "null",
    "anything",
]

NAMES: dict[object, Name] = {
    Decimal: "a number",
    str: "text",
    bool: "true or false",
    datetime: "a date",
    timedelta: "a span of time",
    tuple: "a list",
    dict: "an object",
    type(None): "null",
}
_OF_SCHEMA: dict[object, Name] = {
    "number": "a number",
    "integer": "a number",
    "string": "text",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
}
_OF_FORMAT: dict[object, Name] = {
    "date": "a date",
    "date-time": "a date",
    "duration": "a span of time",
    "password": "a secret",
}
_MOST_DIGITS = 40  # On either side of the point. A model can write 1e999999.


class Unclear(Exception):
    """An expression has no meaning. It tells no value of a call's, since a customer reads it."""


def problem_of(error: Exception) -> str:
    return str(error) if type(error) is Unclear else "its expression fails on this call's values"


def name_of(value: object) -> Name:
    return NAMES.get(type(value), "anything")


class Kind:
    """Its parts are worked out when they are asked for, since a schema may contain itself."""

    def __init__(
        self, schema: Any = None, root: Schema | None = None, aliases: Mapping[str, str] = {}
    ) -> None:
        """`aliases` gives the parameter's own name for each that the schema calls otherwise."""
        self._schema, self._root, self._aliases = schema, root or schema or {}, aliases

    @classmethod
    def named(cls, name: Name, **parts: Any) -> Self:
        kind = cls()
        vars(kind).update(name=name, **parts)
        return kind

    @cached_property
    def name(self) -> Name:
        names = set[Name](_name(form, type) for form, type in self._forms)
        return names.pop() if len(names) == 1 else "anything"

    @cached_property
    def choices(self) -> Sequence[Any]:
        """All the values that it can have, if its schema lists them."""
        each = [[form["const"]] if "const" in form else form.get("enum") for form, _ in self._forms]
        return [choice for listed in each for choice in listed or ()] if all(each) else ()

    @cached_property
    def offered(self) -> Sequence[Any]:
        """The values that its schema names: choices, constants and defaults."""
        named = ([f.get("const"), f.get("default"), *f.get("enum", ())] for f, _ in self._forms)
        return [value for each in named for value in each if not isinstance(value, bool)]

    @cached_property
    def is_open(self) -> bool:
        """Whether it may hold values under names or numbers that its schema doesn't list."""
        if self.name == "an object" and self.fields:
            return any(form.get("additionalProperties") for form, _ in self._forms)
        return self.name in ("a list", "an object", "anything")

    @cached_property
    def counts(self) -> bool:
        """Whether it is a quantity or a time."""
        return self.name in ("a number", "a date", "a span of time")

    @cached_property
    def fields(self) -> Mapping[str, "Kind"]:
        declared = (pair for form, _ in self._forms for pair in form.get("properties", {}).items())
        by_name: dict[str, list[Any]] = {}
        for name, schema in declared:
            by_name.setdefault(self._aliases.get(name, name), []).append(schema)
        return {name: Kind({"anyOf": each}, self._root) for name, each in by_name.items()}

    @cached_property
    def item(self) -> "Kind":
        """What a list holds, or an object under names that it doesn't declare."""
        held = [form.get("items", form.get("additionalProperties")) for form, _ in self._forms]
        return Kind({"anyOf": held}, self._root)

    def field(self, name: str) -> "Kind":
        return self.fields.get(name) or self.item

    def read(self, value: Any, zone: tzinfo) -> Any:
        """A JSON value with exact numbers, real dates, and the fields that are left out."""
        if type(value) is str and self.name == "text":
            return value
        match value:
            case bool() | None:
                return value
            case int() | float():
                return number(str(value))
            case list():
                return tuple(self.item.read(each, zone) for each in value)
            case dict():
                whole = self.left_out(value) | value
                return {name: self.field(name).read(each, zone) for name, each in whole.items()}
        if self.name == "text":
            return value
        if self.name == "a secret":
            raise Unclear("it reads a secret")
        with suppress(ValueError, InvalidOperation):  # Then it stays text, which fits no number.
            if self.name == "a number" or self._is_a_number(value):
                return number(value)
            if self.name == "a date":
                at = datetime.fromisoformat(value)
                return at if at.tzinfo else at.replace(tzinfo=zone)
            if self.name == "a span of time":
                return TypeAdapter(timedelta).validate_python(value)
        return value

    def _is_a_number(self, text: str) -> bool:
        """It is if it cannot be text, as in `Decimal | Literal["all"]`."""
        could_be = {
            _name(form, type)
            for form, type in self._forms
            if type != "string" or text in form.get("enum", [form.get("const", text)])
        }
        return "a number" in could_be and could_be.isdisjoint(["text", "anything"])

    def left_out(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each has its default, or is null, unless it may be hidden or shown by another name."""
        if given.keys() >= self.fields.keys():
            return {}
        forms = [form for form, _ in self._forms]
        takes_others = any(form.get("additionalProperties") for form in forms)
        if given.keys() - self.fields.keys() and not takes_others:
            return {}
        declared = forms[0].get("properties", {}) if len(forms) == 1 else {}
        return {
            name: declared[name].get("default") if isinstance(declared.get(name), dict) else None
            for name in self.fields.keys() - given.keys()
            if not all(name in form.get("required", ()) for form in forms)
        }

    @cached_property
    def _forms(self) -> list[tuple[Schema, object]]:
        """Each form with each of its types, but for null."""
        found = []
        for form in alternatives(self._schema, self._root):
            types = form.get("type", "object" if "properties" in form else None)
            found += [(form, each) for each in (types if isinstance(types, list) else [types])]
        return [(form, type) for form, type in found if type != "null"]


ANYTHING = Kind()
_TEXT = Kind.named("text")
CTX = Kind.named(
    "an object",
    fields={
        **dict.fromkeys(["user", "agent", "tenant"], _TEXT),
        "groups": Kind.named("a list", item=_TEXT),
        "values": Kind.named("an object"),
    },
)


def number(given: str | int | Decimal) -> Decimal:
    value = Decimal(given)
    if not value.is_finite() or abs(value.adjusted()) > _MOST_DIGITS:
        raise Unclear("a number is out of range")
    return value


def _name(form: Schema, type: object) -> Name:
    return (type == "string" and _OF_FORMAT.get(form.get("format"))) or _OF_SCHEMA.get(
        type, "anything"
    )
