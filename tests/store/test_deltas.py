"""A finished reply's deltas are packed, and no reader can tell."""

import sqlalchemy as sql

from signoff import Agent
from signoff.define import inputs
from signoff.payloads import Turn
from signoff.store import Store
from signoff.store.db.tables import LogRow
from signoff.store.runs import deltas, runs, turns
from tests.support import chunk, events_of, next_event, on_both_stores
from tests.support.gateways import WHOLE, Halting

ROOT, BELOW = Turn(["a"]), Turn(["a", "b"], parent="r:1.1")


def stream(tx):
    """Two agents speak at once, for more than a page, and one draft is discarded."""
    leases = [turns.lease(tx, turn, None, [{"model": "m"}]) for turn in (ROOT, BELOW)]
    for number in range(deltas.PAGE + 100):
        kind = "discard" if number == 30 else "reasoning" if number < 20 else "text"
        turns.append(tx, leases[number % 7 == 0], [(kind, f'字"\0😀 {number}')])


def read(db, after):
    events = []
    while page := runs.events_after(db, "r", events[-1].seq if events else after)[1]:
        events += page
    return events


def rows(db):
    return db.execute(sql.select(sql.func.count()).select_from(LogRow.table)).scalar()


@on_both_stores
async def test_a_page_that_ends_early_has_the_deltas_of_later_packs(
    signoff_database_url, monkeypatch
):
    async with Store.open(signoff_database_url) as store:
        await store.transact(runs.create, "r", "n", inputs.parse({"agent": "a", "input": "hi"}))
        await store.write("r", stream)
        before = await store.read(read, 0)
        await store.write("r", deltas.pack, ROOT)
        monkeypatch.setattr("signoff.store.db.pages.CHARACTERS", 3000)
        assert len((await store.read(runs.events_after, "r", 0))[1]) < deltas.PAGE
        assert await store.read(read, 0) == before


@on_both_stores
async def test_a_reader_gets_the_same_events_from_any_seq(signoff_database_url):
    async with Store.open(signoff_database_url) as store:
        await store.transact(runs.create, "r", "n", inputs.parse({"agent": "a", "input": "hi"}))
        await store.write("r", stream)
        before = await store.read(read, 0)
        draft = await store.write("r", lambda tx: turns.draft(tx, turns.find(tx, BELOW)))

        await store.write("r", deltas.pack, ROOT)
        assert await store.write("r", lambda tx: turns.draft(tx, turns.find(tx, BELOW))) == draft
        await store.write("r", deltas.pack, BELOW)

        assert (len(before), await store.read(rows)) == (601, 8)
        for after in (0, 1, 2, 21, 32, 250, 499, 500, 501, 600, 601):
            assert await store.read(read, after) == before[after:], after


async def test_a_reply_is_packed_when_it_ends_and_a_reader_resumes_within_it(
    kit, signoff_database_url
):
    first, second = Halting(), Halting()

    def three_parts(request):
        yield chunk("So: ")
        first.go.wait(60)
        yield from second(request)["sse"]

    kit.script(lambda request: {"sse": three_parts(request)})
    run = await kit.start(Agent("a", ""), "hi")
    seen = await next_event(run, "text_delta")
    first.go.set()
    await next_event(run, "text_delta", seen.seq)
    second.go.set()
    await run.result()

    rest = [event.text async for event in run.events(seen.seq) if event.type == "text_delta"]
    assert seen.text + "".join(rest) == f"So: {WHOLE}"
    async with Store.open(signoff_database_url) as store:
        assert await store.read(rows) < len(await events_of(run))
