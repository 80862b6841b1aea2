"""The record shows when it has been changed, and only then."""

import asyncio
import hashlib
import json
import random
import threading
from itertools import pairwise
from unittest.mock import patch

import pytest
import sqlalchemy as sql
import temporalio.client

from signoff import REQUESTER, Agent, Approval, SignoffError, connect, tool
from signoff.client.controls import Controls
from signoff.core.chain import Sealed, outline
from signoff.core.notes import Withheld
from signoff.events import RequestClosed
from signoff.store import Store, chain, log
from signoff.store.db.tables import LogRow
from signoff.store.log import RunTx
from signoff.testing import call
from tests.store.test_connecting import pgbouncer  # noqa: F401
from tests.store.test_migration import restored
from tests.support import on_both_stores, on_postgresql
from tests.support.records import Tamperer, auditors_verdict, fill
from tests.support.rules import Company, settled
from tests.system.test_backup import back_up  # noqa: F401

INTACT = "The record is intact."
BY_EVE = "UPDATE signoff_decisions SET \"by\" = 'eve'"
LISTED_FROM = ("log", "decisions", "writes", "rules", "runs", "run_values")


@pytest.fixture
def tamper(signoff_database_url, kit):
    yield (tamperer := Tamperer(signoff_database_url))
    tamperer.engine.dispose()


async def blamed(client, **options):
    return [fault.run for fault in (await client.verify(**options)).faults]


async def listings(client, runs):
    async def audit(run):
        await client._services.visible_run(run)
        return await client._store.read(log.audit, run)

    shown = [*map(audit, runs), client.rules_history(), client.decisions(tenant="acme")]
    shown += [client.decisions(), client.decisions(values={"order": "edited"}), client.calls()]
    return repr(await asyncio.gather(*shown, return_exceptions=True))


def other_than(value, column):
    """Values that someone might put in its place."""
    if value is None:
        return [{int: 7, float: 7, bytes: b"eve"}.get(column.type.python_type, '["eve"]')]
    if not isinstance(value, str):
        return [not value if isinstance(value, bool) else value + 1000, *[None] * column.nullable]
    swaps = [("fay", "eve"), ("680", "68"), ("2027", "2026"), ("true", "false"), ("0", "1")]
    edited = next((value.replace(*each) for each in swaps if each[0] in value), f"{value} ")
    return [edited, None if column.nullable else "text_delta"]


def mutations(table, rows, every):
    """Each as the rows to take out, and those to put in. `every` column of each row, or a few."""
    chance, keys = random.Random(1), table.primary_key.columns.keys()
    for number, row in enumerate(rows):
        yield [row], []
        for place, column in enumerate(table.c):
            if every or place % len(rows) == number or chance.random() < 1 / len(table.c):
                for value in other_than(row[column.name], column):
                    yield [row], [row | {column.name: value}]
    for a, b in pairwise(rows):
        yield [a, b], [a | {key: b[key] for key in keys}, b | {key: a[key] for key in keys}]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("signoff_database_url", "every"),
    [
        ("sqlite", False),
        *(pytest.param(store, True, marks=pytest.mark.long) for store in ("sqlite", "postgresql")),
    ],
    indirect=["signoff_database_url"],
)
async def test_whatever_changes_a_listing_is_found_and_its_run_is_named(kit, tamper, every):
    client, runs = kit.client, [*vars(await fill(kit)).values()]
    before, noticed = await listings(client, runs), dict.fromkeys(LISTED_FROM, 0)
    assert "Error" not in before.replace("RunError", "") and await client.verify()

    def replace(table, old, new):
        keys = table.primary_key.columns
        gone = (table.delete().where(*(key == row[key.name] for key in keys)) for row in old)
        tamper(*gone, *(table.insert().values(row) for row in new))

    for name in (*LISTED_FROM, "links"):
        table = tamper.tables.tables[f"signoff_{name}"]
        rows = tamper(table.select().order_by(*table.primary_key))
        for old, new in mutations(table, rows, every):
            try:
                replace(table, old, new)
            except sql.exc.IntegrityError:
                continue
            named = await blamed(client)
            theirs = {row.get("run") or row.get("id") or row.get("chain") for row in old}
            theirs = {None if run == chain.rules_chain("") else run for run in theirs}
            if named:
                assert theirs & set(named), (name, old, new, named)
                noticed[name] = noticed.get(name, 0) + 1
            else:
                assert new and await listings(client, runs) == before, (name, old, new)
            replace(table, new, old)
    assert all(noticed.values()) and await client.verify()


