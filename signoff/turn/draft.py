"""A reply in the making, and how a cut one is joined to the text that continues it."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Literal

from signoff.define.model import Message
from signoff.store.runs.turns import Delta
from signoff.wire import Pace

_GO_ON = (
    "Your last message was cut off by a connection error. Continue it from exactly where it "
    "stopped, even in the middle of a word, in the same language and format. Do not repeat any of "
    "it, and do not mention the interruption."
)

# Lengths, in UTF-8 bytes and without whitespace, past which a match is no coincidence.
# Bytes, because one Chinese character says about as much as three letters.
_REPEATED_WORD = 3
_REPEATED_NUMBER = 4
_REPEATED_TAIL = 6
_REPEATED_SYMBOLS = 12
_REPEATED_OPENING = 16
_NEVER_DOUBLED = frozenset("。，、；：")


class Draft:
    """The text that readers have, and the deltas not yet stored."""

    def __init__(self, text: str = "", shown: bool = False) -> None:
        self._pieces = [text]
        self._shown = shown or bool(text)
        self._pending: list[Delta] = []
        self.taken = int(self._shown)  # At least so many deltas have gone to the store.
        self.pace = Pace()

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def add(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if not text:
            return
        self._shown = True
        if kind == "text":
            self._pieces.append(text)
        if self._pending and self._pending[-1][0] == kind:
            text = self._pending.pop()[1] + text
        self._pending.append((kind, text))

    def discard(self) -> None:
        if self._shown:
            self._pending.append(("discard", ""))
        self._pieces, self._shown = [], False

    def become(self, text: str) -> None:
        """Make the surviving deltas spell `text`."""
        if not text.startswith(self.text):
            self.discard()
        self.add("text", text[len(self.text) :])

    def take(self) -> list[Delta]:
        taken, self._pending = self._pending, []
        self.taken += len(taken)
        return taken

    def put_back(self, taken: list[Delta]) -> None:
        self._pending[:0] = taken
        self.taken -= len(taken)


def continuation(messages: Sequence[Message], draft: str) -> list[Message]:
    """`messages`, then the draft and a request for the rest.

    A last assistant message would be shorter, but only some servers continue one.
    """
    return [*messages, {"role": "assistant", "content": draft}, {"role": "user", "content": _GO_ON}]


class OverlapTrimmer:
    """Removes from a continuation what the draft has said already, ignoring whitespace.

    Text is held only while all of it so far occurs in the draft.

    Args:
        on_restart: Called if the model began again from the top and then said something else.
            The draft is void, and the text returned is the new one from its start.
    """

    def __init__(self, draft: str, on_restart: Callable[[], None]) -> None:
        self._on_restart = on_restart
        self._draft = draft
        self._old = _squeeze(draft)
        self._held = ""
        self._new = ""
        self._found_at = 0
        self._joined = not self._old

    def feed(self, text: str) -> str:
        """The part of the continuation that readers can now see."""
        if self._joined:
            return text
        self._held += text
        self._new += _squeeze(text)
        self._found_at = self._old.find(self._new, self._found_at)
        return self.flush() if self._found_at < 0 else ""

    def flush(self) -> str:
        """What is still held. Call it when the reply has finished, and not when it was cut."""
        if self._joined:
            return ""
        self._joined = True
        overlap = self._overlap()
        opening = _shared_start(self._old, self._new)
        # An opening that the draft itself uses twice is a refrain, such as a list's.
        is_refrain = self._old.find(opening, 1) >= 0
        if len(opening) > overlap and _size(opening) >= _REPEATED_OPENING and not is_refrain:
            self._on_restart()
            return self._held
        if not overlap:
            return self._held
        rest = _after(self._held, overlap)
        gap = self._draft[len(self._draft.rstrip()) :]
        return rest.removeprefix(_shared_start(gap, rest))

    def _overlap(self) -> int:
        """How many characters both end the draft and start the continuation, on purpose."""
        old, new = self._old, self._new
        for start in range(max(len(old) - len(new), 0), len(old)):
            if old[start] == new[0] and new.startswith(tail := old[start:]):
                return len(tail) if start == 0 or self._is_repeat(tail) else 0
        return 0

    def _is_repeat(self, tail: str) -> bool:
        if tail in _NEVER_DOUBLED:
            return True
        if len(set(tail)) == 1 or not any(map(str.isalnum, tail)):
            return False  # Zeros, a rule, a table's border, 哈哈.
        if not any(map(str.isalpha, tail)):
            return _size(tail) >= _REPEATED_SYMBOLS or self._restarts_word(tail, _REPEATED_NUMBER)
        return _size(tail) >= _REPEATED_TAIL or self._restarts_word(tail, _REPEATED_WORD)

    def _restarts_word(self, tail: str, least: int) -> bool:
        """True of "the wea" and "weather". False of "bana" and "na", and of "had" and " had"."""
        before = _after(self._draft[::-1], len(tail))[:1]
        is_inside = before.isalnum() or before in (",", ".")
        return _size(tail) >= least and not is_inside and not self._held[0].isspace()


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _shared_start(a: str, b: str) -> str:
    return a[: sum(takewhile(bool, map(str.__eq__, a, b)))]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _after(text: str, count: int) -> str:
    """What follows the first `count` characters of `text` that are not whitespace."""
    return re.sub(r"\s*\S", "", text, count=count)
