"""Finding a whole value in text, in any of the ways that people write it.

A miss only leaves a value with no origin, and a false hit vouches for it. So what is ambiguous is
no match.
"""

import html
import json
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, islice

from signoff.text import clean, to_json

Span = tuple[int, int]

# Thai, Chinese, Japanese and Korean put no space between a number and the words around it.
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
_W = rf"[^\W{_UNSPACED}]"
_WORD = re.compile(rf"{_W}+|[{_UNSPACED}]")
_NO_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_CURRENCY = "(?:usd|eur|gbp|chf|cny|rmb|jpy|inr|cad|aud|hkd|sgd)"
# Each matches at a place that is inside a word or a number.
_INSIDE = re.compile(
    rf"""(?<={_W})[-@]?{_W} | (?<={_W}[-@]){_W}                       # INV-42, ann@example
    | (?<={_W})\.(?!\d){_W} | (?<={_W}\.)(?!\d){_W}                   # example.com, but not No.42
    | (?<=\d)[.:/']\d | (?<=\d[.:/'])\d                               # 1.5, 10:30, 1/2
    | (?<=[a-z])\.\d+[a-z.]                                           # example.com.1x.test
    """,
    re.VERBOSE,
)
_INSIDE_AN_ADDRESS = re.compile(rf"(?<={_W})(?!'s\b)[.+/'?]\.?{_W}|(?<={_W}[.+/']){_W}")
# Where a value may begin or end all the same.
_BEGINS = re.compile(rf"(?<=\\[nrt])|(?<=\b{_CURRENCY})\d")
_ENDS = re.compile(
    rf"""(?<=\d){_CURRENCY}\b | (?<=\d{{4}}-\d\d-\d\d)t\d\d:
    | \.(?:pdf|csv|xlsx?|docx?|txt|png|jpe?g)\b(?![.@-]?\w)
    """,
    re.VERBOSE | re.ASCII,
)
_SIGN_OR_POINT = re.compile(r"[-−][$€£¥₹]?\Z|(?<=\W)\.\Z")
_ONE_NUMBER = re.compile(  # Any other comma or space is between two, as in 1001,680 or INV-42 680.
    r"""(?<!\d)(?<![a-z]-)(?<!\d\.)
    (?: [1-9]\d{0,2} (?:(?:,\d\d)*(?:,\d{3})+ | (?:\ \d{3})+(?!\ \d{4}) (?:,\d\d?)?) (?!\d)
      | (?<!\d,)(?:\d{1,3}(?:[.']\d{3})+|\d+),\d\d?(?!\d|,\S)
    )""",
    re.VERBOSE,
)
_FOUR = r"(?: (?=[a-z]*\d)[a-z\d]{4}\b)"
_IN_GROUPS = re.compile(  # An IBAN, or a card's number.
    rf"\b(?:[a-z]{{2}}\d\d [a-z\d]{{4}}{_FOUR}+|\d{{4}}{_FOUR}{{3,}})(?: \d{{1,3}}\b)?"
)
_WITH_A_POINT = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3})(?:\.\d+)?")
_WITH_A_COMMA = re.compile(r"(?:\d+|\d{1,3}(?:[.' ]\d{3})+),\d\d?|\d{1,3}(?:\.\d{3}){2,}")
_SEPARATORS = b" \t\n\r\v\f\x1c\x1d\x1e\x1f,.'()-"
_NO_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
# What NFKC leaves, and Chinese punctuation, with which it takes ten times as long.
_FIRST = dict.fromkeys("\x85\u1680\u2028\u2029", " ") | dict(
    zip("，：；！？（）\u2010\u2011\u2019", ",:;!?()--'", strict=True)
)
_NO_DECIMAL_COMMA = re.compile(r"，(?=\d\d?(?!\d))(?<=\d，)")
_LIST_OF_NUMBERS = re.compile(r"\[[-\d.]+,[-\d.,]+\]")
_CODE_POINT = re.compile(r"\\(?:u([\da-fA-F]{4})|x(a0))")
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|\w{2,8});")
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_CODE = 64
# These two keep a text that repeats itself from taking minutes.
_LONGEST_PATTERN, _MOST_TRIES = 500, 10_000
_TOO_LONG_FOR_CHANCE = 8


