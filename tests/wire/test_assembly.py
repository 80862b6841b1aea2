"""From bytes to a reply, with no client in sight."""

import json
import random

import pytest

from signoff.events import Usage
from signoff.wire import ModelFault
from signoff.wire.chat import ChatAssembly
from signoff.wire.faults import ErrorInBody
from signoff.wire.sse import Decoder
from tests.wire import DONE, chunk, fragment, table, text

W, T = "get_weather", "get_time"
OSLO, BERGEN = '{"city": "Oslo"}', '{"city": "Bergen"}'
HEAD, TAIL = '{"city": ', '"Oslo"}'
STOP = chunk("stop")
HI, BYE = (json.dumps(event, ensure_ascii=False) for event in [*text("你\u2028好"), STOP])


def read(packets):
    """The reply and its reasoning. Checks that the surviving deltas are the reply's text."""
    deltas = []
    assembly = ChatAssembly(lambda *delta: deltas.append(delta), [W, T, f"{W}_map"], deltas.clear)
    decoder = Decoder(assembly.add)
    for packet in packets:
        decoder.feed(packet)
    decoder.close()
    reply = assembly.finish()
    assert "".join(piece for kind, piece in deltas if kind == "text") == reply.text
    assert all(piece.encode() for _, piece in deltas)
    return reply, "".join(piece for kind, piece in deltas if kind == "reasoning")


def assemble(*events):
    lines = (e if isinstance(e, str) else f"data: {json.dumps(e)}" for e in events)
    return read(f"{line}\n\n".encode() for line in lines)


def whole(finish=None, **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


@pytest.mark.parametrize(
    "body",
    [
        f"data: {HI}\r\n\r\ndata: {BYE}\r\n\r\n",
        f"data: {HI}\r\rdata: {BYE}\r\r",
        f"\ufeffdata:{HI}\n\ndata:[DONE]",
        f"data: {HI}\ndata: {BYE}",
        f": ping\n\nid: 1\nretry: 5\nevent: message\ndata: {HI}\n\n:\n\ndata: {BYE}\n\n",
        f"data: {HI[:12]}\ndata: {HI[12:]}\n\ndata: {BYE}\n\n",
        f"data: {HI}\n\nevent: ping\ndata: still here\n\ndata: null\n\nping\n\ndata: {BYE}\n\n",
        f"data: data: {HI}\n\ndata: data: [DONE]\n\n",
        f"data: {HI}\n\n{DONE}\n\ndata: {HI}\n\n",
        f"{HI}\n{BYE}\n",
        "\n \n" + json.dumps(whole("stop", content="你\u2028好"), indent=2, ensure_ascii=False),
    ],
)
def test_any_framing_is_read_wherever_its_packets_split(body):
    data = body.encode()
    for size in (1, 2, 7, len(data)):
        reply, _ = read(data[at : at + size] for at in range(0, len(data), size))
        assert reply.text == "你\u2028好"


@table(
    "events, answer",
    {
        "chunks with nothing in them": (
            [{"choices": []}, {"choices": None}, {"choices": [{"delta": None}]}, *text("Hi")],
            "Hi",
        ),
        "an error field that is empty": ([{**chunk(content="Hi"), "error": {"code": None}}], "Hi"),
        "a finish reason on every chunk": (
            [chunk("stop", content="a"), chunk("", content="b"), chunk("stop", content="c")],
            "abc",
        ),
        "a pair of surrogates, split": (text("Hi \ud83d", "\ude00!"), "Hi 😀!"),
        "lone surrogates": (text("a\ude00", "b\ud83d"), "a\ufffdb\ufffd"),
        "a number": (text("It is ", 0), "It is 0"),
        "leading whitespace": (text("\n", " Hi"), "\n Hi"),
        "each piece holds all so far": (text("It", "It is", "It is 4", "It is 4."), "It is 4."),
        "two long pieces, cumulative": (text("It is 4 ", "It is 4 now."), "It is 4 now."),
        "a piece that extends the first": (text("1", "10", " yuan"), "110 yuan"),
        "a last piece that extends the first": (text("1", "10"), "110"),
        "laughter": (text("哈", "哈哈", "哈哈哈"), "哈哈哈哈哈哈"),
        "equal pieces": (text(*["very well, "] * 3), "very well, " * 3),
        "the last delta says it all again": (
            [*text("It is ", "noon."), chunk("stop", content="It is noon.")],
            "It is noon.",
        ),
        "a last message says it all again": ([*text("H", "i"), whole(content="Hi")], "Hi"),
        "only a last message has it": ([chunk(content=""), whole(content="Hi")], "Hi"),
        "text up to the length limit": ([*text("It is"), chunk("length")], "It is"),
    },
)
def test_the_answer_is_what_the_model_wrote(events, answer):
    assert assemble(*events, DONE)[0].text == answer


@pytest.mark.parametrize(
    "content, reasoning, answer",
    [
        ("<think>1 < 2</think>\n\nYes.", "1 < 2", "Yes."),
        ("\n<thought>Hm.</thought>Yes.", "Hm.", "Yes."),
        ("<think></think>A <think>b</think>", "", "A <think>b</think>"),
        ("</think>\nYes.", "", "Yes."),
        ("Use <think>this</think> tag.", "", "Use <think>this</think> tag."),
        ("Close it with </think> or `</think>`.", "", "Close it with </think> or `</think>`."),
        ("<thing>Yes.</thing>", "", "<thing>Yes.</thing>"),
        ("<thi", "", "<thi"),
        ("Let me see.\n</think>\n\nYes.", "Let me see.\n", "Yes."),
    ],
)
def test_think_tags_give_the_same_answer_however_they_are_split(content, reasoning, answer):
    rng = random.Random(content)
    for _ in range(50):
        cuts = sorted(rng.sample(range(len(content)), rng.randrange(len(content))))
        pieces = [content[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        reply, thought = assemble(*text(*pieces), STOP)
        assert reply.text == answer
        assert thought.startswith(reasoning) and "</think>".startswith(thought[len(reasoning) :])


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "Hm."},
        {"reasoning": "Hm.", "reasoning_content": "Hm."},
        {"reasoning": None, "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": [{"type": "reasoning", "summary": [{"text": "Hm."}]}]},
    ],
)
def test_reasoning_comes_once_under_any_name(delta):
    reply, thought = assemble(chunk(**delta), *text("Yes."), STOP)
    assert (thought, reply.text) == ("Hm.", "Yes.")


