"""From the transcript's one form to each API's request, checked against its SDK's types."""

import copy
import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from signoff.define.model import Model, ModelRequest, Reply, ToolCall, model_named
from signoff.testing import ScriptedModel
from signoff.wire import to_stored
from signoff.wire.address import address
from signoff.wire.endpoints import WIRES
from tests.wire import APIS, USE_RESPONSES, error, fault_of
from tests.wire.events import (
    function_call,
    message,
    output,
    response,
    said,
    thinking,
    thought,
    tool_use,
)
from tests.wire.requests import check_against_sdk
from tests.wire.test_replies import assemble

each_api = pytest.mark.parametrize("api", APIS)

TOOL = {"type": "function", "function": {"name": "t", "description": "Does.", "parameters": {}}}
SYSTEM, USER = {"role": "system", "content": "Help."}, {"role": "user", "content": "Go."}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}
PDF_URL = "data:application/pdf;base64,UERG"
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}}
PARTS = [{"type": "text", "text": "Look."}, IMAGE, PDF]
CACHED = {"cache_control": {"type": "ephemeral"}}

REASONED = {
    "responses": response(
        thought("Hm.", encrypted_content="sealed-1"),
        output("Wait.", phase="commentary"),
        function_call("a", "t", "{}"),
        thought("So.", id="rs_2", encrypted_content="sealed-2"),
        function_call("b", "t", "{}"),
    ),
    "anthropic": message(
        thinking("Hm.", "sealed-1"),
        said("Wait."),
        tool_use("a", "t"),
        ({"type": "redacted_thinking", "data": "sealed-2"}, []),
        tool_use("b", "t"),
    ),
}
each_that_reasons = pytest.mark.parametrize("api", REASONED)


def body(api, *messages, tools=(TOOL,), schema=None, without=(), **settings):
    before = copy.deepcopy(messages)
    model = Model("m", api=api, **settings)
    build_body, _ = WIRES[api]
    fields = build_body(model, ModelRequest(messages, tools, schema), without).fields
    assert messages == before
    check_against_sdk(api, fields)
    return fields


def turn(*ids, name="t", result="ok"):
    return with_results(Reply(calls=[ToolCall(id, name, "{}") for id in ids]), Model("x"), result)


def with_results(reply, model, result="ok"):
    results = [{"role": "tool", "tool_call_id": c.id, "content": result} for c in reply.calls]
    return [json.loads(json.dumps(to_stored(reply, model))), *results]


def reasoned(api, **changes):
    reply, _ = assemble(api, REASONED[api])
    return with_results(replace(reply, **changes), Model("m", api=api))


def assistant_parts(api, fields):
    if api == "anthropic":
        return fields["messages"][1]["content"]
    return [item for item in fields["input"][1:] if item["type"] != "function_call_output"]


@each_api
def test_the_check_itself_can_fail(api):
    fields = body(api, USER)
    for wrong in ({"modell": "m"}, {"stream": "yes"}, {"tools": [{"type": "function"}]}):
        with pytest.raises(AssertionError):
            check_against_sdk(api, fields | wrong)


def test_over_chat_a_results_files_follow_all_the_results():
    sent = body("chat", USER, *turn("a", "b", result=PARTS))["messages"]
    assert [each["role"] for each in sent] == ["user", "assistant", "tool", "tool", "user"]
    assert sent[2]["content"].startswith("Look.\n")
    assert [part for part in sent[4]["content"] if part["type"] != "text"] == [IMAGE, PDF] * 2


def test_over_responses_files_are_real_parts_of_a_message_and_of_a_result():
    fields = body("responses", {"role": "user", "content": PARTS}, *turn("a", result=PARTS))
    parts = [
        {"type": "input_text", "text": "Look."},
        {"type": "input_image", "image_url": "data:image/png;base64,UE5H", "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
    ]
    assert fields["input"][0]["content"] == parts == fields["input"][2]["output"]
    assert fields["store"] is False and fields["tools"][0]["strict"] is False


def test_over_anthropics_api_files_are_real_blocks_of_a_message_and_of_a_result():
    given = {"role": "user", "content": PARTS}, *turn("a", result=PARTS)
    sent = body("anthropic", *given, without=["cache_control"])["messages"]
    png = {"type": "base64", "media_type": "image/png", "data": "UE5H"}
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "UERG"}
    blocks = [
        {"type": "text", "text": "Look."},
        {"type": "image", "source": png},
        {"type": "document", "source": pdf, "title": "a.pdf"},
    ]
    assert sent[0]["content"] == blocks == sent[2]["content"][0]["content"]


@each_api
def test_a_name_that_the_model_invented_goes_back_in_ascii(api):
    assert json.dumps(body(api, USER, *turn("a", name="退款")), ensure_ascii=False).isascii()


@each_that_reasons
def test_ids_that_these_apis_refuse_are_replaced_in_pairs(api):
    sent = json.dumps(body(api, USER, *turn("a"), *turn("a", "functions.t:0", "x" * 65)))
    assert [sent.count(f'"{id}"') for id in ("a", "call00002", "call00003", "call00004")] == [2] * 4


