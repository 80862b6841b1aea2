"""Taking known values out of text, however they are written there.

In `matching.py` a false hit does the harm, and here a miss does. So this compares only letters and
digits, without case or accents, and a long enough piece of a value counts as the value.
"""

import html
import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from urllib.parse import quote

MASK = "***"

_COMMON = 2  # A value of up to so many characters stands in any text, by chance.
_CODE_PIECE, _PIECE = 8, 16  # With a digit in it, and without.
_HUGE = 10_000  # Then pieces that overlapped would take too much memory.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")
_DIGITS = re.compile(r"\d+(?:[.,:/'-]\d+)*")
_CUT = re.compile(r"…|\.\.\.")
_SAME_WORD = re.compile(r"\d\d|[a-zA-Z]{2}")


class Redaction:
    def __init__(self, values: Iterable[object]) -> None:
        self._common: set[str] = set()
        self._forms: set[str] = set()
        self._with_signs: set[str] = set()
        for value in values:
            text = (value if isinstance(value, str) else json.dumps(value)).strip()
            forms = {_bare(each) for each in _spellings(text)} - {""}
            if isinstance(value, bool) or min(map(len, forms), default=99) <= _COMMON:
                self._common |= forms
            else:
                self._forms |= forms
            if len(text) > _COMMON and not (text[0] + text[-1]).isalnum() and text.strip("*"):
                self._with_signs.add(text)

    def __call__(self, text: str) -> str:
        """With a mask for each value, but for the common ones."""
        if not (self._forms or self._with_signs):
            return text
        found = [*self._spans(text)]
        found += [m.span() for each in self._with_signs for m in re.finditer(re.escape(each), text)]
        hidden = bytearray(len(text))
        for start, end in found:
            hidden[start:end] = b"\1" * (end - start)
        for number in _DIGITS.finditer(text) if found else ():  # What is left would tell the rest.
            if any(hidden[slice(*number.span())]):
                hidden[slice(*number.span())] = b"\1" * len(number[0])
        return MASK.join(_between(text, hidden))

    def has_a_common_value(self, text: str) -> bool:
        """Masks in place of each 1 or "a" would ruin a text, and would tell which it is."""
        return bool(self._common) and any(_whole(self._common, text, *_located(text)))

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        bare, at = _located(text)
        yield from _whole((form for form in self._forms if len(form) < _CODE_PIECE), text, bare, at)
        for size, pieces in self._pieces.items():
            starts = (n for n in range(len(bare) - size + 1) if bare[n : n + size] in pieces)
            yield from ((at[n], at[n + size - 1] + 1) for n in starts)
        for cut in _CUT.finditer(text):  # A preview may end within a value.
            end = bisect_left(at, cut.start())
            for start in range(max(end - _PIECE, 0), end - _COMMON):
                if any(form.startswith(bare[start:end]) for form in self._forms):
                    yield at[start], cut.start()

    @cached_property
    def _pieces(self) -> dict[int, set[str]]:
        """By length."""
        found: dict[int, set[str]] = {}
        for form in (form for form in self._forms if len(form) >= _CODE_PIECE):
            for size in {_CODE_PIECE, min(len(form), _PIECE)}:
                step = size if len(form) > _HUGE else 1
                every = (form[n : n + size] for n in range(0, len(form) - size + 1, step))
                is_long = size == min(len(form), _PIECE)
                found.setdefault(size, set()).update(p for p in every if is_long or not p.isalpha())
        return found


def _spellings(text: str) -> set[str]:
    if _NUMBER.fullmatch(text):
        digits = f"{(number := Decimal(text)):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return {digits, f"{number:.2f}"} if "." in digits else {digits}
    raw = text.encode(errors="replace")
    escaped = json.dumps(text), repr(text), repr(raw)[1:], quote(raw), html.escape(text)
    return {text, *escaped}


def _whole(forms: Iterable[str], text: str, bare: str, at: list[int]) -> Iterator[tuple[int, int]]:
    """Where they stand, and are no part of a longer word or number."""
    for form in forms:
        for found in re.finditer(f"(?={re.escape(form)})", bare):
            start, end = at[found.start()], at[found.start() + len(form) - 1] + 1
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
    return "".join(map(_plain, text))


@lru_cache(10_000)
def _plain(character: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", character).casefold()))
