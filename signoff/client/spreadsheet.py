"""CSV in which a spreadsheet takes no text for a formula, a number or a date."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from signoff.text import cut, to_json

# Without it, Excel reads the file in the machine's own code page.
_BYTE_ORDER_MARK = "\ufeff".encode()
# Excel holds no more in a cell, counted in UTF-16, and may read the rest as further cells.
_CELL_UNITS = 32_767
_FORMULA = re.compile(r"['\t\r\n]|[\s\0-\x1f]*[=+\-@＝＋－＠]")
_CONSTANT = re.compile(r"\s*(true|false|#\S+)\s*", re.I)
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMERIC = re.compile(
    rf"(?=\D*\d)(?:[\W\d年月日时分秒]|(?:{_MONTHS})[a-z]{{0,6}}|[ap]m?|(?<=[\d.])[etz])++", re.I
)
# It comes back with the same digits. From twelve on, Excel shows 1.23457E+11.
_HARMLESS = re.compile(r"0|[1-9][0-9]{0,10}")


async def as_csv(
    record: type[BaseModel], pages: AsyncIterator[Sequence[BaseModel]]
) -> AsyncIterator[bytes]:
    """Nothing is given before the first page, so an error comes first."""
    header = _BYTE_ORDER_MARK + _lines([record.model_fields])
    async for page in pages:
        yield header + _lines(map(_cells, page))
        header = b""


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    # All quoted, or a spreadsheet that also splits at semicolons could start a cell in mid-text.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()


def _cells(record: BaseModel) -> Iterable[str]:
    for name, value in record.model_dump(mode="json").items():
        yield _whole_or_cut(_text(value) if isinstance(getattr(record, name), str) else _own(value))


def _own(value: Any) -> str:
    """One of our own times and numbers, or JSON."""
    return "" if value in (None, []) else value if isinstance(value, str) else to_json(value)


def _text(text: str) -> str:
    converted = _CONSTANT.fullmatch(text) or _NUMERIC.fullmatch(text)
    return (
        f"'{text}"
        if _FORMULA.match(text) or (converted and not _HARMLESS.fullmatch(text))
        else text
    )


def _whole_or_cut(text: str) -> str:
    if len(units := text.encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return text
    return cut(text, len(units[: 2 * (_CELL_UNITS - 40)].decode("utf-16-le", "ignore")))
