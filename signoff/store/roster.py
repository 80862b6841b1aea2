"""The agents of a task queue, as `signoff agents` and the gateway list them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from signoff.store import agents
from signoff.store.agents import HostedTool, Version
from signoff.store.tables import WorkerRow
from signoff.store.transaction import Db


@dataclass(frozen=True)
class LiveWorker:
    """`identity` is `PID@HOST`, as Temporal's UI shows it. The gateway leaves it null.

    `clock_ahead` is the seconds by which its clock is ahead of the store's.
    """

    identity: str | None
    signoff_version: str
    started_at: datetime
    seen_at: datetime
    clock_ahead: float


@dataclass(frozen=True)
class AgentVersion:
    """One set of tools. A sub-agent's are listed as `SUB_AGENT/TOOL`."""

    version: str
    tools: list[str]
    workers: list[LiveWorker]


@dataclass(frozen=True)
class ListedAgent:
    """`live` says whether a worker hosts it now. The gateway shows `versions` only to auditors."""

    name: str
    description: str
    task_queue: str
    live: bool
    versions: list[AgentVersion] | None


def listed(db: Db, task_queue: str, *, identities: bool = False) -> list[ListedAgent]:
    found = []
    for name, versions in agents.on_queue(db, task_queue).items():
        shown = [_version(each, identities) for each in versions]
        live = [each for each in shown if each.workers]
        description = versions[0].agent.description
        found.append(ListedAgent(name, description, task_queue, bool(live), live or shown[:1]))
    return found


def _version(version: Version, identities: bool) -> AgentVersion:
    live = [_worker(each.worker, identities) for each in version.sightings if each.is_live]
    return AgentVersion(version.id, list(_names(version.agent.tools)), live)


def _worker(row: WorkerRow, identities: bool) -> LiveWorker:
    started_at, seen_at = (datetime.fromtimestamp(at, UTC) for at in (row.started_at, row.seen_at))
    identity, ahead = row.identity if identities else None, round(row.clock - row.seen_at, 1) + 0
    return LiveWorker(identity, row.version, started_at, seen_at, ahead)


def _names(tools: Sequence[HostedTool], above: str = "") -> Iterator[str]:
    for tool in tools:
        yield above + tool.name
        yield from _names(tool.tools, f"{above}{tool.name}/")
