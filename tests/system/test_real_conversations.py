"""100 conversations that a real model had, replayed as sessions while workers are killed."""

import asyncio
import itertools

import pytest

from signoff.testing import ScriptedModel
from signoff.turn.draft import continuation
from tests.support import on_postgresql, until
from tests.support.airline import CONVERSATIONS, WRITES, recorded_result
from tests.support.crash_app import lines

pytestmark = pytest.mark.skipif(not CONVERSATIONS, reason="the τ-bench data is not beside the repo")


def as_sent(message):
    """A recorded message as we send it: a null content as "", and a result without its name."""
    return {k: v for k, v in message.items() if k != "name"} | {"content": message["content"] or ""}


class Recording:
    """Answers from the recording, and checks each request against it."""

    def __init__(self):
        self.mismatches = []
        self.continued = 0

    def __call__(self, request):
        system, *sent = request["messages"]
        number, _, policy = system["content"].partition(" ")
        sent = [system | {"content": policy}, *sent]
        recorded = CONVERSATIONS[int(number)]
        # A kill can land after a reply's text is stored. The rest is then asked for, and the whole
        # reply serves, since the overlap is removed.
        if sent[-1] == continuation([], "")[-1]:
            *sent, draft, _ = sent
            self.continued += 1
            if not recorded[len(sent)]["content"].startswith(draft["content"]):
                self.mismatches.append((number, len(sent)))
        if sent != [as_sent(message) for message in recorded[: len(sent)]]:
            self.mismatches.append((number, len(sent)))
        # One recording breaks off after a tool's result.
        reply = recorded[len(sent)] if len(sent) < len(recorded) else {"content": "(end)"}
        choice = {"delta": reply, "finish_reason": "stop"}
        return {"sse": [{"choices": [choice]}, "data: [DONE]"]}


@pytest.mark.long
@pytest.mark.timeout(1200)
@on_postgresql
async def test_each_request_holds_the_recording_and_each_call_has_its_own_key(site):
    recording, keys = Recording(), []

    def effects():
        return [line.split() for line in lines(site.folder / "effects")]

    at_once = asyncio.Semaphore(20)  # More would only have workflow tasks time out.

    async def replay(number, messages):
        async with at_once:
            await converse(number, messages)

    async def converse(number, messages):
        for start, message in enumerate(messages[:-1]):
            if message["role"] != "user":
                continue
            policy = f"{number} {messages[0]['content']}"
            values = {"policy": policy, "conversation": number, "start": start}
            run = await site.client.start(
                "airline", message["content"], session=str(number), user="customer", values=values
            )
            async for event in run.events():
                if event.type == "request_opened":
                    await decide(event, number, start)
                elif event.type == "tool_finished":
                    keys.append(event.key)
            await run.result()

    async def decide(opened, number, start):
        if opened.kind == "outcome" and any(key == opened.key for key, *_ in effects()):
            result = recorded_result(number, start, opened.key)[1]
            await site.client.answer(opened.request, result, by="lisi")
        else:
            await site.client.approve(opened.request, by="lisi")

    async def kill_throughout():
        workers = [site.spawn("worker", "tests.support.airline:agent") for _ in range(2)]
        for turn, progress in zip(itertools.cycle([0, 1]), range(40, 577, 60), strict=False):
            await until(lambda progress=progress: len(keys) >= progress, 400)
            workers[turn].kill()
            workers[turn] = site.spawn("worker", "tests.support.airline:agent")

    with ScriptedModel(recording) as model:
        site.use(model)
        await asyncio.gather(
            kill_throughout(), *itertools.starmap(replay, enumerate(CONVERSATIONS))
        )

    print(f"{recording.continued} replies were continued")
    assert recording.mismatches == []
    assert len(keys) == len(set(keys)) == 577
    assert len({tuple(effect[:3]) for effect in effects()}) == 577
    assert len({tuple(effect[1:3]) for effect in effects()}) == 577
    writes = [
        e for e in effects() if CONVERSATIONS[int(e[1])][int(e[2])]["name"].startswith(WRITES)
    ]
    assert [approver for *_, approver in writes] == ["lisi"] * 123
