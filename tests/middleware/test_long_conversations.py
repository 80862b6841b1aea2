"""Conversations that outgrow the model's context."""

import json
import re
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from signoff import Agent, Model, tool
from signoff.define.inputs import LATE_RESULT
from signoff.middleware import ModelContext, ModelRequest, ShortenToolResults, SummariseHistory
from signoff.middleware.long_conversations import shorten, size, tokens
from signoff.testing import call
from tests.support import events_of, on_both_stores

SYSTEM = {"role": "system", "content": "Be careful."}


def user(content):
    return {"role": "user", "content": content}


def turn(name, *results):
    ids = [f"{name}.{n}" for n in range(len(results))]
    calls = [{"id": id, "function": {"name": "read", "arguments": f'["{id}"]'}} for id in ids]
    return [
        {"role": "assistant", "content": "", "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": id, "content": result}
            for id, result in zip(ids, results, strict=True)
        ),
    ]


def assert_calls_have_their_results(messages):
    awaited = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == awaited.pop(0)
        else:
            assert not awaited
            awaited = [made["id"] for made in message.get("tool_calls", ())]
    assert not awaited


class Conversation:
    """Stands where a worker would, for a hook alone. Its summaries run to any length."""

    def __init__(self, hook):
        self.hook, self.memos, self.asides, self.answers_left = hook, {}, [], float("inf")

    async def send(self, messages, run="run"):
        async def complete(aside):
            if (self.answers_left - len(self.asides)) <= 0:
                raise ConnectionError
            self.asides.append(aside)
            return "notes " * 5000

        async def recall(name):
            return json.loads(self.memos.get(name, "null"))

        async def remember(name, value):
            self.memos[name] = json.dumps(value)

        given = {"complete": complete, "recall": recall, "remember": remember}
        ctx = ModelContext(run=run, model=Model("m"), **given)
        before = deepcopy(messages)
        request = await self.hook.before_model(ctx, ModelRequest(messages))
        assert messages == before
        assert_calls_have_their_results(request.messages)
        return request.messages


@settings(derandomize=True, deadline=None)
@given(st.text("a数🙂", max_size=400), st.integers(20, 200))
def test_shortened_text_fits_and_keeps_both_ends(text, limit):
    short = shorten(text, limit)

    assert tokens(short) <= limit
    if tokens(text) <= limit:
        assert short == text
    else:
        start, _, end = short.split("\n")
        assert start and end and text.startswith(start) and text.endswith(end)


runs = st.lists(st.lists(st.lists(st.integers(0, 2500), min_size=1, max_size=4), max_size=6))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(runs, st.sampled_from([1000, 3000]))
async def test_every_request_fits_and_each_message_is_summarised_once(session, limit):
    conversation, transcript = Conversation(SummariseHistory(limit)), [SYSTEM]
    for run, turns in enumerate(session):
        request = user(f"request {run}")
        transcript.append(request)
        for number, lengths in enumerate([None, *turns]):
            if lengths:
                transcript += turn(f"t{run}.{number}", *("数" * length for length in lengths))
            sent = await conversation.send(transcript, str(run))
            assert size(sent) <= limit
            assert sent[0] == SYSTEM and sent.count(request) == 1

            summarised = re.findall(r"t\d+\.\d+\.\d+", json.dumps(conversation.asides))
            shown = [m["tool_call_id"] for m in sent if m["role"] == "tool"]
            assert summarised + shown == [
                m["tool_call_id"] for m in transcript if m["role"] == "tool"
            ]
        transcript.append({"role": "assistant", "content": "done"})
    assert all(size(aside) <= limit for aside in conversation.asides)


@pytest.mark.parametrize("pieces_done", [1, 2, 3])
async def test_a_summary_that_broke_off_goes_on_from_its_last_piece(pieces_done):
    transcript = [SYSTEM, user("Go."), *turn("a", *["x" * 1400] * 4, "small"), *turn("b", "small")]
    whole, broken = Conversation(SummariseHistory(1000)), Conversation(SummariseHistory(1000))
    broken.answers_left = pieces_done
    with pytest.raises(ConnectionError):
        await broken.send(transcript)
    broken.answers_left = float("inf")

    assert await broken.send(transcript) == await whole.send(transcript)
    assert broken.asides == whole.asides


async def test_a_summary_of_other_messages_is_not_used():
    conversation = Conversation(SummariseHistory(1000))
    await conversation.send([user("Go."), *turn("a", "x" * 9000), *turn("b", "small")])
    other = [user("Go."), *turn("c", "small"), *turn("b", "small")]

    assert conversation.asides and await conversation.send(other) == other


async def test_an_image_or_a_long_first_request_is_not_summarised():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 900_000}}
    for messages in ([user([image]), *turn("a", "ok")], [user("x" * 30_000), *turn("a", "ok")]):
        conversation = Conversation(SummariseHistory(4000))
        assert await conversation.send(messages) == messages
        assert not conversation.asides


@tool(read_only=True)
def read(page: int) -> str:
    return f"<page {page}> {'words ' * 150}</page {page}>"


