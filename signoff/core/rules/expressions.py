"""A rule's expressions. `rule-engine` parses them, and this file checks and evaluates its tree.

Its own operators would switch a rule off in silence: to them `680 == "680"` is just false, and a
bare `amount` is true. Here one walk of the tree refuses such things twice, by a tool's schema when
the rules are set, and by the values at each call.

Importing this takes most of a second, so only rules that have an expression do.
"""

import calendar
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Context, Decimal
from functools import lru_cache, partial
from typing import Any

import rule_engine
from pydantic_core import SchemaError, SchemaValidator, core_schema
from rule_engine import ast

from signoff.core.rules.kinds import (
    ANYTHING,
    CTX,
    NAMES,
    Kind,
    Name,
    Unclear,
    name_of,
    number,
    problem_of,
)
from signoff.text import did_you_mean, preview

MOST_CHARACTERS = 20_000
MOST_DEPTH = 100
MOST_STEPS = 100_000
"""Within `[… for …]`: each item that it goes over or reads, and each 100 characters that it reads.
Everything else takes one pass over the arguments."""

Scope = dict[str, Any]
Code = Callable[[Scope], Any]

_FLAG, _NUMBER = Kind.named("true or false"), Kind.named("a number")
_TEXT, _DATE = Kind.named("text"), Kind.named("a date")
_reader = lru_cache(1000)(operator.itemgetter)
_EXACT = Context(prec=200)

_QUOTED_OR_COMMENT = re.compile(r"""(["'])(?:[^\\\n]|\\.)*?\1|#.*""")
# The first three are refused before parsing, which works out constants whatever that takes.
_REFUSED = {
    r"<<|>>|\^|\*\*": "Powers and shifts are not supported",
    r"\||&(?![.\[])": "Write `and` and `or` in words",
    r"\b\d+\.?\d*[eE][-+]?\d{3}|\b(inf|nan)\b": "Write a number in plain digits",
    r"\b[1-9]\d{0,2}\.000\b": "A number such as 1.000 is one, and not a thousand. Write 1 or 1000",
    r"\d,\d{3}, |\d, \d+,\d{3}\b": "In a list, 1,500 is two numbers. Write 1500",
    r"\b(True|False|None|TRUE|FALSE|NULL)\b": "Write `true`, `false` and `null`",
}
_HINTS = {
    r"\d[,_ '\u00a0\u202f]\d": "Write a number with nothing between its digits, as 10000 or 12.5",
    r"\b(AND|OR|NOT|IN|And|Or|Not)\b": "Write `and`, `or`, `not` and `in` in lower case",
    r"=[<>]": "Write `<=` or `>=`",
    r"(?<![=!<>])=(?![=~])|===|<>|\bis\b": "Compare with `==` or `!=`",
    r"[‘’“”„«»]": "Use straight quotes, such as 'EUR'",
    r"[<>]=?[\w\s.]+[<>]": "Write a range in two parts, as `amount > 1 and amount <= 5`",
    r"[^\0-\x7f]": "Outside quotes, use only ASCII: no special spaces, ≤ or currency signs",
    r"\bin\s*\(": "Write a list in square brackets, as ['EUR', 'USD']",
    r"\$ ?\d|\d ?([kKM]|[A-Z]{3})\b|\d%\s*$": "Write a number in plain digits, with no unit",
    r"!(?![=~])": "Write `not` in words",
}

_ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": _EXACT.add,
    "sub": _EXACT.subtract,
    "mul": _EXACT.multiply,
    "tdiv": _EXACT.divide,
    "fdiv": _EXACT.divide_int,
    "mod": _EXACT.remainder,
}
_SIZED: list[Name] = ["text", "a list"]
# Those of rule-engine's own that take little time, with what has each and what it gives.
_ATTRIBUTES: dict[str, tuple[Sequence[Name], Kind]] = {
    **dict.fromkeys(["as_lower", "as_upper"], (["text"], _TEXT)),
    **dict.fromkeys(["floor", "ceiling"], (["a number"], _NUMBER)),
    **dict.fromkeys(["year", "month", "day", "hour", "minute"], (["a date"], _NUMBER)),
    **dict.fromkeys(["days", "total_seconds"], (["a span of time"], _NUMBER)),
    "length": (_SIZED, _NUMBER),
    "is_empty": (_SIZED, _FLAG),
    "to_flt": (["text", "a number"], _NUMBER),
    "to_str": (["text", "a number"], _TEXT),
    "date": (["a date"], _DATE),
    "weekday": (["a date"], Kind.named("text", choices=list(calendar.day_name))),
}
_METHODS = {"starts_with": str.startswith, "ends_with": str.endswith}
_OVER_LISTS: dict[str, tuple[Callable[[Any], Any], Kind]] = {
    "any": (any, _FLAG),
    "all": (all, _FLAG),
    "sum": (lambda items: _total(items), _NUMBER),
    "max": (max, _NUMBER),
    "min": (min, _NUMBER),
}


