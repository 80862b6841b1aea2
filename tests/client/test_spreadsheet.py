"""What a spreadsheet would compute, convert or split stays one cell of text."""

import csv
import io
from datetime import UTC, datetime

from pydantic import BaseModel

from signoff.client.spreadsheet import as_csv

FORMULAS = ["=1+1", "+1", "-1", "@A1", "\t=1", " \n=1", "＝1", "'quoted", "TRUE", "#N/A"]
NUMBERS = ["007", "6222021234567890123", "123456789012", "1.50", "1,000", "12e5", "1.5E+3", " 12"]
NUMBERS += ["5%", "$5", "(5)", "¥680", "１２３", "6222 0212 3456", "1 1/2"]
DATES = ["2026-10-01", "1/2", "3-4", "7:1.1", "10:30 PM", "Mar 1", "SEPT2", "1-Dec", "10月1日"]
DATES += ["2026-10-01T10:00:00Z", "1 September 2026"]
PLAIN = ["12345", "0", "run-0012e5:1.1", "DE89370400440532013000", "May", "张三", "pay 5", "e5"]


class Row(BaseModel):
    text: str
    at: datetime = datetime(2026, 10, 1, tzinfo=UTC)
    id: int = 10**12


async def exported(texts):
    async def pages():
        yield [Row(text=text) for text in texts]

    return b"".join([chunk async for chunk in as_csv(Row, pages())])


async def cells(texts):
    return list(csv.reader(io.StringIO((await exported(texts)).decode("utf-8-sig"))))[1:]


async def test_only_text_that_would_not_stay_as_it_is_gets_an_apostrophe():
    marked = [*FORMULAS, *NUMBERS, *DATES]
    found = await cells([*marked, *PLAIN])
    assert [text for text, *_ in found] == [*(f"'{text}" for text in marked), *PLAIN]
    assert found[0][1:] == ["2026-10-01T00:00:00Z", "1000000000000"]


async def test_a_cell_is_cut_before_a_spreadsheet_would_spill_it_into_others():
    whole, long = "x" * 32_767, "x" + "😀" * 17_000 + ",=1+1"
    [kept, *_], [shortened, *_] = await cells([whole, long])
    assert kept == whole
    assert shortened.endswith("😀… (17,006 characters)")
    assert len(shortened.encode("utf-16-le")) <= 2 * 32_767
