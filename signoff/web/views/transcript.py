"""A run's events, folded into the conversation that a person reads."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from signoff import events
from signoff.core import notes
from signoff.store.record.stories import Story
from signoff.text import text_of, to_json
from signoff.web.views import markdown
from signoff.web.views.calls import CallEvent, CallLog
from signoff.web.views.reader import Reader
from signoff.web.views.shapes import Call, FileLink, Reply, Said, Transcript

STAND_IN = "stand-in"
_OF_A_TURN = ("text_delta", "reasoning_delta", "model_retry", "message", "run_finished")


class Fold:
    """One run, for one reader.

    Args:
        files_at: The path under which the reader may fetch `RUN/files/ID`.
        continued: A later run goes on from this one, and says its unfinished words again.
    """

    def __init__(
        self, story: Story, reader: Reader, files_at: str = "runs", continued: bool = False
    ) -> None:
        self._story, self._reader, self._files_at = story, reader, files_at
        self._entries: list[Said | Reply] = []
        self._logs: dict[str, CallLog] = {}
        # By `parent`, since two sub-agents of one name may speak at once.
        self._drafts: dict[str | None, list[events.TextDelta | events.ReasoningDelta]] = {}
        self._turns: dict[str | None, int] = {}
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
        self.transcript = self._transcript(continued)

    def _transcript(self, continued: bool) -> Transcript:
        story, end = self._story, self._end
        waits = any(row.is_open for row in story.requests.values())
        told = [each for each in story.log if not isinstance(each, notes.Note)]
        last = next((e for e in reversed(told) if e.type in _OF_A_TURN), None)
        error = end.error if end else None
        return Transcript(
            run=story.run.id,
            status=end.status if end else "waiting" if waits else "running",
            seq=told[-1].seq if told else 0,
            entries=self._entries,
            error=self._reader.error(error.code, error.message) if error else None,
            stopping=story.run.cancelling and not end,
            retrying=isinstance(last, events.ModelRetry),
            continued=continued,
            writes=[c for c in self.calls.values() if c.is_write and c.status in ("ok", "unknown")],
        )

    def _apply(self, event: notes.Entry) -> None:
        match event:
            case events.RunStarted(continues=None) if self._story.run.kind == "agent":
                given = event.input
                mine = [given] if isinstance(given, str) else map(text_of, _from_user(given))
                self._say(event, "\n\n".join(mine))
            case events.UserMessage():
                self._say(event, event.text)
            case events.TextDelta() | events.ReasoningDelta():
                self._drafts.setdefault(event.parent, []).append(event)
            case events.DraftDiscarded():
                self._drafts.pop(event.parent, None)
            case events.Message():
                reply = self._reply(event, event.text, event.model)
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
            case notes.MessageRefused() if self._reader.person.name == self._story.run.user:
                reason = self._reader.error(event.code, event.reason).message
                said = Said(key=str(event.at), text=event.text, state="refused", reason=reason)
                self._entries.append(said)
            case _ if isinstance(event, CallEvent):
                self._apply_to_call(event)

    def _apply_to_call(self, event: CallEvent) -> None:
        if event.key not in self._logs:  # A direct call, which no model's message proposed.
            log = self._log(event, event.key, event.tool, {})
            self._reply(event, "").calls = [log.call]
        log = self._logs[event.key]
        log.apply(event)
        if isinstance(event, events.ToolFinished):
            log.call.files = self._links(event.files)

    def _say(self, event: events.RunStarted | events.UserMessage, text: str) -> None:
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
        self._logs[key] = CallLog(self._story, self._reader, event.path, key, tool, arguments)
        return self._logs[key]

    def _links(self, files: Sequence[events.FileInfo]) -> list[FileLink]:
        at = f"{self._files_at}/{quote(self._story.run.id, safe='')}/files"
        return [FileLink(name=f.name, media_type=f.media_type, url=f"{at}/{f.id}") for f in files]


def _from_user(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [message for message in messages if message.get("role") == "user"]
