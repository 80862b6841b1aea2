"""What each release stored is all there after the migration, in the forms that are read now."""

import hashlib
import json
import lzma
import sqlite3
from contextlib import closing
from datetime import datetime
from unittest.mock import patch

import pytest
import sqlalchemy as sql

from signoff import Agent, Person, tool
from signoff.core.state import WRITES
from signoff.store import Store, log
from signoff.store.calls import calls
from signoff.store.db import engine, rows
from signoff.store.db.tables import CallRow
from signoff.store.record import search, waiting
from signoff.store.record.search import Search
from signoff.store.rules import versions
from signoff.store.runs import sessions
from signoff.testing import Kit
from tests.support import on_both_stores, statuses
from tests.support.processes import REPO
from tests.support.rules import limit, rule


def restored(release, revision, signoff_database_url, tmp_path, notes=()):
    """Fills the store with the rows that a release saved, and gives how many each table has."""
    packed = REPO / "tests/releases" / release / "signoff.db.xz"
    (saved := tmp_path / "saved.db").write_bytes(lzma.decompress(packed.read_bytes()))
    source, target = sql.create_engine(f"sqlite:///{saved}"), engine.create(signoff_database_url)
    old, found = sql.MetaData(), {}
    old.reflect(source, only=lambda name, _: name != engine.VERSION_TABLE)
    with source.connect() as reading, target.begin() as writing:
        engine.run_migrations(writing, revision)
        for name, table in old.tables.items():
            if stored := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), stored)
            if stored and "serial" in table.c and writing.dialect.name == "postgresql":
                writing.exec_driver_sql(f"SELECT setval('{name}_serial_seq', 1000)")
            found[name] = len(stored)
        for id, note in enumerate(notes):
            row = {"run": note["run"], "id": f"note {id}", "note": json.dumps(note)}
            writing.execute(old.tables["signoff_notes"].insert(), row)
        runs = old.tables["signoff_runs"]
        writing.execute(runs.update().filter_by(id="parked").values(given_values='{"order": 7}'))
    source.dispose()
    target.dispose()
    return found


@on_both_stores
async def test_a_store_of_0_1_0_migrates_whole(signoff_database_url, tmp_path):
    counts = restored("0.1.0", "0001", signoff_database_url, tmp_path)

    def check(db):
        for name, table in rows.metadata.tables.items():
            key = sql.inspect(db.connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()
            if name in counts:
                assert len(db.execute(table.select()).all()) == counts[name]

        assert sessions.find(db, "", "parked").last_run == "parked"
        assert calls.find(db, "finished:1.1").output == "Paid."
        assert calls.find(db, "continued:170.1").output == "Seen."
        assert calls.find(db, "outcome:1.1").effect == "write"
        [decided] = search.read_decisions(db, search.decisions(db, Search(tenant=""), None, 10))
        assert (decided.by, decided.tool, decided.arguments) == ("lisi", "refund", {"amount": 1})
        [run] = search.runs(db, Search(tenant="", values={"order": "7"}), None, 10)
        assert (run.id, run.kind) == ("parked", "agent")
        lisi = Person("lisi", approver=True)
        inbox = waiting.search(db, lisi, "NESTED", "approval", "refund", "deadline", 10)
        assert ([row.run for row in next(inbox.pages)], inbox.total) == (["nested"], 4)
        for name, asked in [("ann", ["question"]), ("eve", [])]:
            found = waiting.search(db, Person(name), "", None, None, "oldest", 10)
            assert ([row.run for row in next(found.pages)], found.total) == (asked, len(asked))
        ann = Person("ann", approver=True)
        assert waiting.search(db, ann, "", None, None, "oldest", 10).total == 1

    async with Store.open(signoff_database_url) as store:
        await store.read(check)


@on_both_stores
async def test_a_name_held_under_0_2_0_blocks_its_equal_and_can_no_longer_be_guessed(
    temporal, signoff_database_url, tmp_path
):
    restored("0.2.0", "0014", signoff_database_url, tmp_path)
    plain = hashlib.sha256(b'["", "invoice:7"]').hexdigest()
    assert plain.encode() in (tmp_path / "saved.db").read_bytes()
    agent = Agent("a", "", tools=[tool(lambda name: "Paid.", name="pay", once="{name}")])

    async with Kit.open(temporal, signoff_database_url) as kit:
        assert await statuses(await kit.call(agent, "pay", {"name": "invoice:7"})) == ["blocked"]
        assert (await kit.request(await kit.call(agent, "pay", {"name": "Invoice 007"}))).near_name
        await (await kit.call(agent, "pay", {"name": "invoice:8"})).result()
        claims = sql.text("SELECT * FROM signoff_claims")
        stored = repr(await kit.client._store.read(lambda db: db.execute(claims).all()))
    assert plain not in stored and hashlib.sha256(b'["", "invoice:8"]').hexdigest() not in stored


CALL = {"key": "parked:1.1", "tool": "look"}
WHY = {"code": "blocked", "reason": "No \0 way."}
# Each kind of note as 0.2.0 wrote it. Its saved store has only the links of an undo.
NOTES = [
    {
        "run": "parked",
        "after_seq": seq % 3 + 1,
        "at": f"2026-10-0{9 - seq}T10:00:00.000001Z",
        **note,
    }
    for seq, note in enumerate(
        [
            {"type": "signal_refused", "signal": "approve", "payload": "[", **WHY},
            {"type": "signal_refused", "signal": "approve", "by": "eve", "arguments": {}, **WHY},
            {"type": "signature_dropped", "request": "q", "by": "eve", "reason": "Left."},
            {"type": "message_refused", "text": "你好", **WHY},
            {"type": "tool_repeated", **CALL, "reason": "Lost."},
            {"type": "late_result", **CALL, "result": "Paid.", "by": "bank"},
            {"type": "name_released", "key": "k", "once": None, "by": "lisi", "comment": None},
            {"type": "request_closed", "erased": True, "signers": ["lisi"], "decision": "denied"},
        ]
    )
]


SEALED = {"0.1.0": "6c794024b393", "0.2.0": "79923a7e791b"}


@on_both_stores
@pytest.mark.parametrize(("release", "revision"), [("0.1.0", "0001"), ("0.2.0", "0014")])
def test_migration_0015_seals_as_it_did_when_it_was_released(
    release, revision, signoff_database_url, tmp_path
):
    restored(release, revision, signoff_database_url, tmp_path, NOTES * (release == "0.2.0"))
    store = engine.create(signoff_database_url)
    with store.begin() as connection, patch("secrets.token_hex", lambda size: "ab" * size):
        engine.run_migrations(connection, "0015")
        hashed = [
            sorted(json.dumps([*row]) for row in connection.exec_driver_sql(query))
            for query in (
                "SELECT chain, tenant, link FROM signoff_links",
                "SELECT holder, digest, loose, joined FROM signoff_claims",
            )
        ]
    store.dispose()
    assert hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:12] == SEALED[release], (
        "Code that migration 0015 imports has changed. Give the migration a copy of it as it was."
    )


