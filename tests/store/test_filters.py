"""On SQLite, a list's work doesn't grow with the store. `python -m benchmarks lists` times it."""

import pytest

from benchmarks.filling import fill
from benchmarks.lists import pages
from signoff.store import Store
from signoff.store.db import filters

RUNS = 10_000
FEW = ("empty", "rare", "failed", "expired", "first day", ": a run", "a session", "three filters")


@pytest.fixture
async def store(signoff_database_url, monkeypatch):
    monkeypatch.setattr(filters, "_MANY", RUNS // 20)
    async with Store.open(signoff_database_url) as store:
        await store.transact(fill, RUNS)
        yield store


def steps(db, page):
    """How many instructions SQLite runs for it. Passing over one row takes at least three."""
    hundreds = []
    db.connection.connection.set_progress_handler(lambda: hundreds.append(1), 100)
    assert page(db)
    db.connection.connection.set_progress_handler(None, 0)
    return len(hundreds) * 100


def found(db):
    def plain(row):
        return tuple(map(plain, row)) if isinstance(row, tuple) else getattr(row, "__dict__", row)

    return {name: [*map(plain, page(db))] for name, page in pages(RUNS).items()}


async def test_a_few_old_rows_are_found_without_a_walk_and_the_hints_change_no_result(
    store, monkeypatch
):
    narrow = {name: page for name, page in pages(RUNS).items() if any(w in name for w in FEW)}
    work = {name: await store.read(steps, page) for name, page in narrow.items()}
    assert len(work) > 15
    assert {name: count for name, count in work.items() if count > 3 * RUNS} == {}

    hinted = await store.read(found)
    monkeypatch.setattr(filters, "needs_help", lambda db: False)
    assert await store.read(found) == hinted
