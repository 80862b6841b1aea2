"""What the Responses API and Anthropic's send, and the reply or the fault that comes of it."""

import itertools
import json
import random

import pytest

from signoff.testing import ScriptedModel
from signoff.wire import ModelFault
from signoff.wire.assembly import MAX_REPLY_CHARACTERS
from signoff.wire.endpoints import WIRES
from signoff.wire.faults import ErrorInBody
from tests.wire import DONE, chunk, fault_of, fragment, table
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

OSLO = '{"city": "Oslo"}'
ITEMS = thought("Hm."), output("Wait."), function_call("a", "w", OSLO), function_call("b", "t", "")
RESPONSE = response(*ITEMS)
BLOCKS = thinking("Hm."), said("Wait."), tool_use("a", "w", OSLO[:5], OSLO[5:]), tool_use("b", "t")
WHOLE_BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
    {"type": "text", "text": "Wait."},
    {"type": "tool_use", "id": "a", "name": "w", "input": {"city": "Oslo"}},
    {"type": "tool_use", "id": "b", "name": "t", "input": {}},
]
SEARCH = tool_use("s", "web_search", '{"query": "x"}', type="server_tool_use")
OUT_OF_TOKENS = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


def assemble(api, events):
    deltas = {"text": "", "reasoning": ""}
    _, new_assembly = WIRES[api]
    assembly = new_assembly(lambda kind, piece: deltas.update({kind: deltas[kind] + piece}))
    for event in events:
        assembly.add(event)
    reply = assembly.finish()
    assert deltas["text"] == reply.text
    return reply, deltas["reasoning"]


def omitting(name):
    return [{k: v for k, v in event.items() if k != name} for event in RESPONSE]


def only(*endings):
    return [event for event in RESPONSE if event["type"].endswith(endings)]


@table(
    "api, events",
    {
        "as OpenAI sends it": ("responses", RESPONSE),
        "no index": ("responses", omitting("output_index")),
        "one index": ("responses", [event | {"output_index": 0} for event in RESPONSE]),
        "new ids": ("responses", [e | {"item_id": str(n)} for n, e in enumerate(RESPONSE)]),
        "no deltas": ("responses", only("added", "done", "completed")),
        "no item is done": ("responses", only("added", "delta", "completed")),
        "no item is added": ("responses", only("delta", "done", "completed")),
        "only the closing event": ("responses", RESPONSE[-1:]),
        "an empty closing event": ("responses", [*RESPONSE[:-1], response()[-1]]),
        "a response that is not streamed": ("responses", [RESPONSE[-1]["response"]]),
        "the server's own tool": (
            "responses",
            response({"type": "mcp_call", "id": "m", "name": "x", "arguments": "{}"}, *ITEMS),
        ),
        "as Anthropic sends it": ("anthropic", message(*BLOCKS, stop="tool_use")),
        "no goodbye": ("anthropic", message(*BLOCKS, stop="tool_use")[:-1]),
        "new kinds of event": ("anthropic", [{"type": "new"}, *message(*BLOCKS, stop="tool_use")]),
        "Anthropic's own tool": ("anthropic", message(SEARCH, *BLOCKS, stop="tool_use")),
        "a message that is not streamed": (
            "anthropic",
            [{"type": "message", "content": WHOLE_BLOCKS, "stop_reason": "tool_use"}],
        ),
    },
)
def test_reasoning_text_and_parallel_calls_are_read(api, events):
    reply, reasoning = assemble(api, events)
    assert (reasoning, reply.text, reply.finish_reason) == ("Hm.", "Wait.", "tool_calls")
    calls = [(call.id, call.name, call.arguments) for call in reply.calls]
    assert calls == [("a", "w", OSLO), ("b", "t", "{}")]


@pytest.mark.parametrize("api, events", [("responses", RESPONSE), ("anthropic", message(*BLOCKS))])
def test_a_stream_that_is_cut_anywhere_gives_no_call(api, events):
    for length in range(len(events) - (api == "anthropic")):
        with pytest.raises(ModelFault, match="ended before") as caught:
            assemble(api, events[:length])
        assert caught.value.transient and not caught.value.void


@pytest.mark.parametrize(
    "api, events",
    [
        ("responses", response(output("It is"), **OUT_OF_TOKENS)),
        ("anthropic", message(said("It is"), stop="max_tokens")),
    ],
)
def test_an_answer_that_reaches_its_limit_is_kept(api, events):
    reply, _ = assemble(api, events)
    assert (reply.text, reply.finish_reason) == ("It is", "length")


