"""A tool's parameters: the schema that the model sees, and the validation of what it sends."""

import inspect
import json
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from signoff.context import ToolContext
from signoff.text import cut, describe


class InvalidArguments(ValueError):
    """Says which argument is wrong and why, in words that a model or an approver can act on."""


@dataclass(frozen=True)
class Arguments:
    """Validated arguments, defaults included: as the body gets them, and as people see them."""

    python: dict[str, Any]
    shown: dict[str, Any]


class Parameters(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    @property
    def schema(self) -> dict[str, Any]: ...

    def validate(self, text: str) -> Arguments:
        """Validate a JSON object's text, or raise `InvalidArguments`."""


class PlainSchema(GenerateJsonSchema):
    """JSON Schema without the parts that waste tokens or that some endpoints reject."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        given = super().decimal_schema(schema)
        number: JsonSchemaValue = given.get("anyOf", [given])[0]
        return number


def explain(error: ValidationError) -> str:
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )
    return cut("; ".join(problems), 2000)


class Signature:
    """The parameters of a Python function, described by its annotations and docstring."""

    def __init__(self, function: Callable[..., Any], tool: str) -> None:
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        notes = {param.arg_name: param.description for param in doc.params}
        self.description = (doc.description or "").strip()
        self.context_name: str | None = None
        self.names: list[str] = []
        fields: dict[str, Any] = {}
        for name, annotation, default in _parameters(function, tool):
            if annotation is ToolContext or name == "ctx":
                self.context_name = name
                continue
            if notes.get(name):
                annotation = Annotated[annotation, Field(description=notes[name])]
            if isinstance(default, FieldInfo):
                annotation, default = Annotated[annotation, default], ...
            # Aliased, because a parameter such as `schema` or `json` would shadow pydantic's own.
            field = Annotated[annotation, Field(alias=name)]  # type: ignore[valid-type]
            fields[f"p{len(self.names)}"] = field if default is ... else (field, default)
            self.names.append(name)
        # NaN is refused because `amount > 500` is false for it.
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        try:
            self._model = create_model(tool, __config__=config, **fields)
            self.schema = self._model.model_json_schema(schema_generator=PlainSchema)
        except PydanticUserError as error:
            raise TypeError(
                f"{tool}: a parameter's type cannot be read from JSON. Use a plain type or a "
                f"pydantic model, and pass other objects in ctx.deps. ({error.message})"
            ) from None
        del self.schema["title"]

    def validate(self, text: str) -> Arguments:
        try:
            valid = self._model.model_validate_json(text)
            shown = json.loads(
                valid.model_dump_json(by_alias=True, round_trip=True, warnings=False)
            )
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from None
        except Exception as error:  # From a user's own validator.
            raise InvalidArguments(describe(error)) from error
        return Arguments(
            {name: getattr(valid, f"p{i}") for i, name in enumerate(self.names)}, shown
        )


def _parameters(function: Callable[..., Any], tool: str) -> list[tuple[str, Any, Any]]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise TypeError(f"{tool}: {error}. Define or import it at the top of the module.") from None
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{tool}: a model cannot fill {parameter}. Give each parameter a name.")
        default = ... if parameter.default is parameter.empty else parameter.default
        found.append((name, hints.get(name, Any), default))
    return found
