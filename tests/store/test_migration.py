"""What each release stored is all there after the migration, in the forms that are read now."""

import hashlib
import lzma

import sqlalchemy as sql

from signoff import Agent, Person, tool
from signoff.store import Store
from signoff.store.calls import calls
from signoff.store.db import engine, rows
from signoff.store.record import search, waiting
from signoff.store.record.search import Search
from signoff.store.runs import sessions
from signoff.testing import Kit
from tests.support import on_both_stores, statuses
from tests.support.processes import REPO


def restored(release, revision, signoff_database_url, tmp_path):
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
        [decided] = search.decisions(db, Search(tenant=""), None, 10)
        assert (decided.by, decided.tool, decided.arguments) == ("lisi", "refund", {"amount": 1})
        [run] = search.runs(db, Search(tenant="", values={"order": "7"}), None, 10)
        assert (run.id, run.kind) == ("parked", "agent")
        lisi = Person("lisi", approver=True)
        inbox = waiting.search(db, lisi, "NESTED", "approval", "refund", "deadline", 10)
        assert ([row.run for row in inbox.rows], inbox.total) == (["nested"], 4)
        for name, asked in [("ann", ["question"]), ("eve", [])]:
            found = waiting.search(db, Person(name), "", None, None, "oldest", 10)
            assert ([row.run for row in found.rows], found.total) == (asked, len(asked))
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