class Expression:
    """Every method raises `Unclear`."""

    def __init__(self, text: str, zone: tzinfo, wanted: Sequence[Name] = ()) -> None:
        self.text, self._wanted = text.strip(), wanted
        if len(text) > MOST_CHARACTERS:
            raise Unclear(f"it has over {MOST_CHARACTERS:,} characters. Split it into several")
        bare = _QUOTED_OR_COMMENT.sub("''", text)
        if refusal := _first_of(_REFUSED, bare):
            raise Unclear(f"it cannot be read. {refusal}")
        self._context = rule_engine.Context(default_timezone=zone)
        try:
            self.tree = rule_engine.Rule(self.text, self._context).statement.expression
        except Exception as error:
            why = getattr(error, "message", "it is too long or too deep").capitalize()
            if why.startswith("Syntax error"):  # Its line numbers run on from the last one parsed.
                why = "Write it like: amount <= 1000 and (currency == 'EUR' or 'rent' in memo)"
            raise Unclear(f"it cannot be read. {_first_of(_HINTS, bare) or why}") from None
        self.code = self._compiled(ANYTHING)  # As `value`, but it can raise anything.

    def check(self, names: Kind) -> None:
        """Whether it has a meaning for a call whose arguments, with `ctx`, are of this kind."""
        self._compiled(names)

    def value(self, scope: Scope) -> Any:
        try:
            return self.code(scope)
        except Exception as error:
            raise Unclear(problem_of(error)) from None

    def _compiled(self, names: Kind) -> Code:
        walk = _Walk(self._context, names)
        code = walk.part(self.tree, *self._wanted).code
        return (lambda scope: scope.update({"#": 0}) or code(scope)) if walk.loops else code


@dataclass(frozen=True)
class _Part:
    kind: Kind
    code: Code
    is_literal: bool = False
    unchecked: Code | None = None  # For a caller that looks at the value's type itself.

    @property
    def literal(self) -> Any:
        return self.code({}) if self.is_literal else None


