"""The screens about runs: a chat, a request and a timeline. Each checks access first."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from urllib.parse import quote

from signoff.client import status
from signoff.core import policy
from signoff.define.inputs import is_name
from signoff.define.person import Person
from signoff.store import Db
from signoff.store.calls import requests
from signoff.store.db.tables import RunRow, TurnRow
from signoff.store.people import agents
from signoff.store.people.access import Everything, may
from signoff.store.record import stories
from signoff.store.runs import runs, sessions, turns
from signoff.turn.failover import Attempt
from signoff.web import access
from signoff.web.views import shapes
from signoff.web.views.reader import Reader
from signoff.web.views.transcript import STAND_IN, Fold

_ATTEMPTS = {"streaming": "running", "replied": "replied", "interrupted": "interrupted"}


def chat(db: Db, caller: Person, name: str, limit: int, served: Collection[str]) -> shapes.Chat:
    session = access.readable_session(db, caller, name)
    if session.last_run is None:
        raise access.missing("session", name)
    last = runs.get(db, session.last_run)
    found = stories.leading_to(db, last, limit + 1)
    folds = _folded(db, caller, found[-limit:])
    is_own, error = may(db, caller, "steer", session), folds[-1].transcript.error
    may_write = is_own and last.agent in served
    cards = (card for call in folds[-1].calls.values() for card in call.cards)
    return shapes.Chat(
        title=sessions.titles(db, [last])[0],
        agent=last.agent,
        runs=[fold.transcript for fold in folds],
        more=len(found) > limit,
        is_own=is_own,
        may_write=may_write,
        may_continue=may_write and error is not None and error.code not in runs.FINAL_ERRORS,
        question=next((c for c in cards if c.kind == "question" and c.may_decide), None),
    )


def request(db: Db, caller: Person, id: str, limit: int, queue: str) -> shapes.RequestView:
    """Its conversation ends with its own run: an approver has no claim on the later ones."""
    row = access.readable_request(db, caller, id)
    run = runs.get(db, row.run)
    found = stories.leading_to(db, run, limit + 1)
    shown = [each for each in found[-limit:] if _was_let_in(each) or each.id == run.id]
    folds = _folded(db, caller, shown, f"views/requests/{quote(id, safe='')}/runs")
    _offer_undo(db, caller, run, folds[-1], queue)
    call = folds[-1].calls[row.call]
    [opened] = requests.with_warnings(db, [row.opened])
    is_staff = Reader(caller, ()).is_staff
    return shapes.RequestView(
        card=next(card for card in call.cards if card.request == id),
        path=opened.path,
        stand_in=opened.model == STAND_IN,
        open_to=policy.open_to(opened) if is_staff else "",
        warning=opened.warning if is_staff and row.is_open else None,
        since=[said for seq, said in folds[-1].said.items() if seq > opened.seq],
        call=call,
        runs=[fold.transcript for fold in folds],
        more=len(found) > limit,
    )


def check_run_led_to_request(db: Db, caller: Person, request: str, run: str) -> None:
    last = runs.get(db, access.readable_request(db, caller, request).run)
    found = runs.find(db, run) if is_name(run) else None
    led_here = found and found.conversation == last.conversation and found.serial <= last.serial
    if not (found and led_here and _was_let_in(found)) and run != last.id:
        raise access.missing("run", run)


def timeline(db: Db, caller: Person, id: str, queue: str, url: str | None) -> shapes.Timeline:
    run = access.readable_run(db, caller, id)
    [fold], reader = _folded(db, caller, [run]), Reader(caller, ())
    _offer_undo(db, caller, run, fold, queue)
    steps = [step for call in fold.calls.values() for step in call.steps]
    steps += [step for turn in turns.of_run(db, id) for step in _attempts(run, turn, fold, reader)]
    [summary] = status.summaries(db, [run])
    return shapes.Timeline(
        **dict(summary),
        error=fold.transcript.error,
        steps=sorted(steps, key=lambda step: step.start),
        writes=fold.transcript.writes,
        # Temporal's UI shows every run, and sends signals in any name.
        temporal=url if may(db, caller, "read", Everything(run.tenant)) else None,
    )


def _attempts(run: RunRow, turn: TurnRow, fold: Fold, reader: Reader) -> Iterator[shapes.Step]:
    attempts = [Attempt.load(each) for each in turn.attempts]
    parent = fold.calls.get(turn.parent)
    path = [*parent.steps[0].path, parent.tool] if parent and parent.steps else [run.agent]
    for attempt, following in zip_longest(attempts, attempts[1:]):
        state, end = _ATTEMPTS.get(attempt.state, "failed"), attempt.at + attempt.seconds
        if state in ("running", "interrupted"):  # Nobody saw it end, so take what came next.
            end = following.at if following else run.finished_at
        yield shapes.Step(
            kind="model",
            name=attempt.model,
            path=path,
            status="interrupted" if state == "running" and end else state,
            start=datetime.fromtimestamp(attempt.at, UTC),
            end=datetime.fromtimestamp(end, UTC) if end else None,
            detail=reader.detail(attempt.reason),
        )


def _folded(db: Db, caller: Person, shown: Sequence[RunRow], files_at: str = "runs") -> list[Fold]:
    read = stories.read(db, shown)
    reader = Reader.of(db, caller, [row for story in read for row in story.requests.values()])
    continued = {run.continues for run in shown}
    folds: dict[str | None, Fold] = {}
    for story in read:
        fold = folds[story.run.id] = Fold(story, reader, files_at, story.run.id in continued)
        if before := folds.get(story.run.continues):  # Or its end could say that nothing changed.
            fold.transcript.writes[:0] = [call.model_copy() for call in before.transcript.writes]
    return list(folds.values())


def _offer_undo(db: Db, caller: Person, run: RunRow, fold: Fold, queue: str) -> None:
    if run.kind == "undo" or not fold.transcript.writes or not may(db, caller, "undo", run):
        return
    hosted = agents.find(db, queue, run.agent)
    undoable = {name for tool in hosted.tools for name in tool.undoable} if hosted else ()
    for call in fold.transcript.writes:
        is_free = call.undo is None or call.undo.status not in ("ok", "waiting", "unknown")
        call.may_undo = call.status == "ok" and call.tool in undoable and is_free


def _was_let_in(run: RunRow) -> bool:
    """An input that `before_run` refused never became part of the conversation."""
    return run.iterations > 0
