"""Paced runs, started at a given rate, and the load at which they begin to be late."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import psutil

from benchmarks import job as jobs
from benchmarks.stage import Contender, cpu_seconds

RUN_SECONDS = 2 * jobs.REPLY_SECONDS  # A tool call, and then the answer.

_LATE_SECONDS = RUN_SECONDS / 4
_GROWTH_A_SECOND = 1.13
_FEWEST_TO_JUDGE = 7

Parts = Mapping[str, Sequence[psutil.Process]]
"""Processes, by the name under which their CPU is added up."""


@dataclass(frozen=True)
class Usage:
    """The clock, and the seconds of CPU so far of some parts and of the machine's average core."""

    at: float
    parts: dict[str, float]
    machine: float

    @classmethod
    def of(cls, parts: Parts) -> Self:
        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        spent = {name: sum(map(cpu_seconds, each)) for name, each in parts.items()}
        return cls(time.monotonic(), spent, busy / psutil.cpu_count())

    def since(self, before: Self) -> str:
        seconds = self.at - before.at
        cores = [f"{n} {(s - before.parts[n]) / seconds:.2f}" for n, s in self.parts.items()]
        machine = (self.machine - before.machine) / seconds
        return f"machine {machine:.0%} busy; in cores: {', '.join(cores)}"


@dataclass(frozen=True)
class Sample:
    """One run. `load` is how many were in flight as it began, itself included."""

    began: float
    ended: float
    load: int

    @property
    def seconds(self) -> float:
        return self.ended - self.began


@dataclass(frozen=True)
class Held:
    """If not `exact`, the ramp met its ceiling first, and more than `runs` might be held."""

    runs: int
    exact: bool
    note: str = ""
    cpu_ms: float = 0


async def ramp(contender: Contender, first: int, most: int, others: Parts) -> Held:
    """Start runs ever faster, until they are late or `most` are in flight."""
    parts = {"worker": [contender.worker], **others}
    samples: list[Sample] = []
    usages, flying = [Usage.of(parts)], 0

    async def one() -> None:
        nonlocal flying
        load = flying = flying + 1
        began = time.monotonic()
        await contender.run(jobs.new(1, "paced"))
        samples.append(Sample(began, time.monotonic(), load))
        flying -= 1

    began = due = time.monotonic()
    async with asyncio.TaskGroup() as runs:
        while not (exact := is_overrun(samples)) and flying < most:
            runs.create_task(one())
            due += RUN_SECONDS / (first * _GROWTH_A_SECOND ** (due - began))
            await asyncio.sleep(due - time.monotonic())
            if time.monotonic() > usages[-1].at + 0.25:
                usages.append(Usage.of(parts))
        # Later runs meet a load that no longer grows, so it proves less if they end on time.
        latest = max((sample.began for sample in samples), default=began)
    usages.append(Usage.of(parts))
    cpu_ms = 1000 * (usages[-1].parts["worker"] - usages[0].parts["worker"]) / len(samples)
    tested = [sample for sample in samples if sample.began <= latest]
    edge = last_on_time(tested or samples[:1])
    if not exact:
        return Held(edge.load, False, "or more: the ramp met its ceiling", cpu_ms)
    start = [usage for usage in usages if usage.at <= edge.began][-1]
    end = next(usage for usage in usages if usage.at >= edge.ended)
    return Held(edge.load, True, end.since(start), cpu_ms)


async def steady(contender: Contender, load: int, seconds: float) -> list[str]:
    """Start runs at the rate that keeps `load` in flight. Gives their ids once all have ended."""
    started = [jobs.new(1, "paced") for _ in range(round(load * seconds / RUN_SECONDS))]
    due = time.monotonic()
    async with asyncio.TaskGroup() as runs:
        for job in started:
            runs.create_task(contender.run(job))
            due += RUN_SECONDS / load
            await asyncio.sleep(due - time.monotonic())
    return started


def is_overrun(samples: Sequence[Sample]) -> bool:
    """Whether most runs that ended in the last second were late. Samples are in order of ending."""
    if len(samples) < _FEWEST_TO_JUDGE:
        return False
    since = min(samples[-1].ended - 1, samples[-_FEWEST_TO_JUDGE].ended)
    limit = _limit(samples)
    late = [sample.seconds > limit for sample in samples if sample.ended >= since]
    return 2 * sum(late) > len(late)


def last_on_time(samples: Sequence[Sample]) -> Sample:
    """The run whose start best divides those on time from the late ones. Stray ones don't count."""
    limit, ordered = _limit(samples), sorted(samples, key=lambda sample: sample.began)
    lead = list(accumulate(1 if sample.seconds <= limit else -1 for sample in ordered))
    return ordered[lead.index(max(lead))]


def _limit(samples: Sequence[Sample]) -> float:
    return min(sample.seconds for sample in samples) + _LATE_SECONDS
