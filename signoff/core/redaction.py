"""Taking known values out of text, however they are written there.

In `matching.py` a false hit does the harm, and here a miss does. So this compares only letters and
digits, without case or accents, and a long enough piece of a value counts as the value.
"""

import html
import json
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from urllib.parse import quote

MASK = "***"

_COMMON = 2  # A value of up to so many characters stands in any text, by chance.
_CODE_PIECE, _PIECE = 8, 16  # With a digit in it, and without.
_ROOM = 50_000  # Characters. Beyond those, pieces that overlapped would take too much memory.
_LONGEST_WITH_SIGNS = 64  # Of a longer value, a sign at its edge tells nothing.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")
_DIGITS = re.compile(r"\d+(?:[.,:/'-]\d+)*")
_CUT = re.compile(r"…|\.\.\.")
_SAME_WORD = re.compile(r"\d\d|[a-zA-Z]{2}")

_ByLength = dict[int, set[str]]


class Redaction:
    """A search takes time by the length of its text, and not by the number of values."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        self._common: _ByLength = defaultdict(set)
        self._short: _ByLength = defaultdict(set)
        self._pieces: _ByLength = defaultdict(set)
        self._with_signs: _ByLength = defaultdict(set)
        self._beginnings: list[str] = []
        self._room = _ROOM
        self.add(values)

    def add(self, values: Iterable[object]) -> None:
        for value in values:
            text = (value if isinstance(value, str) else json.dumps(value)).strip()
            forms = {_bare(each) for each in _spellings(text)} - {""}
            is_common = isinstance(value, bool) or min(map(len, forms), default=99) <= _COMMON
            for form in forms:
                if is_common:
                    self._common[len(form)].add(form)
                else:
                    self._add(form)
            has_signs = not (text[:1] + text[-1:]).isalnum() and text.strip("*")
            if has_signs and _COMMON < len(text) <= _LONGEST_WITH_SIGNS:
                self._with_signs[len(text)].add(text)
        self._beginnings.sort()

    def _add(self, form: str) -> None:
        self._beginnings.append(form[:_PIECE])
        if len(form) < _CODE_PIECE:
            self._short[len(form)].add(form)
            return
        if overlap := len(form) <= self._room:
            self._room -= len(form)
        for size in {_CODE_PIECE, longest := min(len(form), _PIECE)}:
            starts = chain(range(0, len(form) - size, 1 if overlap else size), [len(form) - size])
            every = (form[n : n + size] for n in starts)
            self._pieces[size].update(p for p in every if size == longest or not p.isalpha())

    def __call__(self, text: str) -> str:
        """With a mask for each value, but for the common ones."""
        if not ((self._beginnings or self._with_signs) and (found := [*self._spans(text)])):
            return text
        hidden = bytearray(len(text))
        for start, end in found:
            hidden[start:end] = b"\1" * (end - start)
        for number in _DIGITS.finditer(text):  # What is left would tell the rest.
            if any(hidden[slice(*number.span())]):
                hidden[slice(*number.span())] = b"\1" * len(number[0])
        return MASK.join(_between(text, hidden))

    def has_a_common_value(self, text: str) -> bool:
        """Masks in place of each 1 or "a" would ruin a text, and would tell which it is."""
        return bool(self._common) and any(_whole(self._common, text, *_located(text)))

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        bare, at = _located(text)
        yield from _find(self._with_signs, text)
        yield from _whole(self._short, text, bare, at)
        yield from ((at[start], at[end - 1] + 1) for start, end in _find(self._pieces, bare))
        for cut in _CUT.finditer(text):  # A preview may end within a value.
            end = bisect_left(at, cut.start())
            for start in range(max(end - _PIECE, 0), end - _COMMON):
                place = bisect_left(self._beginnings, left := bare[start:end])
                if any(each.startswith(left) for each in self._beginnings[place : place + 1]):
                    yield at[start], cut.start()


def _spellings(text: str) -> set[str]:
    if _NUMBER.fullmatch(text):
        digits = f"{(number := Decimal(text)):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return {digits, f"{number:.2f}"} if "." in digits else {digits}
    if text.isascii() and text.isalnum():
        return {text}
    raw = text.encode(errors="replace")
    escaped = json.dumps(text), repr(text), repr(raw)[1:], quote(raw), html.escape(text)
    return {text, *escaped}


def _find(wanted: _ByLength, text: str) -> Iterator[tuple[int, int]]:
    for size, known in [*wanted.items()]:  # Another thread may be adding one.
        yield from (
            (n, n + size) for n in range(len(text) - size + 1) if text[n : n + size] in known
        )


def _whole(forms: _ByLength, text: str, bare: str, at: list[int]) -> Iterator[tuple[int, int]]:
    """Where they stand, and are no part of a longer word or number."""
    for first, after in _find(forms, bare):
        start, end = at[first], at[after - 1] + 1
        begins = not _SAME_WORD.match(text[max(start - 1, 0) : start + 1])
        after_an_escape = text[max(start - 2, 0) : start] in ("\\n", "\\r", "\\t")
        if (begins or after_an_escape) and not _SAME_WORD.match(text, end - 1):
            yield start, end


def _between(text: str, hidden: bytearray) -> list[str]:
    edges = [0, *(at for each in re.finditer(b"\1+", hidden) for at in each.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _located(text: str) -> tuple[str, list[int]]:
    """Its letters and digits, and the place of each."""
    return _bare(text), [at for at, character in enumerate(text) for _ in _plain(character)]


def _bare(text: str) -> str:
    return text.lower() if text.isascii() and text.isalnum() else "".join(map(_plain, text))


@lru_cache(10_000)
def _plain(character: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", character).casefold()))
