"""A run's events, folded into the conversation that a person reads."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from signoff import events
from signoff.client.views import markdown
from signoff.client.views.shapes import (
    Call,
    Card,
    FileLink,
    Progress,
    Reply,
    Ruled,
    Said,
    Step,
    Transcript,
)
from signoff.core import cautions, edits, notes, policy, results, standing
from signoff.core.request_view import RequestView, default_summary, outcome_opening
from signoff.define.inputs import as_messages
from signoff.define.person import Person
from signoff.store.record.stories import Story
from signoff.text import text_of, to_json

CallEvent = (
    events.ToolStarted
    | events.ToolPaused
    | events.ToolPending
    | events.ToolReconciled
    | events.ToolFinished
    | events.RequestOpened
)

RequestEntry = (
    events.RequestSigned | events.RequestReminded | events.RequestEscalated | notes.SignatureDropped
)

STAND_IN = "stand-in"
_OF_A_TURN = ("text_delta", "reasoning_delta", "model_retry", "message", "run_finished")
# These messages are written for the user. Any other may name hosts, settings and exceptions.
_FOR_USERS = ("blocked",)


class Reader:
    """Who is looking. A customer is shown no details, since those are written for staff."""

    def __init__(self, person: Person, views: Sequence[RequestView] = ()) -> None:
        self.name, self.is_staff = person.name, person.approver or person.auditor
        self.views = {view.opened.request: view for view in views}

    def detail(self, text: str) -> str:
        return text if self.is_staff else ""

    def error(self, code: str, message: str) -> events.RunError:
        shown = message if code in _FOR_USERS else self.detail(message)
        return events.RunError(code=code, message=shown)

    def ruled(
        self,
        then: Literal["allow", "ask", "block"],
        event: events.ToolStarted | events.RequestOpened | events.ToolFinished,
    ) -> Ruled | None:
        if not (event.reasons and self.is_staff):
            return None
        return Ruled(then=then, reasons=event.reasons, version=event.rules_version)

    def card(self, request: str) -> Card:
        view = self.views[request]
        summary = view.without_advice
        opened, latest = view.opened, [each for each in view.sent if each.by == self.name][-1:]
        headline, noted = cautions.apart(opened)
        doubt = summary.removeprefix(outcome_opening(opened.tool))
        is_default = headline == default_summary(opened.tool, opened.arguments)
        fields = {
            "kind": view.kind,
            "summary": self.detail(doubt) if view.kind == "outcome" else summary,
            "user": opened.undo_by or opened.user,
            "headline": "" if is_default or opened.undoes or view.kind == "outcome" else headline,
            "cautions": [*opened.lapses, *noted],
            "needed": policy.needed(opened),
            "waits_for": policy.missing(opened, view.signers) if self.is_staff else None,
            "expired": view.expired,
            "may_deny": view.may_deny,
            "may_withdraw": opened.undo_by == self.name and not (view.closed or view.expired),
            "escalated": bool(opened.escalation and opened.escalation.reached),
            "refused": next((each for each in latest if each.error), None),
            "closed": _without_our_comment(view.closed),
            "may_decide": view.may_decide,
            "may_edit": view.may_edit,
            "edit_needs_another": policy.an_edit_needs_another(opened),
            "reasons": opened.reasons if self.is_staff else [],
            "signed_ahead": list(opened.signed_ahead),
            "may_stand": view.may_decide and view.may_stand,
            "numbers": [name for name, v in opened.arguments.items() if standing.is_number(v)],
            "paused": view.paused,
            "written_since": len(view.since),
        }
        return Card.model_validate(dict(opened) | fields)


class CallLog:
    """Fills in a call from its events: where it stands, and each attempt and request on the way."""

    def __init__(self, call: Call, reader: Reader, path: list[str]) -> None:
        self.call, self._reader, self._path = call, reader, path
        self._tries: list[Step] = []
        self._proposed: dict[str, Any] | None = None  # Once it has been edited.

    def apply(self, event: CallEvent) -> None:
        call = self.call
        self._end_pause(event.at)
        match event:
            case events.ToolPaused():
                self._step("pause", call.tool, "held", event.at)
            case events.ToolStarted():
                call.arguments = event.arguments
                self._start(event.at, event.arguments)
                if event.approval == "not_needed":  # Or else its request has named the rules.
                    call.steps[-1].ruled = self._reader.ruled("allow", event)
            case events.ToolPending():
                self._end("pending", event.at)
                self._attempt("pending", event.at)
            case events.ToolReconciled():
                self._end("in_doubt", event.at, f"{event.reason}\nreconcile: {event.finding}")
            case events.RequestOpened():
                self._request(event)
            case events.ToolFinished():
                self._finish(event)

    def repeat(self, at: datetime, reason: str) -> None:
        held_at = self._end_pause(at)
        self._end("interrupted", held_at or at, reason)
        self._start(at)

    def follow(self, entry: RequestEntry) -> None:
        step = next(step for step in self.call.steps if step.request == entry.request)
        fields = dict(entry) | {"what": entry.type.partition("_")[2]}
        if isinstance(entry, events.RequestSigned):
            fields["said"] = [entry.comment] if entry.comment else []
        elif not self._reader.is_staff:
            return
        place = len(step.progress) - bool(
            step.end
        )  # The decision is there already, and stays last.
        if place and step.progress[place - 1].what == fields["what"] == "reminded":
            place -= 1
            fields["times"] = step.progress.pop(place).times + 1
        step.progress.insert(place, Progress.model_validate(fields))

    def note(self, note: notes.StandingNote) -> None:
        what = note.type.removeprefix("standing_")
        said = {"by": [note.by], "detail": note.standing, "terms": note.terms}
        self._step("standing", "standing", what, note.at, end=note.at, **said)

    def _request(self, opened: events.RequestOpened) -> None:
        call, card = self.call, self._reader.card(opened.request)
        in_doubt, closed = opened.kind == "outcome", card.closed
        self._end("in_doubt" if in_doubt else "paused", opened.at, card.summary if in_doubt else "")
        call.cards.append(card)
        call.arguments = opened.arguments
        if closed and closed.arguments is not None:
            call.arguments, self._proposed = closed.arguments, self._proposed or opened.arguments
        call.changes = edits.changes(self._proposed, call.arguments)
        call.status = "proposed" if closed else "in_doubt" if in_doubt else "waiting"
        by = [closed.by] if closed and closed.by and closed.decision != "approved" else card.signers
        step = Step(
            kind="person",
            name=card.kind,
            path=self._path,
            status=closed.decision if closed else "waiting",
            start=opened.at,
            end=closed.at if closed else None,
            by=by,
            arguments=None if card.headline else opened.arguments,
            detail=card.headline,
            changes=call.changes,
            request=opened.request,
            ruled=self._reader.ruled("ask", opened),
        )
        if closed:
            said = [each for each in (closed.text, closed.comment) if each]
            step.progress = [Progress(what=closed.decision, at=closed.at, by=closed.by, said=said)]
        call.steps.append(step)

    def _finish(self, event: events.ToolFinished) -> None:
        call, ok = self.call, event.status == "ok"
        status: str = event.status
        result, kind = event.result, None
        if any(card.closed and card.closed.arguments is not None for card in call.cards):
            result = results.part(result, "result")  # It is wrapped in a note about the edit.
        if not ok:
            kind, result = results.part(result, "kind", status), results.part(result, "message")
            status = kind if kind in ("expired", "cancelled") else status
        ruled = self._reader.ruled("block", event) if event.status == "blocked" else None
        if ruled or not any(step.end is None or step.kind == "person" for step in call.steps):
            self._attempt(status, event.at)  # It never started, or `reconcile=` has settled it.
            call.steps[-1].ruled = ruled
        self._end(status, event.at, result, kind)
        call.status, call.result = status, result if ok else self._reader.detail(result)
        call.code = kind

    def _start(self, at: datetime, arguments: dict[str, Any] | None = None) -> None:
        self._attempt("running", at, arguments)
        # To go on after its own question is no new attempt.
        self._tries = [step for step in self._tries if step.status != "paused"]
        self._tries.append(self.call.steps[-1])
        self._tries[-1].changes = self.call.changes
        for number, step in enumerate(self._tries, 1) if len(self._tries) > 1 else ():
            step.attempt = number

    def _attempt(self, status: str, at: datetime, arguments: dict[str, Any] | None = None) -> None:
        self.call.status = status
        self._step("tool", self.call.tool, status, at, arguments=arguments)

    def _step(self, kind: Any, name: str, status: str, at: datetime, **more: Any) -> None:
        self.call.steps.append(
            Step(kind=kind, name=name, path=self._path, status=status, start=at, **more)
        )

    def _end_pause(self, at: datetime) -> datetime | None:
        """Returns when it began, if there was one."""
        for step in self.call.steps:
            if step.kind == "pause" and step.end is None:
                step.end = at
                return step.start
        return None

    def _end(self, status: str, at: datetime, detail: str = "", code: str | None = None) -> None:
        for step in self.call.steps:
            if step.kind == "tool" and step.end is None:
                step.status, step.end = status, at
                step.code = status if status in ("interrupted", "in_doubt") else code
                if status == "ok":
                    step.detail = detail
                else:
                    step.reason = self._reader.detail(detail)


class Fold:
    """One run, for one reader.

    Args:
        files_at: The path under which the reader may fetch `RUN/files/ID`.
        continued: A later run goes on from this one, and says its unfinished words again.
    """

    def __init__(self, story: Story, reader: Reader, files_at: str, continued: bool) -> None:
        self._story, self._reader, self._files_at = story, reader, files_at
        self._entries: list[Said | Reply] = []
        self._logs: dict[str, CallLog] = {}
        # By `parent`, since two sub-agents of one name may speak at once.
        self._drafts: dict[str | None, list[events.TextDelta | events.ReasoningDelta]] = {}
        self._turns: dict[str | None, int] = {}
        heard = {each.request for each in story.log if isinstance(each, events.RequestOpened)}
        # Standing approvals signed these in full, so they are in no event.
        self._unheard = [row.opened for id, row in story.requests.items() if id not in heard]
        self._asked_in: dict[str, CallLog] = {}
        self._given_on: dict[str, str | None] = {}
        self._answered = False
        self._end: events.RunFinished | None = None
        self.said: dict[Any, Said] = {}
        """What the user wrote and the run took, by its place in the log."""

        for entry in story.log:
            self._apply(entry)
        for deltas in list(self._drafts.values()) if not continued else ():
            text = "".join(each.text for each in deltas if each.type == "text_delta")
            self._reply(deltas[-1], text, deltas[-1].model).draft = not self._end
        for row in story.unread:
            files = self._links([events.FileInfo(**each) for each in row.files])
            key = f"{row.run} unread {row.number}"
            unread = Said(key=key, text=text_of(row.message), files=files, state="unread")
            self._entries.append(self.said.setdefault(story.run.last_seq + row.number, unread))
        self.calls: dict[str, Call] = {key: each.call for key, each in self._logs.items()}
        for key in story.held & self.calls.keys():
            self.calls[key].status = "held"
        self.transcript = self._transcript(continued)

    def _transcript(self, continued: bool) -> Transcript:
        story, end = self._story, self._end
        waits = any(row.is_open for row in story.requests.values())
        told = [each for each in story.log if not isinstance(each, notes.Note)]
        last = next((e for e in reversed(told) if e.type in _OF_A_TURN), None)
        error = end.error if end else None
        return Transcript(
            run=story.run.id,
            agent=story.run.agent,
            status=end.status if end else "waiting" if waits else "running",
            seq=told[-1].seq if told else 0,
            entries=self._entries,
            error=self._reader.error(error.code, error.message) if error else None,
            stopping=story.run.cancelling and not end,
            retrying=isinstance(last, events.ModelRetry),
            continued=continued,
            paused=story.paused,
            held=bool(story.held),
            writes=[c for c in self.calls.values() if c.is_write and c.status in ("ok", "unknown")],
        )

    def _apply(self, event: notes.Entry) -> None:
        match event:
            case events.RunStarted(continues=None) if self._story.run.kind == "agent":
                mine = [each for each in as_messages(event.input) if each.get("role") == "user"]
                self._say(event, "\n\n".join(map(text_of, mine)))
            case events.UserMessage():
                self._say(event, event.text)
            case events.RequestClosed() if event.files:
                self._say(event, "")
            case events.TextDelta() | events.ReasoningDelta():
                self._drafts.setdefault(event.parent, []).append(event)
            case events.DraftDiscarded():
                self._drafts.pop(event.parent, None)
            case events.Message():
                reply = self._reply(event, event.text, event.model)
                reply.left_out = event.left_out
                reply.calls = [self._log(event, **dict(each)).call for each in event.tool_calls]
                if not event.parent:
                    self._answered = not event.tool_calls
            case events.RunFinished():
                self._end, output = event, event.output
                # A tool that returns directly gives the output, and no message says it.
                if output is not None and not self._answered and self._story.run.kind == "agent":
                    self._reply(event, output if isinstance(output, str) else to_json(output))
            case notes.ToolRepeated() if event.key in self._logs:
                self._logs[event.key].repeat(event.at, event.reason)
            case notes.StandingNote():
                self._note_standing(event)
            case notes.MessageRefused() if self._reader.name == self._story.run.user:
                error = self._reader.error(event.code, event.reason)
                said = Said(key=str(event.at), text=event.text, state="refused", error=error)
                self._entries.append(said)
            case _ if isinstance(event, RequestEntry) and event.request in self._asked_in:
                self._asked_in[event.request].follow(event)
            case _ if isinstance(event, CallEvent):
                self._apply_to_call(event)

    def _note_standing(self, note: notes.StandingNote) -> None:
        if note.type == "standing_given":
            self._given_on[note.standing] = note.key
        key = note.key or self._given_on.get(note.standing)
        asked = (row.opened for row in self._story.requests.values() if row.call == key)
        if (opened := next(asked, None)) and (
            self._reader.is_staff or self._reader.name == note.by
        ):
            self._log_of(opened).note(note)
        for opened in list(self._unheard):
            if opened.key == note.key and note.standing in opened.signed_ahead.values():
                self._unheard.remove(opened)
                self._apply_to_call(opened)

    def _log_of(self, event: CallEvent) -> CallLog:
        if event.key not in self._logs:  # A direct call, which no model's message proposed.
            log = self._log(event, event.key, event.tool, {})
            self._reply(event, "").calls = [log.call]
        return self._logs[event.key]

    def _apply_to_call(self, event: CallEvent) -> None:
        log = self._log_of(event)
        log.apply(event)
        if isinstance(event, events.RequestOpened):
            self._asked_in[event.request] = log
        if isinstance(event, events.ToolFinished):
            log.call.files = self._links(event.files)

    def _say(
        self, event: events.RunStarted | events.UserMessage | events.RequestClosed, text: str
    ) -> None:
        said = Said(key=f"{event.run} {event.seq}", text=text, files=self._links(event.files))
        self._entries.append(self.said.setdefault(event.seq, said))

    def _reply(self, event: events.Event, text: str, model: str | None = None) -> Reply:
        """A draft and the message that it becomes have one key, so the page keeps its element."""
        parent = event.parent
        self._turns[parent] = self._turns.get(parent, 0) + 1
        deltas = self._drafts.pop(parent, [])
        reply = Reply(
            key=f"reply {self._turns[parent]}",
            agent=event.agent,
            stand_in=model == STAND_IN,
            words=markdown.render(text),
            reasoning="".join(each.text for each in deltas if each.type == "reasoning_delta"),
        )
        (self._logs[parent].call.replies if parent else self._entries).append(reply)
        return reply

    def _log(self, event: events.Event, key: str, tool: str, arguments: Any) -> CallLog:
        is_write, undo = key in self._story.writes, self._story.reversals.get(key)
        call = Call(key=key, tool=tool, arguments=arguments, is_write=is_write, undo=undo)
        self._logs[key] = CallLog(call, self._reader, event.path)
        return self._logs[key]

    def _links(self, files: Sequence[events.FileInfo]) -> list[FileLink]:
        at = f"{self._files_at}/{quote(self._story.run.id, safe='')}/files"
        return [FileLink(name=f.name, media_type=f.media_type, url=f"{at}/{f.id}") for f in files]


def _without_our_comment(closed: events.RequestClosed | None) -> events.RequestClosed | None:
    """Nobody decided a cancelled request, and its call's own line says what became of it."""
    is_ours = closed is not None and closed.decision == "cancelled"
    return closed.model_copy(update={"comment": None}) if closed and is_ours else closed
