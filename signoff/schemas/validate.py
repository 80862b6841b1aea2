"""A model's arguments or answer as a pydantic object, that object as JSON, and the way back."""

import json
import math
import re
from collections.abc import Set
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from signoff.schemas.describe import for_reading
from signoff.schemas.near_misses import Misfit, located, misfit, reread
from signoff.text import cut, to_json
from signoff.withheld import modules_of, withheld

Valid = TypeVar("Valid", bound=BaseModel)

# A JSON string cannot hold a line break, so backticks at a line's end are outside one.
_FENCED = re.compile(r"```\w*\s*(.*?)```(?![^\n]*\")", re.DOTALL)
_SETTLED = {str, int, bool, NoneType}


def validated(kind: type[Valid], text: str) -> Valid:
    """Raises `Misfit`. Near misses are mended only in text that is invalid as it stands."""
    schema = for_reading(kind)
    try:
        try:
            return kind.model_validate_json(checked := reread(text, schema, "checked"))
        except ValidationError:
            if (mended := reread(text, schema, "mended")) == checked:
                raise
        return kind.model_validate_json(mended)
    except ValidationError as error:
        sent = None
        with suppress(ValueError, RecursionError):
            sent = json.loads(mended)
        problems = (_problem(each, schema, sent) for each in error.errors()[:50])
        raise Misfit(cut("; ".join(problems), 2000)) from None
    except Misfit:
        raise
    except Exception as error:
        raise Misfit(raised_in_validation(error)) from error


def raised_in_validation(error: BaseException) -> str:
    return f"Validation raised {withheld(error, 'a validator or a default')}"


def complaint(error: ErrorDetails) -> str:
    """pydantic quotes any `ValueError` or `AssertionError`, also one that was meant for nobody."""
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, BaseException) and not _is_a_message(raised):
        return raised_in_validation(raised)
    return error["msg"]


def _is_a_message(raised: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the validator's own module made it."""
    modules = [name for name in modules_of(raised) if name.partition(".")[0] != "pydantic"]
    return modules[:1] == modules[-1:]


def _holds(sent: Any, value: Any) -> bool:
    parts = [sent]
    for part in parts:
        if type(part) is type(value) and part == value:
            return True
        if isinstance(part, dict | list):
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    return False


def _problem(error: ErrorDetails, schema: dict[str, Any], sent: Any) -> str:
    path, wanted = error["loc"], complaint(error)
    if error["type"] == "extra_forbidden" and len(path) == 1:
        wanted += f". The names are: {', '.join(schema.get('properties', ())) or 'none'}"
    # A value that was not sent is one that a validator or a default came up with.
    if error["type"] == "missing" or not _holds(sent, error["input"]):
        return located(path, wanted)
    return misfit(path, wanted, error["input"])


def shown(valid: BaseModel, *, exclude_unset: bool = False) -> Any:
    """As JSON that is the same in every process. Raises `Misfit`."""

    def dump(mode: str) -> Any:
        return valid.model_dump(
            mode=mode, by_alias=True, round_trip=True, exclude_unset=exclude_unset, warnings=False
        )

    try:
        return _settled(dump("python"), dump("json"))
    except Misfit:
        raise
    except Exception as error:
        raise Misfit(f"Showing it raised {withheld(error, 'a serializer')}") from error


def _settled(value: Any, shown: Any) -> Any:
    """`shown`, with each set in an order that is the same in every process."""
    if type(value) in _SETTLED:
        return shown
    if isinstance(value, dict) and isinstance(shown, dict) and len(value) == len(shown):
        if _SETTLED.issuperset(map(type, value.values())):
            return shown
        return dict(zip(shown, map(_settled, value.values(), shown.values()), strict=True))
    # Refused at any depth, because `amount > 500` is false for NaN.
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        raise Misfit(f"{value} is not a finite number")
    if (
        isinstance(shown, list)
        and isinstance(value, list | tuple | Set)
        and len(value) == len(shown)
    ):
        items = list(map(_settled, value, shown))
        return sorted(items, key=json.dumps) if isinstance(value, Set) else items
    return shown


def parsed(kind: type[Valid], answer: str) -> Valid:
    """Raises `Misfit`. Models like to wrap their JSON in a code fence or a sentence."""
    if not answer.lstrip().startswith("{") and (fenced := _FENCED.findall(answer)):
        blocks = {block.strip() for block in fenced if block.startswith(("{", "["))}
        if len(blocks) > 1:
            raise Misfit(f"It has {len(blocks)} blocks of JSON, and there must be one")
        answer = blocks.pop() if blocks else fenced[0] if "{" not in answer else answer
    if (start := answer.find("{")) >= 0 and not answer.lstrip().startswith("["):
        answer = answer[start : answer.rfind("}") + 1 or None]
    return validated(kind, answer)


def restored(kind: type[Valid], output: Any, answer: str | None) -> Valid:
    """A run's output as an object. `answer` is the last that a model said in that run.

    The output is a dump, and validating a dump can change it: validators run a second time, and
    secrets and excluded fields are gone. The answer has no such fault, but it lacks the defaults
    that were filled in, such as a new id. So the dump serves when it agrees with the answer.
    """

    def from_output() -> Valid:
        text = to_json(output)
        with suppress(TypeError, RuntimeError):  # A type with no JSON Schema.
            text = reread(text, for_reading(kind), "renamed")
        return kind.model_validate_json(text)

    said = None
    with suppress(Misfit, TypeError, RuntimeError):
        found = parsed(kind, answer or "")
        # Otherwise a tool gave the output, or the agent's type is not `kind`.
        said = found if _within(shown(found, exclude_unset=True), output) else None
    if said is None:
        return from_output()
    with suppress(Exception):  # Also from a user's own validator.
        if _within(said, dumped := from_output()):
            return dumped
    return said


def _within(part: Any, whole: Any) -> bool:
    """Whether `whole` has all that was given in `part`."""
    if isinstance(part, BaseModel) and isinstance(whole, BaseModel):
        part, whole = {name: getattr(part, name) for name in part.model_fields_set}, dict(whole)
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(name in whole and _within(held, whole[name]) for name, held in part.items())
    if isinstance(part, list | tuple) and isinstance(whole, list | tuple):
        return len(part) == len(whole) and all(map(_within, part, whole))
    return bool(part == whole)
