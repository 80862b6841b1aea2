"""What a tool returns reaches the model whole, or is an error that names its type."""

import array
import asyncio
import dataclasses
import enum
import io
import itertools
import json
import reprlib
import sqlite3
import threading
import time
from collections import deque, namedtuple
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import attrs
import psycopg
import pytest
import sqlalchemy
from pydantic import BaseModel, Field

from signoff import Agent, ToolError, tool
from signoff.gate import result_json
from signoff.gate.result_json import result_of
from signoff.middleware import Middleware
from signoff.testing import call, call_tool
from tests.support import last_result, until


def told(value):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(result_of(value).text, parse_constant=refuse)


@dataclasses.dataclass(slots=True)
class Box:
    held: Any


@attrs.define
class Parcel:
    kilos: float


class Status(enum.StrEnum):
    PAID = "paid"


class Report(BaseModel):
    rows: Any = Field(serialization_alias="allRows")
    day: date = date(2026, 1, 2)
    hidden: Iterable[int] = Field((), exclude=True)


@attrs.define
class Money:
    def __str__(self):
        return "5 yuan..."


class Abridged:
    def __iter__(self):
        return iter(range(3))

    def __str__(self):
        return "[0, ...]"


SHARED = [1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([float("nan"), float("inf"), -float("inf")], [None, "Infinity", "-Infinity"]),
        ([Decimal("0.10"), date(2026, 1, 2), 2**70], ["0.10", "2026-01-02", 2**70]),
        ({10, 9, "a"}, [9, 10, "a"]),
        ([b"\x00a", memoryview(b"\x00a"), io.BytesIO(b"\x00a")], ["AGE="] * 3),
        ([Box(Parcel(2)), SimpleNamespace(a=Status.PAID)], [{"held": {"kilos": 2}}, {"a": "paid"}]),
        (namedtuple("Row", "id count")(1, 2), {"id": 1, "count": 2}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({(1, "a"): 1, None: 2, date(2026, 1, 2): 3}, {"1,a": 1, "None": 2, "2026-01-02": 3}),
        ({"\ud800": "\udc00"}, {"\ufffd": "\ufffd"}),
        ([range(2), deque([Money()]), array.array("i", [1])], [[0, 1], ["5 yuan..."], [1]]),
        ([MappingProxyType({"a": 1}), {"a": 1}.items()], [{"a": 1}, [["a", 1]]]),
        ([SHARED, SHARED], [[1], [1]]),
        (Box(map(str, range(2))), {"held": ["0", "1"]}),
        (Abridged(), [0, 1, 2]),
        ([TimeoutError(), KeyError(1)], ["TimeoutError", "KeyError"]),
        (Report(rows=iter([1]), hidden=[2]), {"allRows": [1], "day": "2026-01-02"}),
        (Report(rows=[Money()]), {"allRows": ["5 yuan..."], "day": "2026-01-02"}),
    ],
)
def test_pythons_values_come_whole(value, expected):
    assert told(value) == expected


def test_rows_keep_their_columns_even_if_two_share_a_name():
    plain, joined = "SELECT 1 AS id, 'a' AS name", "SELECT 1 AS id, 2 AS id"
    expected = [[{"id": 1, "name": "a"}], [[["id", 1], ["id", 2]]]]
    (lite := sqlite3.connect(":memory:")).row_factory = sqlite3.Row
    assert told([lite.execute(plain), lite.execute(joined).fetchall()]) == expected
    with sqlalchemy.create_engine("sqlite://").connect() as db:
        assert told([db.exec_driver_sql(plain), db.exec_driver_sql(joined).all()]) == expected
        assert told(db.exec_driver_sql(plain).mappings()) == expected[0]


def test_psycopgs_cursors_and_rows_come_whole(postgres):
    query = "SELECT 0.10 AS amount, int4range(1, 3) AS span, '\\x0061'::bytea AS raw"
    row = {"amount": "0.10", "span": "[1, 3)", "raw": "AGE="}
    with psycopg.connect(postgres.new_database()) as db:
        assert told(db.execute(query)) == [list(row.values())]
        for factory in (psycopg.rows.dict_row, psycopg.rows.namedtuple_row):
            assert told(db.cursor(row_factory=factory).execute(query)) == [row]


