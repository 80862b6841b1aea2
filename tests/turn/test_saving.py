"""A draft is saved promptly while someone watches, rarely otherwise, and with all the others."""

import asyncio
import queue
from contextlib import aclosing

import pytest
import sqlalchemy as sql

from signoff import Agent, connect
from signoff.define import inputs
from signoff.errors import StoreUnavailable
from signoff.payloads import Turn
from signoff.store import Store
from signoff.store.db.transaction import Superseded
from signoff.store.runs import deltas, runs, turns
from signoff.store.runs.deltas import Batch
from signoff.testing import call
from signoff.turn import saving
from signoff.wire import endpoints
from tests.support import chunk, events_of, next_event, on_both_stores, on_postgresql, until
from tests.support.gateways import FIRST_HALF, WHOLE, Halting

AGENT = Agent("a", "")


class Dictated:
    """A script's line that says what it is told to, when it is told to."""

    def __init__(self, *first):
        self._said = queue.Queue()
        self.say(*first)

    def say(self, *pieces):
        for piece in pieces:
            self._said.put(chunk(piece))

    def end(self):
        self._said.put(chunk("", "stop"))
        self._said.put(None)

    def __call__(self, request):
        return {"sse": iter(lambda: self._said.get(timeout=60), None)}


@pytest.fixture
def only_for_readers(monkeypatch):
    monkeypatch.setattr(saving, "_UNWATCHED_SECONDS", 900)
    monkeypatch.setattr(endpoints, "_LONGEST_REST", 900)


@pytest.fixture
def rounds(monkeypatch):
    """Waits until the worker has asked so many more times who is watching."""
    asked, watched = [], deltas.watched
    monkeypatch.setattr(deltas, "watched", lambda *args: asked.append(1) or watched(*args))

    async def wait(count=3):
        goal = len(asked) + count
        await until(lambda: len(asked) >= goal)

    return wait


async def read(events, text):
    got = ""
    while len(got) < len(text):
        if (event := await asyncio.wait_for(anext(events), 12)).type == "text_delta":
            got += event.text
    assert got == text
    return event


async def test_waiting_for_the_result_is_not_watching(kit, only_for_readers, rounds):
    kit.script(model := Dictated("One "))
    run = await kit.start(AGENT, "hi")
    result = asyncio.create_task(run.result())
    await rounds()
    model.say("two")
    await rounds()
    model.end()
    assert await result == "One two"
    assert [event.text for event in await events_of(run, "text_delta")] == ["One two"]


@on_both_stores
async def test_readers_who_join_late_get_the_text_so_far_and_then_each_token(
    kit, only_for_readers, rounds, signoff_database_url, temporal, monkeypatch
):
    monkeypatch.setattr(deltas, "_WATCHED_AHEAD", 4)
    kit.script(model := Dictated("One ", "two "))
    run = await kit.start(AGENT, "hi")
    await rounds()
    async with connect(temporal, database_url=signoff_database_url) as elsewhere:
        other = elsewhere.run(run.id)
        async with aclosing(other.events()) as first, aclosing(run.events()) as second:
            await read(first, "One two ")
            await read(second, "One two ")
            for word in "abcdefghij":
                model.say(word)
                await asyncio.gather(read(first, word), read(second, word))

    for word in "klmnopqr":  # The readers have gone without a word.
        model.say(word)
        await rounds(2)
    model.end()
    await run.result()
    assert (await events_of(run, "text_delta"))[-1].text.endswith("opqr")


async def test_a_sub_agents_text_is_watched_with_its_run(kit, only_for_readers, rounds):
    kit.script(model := Dictated("Below"), agent="b")
    kit.script(call("b", task="go"), "Done")
    run = await kit.start(Agent("a", "", tools=[Agent("b", "", description="Helps.")]), "hi")
    async with aclosing(run.events()) as events:
        event = await read(events, "Below")
    assert (event.agent, event.path, event.parent) == ("b", ["a", "b"], f"{run.id}:1.1")
    model.end()
    assert (await events_of(run))[-1].output == "Done"


