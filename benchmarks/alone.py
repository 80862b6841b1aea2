"""The measures of signoff alone."""

import asyncio
import json
import random
import subprocess
import time
from contextlib import aclosing
from itertools import pairwise
from typing import Any

import httpx2

from benchmarks import job as jobs
from benchmarks.report import Report, number, p95
from benchmarks.sizes import Sizes
from benchmarks.stage import SIGNOFF, Contender, Signoff, Stage
from signoff import Run
from signoff.events import RequestOpened

_EARLY_STEP = 10
_NEIGHBOURS = 5
_TOKENS = 100
_JOINS_AFTER_SECONDS = (1, 2)  # The tokens come from about 0.5 s to 2.5 s.
_JOINS_APART_SECONDS = 0.5
_PAGE = 100
_IDLE_PERCENT = 2
_PARKED_AT_A_TIME = 40
# While the step is local, once it has been handed over, and just after its first heartbeat.
_KILL_AFTER_SECONDS = (0, 0.5, 4.3)


async def steps(stage: Stage, sizes: Sizes, report: Report) -> None:
    ours, late = await stage.signoff(), sizes.late_step

    async def growth(contender: Contender, runs: int, requests: str) -> float:
        await contender.run(jobs.new(20))
        timed = [await step_times(stage, contender, late + _NEIGHBOURS) for _ in range(runs)]
        medians = []
        for step in (_EARLY_STEP, late):
            near = slice(step - 1 - _NEIGHBOURS, step + _NEIGHBOURS)
            samples = [ms for run in timed for ms, _ in run[near]]
            of = f"step {step}, request of {number(timed[0][step - 1][1] / 1000)} kB"
            medians.append(report.figure(f"Time a step, {requests}", of, "ms", samples))
        return medians[1] / medians[0]

    windowed = await growth(ours.hosting("windowed"), sizes.window_runs, "constant request")
    raw = await growth(ours, 1, "whole transcript sent")
    report.verdict(
        f"Time a step at step {late}, against step {_EARLY_STEP}, leaving aside the request's size",
        "at most 1.2 ×",
        f"{windowed:.2f} ×; {raw:.2f} × with the whole transcript sent",
        windowed <= 1.2,
    )


async def live(stage: Stage, sizes: Sizes, report: Report) -> None:
    ours = await stage.signoff()

    async def approval() -> float:
        opened = await _first(await _start_gated(ours))
        await asyncio.sleep(0.2)  # The workflow comes to rest, as it would before a person acts.
        return await _approve(ours, opened)

    await approval()
    approvals = [await approval() for _ in range(sizes.approvals)]
    http = await stage.gateway(ours)
    await _read_tokens(http)
    streams = [await _read_tokens(http) for _ in range(sizes.streams)]
    tokens = [1000 * (got - sent) for _, times in streams for sent, got in times]
    joins = await asyncio.gather(
        *(_catching_up(http, n * _JOINS_APART_SECONDS) for n in range(sizes.late_readers))
    )
    report.figure("Delay", "from the model's token to an SSE reader", "ms", tokens)
    report.figure("Delay", "from joining in mid-reply to having the text so far", "ms", joins)
    report.figure("Delay", "from an approval to the tool's start", "ms", approvals)
    report.verdict(
        "From the model's token to an SSE reader, and from an approval to the tool's start",
        "p95 under 100 ms each",
        f"{number(p95(tokens))} ms and {number(p95(approvals))} ms",
        max(p95(tokens), p95(approvals)) < 100,
    )


async def parked(stage: Stage, sizes: Sizes, report: Report) -> None:
    ours, measure = await stage.signoff(), f"{sizes.parked:,} parked runs"

    def megabytes(when: str) -> float:
        resident = ours.worker.memory_info().rss / 1e6
        return report.figure(measure, f"worker memory {when}", "MB", [resident])

    megabytes("before")
    started = time.monotonic()
    earlier: list[Run] = []
    for done in range(0, sizes.parked, _PARKED_AT_A_TIME):
        count = min(_PARKED_AT_A_TIME, sizes.parked - done)
        batch = await asyncio.gather(*(_start_gated(ours) for _ in range(count)))
        for run in earlier[-1:]:  # So that the worker is never far behind.
            await _first(run)
        earlier = batch
        if done < sizes.parked / 2 <= done + count:
            megabytes("half way")
    await asyncio.gather(*map(_first, earlier))
    report.figure(measure, "time to park them", "s", [time.monotonic() - started])

    await asyncio.sleep(sizes.idle_seconds)  # The last workflows come to rest.
    before = ours.cpu_seconds()
    await asyncio.sleep(sizes.idle_seconds)
    busy = 100 * (ours.cpu_seconds() - before) / sizes.idle_seconds
    report.figure(measure, "worker CPU", "% of a core", [busy])
    memory = megabytes("at the end")

    if len(requests := await ours.client.pending()) != sizes.parked:
        raise RuntimeError(f"{len(requests)} of {sizes.parked} runs are parked.")
    pages = [await _first_page(ours) for _ in range(6)][1:]
    lines = [await asyncio.to_thread(_first_line, ours) for _ in range(10)][1:]
    report.figure(measure, "first page of `client.pending`", "ms", pages)
    line = report.figure(measure, "first line of `signoff pending`", "ms", lines)
    woken = [await _approve(ours, opened) for opened in requests[:5]]
    report.figure(measure, "from an approval to the tool's start, oldest runs", "ms", woken)
    report.verdict(
        measure,
        f"worker under 300 MB, and under {_IDLE_PERCENT}% of a core",
        f"{number(memory)} MB and {busy:.1f}%",
        memory < 300 and busy < _IDLE_PERCENT,
    )
    first_line = "First line of `signoff pending` from a new process"
    report.verdict(first_line, "within 0.5 s", f"{number(line)} ms", line <= 500)