def test_pandas_frames_come_whole():
    import pandas as pd

    records = [{"n": n, "note": "x" * 99} for n in range(80)]
    assert told(pd.DataFrame(records)) == records

    days = pd.to_datetime(["2026-01-02", None])
    gaps = pd.DataFrame({"day": days, "n": pd.array([1, None]), "x": [0.5, None]})
    rows = [{"day": "2026-01-02T00:00:00", "n": 1, "x": 0.5}, {"day": None, "n": None, "x": None}]
    assert told(gaps) == told(gaps.to_dict("records")) == rows
    assert told(Report(rows=gaps.to_dict("records")))["allRows"] == rows

    sales = pd.DataFrame({"shop": ["a", "a", "b"], "sum": [1, 2, 4]})
    assert told(sales.groupby("shop").sum()) == [{"shop": "a", "sum": 3}, {"shop": "b", "sum": 4}]
    assert told(sales[sales["sum"] > 2]) == [{"index": 2, "shop": "b", "sum": 4}]
    assert told(sales["shop"].value_counts()) == {"a": 2, "b": 1}
    assert told(sales.set_index("shop")["sum"]) == [["a", 1], ["a", 2], ["b", 4]]
    assert told([sales["sum"], sales.columns, sales["shop"].unique(), sales["sum"].sum()]) == [
        [1, 2, 4],
        ["shop", "sum"],
        ["a", "b"],
        7,
    ]
    assert told(pd.Timestamp(1)) == "1970-01-01T00:00:00.000000001"


def test_polars_frames_come_whole():
    import polars as pl

    records = [{"n": n, "day": date(2026, 1, 2), "tags": ["x" * 99]} for n in range(80)]
    frame = pl.DataFrame(records)
    assert told(frame) == told(frame.lazy()) == [r | {"day": "2026-01-02"} for r in records]
    assert told(frame["n"]) == list(range(80))
    assert told(frame["tags"]) == [["x" * 99]] * 80
    assert told(pl.Series([1, None], dtype=pl.Datetime("ns"))) == [
        "1970-01-01T00:00:00.000000001",
        None,
    ]


def test_numpys_arrays_and_scalars_come_whole():
    import numpy as np

    assert told(np.arange(2000).reshape(2, -1)) == [list(range(1000)), list(range(1000, 2000))]
    scalars = [np.int64(7), np.float32(0.1), np.float64("nan"), np.True_, np.str_("a"), np.array(3)]
    assert result_of(scalars).text == '[7, 0.1, null, true, "a", 3]'
    assert told(np.array([1, "NaT"], "datetime64[ns]")) == ["1970-01-01T00:00:00.000000001", None]
    assert told(np.ma.array([1, 2], mask=[0, 1])) == [1, None]
    assert told(np.array([(1, 2.5)], [("id", "i4"), ("x", "f8")])) == [{"id": 1, "x": 2.5}]
    assert told(Report(rows=np.arange(2)))["allRows"] == [0, 1]


class Printed:
    def __init__(self, held):
        self.held = held

    def __str__(self):
        return f"Sales:\n{self.held}"


def test_an_objects_own_text_serves_only_while_it_shows_all_that_it_holds():
    import numpy as np
    import pandas as pd
    import polars as pl

    for make in (np.array, pd.Series, pd.DataFrame, lambda n: pl.DataFrame({"n": n}), reprlib.repr):
        assert told(few := Printed(make([1, 2]))) == str(few)
        assert told(Printed(make(list(range(2000)))))["kind"] == "invalid_result"


class Broken:
    def __str__(self):
        raise RuntimeError("no")


def cyclic():
    (rows := []).append({"rows": rows})
    return rows


