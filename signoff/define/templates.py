"""Text that a tool's arguments fill in: `{amount}`, or `{invoice.vendor}` for a field."""

import json
import re
from collections.abc import Mapping, Set
from decimal import Decimal
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_PLACEHOLDER = re.compile(r"\{(\w+(?:\.\w+)*)\}")
_FIELD = re.compile(r"(?<!\{)\{(\w+(?:\.\w+)+)\}")


def check_once(template: str, types: Mapping[str, Any], role: str) -> None:
    """Fail unless all is filled in. A typo left as text would give every call the same name."""
    if not template.strip():
        raise ValueError(f'{role} is empty. Name the action, as in "invoice:{{invoice}}".')
    if re.search("[{}]", _PLACEHOLDER.sub("", template)):
        raise TypeError(
            f"{role} is {template!r}, but braces can hold only a parameter or a field of one. "
            "For anything else, give a function."
        )
    for path in _PLACEHOLDER.findall(template):
        if path.split(".")[0] not in types:
            known = f"The tool's are {', '.join(types)}" if types else "The tool has none"
            raise TypeError(f"{role} has {{{path}}}, which is no parameter. {known}.")
    check_fields(template, types, role)


def check_fields(template: str, types: Mapping[str, Any], role: str) -> None:
    for path in _FIELD.findall(template):
        parameter, *fields = path.split(".")
        if parameter in types and not _has(types[parameter], fields):
            raise TypeError(f"{role} has {{{path}}}, but {parameter} has no such field.")


def fill_name(template: str, arguments: Mapping[str, Any]) -> str:
    """Raises `LookupError` if a part of the name is missing."""

    def part(match: re.Match[str]) -> str:
        if (name := as_name(_reach(arguments, match[1]))) is None:
            raise LookupError(f"{match[0]} has no value")
        return name

    return _PLACEHOLDER.sub(part, template)


def named_in(template: str) -> set[str]:
    return {path.split(".")[0] for path in _PLACEHOLDER.findall(template)}


def fields_in(template: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each `{parameter.field}` in a template, as people are shown arguments."""
    paths = [path for path in _FIELD.findall(template) if path.split(".")[0] in arguments]
    return {path: to_jsonable_python(_reach(arguments, path), fallback=str) for path in paths}


def as_name(value: Any) -> str | None:
    """A value as text, which is the same for equal values and in every process."""
    plain = _canonical(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    return text if value is not None and text.strip() else None


def _canonical(value: Any) -> Any:
    match value:
        case float() | Decimal():  # 680, 680.0 and 680.00 are one amount.
            digits = f"{Decimal(str(value)):f}"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case int() if not isinstance(value, bool):
            return str(int(value))
        case BaseModel():
            return _canonical(dict(value))
        case Mapping():
            return {str(key): _canonical(value[key]) for key in sorted(value, key=str)}
        case Set():
            return sorted(map(_canonical, value), key=json.dumps)
        case list() | tuple():
            return list(map(_canonical, value))
        case _ if hasattr(value, "__dataclass_fields__"):
            return _canonical({name: getattr(value, name) for name in value.__dataclass_fields__})
    return to_jsonable_python(value)


def _reach(arguments: Mapping[str, Any], path: str) -> Any:
    def field(value: Any, name: str) -> Any:
        return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)

    return reduce(field, path.split("."), arguments)


def _has(annotation: Any, fields: list[str]) -> bool:
    """Whether a value of this type can have that field. A type that doesn't say is believed."""
    if not fields:
        return True
    origin, (name, *rest) = get_origin(annotation), fields
    if origin is Annotated:
        return _has(get_args(annotation)[0], fields)
    if origin in (Union, UnionType):
        return any(_has(each, fields) for each in get_args(annotation) if each is not NoneType)
    kind = origin or annotation
    if kind is Any or not isinstance(kind, type):
        return True
    if issubclass(kind, BaseModel):
        declared = {field: info.annotation for field, info in kind.model_fields.items()}
    else:
        try:
            declared = get_type_hints(kind)
        except NameError:
            return True
    if name in declared:
        return _has(declared[name], rest)
    if issubclass(kind, Mapping):
        return not declared
    return hasattr(kind, name) and not callable(getattr(kind, name))