def is_within(old, new):
    """A later release may add fields, and changes none."""
    if isinstance(old, dict):
        return all(is_within(value, new[name]) for name, value in old.items())
    return old == new


@on_both_stores
@pytest.mark.parametrize(("release", "revision"), [("0.1.0", "0001"), ("0.2.0", "0014")])
async def test_the_audit_and_the_decisions_say_what_a_release_stored(
    release, revision, signoff_database_url, tmp_path
):
    notes = NOTES if release == "0.2.0" else []
    restored(release, revision, signoff_database_url, tmp_path, notes)
    with closing(sqlite3.connect(tmp_path / "saved.db")) as saved:
        texts = saved.execute(
            "SELECT event FROM signoff_events WHERE type NOT LIKE '%delta'"
            " UNION ALL SELECT note FROM signoff_notes"
        )
        stored = [*(json.loads(text) for [text] in texts), *notes]
    stored.sort(key=lambda e: (e["run"], e.get("seq") or e["after_seq"] + 0.5, e["at"]))
    decided = [
        (e["request"], e["by"], e.get("decision", "signed"), e["comment"])
        for e in stored
        if e["type"] in ("request_closed", "request_signed") and "seq" in e and e["by"]
    ]

    async with Store.open(signoff_database_url) as store:
        runs = sorted({each["run"] for each in stored})
        audits = [entry for run in runs for entry in await store.read(log.audit, run)]
        found = await store.read(search.decisions, Search(), None, 100)
        decisions = await store.read(search.read_decisions, found)

    assert len(audits) == len(stored) > 500
    for old, new in zip(stored, audits, strict=True):
        assert is_within(old, new) if "seq" in old else old == new
    assert decided and sorted(decided) == sorted(
        (row.request, row.by, row.decision, row.comment) for row in decisions
    )
    asked = {e["request"]: e for e in stored if e["type"] == "request_opened" and "seq" in e}
    edited = {e["request"] for e in stored if e["type"] == "request_closed" and e.get("arguments")}
    for row in decisions:
        opened = asked[row.request]
        assert row.waited == pytest.approx(
            row.at - datetime.fromisoformat(opened["at"]).timestamp()
        )
        assert row.proposed == (opened["arguments"] if row.request in edited else None)


@pytest.mark.parametrize(("release", "revision"), [("0.1.0", "0001"), ("0.2.0", "0014")])
@on_both_stores
async def test_rules_count_and_try_a_releases_calls(
    release, revision, signoff_database_url, tmp_path, temporal
):
    restored(release, revision, signoff_database_url, tmp_path)

    @tool
    def refund(amount: int): ...

    async with Kit.open(temporal, signoff_database_url) as kit:
        await kit.host(Agent("a", "", tools=[refund]))
        same = await kit.client.try_rules("")
        blocked = await kit.client.try_rules(rule("none", "block", tool=None))
        assert same.differences == []
        assert {each.was for each in blocked.differences} == {"allow", "ask"}

        made = await kit.client._store.read(calls.briefs, CallRow.effect.in_(WRITES))
        runs = {run.run: run for run in await kit.client.runs(limit=1000)}
        acted = [c for c in made if c.status in (None, "ok", "unknown") and not runs[c.run].tenant]
        with patch.object(versions, "now", lambda db, **_: max(each.started_at for each in made)):
            await kit.client.set_rules(limit(1, tool=None, sum=None, window="366d"), by="ops")
            assert [each.used for each in await kit.client.limits()] == [len(acted)] != [0]
