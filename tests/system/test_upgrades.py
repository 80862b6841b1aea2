"""What an earlier release stored, and what was written against it, still works."""

import json
import lzma

import pytest

from signoff import SignoffError, Worker, connect, settings
from signoff.hosting.replay import replay_export
from signoff.temporal import embedded
from signoff.testing import ScriptedModel
from tests.releases import agent, script
from tests.support import at_length, events_of, public_api
from tests.support.keys import KEY, NEW
from tests.support.processes import REPO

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


@pytest.mark.parametrize("key", ["", *at_length(NEW)], ids=["plain", "with a key"])
@pytest.mark.parametrize(
    "store", [*at_length(*OLDER_STORES), LATEST_STORE], ids=lambda p: p.parent.name
)
async def test_runs_parked_under_a_release_finish_under_this_code(store, key, monkeypatch):
    monkeypatch.setenv(KEY, key)
    home, paid, is_first = settings.home(), [], store.parent.name == "0.1.0"
    (home / "temporal").mkdir()
    (home / "signoff.db").write_bytes(unpacked(store))
    (home / "temporal" / "temporal.db").write_bytes(unpacked(store.with_name("temporal.db.xz")))
    try:
        with ScriptedModel(script) as model:
            monkeypatch.setenv("SIGNOFF_MODEL", "scripted")
            monkeypatch.setenv("OPENAI_BASE_URL", model.url)
            async with Worker([agent(paid)]), connect() as client:
                for opened in await client.pending():
                    if opened.kind == "approval":
                        await client.approve(opened.request, by="lisi")
                    else:
                        await client.answer(
                            opened.request, "Yes.", by="ann" if opened.for_user else "lisi"
                        )
                if not is_first:
                    assert await client.complete("awaiting:1.1", "Wired.", by="bank") == "accepted"
                ends = {
                    each.run: (await events_of(client.run(each.run)))[-1]
                    for each in await client.runs()
                }
                assert len(await client.messages("continued")) == 344
                [old] = await client.decisions(run="finished")
                assert (old.by, old.decision, old.arguments) == ("lisi", "approved", {"amount": 1})
    finally:
        embedded.stop(home)

    assert ends.pop("cancelled").status == "cancelled"
    if not is_first:
        assert (ends.pop("direct").output, ends.pop("undo").status) == ("Paid.", "completed")
    answers, payments = (6, [2, 3, 4]) if is_first else (8, [-7, 2, 3, 4, 6])
    assert [end.output for end in ends.values()] == ["Done."] * answers
    assert (sorted(paid), len(model.requests)) == (payments, answers)


def test_the_public_api_is_as_pinned():
    """A new line belongs in the file. A changed or missing one breaks someone's program."""
    assert public_api.describe() == (REPO / "tests" / "public_api.txt").read_text().splitlines()
