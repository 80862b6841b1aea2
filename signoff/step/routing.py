"""Getting a step to a worker that has its code. Temporal gives it to any on the task queue."""

import json
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from signoff.step.activity import Elsewhere
from signoff.step.host import Host, NeedsWorker
from signoff.store import Db
from signoff.store.calls.undos import reversal_name
from signoff.store.db.tables import CallRow
from signoff.store.people import agents
from signoff.store.people.agents import HostedAgent, HostedTool


@dataclass(frozen=True)
class Requirement:
    """What a step needs of the user's code: an agent, and perhaps the tool of one of its calls.

    Attributes:
        after_run: It needs the agent only for that hook.
    """

    path: Sequence[str]
    call: CallRow | None = None
    after_run: bool = False

    @property
    def parts(self) -> list[str]:
        """In words. Each is of use only with those before it."""
        parts = [f"agent {self.path[0]!r}", *(f"sub-agent {name!r}" for name in self.path[1:])]
        if self.call and self.call.offered:
            tool = self.call.tool.removeprefix("undo_") if self.call.undoes else self.call.tool
            parts += [f"tool {tool!r}", *(["undo="] if self.call.undoes else [])]
        return parts

    def fit(self, agent: HostedAgent | None) -> tuple[int, bool]:
        """How many of the `parts` this version has, and whether the call's arguments suit it."""
        if agent is None or (self.after_run and not agent.after_run):
            return 0, False
        tools = agent.tools
        for depth, name in enumerate(self.path[1:], 1):
            below = [tool.tools for tool in tools if tool.sub_agent and tool.name == name]
            if not below:
                return depth, False
            [tools] = below
        depth, call = len(self.path), self.call
        if not (call and call.offered):
            return depth, True
        if (tool := next((each for each in tools if _is_for(each, call)), None)) is None:
            return depth, False
        if call.undoes:
            return depth + 1 + bool(tool.undoable), True
        return depth + 1, _takes(tool.schema, call.source)


async def require(host: Host, need: Requirement) -> None:
    """Return if no other worker is better placed for this step. If it has all, that takes no I/O.

    Raises:
        Elsewhere: Another worker has more of it.
        NeedsWorker: One had, in the last ten minutes.
    """
    if not _has_all(host, need):
        await host.store.read(require_in, host, need)


def require_in(db: Db, host: Host, need: Requirement) -> None:
    """`require`, for a step that is in a transaction already."""
    if _has_all(host, need):
        return
    services = host.services
    others = [
        (need.fit(version.agent), each)
        for version in agents.versions(db, services.task_queue, need.path[0])
        for each in version.sightings
        if each.worker.namespace == services.namespace_id
    ]
    # Every worker ranks them alike, and a step only moves up, so it cannot go round in circles.
    own = need.fit(host.described.get(need.path[0]))
    best = max([own, *(fit for fit, each in others if each.is_live)])
    # Arguments that suit only a version that has gone are not waited for.
    if (lately := max((parts for (parts, _), _ in others), default=0)) > best[0]:
        raise NeedsWorker(
            f"This run needs a worker with {' of '.join(reversed(need.parts[:lately]))}, and none "
            "is running. It waits until ten minutes after the last was seen. See: signoff agents"
        )
    if best > own:
        queues = [each.worker.queue for fit, each in others if each.is_live and fit == best]
        raise Elsewhere(random.choice(queues))


def _has_all(host: Host, need: Requirement) -> bool:
    return need.fit(host.described.get(need.path[0])) == (len(need.parts), True)


def _is_for(tool: HostedTool, call: CallRow) -> bool:
    names = filter(None, (tool.name, tool.former_name))
    return call.tool in (map(reversal_name, names) if call.undoes else names)


def _takes(schema: dict[str, Any], arguments: str) -> bool:
    """By their names alone. Those that no version could take are for the gate to refuse."""
    with suppress(ValueError, TypeError, RecursionError):
        names = set(json.loads(arguments))
        known = schema.get("additionalProperties") or names <= set(schema.get("properties", names))
        return bool(known) and names >= set(schema.get("required", ()))
    return True
