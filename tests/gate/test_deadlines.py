"""Deadlines are on Temporal's clock, and a decision never vanishes."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from signoff import Approval, RequestRefused
from signoff.testing import ScriptedModel, call
from tests.support import events_of, next_event, statuses, until
from tests.support.bank import Bank, refund
from tests.support.terminals import objects, signoff


async def refusals(run):
    return [entry["code"] for entry in await run.audit() if entry["type"] == "signal_refused"]


@pytest.mark.parametrize("in_time", [True, False])
async def test_a_signal_carried_over_continue_as_new_keeps_the_time_it_came(
    kit, temporal, limits, in_time
):
    limits(history_events=30)
    bank = Bank()
    agent = bank.agent(approval=Approval(timeout=6))
    kit.script(refund(680), "ok")
    run = await kit.start(agent, "hi")
    opened, handle = await kit.request(run), temporal.get_workflow_handle(run.id)
    await kit.stop_worker()
    approval = {"request": opened.request, "by": "lisi"}
    for _ in range(15):
        await handle.signal("approve", "junk")
    if in_time:
        await handle.signal("approve", approval)
        if datetime.now(UTC) > opened.expires_at:
            pytest.skip("This machine was too slow to send the approval in time.")
    await until(lambda: datetime.now(UTC) > opened.expires_at)
    await handle.signal("approve", approval)
    await handle.signal("approve", approval)
    first = (await handle.describe()).run_id
    await kit.host(agent)

    [closed] = await events_of(run, "request_closed")
    assert (closed.decision, bank.paid) == (("approved", [680]) if in_time else ("expired", []))
    assert (await handle.describe()).run_id != first


async def test_a_worker_and_a_client_whose_clocks_are_an_hour_ahead_keep_to_temporals(site):
    if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):  # noqa: ASYNC240
        pytest.skip("faketime is not installed.")
    wrong_clock = {"LD_PRELOAD": str(library), "FAKETIME": "+1h", "DONT_FAKE_MONOTONIC": "1"}
    (site.folder / "release").touch()
    with ScriptedModel(call("timed", amount=1), "ok") as model:
        site.use(model)
        site.spawn("worker", "tests.support.crash_app:punctual", **wrong_clock)
        began = datetime.now(UTC)
        run = await site.client.start("punctual", "hi")
        opened = await next_event(run, "request_opened")

        assert opened.at > began + timedelta(hours=1)
        assert began < opened.expires_at - timedelta(minutes=10) < datetime.now(UTC)
        [listed] = objects((await signoff(site, "pending", "--json", **wrong_clock)).stdout)
        approving = await signoff(site, "approve", listed["request"], "--by=lisi", **wrong_clock)
        assert approving.returncode == 0
        assert await statuses(run) == ["ok"]


async def test_a_decision_that_cannot_be_judged_is_refused_and_can_be_sent_again(
    kit, signoff_database_url, limits
):
    limits(verdict_seconds=60)
    bank = Bank()
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    opened = await kit.request(run)
    with closing(sqlite3.connect(signoff_database_url.removeprefix("sqlite:///"), 60)) as store:
        store.execute(
            "CREATE TRIGGER broken BEFORE INSERT ON signoff_decisions "
            "BEGIN SELECT RAISE(ABORT, 'a bug'); END"
        )
        with pytest.raises(RequestRefused, match="IntegrityError"):
            await kit.client.approve(opened.request, by="lisi")
        store.execute("DROP TRIGGER broken")

    assert (await refusals(run), bank.paid) == (["decision_failed"], [])
    await kit.client.approve(opened.request, by="lisi")
    assert (await statuses(run), bank.paid) == (["ok"], [680])


async def test_a_flood_of_junk_costs_few_steps_and_all_of_it_is_in_the_audit(kit, temporal):
    bank = Bank()
    kit.script(refund(680), "ok")
    run = await kit.start(bank.agent(), "hi")
    opened, handle = await kit.request(run), temporal.get_workflow_handle(run.id)
    await kit.stop_worker()
    for number in range(100):
        await handle.signal("approve", "junk")
        await handle.signal("deny", {"request": f"none:{number}", "by": "lisi"})
        if number in (50, 60):
            verb = "approve" if number == 50 else "deny"
            await handle.signal(verb, {"request": opened.request, "by": "lisi"})
    await kit.host(bank.agent())
    await handle.result()

    counts = {"malformed": 100, "unknown_request": 100, "request_closed": 1}
    assert (Counter(await refusals(run)), bank.paid) == (counts, [680])
    events = (await handle.fetch_history()).events
    steps = ("activity_task_scheduled_event_attributes", "marker_recorded_event_attributes")
    assert sum(event.WhichOneof("attributes") in steps for event in events) < 30
