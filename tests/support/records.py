"""A small record with one of everything in it, and ways to tamper with its store."""

import json
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import sqlalchemy as sql

from signoff import SignoffError
from signoff.core.chain import canonical, link_hash
from signoff.store.db import engine
from tests.support.processes import REPO
from tests.support.rules import Company, rule

RUNS = ("pruned", "erased", "edited", "denied", "blocked", "undone", "theirs", "waiting")
ACCOUNT = 2**64 + 1  # No double has it.


async def fill(kit):
    """Returns the ids of its runs, by what became of them."""
    runs = SimpleNamespace(**{name: f"{name}-{kit.task_queue}" for name in RUNS})
    company, client = Company(kit), kit.client
    await company.open(rule("small", "allow", when="amount < 100"), approval=True)
    await company.set(rule("huge", "block", when="amount > 9000"))

    async def pay(name, amount=680, **options):
        options |= {"id": getattr(runs, name), "values": {"order": name, "account": ACCOUNT}}
        return await company.pay(amount, f"DE-{name}", **options)

    await company.approve(await pay("pruned"), comment="as agreed")
    await client.run(runs.pruned).result()
    assert await client.prune(0) == 1
    await company.approve(await pay("erased"), comment="my secret")
    await client.erase_run(runs.erased)
    await company.approve(await pay("edited"), arguments={"amount": 500, "iban": "DE-edited"})
    await client.deny((await pay("denied", user="dan")).met.request, by="finn", comment="不")
    await pay("blocked", 9999)
    undo = await company.undo(await company.approve(await pay("undone")))
    await company.approve(undo)
    await client.deny((await pay("theirs", tenant="acme")).met.request, by="gil")
    runs.undo = undo.id
    for id in {*vars(runs).values()} - {runs.waiting}:
        with suppress(SignoffError):
            await client.run(id).result()
    await pay("waiting")
    await kit.stop_worker()
    return runs


class Tamperer:
    """Someone with SQL, and nothing of signoff's but its format."""

    def __init__(self, url):
        self.engine, self.tables = engine.create(url), sql.MetaData()
        self.tables.reflect(self.engine)

    def __call__(self, *statements, **bound):
        with self.engine.begin() as db:
            for each in statements:
                found = db.execute(sql.text(each) if isinstance(each, str) else each, bound)
            return [dict(row) for row in found.mappings()] if found.returns_rows else None

    def drop(self, *runs):
        """Every row of these runs."""
        for table in self.tables.tables.values():
            names = {"run", "chain", "whose", "id" if table.name == "signoff_runs" else ""}
            for name in names & set(table.c.keys()):
                self(table.delete().where(table.c[name].in_(runs)))

    def rehash(self, changed):
        """Put these new hashes in every link in place of the old, and recompute all the rest."""
        for row in self("SELECT * FROM signoff_links ORDER BY serial"):
            text = row["link"]
            for old, new in changed.items():
                text = text.replace(old, new)
            text = canonical(json.loads(text)).decode()
            old, new = link_hash(row["link"]), link_hash(text)
            changed[old] = new
            self(
                "UPDATE signoff_links SET link = :text WHERE serial = :serial",
                "UPDATE signoff_runs SET head = :new WHERE head = :old",
                "UPDATE signoff_tips SET hash = :new WHERE hash = :old",
                text=text,
                serial=row["serial"],
                old=old,
                new=new,
            )


async def auditors_verdict(client, folder, checkpoint=None, **whose):
    """What the auditor's own script says of an export, in a process that cannot import signoff."""
    lines = [json.dumps(chain) async for chain in client.export(**whose)]
    (folder / "record.jsonl").write_text("\n".join(lines))
    (folder / "kept.txt").write_text(checkpoint or "")
    script = REPO / "examples/check_export.py"
    run = f"import runpy, sys; sys.modules['signoff'] = None; runpy.run_path({str(script)!r}"
    command = [sys.executable, "-c", f"{run}, run_name='__main__')", "record.jsonl", "kept.txt"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)  # noqa: ASYNC221
    assert bool(done.returncode) == bool(done.stderr)
    return (done.stdout + done.stderr).strip()
