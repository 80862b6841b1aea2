"""Filters for chat's streamed text. Each holds back only what the next piece could change."""

import re
from collections.abc import Callable
from typing import Literal

from signoff.wire.assembly import OnDelta

_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought")}
_TOO_LONG_FOR_CHANCE = 8

# A tag that ends a line or a sentence was not written to be read, unlike one in "use </think> to".
_FIRST_TAG = re.compile(r"<think>|(?P<closing>(?<![ `'\"(])</think>)")


class Increments:
    """Gives the new part of each piece, also when every piece holds all the text so far.

    "1" then "10" proves nothing, so a second piece that extends the first waits for a third.
    """

    def __init__(self) -> None:
        self._mode: Literal["unknown", "plain", "cumulative"] = "unknown"
        self._given: list[str] = []
        self._held = ""

    def feed(self, piece: str, is_last: bool = False) -> str:
        may_repeat_all = is_last and len(piece) >= _TOO_LONG_FOR_CHANCE
        if may_repeat_all and piece in (self._held, "".join(self._given)):
            return ""
        if self._mode == "unknown" and self._given:
            before = self._held or self._given[0]
            grows = piece.startswith(before) and piece != before
            if grows and not self._held:
                self._held = piece
                return ""
            if grows and len(set(piece)) > 2:
                self._mode, self._held = "cumulative", ""
            else:
                return self.flush() + self._give(piece)
        if self._mode == "cumulative":
            piece = piece.removeprefix("".join(self._given))
        return self._give(piece)

    def flush(self) -> str:
        held, self._held, self._mode = self._held, "", "plain"
        if held and len(self._given[0]) >= _TOO_LONG_FOR_CHANCE:
            held = held.removeprefix(self._given[0])
        return self._give(held)

    def _give(self, piece: str) -> str:
        self._given.append(piece)
        return piece


class ThinkTags:
    """Sends a `<think>` block that opens the text to reasoning. Later tags are the answer's own.

    Some chat templates put the opening tag in the prompt, so only the closing one shows that the
    text was reasoning. `take_back` is then asked to undo it, and answers whether it could.
    """

    def __init__(self, on_delta: OnDelta, take_back: Callable[[], bool]) -> None:
        self._on_delta = on_delta
        self._take_back = take_back
        self._state: Literal["start", "inside", "after", "untagged", "answer"] = "start"
        self._tail = ""
        self._closing = ""
        self._held = ""

    def feed(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        match self._state:
            case "start":
                self._start(text)
            case "inside":
                self._inside(text)
            case "after":
                self._state = "answer" if text.strip() else "after"
                self._on_delta("text", text.lstrip())
            case "untagged":
                self._untagged(text)
            case "answer":
                self._on_delta("text", text)

    def flush(self) -> None:
        self._on_delta("reasoning" if self._state == "inside" else "text", self._held)

    def _start(self, text: str) -> None:
        start = text.lstrip()
        for opening, closing in _TAGS.items():
            # A server that takes the reasoning out itself may leave the closing tag behind.
            if start.startswith((opening, closing)):
                self._state, self._closing = "inside", closing
                return self.feed(start.removeprefix(opening))
            if opening.startswith(start) or closing.startswith(start):
                self._held = text
                return None
        self._state = "untagged"
        return self.feed(text)

    def _untagged(self, text: str) -> None:
        start = len(self._tail) - len("</think")  # Below zero is as zero.
        tag = _FIRST_TAG.search(self._tail + text, start) if ">" in text else None
        if tag and tag["closing"] and self._take_back():
            self._on_delta("reasoning", text[: max(tag.start() - len(self._tail), 0)])
            self._state = "after"
            self.feed(text[tag.end() - len(self._tail) :])
        else:
            self._state = "answer" if tag else "untagged"
            self._tail = (self._tail + text)[-len("</think>") :]
            self._on_delta("text", text)

    def _inside(self, text: str) -> None:
        thought, closed, rest = text.partition(self._closing)
        if not closed and self._closing.startswith(tail := text[text.rfind("<") :]):
            thought, self._held = text.removesuffix(tail), tail
        self._on_delta("reasoning", thought)
        if closed:
            self._state = "after"
            self.feed(rest)
