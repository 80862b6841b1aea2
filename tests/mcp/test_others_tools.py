"""Other people's tools are judged by their own specifications, and one never stops a worker."""

import json
import sys

import pytest
from mcp import types

from signoff import Agent
from signoff.define.parameters import InvalidArguments
from signoff.mcp import MCPServer
from signoff.mcp.arguments import JsonSchema
from signoff.mcp.toolset import parts_of
from signoff.testing import call, call_tool
from tests.support import events_of
from tests.support.processes import REPO

ODD = [sys.executable, REPO / "tests/support/odd_mcp_server.py"]


def one(schema, **more):
    return JsonSchema({"properties": {"a": schema}, **more})


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^[\p{L} ]+$"}, "张 Müller", "a1"),
        ({"pattern": r"^(?<year>\d{4})$"}, "2026", "２０２６"),
        ({"pattern": r"^\d+$"}, "1", "1\n"),
        ({"pattern": r"(?i)\Aa\_(?P<b>b)\Z"}, "A_b", "xa_b"),
        ({"pattern": r"^(?<n>a)\_$"}, "a_", "a"),
        ({"pattern": "(", "maxLength": 1}, "x", "xx"),
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"type": "array"}, [1, "a"], "a b"),
        ({"prefixItems": [{"type": "number"}] * 2, "maxItems": 2}, [1, 2], [1, "north"]),
        (
            {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
            {"É": 1},
            {"é": 1},
        ),
    ],
)
def test_a_schema_means_what_its_specification_says(schema, valid, invalid):
    assert one(schema).validate(json.dumps({"a": valid})).shown == {"a": valid}
    with pytest.raises(InvalidArguments):
        one(schema).validate(json.dumps({"a": invalid}))


def test_alternatives_at_the_top_are_validated_and_a_guard_can_name_their_arguments():
    forms = [{"properties": {n: {"type": "integer"}}, "required": [n]} for n in ("id", "phone")]
    schema = JsonSchema({"anyOf": forms})
    assert schema.validate('{"phone": 1}').python.items() >= {"id": None, "phone": 1}.items()
    with pytest.raises(InvalidArguments, match=r"'id' is a required property, or else 'phone'"):
        schema.validate("{}")


def test_only_a_schema_that_lists_its_arguments_is_closed_to_others():
    assert JsonSchema({"type": "object", "required": None}).validate('{"b": 1}').shown == {"b": 1}
    assert one({}, required=["b"]).validate('{"b": 1}').shown == {"b": 1}
    with pytest.raises(InvalidArguments, match=r"'A' is not allowed\. The names are: a"):
        one({}).validate('{"A": 1}')


@pytest.mark.parametrize(
    ("schema", "given", "sent"),
    [
        ({"type": "integer", "default": 10}, None, {"a": 10}),
        ({"type": "string"}, None, {}),
        ({"type": ["string", "null"]}, None, {"a": None}),
        ({"type": "number"}, "9.5", {"a": 9.5}),
        ({"type": "boolean"}, "false", {"a": False}),
        ({"$ref": "#/$defs/tags"}, '["A"]', {"a": ["a"]}),
    ],
)
def test_a_near_miss_is_sent_as_the_approver_sees_it(schema, given, sent):
    tags = {"tags": {"type": "array", "items": {"enum": ["a", "b"]}}}
    assert one(schema, **{"$defs": tags}).validate(json.dumps({"a": given})).shown == sent


def test_a_schema_that_never_ends_refuses_the_call():
    with pytest.raises(InvalidArguments, match="cannot be applied"):
        JsonSchema({"$ref": "#"}).validate("{}")


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (["Found one."], {"id": 7}, 'Found one.\n{"id": 7}'),
        (['{\n"id": 7}'], {"id": 7}, '{\n"id": 7}'),
        (["paid"], {"result": "paid"}, "paid"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_comes_beside_the_text_unless_that_repeats_it(
    texts, structured, expected
):
    content = [types.TextContent(text=text) for text in texts]
    result = types.CallToolResult(content=content, structured_content=structured)
    assert parts_of(result) == (expected, [])


async def test_each_sound_tool_gets_a_name_of_its_own_and_the_rest_are_left_out(caplog):
    async with MCPServer(ODD, approval={"wrong_shape": True}, instructions=False) as server:
        tools = await server.tools()
        reached = {tool.name: (await call_tool(tool, {})).result for tool in tools}
        assert server.instruction == ""

    assert list(reached.values()) == [
        *["reply", "files.read", "files_read", "退款", "查询", "long" * 30, "bare", "letters"]
    ]
    assert reached["files_read"] == "files_read"
    assert (tools[0].description, tools[3].description) == ("Say it back\nReplies.", "退款")
    assert "'wrong_type' with an invalid schema" in caplog.text
    assert "'wrong_shape' with an invalid schema" in caplog.text


async def test_a_worker_hosts_it_and_the_model_hears_all_that_it_says(kit):
    result = {"content": [{"type": "text", "text": "Found one."}], "structuredContent": {"id": 7}}
    model = kit.script(call("reply", result=result), "ok")
    run = await kit.start(Agent("a", "Help.", tools=[MCPServer(ODD, only=["reply"])]), "hi")

    assert [e.result for e in await events_of(run, "tool_finished")] == ['Found one.\n{"id": 7}']
    system = model.requests[0]["messages"][0]["content"]
    assert system == "Help.\n\nThe server behind the tools reply says of them:\nRead first."
