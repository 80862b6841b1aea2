"""What Temporal Cloud would bill for a run, by the rules at https://docs.temporal.io/cloud/actions."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from temporalio.api.history.v1 import HistoryEvent

from benchmarks import job as jobs
from benchmarks.compared import ON_TEMPORAL, best
from benchmarks.report import Report
from benchmarks.sizes import Sizes
from benchmarks.stage import OnTemporal, Stage

# A history shows only some of these, or none.
_REQUESTS = {
    "StartWorkflowExecution": "starts",
    "RecordActivityTaskHeartbeat": "heartbeats",
    "RecordActivityTaskHeartbeatById": "heartbeats",
    "QueryWorkflow": "queries",
    "UpdateWorkflowExecution": "updates",
}


async def actions(stage: Stage, sizes: Sizes, report: Report) -> None:
    everyone = await stage.contenders(sizes.among(*ON_TEMPORAL))
    measure = f"Temporal Cloud's actions for {sizes.billed_steps} steps with a model that takes 3 s"

    async def bill(contender: OnTemporal) -> Counter[str]:
        before = await contender.requests()
        await contender.run(job := jobs.new(sizes.billed_steps, "paced"))
        counted = in_history(await contender.history(job))
        for operation, count in (await contender.requests() - before).items():
            if operation in _REQUESTS:
                counted[_REQUESTS[operation]] += count
        if not counted["starts"]:
            raise RuntimeError(f"The metrics of {contender.name}'s server miss the run's start.")
        return counted

    bills = await asyncio.gather(*map(bill, everyone))
    totals = {}
    for contender, counted in zip(everyone, bills, strict=True):
        parts = ", ".join(f"{kind} {count}" for kind, count in sorted(counted.items()))
        totals[contender.name] = report.figure(
            measure, contender.name, "", [counted.total()], note=parts
        )
    if peer := best(totals, min):
        ours, theirs = totals["signoff"], totals[peer]
        target = "no more than the cheaper Temporal peer's"
        report.verdict(measure, target, f"{ours} against {theirs}", ours <= theirs)


def in_history(events: Sequence[HistoryEvent]) -> Counter[str]:
    """The actions that a workflow's events stand for, apart from its first start."""
    counted, tasks_with_markers, previous = Counter[str](), set(), None
    for event in events:
        kind = event.WhichOneof("attributes")
        details = getattr(event, kind)
        match kind := kind.removesuffix("_event_attributes"):
            case "workflow_execution_started":
                execution = event.event_time.ToNanoseconds()
            case "workflow_execution_continued_as_new":
                counted["continues"] += 1
            case "start_child_workflow_execution_initiated":
                counted["children"] += 2
            case "activity_task_started":
                counted["activities"] += details.attempt
            case "marker_recorded":
                tasks_with_markers.add((execution, details.workflow_task_completed_event_id))
                counted["batches of markers"] = len(tasks_with_markers)
            case "workflow_task_scheduled" if previous == "workflow_task_completed":
                counted["workflow task heartbeats"] += 1
            case "timer_started":
                counted["timers"] += 1
            case "workflow_execution_signaled":
                counted["signals"] += 1
            case "upsert_workflow_search_attributes":
                if set(details.search_attributes.indexed_fields) != {"TemporalChangeVersion"}:
                    counted["upserts"] += 1
        previous = kind
    return counted
