"""How many runs one worker holds when the model streams at a real pace, and what each costs."""

import asyncio
from dataclasses import replace
from functools import partial

import psutil

from benchmarks import job as jobs
from benchmarks.compared import ON_TEMPORAL, best, on_temporal
from benchmarks.load import Held, ramp
from benchmarks.report import Report
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage
from signoff import Run

HELD = "Runs held by one worker"
CPU = "Worker CPU for each of those runs"
UNWATCHED = ", with nobody watching"
STREAMED = ", streamed"

_FIRST_LOAD = {UNWATCHED: 16, STREAMED: 4}


async def streaming(stage: Stage, sizes: Sizes, report: Report) -> None:
    peers, ours = sizes.among(*ON_TEMPORAL, "langgraph"), await stage.signoff()
    watched = replace(ours, ask=partial(ours.ask, outcome=read_to_the_end))
    groups = {
        UNWATCHED: [ours, *await stage.rivals(peers)],
        STREAMED: [watched, *await stage.rivals(peers, "--stream")],
    }
    # What a library sets up at its first stream is no part of a run's cost.
    everyone = [contender for group in groups.values() for contender in group]
    await asyncio.gather(*(contender.run(jobs.new(1, "paced")) for contender in everyone))
    others = {"client": [psutil.Process()], "model": [stage.endpoint]}
    found: dict[str, dict[str, Held]] = {}
    for how, group in groups.items():
        first, most = _FIRST_LOAD[how], sizes.most_held
        found[how] = {each.name: await ramp(each, first, most, others) for each in group}
        for name, held in found[how].items():
            report.figure(HELD + how, name, "", [held.runs], note=held.note)
        report.each(CPU + how, "ms", {name: [held.cpu_ms] for name, held in found[how].items()})
    judge(found[UNWATCHED], found[STREAMED], report)


def judge(unwatched: dict[str, Held], streamed: dict[str, Held], report: Report) -> None:
    cpu = {name: held.cpu_ms for name, held in unwatched.items()}
    if peer := best(cpu, min):
        ratio, whose = cpu["signoff"] / cpu[peer], "the better Temporal peer's, not streaming"
        measure = "Worker CPU for a paced run that nobody watches"
        report.verdict(measure, f"at most 1 × {whose}", f"{ratio:.2f} ×", ratio <= 1)
        peers = [unwatched[name] for name in on_temporal(unwatched)]
        outcome = _against(unwatched["signoff"], peers, 1.25)
        report.verdict("Such runs held by one worker", f"at least 1.25 × {whose}", *outcome)
    if peers := [held for name, held in streamed.items() if name != "signoff"]:
        measure, target = "The same with a reader on every run", "the best streaming peer's"
        outcome = _against(streamed["signoff"], peers, 1.5)
        report.verdict(measure, f"at least 1.5 × {target}", *outcome)


def _against(ours: Held, peers: list[Held], least: float) -> tuple[str, bool | None]:
    """A figure that is only a lower bound can settle a verdict in only one direction."""
    ratio = ours.runs / max(peer.runs for peer in peers)
    theirs_exact = all(peer.exact for peer in peers)
    if not (theirs_exact if ratio >= least else ours.exact):
        return "unknown, since a ramp met its ceiling", None
    bound = "at least " if not ours.exact else "" if theirs_exact else "at most "
    return f"{bound}{ratio:.2f} ×", ratio >= least


async def read_to_the_end(run: Run) -> str:
    """A paced run's output. Raises unless the deltas spelt all that the model wrote."""
    read, draft = "", ""
    async for event in run.events():
        match event.type:
            case "text_delta":
                draft += event.text
            case "draft_discarded":
                draft = ""
            case "message":
                read, draft = read + draft, ""
    if read != "".join(jobs.TOKENS) * jobs.steps(run.id) + str(event.output):
        raise RuntimeError(f"The reader of {run.id} got {read!r}, and then {event}.")
    return event.output
