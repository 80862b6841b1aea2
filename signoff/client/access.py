"""Finding what a person asks for. What they may not see looks like it isn't there."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from signoff.client.controls import Pause, StandingApproval, pause_of, standing_of
from signoff.core import policy
from signoff.core.request_view import RequestView
from signoff.define.files import File
from signoff.define.inputs import is_name
from signoff.define.model import Message
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db
from signoff.store.calls import call_ends, requests, undos
from signoff.store.db.tables import RequestRow, RunRow, SessionRow, StandingRow
from signoff.store.messages import files, transcripts
from signoff.store.people import agents
from signoff.store.people.access import Action, Control, may, may_control, only_reads, reads_all
from signoff.store.record import request_views
from signoff.store.rules import pauses, standing
from signoff.store.runs import runs, sessions
from signoff.temporal.services import Services
from signoff.text import preview

_NOT_ALLOWED = {
    "audit": "A run's audit is for an auditor who is not its user.",
    "steer": "Only the user of run {} may write to it or continue it.",
    "cancel": "Only the user of run {} may stop it, or whoever asked for it as an undo.",
    "undo": "Only an approver may undo what run {} did.",
    "complete": "Only a --service token may complete call {}.",
    "release": "Only one of its run's approvers may release call {}.",
}
_NOT_THEIRS = {
    "read": "Rules, limits and pauses are for approvers, auditors and admins to read.",
    "try": "Only an auditor or an admin may try rules on the stored calls.",
    "set": "Only an admin may set the rules. See: signoff token --help",
    "pause": "Only an approver or an admin may pause and resume.",
}


@dataclass(frozen=True)
class Standing(StandingApproval):
    """`arguments` and `comment` are null for someone who may not read its `request`."""

    arguments: dict[str, Any] | None  # type: ignore[assignment]
    may_revoke: bool


@dataclass(frozen=True)
class PauseInForce(Pause):
    may_lift: bool = False


async def hosted_names(services: Services) -> set[str]:
    return set(await services.store.read(agents.names_on, services.task_queue))


async def sample_agents(services: Services) -> frozenset[str]:
    return await services.store.read(lambda db: frozenset(agents.samples(db, services.task_queue)))


def listed_agents(
    db: Db, person: Person, task_queue: str, served: Collection[str]
) -> list[agents.ListedAgent]:
    """A hook may hide a tool from a user, so the tools are only for those who may read all."""
    found = [agent for agent in agents.listed(db, task_queue) if agent.name in served]
    return found if reads_all(person) else [replace(agent, versions=None) for agent in found]


def run(db: Db, person: Person, id: str, action: Action = "read") -> RunRow:
    row = runs.find(db, id) if is_name(id) else None
    if not (row and may(db, person, "read", row)):
        raise missing("run", id)
    if action != "read" and not may(db, person, action, row):
        raise SignoffError("not_allowed", _NOT_ALLOWED[action].format(id))
    return row


def undo_warning(db: Db, person: Person, id: str) -> str | None:
    found = undos.obstacle(db, run(db, person, id))
    return str(found) if found else None


def file(db: Db, person: Person, of_run: str, id: str, for_request: str | None = None) -> File:
    """Whoever may read a request may fetch the files of the earlier runs that led to it."""
    if for_request is None:
        run(db, person, of_run)
    else:
        last = runs.get(db, request(db, person, for_request).run)
        if not (is_name(of_run) and (found := runs.find(db, of_run)) and led_to(found, last)):
            raise missing("run", of_run)
    if not (is_name(id) and (stored := files.find(db, of_run, id))):
        raise missing("file", id)
    return stored


def led_to(earlier: RunRow, last: RunRow) -> bool:
    """An input that `before_run` refused never became part of the conversation."""
    is_before = earlier.conversation == last.conversation and earlier.serial < last.serial
    return earlier.id == last.id or (is_before and earlier.iterations > 0)


def check_call(db: Db, person: Person, action: Action, key: str) -> None:
    row = call_ends.run_of(db, key)
    if row is None or row.tenant != (person.tenant or ""):
        raise missing("call", key)
    if not may(db, person, action, row):
        if not (person.service or person.approver or may(db, person, "read", row)):
            raise missing("call", key)
        raise SignoffError("not_allowed", _NOT_ALLOWED[action].format(key))


def session(db: Db, person: Person, name: str) -> SessionRow:
    row = sessions.find(db, person.tenant or "", name) if is_name(name) else None
    if row and may(db, person, "read", row):
        return row
    raise missing("session", name)


def request(db: Db, person: Person, id: str) -> RequestRow:
    if (row := requests.find(db, id)) and may(db, person, "read", row):
        return row
    raise missing("request", id)


def request_view(db: Db, person: Person, id: str) -> RequestView:
    is_staff = person.approver or person.auditor
    return request_views.of(db, [request(db, person, id)], person, warnings=is_staff)[0]


def messages_leading_to(db: Db, person: Person, id: str) -> list[Message]:
    return transcripts.leading_to(db, request(db, person, id))


def decidable_request(db: Db, person: Person, id: str) -> RequestRow:
    """Checks the person's roles. The client and the worker go on to judge the decision itself."""
    row = request(db, person, id)
    if only_reads(person):
        raise SignoffError("not_allowed", "An auditor reads everything, and decides nothing.")
    if not person.approver and not policy.asks_its_user(row.opened, person.name):
        raise SignoffError("not_allowed", f"Request {id} is for an approver to decide.")
    return row