def reader(pages, *answers):
    """A model that reads one page after another, and whose notes list the pages it was shown."""
    answers = list(answers)

    def reply(request):
        seen = sorted({int(n) for n in re.findall(r"<page (\d+)>", str(request["messages"]))})
        if "tools" not in request:
            return "Read: " + " ".join(f"<page {n}>" for n in seen)
        return call("read", page=len(seen)) if len(seen) < pages else answers.pop(0)

    return reply


def asides(model):
    return [request["messages"] for request in model.requests if "tools" not in request]


async def test_old_results_are_shortened_for_the_model_only(kit):
    model = kit.script(reader(4, "ok"))
    hook = ShortenToolResults(recent_turns=2, old_tokens=40)
    run = await kit.start(Agent("a", "", tools=[read], middleware=[hook]), "Read.", session="s")
    await run.result()

    sent = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"]
    stored = [m["content"] for m in await kit.client.messages("s") if m["role"] == "tool"]
    assert stored == [read.function(page) for page in range(4)]
    assert sent[2:] == stored[2:]
    assert all(re.fullmatch(r"<page \d>.*\n.*shortened.*\n.*</page \d>", old) for old in sent[:2])


async def test_even_the_newest_result_has_a_limit():
    sent = await Conversation(ShortenToolResults()).send([user("Go."), *turn("a", "x" * 3_000_000)])
    assert 19_000 < tokens(sent[-1]["content"]) <= 20_000


async def test_a_late_result_is_shortened_too_and_stays_marked_but_a_users_words_are_not():
    said, late = user("x" * 9000), user(LATE_RESULT + "y" * 9000)
    sent = await Conversation(ShortenToolResults(recent_tokens=20)).send([said, late])
    assert sent[0] == said and sent[1]["content"].startswith(LATE_RESULT)
    assert tokens(sent[1]["content"].removeprefix(LATE_RESULT)) <= 20


async def test_a_late_result_does_not_take_the_place_of_the_request():
    """As in a run that continues one whose last message was such a result."""
    transcript = [user("Go."), *turn("a", "x" * 9000), user(LATE_RESULT + "Paid.")]
    assert (await Conversation(SummariseHistory(1000)).send(transcript))[0] == user("Go.")


@on_both_stores
async def test_a_summary_rolls_through_a_session_and_a_new_worker_pays_for_none_again(kit):
    model = kit.script(reader(10, "Read them all.", "Still ten."))
    hooks = [ShortenToolResults(old_tokens=200), SummariseHistory(1500)]
    agent = Agent("a", "Be careful.", tools=[read], middleware=hooks)
    first = await kit.start(agent, "Read the book.", session="s")
    assert await first.result() == "Read them all."
    assert all(r["messages"][1] == user("Read the book.") for r in model.requests if "tools" in r)

    await kit.stop_worker()
    assert await (await kit.start(agent, "How many?", session="s")).result() == "Still ten."

    assert len(asides(model)) > 1
    summarised = re.findall(r"</page (\d+)>", str(asides(model)))
    assert summarised == [str(n) for n in range(len(summarised))]
    for request in model.requests:
        assert_calls_have_their_results(request["messages"])
        assert size(request["messages"]) + tokens(request.get("tools", [])) <= 1500
    stored = [m["content"] for m in await kit.client.messages("s") if m["role"] == "tool"]
    assert stored == [read.function(page) for page in range(10)]
    events = await events_of(first)
    assert [event.text for event in events if event.type == "text_delta"] == ["Read them all."]
    replies = sum(event.usage.completion_tokens for event in events if event.type == "message")
    assert events[-1].usage.completion_tokens > replies


async def test_a_crash_after_the_summary_does_not_pay_for_it_again(kit):
    model = kit.script(reader(0, "lost", "ok"))
    kit.crash(after="model")
    earlier = [user("Read."), *turn("a", "x" * 900), *turn("b", "x" * 2000), user("Well?")]
    agent = Agent("a", "", tools=[read], middleware=[SummariseHistory(1000)])

    assert await (await kit.start(agent, earlier)).result() == "ok"
    *summaries, lost, again = model.requests
    assert summaries and len(summaries) == len(asides(model))
    assert lost == again


async def test_a_repair_turn_does_not_take_the_place_of_the_request(kit):
    class Count(BaseModel):
        pages: int

    model = kit.script(reader(5, "Five.", '{"pages": 5}'))
    agent = Agent("a", "", tools=[read], output=Count, middleware=[SummariseHistory(1500)])

    assert await (await kit.start(agent, "Count the pages.")).result() == Count(pages=5)
    assert asides(model)
    assert model.requests[-1]["messages"][1] == user("Count the pages.")


async def test_a_sub_agent_has_a_summary_of_its_own(kit):
    parent = kit.script(call("clerk", task="Read."), "ok")
    child = kit.script(reader(6, "Six."), agent="clerk")
    await kit.host(
        boss := Agent("boss", "", tools=[Agent("clerk", "", tools=[read])]),
        middleware=[SummariseHistory(1500)],
    )

    assert await (await kit.start(boss, "Go.")).result() == "ok"
    assert asides(child)
    assert [m["content"] for m in parent.requests[-1]["messages"]] == ["Go.", "", "Six."]
