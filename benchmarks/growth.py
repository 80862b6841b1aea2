"""Several workers on one PostgreSQL store: the runs that they hold, and what each part spends."""

import asyncio
import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import psutil
import psycopg

from benchmarks import job as jobs
from benchmarks import load
from benchmarks.report import Report, number
from benchmarks.sizes import Sizes
from benchmarks.stage import Signoff, Stage, cpu_seconds
from signoff.store import Store
from signoff.store.people import workers as sightings
from signoff.temporal import embedded
from tests.support.postgres import Postgres

IN_FLIGHT = 10_000

_WORKERS = {1: "one worker", 2: "two workers", 4: "four workers"}
_FIRST_LOAD = 16
_WARM_UP_RUNS = 8
_HISTORIES = 5

_WORKER_CPU = "Workers' CPU a run"
_STORE_CPU = "PostgreSQL's CPU a run"
_COMMITS = "PostgreSQL's transactions that write, a run"
_WAL = "PostgreSQL's write-ahead log a run"
_SERVER_CPU = "The Temporal dev server's CPU a run"
_REQUESTS = "Requests to Temporal a run"
_CLIENT_CPU = "The client's CPU a run"
_HELD = "Runs held on PostgreSQL"
_MEMORY = "Memory of a worker"
_CONNECTIONS = "Connections of a worker to PostgreSQL"
_STORED = "Stored in PostgreSQL a run"
_HISTORY = "Temporal's history a run"
_UNITS = {
    _HELD: "",
    _WORKER_CPU: "ms",
    _MEMORY: "MB",
    _CONNECTIONS: "",
    _STORE_CPU: "ms",
    _COMMITS: "",
    _WAL: "kB",
    _STORED: "kB",
    _SERVER_CPU: "ms",
    _REQUESTS: "",
    _HISTORY: "kB",
    _CLIENT_CPU: "ms",
}


async def growth(stage: Stage, sizes: Sizes, report: Report) -> None:
    found: dict[str, dict[str, float]] = {}
    notes = {}
    with Postgres() as postgres, psycopg.connect(url := postgres.new_database()) as database:
        database.autocommit = True
        ours = await stage.signoff(url=url)
        workers = [ours.worker]

        async def ask(job: str) -> str:
            """As a user would. The usual way asks Temporal too, which would count as a run's."""
            return await (await ours.client.start("plain", jobs.prompt(job), id=job)).result()

        ours = replace(ours, ask=ask)
        for count, name in _WORKERS.items():
            workers += [stage.worker(f"worker-{n}", ours.env) for n in range(len(workers), count)]
            await _until_ready(url, count)
            await asyncio.gather(*(ours.run(jobs.new(1)) for _ in range(_WARM_UP_RUNS * count)))
            found[name], notes[name] = await _measure(stage, sizes, ours, workers, database)
    for measure, unit in _UNITS.items():
        for name, figures in found.items():
            report.figure(measure, name, unit, [figures[measure]], notes[name].get(measure, ""))
    for what, unit, value, how in extrapolated(found[_WORKERS[1]]):
        measure = f"{IN_FLIGHT:,} such runs in flight, extrapolated from one worker"
        report.figure(measure, what, unit, [float(f"{value:.2g}")], how)


