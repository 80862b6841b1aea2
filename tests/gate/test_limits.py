"""What a limit counts, and what `rules try` makes of the calls afterwards."""

import asyncio
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from signoff.store.record import past_calls, rule_changes
from signoff.store.rules import versions
from tests.support import events_of, on_both_stores
from tests.support.rules import limit, rule, settled


@pytest.fixture
def clock(monkeypatch):
    """Moves the store's time on by so many hours."""
    ahead = [0]
    monkeypatch.setattr(versions, "now", lambda db, **_: time.time() + 3600 * sum(ahead))
    real = versions.in_force  # On PostgreSQL, its query reads the clock too.
    monkeypatch.setattr(
        versions, "in_force", lambda db, tenant: replace(real(db, tenant), at=versions.now(db))
    )
    return ahead.append


@on_both_stores
async def test_a_limit_is_exact_and_counts_signed_calls_too(company):
    await company.open(limit(0.3))
    assert [await company.fate(each) for each in (0.1, 0.1, 0.1, -5)] == ["ok"] * 4

    over = await company.pay("0.0000000000000000000000000000001")
    assert (over.fate, over.met.reasons) == ("approval", ["daily"])
    assert "0.3" not in over.met.model_dump_json(exclude={"at"})
    await company.approve(over)
    assert await company.used() == {"None": Decimal("0.3000000000000000000000000000001")}


async def test_an_approval_that_did_not_name_the_limit_does_not_pass_it(company):
    await company.open(limit(1000), limit(2000, "hard", then="block"), approval=True)
    runs = [await company.pay(900) for _ in range(3)]
    assert [(await company.approve(run)).fate for run in runs] == ["ok", "approval", "approval"]
    assert [(await company.approve(run)).fate for run in runs[1:]] == ["ok", "blocked"]
    assert [each.used for each in await company.client.limits()] == [1800, 1800]


@on_both_stores
async def test_only_a_call_that_cannot_have_acted_gives_its_share_back(company):
    await company.open(limit(5000, tool=None, per="ctx.user"), idempotent=True, retries=1)
    assert await company.fate(1000, "CLOSED") == "error"
    lost = await company.pay(200, "LOST")
    await company.client.deny(lost.met.request, by="fay")
    await company.undo(await company.pay(30))
    erased = await company.pay(4)
    assert ((await settled(lost)).fate, await company.used()) == ("unknown", {"ann": 234})

    await company.client.erase_run(erased.id)
    await company.client.prune(0)
    assert await company.used() == {"ann": 234}
    await company.client.erase("ann")
    assert await company.used() == {"None": 234}
    await company.set(limit(240, "renamed", tool=None, per="ctx.user", window="7d", then="block"))
    assert [await company.fate(each) for each in (7, 6)] == ["blocked", "ok"]


async def test_per_compares_as_names_do(company):
    await company.open(limit(1, sum=None, per=["ctx.user", "iban"], then="block"))
    near = ["2031-0042", "2031 42", "20310042", "２０３１‑００４２"]
    assert [await company.fate(5, each) for each in near] == ["ok", *["blocked"] * 3]
    assert [await company.fate(5, "2031-420"), await company.fate(5, near[0], user="bo")] == [
        "ok"
    ] * 2
    assert len(await company.client.limits()) == 3
    assert len(await company.client.limits(most=2)) == 2


@on_both_stores
async def test_shares_leave_a_window_as_time_goes_on(company, clock):
    await company.open(limit(100, then="block"), limit(1000, "calendar", window="day"))
    await company.pay(60)
    clock(20)
    assert [await company.fate(each) for each in (41, 40)] == ["blocked", "ok"]
    clock(5)
    assert [await company.fate(each) for each in (61, 60)] == ["blocked", "ok"]
    clock(25)
    assert [each.used for each in await company.client.limits()] == [0, 0]
    assert await company.fate(100) == "ok"
    assert [each.used for each in await company.client.limits()] == [100, 100]


