"""A page of a list has a bounded size, and a screen has large arguments once."""

import pytest

from signoff import Agent, tool
from signoff.client import operator
from signoff.store.db.tables import RequestRow
from signoff.store.runs import runs
from signoff.testing import call
from tests.support import events_of, on_both_stores

SIZE = 40_000


@tool(approval=True)
def file(number: int, text: str) -> str:
    return "Filed."


AGENT = Agent("a", "", tools=[file])


def text(number=0):
    return f"start {number} {'x' * SIZE} end"


@pytest.fixture(autouse=True)
def two_to_a_page(monkeypatch):
    monkeypatch.setattr("signoff.store.db.pages.CHARACTERS", SIZE * 1.5)


async def asked(kit, number, **more):
    run = await kit.call(AGENT, "file", {"number": number, "text": text(number)} | more)
    return await kit.request(run)


async def by_link(client, url):
    pages = []
    while url:
        pages.append((reply := await client.get(url)).json())
        url = reply.links.get("next", {}).get("url")
    return pages


@on_both_stores
async def test_a_page_of_large_requests_ends_early_and_misses_none(kit, web, monkeypatch):
    opened = [await asked(kit, number) for number in range(7)]
    bob = await web.login("bob", approver=True)
    for limit in (100, 3):
        pages = await by_link(bob, f"/api/requests?limit={limit}")
        assert [*map(len, pages)] == [2, 2, 2, 1]
        assert [each["arguments"] for page in pages for each in page] == [
            each.arguments for each in opened
        ]
    assert await kit.client.pending() == opened
    assert await kit.client.pending(limit=5, after=opened[0].request) == opened[1:6]
    printed = operator.pending_by_pages(kit.client, None, None, None)
    assert [len(page) async for page in printed] == [2, 2, 2, 1]

    read, of = [], RequestRow.of
    monkeypatch.setattr(RequestRow, "of", lambda values: (read.append(1), of(values))[1])
    await bob.get("/api/requests")
    assert len(read) == 4  # This page and the next.


async def test_a_page_of_large_messages_ends_early_and_misses_none(kit, web):
    kit.script("ok")
    said = [{"role": "user", "content": text(number)} for number in range(5)]
    await (await kit.start(AGENT, said, session="s", user="ann")).result()
    pages = await by_link(await web.login("ann"), "/api/sessions/s/messages")
    assert [*map(len, pages)] == [2, 2, 2]
    assert [each for page in pages for each in page][:5] == said


@on_both_stores
async def test_large_events_are_read_a_few_at_a_time(kit, web):
    kit.script([call("file", number=n, text=text(n)) for n in range(6)], "All six are filed.")
    run = await kit.start(AGENT, "File them.")
    for _ in range(6):
        await kit.approve(run)
    await run.result()
    events = await events_of(run)
    assert [each.seq for each in events] == list(range(1, len(events) + 1))
    _, first = await web.store.read(runs.events_after, run.id, 0)
    assert first[-1].type == "message"


async def test_the_inbox_has_only_the_start_of_a_large_request(kit, web):
    opened = [await asked(kit, n) for n in range(5)] + [await asked(kit, 5, text="Short.")]
    reply = await (await web.login("bob", approver=True)).get("/api/views/inbox?order=newest")
    short, *cut = cards = reply.json()["cards"]
    assert [each["request"] for each in cards] == [each.request for each in reversed(opened)]
    assert len(reply.content) < SIZE
    assert (short["is_cut"], short["arguments"]) == (False, opened[-1].arguments)
    assert all(each["is_cut"] and each["arguments"]["text"].endswith("x…") for each in cut)


async def test_a_screen_has_each_version_of_large_arguments_once(kit, web):
    opened = await asked(kit, 0)
    edit = opened.arguments | {"number": 1}
    await kit.client.approve(opened.request, by="bob", arguments=edit)
    await kit.client.run(opened.run).result()
    audrey = await web.login("audrey", auditor=True)
    for screen in (f"runs/{opened.run}", f"requests/{opened.request}"):
        reply = await audrey.get(f"/api/views/{screen}")
        assert reply.text.count("x" * SIZE) == 2
    card, shared = reply.json()["card"], reply.json()["shared"]
    assert shared[card["arguments"]] == opened.arguments
    assert shared[card["closed"]["arguments"]] == edit
