"""Reading a rules file, and checking it against the tools that there are."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn
from zoneinfo import ZoneInfo, available_timezones

from signoff.core.rules import CTX, PERIODS, Limit, Rule, Rules, Then, is_among
from signoff.core.rules.kinds import Kind, Name, Unclear, number
from signoff.define.approval import MOST_SIGNATURES
from signoff.define.inputs import is_group, is_name
from signoff.errors import SignoffError
from signoff.text import did_you_mean, inert, preview, span_of

if TYPE_CHECKING:
    from signoff.core.rules.expressions import Expression

MOST_CHARACTERS = 500_000
MOST_RULES = 1000
MOST_COUNTERS = 50
LONGEST_WINDOW = timedelta(days=366)

_SHARED = ("name", "tool", "agent", "when", "then", "groups")
_KEYS = {"rule": (*_SHARED, "first_time"), "limit": (*_SHARED, "sum", "per", "window", "max")}
_TOML_HINTS = {
    r"[‘’“”„«»]": "Use straight quotes.",
    r"[\u00a0\u3000\u200b]": "It has a special space. Type the line again.",
    r"=\s*[$€£¥]?\d+[, ']\d|=\s*[$€£¥]\d": "Write a number in plain digits, as 5000 or 12.5.",
    r"^\s*\[\s*(rule|limit)\s*\]": "Begin each with two brackets, as [[rule]].",
    r"^\s*\w+\s*:": "Write `=` after a key.",
    r"\\": "For a backslash, put the text in single quotes.",
    r"""=\s*(\d+[a-z]|[^\s"'\[\d])""": "Put text in quotes.",
    r'=\s*"[^"]*"[^"#]*"': "Inside double quotes, use single ones.",
}


@dataclass(frozen=True)
class Hosted:
    """A tool that some agent has. `path` is from the root down to that agent."""

    tool: str
    writes: bool
    path: tuple[str, ...]
    kind: Kind


def parse(text: str) -> Rules:
    """Raises `invalid_rules`."""
    if len(text) > MOST_CHARACTERS:
        _refuse(f"The file has over {MOST_CHARACTERS:,} characters. Shorten it.")
    given = _toml(text)
    for key in given.keys() - {"timezone", *_KEYS}:
        hint = "A rule begins with [[rule]], and a limit with [[limit]]."
        _refuse(f"The file has the unknown key {preview(key)!r}. {hint}")
    zone, found = _zone(given.get("timezone", "UTC")), []
    for kind in _KEYS:
        tables = given.get(kind, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            _refuse(f"Begin each {kind} with two brackets: [[{kind}]]")
        if len(tables) > MOST_RULES:
            _refuse(f"The file has over {MOST_RULES:,} {kind}s. Join some, with lists.")
        found += [_Table(kind, n, each, zone).read() for n, each in enumerate(tables, 1)]
    for name, count in Counter(rule.name.casefold() for rule in found).items():
        if count > 1:
            same = next(rule.name for rule in found if rule.name.casefold() == name)
            _refuse(f"{count} rules or limits are named {same!r}. Give each a name of its own.")
    if sum(bool(rule.counter) for rule in found) > MOST_COUNTERS:
        _refuse(f"The file has over {MOST_COUNTERS} limits and first_time rules. Use `per`.")
    return Rules(found, zone)


def check(rules: Rules, hosted: Sequence[Hosted]) -> list[str]:
    """Raises `invalid_rules` if a rule could apply to no call. Returns what else may be a slip."""
    return [warning for rule in rules.all for warning in _check(rule, hosted)]


def changes(old: str, new: str) -> dict[str, list[str]]:
    """What was added, changed and removed between two files that have been set."""

    def parts(text: str) -> dict[str, object]:
        given = _toml(text)
        found: dict[str, object] = (
            {"the timezone": given["timezone"]} if "timezone" in given else {}
        )
        return found | {
            f"{k} {each['name'].strip()!r}": each for k in _KEYS for each in given.get(k, [])
        }

    was, now = parts(old), parts(new)
    return {
        "Added": [name for name in now if name not in was],
        "Changed": [name for name in now if was.get(name, now[name]) != now[name]],
        "Removed": [name for name in was if name not in now],
    }


def check_names(what: str, patterns: Sequence[str], known: set[str]) -> str | None:
    """What is wrong with the first pattern that fits none of those `known`."""
    for pattern in patterns:
        if not any(is_among(name, [pattern]) for name in known):
            hint = "For several, write a list." if "," in pattern else did_you_mean(pattern, known)
            return f"no worker hosts {what} {preview(pattern)!r}. {hint}"
    return None


def title(rule: Rule) -> str:
    return f"{'Limit' if isinstance(rule, Limit) else 'Rule'} {rule.name!r}"


def _check(rule: Rule, hosted: Sequence[Hosted]) -> Iterator[str]:
    def refuse(problem: str) -> NoReturn:
        _refuse(f"{title(rule)}: {problem.rstrip('.')}{'' if problem.endswith('?') else '.'}")

    if not hosted:
        refuse("no worker has hosted an agent, so its tools are not known. Start one first")
    agents, tools = {a for each in hosted for a in each.path}, {each.tool for each in hosted}
    if problem := check_names("an agent", rule.agents, agents):
        refuse(problem)
    if problem := check_names("a tool", rule.tools, tools):
        refuse(problem)
    covered = [each for each in hosted if rule.covers(each.tool, each.writes, each.path)]
    if not covered:
        refuse("it covers no tool. Check its `tool` and its `agent`")
    problems = [(each.tool, problem) for each in covered if (problem := _misfit(rule, each))]
    if len(problems) == len(covered):
        # The tool that has the argument says more than one that lacks it.
        tool, problem = min(problems, key=lambda each: "there is no argument" in each[1])
        refuse(f"for {tool}, {problem}")
    if problems:
        unfit = preview(", ".join(dict.fromkeys(tool for tool, _ in problems)))
        fate = "blocks" if rule.then == "block" else "asks about"
        yield (
            f"{title(rule)} {fate} each call of {unfit} for which it cannot be evaluated. "
            f"Narrow its `tool`. For {problems[0][0]}, {problems[0][1]}"
        )


def _misfit(rule: Rule, hosted: Hosted) -> str | None:
    names = Kind.named("an object", fields={**hosted.kind.fields, "ctx": CTX})
    for key, expression in rule.expressions:
        try:
            expression.check(names)
        except Unclear as error:
            return f"in `{key}`, {error}"
    return None


class _Table:
    def __init__(self, kind: str, number: int, given: dict[str, Any], zone: tzinfo) -> None:
        self._kind, self._given, self._zone = kind, given, zone
        name = given.get("name")
        named = isinstance(name, str) and name.strip()
        self._title = f"{kind.capitalize()} {repr(preview(named)) if named else number}"

    def read(self) -> Rule:
        given, keys = self._given, _KEYS[self._kind]
        for key in sorted(given.keys() - {*keys}):
            hint = "Move it to the top of the file" if key == "timezone" else ""
            self._refuse(
                f"it has the unknown key {preview(key)!r}. {hint or did_you_mean(key, keys)}"
            )
        if not is_name(given.get("name")):
            self._refuse('it needs a name on one line, such as name = "small refunds"')
        then, groups = self._then(), self._texts("groups")
        if groups and then != "ask":
            self._refuse('`groups` says whom to ask, so it needs then = "ask"')
        if len(groups) > MOST_SIGNATURES or not all(map(is_group, groups)):
            self._refuse(f"`groups` takes up to {MOST_SIGNATURES} names, each on one line")
        shared: dict[str, Any] = {"name": given["name"].strip(), "then": then, "groups": groups}
        shared |= {"tools": self._texts("tool"), "agents": self._texts("agent")}
        shared["when"] = self._expression("when", "true or false")
        if self._kind == "limit":
            return self._limit(shared)
        if "first_time" in given and then == "allow":
            self._refuse('`first_time` finds what is new, so it needs then = "ask" or "block"')
        return Rule(**shared, first_time=self._expressions("first_time"))

    def _limit(self, shared: dict[str, Any]) -> Limit:
        window = str(self._given.get("window", "")).strip().lower()
        span = span_of(window)
        if re.fullmatch(r"([1-9]|1[0-2]) ?m", window):
            self._refuse(f"{self._found('window')}: minutes or months? Write min, or days as 30d")
        if window not in (*PERIODS, "run") and not (span and span <= LONGEST_WINDOW):
            choices = '"day", "week", "month", "run", or a rolling one such as "24h", up to "366d"'
            self._refuse(f"{self._found('window')}. Give {choices}")
        most = self._given.get("max")
        try:
            if type(most) not in (int, Decimal) or number(most) < 0:  # type: ignore[arg-type]
                raise Unclear
        except Unclear:
            self._refuse(f"{self._found('max')}. Give a number from 0, with no quotes: max = 5000")
        if re.fullmatch(r"[1-9]\d{0,2}\.000", str(most)):
            self._refuse(f"max = {most} is not thousands. Write it with no point")
        return Limit(
            **shared,
            sum=self._expression("sum", "a number"),
            per=self._expressions("per"),
            window=window,
            seconds=span.total_seconds() if span else 0,
            max=Decimal(most or 0),
            zone=self._zone,
        )

    def _then(self) -> Then:
        choices: list[Then] = (
            ["ask", "block"] if self._kind == "limit" else ["allow", "ask", "block"]
        )
        given = self._given.get("then", "ask" if self._kind == "limit" else "")
        for choice in choices:
            if str(given).strip().lower() == choice:
                return choice
        self._refuse(f"{self._found('then')}. Give one of: {', '.join(choices)}")

    def _texts(self, key: str) -> list[str]:
        if (given := self._given.get(key)) is None:
            return []
        listed = given if isinstance(given, list) else [given]
        if not (listed and all(isinstance(each, str) and each.strip() for each in listed)):
            self._refuse(
                f"{self._found(key)}. Give text in quotes or a list of it, or leave it out"
            )
        return [each.strip() for each in listed]

    def _expression(self, key: str, wanted: Name) -> "Expression | None":
        if isinstance(self._given.get(key), list):
            self._refuse(f"`{key}` is a list. Give one expression")
        return next(iter(self._expressions(key, wanted)), None)

    def _expressions(self, key: str, *wanted: Name) -> list["Expression"]:
        if not (texts := self._texts(key)):
            return []
        from signoff.core.rules.expressions import Expression

        try:
            return [Expression(text, self._zone, wanted) for text in texts]
        except Unclear as error:
            self._refuse(f"in `{key}`, {error}")

    def _found(self, key: str) -> str:
        given = self._given.get(key)
        shown = repr(given) if isinstance(given, str | list) else str(given)
        return f"`{key}` is {'missing' if given is None else preview(shown, 60)}"

    def _refuse(self, problem: str) -> NoReturn:
        _refuse(f"{self._title}: {problem.rstrip('.')}{'' if problem.endswith('?') else '.'}")


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"), parse_float=Decimal)
    except (ValueError, RecursionError, ArithmeticError) as error:
        at = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")[: int(at[1]) if at else None]
        hint = next((h for pattern, h in _TOML_HINTS.items() if re.search(pattern, lines[-1])), "")
        table = re.split(r"(?m)^\s*\[\[", "\n".join(lines))[-1]
        names = re.findall(r"""(?m)^\s*name\s*=\s*["'](.*)["']""", table)
        within = f", in {preview(names[0])!r}" if names else ""
        if "Cannot overwrite" in str(error) and not hint:
            hint = "A key comes twice. Is a [[rule]] or [[limit]] line missing above it?"
        _refuse(
            f"The file is not TOML{within}: {error}: {preview(lines[-1], 100)!r}. {hint}".strip()
        )


def _zone(name: object) -> tzinfo:
    if name == "UTC":
        return UTC
    # Not all that ZoneInfo takes: "localtime" would differ from worker to worker.
    known = {each.lower(): each for each in available_timezones() - {"localtime"}}
    if found := known.get(str(name).strip().replace(" ", "_").lower()):
        return ZoneInfo(found)
    _refuse(f'There is no timezone {preview(str(name))!r}. Give a place, such as "Asia/Shanghai".')


def _refuse(message: str) -> NoReturn:
    raise SignoffError("invalid_rules", inert(message)) from None