@on_both_stores
async def test_one_update_of_who_approved_names_that_run_alone(kit, tamper, tmp_path):
    runs = await fill(kit)
    kept = await kit.client.checkpoint()
    assert await auditors_verdict(kit.client, tmp_path, kept) == INTACT
    assert await auditors_verdict(kit.client, tmp_path, tenant="acme") == INTACT

    tamper(f"{BY_EVE} WHERE run IN (:a, :b)", a=runs.undone, b=runs.erased)
    found = await kit.client.verify()
    assert not found and [fault.message for fault in found.faults] == [
        f"Run {runs.erased}: a decision has been changed or added.",
        f"Run {runs.undone}: a decision has been changed or added.",
    ]
    assert await kit.client.verify(tenant="acme", checkpoint=kept)
    said = await auditors_verdict(kit.client, tmp_path)
    assert said == f"Changed: {runs.erased}\nChanged: {runs.undone}"


@on_both_stores
async def test_a_link_that_is_forged_or_changed_hides_no_row_and_blames_no_other_run(kit, tamper):
    runs = await fill(kit)
    tamper("UPDATE signoff_links SET link = replace(link, 'run\":\"denied', 'run\":\"edited')")
    assert await blamed(kit.client) == [runs.denied]

    table = tamper.tables.tables["signoff_decisions"]
    [row] = tamper(table.select().filter_by(run=runs.theirs))
    for serial, run in enumerate(["made-up", runs.blocked]):
        link = {"serial": -serial, "chain": run, "tenant": "acme", "link": ""}
        tamper(tamper.tables.tables["signoff_links"].insert().values(link))
        tamper(table.insert().values(row | {"serial": 100 + serial, "run": run}))
    assert {*await blamed(kit.client, tenant="acme")} == {"made-up", runs.blocked}


async def test_what_only_sqlite_would_store_is_a_fault_and_no_error(kit, tamper):
    runs, no_utf_8 = await fill(kit), "CAST(x'66ff' AS TEXT)"
    tamper(f"UPDATE signoff_log SET entry = {no_utf_8} WHERE run = :run", run=runs.edited)
    tamper(f"UPDATE signoff_decisions SET run = {no_utf_8} WHERE run = :run", run=runs.denied)
    assert await blamed(kit.client) == [runs.edited, runs.denied, "f\\xff"]

    tamper("UPDATE signoff_links SET link = json_set(link, '$.after.x', json('[1]'))")
    tamper("UPDATE signoff_links SET chain = CAST(chain AS BLOB) WHERE chain = :a", a=runs.theirs)
    assert runs.theirs in await blamed(kit.client)


@on_both_stores
async def test_a_run_that_is_removed_whole_is_named_and_the_newest_need_a_checkpoint(
    kit, tamper, tmp_path
):
    runs = await fill(kit)
    kept = await kit.client.checkpoint()
    tamper.drop(runs.waiting)
    assert await kit.client.verify()
    [fault] = (await kit.client.verify(checkpoint=kept)).faults
    assert "has lost 1 of its 10 chains" in fault.message
    assert "Not as it was" in await auditors_verdict(kit.client, tmp_path, kept)

    tamper.drop(runs.denied)
    assert await blamed(kit.client) == [runs.denied]
    said = await auditors_verdict(kit.client, tmp_path)
    assert said == f"Removed, cut or rewritten: {runs.denied}"


@on_both_stores
async def test_a_chain_that_is_recomputed_fails_only_a_checkpoint(kit, tamper, tmp_path):
    runs = await fill(kit)
    kept, theirs = await kit.client.checkpoint(), await kit.client.checkpoint(tenant="acme")
    [row] = tamper("SELECT * FROM signoff_decisions WHERE run = :run", run=runs.denied)
    tamper(f"{BY_EVE} WHERE run = :run", run=runs.denied)
    tamper.rehash({chain.of_decision(row).hash(): chain.of_decision(row | {"by": "eve"}).hash()})

    assert await kit.client.verify(checkpoint=theirs)
    [fault] = (await kit.client.verify(checkpoint=f"{theirs}\n{kept}")).faults
    assert "rewritten" in fault.message
    assert "Not as it was" in await auditors_verdict(kit.client, tmp_path, kept)


