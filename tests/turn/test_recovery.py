"""A model's stream that is cut, stalls or loses its worker."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from signoff import Agent, Recovery, RunFailed
from signoff.define import inputs
from signoff.payloads import Turn
from signoff.step.host import Host
from signoff.store import Store
from signoff.store.db.transaction import Superseded
from signoff.store.runs import runs, turns
from signoff.turn.attempt import open_attempt
from signoff.turn.recent import Messages
from tests.support import chunk, events_of, next_event, on_both_stores, until
from tests.support.bank import Bank, refund

ENGLISH = " ".join(f"Sentence number {n} is here." for n in range(20))
CHINESE = "".join(f"这是第{n}句话，请继续读下去。" for n in range(40))


def cut(text, *more):
    return {"sse": [chunk(text), *more], "then": "drop"}


def in_order(*lines):
    """One line for each request, whatever it holds."""
    remaining = list(lines)
    return lambda request: remaining.pop(0)


async def types_of(run):
    return [event.type for event in await events_of(run)]


async def test_a_short_draft_is_discarded(kit):
    model = kit.script(in_order(cut("It is proba"), "It is 4 degrees."))
    run = await kit.start(Agent("a", ""), "hi")

    assert await run.result() == "It is 4 degrees."
    assert "draft_discarded" in await types_of(run)
    assert model.requests[0]["messages"] == model.requests[1]["messages"]


@on_both_stores
async def test_a_long_draft_is_continued_with_no_overlap(kit):
    model = kit.script(in_order(refund(5), cut(CHINESE[:300]), CHINESE[280:]))
    bank = Bank()
    run = await kit.start(bank.agent(), "hi", session="s")

    assert (await run.result(), bank.paid) == (CHINESE, [5])
    assert "draft_discarded" not in await types_of(run)
    assert {"role": "assistant", "content": CHINESE[:300]} in model.requests[-1]["messages"]
    assert [m["role"] for m in await kit.client.messages("s")][-2:] == ["tool", "assistant"]
    [recovery] = (await run.status()).recoveries
    assert (recovery.kept, recovery.added) == (300, len(CHINESE) - 300)
    assert recovery.reason == (await events_of(run, "model_retry"))[0].reason


async def test_a_model_that_starts_over_in_the_same_words_keeps_the_draft(kit):
    kit.script(in_order(cut(ENGLISH[:300]), ENGLISH))
    run = await kit.start(Agent("a", ""), "hi")

    assert await run.result() == ENGLISH
    assert "draft_discarded" not in await types_of(run)


async def test_a_model_that_starts_over_in_other_words_replaces_the_draft(kit):
    other = ENGLISH[:100] + " And now for something else entirely."
    kit.script(in_order(cut(ENGLISH[:300]), other))
    run = await kit.start(Agent("a", ""), "hi")

    assert await run.result() == other
    assert "draft_discarded" in await types_of(run)


async def test_a_partial_call_is_dropped_and_asked_for_again(kit):
    function = {"name": "refund", "arguments": '{"amount": 4'}
    half = {"choices": [{"delta": {"tool_calls": [{"index": 0, "id": "x", "function": function}]}}]}
    kit.script(in_order(cut(ENGLISH, half), refund(45), "ok"))
    bank = Bank()
    run = await kit.start(bank.agent(), "hi")

    assert (await events_of(run, "message"))[0].text == ENGLISH
    assert bank.paid == [45]


@pytest.mark.parametrize(
    ("recovery", "cuts"),
    [
        (Recovery(continuations=0), 1),
        (Recovery(continuations=1), 2),
        (Recovery(tokens=5), 2),
        (Recovery(seconds=0.0001), 2),
    ],
)
async def test_past_its_limits_the_draft_is_kept_for_continue(kit, recovery, cuts):
    pieces = [ENGLISH[:300], ENGLISH[300:350]][:cuts]
    kept = "".join(pieces)
    kit.script(in_order(*map(cut, pieces), ENGLISH[len(kept) - 30 :]))
    run = await kit.start(Agent("a", "", recovery=recovery), "hi")

    with pytest.raises(RunFailed) as failure:
        await run.result()
    assert failure.value.code == "recovery_exhausted"
    assert "".join(event.text for event in await events_of(run, "text_delta")) == kept
    assert "message" not in await types_of(run)
    continued = await kit.client.continue_run(run.id)
    assert [event.text for event in await events_of(continued, "message")] == [ENGLISH]


async def test_a_stalled_stream_shows_three_positions_and_is_continued(kit):
    done = threading.Event()

    def stalls():
        yield chunk(ENGLISH[:300])
        done.wait(60)

    model = kit.script(in_order({"sse": stalls()}, ENGLISH[300:]), agent="nobody")
    run = await kit.start(Agent("a", "", model=replace(model.model, idle_timeout=60)), "hi")
    delta = await next_event(run, "text_delta")
    await run.acknowledge(1)

    async def positions():
        found = (await run.status()).positions
        return found.model_read and found.model_dump()

    expected = {"model_read": 300, "store_committed": delta.seq, "reader_acknowledged": 1}
    assert await until(positions) == expected
    done.set()
    assert await run.result() == ENGLISH


async def test_an_attempt_that_a_frozen_worker_starts_late_takes_nothing_over(signoff_database_url):
    host, turn = Host({"a": Agent("a", "", model="m")}, None, ()), Turn(["a"])
    async with Store.open(signoff_database_url) as store:
        host.services = SimpleNamespace(store=store, task_queue="q")
        await store.transact(runs.create, "r", "n", inputs.parse({"agent": "a", "input": "hi"}))
        live = await store.write("r", open_attempt, host, turn, 20, Messages())

        with pytest.raises(Superseded):
            await store.write("r", open_attempt, host, turn, 10, Messages())
        await store.write("r", turns.append, live.lease, [("text", "Still mine.")])
