"""The measures that set signoff beside the floor and its peers."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from temporalio.api.enums.v1 import EventType

from benchmarks import job as jobs
from benchmarks.report import Report, number
from benchmarks.sizes import Sizes
from benchmarks.stage import Contender, OnTemporal, Signoff, Stage

_STEPS = 10
_PEERS = {"Pydantic AI": "pydantic_ai", "OpenAI Agents SDK": "openai_agents"}
_LOCAL = ("OpenAI Agents SDK, local model activities", "openai_agents", "--local")

Entries = dict[str, tuple[Contender, int]]
"""Who runs, and how many steps, under each label."""


async def latency(stage: Stage, sizes: Sizes, report: Report) -> None:
    entries, floor = await _entries(stage, sizes)
    bare = f"floor, {2 * _STEPS + 1} activities"
    entries[bare] = entries[floor][0], 2 * _STEPS + 1
    if sizes.peers:
        entries[_LOCAL[0]] = await stage.on_temporal(*_LOCAL), _STEPS

    async def one(contender: Contender, steps: int) -> float:
        return 1000 * await contender.run(jobs.new(steps))

    await _rounds(entries, 2, one)
    times, cpu = await _rounds(entries, sizes.latency_rounds, one)
    measure = f"A run of {_STEPS} tool steps"
    took = {label: report.figure(measure, label, "ms", times[label]) for label in entries}
    for label in entries:
        report.figure("Worker CPU a run", label, "ms", cpu[label])

    ours = took["signoff"]
    peers = {name: took[name] for name in _PEERS if name in took}
    ratios = [f"{ours / took[label]:.2f} × {label}" for label in (floor, bare, *peers)]
    near_floor = ours <= 1.25 * took[floor]
    report.verdict(
        measure,
        "at most 1.25 × the floor, and ahead of both Temporal peers",
        "; ".join([f"{number(ours)} ms", *ratios]),
        near_floor and (ours < min(peers.values()) if peers else None),
    )


async def throughput(stage: Stage, sizes: Sizes, report: Report) -> None:
    entries, floor = await _entries(stage, sizes)
    runs = sizes.at_a_time

    async def batch(contender: Contender, steps: int) -> float:
        started = time.monotonic()
        await asyncio.gather(*(contender.run(jobs.new(steps)) for _ in range(runs)))
        return runs / (time.monotonic() - started)

    await _rounds(entries, 1, lambda contender, _: batch(contender, 1))
    rates, cpu = await _rounds(entries, sizes.throughput_rounds, batch)
    measure = f"Runs a second, {runs} at a time"
    rate = {label: report.figure(measure, label, "", rates[label]) for label in entries}
    for label in entries:
        each = (spent / runs for spent in cpu[label])
        report.figure(f"Worker CPU a run, {runs} at a time", label, "ms", each)

    ours = rate["signoff"]
    result, met = f"{number(ours)}; {ours / rate[floor]:.2f} × {floor}", None
    if sizes.peers:
        best = max(_PEERS, key=rate.__getitem__)
        result, met = f"{result}; {ours / rate[best]:.2f} × {best}", ours >= 1.5 * rate[best]
    report.verdict(measure, "1.5 × the faster Temporal peer", result, met)


async def history(stage: Stage, sizes: Sizes, report: Report) -> None:
    steps = sizes.history_steps
    measure = f"History at {steps} steps with 2 kB results"

    async def kilobytes(contender: OnTemporal, job: str) -> float:
        await contender.run(job)
        size = sum(event.ByteSize() for event in await contender.history(job))
        return report.figure(measure, contender.name, "kB", [size / 1000])

    ours, job = await stage.signoff(), jobs.new(steps)
    before = _database_bytes(ours.store)
    size = await kilobytes(ours, job)
    stored = (_database_bytes(ours.store) - before) / 1000
    report.figure(measure, "signoff's store, beside its history", "kB", [stored])
    await kilobytes(
        await stage.on_temporal("floor", "floor"), jobs.new(await _activities(ours, job))
    )

    result, met = f"{number(size)} kB", None
    if sizes.peers:
        peers = {
            name: await kilobytes(await stage.on_temporal(name, module), jobs.new(steps))
            for name, module in _PEERS.items()
        }
        await kilobytes(await stage.on_temporal(*_LOCAL), jobs.new(steps))
        best = min(peers, key=peers.__getitem__)
        result, met = f"{result}; 1/{peers[best] / size:.1f} of {best}", size <= peers[best] / 20
    report.verdict(measure, "at most 1/20 of the smaller Temporal peer's", result, met)


async def _entries(stage: Stage, sizes: Sizes) -> tuple[Entries, str]:
    """Everyone, and the label of the floor that has as many activities as signoff."""
    ours, job = await stage.signoff(), jobs.new(_STEPS)
    await ours.run(job)
    count = await _activities(ours, job)
    floor = f"floor, {count} activities"
    entries: Entries = {"signoff": (ours, _STEPS)}
    if sizes.peers:
        for name, module in _PEERS.items():
            entries[name] = await stage.on_temporal(name, module), _STEPS
        entries["LangGraph"] = await stage.langgraph("LangGraph"), _STEPS
    entries[floor] = await stage.on_temporal("floor", "floor"), count
    return entries, floor


async def _rounds(
    entries: Entries, count: int, sample: Callable[[Contender, int], Awaitable[float]]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Each entry's samples, and its worker's milliseconds of CPU for each. Turns rotate."""
    samples, cpu = defaultdict(list), defaultdict(list)
    order = list(entries)
    for _ in range(count):
        for label in order:
            contender, steps = entries[label]
            before = contender.cpu_seconds()
            samples[label].append(await sample(contender, steps))
            await asyncio.sleep(0.1)  # So that one's tidying up doesn't slow the next.
            cpu[label].append(1000 * (contender.cpu_seconds() - before))
        order.append(order.pop(0))
    return samples, cpu


async def _activities(ours: Signoff, job: str) -> int:
    scheduled = EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
    return sum(event.event_type == scheduled for event in await ours.history(job))


def _database_bytes(path: Path) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with closing(sqlite3.connect(path)) as database:
        return int(database.execute(query).fetchone()[0])