def may_have_gained_a_place(db: Db, person: Person, id: str) -> bool:
    """Whether an `approvers=` function that left the person out may name them when asked again."""
    row = requests.find(db, id)
    if not (row and row.is_open and row.reread and row.tenant == (person.tenant or "")):
        return False
    return person.approver and not may(db, person, "read", row)


def check_control(person: Person, control: Control) -> None:
    if not may_control(person, control):
        raise SignoffError("not_allowed", _NOT_THEIRS[control])


def pauses_in_force(db: Db, person: Person) -> list[PauseInForce]:
    """The comment on a pause of all tenants is the operator's own."""
    check_control(person, "read")
    found = [
        PauseInForce(**vars(pause_of(row)), may_lift=may(db, person, "end", row))
        for row in pauses.live(db, person.tenant or "")
    ]
    return [replace(each, comment=None) if each.tenant is None else each for each in found]


def standing_rows(db: Db, person: Person) -> list[StandingRow]:
    """Those that can still sign, oldest first."""
    theirs = [] if may_control(person, "read") else [StandingRow.by == person.name]
    found = standing.live(db, person.tenant or "", *theirs)
    return [row for row in found if may(db, person, "read", row)]


def standing_approvals(db: Db, person: Person, offset: int, limit: int) -> list[Standing]:
    return [_shown(db, person, row) for row in standing_rows(db, person)[offset : offset + limit]]


def revocable(db: Db, person: Person, id: str) -> Standing:
    row = standing.find(db, id) if is_name(id) else None
    if not (row and may(db, person, "read", row)):
        raise SignoffError("unknown_standing", f"You have no standing approval {preview(id)!r}.")
    if not may(db, person, "end", row):
        raise SignoffError("not_allowed", f"Only its giver or an admin may revoke {id}.")
    return _shown(db, person, row)


def _shown(db: Db, person: Person, row: StandingRow) -> Standing:
    if given_on := requests.find(db, row.request):
        may_read = may(db, person, "read", given_on)
    else:  # It has been pruned.
        may_read = reads_all(person) or person.name in (row.by, row.user)
    whole = Standing(**vars(standing_of(row)), may_revoke=may(db, person, "end", row))
    return whole if may_read else replace(whole, arguments=None, comment=None)


def missing(what: str, id: str) -> SignoffError:
    return SignoffError(f"unknown_{what}", f"You have no {what} {preview(id)!r}.")
