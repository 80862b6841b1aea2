"""A turn reads only the messages that are new, and sends what a fresh worker would."""

import json
from copy import deepcopy

import pytest

from signoff import Agent, tool
from signoff.middleware import Middleware
from signoff.store.messages import transcripts
from signoff.testing import call
from signoff.turn import recent
from tests.support import on_both_stores
from tests.wire import APIS

LOOK = tool(lambda: "Seen.", name="look", read_only=True)


@pytest.fixture(autouse=True)
def however_busy_the_machine(monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_SECONDS", 600)


def said(request):
    return [each["content"] for each in request["messages"] if each["content"]]


@on_both_stores
async def test_a_turn_reads_no_more_as_the_run_grows(kit, monkeypatch):
    read, whole = [], transcripts.of_agent

    def counted(*args, **kwargs):
        read.append(len(found := whole(*args, **kwargs)))
        return found

    monkeypatch.setattr(transcripts, "of_agent", counted)
    model = kit.script(*[call("look")] * 4, "ok")
    await (await kit.start(Agent("a", "", tools=[LOOK]), "hi")).result()

    assert read == [1, 3, 3, 3, 3]
    assert said(model.requests[-1]) == ["hi", *["Seen."] * 4]


@on_both_stores
async def test_a_run_that_is_erased_between_two_turns_is_not_sent_again(kit):
    @tool
    async def forget() -> str:
        await kit.client.erase_run(first.id)
        return "Gone."

    replies = iter(["Noted.", call("forget"), "ok"])
    model = kit.script(*[lambda request: next(replies)] * 3)
    agent = Agent("a", "", tools=[forget])
    await (first := await kit.start(agent, "A secret.", session="s")).result()
    await (await kit.start(agent, "Forget it.", session="s")).result()

    assert [said(each) for each in model.requests[-2:]] == [
        ["A secret.", "Noted.", "Forget it."],
        ["Forget it.", "Gone."],
    ]


async def test_what_a_hook_changes_in_place_lasts_one_turn(kit):
    class Marks(Middleware):
        async def before_model(self, ctx, request):
            for message in request.messages:
                message["content"] += "!" if message["content"] else ""
                for made in message.get("tool_calls", ()):
                    made["function"]["name"] += "x"
            return request

    model = kit.script(*[call("look")] * 3, "ok")
    agent = Agent("a", "Help.", tools=[LOOK], middleware=[Marks()])
    await (await kit.start(agent, "hi")).result()

    last = model.requests[-1]
    assert said(last) == ["Help.!", "hi!", *["Seen.!"] * 3]
    made = [each for message in last["messages"] for each in message.get("tool_calls", ())]
    assert [each["function"]["name"] for each in made] == ["lookx"] * 3


@pytest.mark.parametrize("api", APIS)
async def test_sending_them_leaves_the_kept_messages_as_they_are(kit, api, monkeypatch):
    parsed, whole = [], transcripts.parsed

    def noted(found):
        parsed.append((messages := whole(found), deepcopy(messages)))
        return messages

    monkeypatch.setattr(transcripts, "parsed", noted)
    kit.script(["Looking.", call("look")], call("look"), "ok", api=api)
    given = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    await (await kit.start(Agent("a", "Help.", tools=[LOOK]), given)).result()

    assert len(parsed) == 3
    assert all(now == before for now, before in parsed)


@pytest.mark.parametrize(
    "shape",
    [
        lambda id: {"role": "assistant", "content": None, "tool_calls": [{"id": id}]},
        lambda id: {"role": "tool", "tool_call_id": id, "content": "Seen."},
    ],
)
def test_a_message_is_found_without_comparing_all_that_have_its_text(shape):
    compared = []

    class Counting(dict):
        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    rows = []
    for id in map(str, range(50)):
        asked = {"role": "assistant", "content": None, "tool_calls": [{"id": id}]}
        answered = {"role": "tool", "tool_call_id": id, "content": "Seen."}
        rows += [[json.dumps(asked)], [json.dumps(answered)]]
    messages = recent.Messages()._add(rows)

    assert Counting(shape("49")) in messages
    assert len(compared) == 1
    assert shape("50") not in messages
    assert shape("49") | {"name": "changed"} not in messages
