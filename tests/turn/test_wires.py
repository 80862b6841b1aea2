"""Whole runs over each wire, and from one to another."""

import base64
import json
from itertools import pairwise

import pytest
from pydantic import BaseModel

from signoff import Agent, File, tool
from signoff.testing import ScriptedModel, call
from tests.support import events_of
from tests.support.samples import PDF, PNG
from tests.wire import APIS, USE_RESPONSES, error
from tests.wire.events import message, output, response, said, tool_use
from tests.wire.requests import check_against_sdk
from tests.wire.test_requests import REASONED


class Distance(BaseModel):
    km: int


@tool(read_only=True)
def measure(to: tuple[float, float]) -> str:
    """The way to a place."""
    return f"{sum(to):g} km"


@tool(approval=True)
def t() -> str:
    """Act."""
    return "done"


@pytest.mark.parametrize("first, second", list(pairwise([*APIS, APIS[0]])))
async def test_a_run_fails_over_from_each_wire_and_to_each(kit, first, second):
    """The transcript has one form, so every other pair is two halves of these."""
    calls = ["Measuring.", call("measure", to=[1, 2]), call("measure", to=[3, 4])]
    seen = []

    def answer(request):
        seen.extend(each["content"] for each in request["messages"])
        return '{"km": 10}'

    with (
        ScriptedModel(calls, error(401, "Who?"), name="first", api=first) as a,
        ScriptedModel(answer, name="second", api=second) as b,
    ):
        agent = Agent("a", "Help.", tools=[measure], model=[a.model, b.model], output=Distance)
        run = await kit.start(agent, "How far?")
        assert (await events_of(run))[-1].output == {"km": 10}

    assert seen[1:] == ["How far?", "Measuring.", "3 km", "7 km"]
    assert "prefixItems" not in json.dumps(a.requests)
    check_against_sdk(first, a.requests[-1])
    check_against_sdk(second, b.requests[-1])


@pytest.mark.parametrize("api", APIS)
async def test_reasoning_streams_and_goes_back_from_a_worker_that_never_saw_it(kit, api):
    def think(request):
        if api == "chat" and "input" not in request:
            return USE_RESPONSES
        return {"sse": REASONED["responses" if api == "chat" else api]}

    model = kit.script(think, "Done.", api=api)
    agent = Agent("a", "Help.", tools=[t])
    run = await kit.start(agent, "Go.")
    opened = [await kit.request(run), await kit.request(run)]
    await kit.host(agent)
    for each in opened:
        await kit.client.approve(each.request, by="approver")

    assert await run.result() == "Done."
    assert "".join(e.text for e in await events_of(run, "reasoning_delta")).startswith("Hm.")
    assert json.dumps(model.requests[-1]).count("sealed") == 2
    assert not await events_of(run, "model_retry")


@pytest.mark.parametrize("api", APIS)
async def test_attachments_and_a_tools_files_reach_the_model(kit, api):
    files = [File(PNG, name="a.png"), File(PDF, name="a.pdf")]

    @tool(read_only=True)
    def scan() -> list[File]:
        """Scan."""
        return files

    model = kit.script(call("scan"), "Seen.", api=api)
    run = await kit.start(Agent("a", "Help.", tools=[scan]), "Look.", files=files)

    assert await run.result() == "Seen."
    check_against_sdk(api, last := model.requests[-1])
    assert [json.dumps(last).count(base64.b64encode(d).decode()) for d in (PNG, PDF)] == [2, 2]


START = "".join(f"Line {n} of a long answer. " for n in range(12))


@pytest.mark.parametrize(
    "api, cut",
    [("responses", response(output(START))[:-2]), ("anthropic", message(said(START))[:-3])],
)
async def test_a_cut_stream_is_continued(kit, api, cut):
    kit.script({"sse": cut, "then": "drop"}, "a long answer. The end.", api=api)
    run = await kit.start(Agent("a", "Help."), "Write.")

    assert await run.result() == f"{START}The end."
    assert not await events_of(run, "draft_discarded")


@pytest.mark.parametrize("words", [[], [said("Searching.")]])
async def test_a_reply_that_anthropic_pauses_goes_on(kit, words):
    search = tool_use("s1", "web_search", '{"query": "rain"}', type="server_tool_use")
    paused = {"sse": message(*words, search, stop="pause_turn")}
    model = kit.script(paused, "It rains.", api="anthropic")
    run = await kit.start(Agent("a", "Help."), "Does it rain?")

    assert await run.result() == "It rains."
    assert model.requests[-1]["messages"][-1]["role"] == "assistant"
    assert not await events_of(run, "model_retry")
