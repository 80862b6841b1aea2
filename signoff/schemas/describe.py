"""The JSON Schema of a Python type, with all that its author wrote about it."""

import ast
import inspect
import textwrap
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from signoff.schemas.near_misses import OTHER_NAMES, OWN_VALIDATOR, PYTHON_TYPE

_CLASSES = ("model", "dataclass", "typed-dict")
_LIBRARIES = ("abc", "builtins", "enum", "pydantic", "signoff", "typing")


def joined(notes: Iterable[str | None], between: str = "\n") -> str:
    return between.join(dict.fromkeys(note.strip() for note in notes if note and note.strip()))


def notes_in(annotation: Any, seen: tuple[Any, ...] = ()) -> Iterator[str]:
    """The text of each `Annotated[…, "text"]` and `Doc("text")` in a type, short of its classes."""
    if typing.get_origin(annotation) is Annotated:
        annotation, *extras = typing.get_args(annotation)
        yield from notes_in(annotation, seen)
        texts = (getattr(extra, "documentation", extra) for extra in extras)
        yield from (text for text in texts if isinstance(text, str))
    elif hasattr(annotation, "__value__") and annotation not in seen:  # A `type` statement.
        yield from notes_in(annotation.__value__, (*seen, annotation))
    else:
        for part in typing.get_args(annotation):
            yield from notes_in(part, seen)


def for_models(kind: type[BaseModel]) -> JsonSchemaValue:
    return _generated(kind, _with_notes)


@lru_cache(1024)
def for_reading(kind: type[BaseModel]) -> JsonSchemaValue:
    """With what `near_misses.py` needs. It reads no source file, since workflows use it too."""
    return _generated(kind, _with_marks)


def _generated(kind: type[BaseModel], amend: Callable[..., JsonSchemaValue]) -> JsonSchemaValue:
    """`amend` gets each part of the JSON Schema, and the part of pydantic's own that gave it."""

    def amended(generate: Callable[[Any], JsonSchemaValue]) -> Callable[[Any], JsonSchemaValue]:
        return lambda schema: amend(generate(schema), schema)

    class Plain(GenerateJsonSchema):
        """Without the parts that waste tokens or that some endpoints reject."""

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def decimal_schema(self, schema: Any) -> JsonSchemaValue:
            given = super().decimal_schema(schema)
            number: JsonSchemaValue = given.get("anyOf", [given])[0]
            return number

        def build_schema_type_to_method(self) -> dict[Any, Any]:
            methods = super().build_schema_type_to_method()
            return {name: amended(method) for name, method in methods.items()}

    return kind.model_json_schema(schema_generator=Plain)


def _with_notes(made: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
    if schema["type"] == "enum":  # A name and a docstring may be all that gives a value meaning.
        docs, meanings = _attribute_docstrings(schema["cls"]), []
        for member, value in zip(schema["members"], made["enum"], strict=True):
            name = member.name if member.name.casefold() != str(value).casefold() else None
            if meaning := joined([name, docs.get(member.name)], ". "):
                meanings.append(f"{value}: {meaning}")
        _noted(made, meanings)
    elif schema["type"] == "named-tuple":
        notes = _field_notes(schema["cls"])
        for item, field in zip(made.get("prefixItems", ()), schema["fields"], strict=True):
            _noted(item, [field["name"], *notes.get(field["name"], ())])
        _noted(made, [own_docstring(schema["cls"])])
    elif schema["type"] in _CLASSES and "cls" in schema:
        notes = _field_notes(schema["cls"])
        for name, shown, _ in _fields(made, schema):
            _noted(made["properties"][shown], notes.get(name, ()))
    return made


def _with_marks(made: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
    if schema["type"] in ("decimal", "datetime"):
        return made | {PYTHON_TYPE: schema["type"]}
    if schema["type"] in ("function-before", "function-wrap", "function-plain"):
        return made | {OWN_VALIDATOR: True}
    if schema["type"] in _CLASSES:
        fields = list(_fields(made, schema))
        made[OTHER_NAMES] = {other: shown for _, shown, others in fields for other in others}
        # A field that the schema hides, or that is found by a path, has a name that we don't know.
        paths = [_aliases(field) for field in _declared(schema).values()]
        if len(fields) < len(paths) or any(len(path) > 1 for each in paths for path in each):
            made[OWN_VALIDATOR] = True
    return made


def own_docstring(kind: type) -> str:
    """Not one that Python made up from the signature, nor one from `object` or `Generic`."""
    for base in _own_bases(kind):
        doc = vars(base).get("__doc__")
        if isinstance(doc, str) and not doc.startswith(f"{base.__name__}("):
            return doc
    return ""


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]


def _noted(made: JsonSchemaValue, notes: Iterable[str]) -> None:
    if description := joined([made.get("description"), *map(inspect.cleandoc, notes)]):
        made["description"] = description


def _declared(schema: Any) -> dict[str, Any]:
    """A class's fields in pydantic's own schema, from under any validators."""
    while schema["type"] not in ("model-fields", "dataclass-args", "typed-dict"):
        schema = schema.get("schema")
        if not schema or schema["type"] in _CLASSES:  # A root model.
            return {}
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _aliases(field: Any) -> list[list[Any]]:
    alias = field.get("validation_alias") or []
    paths = [[alias]] if isinstance(alias, str) else alias
    return paths if all(isinstance(path, list) for path in paths) else [paths]


def _fields(made: JsonSchemaValue, schema: Any) -> Iterator[tuple[str, str, list[str]]]:
    """Each field's name in Python, its name in the schema, and all the names that it goes by."""
    for name, field in _declared(schema).items():
        names = [*(path[0] for path in _aliases(field) if len(path) == 1), name]
        if shown := next((each for each in names if each in made.get("properties", ())), None):
            yield name, shown, [*names, field.get("serialization_alias") or name]


def _field_notes(kind: type) -> dict[str, list[str]]:
    hints: dict[str, Any] = {}
    if issubclass(kind, BaseModel):
        hints = {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    else:
        with suppress(NameError):  # A type that is local to a function.
            hints = typing.get_type_hints(kind, include_extras=True)
    docs = _attribute_docstrings(kind)
    return {name: [*notes_in(hints.get(name)), docs.get(name, "")] for name in [*hints, *docs]}


def _attribute_docstrings(kind: type) -> dict[str, str]:
    """The string under each attribute, which Python keeps only in the source."""
    found = {}
    for base in reversed(_own_bases(kind)):
        with suppress(OSError, TypeError, SyntaxError):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case (
                        ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]),
                        ast.Expr(ast.Constant(str(doc))),
                    ):
                        found[name] = doc
    return found
