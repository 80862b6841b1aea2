"""A tenant's rules and limits, and what they say of one call. `file.py` reads them from TOML.

They only speak. `clearance` weighs what they say against everything else.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Context, Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal

from signoff.core.names import loose_forms
from signoff.core.rules.kinds import ANYTHING, Kind, Unclear, problem_of
from signoff.core.rules.leaves import under
from signoff.define.templates import as_name
from signoff.text import cut

if TYPE_CHECKING:
    from signoff.core.rules.expressions import Expression

Then = Literal["allow", "ask", "block"]
Key = Callable[[str], str]
"""A hash under the tenant's key. What is counted outlives an erasure, so it is kept by these."""

EXACT = Context(prec=1000)
ORIGINS = ("user", "instruction", "file", "caller", "approver")
TOOL = "tool:"
"""Begins every other origin."""
PERIODS = ("day", "week", "month")

Read = Mapping[tuple[str, tzinfo], Any]
"""Arguments as expressions see them, by their name and the zone of their dates."""

_ZERO, _ONE = Decimal(), Decimal(1)
_NOTHING: Read = {}


@dataclass(frozen=True)
class Subject:
    """A call, as rules see it.

    Attributes:
        path: Its agents, from the root down. A rule for any of them covers it.
        arguments: As people see them, in JSON. `kind` says what they are.
        misfit: They don't fit `kind`, so nothing that reads them can be evaluated.
        undoes_with: For a reversal, the tool that is its `undo=`. A rule for that covers it too.
        values: The run's, unless a customer chose them.
        at: In seconds since the epoch.
        origins: Of its values, by dotted path. None unless `Rules.trace` says that they are needed.
    """

    tool: str
    writes: bool
    path: Sequence[str]
    arguments: Mapping[str, Any]
    kind: Kind = ANYTHING
    misfit: bool = False
    reversal: bool = False
    undoes_with: str | None = None
    run: str = ""
    user: str | None = None
    tenant: str | None = None
    groups: Collection[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    at: float = 0
    origins: Mapping[str, Sequence[str]] | None = None

    @property
    def reach(self) -> tuple[str, bool, tuple[str, ...], str | None]:
        """What `Rule.covers` takes."""
        return self.tool, self.writes, tuple(self.path), self.undoes_with


@dataclass(frozen=True)
class Ruling:
    """What one rule or limit says of a call.

    Attributes:
        by_sight: It is a warning, so only a request that names it can answer it.
        problem: Why it could not be evaluated.
    """

    name: str
    then: Then
    groups: Sequence[str] = ()
    by_sight: bool = False
    problem: str = ""


@dataclass(eq=False, slots=True)
class Share:
    """What a call adds to one total, or with no `amount`, a value that it uses for `first_time`.

    Attributes:
        bucket: Whose total it is. One that has this or `joined` as either of its own is the same.
        label: The same in words.
        since: When the window began.
    """

    counter: str
    bucket: str
    joined: str
    label: Any = None
    amount: Decimal | None = None
    since: float = 0
    rule: str = ""
    problem: str = ""


class Scope(dict[str, Any]):
    """An expression's names. Each is read when it is first used, as an argument may be huge."""

    def __init__(self, call: Subject, zone: tzinfo, read: Read = _NOTHING) -> None:
        self.call, self.zone, self._read = call, zone, read

    def __missing__(self, name: str) -> Any:
        call = self.call
        value: Any
        if name == "ctx":
            known = {"user": call.user, "agent": call.path[-1], "tenant": call.tenant}
            values = ANYTHING.read(dict(call.values), self.zone) if call.values else {}
            value = known | {"groups": tuple(call.groups), "values": values}
        elif name.startswith("ctx."):
            value = self["ctx"][name[4:]]
        elif name == "$now":
            value = datetime.fromtimestamp(call.at, self.zone)
        elif name == "$today":
            value = datetime.combine(self["$now"], time.min, self.zone)
        elif call.misfit:
            raise Unclear(_MISFIT)
        elif (name, self.zone) in self._read:
            value = self._read[name, self.zone]
        elif name in call.arguments or name in call.kind.fields:
            value = call.kind.field(name).read(call.arguments.get(name), self.zone)
        else:
            raise Unclear(f"this call has no `{name}`")
        self[name] = value
        return value


_MISFIT = "this call's arguments don't fit its tool's schema"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    name: str
    then: Then
    tools: Sequence[str] = ()
    agents: Sequence[str] = ()
    when: "Expression | None" = None
    groups: Sequence[str] = ()
    first_time: Sequence["Expression"] = ()
    unless_from: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def covers(self, tool: str, writes: bool, path: Sequence[str], also: str | None = None) -> bool:
        by_tool = any(is_among(n, self.tools) for n in (tool, also) if n) if self.tools else writes
        return by_tool and (not self.agents or any(is_among(each, self.agents) for each in path))

    @property
    def expressions(self) -> Iterator[tuple[str, "Expression"]]:
        yield from [("when", self.when)] if self.when else ()
        yield from (("first_time", each) for each in self.first_time)

    @cached_property
    def counter(self) -> str | None:
        """What it counts, if anything. A rule that is changed in other ways keeps its count."""
        return self._counting([each.text for each in self.first_time]) if self.first_time else None

    @cached_property
    def wording(self) -> list[Any]:
        """Equal for two rules that say the same."""
        written = [(key, each.text) for key, each in self.expressions]
        return [self.then, self._counting(written), sorted(self.groups), self.unless_from]

    def has_a_stray(self, call: Subject) -> bool:
        """Whether a value under `unless_from` is from none of its sources."""
        for path, sources in self.unless_from.items():
            if call.misfit:
                raise Unclear(_MISFIT)
            for leaf in under(path, call.arguments, call.kind):
                if not any(is_among(o, sources) for o in (call.origins or {}).get(leaf.path, ())):
                    return True
        return False

    def shares(self, scope: Scope, key: Key) -> list[Share]:
        if scope.call.reversal:
            return []
        values = [each.value(scope) for each in self.first_time]
        # Of a list of recipients, each is new or not by itself.
        several = values[0] if len(values) == 1 and type(values[0]) is tuple else None
        spelt = map(as_name, [values] if several is None else ([each] for each in several))
        # A read that looks an account up must not make it known to a write.
        plain = {f"{scope.call.writes} {''.join(str(each).casefold().split())}" for each in spelt}
        counter = key(self.counter or "")
        return [Share(counter, key(each), "", rule=self.name) for each in plain]

    def is_tripped(self, shares: Sequence[Share], used: Mapping[Share, Decimal]) -> bool:
        return any(not used[share] for share in shares)

    @cached_property
    def plain_ruling(self) -> Ruling:
        return self.ruling("")

    def ruling(self, problem: str) -> Ruling:
        then = "ask" if problem and self.then == "allow" else self.then
        by_sight = bool(problem or self.counter or self.unless_from)
        return Ruling(self.name, then, self.groups, by_sight, problem)

    def _counting(self, *what: object) -> str:
        return json.dumps([sorted(self.tools), sorted(self.agents), *what])


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(Rule):
    """`window` is as it was typed, and `seconds` is the length of a rolling one."""

    sum: "Expression | None"
    per: Sequence["Expression"]
    window: str
    seconds: float
    max: Decimal
    zone: tzinfo

    @property
    def expressions(self) -> Iterator[tuple[str, "Expression"]]:
        yield from super().expressions
        yield from [("sum", self.sum)] if self.sum else ()
        yield from (("per", each) for each in self.per)

    @cached_property
    def counter(self) -> str:
        written = [(key, each.text) for key, each in self.expressions]
        zone = str(self.zone) if self.window in PERIODS else None
        return self._counting(written, self.seconds or self.window, zone)

    def since(self, at: float) -> float:
        """When the window that has this moment began. A week begins on Monday."""
        if self.window not in PERIODS:
            return at - self.seconds if self.seconds else 0
        return _beginning(self.window, datetime.fromtimestamp(at, self.zone).date(), self.zone)

    def shares(self, scope: Scope, key: Key) -> list[Share]:
        """A call that it cannot evaluate counts for as much as can be told."""
        if scope.call.reversal and not self.tools:  # Or a payment that is undone would count twice.
            return []
        problems: list[str] = []

        def value(expression: "Expression | None", absent: Any, unclear: Any) -> Any:
            try:
                return expression.value(scope) if expression else absent
            except Unclear as error:
                problems.append(str(error))
                return unclear

        if not value(self.when, True, True):
            return []
        amount = max(value(self.sum, _ONE, _ZERO), _ZERO)
        names = tuple([_name(value(each, None, None)) for each in self.per])
        run = [scope.call.run] if self.window == "run" else []
        bucket, joined, label = _whose(key, names, *run)
        since, problem = self.since(scope.call.at), next(iter(problems), "")
        return [Share(key(self.counter), bucket, joined, label, amount, since, self.name, problem)]

    def is_tripped(self, shares: Sequence[Share], used: Mapping[Share, Decimal]) -> bool:
        [share] = shares
        return EXACT.add(used[share], share.amount or 0) > self.max


@dataclass(frozen=True, eq=False)
class Rules:
    """One file. `all` has its rules and its limits."""

    all: Sequence[Rule] = ()
    zone: tzinfo = UTC

    @property
    def limits(self) -> list[Limit]:
        return [each for each in self.all if isinstance(each, Limit)]

    @cached_property
    def reads_groups(self) -> bool:
        return any("groups" in e.text for rule in self.all for _, e in rule.expressions)

    @cached_property
    def covering(self) -> Callable[..., Sequence[Rule]]:
        """In the order of their names, so that nothing can depend on the file's."""
        ordered = sorted(self.all, key=lambda rule: rule.name)
        return lru_cache(1000)(lambda *call: [rule for rule in ordered if rule.covers(*call)])

    @cached_property
    def counting(self) -> Callable[..., Sequence[Rule]]:
        """Those of `covering` that have shares."""
        return lru_cache(1000)(lambda *call: [r for r in self.covering(*call) if r.counter])

    def trace(self, call: Subject) -> bool:
        """Whether it takes the call's origins to rule on it."""
        return self._any_traces and any(rule.unless_from for rule in self.covering(*call.reach))

    def read(self, call: Subject) -> Read:
        """The arguments that an expression may name."""
        texts = [e.text for rule in self.covering(*call.reach) for _, e in rule.expressions]
        scope, found = Scope(call, self.zone), {}
        for name in call.arguments:
            with suppress(Unclear):
                if any(name in text for text in texts):
                    found[name, self.zone] = scope[name]
        return found

    @cached_property
    def _any_traces(self) -> bool:
        return any(rule.unless_from for rule in self.all)

    def shares(self, call: Subject, key: Key, scope: Scope | None = None) -> list[Share]:
        """What the call takes if it starts. Two limits that count the same have one each.

        Give this and `rulings` one `scope`, and the call's arguments are read only once.
        """
        scope, found = Scope(call, self.zone) if scope is None else scope, list[Share]()
        for rule in self.counting(*call.reach):
            try:
                found += rule.shares(scope, key)
            except Unclear as error:
                found.append(Share("", "", "", rule=rule.name, problem=str(error)))
        return found

    def rulings(
        self, call: Subject, used: Mapping[Share, Decimal], scope: Scope | None = None
    ) -> list[Ruling]:
        """Of those that apply. `used` has the total so far for each of the call's `shares`."""
        scope, found = Scope(call, self.zone) if scope is None else scope, list[Ruling]()
        for applies, rule in self._conditions(*call.reach):
            try:
                if applies is not None and not applies(scope):
                    continue
                if rule.unless_from and not rule.has_a_stray(call):
                    continue
                problem = ""
            except Exception as error:
                problem = problem_of(error)
            if rule.counter:
                if not (own := [share for share in used if share.rule == rule.name]):
                    continue
                if not ((problem := problem or own[0].problem) or rule.is_tripped(own, used)):
                    continue
            if not (call.reversal and rule.then == "allow"):
                found.append(rule.ruling(problem) if problem else rule.plain_ruling)
        return found

    @cached_property
    def _conditions(self) -> Callable[..., Sequence[tuple[Any, Rule]]]:
        def of(*call: Any) -> list[tuple[Any, Rule]]:
            return [(rule.when and rule.when.code, rule) for rule in self.covering(*call)]

        return lru_cache(1000)(of)


NONE = Rules()


def is_among(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@lru_cache(100)
def _beginning(period: str, day: date, zone: tzinfo) -> float:
    back = {"day": 0, "week": day.weekday(), "month": day.day - 1}[period]
    return datetime.combine(day - timedelta(days=back), time.min, zone).timestamp()


@lru_cache(1000)
def _whose(key: Key, names: tuple[str | None, ...], *run: str) -> tuple[str, str, Any]:
    """A share's `bucket`, `joined` and `label`."""
    forms = [loose_forms(name or "") for name in names]
    # No form has a line break, and nor has a run's id.
    bucket, joined = (key("\n".join([*(each[n] for each in forms), *run])) for n in (0, 1))
    shown = [*(name and cut(name, 200) for name in names), *run]
    return bucket, joined, shown if len(shown) > 1 else next(iter(shown), None)


def _name(value: Any) -> str | None:
    """`as_name`, which is slow to find that text is text."""
    return value if type(value) is str and value.strip() else as_name(value)