def extrapolated(one: dict[str, float]) -> list[tuple[str, str, float, str]]:
    """From one worker's figures: what is needed, its unit, how much, and how that is worked out."""
    rate = IN_FLIGHT / load.RUN_SECONDS
    workers = math.ceil(IN_FLIGHT / one[_HELD])
    a_day = rate * 86_400 / 1e6  # From kB a run to GB a day.
    each_run, each_worker = "runs a second × a run's", "workers × a worker's"
    return [
        ("runs a second", "", rate, f"each takes {load.RUN_SECONDS} s"),
        ("workers", "", workers, f"each holds {number(one[_HELD])}"),
        ("workers' cores, fully busy", "", rate * one[_WORKER_CPU] / 1000, each_run),
        ("workers' memory", "GB", workers * one[_MEMORY] / 1000, each_worker),
        ("PostgreSQL's cores, fully busy", "", rate * one[_STORE_CPU] / 1000, each_run),
        ("PostgreSQL's commits a second", "", rate * one[_COMMITS], each_run),
        ("PostgreSQL's connections", "", workers * one[_CONNECTIONS], each_worker),
        ("PostgreSQL's storage a day", "GB", a_day * one[_STORED], "with no pruning"),
        ("Temporal's requests a second", "", rate * one[_REQUESTS], each_run),
        ("the dev server's cores, fully busy", "", rate * one[_SERVER_CPU] / 1000, each_run),
        ("Temporal's histories a day", "GB", a_day * one[_HISTORY], "their events alone"),
    ]


async def _measure(
    stage: Stage,
    sizes: Sizes,
    ours: Signoff,
    workers: Sequence[psutil.Process],
    database: psycopg.Connection,
) -> tuple[dict[str, float], dict[str, str]]:
    """Figures, and notes on some of them."""
    postmaster = psutil.Process(database.info.backend_pid).parent()
    server, client = psutil.Process(embedded.ensure(ours.home).pid), psutil.Process()

    def scalar(expression: str) -> float:
        return float(database.execute(f"SELECT {expression}").fetchone()[0])

    def spent() -> dict[str, float]:
        return {
            _WORKER_CPU: 1000 * sum(map(cpu_seconds, workers)),
            _STORE_CPU: 1000 * family_cpu_seconds(postmaster),
            _SERVER_CPU: 1000 * cpu_seconds(server),
            _CLIENT_CPU: 1000 * cpu_seconds(client),
            # Only a transaction that writes takes an id. The statistics would lag by up to 10 s.
            _COMMITS: scalar("pg_snapshot_xmax(pg_current_snapshot())::text"),
            _WAL: scalar("pg_current_wal_insert_lsn() - '0/0'") / 1000,
        }

    def stored() -> tuple[float, float]:
        return scalar("pg_database_size(current_database())"), scalar("count(*) FROM signoff_runs")

    size_before, runs_before = stored()
    parts = {"worker": workers, "Temporal": [server], "client": [client], "model": [stage.endpoint]}
    held = await load.ramp(ours, _FIRST_LOAD, sizes.most_held, parts)

    # An overrun worker does its work in other batches, so costs are taken at a load that it holds.
    calm = math.ceil(held.runs * 2 / 3)
    requests = await ours.requests()
    before = spent()
    started = await load.steady(ours, calm, sizes.steady_seconds)
    figures = {name: (total - before[name]) / len(started) for name, total in spent().items()}
    figures[_REQUESTS] = (await ours.requests() - requests).total() / len(started)

    size, runs = stored()
    histories = [await ours.history(job) for job in started[-_HISTORIES:]]
    port = database.info.port
    figures |= {
        _HELD: held.runs,
        _MEMORY: max(worker.memory_info().rss for worker in workers) / 1e6,
        _CONNECTIONS: max(
            sum(each.raddr[1:] == (port,) for each in worker.net_connections("tcp"))
            for worker in workers
        ),
        _STORED: (size - size_before) / (runs - runs_before) / 1000,
        _HISTORY: statistics.mean(sum(e.ByteSize() for e in each) for each in histories) / 1000,
    }
    return figures, {_HELD: held.note, _WORKER_CPU: f"{len(started)} runs, {calm} in flight"}


def family_cpu_seconds(parent: psutil.Process) -> float:
    """Of a process and its children, those that have ended included."""
    total = sum(parent.cpu_times()[:4])
    for child in parent.children():
        with suppress(psutil.NoSuchProcess):
            total += cpu_seconds(child)
    return total


async def _until_ready(url: str, count: int) -> None:
    async with Store.open(url) as store:
        while len(await store.read(sightings.seen, jobs.TASK_QUEUE)) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
