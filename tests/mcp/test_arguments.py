"""Which spellings of a call are the same call, and which are refused before anything starts."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from signoff import SignoffError, tool
from signoff.mcp.arguments import checked
from signoff.store.people.agents import HostedAgent, HostedTool


class Line(BaseModel):
    price: Decimal
    count: int = 1
    parts: list["Line"] | None = None


@tool
def pay(amount: Decimal, note: str = "", urgent: bool = False, line: Line | None = None): ...


def read(**arguments):
    hosted = HostedTool("pay", "", pay.parameters.schema, "", False, False, False)
    return checked(HostedAgent("bank", "", [hosted]), "pay", {"amount": 680} | arguments)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"amount": 680.0}),
        ({}, {"amount": "680.00"}),
        ({"amount": 0.1}, {"amount": "0.10"}),
        ({}, {"note": "", "urgent": False, "line": None}),
        ({}, {"note": None}),
        ({"urgent": True, "note": "a"}, {"note": "a", "urgent": "true"}),
        ({"line": {"price": 2}}, {"line": {"count": 1.0, "price": "2"}}),
        (
            {"line": {"price": 2, "parts": [{"price": 1}]}},
            {"line": {"price": 2, "parts": [{"price": "1", "count": 1}]}},
        ),
    ],
)
def test_the_same_call(one, other):
    assert read(**one) == read(**other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"amount": 680.01}),
        ({"note": "1"}, {"note": "1.0"}),
        ({"note": "a"}, {"note": "A"}),
        ({"amount": f"1.{'0' * 40}1"}, {"amount": f"1.{'0' * 40}2"}),
        ({"amount": 2**70}, {"amount": 2**70 + 1}),
    ],
)
def test_another_call(one, other):
    assert read(**one) != read(**other)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"amount": amount} for amount in ("lots", "", None, True, "NaN", "sNaN", "1e999999999")),
        {"amount": float("inf")},
        {"amout": 1},
        {"amout": None},
        {"line": {"count": 2}},
    ],
)
def test_refused(arguments):
    with pytest.raises(SignoffError, match="don't fit pay") as refusal:
        read(**arguments)
    assert refusal.value.code == "invalid_arguments"
