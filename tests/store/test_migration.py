"""What 0.1.0 stored is all there after the migration, in the forms that today's code reads."""

import lzma

import pytest
import sqlalchemy as sql

from signoff import Person
from signoff.store import Store, calls, engine, rows, search, sessions, upgrade, waiting
from signoff.store.search import Search
from tests.support import on_both_stores
from tests.support.processes import REPO

SAVED = REPO / "tests/releases/0.1.0/signoff.db.xz"


@pytest.fixture
def counts(signoff_database_url, tmp_path):
    """Fills the store with the rows that 0.1.0 saved, and gives how many each table has."""
    (saved := tmp_path / "saved.db").write_bytes(lzma.decompress(SAVED.read_bytes()))
    source, target = sql.create_engine(f"sqlite:///{saved}"), engine.create(signoff_database_url)
    old, found = sql.MetaData(), {}
    old.reflect(source, only=lambda name, _: name != upgrade.VERSION_TABLE)
    with source.connect() as reading, target.begin() as writing:
        upgrade.run_migrations(writing, "0001")
        for name, table in old.tables.items():
            if stored := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), stored)
            found[name] = len(stored)
        runs = old.tables["signoff_runs"]
        writing.execute(runs.update().filter_by(id="parked").values(given_values='{"order": 7}'))
    source.dispose()
    target.dispose()
    return found


@on_both_stores
async def test_a_store_of_0_1_0_migrates_whole(signoff_database_url, counts):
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

    async with Store.open(signoff_database_url) as store:
        await store.read(check)