class _Walk:
    def __init__(self, context: rule_engine.Context, names: Kind) -> None:
        self.loops = False
        self._context, self._names = context, names
        self._variables: dict[str, Kind] = {}
        self._depth = 0

    def part(self, node: Any, *wanted: Name) -> _Part:
        """With `wanted`, its value is sure to be of one of those kinds."""
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise Unclear(f"it is over {MOST_DEPTH} deep. For many choices, write `x in [1, 2]`")
        part = self._build(node)
        self._depth -= 1
        if part.kind.name == "a secret":
            raise Unclear(f"{_called(node)} is a secret, which rules cannot read")
        return _as(part, wanted, _called(node)) if wanted else part

    def _build(self, node: Any) -> _Part:
        match node:
            case ast.ArrayExpression() | ast.SetExpression():
                return self._list([self.part(each) for each in node.value])
            case ast.MappingExpression():
                pairs = [(self.part(k, "text").code, self.part(v).code) for k, v in node.value]
                return _Part(Kind.named("an object"), lambda s: {k(s): v(s) for k, v in pairs})
            case ast.LiteralExpressionBase(value=value) if name_of(value) != "anything":
                return _Part(Kind.named(name_of(value)), lambda _: value, True)
            case ast.SymbolExpression(name=name, scope=None):
                return self._counted(self._symbol(name))
            case ast.SymbolExpression(name="now" | "today" as name):
                return _Part(_DATE, operator.itemgetter(f"${name}"))
            case ast.GetAttributeExpression():
                return self._counted(self._attribute(node))
            case ast.GetItemExpression():
                return self._counted(self._item(node))
            case ast.GetSliceExpression():
                whole = self.part(node.container, *_SIZED)
                ends = [self.part(end, "a number", "null").code for end in (node.start, node.stop)]
                return _Part(whole.kind, _applied(_slice, whole.code, *ends))
            case ast.LogicExpression():
                a, b = (self.part(each, "true or false").code for each in (node.left, node.right))
                return _Part(_FLAG, partial(_both if node.type == "and" else _either, a, b))
            case ast.UnaryExpression(type="not"):
                flag = self.part(node.right, "true or false").code
                return _Part(_FLAG, lambda scope: not flag(scope))
            case ast.UnaryExpression():
                return _Part(
                    _NUMBER, _applied(_EXACT.minus, self.part(node.right, "a number").code)
                )
            case ast.FuzzyComparisonExpression():
                return self._pattern(node)
            case ast.ComparisonExpression():
                return self._comparison(node)
            case ast.ContainsExpression():
                return self._contains(node)
            case ast.AddExpression() | ast.SubtractExpression() | ast.ArithmeticExpression():
                return self._arithmetic(node)
            case ast.CoalesceExpression():
                given, other = self.part(node.left), self.part(node.right)
                _require_alike(given.kind.name, other.kind.name, node.left)
                code = _applied(lambda a, b: b if a is None else a, given.code, other.code)
                return _Part(given.kind, code)
            case ast.TernaryExpression():
                test = self.part(node.condition, "true or false").code
                yes, no = self.part(node.case_true).code, self.part(node.case_false).code
                return _Part(ANYTHING, lambda scope: yes(scope) if test(scope) else no(scope))
            case ast.ComprehensionExpression():
                return self._loop(node)
            case ast.FunctionCallExpression():
                return self._call(node.function, node.arguments)
        raise _unsupported(node)

    def _list(self, items: list[_Part]) -> _Part:
        codes, names = [each.code for each in items], set[Name](each.kind.name for each in items)
        names.discard("null")
        if len(names - {"anything"}) > 1:
            raise Unclear(f"a list mixes {' and '.join(sorted(names))}. Give it values of one kind")
        kind = Kind.named("a list", item=Kind.named(names.pop()) if len(names) == 1 else ANYTHING)
        if all(each.is_literal for each in items):
            values = tuple(each.literal for each in items)
            return _Part(kind, lambda _: values, True)
        return _Part(kind, lambda scope: tuple(code(scope) for code in codes))

    def _symbol(self, name: str) -> _Part:
        if name in self._variables:
            return _Part(self._variables[name], operator.itemgetter(f"#{name}"))
        return _Part(_field(self._names, name, "argument"), _reader(name))

    def _attribute(self, node: Any) -> _Part:
        name, safe, of = node.name, node.safe, self.part(node.object)
        owner, (has_it, gives) = of.code, _ATTRIBUTES.get(name, ((), ANYTHING))
        if of.kind.name in ("an object", "anything"):
            gives = _field(of.kind, name, f"field of {_called(node.object)} named")
        elif of.kind.name not in has_it:
            raise Unclear(f"{_called(node.object)} is {of.kind.name}, which has no `.{name}`")

        if owner is _reader("ctx") and name in CTX.fields:
            return _Part(gives, _reader(f"ctx.{name}"))

        def code(scope: Scope) -> Any:
            value: Any = owner(scope)
            if type(value) is dict and name in value:
                return value[name]
            if name_of(value) in has_it:
                is_cast = name == "to_flt"  # Its own goes through a float, and loses digits.
                found = (
                    Decimal(str(value))
                    if is_cast
                    else self._context.resolve_attribute(None, value, name)
                )
                return number(found) if type(found) in (int, Decimal) else found
            if safe and (value is None or type(value) is dict):
                return None
            raise Unclear(f"this call has no {_called(node)}")

        return _Part(gives, code)

    def _item(self, node: Any) -> _Part:
        of, safe = self.part(node.container, "an object", "null", *_SIZED), node.safe
        key = self.part(node.item, "text", "a number")
        is_field = isinstance(key.literal, str)

        def item(whole: Any, at: Any) -> Any:
            try:
                return whole[int(at) if type(at) is Decimal else at]
            except (LookupError, TypeError):
                if safe:
                    return None
                raise Unclear(f"{_called(node.container)} has no such item") from None

        kind = _field(of.kind, key.literal, "field") if is_field else of.kind.item
        return _Part(kind, _applied(item, of.code, key.code))

    def _comparison(self, node: Any) -> _Part:
        is_order = node.type in _ORDERS
        kinds: list[Name] = ["a number", "text", "a date", "a span of time"] if is_order else []
        left, right = self.part(node.left, *kinds), self.part(node.right, *kinds)
        _require_alike(left.kind.name, right.kind.name, node.left)
        for one, other in [(left, right), (right, left)]:
            if is_order and re.fullmatch(r"[-\s]*\d[\d.,\s]*", str(one.literal)) and _is_text(one):
                raise Unclear(
                    f"it orders text by its letters, where '9' is above '10'. Leave out the quotes "
                    f"of {one.literal!r}, and write `.to_flt` after an argument that is text"
                )
            if not is_order:
                _require_choices([one.literal], other.kind)
        op = _ORDERS.get(node.type) or getattr(operator, node.type)
        first, second = left.code, right.code
        is_flag = any(type(each.literal) is bool for each in (left, right))

        def code(scope: Scope) -> Any:
            a, b = first(scope), second(scope)
            if type(a) is not type(b):
                _require_alike(name_of(a), name_of(b), node.left)
                if is_flag and (a is None or b is None):  # Left out, as for `not urgent`.
                    return op(bool(a), bool(b))
            return op(a, b)

        are_numbers = left.kind is _NUMBER and type(right.literal) is Decimal
        if are_numbers or (right.is_literal and self._is_name(node.left)):
            return _Part(_FLAG, _quick(op, left, right, code))
        return _Part(_FLAG, code)

    def _contains(self, node: Any) -> _Part:
        member = self.part(node.member)
        whole = self.part(node.container, "an object", "null", *_SIZED)
        is_piece = _is_text(member) and member.is_literal

        def require_fit(member: Name, whole: Name, items: Iterable[Name]) -> None:
            if whole == "text" and not is_piece:
                raise Unclear(
                    f"it looks for {_called(node.member)} inside a text, where 'E' is in 'EUR'. "
                    "Give a list, as in ['EUR'], or compare with `==`"
                )
            for item in items if whole == "a list" else ():
                _require_alike(member, item, node.member)

        require_fit(member.kind.name, whole.kind.name, [whole.kind.item.name])
        _require_choices(whole.literal or (), member.kind)
        _require_choices([member.literal], whole.kind.item)
        known = set[Name](map(name_of, whole.literal or ()))

        def contains(value: Any, among: Any) -> bool:
            if not among and type(among) is not str:
                return False
            require_fit(name_of(value), name_of(among), known or map(name_of, among))
            return value in among

        code = _applied(contains, member.code, whole.code)
        if known == {"text"} and type(whole.literal) is tuple and self._is_name(node.member):
            code = _quick(_is_in, member, whole, code, str)
        return self._counted(_Part(_FLAG, code), whole)

    def _pattern(self, node: Any) -> _Part:
        text, pattern = self.part(node.left, "text", "null").code, self.part(node.right).literal
        if not isinstance(pattern, str):
            raise Unclear("a pattern must be written out, in quotes")
        if "\b" in pattern:
            raise Unclear(r"in quotes, \b is a backspace. For a word's edge, double the backslash")
        whole = rf"\A(?:{pattern})" if node.type.endswith("fzm") else pattern
        try:  # Python's own engine can take for ever on text that a model wrote. This one cannot.
            schema = core_schema.str_schema(pattern=whole, regex_engine="rust-regex")
            matches = SchemaValidator(schema).isinstance_python
        except SchemaError:
            raise Unclear("a pattern cannot look ahead or behind, or refer back") from None
        wanted = node.type.startswith("eq")
        return _Part(_FLAG, lambda scope: matches(text(scope)) is wanted)

    def _arithmetic(self, node: Any) -> _Part:
        dated = {"add": operator.add, "sub": operator.sub}.get(node.type)
        kinds: list[Name] = ["a number", "a date", "a span of time"] if dated else ["a number"]
        left, right = self.part(node.left, *kinds), self.part(node.right, *kinds)

        def work_out(a: Any, b: Any) -> Any:
            if dated and isinstance(a, datetime | timedelta):
                return dated(a, b)
            return number(_ARITHMETIC[node.type](a, b))

        is_number = "a number" in (left.kind.name, right.kind.name)
        if is_number:
            _require_alike(left.kind.name, right.kind.name, node.left)
        code = _applied(work_out, left.code, right.code)
        if type(right.literal) is Decimal and self._is_name(node.left):
            code = _quick(_ARITHMETIC[node.type], left, right, code)
        return _Part(_NUMBER if is_number else ANYTHING, code)

    def _loop(self, node: Any) -> _Part:
        items, outer, name = self.part(node.iterable, "a list"), self._variables, node.variable
        if name in outer:
            raise Unclear(f"two loops call their item `{name}`. Rename one")
        self._variables, self.loops = outer | {name: items.kind.item}, True
        result = self.part(node.result)
        test = node.condition and self.part(node.condition, "true or false").code
        self._variables = outer

        def code(scope: Scope) -> tuple[Any, ...]:
            found = []
            for item in _spend(scope, items.code(scope)):
                scope[f"#{name}"] = item
                if not test or test(scope):
                    found.append(result.code(scope))
            return tuple(found)

        return _Part(Kind.named("a list", item=result.kind), code)

    def _call(self, function: Any, arguments: Sequence[Any]) -> _Part:
        match function, arguments:
            case ast.GetAttributeExpression(name=name), [piece] if name in _METHODS:
                whole, end = self.part(function.object, "text"), self.part(piece, "text")
                code = _applied(_METHODS[name], whole.code, end.code)
                if end.is_literal and self._is_name(function.object):
                    code = _quick(_METHODS[name], whole, end, code)
                return _Part(_FLAG, code)
            case ast.SymbolExpression(name="abs", scope=str()), [given]:
                return _Part(_NUMBER, _applied(_EXACT.abs, self.part(given, "a number").code))
            case ast.SymbolExpression(name="split", scope=str()), [_] | [_, _]:
                texts = (self.part(each, "text").code for each in arguments)
                pieces = _applied(lambda *given: tuple(str.split(*given)), *texts)
                return _Part(Kind.named("a list", item=_TEXT), pieces)
            case ast.SymbolExpression(name=name, scope=str()), [given] if name in _OVER_LISTS:
                (fold, kind), items = _OVER_LISTS[name], self.part(given, "a list")
                each = _as(_Part(items.kind.item, lambda v: v), [kind.name], f"an item in ${name}")
                return _Part(kind, lambda s: fold([each.code(item) for item in items.code(s)]))
        raise _unsupported(function)

    def _is_name(self, node: Any) -> bool:
        """Then it costs nothing to read twice, so the usual case can be tried first."""
        return _called(node).endswith("`") and not self._variables

    def _counted(self, part: _Part, by: _Part | None = None) -> _Part:
        """Within a loop, it costs as many steps as its value is long, or the literal `by`."""
        if not self._variables:
            return part
        if by:
            return _Part(part.kind, lambda s: (_spend(s, by.literal), part.code(s))[1])
        return _Part(part.kind, lambda scope: _spend(scope, part.code(scope)))


