"""Finding a whole value in text, in any of the ways that people write it.

A miss only leaves a value with no origin, and a false hit vouches for it. So what is ambiguous is
no match.
"""

import json
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import accumulate

from signoff.text import clean

Span = tuple[int, int]

# Thai, Chinese, Japanese and Korean put no space between a number and the words around it.
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
_W = rf"[^\W{_UNSPACED}]"
_WORD = re.compile(rf"{_W}+|[{_UNSPACED}]")
# Each matches at a place that is inside a word or a number.
_INSIDE = re.compile(
    rf"""(?<={_W})[-@]?{_W} | (?<={_W}[-@]){_W}                       # INV-42, ann@example
    | (?<={_W})\.(?!\d){_W} | (?<={_W}\.)(?!\d){_W}                   # example.com, but not No.42
    | (?<=\d)[.:/']\d | (?<=\d[.:/'])\d                               # 1.5, 10:30, 1/2
    | (?<=\d)(?<!\.\d)(?<!\.\d\d),\d\d?(?![\d,])                      # 12,50
    | (?<=\d)(?<!\d{{4}})(?<!\.\d)(?<!\.\d\d)[, ]\d{{3}}(?!\d)        # 1,500, but not 1001,500
    | (?<=\d,)\d{{1,3}}(?!\d) | (?<=\d\ )(?<!\d{{4}}\ )\d{{3}}(?!\d)
    """,
    re.VERBOSE,
)
_INSIDE_AN_ADDRESS = re.compile(rf"(?<={_W})[.+/']{_W}|(?<={_W}[.+/']){_W}")
_SIGN_OR_POINT = re.compile(r"(?<=[-−])|(?<=\W\.)")
_FOUR = r"(?: (?=[a-z]*\d)[a-z\d]{4}\b)"
_IN_GROUPS = re.compile(  # An IBAN, or a card's number.
    rf"\b(?:[a-z]{{2}}\d\d [a-z\d]{{4}}{_FOUR}+|\d{{4}}{_FOUR}{{3,}})(?: \d{{1,3}}\b)?"
)
_WITH_A_POINT = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3})(?:\.\d+)?")
_WITH_A_COMMA = re.compile(r"(?:\d+|\d{1,3}(?:[.' ]\d{3})+),\d\d?|\d{1,3}(?:\.\d{3}){2,}")
_SEPARATORS = b" \t\n\r\v\f\x1c\x1d\x1e\x1f,.'()-"
# Spaces that NFKC leaves, and Chinese punctuation, with which it takes ten times as long.
_FIRST = dict.fromkeys("\x85\u1680\u2028\u2029", " ") | dict(
    zip("，：；！？（）", ",:;!?()", strict=True)
)
_LONGEST_CODE = 64
_TOO_LONG_FOR_CHANCE = 8


class Text:
    """Each of its forms is made when it is first needed."""

    def __init__(self, raw: str) -> None:
        self.raw = raw

    @cached_property
    def plain(self) -> str:
        """With JSON's escapes undone, or the `n` of a line break would begin the next word."""
        if "\\" in self.raw and self.raw.lstrip().startswith(("{", "[", '"')):
            quoted = self.raw.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
            with suppress(ValueError):
                return clean(json.loads(f'"{quoted}"', strict=False))
        return self.raw

    @cached_property
    def folded(self) -> str:
        return _fold(self.plain)

    @cached_property
    def packed(self) -> bytes:
        """Searching this is quick, and rules out nearly every text."""
        return _pack(self.folded)

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.folded))

    @cached_property
    def _is_json(self) -> bool:
        with suppress(ValueError, RecursionError):
            return isinstance(json.loads(self.raw), dict | list)
        return False

    def around(self, span: Span, reach: int) -> tuple[str, str, str]:
        """What stands before, at and after a match."""
        text = self.plain if len(self.plain) == len(self.folded) else self.folded
        start, end = span
        before = ("…" if start > reach else "") + text[max(start - reach, 0) : start]
        return before, text[start:end], text[end : end + reach] + "…" * (len(text) > end + reach)

    def is_field(self, span: Span) -> bool:
        """Whether a match is all of the text or one field of a record, and not within prose."""
        found = self.around(span, 0)[1]
        if f'"{found}"' in self.raw or f'": {found}' in self.raw:
            return self._is_json
        return self.plain.strip() == found

    def only(self, kept: "Text") -> str:
        """With a blank for each word that `kept` lacks."""
        return _WORD.sub(lambda word: word[0] if word[0] in kept.words else "_", self.folded)


class Index:
    """Many texts as one, which is several times quicker to search."""

    def __init__(self, texts: Sequence[Text]) -> None:
        self._all = b" ".join(text.packed for text in texts)
        self._ends = list(accumulate(len(text.packed) + 1 for text in texts))

    def may_have(self, value: "Value") -> Iterator[int]:
        """The numbers of the texts."""
        at = 0
        while self._ends and (at := self._all.find(value.packed, at)) >= 0:
            yield (number := bisect(self._ends, at))
            at = self._ends[number]


