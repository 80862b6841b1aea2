"""Restoring the store with the manual's commands, under a Temporal that has gone on since."""

import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from signoff import RunFailed, SignoffError, Worker, connect
from signoff.payloads import Turn
from signoff.store.runs import turns
from tests.support import on_both_stores
from tests.support.bank import Bank, refund


@pytest.fixture
def back_up(request, signoff_database_url, tmp_path):
    """Gives the URL of a database that is restored from a backup of this moment."""

    def sqlite():
        with closing(sqlite3.connect(signoff_database_url.removeprefix("sqlite:///"))) as store:
            store.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
        return f"sqlite:///{tmp_path}/copy.db"

    def postgresql():
        dump, empty = tmp_path / "store.dump", server.new_database()
        dumping = ["--format", "custom", "--file", dump, signoff_database_url]
        subprocess.run([server.bin / "pg_dump", *dumping], check=True)
        subprocess.run([server.bin / "pg_restore", "--dbname", empty, dump], check=True)
        return empty

    if signoff_database_url.startswith("sqlite"):
        return sqlite
    server = request.getfixturevalue("postgres")
    return postgresql


@on_both_stores
async def test_a_parked_run_finishes_and_those_that_had_moved_on_do_not_act_again(
    kit, temporal, back_up
):
    bank = Bank()
    model = kit.script(refund(600), refund(700), "Done.")
    agent = bank.agent()
    parked, moved, ended = [await kit.start(agent, "Refund me.") for _ in range(3)]
    first = {run: await kit.request(run) for run in (parked, moved, ended)}
    where = {"database_url": back_up(), "task_queue": kit.task_queue}
    for run in (moved, ended):
        await kit.client.approve(first[run].request, by="bob")
    await kit.request(moved)
    await kit.approve(ended)
    await temporal.get_workflow_handle(ended.id).result()
    await kit.stop_worker()
    bank.keys.clear()

    hosted = [replace(agent, model=model.model)]
    async with (
        connect(temporal, **where) as client,
        Worker(hosted, temporal=temporal, drain_seconds=0, **where),
    ):
        for run in (parked, moved):
            await temporal.get_workflow_handle(run.id).signal("recheck")
        with pytest.raises(SignoffError, match="further in Temporal"):  # As if it were in a turn.
            await client._store.write(parked.id, turns.lease, Turn(["desk"], 3), None, [])
        await client.approve(first[parked].request, by="bob")
        await client.approve((await kit.request(client.run(parked.id))).request, by="bob")
        assert await client.run(parked.id).result() == "Done."

        for run in (moved, ended):
            with pytest.raises(RunFailed, match="actions may be done"):
                await client.run(run.id).result()
            with pytest.raises(SignoffError, match="is store_behind"):
                await client.continue_run(run.id)
    assert bank.keys == [f"{parked.id}:1.1", f"{parked.id}:2.1"]
