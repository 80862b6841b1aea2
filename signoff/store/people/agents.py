"""What workers say that they host, for the processes that cannot import an agent's code."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sql
from pydantic import TypeAdapter

from signoff.core.state import reversal_name
from signoff.define.sensitive import Sensitive
from signoff.store.db.tables import AgentRow, WorkerRow
from signoff.store.db.transaction import Db
from signoff.store.people import workers
from signoff.store.people.workers import Sighting
from signoff.text import to_json


@dataclass(frozen=True)
class HostedTool:
    """A new field needs a default.

    Attributes:
        undoable: Its own name if it has an `undo=`. For a sub-agent, those of its tools that do.
        tools: A sub-agent's.
    """

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool
    idempotent: bool
    sub_agent: bool
    undoable: Sequence[str] = ()
    former_name: str | None = None
    tools: Sequence["HostedTool"] = ()
    aliases: dict[str, str] = field(default_factory=dict)
    sensitive: Sensitive | None = None


@dataclass(frozen=True)
class HostedAgent:
    """`after_run` says whether any middleware has that hook. For `is_sample`, see `Agent`."""

    name: str
    description: str
    tools: Sequence[HostedTool]
    after_run: bool = False
    is_sample: bool = False
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def version(self) -> str:
        return hashlib.sha256(to_json(asdict(self)).encode()).hexdigest()[:8]

    @cached_property
    def sensitive(self) -> list[tuple[str, Sensitive]]:
        """Under each name that a call can have, its sub-agents' included."""
        return list(_sensitive(self.tools))


def _sensitive(tools: Sequence[HostedTool]) -> Iterator[tuple[str, Sensitive]]:
    for tool in tools:
        yield from (below := list(_sensitive(tool.tools)))
        if below:  # Its task has their values before any call does.
            yield tool.name, Sensitive()
        for name in {tool.name, tool.former_name or tool.name}:
            if tool.sensitive:
                yield name, tool.sensitive
                yield reversal_name(name), Sensitive(tool.sensitive.places)


_STORED = TypeAdapter(HostedAgent)

_sensitive_in: dict[tuple[str, str], list[tuple[str, Sensitive]]] = {}  # By name and version.
_OF_A_NAME = (
    sql.select(AgentRow.task_queue, AgentRow.version, AgentRow.started_at)
    .where(AgentRow.name == sql.bindparam("name"))
    .order_by(AgentRow.started_at)
)


@dataclass(frozen=True)
class Version:
    """One form of an agent, and the workers that have hosted it in the last ten minutes."""

    id: str
    agent: HostedAgent
    sightings: list[Sighting]

    @property
    def live(self) -> list[WorkerRow]:
        return [each.worker for each in self.sightings if each.is_live]


def record(db: Db, worker: WorkerRow, agents: Mapping[str, HostedAgent]) -> None:
    """Note a worker that is starting."""
    worker.started_at = workers.now(db)
    # In one order, or two workers that start at once could deadlock.
    for name, agent in sorted(agents.items()):
        row = AgentRow(
            task_queue=worker.task_queue,
            name=name,
            version=worker.agents[name],
            agent=asdict(agent),
            started_at=worker.started_at,
        )
        if not db.insert_first(row):
            where = {column: getattr(row, column.name) for column in AgentRow.table.primary_key}
            db.update(AgentRow, where, {AgentRow.started_at: row.started_at})
    workers.refresh(db, worker)


def versions(db: Db, task_queue: str, name: str) -> list[Version]:
    """Those that were hosted lately, or else the last that was. The last to start is first."""
    hosts: dict[str, list[Sighting]] = {}
    for each in workers.seen(db, task_queue):
        if version := each.worker.agents.get(name):
            hosts.setdefault(version, []).append(each)
    query = AgentRow.table.select().filter_by(task_queue=task_queue, name=name)
    query = query.where(AgentRow.version.in_(hosts)) if hosts else query.limit(1)
    return [
        Version(row.version, _STORED.validate_python(row.agent), hosts.get(row.version, []))
        for row in db.rows(AgentRow, query.order_by(AgentRow.started_at.desc()))
    ]


