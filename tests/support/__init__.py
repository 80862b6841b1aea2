"""Small helpers that many tests share."""

import asyncio
import inspect
import json
from contextlib import aclosing

import pytest


def at_length(*values):
    """Parameters that only `make test-long` runs."""
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


on_both_stores = pytest.mark.parametrize(
    "signoff_database_url", ["sqlite", "postgresql"], indirect=True
)
on_postgresql = pytest.mark.parametrize("signoff_database_url", ["postgresql"], indirect=True)
on_sqlite_and_postgresql_at_length = pytest.mark.parametrize(
    "signoff_database_url", ["sqlite", *at_length("postgresql")], indirect=True
)


async def until(condition, seconds=60):
    """Wait for a sync or async condition to hold, and return its value."""
    pause = 0.02
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 0.1)  # Most conditions query a store or a server.


async def events_of(run, type=None):
    """A whole run's events, once it has ended. On the way, checks what holds for every run."""
    events = [event async for event in run.events()]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events].index("run_finished") == len(events) - 1
    drafts = {}
    for event in events:
        if event.type == "text_delta":
            drafts[event.parent] = drafts.get(event.parent, "") + event.text
        elif event.type == "draft_discarded":
            drafts[event.parent] = ""
        elif event.type == "message":
            assert drafts.pop(event.parent, "") == event.text
    return [event for event in events if type in (None, event.type)]


async def next_event(run, type, after=0):
    async with aclosing(run.events(after)) as events:
        async for event in events:
            if event.type == type:
                return event
    raise AssertionError(f"The run ended with no {type}: {event!r}")


async def statuses(run):
    return [event.status for event in await events_of(run, "tool_finished")]


def last_result(model):
    """The last tool result that a scripted model was sent, parsed."""
    return json.loads(model.requests[-1]["messages"][-1]["content"])


def chunk(text, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