ONE, TWO = [(W, OSLO)], [(W, OSLO), (W, BERGEN)]
f = fragment
SPLIT = [f(0, "a", W, HEAD), f(0, None, None, TAIL)]
FULL = {"id": "a", "function": {"name": W, "arguments": OSLO}}


@table(
    "events, calls",
    {
        "interleaved": (
            [f(0, "a", W, HEAD), f(1, "b", W, HEAD), f(0, "", "", TAIL), f(1, "", "", '"Bergen"}')],
            TWO,
        ),
        "interleaved by id alone": (
            [f(0, "a", W), f(0, "b", W), f(0, "a", None, OSLO), f(0, "b", None, BERGEN)],
            TWO,
        ),
        "indexes from 1, with a gap": ([f(1, "a", W, OSLO), f(5, "b", W, BERGEN)], TWO),
        "an index for each fragment": ([f(0, "a", W), f(1, "", "", HEAD), f(2, "", "", TAIL)], ONE),
        "a head under the wrong index": (
            [f(0, "a", W, OSLO), f(0, "b", W), f(1, None, None, BERGEN)],
            TWO,
        ),
        "an id for each fragment": ([f(0, "a", W), f(0, "b", "", HEAD), f(0, "c", "", TAIL)], ONE),
        "an id and the name on each": ([f(0, "a", W), f(0, "b", W, HEAD), f(0, "c", W, TAIL)], ONE),
        "one id for both": ([f(0, "a", W, OSLO), f(1, "a", W, BERGEN)], TWO),
        "one id and one index for both": ([f(0, "a", W, OSLO), f(0, "a", W, BERGEN)], TWO),
        "no id and no index": ([f(None, None, W, OSLO), f(None, None, W, BERGEN)], TWO),
        "no id, after a call with no arguments": (
            [f(0, "", T, ""), f(0, "", W, OSLO)],
            [(T, "{}"), *ONE],
        ),
        "the same call twice, on purpose": ([f(0, "a", W, OSLO), f(1, "b", W, OSLO)], ONE * 2),
        "a name in pieces": ([f(0, "a", "get_"), f(0, None, "weather", OSLO)], ONE),
        "a name that grows": ([f(0, "a", "get_"), f(0, "a", W, OSLO)], ONE),
        "a tool whose name starts with another's": (
            [f(0, "", W, OSLO), f(0, "", f"{W}_map", BERGEN)],
            [(W, OSLO), (f"{W}_map", BERGEN)],
        ),
        "such a tool, after a call with no arguments": (
            [f(0, "a", W), f(0, "b", f"{W}_map", OSLO)],
            [(W, "{}"), (f"{W}_map", OSLO)],
        ),
        "such a tool, in pieces": ([f(0, "a", W), f(0, "", "_map", OSLO)], [(f"{W}_map", OSLO)]),
        "the name last": ([f(0, None, None, OSLO), f(0, "a", W)], ONE),
        "the name again, last": ([*SPLIT, f(0, "a", W, "")], ONE),
        "the whole call again": ([*SPLIT, f(0, "a", W, OSLO)], ONE),
        "the whole call again, under a new index": ([*SPLIT, f(1, "a", W, OSLO)], ONE),
        "both calls again, under one index": ([f(0, "a", W, OSLO), f(0, "b", W, BERGEN)] * 2, TWO),
        "the arguments again": ([*SPLIT, f(0, None, None, OSLO)], ONE),
        "the call again in a last message": ([*SPLIT, whole(tool_calls=[FULL])], ONE),
        "a placeholder first": ([f(0, "a", W, "{}"), *SPLIT], ONE),
        "a placeholder last": ([*SPLIT, f(0, None, None, "{}")], ONE),
        "a named placeholder last": ([*SPLIT, f(0, "a", W, "{}")], ONE),
        "arguments as an object": ([f(0, "a", W, {}), f(0, None, None, {"city": "Oslo"})], ONE),
        "null arguments": (
            [f(0, "a", T, "null"), f(1, "b", T), f(2, "c", T, " ")],
            [(T, "{}")] * 3,
        ),
        "a nested object that starts like the whole": (
            [f(0, "a", W, '{"a": '), f(0, "a", W, '{"a": 1}'), f(0, "a", W, "}")],
            [(W, '{"a": {"a": 1}}')],
        ),
        "a split surrogate pair": (
            [f(0, "a", W, '{"city": "\ud83d'), f(0, None, None, '\ude00"}')],
            [(W, '{"city": "😀"}')],
        ),
        "an empty entry": ([*SPLIT, f(1, "", "", "")], ONE),
        "the old function_call": ([chunk(function_call={"name": W, "arguments": OSLO})], ONE),
        "whole at the length limit": ([*SPLIT, chunk("length")], ONE),
        "broken arguments stay broken": ([f(0, "a", W, HEAD)], [(W, HEAD)]),
        "two objects are not guessed at": (
            [f(0, "a", W, OSLO), f(0, None, None, BERGEN)],
            [(W, OSLO + BERGEN)],
        ),
    },
)
def test_fragments_become_the_calls_that_the_model_made(events, calls):
    reply, _ = assemble(*events, STOP)
    assert [(call.name, call.arguments) for call in reply.calls] == calls
    assert len({call.id for call in reply.calls} - {""}) == len(calls)