@each_that_reasons
def test_reasoning_goes_back_in_its_place(api):
    parts = assistant_parts(api, body(api, USER, *reasoned(api)))
    marks = ["sealed-1", "Wait.", '"a"', "sealed-2", '"b"']
    assert all(mark in json.dumps(part) for mark, part in zip(marks, parts, strict=True))
    assert api != "responses" or parts[1]["phase"] == "commentary"


@each_api
@pytest.mark.parametrize("writer", REASONED)
def test_reasoning_goes_to_no_other_model_and_over_no_other_api(writer, api):
    where = {"base_url": "http://127.0.0.1:1"} if api == writer else {}
    sent = json.dumps(body(api, USER, *reasoned(writer), **where))
    assert "Wait." in sent and "sealed" not in sent and "fc_" not in sent


@each_that_reasons
def test_what_a_hook_took_out_of_a_reply_is_neither_stored_nor_sent(api):
    stored = reasoned(api, text="[gone]", calls=[ToolCall("b", "t", "{}")])
    sent = json.dumps(body(api, USER, *stored))
    assert "Wait." not in json.dumps(stored) and '"a"' not in sent
    assert "[gone]" in sent and "sealed-1" in sent and "sealed-2" not in sent


def test_reasoning_that_only_refers_to_the_providers_store_stays_out():
    reply, _ = assemble("responses", response(thought("Hm."), function_call("a", "t", "{}")))
    items = body("responses", USER, *with_results(reply, Model("m")))["input"]
    assert len(items) == 3 and not any("id" in item for item in items)


def test_anthropics_turns_alternate_and_hold_nothing_empty():
    hello, blank = {"role": "assistant", "content": "Hello."}, {"role": "user", "content": " "}
    late = {"role": "developer", "content": "Be brief."}
    call, result = turn("a", result="")
    given = SYSTEM, hello, blank, call, USER, result, late
    fields = body("anthropic", *given, extra_body={"cache_control": None})
    assert [block["text"] for block in fields["system"]] == ["Help.", "Be brief."]
    assert [
        (each["role"], [b["type"] for b in each["content"]]) for each in fields["messages"]
    ] == [
        ("user", ["text"]),
        ("assistant", ["text", "tool_use"]),
        ("user", ["tool_result", "text"]),
    ]
    assert "ephemeral" not in json.dumps(fields)