REFUSAL = output("") | {"content": [{"type": "refusal", "refusal": "Not that."}]}
FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}


def failed(code):
    return response(output("It"), status="failed", error={"code": code, "message": "No."})


def broken_by(type):
    return [*message(said("It"))[:3], {"type": "error", "error": {"type": type, "message": "No."}}]


@pytest.mark.parametrize(
    "api, events, transient, mentions",
    [
        ("responses", response(REFUSAL), False, "refused: Not that."),
        ("responses", response(output("It"), **FILTERED), False, "content filter"),
        ("responses", response(thought("Hm."), **OUT_OF_TOKENS), False, "before any answer"),
        ("responses", response(function_call("a", "w", "{"), **OUT_OF_TOKENS), True, "inside a"),
        ("responses", response(), True, "empty reply"),
        ("responses", [*RESPONSE[:-1], DONE], True, "ended before"),
        ("responses", failed("server_error"), True, "No."),
        ("responses", failed("rate_limit_exceeded"), True, "rate limit"),
        ("responses", failed("invalid_prompt"), False, "refused the request"),
        ("responses", failed("context_length_exceeded"), False, "too long"),
        ("responses", [{"type": "error", "code": "insufficient_quota"}], False, "out of quota"),
        (
            "anthropic",
            message(said("It"), stop="refusal", stop_details={"explanation": "Not that."}),
            False,
            "refused: Not that.",
        ),
        ("anthropic", message(thinking("Hm."), stop="max_tokens"), False, "before any answer"),
        ("anthropic", message(tool_use("a", "w", "{"), stop="max_tokens"), True, "inside a"),
        ("anthropic", message(tool_use("a", "w"), stop="max_tokens"), True, "inside a"),
        ("anthropic", message(*BLOCKS, stop="schema_enforcement_failed"), True, "its schema"),
        ("anthropic", message(), True, "empty reply"),
        ("anthropic", [*message(*BLOCKS)[:-2], DONE], True, "ended before"),
        ("anthropic", broken_by("overloaded_error"), True, "No."),
        ("anthropic", broken_by("api_error"), True, "No."),
        ("anthropic", broken_by("invalid_request_error"), False, "No."),
    ],
)
async def test_what_is_no_reply_is_a_passing_or_a_permanent_fault(
    complete, api, events, transient, mentions
):
    with ScriptedModel({"sse": events}, api=api) as server:
        fault = await fault_of(complete(server.model))
    assert mentions in fault.reason
    assert (fault.transient, fault.drop) == (transient, None)


MUCH = "x" * 50_000


@pytest.mark.parametrize(
    "api, events",
    [
        ("chat", [chunk(content=MUCH)]),
        ("chat", [fragment(0, "a", "w"), fragment(0, arguments=MUCH)]),
        ("responses", response(output(f"..{MUCH}"))[:4]),
        ("anthropic", message(thinking(MUCH))[:3]),
    ],
)
async def test_a_stream_that_never_ends_is_stopped_for_good(complete, api, events):
    with ScriptedModel(
        {"sse": itertools.chain(events, itertools.repeat(events[-1]))}, api=api
    ) as s:
        fault = await fault_of(complete(s.model))
    assert f"{MAX_REPLY_CHARACTERS:,} characters" in fault.reason
    assert fault.void and not fault.transient


@pytest.mark.parametrize("api, events", [("responses", RESPONSE), ("anthropic", message(*BLOCKS))])
def test_no_shape_of_json_raises_anything_but_a_fault(api, events):
    rng = random.Random(4)

    def spoil(value):
        if rng.random() < 0.02:
            return rng.choice([None, 0, 1.5, True, "", "\ud83d", [], [1], {}, {"a": []}])
        if isinstance(value, dict):
            return {key: spoil(each) for key, each in value.items()}
        return [spoil(each) for each in value] if isinstance(value, list) else value

    replies = 0
    for _ in range(500):
        try:
            reply, _ = assemble(api, map(spoil, events))
        except (ModelFault, ErrorInBody):
            continue
        replies += 1
        json.dumps([reply.extra, *map(vars, reply.calls)], ensure_ascii=False).encode()
    assert replies > 100