def test_an_invented_id_suits_the_strictest_server():
    first, second = assemble(f(0, "a", W, OSLO), f(1, "a", T), STOP)[0].calls
    assert first.id == "a"
    assert len(second.id) == 9 and second.id.isalnum()


@pytest.mark.parametrize("place", [{"index": 0}, {}])
def test_unknown_fields_are_put_together_as_the_server_will_want_them(place):
    block = {"type": "reasoning.text", "format": "v1", **place}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", **place}
    pieces = [{**block, "text": "so "}, {**block, "text": "so "}, {**block, "signature": "s"}]
    reply, _ = assemble(
        *(chunk(reasoning_details=[piece], channel="a", audio=None) for piece in [*pieces, sealed]),
        f(0, "a", W, OSLO),
        f(0, extra_content={"signature": "t"}),
        STOP,
    )
    signed = {**block, "text": "so so ", "signature": "s"}
    assert reply.extra == {"reasoning_details": [signed, sealed], "channel": "a"}
    assert reply.calls[0].extra == {"extra_content": {"signature": "t"}}


COUNTS = {"prompt_tokens": 5, "completion_tokens": 2}


@pytest.mark.parametrize(
    "events",
    [
        [{"usage": {**COUNTS, "completion_tokens": 1}}, {"usage": COUNTS}],
        [{"usage": {**COUNTS, "total_tokens": None}}, {"usage": dict.fromkeys(COUNTS, 0)}],
        [{"choices": [{"usage": COUNTS}]}],
        [{"x_groq": {"usage": COUNTS}}],
        [{"usage": {"input_tokens": "5", "output_tokens": 2.0}}],
    ],
)
def test_usage_is_found_and_counted_once(events):
    assert assemble(*text("Hi"), STOP, *events)[0].usage == Usage(5, 2, 7)