async def test_the_page_watches_the_run_that_it_shows(kit, web, only_for_readers, rounds):
    kit.script(model := Dictated("One "))
    run = await kit.start(AGENT, "hi", user="ann")
    await rounds()
    ann = await web.login("ann")
    ann.headers["Accept"] = "text/event-stream"
    async with ann.stream("GET", "/api/views/changes", params={"run": run.id}) as page:
        page.raise_for_status()
        await until(lambda: web.store.read(turns.kept_draft, run.id), 12)
    model.end()


@on_postgresql
async def test_a_reader_who_may_not_write_still_gets_the_text(kit, signoff_database_url, temporal):
    kit.script(model := Dictated("One "))
    run = await kit.start(AGENT, "hi")
    options = {"options": "-c default_transaction_read_only=on"}
    url = sql.make_url(signoff_database_url).update_query_dict(options).render_as_string(False)
    async with connect(temporal, database_url=url) as auditor:
        await read(events := auditor.run(run.id).events(), "One ")
        model.end()
        assert [event async for event in events][-1].output == "One "


async def test_a_draft_that_nobody_watched_goes_on_at_another_worker(kit, signoff_database_url):
    kit.script(halting := Halting(), halting)
    run = await kit.start(AGENT, "hi")
    async with Store.open(signoff_database_url) as store:

        async def is_saved():
            return await store.read(turns.kept_draft, run.id) == FIRST_HALF

        await until(is_saved)
        assert not (await store.read(runs.get, run.id)).watched_to
    await kit.host(AGENT)
    assert await run.result() == WHOLE
    assert not await events_of(run, "draft_discarded")
    halting.go.set()


async def test_a_save_that_may_have_been_committed_is_not_repeated(kit, monkeypatch):
    transact, lost = Store.transact, []

    async def loses_one_answer(store, change, *args, **kwargs):
        result = await transact(store, change, *args, **kwargs)
        if change is deltas.save and not lost:
            lost.append(result)
            raise StoreUnavailable("store_unavailable", "The connection broke.")
        return result

    monkeypatch.setattr(Store, "transact", loses_one_answer)
    kit.script(halting := Halting(), halting)
    run = await kit.start(AGENT, "hi")
    await next_event(run, "model_retry")
    halting.go.set()
    assert (await events_of(run))[-1].output == WHOLE


async def batches_for(store, *ids):
    def lease(tx):
        return turns.lease(tx, Turn(["a"]), None, [{"model": "m"}])

    for id in ids:
        await store.transact(runs.create, id, "n", inputs.parse({"agent": "a", "input": "hi"}))
    return [Batch(id, await store.write(id, lease), [("text", id)]) for id in ids]


@on_both_stores
async def test_a_draft_that_may_not_be_saved_keeps_no_other_from_it(signoff_database_url):
    async with Store.open(signoff_database_url) as store:
        batches = await batches_for(store, "ended", "taken", "fine")
        await store.write("ended", lambda tx: setattr(tx.run, "status", "cancelled"))
        turn = Turn(["a"])
        await store.write(
            "taken", lambda tx: turns.lease(tx, turn, turns.find(tx, turn), [{"model": "m"}])
        )
        ended, taken, fine = await store.transact(deltas.save, store.changes, batches)
        assert (ended.code, type(taken), fine) == ("run_ended", Superseded, True)
        assert [await store.read(turns.kept_draft, b.run) for b in batches] == ["", "", "fine"]


@on_postgresql
async def test_a_run_that_is_locked_holds_up_no_other_and_loses_no_text(
    kit, signoff_database_url, rounds
):
    models = {"held": Dictated("One "), "free": Dictated("One ")}
    kit.script(lambda request: models[request["messages"][-1]["content"]](request))
    held, free = [await kit.start(AGENT, name) for name in models]
    async with (
        Store.open(signoff_database_url) as store,
        aclosing(held.events()) as slow,
        aclosing(free.events()) as quick,
    ):
        await asyncio.gather(read(slow, "One "), read(quick, "One "))
        with store._engine.begin() as frozen:
            frozen.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            frozen.execute(
                sql.text("SELECT FROM signoff_runs WHERE id = :id FOR UPDATE"), vars(held)
            )
            for word in ("two ", "three"):
                for model in models.values():
                    model.say(word)
                await read(quick, word)
                await rounds()
        await read(slow, "two three")
    for model in models.values():
        model.end()
    assert (await events_of(held))[-1].output == "One two three"