def _as(part: _Part, wanted: Sequence[Name], called: str) -> _Part:
    def refusal(found: Name) -> Unclear:
        remedy = ". Compare it with something" if wanted[0] == "true or false" else ""
        if (found, wanted[0]) == ("text", "a number"):
            remedy = ". To read text as a number, write `.to_flt` after it"
        return Unclear(f"{called} is {found}, where {wanted[0]} is needed{remedy}")

    def checked(scope: Scope) -> Any:
        if type(value := code(scope)) in types:
            return value
        if value is None and bool in types:  # An optional flag that was left out.
            return False
        raise refusal(name_of(value))

    if part.kind.name not in (*wanted, "anything"):
        raise refusal(part.kind.name)
    code, types = part.code, {each for each, name in NAMES.items() if name in wanted}
    return _Part(part.kind, checked, unchecked=code) if part.kind.name == "anything" else part


def _applied(function: Callable[..., Any], *codes: Code) -> Code:
    if len(codes) == 2:
        return partial(_on_two, function, *codes)
    return lambda scope: function(*[code(scope) for code in codes])


def _quick(
    function: Callable[[Any, Any], Any],
    name: _Part,
    literal: _Part,
    code: Code,
    fit: type | None = None,
) -> Code:
    """`code`, with a short way for a value whose type is `fit`, or else its literal's."""
    parts = function, name.unchecked or name.code, literal.literal, fit or type(literal.literal)
    return partial(_quickly, *parts, code)