def current(db: Db, task_queue: str, name: str) -> list[Version]:
    """The `versions` that a worker hosts now, or else the last."""
    found = versions(db, task_queue, name)
    return [each for each in found if each.live] or found[:1]


def sensitive_tools(db: Db, name: str, since: float) -> dict[str, Sensitive] | None:
    """Of each version that has been hosted since then. None if no worker has described any."""
    rows = db.execute(_OF_A_NAME, {"name": name}).all()
    for version in (version for _, version, _ in rows if (name, version) not in _sensitive_in):
        stored = sql.select(AgentRow.agent).filter_by(name=name, version=version)
        agent = _STORED.validate_python(db.execute(stored.limit(1)).scalar_one())
        _sensitive_in[name, version] = agent.sensitive
    if not (marked := [row for row in rows if _sensitive_in[name, row.version]]):
        return {} if rows else None
    then = {queue: version for queue, version, at in rows if at < since}
    hosted = {*then.values(), *(each.worker.agents.get(name) for each in workers.seen(db, None))}
    found: dict[str, Sensitive] = {}
    for _, version, at in marked:
        for tool, new in _sensitive_in[name, version] if at >= since or version in hosted else ():
            found[tool] = new.together_with(found[tool]) if tool in found else new
    return found


def names_of_reads(db: Db, agent: str) -> set[str]:
    """Its tools that are read-only on every worker."""
    hosted = (each.agent for _, current in everywhere(db) for each in current)
    tools = [tool for each in hosted if each.name == agent for tool in each.tools]
    return {t.name for t in tools if t.read_only} - {t.name for t in tools if not t.read_only}


def everywhere(db: Db, task_queue: str | None = None) -> Iterator[tuple[str, list[Version]]]:
    """Each agent's task queue and its `current` versions."""
    query = sql.select(AgentRow.task_queue, AgentRow.name).distinct()
    query = query if task_queue is None else query.where(AgentRow.task_queue == task_queue)
    return ((queue, current(db, queue, name)) for queue, name in sorted(db.execute(query)))


def samples(db: Db, task_queue: str) -> Iterator[str]:
    """The names under which a run can reach nothing but a bundled sample."""
    for name in names_on(db, task_queue):
        if all(each.agent.is_sample for each in current(db, task_queue, name)):
            yield name


def find(db: Db, task_queue: str, name: str) -> HostedAgent | None:
    """With the tools of all its `versions`. None if no worker has ever hosted it on this queue."""
    found = [version.agent for version in versions(db, task_queue, name)]
    tools: dict[str, HostedTool] = {}
    for tool in (tool for agent in found for tool in agent.tools):
        tools.setdefault(tool.name, tool)
    return replace(found[0], tools=list(tools.values())) if found else None


def names_on(db: Db, task_queue: str) -> list[str]:
    query = sql.select(AgentRow.name).where(AgentRow.task_queue == task_queue).distinct()
    return sorted(db.execute(query).scalars())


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


def listed(db: Db, task_queue: str | None, *, identities: bool = False) -> list[ListedAgent]:
    """Those of one task queue, or of all."""
    found = []
    for queue, now in everywhere(db, task_queue):
        agent, shown = now[0].agent, [_version(each, identities) for each in now]
        found.append(ListedAgent(agent.name, agent.description, queue, bool(now[0].live), shown))
    return found


def _version(version: Version, identities: bool) -> AgentVersion:
    live = [_worker(row, identities) for row in version.live]
    return AgentVersion(version.id, list(_names(version.agent.tools)), live)


def _worker(row: WorkerRow, identities: bool) -> LiveWorker:
    started_at, seen_at = (datetime.fromtimestamp(at, UTC) for at in (row.started_at, row.seen_at))
    identity, ahead = row.identity if identities else None, round(row.clock - row.seen_at, 1) + 0
    return LiveWorker(identity, row.version, started_at, seen_at, ahead)


def _names(tools: Sequence[HostedTool], above: str = "") -> Iterator[str]:
    for tool in tools:
        yield above + tool.name
        yield from _names(tool.tools, f"{above}{tool.name}/")
