"""What rules cost: at each start, when they are tried, and when they are set."""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
import sqlalchemy as sql

from benchmarks import payments
from benchmarks.alone import step_times
from benchmarks.compared import STEPS
from benchmarks.payments import RULED, RULES, UNRULED
from benchmarks.report import Report, number, percent_added
from benchmarks.sizes import Sizes
from benchmarks.stage import Signoff, Stage
from signoff.client.controls import Controls
from signoff.store import Store
from signoff.store.db.rows import Row
from signoff.store.db.tables import CallRow, ShareRow
from tests.support.postgres import Postgres

_WARM_UP = 3
_COUNTERS = 6
_MOST_PERCENT = 10
_MOST_SECONDS = 30


async def rules(stage: Stage, sizes: Sizes, report: Report) -> None:
    with Postgres("autovacuum=off", "max_wal_size=8GB") as postgres:
        urls = {"SQLite": f"sqlite:///{stage.folder}/rules.db"}
        urls["PostgreSQL"] = postgres.new_database()
        await asyncio.gather(*(_apart(_fill, url, sizes) for url in urls.values()))
        for database, url in urls.items():
            ours = await stage.signoff(database, url)
            await _steps(stage, ours, database, sizes, report)
            await _lists(ours, database, report)
            await _trial(url, database, sizes, report)
            await _change(stage, ours, database, sizes, report)
            stage.kill(database)


async def _steps(stage: Stage, ours: Signoff, database: str, sizes: Sizes, report: Report) -> None:
    order = [("no rules", UNRULED), ("100 rules and 5 limits", RULED)]
    took = {name: list[float]() for name, _ in order}
    for round in range(-_WARM_UP, sizes.rules_rounds):
        for name, tenant in order:
            steps = await _pay(stage, ours, tenant, round)
            took[name] += [statistics.mean(steps)] if round >= 0 else []
        order.reverse()
    taken = await _count(ours, ShareRow, ShareRow.holder_run.between("paying-", "paying."))
    if taken != _COUNTERS * STEPS * (_WARM_UP + sizes.rules_rounds):
        raise RuntimeError("Not every call took a share of each limit.")
    measure = f"A tool step on {database}, with {sizes.stored_calls:,} stored calls"
    report.each(measure, "ms", took)
    mean, result = percent_added(*took.values())
    target = f"100 rules and 5 limits add at most {_MOST_PERCENT}%"
    report.verdict(measure, target, result, mean <= _MOST_PERCENT)


async def _lists(ours: Signoff, database: str, report: Report) -> None:
    for most, of in ((None, "all {:,} totals"), (10, "the ten fullest of each limit")):
        took = []
        for _ in range(3):
            started = time.monotonic()
            found = await ours.client.limits(tenant=RULED, most=most)
            took.append(1000 * (time.monotonic() - started))
        report.figure(f"`client.limits` on {database}", of.format(len(found)), "ms", took)


async def _trial(url: str, database: str, sizes: Sizes, report: Report) -> None:
    calls, seconds, before, peak = await _apart(_try, url)
    if calls < sizes.tried_calls:
        raise RuntimeError(f"Only {calls} calls were tried.")
    measure = f"`rules try` on {database}, over {sizes.tried_calls:,} calls"
    report.figure(measure, "time", "s", [seconds])
    report.figure(measure, "peak memory", "MB", [peak], note=f"{number(before)} MB before")
    result = f"{number(seconds)} s"
    report.verdict(measure, f"under {_MOST_SECONDS} s", result, seconds < _MOST_SECONDS)


async def _change(stage: Stage, ours: Signoff, database: str, sizes: Sizes, report: Report) -> None:
    """The tenant goes on paying meanwhile, so its slowest step shows how long starts wait."""
    setting = asyncio.ensure_future(_apart(_set, ours.env["SIGNOFF_DATABASE_URL"]))
    steps: list[float] = []
    while not setting.done():
        steps += await _pay(stage, ours, UNRULED, len(steps))
    seen = await _count(ours, ShareRow, ShareRow.amount.is_(None))
    if seen != await _count(ours, CallRow, CallRow.path == ["paying"]):
        raise RuntimeError("The new `first_time` rule has not seen every call.")
    measure = f"`rules set` on {database}, with {sizes.tried_calls:,} earlier calls to count"
    report.figure(measure, "time", "s", [setting.result()])
    note = f"of {len(steps):,}, whose median is {number(statistics.median(steps))} ms"
    report.figure(measure, "the slowest tool step meanwhile", "ms", [max(steps)], note=note)


async def _pay(stage: Stage, ours: Signoff, tenant: str, user: int) -> list[float]:
    contender = ours.hosting("paying", tenant=tenant, user=f"user-{user % payments.USERS}")
    async with asyncio.timeout(60):  # A call that a rule asks about would wait for ever.
        return [ms for ms, _ in await step_times(stage, contender, STEPS, "paying")]


async def _count(ours: Signoff, kind: type[Row], *where: Any) -> int:
    query = sql.select(sql.func.count()).select_from(kind.table).where(*where)
    async with Store.open(ours.env["SIGNOFF_DATABASE_URL"]) as store:
        return await store.read(lambda db: db.execute(query).scalar_one())


async def _apart(work: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """In a new process, as a command would be."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return await asyncio.wrap_future(process.submit(_finish, work, *arguments))


def _finish(work: Callable[..., Any], *arguments: Any) -> Any:
    return asyncio.run(work(*arguments))


async def _fill(url: str, sizes: Sizes) -> None:
    async with Store.open(url):
        pass
    payments.fill(url, sizes.stored_calls, sizes.tried_calls)


async def _try(url: str) -> tuple[int, float, float, float]:
    """The calls tried, the seconds, and the megabytes before and at most."""
    megabytes: list[float] = []

    def progress(*_: int) -> None:
        megabytes.append(psutil.Process().memory_info().rss / 1e6)

    async with Store.open(url) as store:
        progress()
        started = time.monotonic()
        tried = await Controls(store, UNRULED).try_rules(RULES, progress=progress)
        return tried.calls, time.monotonic() - started, megabytes[0], max(megabytes)


async def _set(url: str) -> float:
    async with Store.open(url) as store:
        started = time.monotonic()
        await Controls(store, UNRULED).set_rules(RULES, by="bench")
        return time.monotonic() - started