async def step_times(
    stage: Stage, contender: Contender, count: int, kind: str = "tools"
) -> list[tuple[float, int]]:
    """For each step of a new run, the milliseconds from its request to the next, and its bytes."""
    await contender.run(job := jobs.new(count, kind))
    arrivals = await stage.arrivals(job)
    if len(arrivals) != count + 1:
        raise RuntimeError(f"{job} called the model {len(arrivals)} times.")
    return [(1000 * (end - start), size) for (start, size), (end, _) in pairwise(arrivals)]


async def _start_gated(ours: Signoff) -> Run:
    return await ours.client.start("gated", jobs.prompt(jobs.new(1)))


async def _first(run: Run, type: str = "request_opened") -> Any:
    async with aclosing(run.events()) as events:
        async for event in events:
            if event.type == type:
                return event
    raise RuntimeError(f"{run.id} ended without a {type} event.")


async def _approve(ours: Signoff, opened: RequestOpened) -> float:
    sent = time.monotonic()
    await ours.client.approve(opened.request, by="approver")
    return 1000 * (float(await ours.client.run(opened.run).result()) - sent)


async def _catching_up(http: httpx2.AsyncClient, start_after: float) -> float:
    """Until a late reader has each token that was sent before it came, and at least the first."""
    await asyncio.sleep(start_after)
    joined, times = await _read_tokens(http, random.uniform(*_JOINS_AFTER_SECONDS))
    return 1000 * (max((got for sent, got in times if sent < joined), default=times[0][1]) - joined)


async def _read_tokens(
    http: httpx2.AsyncClient, join_after: float = 0
) -> tuple[float, list[tuple[float, float]]]:
    """When a reader joined a new run, and when each token was sent and read."""
    given = {"agent": "plain", "input": jobs.prompt(jobs.new(_TOKENS, "tokens"))}
    run = (await http.post("/api/runs", json=given)).raise_for_status().json()["run"]
    await asyncio.sleep(join_after)
    joined, times, rest = time.monotonic(), [], ""
    async with http.stream("GET", f"/api/runs/{run}/events") as response:
        async for line in response.raise_for_status().aiter_lines():
            now = time.monotonic()
            event = json.loads(line.removeprefix("data:")) if line.startswith("data:") else {}
            if event.get("type") == "text_delta":
                *stamps, rest = (rest + event["text"]).split(" ")
                times += [(float(stamp), now) for stamp in stamps]
    if len(times) != _TOKENS:
        raise RuntimeError(f"The reader of {run} got {len(times)} of {_TOKENS} tokens.")
    return joined, times


async def _first_page(ours: Signoff) -> float:
    started = time.monotonic()
    if len(await ours.client.pending(limit=_PAGE)) != _PAGE:
        raise RuntimeError("The first page of pending requests is not full.")
    return 1000 * (time.monotonic() - started)


def _first_line(ours: Signoff) -> float:
    started = time.monotonic()
    command = [*SIGNOFF, "pending", "--json"]
    with subprocess.Popen(command, env=ours.env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        line = process.stdout.readline()
        ended = time.monotonic()
        process.kill()
    RequestOpened.model_validate_json(line)
    return 1000 * (ended - started)


async def takeover(stage: Stage, sizes: Sizes, report: Report) -> None:
    ours, seconds = await stage.signoff(), {}
    name, worker = "signoff", ours.worker
    for wait in _KILL_AFTER_SECONDS:
        prompt = jobs.prompt(jobs.new(1))
        run = await ours.client.start("stuck", prompt, values={"first": worker.pid})
        await _first(run, "tool_started")
        await asyncio.sleep(wait)
        stage.kill(name)
        killed = time.monotonic()
        worker = stage.worker(name := f"after-{wait}", ours.env)
        await run.result()
        seconds[f"killed {wait} s into the tool"] = [time.monotonic() - killed]
    measure = "From SIGKILL in mid-tool to the run's end on a new worker"
    longest = max(report.each(measure, "s", seconds).values())
    report.verdict(measure, "within 15 s", f"{number(longest)} s at most", longest < 15)
