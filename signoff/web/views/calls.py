"""A call as the page shows it: where it stands, and each attempt and request on the way."""

import json
from datetime import datetime
from typing import Any

from signoff import events
from signoff.store.record.stories import Story
from signoff.text import to_json
from signoff.web.views.reader import Reader
from signoff.web.views.shapes import Call, Step, Undo

CallEvent = (
    events.ToolStarted
    | events.ToolPending
    | events.ToolReconciled
    | events.ToolFinished
    | events.RequestOpened
)


class CallLog:
    """Builds one `Call` from its events, in their order."""

    def __init__(
        self, story: Story, reader: Reader, path: list[str], key: str, tool: str, arguments: Any
    ) -> None:
        self._story, self._reader, self._path = story, reader, path
        self.call = Call(key=key, tool=tool, arguments=arguments, is_write=key in story.writes)
        if undo := story.reversals.get(key):
            self.call.undo = Undo(status=undo.status or "waiting", by=undo.by, run=undo.run)

    def apply(self, event: CallEvent) -> None:
        call = self.call
        match event:
            case events.ToolStarted():
                call.arguments = event.arguments
                self._attempt("running", event.at, to_json(event.arguments))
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
        self._end("interrupted", at, reason)
        self._attempt("running", at)

    def _request(self, opened: events.RequestOpened) -> None:
        call, card = self.call, self._reader.card(self._story.requests[opened.request])
        in_doubt, closed = opened.kind == "outcome", card.closed
        self._end("in_doubt" if in_doubt else "paused", opened.at, card.summary if in_doubt else "")
        call.cards.append(card)
        call.arguments = opened.arguments
        call.status = "proposed" if closed else "in_doubt" if in_doubt else "waiting"
        said = [card.summary, *((closed.text, closed.comment) if closed else ())]
        by = [closed.by] if closed and closed.by and closed.decision != "approved" else card.signers
        step = Step(
            kind="person",
            name=card.kind,
            path=self._path,
            status=closed.decision if closed else "waiting",
            start=opened.at,
            end=closed.at if closed else None,
            by=by,
            detail="\n".join(filter(None, said)),
            request=opened.request,
        )
        call.steps.append(step)

    def _finish(self, event: events.ToolFinished) -> None:
        call, ok = self.call, event.status == "ok"
        status: str = event.status
        result = event.result
        if any(card.closed and card.closed.arguments is not None for card in call.cards):
            result = _field(result, "result")  # It is wrapped in a note about the edit.
        if not ok:
            kind, result = _field(result, "kind"), _field(result, "message")
            status = kind if kind in ("expired", "cancelled") else status
        if not any(step.end is None or step.kind == "person" for step in call.steps):
            self._attempt(status, event.at)  # It never started, or `reconcile=` has settled it.
        self._end(status, event.at, result)
        call.status, call.result = status, result if ok else self._reader.detail(result)

    def _attempt(self, status: str, at: datetime, detail: str = "") -> None:
        self.call.status = status
        name, path = self.call.tool, self._path
        self.call.steps.append(
            Step(kind="tool", name=name, path=path, status=status, start=at, detail=detail)
        )

    def _end(self, status: str, at: datetime, detail: str = "") -> None:
        for step in self.call.steps:
            if step.kind == "tool" and step.end is None:
                step.status, step.end = status, at
                said = [step.detail, detail if status == "ok" else self._reader.detail(detail)]
                step.detail = "\n".join(filter(None, said))


def _field(result: str, name: str) -> str:
    """One part of what the model was told, or all of it if it was rewritten or cut short."""
    try:
        return str(json.loads(result)[name])
    except (ValueError, KeyError, TypeError):
        return result
