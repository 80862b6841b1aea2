"""How many runs one worker holds when the model streams at a real pace, and what each costs."""

import asyncio
import statistics

from benchmarks import job as jobs
from benchmarks.compared import ON_TEMPORAL
from benchmarks.report import Report
from benchmarks.sizes import Sizes
from benchmarks.stage import Contender, Stage

HELD = "Runs held by one worker"
CPU = "Worker CPU for each of those runs"
STREAMING = ", streaming"
WHOLE = ", not streaming"

_MODEL_SECONDS = 2 * jobs.REPLY_SECONDS  # A tool call, and then the answer.
_LATE_SECONDS = _MODEL_SECONDS / 4
_FIRST_LOAD = {STREAMING: 4, WHOLE: 16}
_GROWTH_A_SECOND = 1.13
_NEIGHBOURS = 7


async def streaming(stage: Stage, sizes: Sizes, report: Report) -> None:
    peers = sizes.among(*ON_TEMPORAL, "langgraph")
    groups = {
        STREAMING: await stage.contenders(peers, "--stream"),
        WHOLE: await stage.rivals(peers),
    }
    # What a library sets up at its first stream is no part of a run's cost.
    everyone = [contender for group in groups.values() for contender in group]
    await asyncio.gather(*(contender.run(jobs.new(1, "paced")) for contender in everyone))
    for how, group in groups.items():
        first, most = _FIRST_LOAD[how], sizes.most_held
        ramps = {contender.name: await _ramp(contender, first, most) for contender in group}
        for name, (held, _) in ramps.items():
            note = "" if held else "it was never late, so it holds more"
            report.figure(HELD + how, name, "", [held or most], note=note)
        report.each(CPU + how, "ms", {name: [cpu] for name, (_, cpu) in ramps.items()})


async def _ramp(contender: Contender, first: int, most: int) -> tuple[int | None, float]:
    """Start runs ever faster. Gives those in flight when they began to be late, and CPU a run."""
    clock, flying, held = asyncio.get_running_loop().time, 0, None
    ended: list[tuple[float, int]] = []

    async def one() -> None:
        nonlocal flying, held
        beside = flying = flying + 1
        ended.append((await contender.run(jobs.new(1, "paced")), beside))
        flying -= 1
        seconds, loads = zip(*ended[-_NEIGHBOURS:], strict=True)
        late = statistics.median(seconds) > min(ended)[0] + _LATE_SECONDS
        if late and not held and len(ended) >= _NEIGHBOURS:
            held = statistics.median(loads)

    before = contender.cpu_seconds()
    began = due = clock()
    async with asyncio.TaskGroup() as runs:
        while not held and flying < most:
            runs.create_task(one())
            due += _MODEL_SECONDS / (first * _GROWTH_A_SECOND ** (due - began))
            await asyncio.sleep(due - clock())
    return held, 1000 * (contender.cpu_seconds() - before) / len(ended)
