"""What an earlier release stored, and what was written against it, still works."""

import json
import lzma
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

import pytest

from signoff import SignoffError, Worker, connect, settings
from signoff.hosting.replay import replay_export
from signoff.store.rules import versions
from signoff.temporal import embedded
from signoff.testing import ScriptedModel
from tests.releases import agent, script
from tests.support import at_length, events_of, next_event, public_api
from tests.support.keys import KEY, NEW
from tests.support.processes import REPO
from tests.support.rules import settled

RELEASES = REPO / "tests" / "releases"
HISTORIES = sorted(RELEASES.glob("*/*.json.xz"))
FULL = [history for history in HISTORIES if "continued_as_new" in history.name]
*OLDER_STORES, LATEST_STORE = sorted(RELEASES.glob("*/signoff.db.xz"))


def unpacked(path):
    return lzma.decompress(path.read_bytes())


@pytest.mark.parametrize(
    "history",
    [*(history for history in HISTORIES if history not in FULL), *at_length(*FULL)],
    ids=lambda p: f"{p.parent.name} {p.name}",
)
async def test_a_saved_history_replays(history):
    assert await replay_export(unpacked(history)) == len(json.loads(unpacked(history))["events"])


async def test_replay_objects_to_a_history_that_this_code_would_not_make():
    history = unpacked(RELEASES / "0.1.0" / "parked-running.json.xz")
    with pytest.raises(SignoffError, match="disagrees"):
        await replay_export(history.replace(b"signoff.run_tool", b"signoff.call_model"))


@asynccontextmanager
async def opened(store, monkeypatch):
    """A release's store and Temporal's database, under a worker of this code."""
    home, paid = settings.home(), []
    (home / "temporal").mkdir()
    (home / "signoff.db").write_bytes(unpacked(store))
    (home / "temporal" / "temporal.db").write_bytes(unpacked(store.with_name("temporal.db.xz")))
    try:
        with ScriptedModel(script) as model:
            monkeypatch.setenv("SIGNOFF_MODEL", "scripted")
            monkeypatch.setenv("OPENAI_BASE_URL", model.url)
            async with Worker([agent(paid)]):
                yield model, paid
    finally:
        embedded.stop(home)


def on_stores(older):
    stores = [*at_length(*older), LATEST_STORE]
    return pytest.mark.parametrize("store", stores, ids=lambda path: path.parent.name)


@pytest.mark.parametrize("key", ["", *at_length(NEW)], ids=["plain", "with a key"])
@on_stores(OLDER_STORES)
async def test_runs_parked_under_a_release_finish_under_this_code(store, key, monkeypatch):
    monkeypatch.setenv(KEY, key)
    is_first = store.parent.name == "0.1.0"
    async with opened(store, monkeypatch) as (model, paid), connect() as client:
        for asked in (each for each in await client.pending() if not each.tenant):
            if asked.kind == "approval":
                await client.approve(asked.request, by="lisi")
            else:
                await client.answer(asked.request, "Yes.", by="ann" if asked.for_user else "lisi")
        if not is_first:
            assert await client.complete("awaiting:1.1", "Wired.", by="bank") == "accepted"
        runs = [each.run for each in await client.runs() if not each.tenant]
        ends = {run: (await events_of(client.run(run)))[-1] for run in runs}
        assert len(await client.messages("continued")) == 344
        [old] = await client.decisions(run="finished")
        assert (old.by, old.decision, old.arguments) == ("lisi", "approved", {"amount": 1})
        assert (await client.verify()).faults == []

    assert ends.pop("cancelled").status == "cancelled"
    if not is_first:
        assert (ends.pop("direct").output, ends.pop("undo").status) == ("Paid.", "completed")
    answers, payments = (6, [2, 3, 4]) if is_first else (8, [-7, 2, 3, 4, 6])
    assert [end.output for end in ends.values()] == ["Done."] * answers
    assert (sorted(paid), len(model.requests)) == (payments, answers)


@on_stores(store for store in OLDER_STORES if store.with_name("checkpoint.jsonl").exists())
async def test_what_a_company_set_under_a_release_still_holds(store, monkeypatch):
    checkpoint = store.with_name("checkpoint.jsonl")
    # By today's clock, the standing approval has ended and the limit's window has moved on.
    next_day = datetime.fromisoformat(json.loads(checkpoint.read_text())["at"]) + timedelta(days=1)
    monkeypatch.setattr(versions, "now", lambda db, once_locked=None: next_day.timestamp())

    async with (
        opened(store, monkeypatch) as (_, paid),
        connect(tenant="acme") as acme,
        connect() as client,
    ):

        async def refund(amount):
            return await settled(await acme.call("desk", "refund", {"amount": amount}, user="ann"))

        found = await client.verify(checkpoint=checkpoint)
        assert (found.faults, found.erased, len(found.checkpoints)) == ([], 1, 1)
        assert [each.used for each in await acme.limits()] == [260]

        [ruled] = await acme.pending()
        assert (ruled.run, ruled.reasons) == ("ruled", ["large"])
        assert await acme.approve(ruled.request, by="bob") == "accepted"
        assert [each.signers for each in await acme.pending()] == [["bob"]]  # Not of finance.
        await acme.approve(ruled.request, by="fay")
        await next_event(acme.run("ruled"), "tool_paused")
        assert paid == []
        await acme.resume(by="ops", tool="refund")
        assert [await acme.run(id).result() for id in ("ruled", "paused")] == ["Paid."] * 2

        signed = await refund(200)
        assert (signed.fate, (await next_event(signed, "tool_started")).signers) == ("ok", ["fay"])
        # 969 of 1,000 is used, and so is the standing approval.
        assert [(await refund(amount)).fate for amount in (32, 31)] == ["blocked", "approval"]
        assert sorted(paid) == [9, 200, 500]
        assert (await client.verify(checkpoint=checkpoint)).faults == []


def test_the_public_api_is_as_pinned():
    """A new line belongs in the file. A changed or missing one breaks someone's program."""
    assert public_api.describe() == (REPO / "tests" / "public_api.txt").read_text().splitlines()
