"""A run at a glance."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from signoff.core import edits
from signoff.define.inputs import RunKind
from signoff.events import Change, RequestOpened, RunError, Usage
from signoff.store import Db
from signoff.store.calls import requests, undos
from signoff.store.db.tables import RunRow, TurnRow, is_wrap_queue
from signoff.store.record import request_views, search
from signoff.store.rules import pauses
from signoff.store.runs import mcp_calls, runs, turns
from signoff.text import call_text, preview

Status = Literal["running", "waiting", "completed", "failed", "cancelled"]


class Edit(BaseModel):
    """What approvers changed in one call."""

    tool: str
    changes: list[Change]


class RunSummary(BaseModel):
    """A run, as lists show it. `waiting` means that a request is open.

    With `paused`, a pause covers all its writes, or a call that it has made. `edits` has the
    calls that were approved with an edit. A direct call's `title` is the call after any edit.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    run: str
    agent: str
    user: str | None
    tenant: str | None = None
    session: str | None
    title: str
    status: Status
    started_at: datetime
    finished_at: datetime | None
    usage: Usage
    paused: bool = False
    edits: list[Edit] = []
    kind: RunKind = "agent"


class Positions(BaseModel):
    """Three positions that move on their own.

    Attributes:
        model_read: Characters that the worker has read of the replies now streaming, as of its
            last heartbeat or commit.
        store_committed: The last `seq` in the store.
        reader_acknowledged: The highest `seq` that a reader has said it has.
    """

    model_read: int
    store_committed: int
    reader_acknowledged: int


class Continuation(BaseModel):
    """One continuation of a cut reply: why, when, and the characters it began with and added."""

    reason: str
    at: datetime
    kept: int
    added: int


class RunStatus(RunSummary):
    """One run in full. With `needs_worker`, no worker takes its work, and `stalled` says why.

    An undo has a `warning` if nobody can approve it.
    """

    values: dict[str, Any] = {}
    output: Any = None
    error: RunError | None = None
    requests: list[RequestOpened]
    positions: Positions
    recoveries: list[Continuation]
    needs_worker: bool
    stalled: str | None = None
    warning: str | None = None


def summaries(db: Db, rows: Sequence[RunRow]) -> list[RunSummary]:
    waiting = search.waiting(db, [row.id for row in rows if row.status == "running"])
    paused = pauses.of_runs(db, rows)
    direct, titles = {row.id for row in rows if row.kind == "call"}, dict[str, str]()
    edited = defaultdict[str, list[Edit]](list)
    for each in search.edited(db, [row.id for row in rows if not row.pruned]):
        edit = Edit(tool=each.tool, changes=edits.changes(each.proposed, each.arguments))
        if each.run in direct:
            titles[each.run] = preview(call_text(each.tool, each.arguments))
            edited[each.run] = [edit]
        elif each.decision == "approved":
            edited[each.run].append(edit)
    return [
        _summary(r, titles.get(r.id, r.title), r.id in waiting, r.id in paused, edited[r.id])
        for r in rows
    ]


def _summary(
    row: RunRow, title: str, waiting: bool, paused: bool, changed: list[Edit]
) -> RunSummary:
    return RunSummary(
        run=row.id,
        agent=row.agent,
        user=row.user,
        tenant=row.tenant or None,
        session=row.session,
        title=title,
        kind=row.kind,
        status="waiting" if waiting else row.status,
        started_at=_time(row.started_at),
        finished_at=_time(row.finished_at) if row.finished_at else None,
        usage=Usage(**row.usage),
        paused=paused,
        edits=[each for each in changed if each.changes],
    )


def status(db: Db, run: str, model_read: int, stalled: str | None) -> RunStatus:
    row = runs.get(db, run)
    finished = runs.last_event(db, row) if row.status != "running" else None
    still_open = [each for each in requests.of_run(db, run) if each.is_open]
    taken, obstacle = turns.of_run(db, run), None if finished else undos.obstacle(db, row)
    # A heartbeat is up to five seconds old, and the first comes late.
    streaming = [
        turn for turn in taken if not finished and turn.attempts[-1]["state"] == "streaming"
    ]
    model_read = max(model_read, sum(len(turns.draft(db, turn)[0]) for turn in streaming))
    return RunStatus(
        **dict(summaries(db, [row])[0]),
        values=row.given_values,
        output=finished and finished.output,
        error=finished.error if finished else None,
        requests=[
            view.opened for view in request_views.of(db, still_open, "anyone", warnings=True)
        ],
        positions=Positions(
            model_read=model_read,
            store_committed=row.last_seq,
            reader_acknowledged=row.acknowledged,
        ),
        recoveries=[each for turn in taken for each in _recoveries(turn)],
        needs_worker=stalled is not None,
        stalled=stalled,
        warning=str(obstacle) if obstacle else None,
    )


def untaken(task_queue: str, agent: str | None = None) -> str:
    if is_wrap_queue(task_queue):
        return mcp_calls.not_running()
    hosting = f" MODULE:AGENT, for agent {agent!r}" if agent else ""
    return (
        f"No worker is polling task queue {task_queue!r}, so the run is waiting. "
        f"Start one with: signoff worker{hosting}"
    )


def _recoveries(turn: TurnRow) -> list[Continuation]:
    """Each attempt that began with a draft recovers from the one before it."""
    attempts = turn.attempts
    return [
        Continuation(
            reason=attempts[number - 1]["reason"] if number else "An earlier run left a draft.",
            at=_time(attempt["at"]),
            kept=attempt["kept"],
            added=attempt["added"],
        )
        for number, attempt in enumerate(attempts)
        if attempt["kept"]
    ]


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
