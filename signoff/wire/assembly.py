"""From a response's JSON values to a reply, or to why there is none: what all wires share."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from signoff.define.model import Message, Reply, ToolCall
from signoff.text import clean, clean_json
from signoff.wire.faults import ErrorInBody, ModelFault
from signoff.wire.sse import DONE
from signoff.wire.usage import Tally
from signoff.wire.values import as_dicts, as_text

Kind = Literal["text", "reasoning"]
OnDelta = Callable[[Kind, str], None]

MAX_REPLY_CHARACTERS = 5_000_000
"""Text, reasoning and arguments together."""

PAUSED = "pause_turn"
"""Anthropic's own tools are not done. It goes on when it is sent the reply so far."""

GO_ON: Message = {
    "role": "user",
    "content": "[Not from the user.] Your last reply was empty. Please continue from the results "
    "above. Make no call again that already has its result.",
}
"""Added to a request that got an empty reply after a tool's result. Asking again won't help."""

_FILTERED = re.compile("filter(?!.*malformed)|safety|sensitive|recitation|prohibited|block|guard")
_BROKE = re.compile("error|abort|cancel|timeout|insufficient|malformed|unexpected")
_LENGTH = re.compile("length|max_.*tokens|context")
_CALL_AS_TEXT = re.compile(r'<tool_call>[\s\[]*\{\s*"name":\s*"([^"]*)"')


class EmptyReply(ModelFault):
    """The model ended its turn with no words and no call."""


@dataclass
class Assembly(ABC):
    """One reply in the making. Give it each value with `add`, then call `finish`.

    Attributes:
        progress: The characters of the reply so far. Keep-alives add none.
        is_thinking: The model may be silent for long, since it is not in the middle of writing.
        done: The server has said that nothing more will come.
        stray: The last object that was no part of a reply.
        finish_reason: Why the reply ended, in the words of chat completions where it has them.
    """

    on_delta: OnDelta
    offered: Collection[str] = ()
    on_discard: Callable[[], None] | None = None
    progress: int = 0
    is_thinking: bool = True
    done: bool = False
    stray: dict[str, Any] = field(default_factory=dict)
    finish_reason: str = ""
    tally: Tally = field(default_factory=Tally)
    _text: list[str] = field(default_factory=list)
    _calls: dict[str, ToolCall] = field(default_factory=dict)
    _halves: dict[Kind, str] = field(default_factory=dict)
    _refusal: str = ""
    _is_call_cut: bool = False

    @abstractmethod
    def _read(self, event: dict[str, Any]) -> None:
        """Take in one event, or a whole reply that was not streamed."""

    @abstractmethod
    def _end(self) -> dict[str, Any]:
        """Emit what is still held, and add the calls. Returns what must go back to this model."""

    @property
    def has_ended(self) -> bool:
        return bool(self.finish_reason)  # A proxy sends `[DONE]` after a cut stream too.

    def add(self, value: Any) -> None:
        if self.done or value is DONE:
            self.done = True
            return
        for event in (value,) if type(value) is dict else as_dicts(value):
            self._read(event)
        if self.progress > MAX_REPLY_CHARACTERS:
            raise endless(f"{MAX_REPLY_CHARACTERS:,} characters")

    def finish(self) -> Reply:
        """The reply. Raises `ModelFault` if what came is not one."""
        reason = self.finish_reason.lower()
        if self._refusal.strip() or reason == "refusal":
            why = self._refusal or "no reason given"
            raise ModelFault(f"The model refused: {why}", void=True, blame="content")
        if _FILTERED.search(reason):
            stopped = f"A content filter stopped the reply ({reason})."
            raise ModelFault(stopped, void=True, blame="content")
        if _BROKE.search(reason):
            raise ModelFault(f"The server gave up on the reply ({reason}).", transient=True)
        if not self.has_ended:
            raise ModelFault("The stream ended before the reply did.", transient=True)

        extra = self._end()
        while self._halves:
            self._emit(self._halves.popitem()[0], "\N{REPLACEMENT CHARACTER}")
        text, calls = "".join(self._text), list(self._calls.values())
        if _LENGTH.search(reason):
            limit = "The reply reached its length limit {}. Raise the model's max_tokens."
            if self._is_call_cut:
                raise ModelFault(limit.format("inside a tool call"), transient=True, void=True)
            if not (text.strip() or calls):
                raise ModelFault(limit.format("before any answer"), void=True)
        if not (text.strip() or calls or reason == PAUSED):
            raise EmptyReply("The model sent an empty reply.", transient=True, void=True)
        # Never run such a call: the model may only be quoting what someone planted.
        written = (
            not calls and text.rstrip().endswith("</tool_call>") and _CALL_AS_TEXT.search(text)
        )
        if written and written[1] in self.offered:
            cause = f"The model wrote its call of {written[1]} as text, so it did not run."
            remedy = "Give the server a chat template and a tool-call parser that fit the model."
            raise ModelFault(f"{cause} {remedy}", transient=True, void=True)
        return Reply(text, calls, self.tally.usage, clean(reason) or None, clean_json(extra))

    def _advance(self, piece: str, *, thinking: bool = False) -> str:
        self.progress += len(piece)
        self.is_thinking = thinking
        return piece

    def _emit(self, kind: Kind, piece: str) -> None:
        text = self._halves.pop(kind, "") + piece
        if "\ud800" <= text[-1:] <= "\udbff":  # The next piece may end this surrogate pair.
            text, self._halves[kind] = text[:-1], text[-1]
        if text := clean(text):
            if kind == "text":
                self._text.append(text)
            self.on_delta(kind, text)

    def _add_call(self, id: Any, name: Any, arguments: str, extra: dict[str, Any]) -> None:
        if not (id := clean(as_text(id))) or id in self._calls:
            id = secrets.token_hex(5)[:9]  # The strictest servers take nine letters or digits.
        name = clean(as_text(name)).strip()
        self._calls[id] = ToolCall(id, name, clean(arguments) or "{}", clean_json(extra))


def endless(limit: str) -> ModelFault:
    reason = f"The reply went on past the limit of {limit}. Set the model's max_tokens."
    return ModelFault(reason, void=True)


def raise_if_error(holder: dict[str, Any]) -> None:
    error = holder.get("error")
    if any(error.values()) if isinstance(error, dict) else error:
        raise ErrorInBody(holder)


def raise_if_bare_error(event: dict[str, Any]) -> None:
    """For an error whose fields are not inside an `error`."""
    has_code = any(event.get(key) not in (None, "", 0, 200) for key in ("code", "statusCode"))
    has_words = any(as_text(event.get(key)) for key in ("message", "msg"))
    is_named = "error" in (event.get("object"), event.get("type"))
    if is_named or (has_code and has_words) or event.get("detail") or event.get("errors"):
        raise ErrorInBody(event)