def deep():
    rows = []
    for _ in range(5000):
        rows = [rows]
    return rows


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: {"a": [threading.Event()]}, "type threading.Event"),
        (lambda: {object(): 1}, "type object"),
        (lambda: ElementTree.fromstring("<a>text</a>"), "Element"),
        (lambda: Box, "the class Box"),
        (lambda: 10**5000, "digits"),
        (Broken, "Broken cannot be JSON: reading it raised RuntimeError"),
        (cyclic, "contains itself"),
        (deep, "nested more than"),
    ],
)
def test_what_cannot_be_json_is_named_and_the_model_is_told_what_was_done(make, words):
    write, read = result_of(make(), final=True), result_of(make(), wrote=False)
    assert words in write.output["message"]
    assert (write.status, write.output["kind"], write.final) == ("ok", "invalid_result", False)
    assert "The action is done" in write.output["next"]
    assert (read.status, read.output["kind"]) == ("error", "invalid_result")


def in_order(steps):
    for step in steps:
        yield step()


async def in_order_async(steps):
    for step in steps:
        yield step()


def pay_with(steps, form, **options):
    def sync():
        return in_order(steps)

    async def nested():
        return Box(in_order(steps))

    async def asynchronous():
        return in_order_async(steps)

    forms = {"sync": sync, "nested": nested, "async": asynchronous}
    return tool(forms.get(form, lambda: [in_order_async(steps)]), name="pay", **options)


in_each_form = pytest.mark.parametrize("form", ["sync", "nested", "async", "async from a thread"])


@in_each_form
async def test_a_write_whose_iterator_fails_halfway_is_in_doubt(form):
    def fail():
        raise ToolError("The second payment was refused.")

    called = await call_tool(pay_with([lambda: "paid", fail], form), {})
    assert called.request.kind == "outcome"
    assert "The second payment was refused" in called.request.summary


@in_each_form
async def test_an_endless_iterator_stops_at_the_limit(form, monkeypatch):
    monkeypatch.setattr(result_json, "MAX_RESULT_CHARACTERS", 1000)
    called = await call_tool(pay_with(itertools.repeat(str), form), {})
    assert (called.status, json.loads(called.result)["kind"]) == ("ok", "result_too_large")
    assert "stopped there" in called.result


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_slow_iterator_stops_at_the_timeout(asynchronous):
    closed = threading.Event()

    def slowly():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    async def pay():
        return slowly()

    pay = tool(pay if asynchronous else lambda: slowly(), name="pay", timeout=1)
    assert "timed out" in (await call_tool(pay, {})).request.summary
    await until(closed.is_set)


async def test_a_write_is_drawn_to_its_end_though_an_item_cannot_be_json():
    paid = []
    called = await call_tool(pay_with([object, lambda: paid.append(2)], "sync"), {})
    assert (json.loads(called.result)["kind"], paid) == ("invalid_result", [2])


async def test_a_cursor_is_read_in_its_own_thread_and_a_forgotten_await_is_made_up():
    def rows():
        return sqlite3.connect(":memory:").execute("SELECT 1")

    async def rows_async():
        return [rows(), asyncio.sleep(0, "slept")]

    assert (await call_tool(tool(rows), {})).result == "[[1]]"
    assert (await call_tool(tool(rows_async), {})).result == '[[[1]], "slept"]'


async def test_a_hook_gets_the_value_itself_or_the_items_of_an_iterator(kit):
    seen = []

    class Watch(Middleware):
        async def around_tool(self, ctx, tool, arguments, proceed):
            seen.append(value := await proceed())
            return {"wrapped": value}

    tools = [tool(lambda: Parcel(2), name="weigh"), pay_with([lambda: "paid"], "sync")]
    model = kit.script(call("weigh"), call("pay"), "ok")
    await (await kit.start(Agent("a", "", tools=tools, middleware=[Watch()]), "hi")).result()

    assert seen == [Parcel(2), ["paid"]]
    assert last_result(model) == {"wrapped": ["paid"]}
