"""Stored calls as rules see them: to try a file on them, and for a new limit to count them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sql

from signoff.core import policy
from signoff.core.clearance import CallFacts
from signoff.core.notes import UndoLink
from signoff.core.rules import Rules
from signoff.core.rules.file import Hosted
from signoff.core.rules.kinds import ANYTHING, Kind
from signoff.core.state import WRITES, Declaration, Effect, reversal_name
from signoff.core.trial import PastCall
from signoff.store.calls import starts
from signoff.store.db import filters
from signoff.store.db.tables import CallRow, Cleared, LogRow, RequestRow, RunRow
from signoff.store.db.transaction import Db, run_in
from signoff.store.people import agents, people
from signoff.store.people.agents import HostedTool
from signoff.store.record import sources

PAGE = 250
"""Calls. Starts wait while a new limit counts one page of them."""

_OF_RUN = ("serial", "id", "tenant", "user", "given_values", "trusted_values", "started_at")
_OF_CALL = ("key", "path", "tool", "undoes", "arguments", "effect", "status", "version")
_OF_CALL += ("cleared", "started_at", "ended_at", "declined")  # type: ignore[assignment]
_BOTH = sql.select(
    *(RunRow.table.c[name] for name in _OF_RUN), *(CallRow.table.c[name] for name in _OF_CALL)
).where(CallRow.run == RunRow.id)

Cursor = tuple[int, str]
FIRST: Cursor = (0, "")


@dataclass(frozen=True)
class Page:
    """`until` is when its last run started, and `after` gets the next page, if there may be one."""

    calls: list[PastCall]
    until: float
    after: Cursor | None


def hosted(db: Db) -> list[Hosted]:
    """Every tool of every agent, on any task queue, with the reversals."""

    def below(tools: Sequence[HostedTool], path: tuple[str, ...]) -> Iterator[Hosted]:
        for tool in tools:
            kind = Kind(tool.schema, aliases=tool.aliases)
            writes = not (tool.read_only or tool.sub_agent)
            yield Hosted(tool.name, writes, path, kind, not tool.sub_agent)
            if tool.undoable and not tool.sub_agent:
                yield Hosted(reversal_name(tool.name), True, path, kind)
            yield from below(tool.tools, (*path, tool.name))

    found = (version.agent for _, current in agents.everywhere(db) for version in current)
    return [each for agent in found for each in below(agent.tools, (agent.name,))]


def open_since(tenant: str, since: float) -> list[sql.ColumnElement[bool]]:
    """Runs that may have a call from that time on. A minute more allows for workers' clocks."""
    lately = RunRow.finished_at.is_(None) | (RunRow.finished_at >= since - 60)
    return [RunRow.tenant == tenant, filters.unindexed(lately)]


def count(db: Db, runs: Sequence[sql.ColumnElement[bool]]) -> int:
    query = sql.select(sql.func.count()).where(CallRow.run == RunRow.id, *runs)
    return db.execute(query).scalar_one()


def page(
    db: Db, runs: Sequence[sql.ColumnElement[bool]], tools: Sequence[Hosted], after: Cursor
) -> Page:
    """By their runs' order. A call that never got as far as its clearance is left out."""
    later = RunRow.serial >= after[0], (RunRow.serial > after[0]) | (CallRow.key > after[1])
    query = _BOTH.where(*runs, *later).order_by(RunRow.serial, CallRow.key).limit(PAGE)
    rows = [
        (
            _row(RunRow, _OF_RUN, values[: len(_OF_RUN)]),
            _row(CallRow, _OF_CALL, values[len(_OF_RUN) :]),
        )
        for values in db.execute(query).all()
    ]
    asked = approvals(db, [call.key for _, call in rows if call.version and not call.cleared])
    kinds = {(each.path, each.tool): each.kind for each in reversed(tools)}
    groups = people.groups_of_each(db, {(run.tenant, run.user or "") for run, _ in rows})
    found = [
        _past(run, call, cleared, kinds.get((tuple(call.path), call.tool), ANYTHING), groups)
        for run, call in rows
        if (cleared := call.cleared or _as_released(call, asked[call.key]))
    ]
    if len(rows) < PAGE:
        return Page(found, float("inf"), None)
    run, call = rows[-1]
    return Page(found, run.started_at, (run.serial, call.key))


