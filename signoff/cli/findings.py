"""What `signoff doctor` makes of the workers and the clocks. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from signoff.cli.terminal import count
from signoff.store.people.workers import Sighting

_CLOCK_TOLERANCE_SECONDS = 5
_FIRST_POLL_SECONDS = 5


@dataclass(frozen=True)
class Finding:
    """`well` is None for what could not be checked."""

    well: bool | None
    words: str


@dataclass(frozen=True)
class Polling:
    """What Temporal has heard lately.

    Attributes:
        queues: The workers' own task queues that are polled.
        identities: Who polls the shared one.
    """

    namespace: str
    queues: Collection[str]
    identities: Collection[str]


def of_workers(
    task_queue: str,
    seen: Sequence[Sighting],
    open_runs: Mapping[str, int],
    polling: Polling | None,
) -> list[Finding]:
    live = [each for each in seen if each.is_live]
    faults = [
        *_missing(task_queue, live, open_runs),
        *(_out_of_touch(task_queue, seen, polling) if polling else ()),
    ]
    if faults:
        return [Finding(False, words) for words in faults]
    agents = _listed({name for each in live for name in each.worker.agents})
    versions = _listed({each.worker.version for each in live})
    return [Finding(True, f"{len(live)} running, on signoff {versions}, with {agents}.")]


def of_clocks(ahead: Mapping[str, float]) -> list[Finding]:
    """`ahead` has each clock's lead on any one clock. The others are held to the first."""
    (first, its_lead), *others = ahead.items()
    faults = [
        f"The clock of {name} is {timedelta(seconds=round(abs(lead - its_lead)))} "
        f"{'ahead of' if lead > its_lead else 'behind'} that of {first}, so times on events will "
        "mislead. Turn on NTP on whichever is wrong."
        for name, lead in others
        if abs(lead - its_lead) > _CLOCK_TOLERANCE_SECONDS
    ]
    agreement = f"All {len(ahead)} are within {_CLOCK_TOLERANCE_SECONDS} s of that of {first}."
    return [Finding(False, words) for words in faults] or [Finding(True, agreement)]


def _missing(
    task_queue: str, live: Sequence[Sighting], open_runs: Mapping[str, int]
) -> Iterator[str]:
    queues = {each.worker.task_queue for each in live}
    if task_queue not in queues:
        others = f" Or set SIGNOFF_TASK_QUEUE to one that has workers: {_listed(queues)}."
        yield (
            f"None is running on task queue {task_queue!r}. Start one with: signoff worker "
            f"MODULE:AGENT.{others if queues else ''}"
        )
    hosted = {name for each in live for name in each.worker.agents}
    for agent in sorted(open_runs.keys() - hosted):
        yield (
            f"None hosts agent {agent!r}, which has {count(open_runs[agent], 'open run')}. "
            "Start one that does, or find them with `signoff runs` and cancel them."
        )


def _out_of_touch(task_queue: str, seen: Sequence[Sighting], polling: Polling) -> Iterator[str]:
    for worker in (each.worker for each in seen if each.is_live):
        settled = worker.seen_at - worker.started_at > _FIRST_POLL_SECONDS
        if worker.namespace != polling.namespace:
            yield (
                f"{worker.identity} uses this store with another Temporal server or namespace. "
                "Give it and this command the same TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE."
            )
        elif settled and worker.queue not in polling.queues:
            yield f"{worker.identity} is running, but does not reach Temporal. See its log."
    if strangers := set(polling.identities) - {each.worker.identity for each in seen}:
        yield (
            f"Task queue {task_queue!r} is polled by {_listed(strangers)}, which this store has "
            "not heard from. Give all its workers the same SIGNOFF_DATABASE_URL, and stop any "
            "of signoff 0.1.0."
        )


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names))
