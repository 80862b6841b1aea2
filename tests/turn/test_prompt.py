"""Imported messages never break a session."""

import json
import threading
from types import SimpleNamespace

import pytest

from signoff import Agent, SignoffError
from signoff.store.messages import transcripts
from signoff.turn.prompt import paired

USER = {"role": "user", "content": "Go on."}


def calling(*ids):
    function = {"name": "pay", "arguments": "{}"}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def result(id, text="Paid."):
    return {"role": "tool", "tool_call_id": id, "content": text}


def test_a_sound_transcript_is_untouched_though_it_reuses_ids():
    sound = [USER, calling("a", "b"), result("b"), result("a"), calling("a"), result("a"), USER]
    assert paired(sound) == sound


def test_a_result_that_came_late_moves_up_to_its_call():
    assert paired([calling("a"), USER, result("a")]) == [calling("a"), result("a"), USER]


def test_a_result_with_no_call_keeps_its_words():
    repaired = paired([result("z", "One."), calling("a", "b"), result("a"), result("a", "Two.")])
    assert [each["role"] for each in repaired] == ["user", "assistant", "tool", "tool", "user"]
    assert [repaired[n]["content"][-4:] for n in (0, -1)] == ["One.", "Two."]


async def test_a_call_with_no_result_is_unknown_in_every_run_of_the_session(kit):
    model, agent = kit.script("ok", "ok", "ok", "ok"), Agent("a", "")
    for input in ([USER, calling("a"), USER], "And then?"):
        await (await kit.start(agent, input, session="s")).result()
        supplied = model.requests[-1]["messages"][2]
        assert supplied["tool_call_id"] == "a"
        assert json.loads(supplied["content"])["status"] == "unknown"


async def test_a_call_that_no_result_could_name_is_refused_at_the_start(kit):
    kit.script("ok")
    with pytest.raises(SignoffError, match=r"tool_calls\.0\.id"):
        await kit.start(Agent("a", ""), [calling(None), USER])


async def test_a_transcript_is_not_parsed_under_the_write_lock(kit, monkeypatch):
    def loads(text):
        threads.add(threading.current_thread())
        return json.loads(text)

    threads = set()
    monkeypatch.setattr(transcripts, "json", SimpleNamespace(loads=loads))
    kit.script("ok")
    await (await kit.start(Agent("a", ""), "hi")).result()
    assert threads == {threading.current_thread()}
