"""A rule's condition as a tree that the page can put into words, in either language."""

from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from signoff.text import to_json

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NEGATED = {"in": "not_in", "has": "lacks", "is_true": "is_false"}


class Condition(BaseModel):
    """`and` or `or` over its `parts`, or a test of a `name` against `values` as they are typed."""

    test: str
    parts: list["Condition"] = []
    name: str = ""
    values: list[str] = []


class _TooHard(Exception):
    pass


def simple(tree: Any) -> Condition | None:
    """None unless all of it is simple. Words that left a part out would say something untrue."""
    try:
        return _condition(tree)
    except _TooHard:
        return None


def _condition(node: Any) -> Condition:
    from rule_engine import ast  # Slow to import, and a gateway may never need it.

    match node:
        case ast.LogicExpression(type=test):
            sides = map(_condition, (node.left, node.right))
            parts = [part for s in sides for part in (s.parts if s.test == test else [s])]
            return Condition(test=test, parts=parts)
        case ast.UnaryExpression(type="not"):
            if (inner := _condition(node.right)).test in _NEGATED:
                return inner.model_copy(update={"test": _NEGATED[inner.test]})
        case ast.ComparisonExpression(type=test, left=left, right=right) if test in _MIRRORED:
            if isinstance(left, ast.LiteralExpressionBase):
                test, left, right = _MIRRORED[test], right, left
            return Condition(test=test, name=_name(left), values=[_value(right)])
        case ast.ContainsExpression(container=ast.ArrayExpression(value=[_, *_] as items)):
            return Condition(test="in", name=_name(node.member), values=[*map(_value, items)])
        case ast.ContainsExpression():
            return Condition(test="has", name=_name(node.container), values=[_value(node.member)])
        case ast.SymbolExpression() | ast.GetAttributeExpression():
            return Condition(test="is_true", name=_name(node))
    raise _TooHard


def _name(node: Any) -> str:
    from rule_engine import ast

    match node:
        case ast.SymbolExpression(scope=None):
            return str(node.name)
        case ast.GetAttributeExpression():
            return f"{_name(node.object)}.{node.name}"
    raise _TooHard


def _value(node: Any) -> str:
    from rule_engine import ast

    match node:
        case ast.LiteralExpressionBase(value=Decimal() as number):
            return f"{number:f}"
        case ast.LiteralExpressionBase(value=str() | bool() | None as value):
            return to_json(value)
    return _name(node)