class Text:
    """Each of its forms is made when it is first needed."""

    def __init__(self, raw: str) -> None:
        self.raw = raw

    @cached_property
    def plain(self) -> str:
        """With escapes undone, or the `n` of a line break would begin the next word."""
        text = self.raw
        if text.lstrip().startswith(("{", "[", '"')):
            text = _LIST_OF_NUMBERS.sub(lambda found: found[0].replace(",", ", "), text)
            if "\\\\" not in text:  # Then this is the same, in a third of the time.
                text = text.replace("\\n", "\n")
            if "\\" in text:
                quoted = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
                with suppress(ValueError):
                    text = clean(_DECODER.decode(f'"{quoted}"'))
        return _unescaped(text)

    @cached_property
    def folded(self) -> str:
        return _fold(self.plain)

    @cached_property
    def packed(self) -> bytes:
        """Searching this is quick, and rules out nearly every text."""
        return _pack(self.folded)

    @cached_property
    def bare(self) -> str:
        return _NO_LETTER_OR_DIGIT.sub("", self.folded)

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.folded))

    @cached_property
    def _fields(self) -> set[str]:
        """Of a record: each string, as JSON spells it, and each number."""
        with suppress(ValueError, RecursionError):
            if isinstance(json.loads(self.raw), dict | list):
                pieces = _unquoted(self.raw).split('"')
                return {*pieces[1::2], *re.findall(r"[-\d.]+", "".join(pieces[::2]))}
        return set()

    def around(self, span: Span, reach: int) -> tuple[str, str, str]:
        """What stands before, at and after a match."""
        text = self.plain if len(self.plain) == len(self.folded) else self.folded
        start, end = span
        before = ("…" if start > reach else "") + text[max(start - reach, 0) : start]
        return before, text[start:end], text[end : end + reach] + "…" * (len(text) > end + reach)

    def is_field(self, span: Span) -> bool:
        """Whether a match is all of the text or one field of a record, and not within prose."""
        found = self.around(span, 0)[1]
        spelt = (_unquoted(spell(found))[1:-1] for spell in (to_json, json.dumps))
        return self.plain.strip() == found or not self._fields.isdisjoint(spelt)

    def only(self, kept: "Text") -> str:
        """With a blank for each word that `kept` lacks."""
        return _WORD.sub(lambda word: word[0] if word[0] in kept.words else "_", self.folded)


class Index:
    """Many texts as one, and their digits alone as another. Each is quicker to search."""

    def __init__(self, texts: Sequence[Text]) -> None:
        packed = [text.packed for text in texts]
        self._whole, self._digits = self._joined(packed), self._joined([*map(_digits, packed)])

    def may_have(self, value: "Value") -> Iterator[int]:
        """The numbers of the texts."""
        digits, at = _digits(value.packed), 0
        sought, (joined, ends) = (
            (digits, self._digits) if digits[4:] else (value.packed, self._whole)
        )
        while ends and (at := joined.find(sought, at)) >= 0:
            yield (number := bisect(ends, at))
            at = ends[number]

    @staticmethod
    def _joined(parts: Sequence[bytes]) -> tuple[bytes, list[int]]:
        return b" ".join(parts), list(accumulate(len(part) + 1 for part in parts))