def test_anthropics_cache_is_on_by_default_with_no_more_marks_than_it_takes():
    fields = body("anthropic", SYSTEM, USER, *turn("a"), *turn("b"), *turn("c", "d"))
    marked = [fields["system"][-1], *(each["content"][-1] for each in fields["messages"][-3::2])]
    assert all(block.items() >= CACHED.items() for block in marked)
    assert json.dumps(fields).count("cache_control") == 3


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    "api, reasoning, fields",
    [
        ("chat", "high", {"reasoning_effort": "high"}),
        ("responses", None, {"reasoning": {"summary": "auto"}}),
        ("responses", "high", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("responses", "none", {"reasoning": {"effort": "none"}}),
        ("anthropic", None, {"thinking": None}),
        ("anthropic", "high", {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}),
        ("anthropic", "minimal", {"output_config": {"effort": "low"}}),
        ("anthropic", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic", 40_000, {"thinking": {"type": "enabled", "budget_tokens": 40_000}}),
        ("anthropic", 40_000, {"max_tokens": 72_000}),
    ],
)
def test_reasoning_is_asked_for_in_each_apis_words(api, reasoning, fields):
    sent = body(api, USER, reasoning=reasoning)
    assert {name: sent.get(name) for name in fields} == fields


def test_a_thinking_budget_waits_out_a_turn_that_another_model_began():
    assert "thinking" not in body("anthropic", USER, *turn("a"), reasoning=2000)
    answer = {"role": "assistant", "content": "Done."}
    assert "thinking" in body("anthropic", USER, *turn("a"), answer, USER, reasoning=2000)
    assert "thinking" in body("anthropic", USER, *reasoned("anthropic"), *turn("c"), reasoning=2000)


class Closed(BaseModel):
    total: int


class Open(BaseModel):
    totals: dict[str, int]


@each_api
def test_typed_output_is_asked_for_only_when_no_tool_is_on_offer(api):
    schema = Closed.model_json_schema()
    assert "json_schema" in json.dumps(body(api, USER, tools=(), schema=schema))
    assert "json_schema" not in json.dumps(body(api, USER, schema=schema))


def test_anthropic_is_not_asked_for_a_format_that_would_empty_a_dict():
    assert "output_config" not in body("anthropic", USER, tools=(), schema=Open.model_json_schema())


@pytest.mark.parametrize(
    "api, settings, refusal, gone",
    [
        ("chat", {"temperature": 0}, "'temperature' does not support 0 with this model.", "temper"),
        ("chat", {}, "messages: text content blocks must be non-empty", '"content": ""'),
        ("chat", {}, "Invalid 'messages[2].content': string too short.", '"content": ""'),
        ("chat", {"reasoning": "low"}, "Unrecognized argument: reasoning_effort", "effort"),
        ("responses", {"temperature": 0}, "Unsupported parameter: 'temperature'.", "temper"),
        ("responses", {}, "You must be verified to generate reasoning summaries.", "summary"),
        ("responses", {}, "Encrypted content is not supported with this model.", "include"),
        ("responses", {"reasoning": "low"}, "'reasoning.effort' is not supported.", "effort"),
        ("anthropic", {"temperature": 0}, "`temperature` is deprecated for this model.", "temper"),
        ("anthropic", {}, "max_tokens: 32000 > 8192, which is the maximum allowed.", "32000"),
        ("anthropic", {}, "system.0.cache_control: Extra inputs are not permitted", "cache"),
        ("anthropic", {"reasoning": "low"}, "adaptive thinking is not supported", "adaptive"),
        ("anthropic", {"reasoning": "low"}, "Expected `thinking`, but found `text`.", "thinking"),
    ],
)
async def test_what_a_server_refuses_is_left_out_of_the_next_request(
    complete, api, settings, refusal, gone
):
    request = ModelRequest([SYSTEM, USER, *turn("a")], [TOOL])
    with ScriptedModel(
        lambda got: error(400, refusal) if gone in json.dumps(server.requests[-1]) else "Hi",
        api=api,
    ) as server:
        model = replace(server.model, **settings)
        fault = await fault_of(complete(model, request))
        assert (await complete(model, request, [fault.drop])).text == "Hi"


@pytest.mark.parametrize(
    "api, refusal",
    [
        ("responses", "The encrypted content for item rs_1 could not be verified."),
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
async def test_refused_reasoning_stays_out_and_what_comes_after_it_goes_back(
    complete, api, refusal
):
    later = json.loads(json.dumps(REASONED[api]).replace("sealed", "later"))
    lines = {"sse": REASONED[api]}, error(400, refusal), {"sse": later}, "Done."
    with ScriptedModel(lambda _: lines[len(server.requests) - 1], api=api) as server:
        model = server.model
        messages = [USER, *with_results(await complete(model, ModelRequest([USER])), model)]
        fault = await fault_of(complete(model, ModelRequest(messages)))
        messages += with_results(await complete(model, ModelRequest(messages), [fault.drop]), model)
        await complete(model, ModelRequest(messages))
    sent = [json.dumps(request) for request in server.requests]
    assert ["sealed" in each for each in sent] == [False, True, False, False]
    assert "later-1" in sent[-1]


async def test_an_endpoint_that_demands_responses_is_asked_there_at_once_and_later(complete):
    with ScriptedModel(lambda request: "Hi" if "input" in request else USE_RESPONSES) as server:
        chats_own = {"reasoning_effort": "high", "max_completion_tokens": 99}
        model = replace(server.model, extra_body=chats_own)
        assert [(await complete(model)).text for _ in range(2)] == ["Hi", "Hi"]
    assert ["input" in request for request in server.requests] == [False, True, True]
    check_against_sdk("responses", last := server.requests[-1])
    assert (last["reasoning"]["effort"], last["max_output_tokens"]) == ("high", 99)


async def test_advice_to_use_a_path_that_is_not_served_is_forgotten(complete):
    lines = USE_RESPONSES, error(404, "No such path."), "Hi"
    with ScriptedModel(lambda _: lines[len(server.requests) - 1]) as server:
        assert not (await fault_of(complete(server.model))).transient
        await complete(server.model)
    assert ["input" in request for request in server.requests] == [False, True, False]


@pytest.mark.parametrize(
    "given, name, api, variable",
    [
        ("qwen3:8b", "qwen3:8b", "chat", "OPENAI_API_KEY"),
        ("responses:ft:m:x", "ft:m:x", "responses", "OPENAI_API_KEY"),
        ("anthropic:claude", "claude", "anthropic", "ANTHROPIC_API_KEY"),
        ("anthropic/claude", "anthropic/claude", "chat", "OPENAI_API_KEY"),
    ],
)
def test_a_name_can_say_its_wire(monkeypatch, given, name, api, variable):
    monkeypatch.setenv(variable, "key")
    model = model_named(given)
    assert (model.name, model.api, address(model).key_variable) == (name, api, variable)


@pytest.mark.parametrize(
    "settings",
    [
        {"api": "messages"},
        {"reasoning": "hard"},
        {"reasoning": 2000},
        {"reasoning": True, "api": "anthropic"},
        {"reasoning": 2000, "api": "anthropic", "max_tokens": 2000},
        {"prices": {"input": 1}},
        {"prices": {"input": 1, "output": float("nan")}},
        {"prices": {"input": 1, "output": 1, "cahced": 1}},
        {"first_token_timeout": 0},
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=f"m: {next(iter(settings))}"):
        Model("m", **settings)
