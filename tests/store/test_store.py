"""The store on its own: its schema, its start-up, and its guarantees under races."""

import asyncio
import json
import subprocess

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from signoff import SignoffError
from signoff.core import results
from signoff.core.clearance import CallFacts
from signoff.core.state import Declaration
from signoff.define import inputs
from signoff.define.model import Reply, ToolCall
from signoff.events import RequestClosed
from signoff.gate.result_json import result_of
from signoff.payloads import Turn
from signoff.store import Store
from signoff.store.calls import calls, starts
from signoff.store.db import engine, rows
from signoff.store.db.transaction import Db, Superseded
from signoff.store.people import workers
from signoff.store.runs import runs, turns
from tests.support import on_both_stores, on_postgresql
from tests.support.forks import python

TURN = Turn(["a"])
ATTEMPTS = [{"model": "m", "seconds": 0}]


@pytest.fixture
async def stores(signoff_database_url):
    """Two stores on one database, as two processes have, holding one run named r."""
    async with Store.open(signoff_database_url) as one, Store.open(signoff_database_url) as two:
        await one.transact(runs.create, "r", "n", inputs.parse({"agent": "a", "input": "hi"}))
        yield one, two


def take_lease(tx):
    return turns.lease(tx, TURN, turns.find(tx, TURN), ATTEMPTS)


def commit(tx, lease):
    reply = Reply(calls=[ToolCall("c", "pay", "{}")])
    return turns.commit(tx, lease, [], reply, offered=["pay"], output=None, attempts=ATTEMPTS)


@on_both_stores
@pytest.mark.parametrize("stored", [None, "0001"])
def test_processes_that_start_at_once_reach_the_schema_of_the_tables(signoff_database_url, stored):
    database = engine.create(signoff_database_url)
    if stored:
        with database.begin() as connection:
            engine.run_migrations(connection, stored)
    code = (
        "import sys, alembic.command; from signoff.store.db import engine;"
        "database = engine.create(sys.argv[1]); print(flush=True); input();"
        "engine.upgrade(database)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [python("-c", code, signoff_database_url, bufsize=0, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.communicate() and process.returncode for process in processes] == [0] * 4

    with database.connect() as connection:
        options = {"version_table": engine.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, rows.metadata) == []
    database.dispose()
    assert ScriptDirectory(str(engine.MIGRATIONS)).get_current_head() == engine.REVISION


@pytest.mark.parametrize("value", ["P-1", {"payment": "P-1"}])
def test_the_first_releases_result_of_an_edited_call_is_what_the_tool_returned(value):
    """An undo is given it. The first release kept only the text that the model read."""
    edit = RequestClosed.model_construct(by="lisi", comment=None, arguments={"amount": 5})
    read = results.edited(result_of(value), edit).text
    migration = ScriptDirectory(str(engine.MIGRATIONS)).get_revision("0002").module
    assert json.loads(migration._value(read)) == value


@on_both_stores
async def test_racing_writers_leave_no_gap_in_seq(stores):
    lease = await stores[0].write("r", take_lease)
    deltas = [("text", "x"), ("reasoning", "y")]
    await asyncio.gather(*(store.write("r", turns.append, lease, deltas) for store in stores * 20))

    _, events = await stores[1].read(runs.events_after, "r", 0)
    assert [event.seq for event in events] == list(range(1, 82))


@on_both_stores
async def test_an_earlier_epoch_writes_neither_deltas_nor_a_reply(stores):
    stale, fresh = [await store.write("r", take_lease) for store in stores]

    with pytest.raises(Superseded):
        await stores[0].write("r", turns.append, stale, [("text", "x")])
    with pytest.raises(Superseded):
        await stores[0].write("r", commit, stale)
    await stores[1].write("r", commit, fresh)
    _, events = await stores[0].read(runs.events_after, "r", 1)
    assert [event.type for event in events] == ["message"]


@on_both_stores
async def test_only_one_of_many_attempts_starts_a_call(stores):
    [call] = (await stores[0].write("r", commit, await stores[0].write("r", take_lease))).calls
    state = await stores[0].read(calls.load, "r", call.key)
    tries = [
        store.write("r", starts.start, state.call, CallFacts(Declaration("write")), {})
        for store in stores * 5
    ]

    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert (
        sorted(type(outcome).__name__ for outcome in outcomes) == ["CallRow"] + ["Superseded"] * 9
    )


@on_both_stores
async def test_a_write_wakes_a_reader_in_another_process(stores):
    lease = await stores[0].write("r", take_lease)
    with stores[1].changes.subscribe("r") as changed:
        await changed.wait()  # Once the feed is up.
        changed.clear()
        await stores[0].write("r", turns.append, lease, [("text", "x")])
        await asyncio.wait_for(changed.wait(), 30)


async def test_a_store_from_a_newer_release_is_refused(stores, signoff_database_url):
    newer = sql.text(f"UPDATE {engine.VERSION_TABLE} SET version_num = '9999'")
    await stores[0].transact(lambda db: db.execute(newer) and None)

    with pytest.raises(SignoffError, match="Upgrade signoff"):
        async with Store.open(signoff_database_url):
            pass


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("signoff.db", "invalid_database_url"),
        ("sqlite://", "invalid_database_url"),
        ("mysql://u:SECRET@127.0.0.1/db", "invalid_database_url"),
        ("postgres://u:SECRET@127.0.0.1:9/db", "store_unavailable"),
        ("sqlite:////dev/null/signoff.db", "store_unavailable"),
    ],
)
async def test_a_bad_url_names_its_variable_and_not_its_password(url, code):
    with pytest.raises(SignoffError, match="SIGNOFF_DATABASE_URL") as error:
        async with Store.open(url):
            pass
    assert (error.value.code, "SECRET" in error.value.message) == (code, False)


@on_postgresql
async def test_a_row_that_is_deleted_just_before_its_lock_is_made_again(
    signoff_database_url, monkeypatch
):
    select = Db.all

    def after_another_has_left(*args, **kwargs):
        monkeypatch.setattr(Db, "all", select)
        with store._engine.begin() as other:
            workers.leave_user_code(Db(other), "r", "a guard")
        return select(*args, **kwargs)

    async with Store.open(signoff_database_url) as store:
        assert await store.transact(workers.enter_user_code, "r", "a guard", 1)
        monkeypatch.setattr(Db, "all", after_another_has_left)
        assert await store.transact(workers.enter_user_code, "r", "a guard", 1)
        assert not await store.transact(workers.enter_user_code, "r", "a guard", 1)