def traced(db: Db, call: PastCall, rules: Rules) -> PastCall:
    """With its origins, if the rules need them."""
    if not rules.trace(subject := call.proposed):
        return call
    found = sources.Conversation(db, call.key).trace(subject.arguments, subject.kind)
    proposed = replace(subject, origins=found.all)
    return replace(call, proposed=proposed, ran=proposed if call.ran is subject else call.ran)


def approvals(db: Db, keys: Collection[str]) -> defaultdict[str, list[RequestRow]]:
    found = defaultdict[str, list[RequestRow]](list)
    query = RequestRow.table.select().where(RequestRow.call.in_(keys)).order_by(RequestRow.serial)
    for row in db.rows(RequestRow, query) if keys else ():
        found[row.call] += [row] if row.opened.kind == "approval" else []
    return found


def objections(db: Db, keys: Collection[str]) -> dict[str, str]:
    """For each of these calls that a person denied or edited, which it was."""
    found = {}
    for key, rows in approvals(db, keys).items():
        closed = [row.closed for row in rows if row.closed]
        if any(each.decision == "denied" for each in closed):
            found[key] = "denied"
        elif any(each.arguments is not None for each in closed):
            found[key] = "edited"
    return found


def reversed_among(db: Db, keys: Collection[str], *statuses: str) -> set[str]:
    """Those whose reversal has ended so. Their own logs say it, even if its run is erased."""
    theirs = LogRow.run.in_({run_in(key) for key in keys}), LogRow.note > ""
    notes = db.execute(sql.select(LogRow.entry).where(*theirs, LogRow.type == "undo_finished"))
    links = (note for note in notes.scalars() if isinstance(note, UndoLink))
    return {link.key for link in links if link.status in statuses}


def _row(kind: Any, names: Sequence[str], values: Sequence[Any]) -> Any:
    row = object.__new__(kind)
    vars(row).update(zip(names, values, strict=True))
    return row


def _past(
    run: RunRow, call: CallRow, cleared: Cleared, kind: Kind, groups: Mapping[Any, list[str]]
) -> PastCall:
    effect: Effect = "write" if cleared["writes"] else "read"
    tool = Declaration(effect, arguments=kind, also_named=cleared.get("undoes_with"))
    given = cleared.get("arguments", call.arguments or {})
    theirs = cleared["groups"] if "groups" in cleared else groups[run.tenant, run.user or ""]
    proposed = replace(starts.subject_of(run, call, tool, given), at=cleared["at"], groups=theirs)
    ran = None if call.started_at is None else proposed
    if call.started_at is not None and call.started_at != proposed.at:
        ran = replace(proposed, arguments=call.arguments or {}, at=call.started_at)
    facts = CallFacts(
        tool,
        wants_approval="wants" in cleared,
        waivable=cleared.get("wants") == "waivable",
        last_denied="earlier" if "doubted" in cleared else None,
    )
    ended = {"status": call.status, "declined": call.declined, "undoes": call.undoes}
    at = call.ended_at or call.started_at or 0
    return PastCall(call.key, facts, proposed, cleared["fate"], ran, ended_at=at, **ended)  # type: ignore[arg-type]


def _as_released(call: CallRow, asked: Sequence[RequestRow]) -> Cleared | None:
    """For a call from before there were rules: as far as its requests tell."""
    writes = call.effect in (None, *WRITES)
    if not asked:
        return Cleared(at=call.started_at, fate="allow", writes=writes) if call.started_at else None
    first = asked[0].opened
    firm = call.undoes or any(place and place.requester for place in policy.declared(first))
    cleared = Cleared(at=first.at.timestamp(), fate="ask", writes=writes, arguments=first.arguments)
    cleared["wants"] = "firm" if firm or first.cautions else "waivable"
    return cleared
