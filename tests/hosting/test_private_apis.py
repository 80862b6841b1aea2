"""signoff leans on these private parts of other packages. A failure here means that one moved."""

import asyncio

import uvicorn
from opentelemetry.sdk.trace import Tracer
from temporalio import activity
from temporalio.contrib.opentelemetry import create_tracer_provider

from signoff import Agent, private_apis, tool
from signoff.hosting import handover
from signoff.temporal.encryption import Codec
from signoff.testing import call
from tests.support import next_event

REMEDY = "Mend signoff/private_apis.py, or hold temporalio back in pyproject.toml."


async def test_a_local_activity_knows_its_workflow_task(kit, monkeypatch):
    monkeypatch.setattr(handover, "_LONGEST_TASK_SECONDS", 600)  # However busy the machine is.
    monkeypatch.setattr(handover, "_QUICK_SECONDS", 60)
    seen = []

    @tool
    async def look() -> None:
        seen.append(activity.info().is_local and private_apis.workflow_task())

    kit.script(call("look"), "ok")
    await (await kit.start(Agent("a", "", tools=[look]), "hi")).result()

    [task] = seen
    assert task, f"Without `Info._workflow_task`, no step is a local activity. {REMEDY}"
    assert task.attempt >= 1 and task.started_event_id >= 3 and task.started_time


async def test_a_worker_stops_taking_urgent_steps_as_it_begins_to_drain(kit):
    draining = asyncio.Event()

    @tool
    async def ordinary() -> None:
        await draining.wait()

    @tool(approval=True)
    async def urgent() -> None:
        began.set()
        await activity.wait_for_worker_shutdown()
        draining.set()

    began = asyncio.Event()
    kit.script([call("ordinary"), call("urgent")])
    run = await kit.start(Agent("a", "", tools=[ordinary, urgent]), "hi")
    await next_event(run, "tool_started")
    await kit.approve(run)
    await began.wait()
    await kit.stop_worker()  # It sees both writes through, so it would hang.


async def test_with_no_key_a_workflows_commands_are_not_encoded(kit, monkeypatch):
    encoded, encode = [], Codec.encode
    monkeypatch.setattr(Codec, "encode", lambda *a: encoded.extend(a[1]) or encode(*a))
    kit.script("ok")
    await (await kit.start(Agent("a", ""), "hi")).result()

    assert encoded and b'"a turn 1"' not in [each.data for each in encoded], REMEDY


def test_a_replay_safe_tracer_gives_up_the_one_inside():
    tracer = private_apis.sdk_tracer(create_tracer_provider().get_tracer("signoff"))
    assert isinstance(tracer, Tracer), f"Without `_tracer`, a run has no span. {REMEDY}"


def test_uvicorn_can_be_seen_to_stop():
    server = uvicorn.Server(uvicorn.Config(None, log_config=None))
    with server.capture_signals():
        before, server.should_exit = private_apis.uvicorn_is_stopping(), True
        after = private_apis.uvicorn_is_stopping()
    assert (before, after) == (False, True), "An open stream would keep a user's server running."
