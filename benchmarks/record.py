"""What the chain adds to a run, and what it takes to verify a large record."""

import asyncio
import json
import math
import subprocess
import time
from collections import defaultdict
from importlib import import_module
from typing import Any

import psutil

from benchmarks import job as jobs
from benchmarks.compared import STEPS
from benchmarks.report import Report, number, percent_added
from benchmarks.sizes import Sizes
from benchmarks.stage import SIGNOFF, Signoff, Stage
from signoff.core.chain import Link
from signoff.store import Db, Store, chain, log
from signoff.store.db.rows import Row
from signoff.store.db.tables import LinkRow, LogRow, RunRow, TipRow, WriteRow, Written
from tests.support.postgres import Postgres

_UNCHAINED = "benchmarks.contenders.unchained"
_TENANT = "chained"
_WARM_UP = 3
_RUNS_A_COMMIT = 200
_MOST_PERCENT = 3
_MOST_SECONDS = 60
_MOST_MEGABYTES = 200


async def record(stage: Stage, sizes: Sizes, report: Report) -> None:
    stage.agents.append(f"{_UNCHAINED}:agent")
    with Postgres("autovacuum=off", "max_wal_size=8GB") as postgres:
        for database, url in {"SQLite": "", "PostgreSQL": postgres.new_database()}.items():
            ours = await stage.signoff(database, url)
            last = await _runs(ours, database, sizes, report)
            stage.kill(database)
            async with Store.open(ours.env["SIGNOFF_DATABASE_URL"]) as store:
                await _fill(store, last, sizes.verified_entries)
            await _verify(ours, database, sizes, report)


async def _runs(ours: Signoff, database: str, sizes: Sizes, report: Report) -> str:
    """Returns the id of one with a chain."""
    order = [("without", import_module(_UNCHAINED).TENANT), ("with the chain", _TENANT)]
    took, last = {name: list[float]() for name, _ in order}, {}
    for round in range(-_WARM_UP, sizes.record_rounds):
        for name, tenant in order:
            last[tenant] = jobs.new(STEPS)
            seconds = await ours.hosting("either", tenant=tenant).run(last[tenant])
            took[name] += [1000 * seconds] if round >= 0 else []
        order.reverse()
    measure = f"A run of {STEPS} tool steps on {database}"
    report.each(measure, "ms", took)
    mean, result = percent_added(*took.values())
    report.verdict(
        measure, f"the chain adds at most {_MOST_PERCENT}%", result, mean <= _MOST_PERCENT
    )
    return last[_TENANT]


async def _verify(ours: Signoff, database: str, sizes: Sizes, report: Report) -> None:
    async def command(*words: str) -> tuple[str, float, float]:
        """Its output, its seconds, and its megabytes at most."""
        started, peak = time.monotonic(), 0
        whole = [*SIGNOFF, *words, "--tenant", _TENANT]
        with psutil.Popen(whole, env=ours.env, stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                await asyncio.sleep(0.05)
            said = process.stdout.read()
        if process.returncode:
            raise RuntimeError(f"signoff {words[0]} failed: {said}")
        return said, time.monotonic() - started, peak / 1e6

    line, seconds, _ = await command("checkpoint")
    (kept := ours.home / "checkpoint.txt").write_text(line)
    of = f"on {database}, with {sizes.verified_entries:,} entries in the log"
    report.figure(f"`signoff checkpoint` {of}", "time", "s", [seconds])
    said, seconds, peak = await command("verify", "--checkpoint", str(kept))
    measure, read = f"`signoff verify` {of}", said.partition(": ")[2].partition(".")[0]
    if int(read.split()[0].replace(",", "")) < sizes.verified_entries:
        raise RuntimeError(f"It read only {read}.")
    report.figure(measure, "time", "s", [seconds], note=f"{read}, with the calls")
    report.figure(measure, "peak memory", "MB", [peak])
    target = f"under {_MOST_SECONDS} s and {_MOST_MEGABYTES} MB"
    met = seconds < _MOST_SECONDS and peak < _MOST_MEGABYTES
    report.verdict(measure, target, f"{number(seconds)} s and {number(peak)} MB", met)


async def _fill(store: Store, original: str, entries: int) -> None:
    run, links = await store.read(_links_of, original)
    each = sum(kind is LogRow for _, rows in links for kind, _ in rows)
    for first in range(0, count := math.ceil(entries / each), _RUNS_A_COMMIT):
        numbers = range(first, min(first + _RUNS_A_COMMIT, count))
        await store.transact(_copy, run, links, [f"copy-{number:07}" for number in numbers])


def _links_of(db: Db, run: str) -> tuple[RunRow, list[tuple[Link, list[Any]]]]:
    """A run's links, each with the rows that it adds, as they are stored."""
    rows = {}
    for kind, sealed in ((LogRow, chain.of_log), (WriteRow, chain.of_write)):
        for row in db.execute(chain.stored(*kind.table.c).where(kind.run == run)).mappings():
            if row.get("type") not in log.DELTAS:
                rows[sealed(row).hash()] = kind, dict(row)
    links = [json.loads(row.link) for row in db.all(LinkRow, {LinkRow.chain: run})]
    added = (
        [rows[h] for part in link["adds"].values() for h in part if h in rows] for link in links
    )
    return db.one(RunRow, {RunRow.id: run}), list(zip(links, added, strict=True))


class _Batch(Db):
    """Inserts all at once, but for the tips, which the next link reads."""

    held: dict[type[Row], list[Row]]

    def insert(self, *rows: Row) -> None:
        for row in rows:
            super().insert(row) if isinstance(row, TipRow) else self.held[type(row)].append(row)


def _copy(db: Db, original: RunRow, links: list[tuple[Link, list[Any]]], ids: list[str]) -> None:
    batch = _Batch(db.connection)
    batch.held = defaultdict(list)
    for id in ids:
        batch.insert(run := RunRow(**vars(original) | {"id": id, "head": None}))
        for link, rows in links:
            entries = [] if run.head else [chain.of_run(vars(run), [])]
            for kind, row in rows:
                texts = {
                    k: Written(v.replace(original.id, id)) for k, v in row.items() if type(v) is str
                }
                batch.insert(kind(**(new := row | texts)))
                entries.append((chain.of_log if kind is LogRow else chain.of_write)(new))
            ended = Link(ended=link["ended"]) if "ended" in link else Link()
            run.head = chain.append(
                batch, _TENANT, id, run.head, entries, ended, tied="after" in link
            )
    for rows in batch.held.values():
        db.insert(*rows)