# These are bound by `partial`, which keeps their parts together. Closures scatter them, and at a
# start, most of the time goes on fetching the rules from memory.


def _quickly(function: Any, read: Code, fixed: Any, fit: type, code: Code, scope: Scope) -> Any:
    return function(value, fixed) if type(value := read(scope)) is fit else code(scope)


def _both(first: Code, second: Code, scope: Scope) -> Any:
    return first(scope) and second(scope)


def _either(first: Code, second: Code, scope: Scope) -> Any:
    return first(scope) or second(scope)


def _on_two(function: Any, first: Code, second: Code, scope: Scope) -> Any:
    return function(first(scope), second(scope))


def _is_in(value: Any, among: Any) -> bool:
    return value in among


def _slice(whole: Any, *ends: Decimal | None) -> Any:
    return whole[slice(*(None if end is None else int(end) for end in ends))]


def _spend(scope: Scope, value: Any) -> Any:
    scope["#"] += (
        len(value) // 100 if type(value) is str else len(value) if type(value) is tuple else 1
    )
    if scope["#"] > MOST_STEPS:
        raise Unclear(f"its loops take over {MOST_STEPS:,} steps")
    return value


def _total(numbers: Iterable[Decimal]) -> Decimal:
    total = Decimal()
    for each in numbers:
        total = _EXACT.add(total, each)
    return total


