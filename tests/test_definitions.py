"""What `@tool`, `Agent` and `Worker` accept, and what they say about a mistake."""

import enum
import sqlite3
from decimal import Decimal

import pytest
from pydantic import Field

from signoff import Agent, Approval, SignoffError, ToolContext, Worker, tool


class Priority(enum.Enum):
    LOW = "low"


def refund(ctx: ToolContext, amount: Decimal, schema: str = "a", n: int = Field(3, gt=0)) -> str:
    """Refund an order.

    Args:
        amount: In yuan.
    """


def test_the_schema_comes_from_the_signature_and_the_docstring():
    assert tool(refund).offer["function"] == {
        "name": "refund",
        "description": "Refund an order.",
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["amount"],
            "properties": {
                "amount": {"type": "number", "description": "In yuan."},
                "schema": {"type": "string", "default": "a"},
                "n": {"type": "integer", "default": 3, "exclusiveMinimum": 0},
            },
        },
    }


def test_the_body_gets_python_values_and_people_see_json():
    def file(priority: Priority, amount: Decimal = Decimal(1)): ...

    arguments = tool(file).parameters.validate('{"priority": "low"}')
    assert arguments.python == {"priority": Priority.LOW, "amount": Decimal(1)}
    assert arguments.shown == {"priority": "low", "amount": "1"}


def takes_a_connection(db: sqlite3.Connection): ...


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (
            lambda: tool(refund, approval=lambda amout: 1),
            "predicate takes 'amout'.* amount, schema",
        ),
        (lambda: tool(refund, approval=lambda amout=0: 1), "predicate takes 'amout'"),
        (lambda: tool(refund, guard=lambda ctx, order: 1), "guard takes 'order'"),
        (lambda: tool(refund, approval=Approval(summary=lambda x: "")), "summary function takes"),
        (lambda: tool(refund, approval="yes"), "True, a predicate or an Approval"),
        (lambda: tool(refund, aproval=True), "aproval"),
        (lambda: tool(refund, timeout=0), "timeout must be above 0"),
        (lambda: tool(refund, name="退款"), "Endpoints reject"),
        (lambda: tool(lambda *ids: 1, name="f"), "cannot fill"),
        (lambda: tool(takes_a_connection), "ctx.deps"),
        (lambda: Approval(approvers=[]), "approvers is empty"),
        (lambda: Agent("a", "", tools=[refund]), "Decorate it with @tool"),
        (lambda: Agent("a", "", tools=[tool(refund), tool(refund)]), "2 tools are named 'refund'"),
        (lambda: Agent("a", "", output=dict), "BaseModel"),
        (lambda: Worker([Agent("a", "")]), "SIGNOFF_MODEL and OPENAI_API_KEY"),
        (lambda: Worker([Agent("a", "", model="m")] * 2), "2 agents are named 'a'"),
    ],
)
def test_a_mistake_fails_at_definition_and_names_the_remedy(define, message):
    with pytest.raises((TypeError, ValueError, SignoffError), match=message):
        define()