@on_both_stores
async def test_an_older_backup_fails_a_checkpoint_and_a_newer_one_passes(kit, back_up):  # noqa: F811
    company = Company(kit)
    await company.open(approval=True)
    run = await company.pay(680)
    earlier, url = await kit.client.checkpoint(), back_up()
    await company.approve(run)
    later = await kit.client.checkpoint()

    assert await kit.client.verify(checkpoint=f"{earlier}\n{later}")
    async with Store.open(url) as backup:
        assert await Controls(backup).verify(checkpoint=earlier)
        [fault] = (await Controls(backup).verify(checkpoint=later)).faults
        assert "older backup" in fault.message


@on_both_stores
async def test_checkpoints_hold_through_erasing_and_pruning_in_either_order(kit, tamper, tmp_path):
    client, runs = kit.client, [*vars(await fill(kit)).values()]
    kept = [await client.checkpoint()]
    for step in (client.erase("dan"), client.prune(0), client.erase("ann"), client.prune(0)):
        await step
        kept.append(await client.checkpoint())
        assert (found := await client.verify(checkpoint="\n".join(kept))).faults == []
    assert (found.runs, found.erased) == (len(runs), len(runs) - 1)
    assert await auditors_verdict(client, tmp_path, "\n".join(kept)) == INTACT

    # With no salt, there is nothing to try a guess against.
    left = [each async for chain in client.export(tenant=None) for each in chain["entries"]]
    hers = [each for each in left if not each["facts"].get("run", "theirs").startswith("theirs")]
    assert {json.loads(e["content"])["error"]["code"] for e in hers if "salt" in e} == {"erased"}
    assert not any(word in json.dumps(hers) for word in ("DE-", "secret", '"ann"', '"dan"'))


async def test_equal_content_has_unrelated_digests_and_a_confirmers_name_goes(kit, tamper):
    company = Company(kit)
    await company.open(approval=Approval(approvers=[REQUESTER]))
    for _ in range(2):
        await (await company.approve(await company.pay(680), "ann")).result()
    assert [each.signers for each in await kit.client.calls()] == [["ann"]] * 2
    await kit.client.prune(0)
    digests = tamper("SELECT digest FROM signoff_writes WHERE digest IS NOT NULL")
    assert len({row["digest"] for row in digests}) == len(digests) == 4

    await kit.client.erase("ann")
    assert [each.signers for each in await kit.client.calls()] == [["(erased)"]] * 2
    assert await kit.client.verify()


async def test_an_export_confirms_no_guess_at_a_value_and_their_key_is_vouched_for(kit, tamper):
    runs = await fill(kit)
    plain = hashlib.sha256(json.dumps(["order", "pruned"]).encode()).hexdigest()[:32]
    assert plain not in json.dumps([each async for each in kit.client.export()])
    assert [each.run for each in await kit.client.decisions(values={"order": "pruned"})] == [
        runs.pruned
    ]

    tamper("UPDATE signoff_identity SET secret = 'other'")
    assert not await kit.client.decisions(values={"order": "pruned"})
    assert runs.pruned in await blamed(kit.client)


async def test_content_goes_only_by_an_erasure_and_does_not_come_back(kit, tamper):
    runs = await fill(kit)
    table = tamper.tables.tables["signoff_decisions"]
    [whole] = tamper(table.select().filter_by(run=runs.denied))
    blank = dict.fromkeys([*chain.SAID, "salt"]) | {"user": "(erased)"}
    blank["digest"] = chain.of_decision(whole).digested()
    tamper(table.update().filter_by(run=runs.denied).values(blank))
    assert await blamed(kit.client) == [runs.denied]

    tamper(table.update().filter_by(run=runs.denied).values(whole))
    await kit.client.erase_run(runs.denied)
    assert await kit.client.verify()
    tamper(table.update().filter_by(run=runs.denied).values(whole))
    assert await blamed(kit.client) == [runs.denied]