def _field(of: Kind, name: str, what: str) -> Kind:
    if name not in of.fields and (of.fields or what == "argument") and of is not ANYTHING:
        quotes = " Text goes in quotes." if what == "argument" else ""
        hint = did_you_mean(name, of.fields) + quotes
        if "ctx" in of.fields and name in of.fields["ctx"].fields:
            hint = f"Did you mean `ctx.{name}`?"
        raise Unclear(f"there is no {what} `{name}`. {hint}")
    return of.field(name)


def _require_alike(one: Name, other: Name, node: Any) -> None:
    if one != other and not {one, other} & {"null", "anything"}:
        remedy = {
            "a number": ". A number has no quotes, and text has",
            "a list": ". To look for an item, write `in`",
            "a date": '. A date is written d"2026-10-31"',
        }
        hint = (remedy.get(one) or remedy.get(other, "")) if "text" in (one, other) else ""
        raise Unclear(f"{_called(node)} is {one}, and is set against {other}{hint}")


def _require_choices(literals: Iterable[Any], kind: Kind) -> None:
    choices = [each for each in kind.choices if isinstance(each, str)]
    for each in literals:
        if choices and isinstance(each, str) and each not in choices:
            raise Unclear(f"the value is never {preview(each)!r}. {did_you_mean(each, choices)}")


def _is_text(part: _Part) -> bool:
    return part.kind.name == "text"


def _unsupported(node: Any) -> Unclear:
    functions = ", ".join(f"${name}" for name in ["abs", "split", *_OVER_LISTS])
    of_text = "`.length`, `.as_lower`, `.starts_with(…)` and `.ends_with(…)`"
    return Unclear(f"{_called(node)} cannot be used so. Use {functions}, or after text {of_text}")


def _called(node: Any) -> str:
    """What a message calls a part of the expression."""
    match node:
        case ast.SymbolExpression(name=name, scope=scope):
            return f"`{'$' if scope else ''}{name}`"
        case ast.GetAttributeExpression(name=name, object=of) if _called(of).endswith("`"):
            return f"{_called(of)[:-1]}.{name}`"
    return "a value"


def _first_of(messages: dict[str, str], text: str) -> str | None:
    return next((said for pattern, said in messages.items() if re.search(pattern, text)), None)