@table(
    "events, mentions, transient, void",
    {
        "no ending": (text("It"), "ended", True, False),
        "half an event": ([*text("It"), 'data: {"choi', STOP], "JSON", True, False),
        "the server gave up": ([*text("It"), chunk("network_error"), DONE], "gave up", True, False),
        "whitespace": ([*text("\n"), STOP], "empty", True, True),
        "only thought": ([*text("<think>Hm"), STOP], "empty", True, True),
        "thought to the limit": ([*text("<think>Hm"), chunk("length")], "length", False, True),
        "cut before arguments": ([f(0, "a", W), chunk("length"), STOP], "length", True, True),
        "cut where it looks cumulative": (
            [f(0, "a", W, '{"a": '), f(0, None, None, '{"a": 1}'), chunk("length")],
            "length",
            True,
            True,
        ),
        "cut among interleaved calls": (
            [f(0, "a", W), f(1, "b", W, OSLO), chunk("length")],
            "length",
            True,
            True,
        ),
        "filtered after text": ([*text("It"), chunk("content_filter")], "filter", False, True),
        "filtered by another name": ([*text("It"), chunk("SAFETY")], "filter", False, True),
        "a refusal as a part": (
            [chunk("stop", content=[{"type": "refusal", "refusal": "Not that."}])],
            "Not that.",
            False,
            True,
        ),
    },
)
def test_what_is_not_a_reply_is_a_fault(events, mentions, transient, void):
    with pytest.raises(ModelFault, match=mentions) as caught:
        assemble(*events)
    assert (caught.value.transient, caught.value.void) == (transient, void)


@pytest.mark.parametrize(
    "event",
    [
        {"error": "boom"},
        {"object": "error", "message": "boom"},
        {"code": "Throttling", "message": "boom"},
        {"choices": [{"error": {"message": "boom"}}]},
        'event: error\ndata: {"message": "boom"}',
        "event: error\ndata: boom",
        'error: {"message": "boom"}',
        json.dumps([{"error": {"message": "boom"}}], indent=2),
    ],
)
def test_an_error_inside_a_stream_is_not_hidden_by_done(event):
    with pytest.raises(ErrorInBody, match="boom"):
        assemble(*text("It"), event, DONE)


def test_no_shape_of_json_raises_anything_but_a_fault():
    rng = random.Random(4)
    keys = "choices delta message content tool_calls function name arguments id index usage"
    keys += " finish_reason reasoning reasoning_details type text refusal other"

    def junk(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([None, 0, 1.5, True, "", "{}", W, "\ud83d", [], {}])
        if rng.random() < 0.3:
            return [junk(depth - 1) for _ in range(2)]
        return {key: junk(depth - 1) for key in rng.sample(keys.split(), 5)}

    replies = 0
    for _ in range(300):
        events = [{"choices": [{"delta": junk(3)}]} for _ in range(3)]
        try:
            reply, _ = assemble(*events, [junk(3)], chunk(tool_calls=[junk(2), junk(2)]), DONE)
        except (ModelFault, ErrorInBody):
            continue
        replies += 1
        json.dumps([reply.extra, *map(vars, reply.calls)], ensure_ascii=False).encode()
    assert replies > 100
