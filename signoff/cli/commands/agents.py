"""`agents`."""

from pydantic_core import to_jsonable_python

from signoff.cli.stored import in_the_store
from signoff.cli.terminal import emit, say, table
from signoff.store import Db
from signoff.store.people import agents
from signoff.store.people.agents import AgentVersion, ListedAgent


def show(json: bool) -> None:
    found = in_the_store(_on_all_queues)
    if json:
        for agent in found:
            emit(to_jsonable_python(agent))
    elif found:
        table([_columns(agent, version) for agent in found for version in agent.versions or ()])
    else:
        say("No worker has hosted an agent yet. Start one with: signoff worker MODULE:AGENT")


def _on_all_queues(db: Db) -> list[ListedAgent]:
    queues = agents.task_queues(db)
    return [agent for queue in queues for agent in agents.listed(db, queue, identities=True)]


def _columns(agent: ListedAgent, version: AgentVersion) -> dict[str, str | None]:
    return {
        "AGENT": agent.name,
        "QUEUE": agent.task_queue,
        "VERSION": version.version,
        "WORKERS": ", ".join(str(worker.identity) for worker in version.workers) or "none running",
        "TOOLS": ", ".join(version.tools),
    }
