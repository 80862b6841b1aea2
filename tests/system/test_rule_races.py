"""Calls on three workers that race for a limit or a standing approval, or against a change."""

import asyncio
import random
from contextlib import aclosing
from datetime import datetime

import pytest

from tests.support import events_of, next_event, on_both_stores, on_postgresql, statuses, until
from tests.support.crash_app import lines
from tests.support.noon import zone_at_noon
from tests.support.races import Race

CALLS, FEWER = 200, 90
long = pytest.mark.long

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
async def race(site, temporal):
    async with Race.open(site, temporal, "spender") as race:
        yield race


def with_stores(**then):
    store = "signoff_database_url"
    return pytest.mark.parametrize((store, "then"), [*then.items()], indirect=[store])


def limit(name, max=10**9, then="block", when="amount > 0"):
    keys = f'name = "{name}"\nwhen = "{when}"\nmax = {max}\nthen = "{then}"'
    return f'[[limit]]\n{keys}\nsum = "amount"\nwindow = "day"\n'


def daily(*limits):
    return "\n".join([f'timezone = "{zone_at_noon()}"', *limits])


def mixed(count, declining=False):
    chance = random.Random(1)
    # By threes, so that each worker has both kinds. One of them may fill the limit alone.
    banks = ("declines" if declining and n // 3 % 3 else "pays" for n in range(count))
    return [{"amount": chance.randint(1, 200), "bank": bank} for bank in banks]


def paid(site):
    """The bank's ledger: each payment's amount, by its run."""
    ledger = [line.split() for line in lines(site.folder / "ledger")]
    by_run = {key.rpartition(":")[0]: int(amount) for key, amount in ledger}
    assert len(by_run) == len(ledger)
    return by_run


async def used(site):
    return {each.limit: each.used for each in await site.client.limits()}


async def stops(runs):
    """How far each run gets by itself: its call's status, "asked" or "paused"."""

    async def stop(run):
        async with aclosing(run.events()) as events:
            async for event in events:
                if event.type == "tool_finished":
                    return event.status
                if found := {"request_opened": "asked", "tool_paused": "paused"}.get(event.type):
                    return found

    return await asyncio.gather(*map(stop, runs))


async def times_of(runs, *types):
    entries = [entry for run in runs for entry in await run.audit()]
    return [datetime.fromisoformat(entry["at"]) for entry in entries if entry["type"] in types]


async def race_for_a_limit(site, race, calls, then):
    """Returns the room that the race left, and the amounts that it refused."""
    most, refusal = 25 * len(calls), {"block": "blocked", "ask": "asked"}[then]
    await site.client.set_rules(rules := daily(limit("daily", most, then)), by="cleo")
    runs = await race.start("spend", calls)
    ends = await stops(runs)

    assert {run.id for run, end in zip(runs, ends, strict=True) if end == "ok"} == {*paid(site)}
    assert {*ends} - {"error"} == {"ok", refusal}
    assert ("error" in ends) == any(call.get("bank") == "declines" for call in calls)
    left = most - sum(paid(site).values())
    assert left >= 0
    assert await used(site) == {"daily": most - left}
    assert await stops([await race.call("spend", amount=left + 1)]) == [refusal]
    assert await stops([await race.call("spend", amount=left)]) == ["ok"]
    tried = await site.client.try_rules(rules)
    assert (tried.calls, tried.differences) == (len(calls) + 2, [])
    return left, [call["amount"] for call, end in zip(calls, ends, strict=True) if end == refusal]


@on_postgresql
async def test_a_few_calls_fill_a_limit_exactly(site, race):
    left, refused = await race_for_a_limit(site, race, [{"amount": 100}] * 12, "block")
    assert (left, len(refused)) == (0, 9)


@long
@with_stores(postgresql="block", sqlite="ask")
async def test_equal_calls_fill_a_limit_exactly(site, race, then):
    left, refused = await race_for_a_limit(site, race, [{"amount": 100}] * CALLS, then)
    assert (left, len(refused)) == (0, CALLS * 3 // 4)


@long
@with_stores(postgresql="ask", sqlite="block")
async def test_mixed_calls_leave_no_room_that_one_could_have_had(site, race, then):
    left, refused = await race_for_a_limit(site, race, mixed(CALLS), then)
    assert min(refused) > left


@long
@on_both_stores
async def test_calls_that_the_bank_declines_give_their_room_back(site, race):
    await race_for_a_limit(site, race, mixed(CALLS, declining=True), "block")


@long
@on_both_stores
async def test_a_new_or_changed_limit_counts_each_call_once_while_calls_start_and_end(site, race):
    runs, limits = await race.start("spend", mixed(FEWER, declining=True)), []
    ending = asyncio.ensure_future(stops(runs))
    while len(limits) < 2 or not (ending.done() or len(limits) == 20):
        # Each new limit stays, so that the end shows a mistake in any of the changes.
        limits.append(limit(f"new {len(limits)}", when=f"amount > -{len(limits) + 1}"))
        changing = limit("changing", when=f"amount >= {len(limits) % 2}")
        await site.client.set_rules(daily(changing, *limits), by="cleo")

    assert {*await ending} == {"ok", "error"}
    assert [*(await used(site)).values()] == [sum(paid(site).values())] * (len(limits) + 1)


@long
@on_postgresql
async def test_files_that_are_set_at_once_each_get_a_version_and_count_each_call_once(site, race):
    limits = [limit(f"limit {n}", when=f"amount > -{n}") for n in range(1, 5)]
    files = [daily(limit("in all"), each) for each in limits]
    runs = await race.start("spend", mixed(FEWER, declining=True))
    given = await asyncio.gather(*(site.client.set_rules(file, by="cleo") for file in files))
    await stops(runs)

    history = {each.version: each.text for each in await site.client.rules_history()}
    assert history == {each.version: file for each, file in zip(given, files, strict=True)}
    assert [*history] == [1, 2, 3, 4]
    total = sum(paid(site).values())
    assert [*(await used(site)).values()] == [total] * 2
    await site.client.set_rules(daily(*limits), by="cleo")
    assert [*(await used(site)).values()] == [total] * 4


@long
@on_postgresql
async def test_no_call_starts_or_is_repeated_after_a_pause(site, race):
    calls = [{"amount": 1, "bank": "is down" if n % 2 else "pays"} for n in range(FEWER)]
    runs = await race.start("spend", calls)
    await until(lambda: paid(site) and (site.folder / "lost").exists())
    pause = await site.client.pause(by="cleo")
    by_then = {*paid(site), *(key.rpartition(":")[0] for key in pause.under_way)}
    runs.append(await race.call("spend", amount=1))

    assert {*await stops(runs)} == {"ok", "paused"}
    assert max(await times_of(runs, "tool_started", "tool_repeated")) < pause.at
    assert {*paid(site)} <= by_then
    (site.folder / "mended").touch()
    await site.client.resume(by="cleo")
    assert await asyncio.gather(*map(statuses, runs)) == [["ok"]] * len(runs)
    assert len(paid(site)) == len(runs)
    assert await times_of(runs, "tool_repeated")


async def give_a_standing_approval(site, race, **terms):
    first = await race.call("spend_if_approved", amount=1)
    opened = await next_event(first, "request_opened")
    await site.client.approve(opened.request, by="fay", until="1h", **terms)
    await events_of(first)
    (site.folder / "ledger").unlink()
    return first


@long
@on_postgresql
async def test_a_standing_approval_signs_exactly_as_many_calls_as_it_says(site, race):
    await give_a_standing_approval(site, race, times=20)
    runs = await race.start("spend_if_approved", [{"amount": 1}] * FEWER)

    assert sorted(await stops(runs)) == ["asked"] * (FEWER - 20) + ["ok"] * 20
    assert len(paid(site)) == len(await times_of(runs, "standing_used")) == 20
    assert await site.client.standing() == []


@long
@on_postgresql
async def test_no_call_starts_on_a_standing_approval_after_it_is_revoked(site, race):
    first = await give_a_standing_approval(site, race)
    [standing] = await site.client.standing()
    runs = await race.start("spend_if_approved", [{"amount": 1}] * FEWER)
    await until(lambda: paid(site))
    await site.client.revoke(standing.id, by="fay")
    runs.append(await race.call("spend_if_approved", amount=1))

    assert {*(ends := await stops(runs))} == {"ok", "asked"}
    [revoked] = await times_of([first], "standing_revoked")
    assert max(started := await times_of(runs, "tool_started")) < revoked
    assert len(paid(site)) == len(started) == ends.count("ok")