class Value:
    def __init__(self, value: str | int | float) -> None:
        written = value if isinstance(value, str) else f"{Decimal(str(value)):f}"
        self._folded = _fold(plain := _unescaped(written)).strip()
        self._text = " ".join(self._folded.split())
        self._is_an_address = "@" in self._text or "/" in self._text
        # A tool gets it as it is written, and a look-alike of an address is another's.
        is_odd = self._is_an_address and not unicodedata.is_normalized("NFKC", written)
        self._exactly = written.strip() if is_odd or plain != written else ""
        size = self._text.removeprefix("-")
        self._size = _number(size) if len(size) <= _LONGEST_CODE and size.isascii() else None
        self._negative = self._size is not None and size != self._text
        if self._size is not None:
            size = f"{self._size:f}"
            self._digits = size.rstrip("0").rstrip(".") if "." in size else size
        self.packed = _pack(core := self._text if self._size is None else self._digits)
        self._bare = _NO_LETTER_OR_DIGIT.sub("", core)

    def find(self, text: Text) -> Span | None:
        if self.packed not in text.packed or not self._is_spelt_in(text.raw):
            return None
        spans = islice(self._spans(text.folded), _MOST_TRIES)
        return next((span for span in spans if self._is_whole(text.folded, *span)), None)

    def could_be_made_of(self, text: Text) -> bool:
        """Looser than `find`, since a tool may trim or join what it is given."""
        if self._bare and self._bare in text.bare:
            if len(self._bare) >= _TOO_LONG_FOR_CHANCE:
                return True
            broken_up = r"[\W_]*".join(self._bare)
            if self._size is None and re.search(rf"(?<!{_W}){broken_up}(?!{_W})", text.folded):
                return True
        pieces = self._words if self._size is None else None
        return bool(pieces and pieces <= text.words) or self.find(text) is not None

    def _is_spelt_in(self, raw: str) -> bool:
        return self._exactly in raw or to_json(self._exactly)[1:-1] in raw

    def _spans(self, text: str) -> Iterator[Span]:
        # As it is written, first. Compiling a pattern takes longer than most searches.
        if self._size is None and (at := text.find(self._folded)) >= 0:
            yield at, at + len(self._folded)
        if len(self._text) > _LONGEST_PATTERN:
            return
        if self._size is not None:
            for found in self._as_a_number.finditer(text):
                sign = _SIGN_OR_POINT.search(text, max(found.start() - 2, 0), found.start())
                if _number(found[0]) == self._size and bool(sign) == self._negative:
                    yield (sign or found).start(), found.end()
        if self._size is None or (self._is_a_code and self._text.isdigit()):
            at = 0
            while hit := self._as_text.search(text, at):  # A whole one may overlap a part.
                yield hit.span()
                at = hit.start() + 1

    def _is_whole(self, text: str, start: int, end: int) -> bool:
        after = text[end : end + 1] or " "
        begins, ends = (not _INSIDE.match(text, at) for at in (start, end))
        if self._is_an_address:
            begins = begins and not _INSIDE_AN_ADDRESS.match(text, start)
            ends = ends and not _INSIDE_AN_ADDRESS.match(text, end)
        else:
            is_a_login = after == "@" and not self._text.isalpha()  # ann_7@example
            ends = ends or is_a_login or bool(_ENDS.match(text, end))
        has_an_accent = unicodedata.category(after).startswith("M")
        if has_an_accent or not (ends and (begins or _BEGINS.match(text, start))):
            return False
        return not any(
            each.start() < end and start < each.end() and (each.start() < start or each.end() > end)
            for pattern in (_IN_GROUPS, _ONE_NUMBER)
            for each in pattern.finditer(text, max(start - 45, 0), end + 45)
            # The 123 of A123,50 is no amount.
            if not (start < each.start() and text[each.start() - 1].isalpha())
        )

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
        return re.compile(rf"{digits[0]}(?<!\d.){grouped}{zeros}(?!\d)", re.ASCII)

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


def _unquoted(text: str) -> str:
    """JSON in which each quote that is left begins or ends a string."""
    return text.lower().replace("\\\\", "\\u005c").replace('\\"', "\\u0022")


def _unescaped(text: str) -> str:
    """What is left in a `repr`, in JSON within JSON, or in HTML."""
    if "\\" in text:
        text = clean(_CODE_POINT.sub(lambda code: chr(int(code[1] or code[2], 16)), text))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = _NO_DECIMAL_COMMA.sub(";", text)
    for odd, plain in _FIRST.items():
        text = text.replace(odd, plain)
    # Not `casefold`: straße.de and strasse.de have different owners.
    return unicodedata.normalize("NFKC", text).lower().replace("ς", "σ")


def _pack(folded: str) -> bytes:
    return folded.encode(errors="replace").translate(None, _SEPARATORS)


def _digits(packed: bytes) -> bytes:
    return packed.translate(None, _NO_DIGITS)


def _number(written: str) -> Decimal | None:
    """1,500 is a thousand and a half, and 1.500 is one and a half, unless it goes on 1.500,00."""
    if _WITH_A_POINT.fullmatch(written):
        return Decimal(re.sub("[,' ]", "", written))
    if _WITH_A_COMMA.fullmatch(written):
        return Decimal(re.sub("[.' ]", "", written).replace(",", "."))
    return None
