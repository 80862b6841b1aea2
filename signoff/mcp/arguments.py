"""Checking a direct call where only its tool's JSON Schema is known, and not the tool's code.

The worker has the last word. This refuses what doesn't fit, so that nothing starts, and tells
which spellings of a call's arguments are the same call.
"""

import json
import re
from typing import Any

from signoff.define.parameters import InvalidArguments
from signoff.errors import SignoffError
from signoff.mcp.schema import JsonSchema
from signoff.schemas.near_misses import Schema, alternatives
from signoff.store.people.agents import HostedAgent, HostedTool
from signoff.text import preview, to_json

_MORE_DIGITS_THAN_A_FLOAT = re.compile(r'(?<=")[-+\d.]{17,}(?=")')


def callable_tools(agent: HostedAgent) -> list[HostedTool]:
    return [tool for tool in agent.tools if not tool.sub_agent]


def checked(agent: HostedAgent, tool: str, arguments: dict[str, Any]) -> str:
    """The arguments as text that is the same however they were spelt."""
    schemas = {each.name: each.schema for each in callable_tools(agent)}
    if (schema := schemas.get(tool)) is None:
        known = ", ".join(schemas) or "none"
        message = f"Agent {agent.name!r} has no tool {preview(tool)!r}. Its tools are: {known}."
        raise SignoffError("unknown_tool", message)
    try:
        valid = JsonSchema(schema).validate(text := to_json(arguments)).shown
    except InvalidArguments as error:
        message = f"Nothing was started, since the arguments don't fit {tool}. {error}"
        raise SignoffError("invalid_arguments", message) from None
    # A number that came as text has been read as a float, in which two amounts may look alike.
    exact = sorted(_MORE_DIGITS_THAN_A_FLOAT.findall(text))
    return json.dumps([_plain(valid, [schema], schema), exact], sort_keys=True)


def _plain(value: Any, schemas: list[Any], root: Schema) -> Any:
    """`value` with 1 for 1.0, and without the fields that only spell out their default."""
    if not isinstance(value, dict | list):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    forms = [form for schema in schemas for form in alternatives(schema, root)]
    if isinstance(value, list):
        return [_plain(item, [form.get("items") for form in forms], root) for item in value]
    fields = {}
    for name, given in value.items():
        declared = [
            form["properties"][name] for form in forms if name in form.get("properties", ())
        ]
        field = _plain(given, declared, root)
        if not (declared and all(_is_default(field, each, root) for each in declared)):
            fields[name] = field
    return fields


def _is_default(field: Any, schema: Any, root: Schema) -> bool:
    if not isinstance(schema, dict) or "default" not in schema:
        return False
    return to_json(field) == to_json(_plain(schema["default"], [schema], root))  # Since 1 == True.