class Value:
    def __init__(self, value: str | int | float) -> None:
        written = value if isinstance(value, str) else f"{Decimal(str(value)):f}"
        self._text = " ".join(_fold(written).split())
        size = self._text.removeprefix("-")
        self._size = _number(size) if len(size) <= _LONGEST_CODE and size.isascii() else None
        self._negative = self._size is not None and size != self._text
        if self._size is not None:
            size = f"{self._size:f}"
            self._digits = size.rstrip("0").rstrip(".") if "." in size else size
        self.packed = _pack(self._text if self._size is None else self._digits)

    def find(self, text: Text) -> Span | None:
        if self.packed not in text.packed:
            return None
        return next((span for span in self._spans(text.folded) if self._is_whole(text, span)), None)

    def could_be_made_of(self, text: Text) -> bool:
        """Looser than `find`, since a tool may trim or join what it is given."""
        if len(self.packed) >= _TOO_LONG_FOR_CHANCE and self.packed in text.packed:
            return True
        pieces = self._words if self._size is None else None
        return bool(pieces and pieces <= text.words) or self.find(text) is not None

    def _spans(self, text: str) -> Iterator[Span]:
        if self._size is not None:
            for found in self._as_a_number.finditer(text):
                signed = _SIGN_OR_POINT.match(text, start := found.start())
                if _number(found[0]) == self._size and bool(signed) == self._negative:
                    yield start - self._negative, found.end()
        if self._size is None or (self._is_a_code and self._text.isdigit()):
            at = 0
            while hit := self._as_text.search(text, at):  # A whole one may overlap a part.
                yield hit.span()
                at = hit.start() + 1

    def _is_whole(self, text: Text, span: Span) -> bool:
        folded, (start, end) = text.folded, span
        is_address = "@" in self._text or "/" in self._text
        is_a_login = folded[end : end + 1] == "@" and not self._text.isalpha()  # ann_7@example
        if any(
            _INSIDE.match(folded, at) or (is_address and _INSIDE_AN_ADDRESS.match(folded, at))
            for at in ([start] if is_a_login and not is_address else span)
        ):
            return False
        near = _IN_GROUPS.finditer(folded, max(start - 45, 0), end + 45)
        longer = (each for each in near if each.start() < start or each.end() > end)
        return not any(each.start() < end and start < each.end() for each in longer)

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self._text))

    @cached_property
    def _is_a_code(self) -> bool:
        """As an account's or a telephone's number is, which people break up as they like."""
        if len(self._text) > _LONGEST_CODE or not re.fullmatch(r"\+?[a-z\d ()-]+", self._text):
            return False
        return sum(map(str.isdigit, self._text)) >= 7

    # Both begin with a literal, since `re` skips to that many times faster than to a look-behind.
    @cached_property
    def _as_a_number(self) -> re.Pattern[str]:
        digits = self._digits.replace(".", "")
        zeros = "0*" if "." in self._digits else "(?:[.,]0+)?"
        grouped = "".join(f"[,.' ]?{digit}" for digit in digits[1:])
        return re.compile(rf"{digits[0]}(?<![\w].){grouped}{zeros}(?!\w)", re.ASCII)

    @cached_property
    def _as_text(self) -> re.Pattern[str]:
        if self._is_a_code:
            return re.compile(r"[\s()-]{0,2}".join(map(re.escape, self.packed.decode())))
        return re.compile(r"\s+".join(map(re.escape, self._text.split())))


def is_date(text: str) -> bool:
    return re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?|\d\d:\d\d(:[\d.]+)?", text) is not None


def is_prose(text: str) -> bool:
    """Whether it is a sentence or more, and no name. Two Chinese characters count as a word."""
    words = (each for each in _WORD.findall(text[:1000]) if each.isalpha())
    return "\n" in text.strip() or (
        sum(1 if len(each) > 1 else 0.5 for each in words) >= 6
        and (" " in text or not text.isascii())
    )


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    for odd, plain in _FIRST.items():
        text = text.replace(odd, plain)
    return unicodedata.normalize("NFKC", text).casefold()


def _pack(folded: str) -> bytes:
    return folded.encode(errors="replace").translate(None, _SEPARATORS)


def _number(written: str) -> Decimal | None:
    """1,500 is a thousand and a half, and 1.500 is one and a half, unless it goes on 1.500,00."""
    if _WITH_A_POINT.fullmatch(written):
        return Decimal(re.sub("[,' ]", "", written))
    if _WITH_A_COMMA.fullmatch(written):
        return Decimal(re.sub("[.' ]", "", written).replace(",", "."))
    return None