@on_both_stores
async def test_a_new_or_changed_limit_counts_the_calls_in_its_window(company, clock, monkeypatch):
    monkeypatch.setattr(past_calls, "PAGE", 2)
    monkeypatch.setattr(rule_changes, "_OUT_OF_ORDER", 1)
    await company.open(approval=lambda amount: amount == 7)
    await company.pay(1000)
    clock(25)
    in_doubt = await company.pay(200, "LOST")
    for each in [(7,), (30,), (4000, "CLOSED"), (5, "FR1")]:
        await company.pay(*each)
    await company.pay(9, tenant="other")

    await company.set(limit(5000))
    assert (in_doubt.fate, await company.used()) == ("outcome", {"None": 235})
    await company.set(limit(5000, per="iban", when="amount > 5"))
    await company.pay(6)
    assert await company.used() == {"LOST": 200, "DE89": 36}
    await company.set(limit(5000))
    assert await company.used() == {"None": 241}


async def test_a_limit_that_cannot_be_evaluated_asks_or_blocks(company):
    await company.open(limit(5000))
    assert await company.fate("1e999") == "approval"
    await company.set(limit(5000, per="ctx.values.shop", then="block"))
    assert [await company.fate(5, values=v) for v in ({}, {"shop": 1})] == ["blocked", "ok"]


async def test_a_limit_for_one_run_lists_the_open_ones(company):
    await company.open(limit(5, window="run"))
    await company.pay(5)
    run = await company.pay(4, "LOST")
    assert await company.used() == {run.id: 4}


@on_both_stores
async def test_the_rules_in_force_would_have_done_just_what_they_did(company):
    rules = [
        rule("small", "allow", when="amount <= 100"),
        rule("never", "block", when="iban == 'XX'"),
        rule("new", "ask", first_time="iban", when="amount > 50"),
        limit(300, per="ctx.user"),
        limit(12, "count", sum=None, then="block"),
    ]
    await company.open(*rules, approval=True)
    erased = await company.pay(50)
    await company.undo(await company.approve(await company.pay(60, "FR1")))
    await company.approve(await company.pay(500), arguments={"amount": 20, "iban": "IT1"})
    for _ in range(2):
        mixed = [(40, "CLOSED"), (60, "IT1"), (60, "FR1"), (1, "XX"), (30, "ES1"), (70, "ES1")]
        calls = (company.pay(*each, user=user) for each in mixed for user in ("ann", "bo"))
        fates = {run.fate for run in await asyncio.gather(*calls)}
    await company.client.erase_run(erased.id)

    assert {"blocked", "approval"} <= fates
    for since in (None, "1min"):
        tried = await company.client.try_rules("".join(rules), since=since)
        assert (tried.calls, tried.differences) == (27, [])


async def test_trying_a_file_shows_what_people_had_stopped_and_changes_nothing(company, clock):
    await company.open(approval=lambda amount: amount > 100)
    old = await company.pay(50)
    clock(2)
    denied, edited, signed = [await company.pay(each) for each in (200, 300, 400)]
    await company.client.deny(denied.met.request, by="fay")
    await company.approve(edited, arguments={"amount": 250})
    await company.approve(signed)
    last = await company.pay(51)

    rules = rule("small", "allow", when="amount <= 1000") + limit(1000, then="block")
    tried = await company.client.try_rules(rules, since="now")
    assert [(d.key, d.was, d.would, d.reasons, d.decision) for d in tried.differences] == [
        (denied.met.key, "ask", "allow", ["small"], "denied"),
        (edited.met.key, "ask", "allow", ["small"], "edited"),
        (signed.met.key, "ask", "allow", ["small"], None),
        (last.met.key, "allow", "block", ["daily"], None),
    ]
    assert (tried.calls, len(await events_of(old, "tool_started"))) == (4, 1)
    assert (await company.client.rules(), await company.client.limits()) == (None, [])
