"""The page's screens. Each checks access first."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import zip_longest
from urllib.parse import quote

from signoff.client import access, conversations, status
from signoff.client.caller import Caller
from signoff.client.search import alive
from signoff.client.views import large, shapes
from signoff.client.views.transcript import STAND_IN, Fold, Reader
from signoff.core import policy
from signoff.core.notes import NameReleased
from signoff.define.inputs import check_names
from signoff.define.person import Person
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.store import Db, log
from signoff.store.calls import claims, undos
from signoff.store.db.tables import RequestRow, RunRow, TurnRow
from signoff.store.people import agents, people
from signoff.store.people.access import may, may_control, reads_all
from signoff.store.record import request_views, search, stories, waiting
from signoff.store.rules import pauses
from signoff.store.runs import runs, sessions, turns
from signoff.turn.failover import Attempt

InboxOrder = waiting.Order

_AGES = [hours * 3600 for hours in (1, 4, 24, 72)]
_DOUBTS_SHOWN = 20
_ATTEMPTS = {"streaming": "running", "replied": "replied", "interrupted": "interrupted"}


async def inbox(
    caller: Caller, words: str, kind: str | None, tool: str | None, order: InboxOrder, limit: int
) -> shapes.Inbox:
    def read(db: Db, person: Person) -> shapes.Inbox:
        found = waiting.search(db, person, words, kind, tool, order, limit)
        reads_rules = may_control(person, "read")
        return shapes.Inbox(
            **vars(found),
            cards=_cards(db, person, found.pages),
            paused=reads_rules and bool(pauses.live(db, person.tenant or "")),
            has_standing=not reads_rules and bool(access.standing_rows(db, person)),
        )

    check_names(tool=tool)
    first = await caller.read(read)
    shown = {card.run for card in first.cards}
    with suppress(TemporalUnavailable):
        if shown - await alive(caller.services, shown):  # Each that was terminated is now ended.
            return await caller.read(read)
    return first


def chat(
    db: Db, person: Person, name: str, limit: int, sent: str, served: Collection[str]
) -> shapes.Chat:
    """`sent` is the key of a message whose sender has had no reply."""
    has_it = conversations.sent_under(db, person, name, sent)  # First, so the chat shows it too.
    session = access.session(db, person, name)
    if session.last_run is None:
        raise access.missing("session", name)
    last = runs.get(db, session.last_run)
    found = stories.leading_to(db, last, limit + 1)
    folds = _folded(db, person, found[-limit:])
    is_own, error = may(db, person, "steer", session), folds[-1].transcript.error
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
        arrived=sent if has_it else None,
    )


def request(db: Db, person: Person, id: str, limit: int, queue: str) -> shapes.RequestScreen:
    """Its conversation ends with its own run: an approver has no claim on the later ones."""
    row = access.request(db, person, id)
    run = runs.get(db, row.run)
    found = stories.leading_to(db, run, limit + 1)
    shown = [each for each in found[-limit:] if access.led_to(each, run)]
    folds = _folded(db, person, shown, f"views/requests/{quote(id, safe='')}/runs")
    _offer_undo(db, person, run, folds[-1], queue)
    _offer_release(db, person, run, folds[-1])
    call = folds[-1].calls[row.call]
    is_staff = Reader(person).is_staff
    opened = row.opened
    return shapes.RequestScreen(
        card=next(card for card in call.cards if card.request == id),
        path=opened.path,
        stand_in=opened.model == STAND_IN,
        open_to=policy.parts(opened) if is_staff else [],
        obstacle=people.obstacles(db, [opened])[0] if is_staff and row.is_open else None,
        since=[said for seq, said in folds[-1].said.items() if seq > opened.seq],
        call=call,
        runs=[fold.transcript for fold in folds],
        more=len(found) > limit,
    )


def timeline(db: Db, person: Person, id: str, queue: str, url: str | None) -> shapes.Timeline:
    run = access.run(db, person, id)
    [fold], reader = _folded(db, person, [run]), Reader(person)
    _offer_undo(db, person, run, fold, queue)
    _offer_release(db, person, run, fold)
    steps = [step for call in fold.calls.values() for step in call.steps]
    steps += [step for turn in turns.of_run(db, id) for step in _attempts(run, turn, fold, reader)]
    [summary] = status.summaries(db, [run])
    return shapes.Timeline(
        **dict(summary),
        error=fold.transcript.error,
        steps=sorted(steps, key=lambda step: step.start),
        writes=fold.transcript.writes,
        # Temporal's UI shows every run, and sends signals in any name.
        temporal=url if reads_all(person) else None,
    )


def labels(
    db: Db, person: Person, agent: str, queue: str, is_served: bool
) -> Mapping[str, Mapping[str, str]]:
    """An agent that is not served stays unknown to whoever can have met no run of it."""
    check_names(agent=agent)
    runs_of_it = RunRow.table.select().filter_by(agent=agent, tenant=person.tenant or "")
    if not Reader(person).is_staff:
        runs_of_it = runs_of_it.filter_by(user=person.name)
    hosted = agents.find(db, queue, agent)
    if hosted and hosted.labels and (is_served or db.rows(RunRow, runs_of_it.limit(1))):
        return hosted.labels
    return {}


def overview(db: Db, person: Person, days: int, zone: tzinfo) -> shapes.Overview:
    if not reads_all(person):
        raise SignoffError("not_allowed", "The overview is for auditors.")
    tenant, now = person.tenant or "", datetime.now(zone)
    first = datetime.combine(now.date() - timedelta(days - 1), time.min, zone)

    by_day = [shapes.Day(day=first.date() + timedelta(number)) for number in range(days)]
    for at, count, cost, unpriced in search.runs_over_time(db, tenant, first.timestamp()):
        number = (datetime.fromtimestamp(at, zone).date() - first.date()).days
        day = by_day[min(number, days - 1)]  # A worker's clock may be ahead.
        day.runs, day.unpriced = day.runs + count, day.unpriced + unpriced
        day.cost += cost or 0
    tools: dict[str, shapes.ToolDecisions] = {}
    for tool, decision, count in search.approvals_by_tool(db, tenant, first.timestamp()):
        setattr(tools.setdefault(tool, shapes.ToolDecisions(tool=tool)), decision, count)
    for tool, times in search.times_to_decide(db, tenant, first.timestamp()).items():
        timed = tools.setdefault(tool, shapes.ToolDecisions(tool=tool))
        timed.median, timed.slowest = times
    by_age = waiting.by_age(db, tenant, now.timestamp(), _AGES)
    oldest = min((at for _, at in by_age.values() if at), default=None)
    doubts = waiting.search(db, person, "", "outcome", None, "oldest", _DOUBTS_SHOWN)
    return shapes.Overview(
        waiting=doubts.total,
        oldest=datetime.fromtimestamp(oldest, UTC) if oldest else None,
        ages=[by_age[index][0] if index in by_age else 0 for index in range(len(_AGES) + 1)],
        in_doubt=doubts.matching,
        doubts=_cards(db, person, doubts.pages),
        tools=sorted(tools.values(), key=lambda each: (-each.approved - each.denied, each.tool)),
        days=by_day,
    )


def _attempts(run: RunRow, turn: TurnRow, fold: Fold, reader: Reader) -> Iterator[shapes.Step]:
    attempts = [Attempt.load(each) for each in turn.attempts]
    parent = fold.calls.get(turn.parent)
    path = [*parent.steps[0].path, parent.tool] if parent and parent.steps else [run.agent]
    for number, (attempt, following) in enumerate(zip_longest(attempts, attempts[1:]), 1):
        state, end = _ATTEMPTS.get(attempt.state, "failed"), attempt.at + attempt.seconds
        if state in ("running", "interrupted"):  # Nobody saw it end, so take what came next.
            end = following.at if following else run.finished_at
        state = "interrupted" if state == "running" and end else state
        yield shapes.Step(
            kind="model",
            name=attempt.model,
            path=path,
            status=state,
            attempt=number if len(attempts) > 1 else None,
            code={"failed": attempt.state, "interrupted": "interrupted"}.get(state),
            start=datetime.fromtimestamp(attempt.at, UTC),
            end=datetime.fromtimestamp(end, UTC) if end else None,
            reason=reader.detail(attempt.reason),
        )


def _folded(db: Db, person: Person, shown: Sequence[RunRow], files_at: str = "runs") -> list[Fold]:
    read = stories.read(db, shown)
    asked = [row for story in read for row in story.requests.values()]
    reader = Reader(person, request_views.of(db, asked, person))
    continued = {run.continues for run in shown}
    folds: dict[str | None, Fold] = {}
    for story in read:
        fold = folds[story.run.id] = Fold(story, reader, files_at, story.run.id in continued)
        if before := folds.get(story.run.continues):  # Or its end could say that nothing changed.
            fold.transcript.writes[:0] = [call.model_copy() for call in before.transcript.writes]
    return list(folds.values())


def _offer_undo(db: Db, person: Person, run: RunRow, fold: Fold, queue: str) -> None:
    if run.kind == "undo" or not fold.transcript.writes or not may(db, person, "undo", run):
        return
    hosted = agents.find(db, queue, run.agent)
    undoable = {name for tool in hosted.tools for name in tool.undoable} if hosted else ()
    for call in fold.transcript.writes:
        is_free = call.undo is None or call.undo.status not in ("ok", "waiting", "unknown")
        call.may_undo = call.status == "ok" and call.tool in undoable and is_free
        if call.undo and call.undo.status in ("waiting", "blocked"):
            undo = runs.get(db, call.undo.run)
            call.undo_stopping = undo.cancelling and undo.status == "running"
            call.undo_obstacle = None if undo.cancelling else undos.obstacle(db, undo, call.key)
            goes_on = undo.status == "running" and not undo.cancelling
            call.may_withdraw_undo = goes_on and may(db, person, "cancel", undo)


def _offer_release(db: Db, person: Person, run: RunRow, fold: Fold) -> None:
    for call in (each for each in fold.calls.values() if each.status == "unknown"):
        claim, note = claims.of_call(db, call.key), log.find_note(db, run.id, f"release:{call.key}")
        is_held = claim is not None and claim.ended == "unknown"  # A late result makes it `ok`.
        call.may_release = is_held and may(db, person, "release", run)
        if isinstance(note, NameReleased) and Reader(person).is_staff:
            call.released_by = note.by


def _cards(db: Db, person: Person, pages: Iterable[Sequence[RequestRow]]) -> list[shapes.Card]:
    cards = []
    for rows in pages:
        reader = Reader(person, request_views.of(db, rows, person))
        cards += [large.for_a_list(reader.card(row.id)) for row in rows]
    return cards
