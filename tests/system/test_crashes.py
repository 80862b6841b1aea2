"""Real worker processes that are killed, frozen and shut down, and a store that goes away."""

import asyncio
import signal
import threading
import time

import pytest

from signoff import Agent, tool
from signoff.testing import Kit, ScriptedModel, call
from tests.support import (
    chunk,
    events_of,
    next_event,
    on_sqlite_and_postgresql_at_length,
    statuses,
    until,
)
from tests.support.crash_app import lines
from tests.support.postgres import Postgres

TEXT = " ".join(f"Sentence number {n} is here." for n in range(20))


@pytest.fixture
def model(site):
    with ScriptedModel() as model:
        site.use(model)
        yield model


def worker(site):
    return site.spawn("worker", "tests.support.crash_app:agent")


def ledger(site):
    return [line.split() for line in lines(site.folder / "ledger")]


def release(site):
    (site.folder / "release").touch()


@on_sqlite_and_postgresql_at_length
async def test_a_killed_worker_repeats_only_the_tool_that_declared_it_safe(site, model):
    model.script = [[call("once", amount=1), call("keyed", amount=2)], "ok"]
    first = worker(site)
    run = await site.client.start("agent", "hi")
    await until(lambda: len(ledger(site)) == 2)
    first.kill()
    first.wait()
    release(site)
    worker(site), worker(site)

    doubt = await next_event(run, "request_opened")
    assert (doubt.kind, doubt.tool) == ("outcome", "once")
    await site.client.answer(doubt.request, "Paid.", by="lisi")
    assert await statuses(run) == ["ok", "ok"]
    keys = sorted(key.removeprefix(run.id) for key, _ in ledger(site))
    assert (keys, len(model.requests)) == ([":1.1", ":1.2", ":1.2"], 2)


async def test_a_slow_sync_tool_is_not_taken_for_dead_and_sigterm_sees_it_through(site, model):
    model.script = [call("once", amount=1), "ok"]
    first = worker(site)
    run = await site.client.start("agent", "hi")
    await until(lambda: ledger(site))
    first.terminate()
    worker(site)
    await asyncio.sleep(12)  # Past both the heartbeat's timeout and the time allowed for draining.
    assert first.poll() is None
    release(site)

    assert (await run.result(), len(ledger(site))) == ("ok", 1)
    assert await events_of(run, "request_opened") == []
    assert await asyncio.to_thread(first.wait) == 0


async def test_shutting_down_in_mid_reply_hands_the_reply_on(kit):
    done = threading.Event()

    def stalls():
        yield chunk(TEXT[:300])
        done.wait(60)

    replies = [{"sse": stalls()}, TEXT[290:]]
    kit.script(lambda request: replies.pop(0))
    agent = Agent("a", "")
    run = await kit.start(agent, "hi")
    await next_event(run, "text_delta")
    await kit.host(agent)

    assert await run.result() == TEXT
    done.set()


@on_sqlite_and_postgresql_at_length
async def test_a_frozen_worker_that_wakes_writes_nothing(site, model):
    frozen, woken, finish = threading.Event(), threading.Event(), threading.Event()

    def stale():
        yield chunk(TEXT[:300])
        frozen.wait(60)
        yield chunk("STALE")
        woken.wait(60)
        yield chunk("STALE", "stop")

    def fresh():
        yield chunk(TEXT[300:400])
        finish.wait(60)
        yield chunk(TEXT[400:], "stop")

    replies = [{"sse": stale()}, {"sse": fresh()}]
    model.script = [lambda request: replies.pop(0)]
    first = worker(site)
    run = await site.client.start("agent", "hi")
    delta = await next_event(run, "text_delta")
    first.send_signal(signal.SIGSTOP)
    frozen.set()
    worker(site)
    await next_event(run, "text_delta", after=delta.seq)

    # The run is still open, so only the epoch stands between the first worker and the log.
    first.send_signal(signal.SIGCONT)
    woken.set()
    first.terminate()
    await asyncio.to_thread(first.wait)
    finish.set()
    assert await run.result() == TEXT
    assert "STALE" not in repr(await events_of(run))


@on_sqlite_and_postgresql_at_length
async def test_a_sub_agents_approval_outlives_its_worker(site, model):
    def line(request):
        answered = request["messages"][-1]["role"] == "tool"
        if request["messages"][0]["content"] == "cashier":
            return "Done." if answered else call("approved", amount=680)
        return "ok" if answered else call("cashier", task="Refund 680.")

    model.script = [line]
    release(site)
    first = worker(site)
    run = await site.client.start("agent", "hi")
    opened = await next_event(run, "request_opened")
    first.kill()
    second = worker(site)
    await site.client.approve(opened.request, by="lisi")

    assert (await run.result(), len(model.requests)) == ("ok", 4)
    assert ledger(site) == [[opened.key, str(second.pid)]]


async def test_a_store_outage_delays_runs_and_fails_none(temporal, caplog):
    paid, down = [], asyncio.Event()

    @tool
    async def pay() -> str:
        paid.append(1)
        await down.wait()
        return "Paid."

    def reply(request):
        if request["messages"][0]["content"] == "pay":
            return "ok" if len(request["messages"]) > 1 else call("pay")
        return {"sse": slowly()} if len(request["messages"]) == 1 else TEXT[300:]

    def slowly():
        yield chunk(TEXT[:300])
        while not down.is_set():
            time.sleep(0.02)
        yield chunk(TEXT[300:], "stop")

    with Postgres() as postgres:
        async with Kit.open(temporal, postgres.new_database()) as kit:
            kit.script(reply)
            paying = await kit.start(Agent("a", "", tools=[pay]), "pay")
            talking = await kit.client.start("a", "talk")
            readers = asyncio.gather(events_of(paying), events_of(talking))
            await next_event(talking, "text_delta")
            await until(lambda: paid)
            postgres.crash()
            down.set()
            await until(lambda: "Cannot use the store" in caplog.text)
            postgres.start()

            outputs = [events[-1].output for events in await readers]
            assert (outputs, paid) == (["ok", TEXT], [1])
            assert await events_of(paying, "request_opened") == []
