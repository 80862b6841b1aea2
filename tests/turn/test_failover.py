"""Retry, failover, and what a run records of its model calls."""

import json
import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from signoff import Agent, RunFailed, tool
from signoff.events import Usage
from signoff.testing import ScriptedModel, call
from tests.support import events_of
from tests.wire import chunk, error, fragment, stream, text

BUSY = error(503, "Busy.")
NO_CREDIT = error(429, "No credit.", code="insufficient_quota")


@pytest.fixture
def serve():
    """Starts a model that gives its responses request by request, and then repeats the last."""
    with ExitStack() as stack:

        def start(name, *responses):
            def answer(request):
                response = responses[min(len(server.requests), len(responses)) - 1]
                return response() if callable(response) else response

            server = stack.enter_context(ScriptedModel(answer, name=name))
            return server

        yield start


@pytest.fixture
def payments():
    return []


@pytest.fixture
def start(kit, payments):
    @tool
    def pay() -> str:
        """Pay."""
        payments.append(1)
        return "paid"

    def start(*servers, **settings):
        models = [replace(server.model, **settings) for server in servers]
        return kit.start(Agent("a", "Help.", tools=[pay], model=models), "Pay it.")

    return start


async def retries(run):
    return [(event.attempt, event.model) for event in await events_of(run, "model_retry")]


async def test_a_passing_fault_gets_two_retries_and_then_the_next_model_stays(serve, start):
    """A refused option uses up neither."""
    first = serve("first", error(400, "Unknown field stream_options."), BUSY)
    run = await start(first, second := serve("second", call("pay"), "Done."))

    assert await run.result() == "Done."
    assert ["stream_options" in request for request in first.requests] == [True] + [False] * 3
    assert len(second.requests) == 2
    assert await retries(run) == [(attempt, "first") for attempt in (1, 2, 3, 4)]
    assert all("Busy." in event.reason for event in (await events_of(run, "model_retry"))[1:])
    assert [event.model for event in await events_of(run, "message")] == ["second", "second"]


@pytest.mark.parametrize(
    "fault", [error(401, "Who?"), error(429, "Slow down.", {"retry-after": "3600"})]
)
async def test_a_permanent_fault_or_a_wait_of_an_hour_goes_to_the_next_model(serve, start, fault):
    first = serve("first", fault)
    run = await start(first, serve("second", "Done."))

    assert await run.result() == "Done."
    assert len(first.requests) == 1


async def test_the_first_model_gets_another_chance_when_its_stand_in_fails(serve, start):
    run = await start(serve("first", NO_CREDIT, "Done."), serve("second", call("pay"), NO_CREDIT))

    assert await run.result() == "Done."
    assert [event.model for event in await events_of(run, "message")] == ["second", "first"]


async def test_a_retry_comes_no_sooner_than_the_server_asked(serve, start):
    times = []

    def answer():
        times.append(time.time())
        return error(429, "Slow down.", {"retry-after": "2"}) if len(times) == 1 else "Done."

    assert await (await start(serve("only", answer))).result() == "Done."
    assert times[1] - times[0] >= 2


async def test_a_silent_stream_times_out_and_is_asked_for_again(serve, start):
    released = threading.Event()

    def stalling():
        yield chunk(content="It is proba")
        released.wait()

    try:
        run = await start(serve("only", {"sse": stalling()}, "Done."), idle_timeout=1)
        assert await run.result() == "Done."
    finally:
        released.set()
    assert "silent for 1 s" in (await events_of(run, "model_retry"))[0].reason


async def test_when_all_fail_the_run_says_why_and_can_be_continued(kit, serve, start, payments):
    first = serve("first", call("pay"), NO_CREDIT, "Done.")
    run = await start(first, serve("second", error(401, "Who?")))
    with pytest.raises(RunFailed, match=r"first: .*No credit.*second: .*SIGNOFF_SCRIPTED_KEY") as e:
        await run.result()
    assert e.value.code == "model_failed"

    assert await (await kit.client.continue_run(run.id)).result() == "Done."
    assert payments == [1]
    assert first.requests[-1]["messages"][-1]["content"] == "paid"


async def test_a_model_never_gets_the_fields_that_another_sent(serve, start):
    signed = fragment(0, "a", "pay", "{}", extra_content={"signature": "private"})
    first = serve("first", stream(chunk(reasoning_content="private"), signed), NO_CREDIT)
    second = serve("second", "Done.")
    assert await (await start(first, second)).result() == "Done."

    assert json.dumps(first.requests[-1]).count("private") == 2
    assert "private" not in json.dumps(second.requests)
    assert "_extra" not in json.dumps(first.requests + second.requests)


async def test_reasoning_is_streamed_apart_from_the_answer(serve, start):
    run = await start(
        serve("only", stream(chunk(reasoning="Hm, "), *text("<think>so.</think>Yes.")))
    )

    assert await run.result() == "Yes."
    assert "".join(event.text for event in await events_of(run, "reasoning_delta")) == "Hm, so."


async def test_a_runs_usage_adds_up_its_calls_and_its_failed_attempts(serve, start):
    def costing(tokens, *events):
        return stream(*events, {"usage": {"prompt_tokens": tokens, "completion_tokens": 1}})

    responses = costing(10, fragment(0, "a", "pay", "{}")), costing(20), costing(40, *text("Done."))
    run = await start(serve("only", *responses))

    usages = [event.usage for event in await events_of(run, "message")]
    assert usages == [Usage(10, 1, 11), Usage(40, 1, 41)]
    assert (await events_of(run))[-1].usage == Usage(70, 3, 73)


async def test_a_key_is_in_no_history_store_event_or_log(
    serve, start, temporal, signoff_database_url, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SIGNOFF_SCRIPTED_KEY", "hush-key")
    echo = "Echoed hush-key and hush-header."
    server = serve("only", call("pay"), error(500, echo), error(401, echo))
    run = await start(server, headers={"X-Auth": "hush-header"})

    events = await events_of(run)
    history = await temporal.get_workflow_handle(run.id).fetch_history()
    store = Path(signoff_database_url.removeprefix("sqlite:///"))
    for written in [
        repr(events).encode(),
        b"".join(event.SerializeToString() for event in history.events),
        b"".join(file.read_bytes() for file in store.parent.glob(f"{store.name}*")),
        caplog.text.encode(),
    ]:
        assert b"Echoed *** and ***." in written
        assert b"hush" not in written