@pytest.mark.parametrize("removed", [None, "pruned", "unstarted"])
async def test_new_links_cannot_rewrite_a_run_that_has_ended(kit, removed):
    runs = await fill(kit)
    kept = await kit.client.checkpoint()

    def forge(tx):
        if removed:
            tx.delete(LogRow, {LogRow.run: runs.blocked})
            tx.link["removed"], tx.run.pruned = removed, True
        tx.emit(RequestClosed, None, request="blocked:code", decision="edited", by="cleo")

    await kit.client._store.write(runs.blocked, forge)
    assert await blamed(kit.client, checkpoint=kept) == [runs.blocked]


async def test_an_auditors_script_is_not_fooled_by_a_new_link_or_an_empty_export(
    kit, tamper, tmp_path
):
    assert await auditors_verdict(kit.client, tmp_path) == "The export is empty."
    runs = await fill(kit)
    kept, store = await kit.client.checkpoint(), kit.client._store

    def take_away(tx):
        tx.link["removed"] = "unstarted"

    await store.write(runs.blocked, take_away)
    tamper(*(f"DELETE FROM signoff_{t} WHERE run = :r" for t in LISTED_FROM[:3]), r=runs.blocked)
    tamper("DELETE FROM signoff_runs WHERE id = :run", run=runs.blocked)

    [row] = tamper("SELECT * FROM signoff_decisions WHERE run = :run", run=runs.denied)
    row |= {"serial": 100, "by": "eve", "decision": "approved"}
    tamper(tamper.tables.tables["signoff_decisions"].insert().values(row))
    await store.write(runs.denied, lambda tx: tx.sealed.append(chain.of_decision(row)))

    assert await blamed(kit.client, checkpoint=kept) == [runs.denied, runs.blocked]
    said = await auditors_verdict(kit.client, tmp_path, kept)
    assert said == f"Changed: {runs.denied}\nChanged: {runs.blocked}"


@on_both_stores
async def test_a_start_that_is_taken_back_breaks_no_checkpoint_and_frees_its_id(kit, tmp_path):
    company, kept = Company(kit), []
    await company.open()

    async def fail(*_, **__):
        kept.append(await kit.client.checkpoint())
        raise SignoffError("temporal_unavailable", "It is down.")

    for _ in range(2):
        with (
            patch.object(temporalio.client.Client, "start_workflow", fail),
            pytest.raises(SignoffError),
        ):
            await company.pay(1, id=kit.task_queue)
    await company.pay(1, id=kit.task_queue, tenant="acme")
    found = await kit.client.verify(checkpoint="\n".join(kept))
    assert (found.faults, found.runs) == ([], 1)
    assert await auditors_verdict(kit.client, tmp_path, "\n".join(kept)) == INTACT


async def test_a_start_whose_answer_is_lost_stays_once_its_call_is_listed_as_paused(kit):
    company, start = Company(kit), temporalio.client.Client.start_workflow
    await company.open()
    await kit.client.pause(by="cleo")

    async def unanswered(*given, **options):
        await start(*given, **options)
        await settled(kit.client.run(kit.task_queue))
        raise SignoffError("temporal_unavailable", "It is down.")

    with patch.object(temporalio.client.Client, "start_workflow", unanswered):
        await kit.client.call("bank", "pay", {"amount": 1}, id=kit.task_queue)
    assert [each.status for each in await kit.client.calls()] == ["paused"]
    assert await kit.client.verify()


@on_both_stores
async def test_it_passes_while_runs_write_and_so_does_each_checkpoint_later(
    kit, temporal, signoff_database_url
):
    company, kept = Company(kit), []
    await company.open(approval=True)

    async def customer(number):
        for _ in range(3):
            run = await company.approve(await company.pay(680, user=f"user-{number}"))
        await (kit.client.erase_run(run.id) if number % 2 else kit.client.prune(0))

    work = asyncio.ensure_future(asyncio.gather(*map(customer, range(6))))
    async with connect(temporal, database_url=signoff_database_url) as auditor:
        while not work.done():
            kept.append(await auditor.checkpoint())
            assert (await auditor.verify(checkpoint="\n".join(kept))).faults == []
        await work
        assert (await auditor.verify(checkpoint="\n".join(kept))).faults == []
    assert len({json.loads(line)["through"] for line in kept}) > 1


