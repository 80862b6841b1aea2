"""Finding what a caller asks for. What they may not see looks like it isn't there."""

from collections.abc import Collection
from dataclasses import replace

from signoff.core import decisions, policy
from signoff.define.inputs import is_name
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db
from signoff.store.calls import call_ends, requests
from signoff.store.db.tables import RequestRow, RunRow, SessionRow
from signoff.store.people import agents, tokens
from signoff.store.people.access import Action, Everything, may
from signoff.store.runs import runs, sessions
from signoff.text import preview
from signoff.web.auth import warn


def authenticate(db: Db, token: str) -> Person:
    if (row := tokens.find(db, token)) is None:
        warn(f"A token was refused. {tokens.why_not(db, token)}")
        raise SignoffError(
            "unauthorized", "This token is unknown or revoked. Make one with: signoff token NAME"
        )
    return Person(
        row.name,
        tenant=row.tenant or None,
        approver=row.approver,
        auditor=row.auditor,
        service=row.service,
    )


def listed_agents(
    db: Db, caller: Person, task_queue: str, served: Collection[str]
) -> list[agents.ListedAgent]:
    """A hook may hide a tool from a user, so the tools are only for those who may read all."""
    found = [agent for agent in agents.listed(db, task_queue) if agent.name in served]
    if may(db, caller, "read", Everything(caller.tenant or "")):
        return found
    return [replace(agent, versions=None) for agent in found]


def readable_run(db: Db, caller: Person, id: str) -> RunRow:
    row = runs.find(db, id) if is_name(id) else None
    if row and may(db, caller, "read", row):
        return row
    raise missing("run", id)


def own_run(db: Db, caller: Person, id: str) -> RunRow:
    if not may(db, caller, "steer", row := readable_run(db, caller, id)):
        raise SignoffError("not_allowed", f"Only the user of run {id} may stop or continue it.")
    return row


def undoable_run(db: Db, caller: Person, id: str) -> RunRow:
    if not may(db, caller, "undo", row := readable_run(db, caller, id)):
        raise SignoffError("not_allowed", f"Only an approver may undo what run {id} did.")
    return row


def check_call(db: Db, caller: Person, action: Action, key: str) -> None:
    run = call_ends.run_of(db, key)
    if run is None or run.tenant != (caller.tenant or ""):
        raise missing("call", key)
    if not may(db, caller, action, run):
        if not (caller.service or caller.approver or may(db, caller, "read", run)):
            raise missing("call", key)
        who = "a --service token" if action == "complete" else "one of its run's approvers"
        raise SignoffError("not_allowed", f"Only {who} may {action} call {key}.")


def readable_session(db: Db, caller: Person, name: str) -> SessionRow:
    row = sessions.find(db, caller.tenant or "", name) if is_name(name) else None
    if row and may(db, caller, "read", row):
        return row
    raise missing("session", name)


def last_agent(db: Db, caller: Person, session: str) -> str | None:
    """None if the session is new, or someone else's."""
    row = sessions.find(db, caller.tenant or "", session) if is_name(session) else None
    if row and row.last_run and may(db, caller, "steer", row):
        return runs.get(db, row.last_run).agent
    return None


def readable_request(db: Db, caller: Person, id: str) -> RequestRow:
    row = requests.find(db, id) if decisions.is_request_id(id) else None
    if row and may(db, caller, "read", row):
        return row
    raise missing("request", id)


def decidable_request(db: Db, caller: Person, id: str) -> RequestRow:
    """Checks the caller's roles. The client and the worker go on to judge the decision itself."""
    row = readable_request(db, caller, id)
    if caller.auditor:
        raise SignoffError("not_allowed", "An auditor reads everything, and decides nothing.")
    if not caller.approver and not policy.asks_its_user(row.opened, caller.name):
        raise SignoffError("not_allowed", f"Request {id} is for an approver to decide.")
    return row


def may_have_gained_a_place(db: Db, caller: Person, id: str) -> bool:
    """Whether an `approvers=` function that left the caller out may name them when asked again."""
    row = requests.find(db, id) if decisions.is_request_id(id) else None
    if not (row and row.is_open and row.reread and row.tenant == (caller.tenant or "")):
        return False
    return caller.approver and not may(db, caller, "read", row)


def missing(what: str, id: str) -> SignoffError:
    return SignoffError(f"unknown_{what}", f"You have no {what} {preview(id)!r}.")
