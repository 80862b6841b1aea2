"""How soon a decision, a cancel or a message takes effect while a step of its run takes 30 s."""

import asyncio
import random
import time
from contextlib import aclosing

from benchmarks import job as jobs
from benchmarks.report import Report, number, p95
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage
from signoff import Client

_MEASURE = "A decision, a cancel or a message takes effect beside a 30 s step"
_SECONDS_APART = 0.3
_LATEST_SECONDS = 1.5

# The agent, the kind of job, and the event at which the slow step is under way.
_BESIDE_A_REQUEST = ("slow", "pair", "request_opened")
_IN_A_TOOL = ("slow", "tools", "tool_started")
_IN_A_MODEL = ("plain", "stalling", "tool_finished")
_CASES = {
    "an approval beside a tool, to its call's start": ("approve", *_BESIDE_A_REQUEST),
    "a cancel during a tool, to the run's end": ("cancel", *_IN_A_TOOL),
    "a cancel during a model call, to the run's end": ("cancel", *_IN_A_MODEL),
    "a message during a tool, to its event": ("send", *_IN_A_TOOL),
    "a message during a model call, to its event": ("send", *_IN_A_MODEL),
}


async def beside(stage: Stage, sizes: Sizes, report: Report) -> None:
    ours, samples = await stage.signoff(), {name: [] for name in _CASES}
    async with asyncio.TaskGroup() as tasks:
        for _ in range(sizes.interruptions):
            for name, case in _CASES.items():
                samples[name].append(tasks.create_task(_interrupt(ours.client, *case)))
                await asyncio.sleep(_SECONDS_APART)
    delays = {name: [task.result() for task in each] for name, each in samples.items()}
    report.each(_MEASURE, "ms", delays)
    worst = max(map(p95, delays.values()))
    report.verdict(_MEASURE, "p95 under 1 s", f"{number(worst)} ms in the worst case", worst < 1000)


async def _interrupt(client: Client, action: str, agent: str, kind: str, under_way: str) -> float:
    run = await client.start(agent, jobs.prompt(jobs.new(1, kind)))
    async with aclosing(run.events()) as events:

        async def next_event(**wanted: str):
            async for event in events:
                if all(getattr(event, name, None) == value for name, value in wanted.items()):
                    return event
            raise RuntimeError(f"{run.id} ended without an event with {wanted}.")

        last = await next_event(type=under_way)
        await asyncio.sleep(random.uniform(0, _LATEST_SECONDS))
        match action:
            case "approve":
                act = client.approve(last.request, by="approver")
                effect = next_event(type="tool_started", tool="pay")
            case "cancel":
                act, effect = run.cancel(), next_event(type="run_finished", status="cancelled")
            case "send":
                act, effect = run.send("Is it done yet?"), next_event(type="user_message")
        began, acting = time.monotonic(), asyncio.create_task(act)
        await effect
        seconds = time.monotonic() - began
        await acting
    await run.cancel()
    return 1000 * seconds
