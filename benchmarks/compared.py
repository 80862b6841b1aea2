"""The measures that set signoff beside the floor and its peers."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import closing
from pathlib import Path

from benchmarks import job as jobs
from benchmarks.report import Report, number
from benchmarks.sizes import Sizes
from benchmarks.stage import NAMES, Contender, Stage

STEPS = 10
ON_TEMPORAL = ("pydantic_ai", "openai_agents")

_LANGGRAPH = NAMES["langgraph"]


async def latency(stage: Stage, sizes: Sizes, report: Report) -> None:
    everyone = await stage.contenders(sizes.among(*NAMES))

    async def one(contender: Contender) -> float:
        return 1000 * await contender.run(jobs.new(STEPS))

    await _rounds(everyone, 2, one)
    times, cpu = await _rounds(everyone, sizes.latency_rounds, one)
    measure = f"A run of {STEPS} tool steps"
    took = report.each(measure, "ms", times)
    report.each("Worker CPU a run", "ms", cpu)
    for whose, peer, most in (
        ("the faster Temporal peer's", best(took, min), 0.35),
        ("LangGraph's", _LANGGRAPH, 1.25),
    ):
        if peer in took:
            ratio = took["signoff"] / took[peer]
            report.verdict(measure, f"at most {most} × {whose}", f"{ratio:.2f} ×", ratio <= most)


async def throughput(stage: Stage, sizes: Sizes, report: Report) -> None:
    everyone = await stage.contenders(sizes.among(*ON_TEMPORAL, "langgraph"))
    runs = sizes.at_a_time

    async def batch(contender: Contender, steps: int = STEPS) -> float:
        started = time.monotonic()
        await asyncio.gather(*(contender.run(jobs.new(steps)) for _ in range(runs)))
        return runs / (time.monotonic() - started)

    await _rounds(everyone, 1, lambda contender: batch(contender, 1))
    rates, cpu = await _rounds(everyone, sizes.throughput_rounds, batch)
    measure = f"Runs a second, {runs} at a time"
    rate = report.each(measure, "", rates)
    each = {name: [ms / runs for ms in spent] for name, spent in cpu.items()}
    report.each(f"Worker CPU a run, {runs} at a time", "ms", each)
    if peer := best(rate, max):
        ratio = rate["signoff"] / rate[peer]
        target = "at least 2 × the faster Temporal peer's"
        report.verdict(measure, target, f"{ratio:.2f} ×", ratio >= 2)


async def history(stage: Stage, sizes: Sizes, report: Report) -> None:
    measure = f"History at {sizes.history_steps} steps with 2 kB results"
    everyone = await stage.contenders(sizes.among(*ON_TEMPORAL, "openai_local"))
    before, sizes_kb = _database_bytes(everyone[0].store), {}
    for contender in everyone:
        await contender.run(job := jobs.new(sizes.history_steps))
        sizes_kb[contender.name] = [sum(e.ByteSize() for e in await contender.history(job)) / 1000]
    size = report.each(measure, "kB", sizes_kb)
    stored = (_database_bytes(everyone[0].store) - before) / 1000
    report.figure(measure, "signoff's store, beside its history", "kB", [stored])
    if peer := best(size, min):
        times = size[peer] / size["signoff"]
        target = "at most 1/20 of the smaller Temporal peer's"
        report.verdict(measure, target, f"1/{number(times)}", times >= 20)


def best(figures: dict[str, float], choose: Callable[..., str | None]) -> str | None:
    """The name of the better Temporal peer, if either took part."""
    return choose(on_temporal(figures), key=figures.__getitem__, default=None)


def on_temporal(names: Container[str]) -> list[str]:
    return [NAMES[peer] for peer in ON_TEMPORAL if NAMES[peer] in names]


async def _rounds(
    everyone: Sequence[Contender], count: int, sample: Callable[[Contender], Awaitable[float]]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Each contender's samples, and its worker's milliseconds of CPU for each. Turns rotate."""
    samples, cpu = defaultdict(list), defaultdict(list)
    order = list(everyone)
    for _ in range(count):
        for contender in order:
            before = contender.cpu_seconds()
            samples[contender.name].append(await sample(contender))
            await asyncio.sleep(0.1)  # So that one's tidying up doesn't slow the next.
            cpu[contender.name].append(1000 * (contender.cpu_seconds() - before))
        order.append(order.pop(0))
    return samples, cpu


def _database_bytes(path: Path) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with closing(sqlite3.connect(path)) as database:
        return int(database.execute(query).fetchone()[0])
