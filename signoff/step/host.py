"""What one worker hosts, and how a step finds its agent there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from signoff.define.agent import Agent, SubAgent, sub_agents_of, tools_of
from signoff.define.files import File
from signoff.define.tools import Tool, Toolset
from signoff.middleware import Middleware
from signoff.payloads import NO_WORKER
from signoff.step.activity import TryAgain
from signoff.store import Store
from signoff.store.db.tables import RunRow
from signoff.store.messages import files
from signoff.store.people.agents import HostedAgent
from signoff.temporal.services import Services


class NeedsWorker(TryAgain):
    """No worker that is running has a step's code. The run's status shows the reason."""

    code = NO_WORKER


@dataclass(frozen=True)
class Scope:
    """One agent at work in one run. `agent` is None if a deploy has removed that sub-agent."""

    root: Agent
    agent: Agent | None
    middleware: Sequence[Middleware]
    context: dict[str, Any]
    """The fields of its `RunContext`."""
    below_root: Sequence[Agent] = ()
    """The sub-agents on its path, from the top down."""

    async def tools(self) -> dict[str, Tool]:
        return await tools_of(self.agent) if self.agent else {}


@dataclass
class Host:
    agents: dict[str, Agent]
    deps: Any
    middleware: Sequence[Middleware]
    services: Services = field(init=False)
    """Set when the worker starts."""
    described: dict[str, HostedAgent] = field(default_factory=dict)
    """Its agents, as it has told the other workers of them."""
    queue: str = ""
    """The task queue that only this worker polls. Set when it starts."""
    slots: int = 100
    """The model and tool calls that it runs at once. This is the SDK's default."""

    @property
    def store(self) -> Store:
        return self.services.store

    def scope(self, run: RunRow, path: Sequence[str]) -> Scope:
        """As this worker has it. Ask `routing.require` first, since another may have more."""
        if (root := self.agents.get(path[0])) is None:
            # A run that has come this far outlives a worker that was started with the wrong agents.
            raise NeedsWorker(self.not_hosted(path[0]))
        agent: Agent | None = root
        values, below = run.given_values, []
        for name in path[1:]:
            handles = sub_agents_of(agent) if agent else []
            handle = next((each for each in handles if each.name == name), None)
            agent = handle.agent if handle else None
            values = handed(values, handle) if handle else {}
            below += [agent] if agent else []
        context: dict[str, Any] = {
            "run": run.id,
            "path": tuple(path),
            "session": run.session,
            "user": run.user,
        }
        context["tenant"] = run.tenant or None
        context["files"] = AttachedFiles(self.store, run.conversation)
        middleware = [*self.middleware, *(agent.middleware if agent else ())]
        context |= {"values": values, "deps": self.deps}
        return Scope(root, agent, middleware, context, below)

    def not_hosted(self, name: str) -> str:
        """A customer can read this, so it names no other agent."""
        return (
            f"There is no agent {name!r} on any worker of this task queue. Check the name with "
            "`signoff agents`, or start one with: signoff worker MODULE:AGENT"
        )


def handed(values: dict[str, Any], to: SubAgent) -> dict[str, Any]:
    return values if to.values is None else {k: v for k, v in values.items() if k in to.values}


def with_sub_agents(agents: Sequence[Agent]) -> Iterator[Agent]:
    for agent in agents:
        yield agent
        yield from with_sub_agents([handle.agent for handle in sub_agents_of(agent)])


def toolsets(agents: Sequence[Agent]) -> list[Toolset]:
    entries = (entry for agent in with_sub_agents(agents) for entry in agent.tools)
    return list({id(entry): entry for entry in entries if isinstance(entry, Toolset)}.values())


class AttachedFiles(Sequence[File]):
    def __init__(self, store: Store, conversation: str) -> None:
        self._store = store
        self._conversation = conversation

    def __getitem__(self, index: Any) -> Any:
        return self._files[index]

    def __len__(self) -> int:
        return len(self._files)

    @cached_property
    def _files(self) -> list[File]:
        return self._store.read_blocking(files.attached_in, self._conversation)