@on_postgresql
async def test_runs_do_not_wait_for_one_another_and_a_checkpoint_waits_for_a_slow_commit(kit):
    company, store = Company(kit), kit.client._store
    await company.open()
    await (slow := await company.pay(1)).result()
    written, commit = threading.Event(), threading.Event()

    def dawdle(db):
        db.execute(sql.text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        tx = RunTx(db.connection, slow.id)
        tx.note(Withheld, "withheld", "late", reference="r", source="s", text="t")
        tx.save()
        written.set()
        commit.wait(60)

    writing = asyncio.create_task(store.transact(dawdle))
    await asyncio.to_thread(written.wait)
    await (await company.pay(2)).result()
    taking = asyncio.create_task(kit.client.checkpoint())
    assert await kit.client.verify() and not (taking.done() or writing.done())
    commit.set()
    await writing
    assert await kit.client.verify(checkpoint=await taking)


@on_postgresql
async def test_an_auditor_who_may_only_read_needs_no_more_behind_a_pooler(
    kit,
    tamper,
    pgbouncer,  # noqa: F811
    signoff_database_url,
):
    await fill(kit)
    name = signoff_database_url.rpartition("/")[2]
    tamper(f"CREATE ROLE {name} LOGIN", f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}")
    pooled = f"{pgbouncer.rpartition('/')[0]}/{name}"
    for url in (pooled, signoff_database_url.replace("signoff@", f"{name}@")):
        async with Store.open(url) as store:
            auditor = Controls(store)
            found = await auditor.verify(checkpoint=await auditor.checkpoint())
            assert (found.faults, found.runs) == ([], 9)


async def test_what_rfc_8785_cannot_hold_is_kept_exactly(kit, tamper):
    @tool
    async def pay(account: int, rate: float, memo: str):
        return "paid"

    kit.script([call("pay", account=2**64, rate=1.0, memo="\0\u2028😀"), call("\0?")], "Done.")
    run = await kit.start(Agent("bank", "", tools=[pay]), "Pay \ud800.", user="安")
    await run.result()
    assert await kit.client.verify()
    for old, new in [(str(2**64), str(2**64 + 1)), ("1.0,", "1,")]:
        swap = "UPDATE signoff_writes SET arguments = replace(arguments, :a, :b)"
        tamper(swap, a=old, b=new)
        assert await blamed(kit.client) == [run.id]
        tamper(swap, a=new, b=old)

    wild = {"type": "message", "usage": {"total_tokens": 10**400, "cost": None}}
    assert json.loads(outline(wild, "run", None))["usage"]["total_tokens"] == 2**53 - 1


def test_the_format_is_the_documented_one():
    entry = Sealed("calls", b'{"run":"r"}', '{"amount": 1}', "salt")
    assert entry.digested() == "93f50e87c06a5b87c8fd8cc7d9ef9261e127713bc6b9f0e7666c3045d7de77e6"
    assert entry.hash() == entry._replace(content=None, salt=None, digest=entry.digested()).hash()
    assert entry.hash() == "a595a49676901cb26c4557cc659cc1c4552c6bedfaf4a08042c0514e867f0288"


@on_both_stores
@pytest.mark.parametrize("release", [("0.1.0", "0001"), ("0.2.0", "0014")], ids=str)
async def test_a_releases_store_is_sealed_by_its_migration(
    release, temporal, signoff_database_url, tmp_path
):
    counts = restored(*release, signoff_database_url, tmp_path)
    async with connect(temporal, database_url=signoff_database_url) as client:
        kept, found = await client.checkpoint(), await client.verify()
        assert (found.faults, found.runs) == ([], counts["signoff_runs"])
        assert await auditors_verdict(client, tmp_path, kept) == INTACT
        assert await client.prune(0) and await client.verify(checkpoint=kept)

        tamper = Tamperer(signoff_database_url)
        tamper("UPDATE signoff_log SET entry = replace(entry, 'ann', 'eve') WHERE run = 'parked'")
        tamper.engine.dispose()
        assert await blamed(client) == ["parked"]
