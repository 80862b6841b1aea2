"""Reading a rules file, and checking it against the tools that there are."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn
from zoneinfo import ZoneInfo, available_timezones

from signoff.core.rules import ORIGINS, PERIODS, TOOL, Limit, Rule, Rules, Then, is_among
from signoff.core.rules.kinds import CTX, Kind, Name, Unclear, number
from signoff.core.rules.leaves import kind_at
from signoff.define.approval import MOST_SIGNATURES
from signoff.define.inputs import is_group, is_name
from signoff.errors import SignoffError
from signoff.text import did_you_mean, inert, preview, span_of

if TYPE_CHECKING:
    from signoff.core.rules.expressions import Expression

MOST_CHARACTERS = 200_000
MOST_RULES = 1000
MOST_COUNTERS = 50
LONGEST_WINDOW = timedelta(days=366)

_SHARED = ("name", "tool", "agent", "when", "then", "groups")
_KEYS = {
    "rule": (*_SHARED, "first_time", "unless_from"),
    "limit": (*_SHARED, "sum", "per", "window", "max"),
}
_HEADER = re.compile(r"\W*\[\s*(rule|limit)", re.IGNORECASE)
_NAME = re.compile(r"""\s*name\s*=\s*["'“](.+?)["'”]\s*(#|$)""")
# `tomllib` takes minutes over a.b.c.… with thousands of parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){50}""")
_TWO_BRACKETS = "Begin each rule with a line [[rule]], and each limit with [[limit]]"
_A_LIST = 'For several, write a list: ["a", "b"]'
# The first that fits is taken: by what `tomllib` says, and then by the line.
_TOML_FAULTS = {
    "Cannot overwrite": "Give each key once. Is a [[rule]] or [[limit]] line missing above it?",
    "Unterminated": "Close the quotes, here or above",
    "Unclosed array": "In a list, here or above, put commas between the items and ] at the end",
    "Unescaped": "Inside double quotes, write a backslash twice",
    "recursion|digits": "Something in it is far too long or too deep. Shorten it",
}
_TOML_HINTS = {
    r"[\0-\b\v-\x1f]": "Save it as plain text, in UTF-8",
    r"[‘’“”„«»]": "Use straight quotes",
    r"[\u00a0\u3000\u200b\ufeff\uff01-\uff5e]": "It has a special space or sign. Type it again",
    r"^(\[|rules?:|limits?:)": _TWO_BRACKETS,
    r"^(;|//|--)|\s//": "Begin a comment with #",
    r"^unless_from": 'Write it on one line, as unless_from = { iban = "tool:vendor" }',
    r"^max ?=": "Write a number in plain digits, as 5000 or 12.5",
    r"""^\w+ ?= ?(\[ ?\w|"[^"]*", ?")""": _A_LIST,
    r"""^\w+ ?= ?[^\s"'\[]""": "Put text in quotes",
    r"[,;]$": "Leave out the last sign",
    r'^\w+ ?= ?"[^"]*"[^"]*"': "Inside double quotes, use single ones",
    r"^\w+ ?= ?'[^']*'[^']*'": "Around text that has single quotes, use double ones",
    r"""^\w+ ?= ?("[^"]*$|'[^']*$)""": 'Close the quotes. For several lines, use """ at both ends',
    "": 'Write each line as key = "value"',
}


@dataclass(frozen=True)
class Hosted:
    """A tool that some agent has. `path` is from the root down to that agent."""

    tool: str
    writes: bool
    path: tuple[str, ...]
    kind: Kind
    is_source: bool = True
    """A sub-agent only passes on what it has read."""


def parse(text: str) -> Rules:
    """Raises `invalid_rules`."""
    if len(text) > MOST_CHARACTERS:
        _refuse(f"The file has over {MOST_CHARACTERS:,} characters. Shorten it.")
    given = _toml(text)
    for key in [each for each in given if each not in ("timezone", *_KEYS)]:
        hint = "Write `timezone`" if re.search("zone|^tz$", key.lower()) else _TWO_BRACKETS
        _refuse(f"The file has the unknown key {preview(key)!r}. {hint}")
    zone, found = _zone(given.get("timezone", "UTC")), []
    for kind in _KEYS:
        tables = given.get(kind, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            _refuse(f"Begin each {kind} with two brackets and nothing more: [[{kind}]]")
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
    found = [warning for rule in rules.all for warning in _check(rule, hosted)]
    if re.fullmatch(r"Etc/GMT[-+][1-9]\d?|EST|MST", zone := str(rules.zone)):
        trap = "has its sign reversed" if "/" in zone else "has no summer time"
        found.append(f'The timezone {zone} {trap}. A place, such as "America/New_York", is safer.')
    return found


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
            hint = (
                f"{_A_LIST}."
                if re.search(r"\w[,;| ]+\w", pattern)
                else did_you_mean(pattern, known)
            )
            return f"no worker hosts {what} {preview(pattern)!r}. {hint}"
    return None


def title(rule: Rule) -> str:
    return f"{'Limit' if isinstance(rule, Limit) else 'Rule'} {rule.name!r}"


def _check(rule: Rule, hosted: Sequence[Hosted]) -> Iterator[str]:
    def refuse(problem: str) -> NoReturn:
        _refuse(f"{title(rule)}: {problem}")

    if not hosted:
        refuse("no worker has used this store, so no tool is known. Start one: signoff worker")
    agents, tools = {a for each in hosted for a in each.path}, {each.tool for each in hosted}
    if problem := check_names("an agent", rule.agents, agents):
        refuse(problem)
    if problem := check_names("a tool", rule.tools, tools):
        refuse(problem)
    sources = {TOOL + each.tool for each in hosted if each.is_source and each.tool != "ask_user"}
    for source in (each for listed in rule.unless_from.values() for each in listed):
        if source.removeprefix(TOOL) in tools and source.startswith(TOOL) and source not in sources:
            passes_on = f"{source!r} only passes on what others have said"
            refuse(f'in `unless_from`, {passes_on}. Name the tools behind it, or "user"')
        if problem := check_names("the source", [source], {*sources, *ORIGINS}):
            refuse(f"in `unless_from`, {problem}")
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
    for path in rule.unless_from:
        try:
            if (name := kind_at(path, hosted.kind).name) in ("true or false", "a secret"):
                raise Unclear(f"`{path}` is {name}, which has no origin")
        except Unclear as error:
            return f"in `unless_from`, {error}"
    return None


class _Table:
    def __init__(self, kind: str, number: int, given: dict[str, Any], zone: tzinfo) -> None:
        self._kind, self._given, self._zone = kind, given, zone
        self._title = _title(kind, given.get("name"), number)

    def read(self) -> Rule:
        given = self._given
        for key in sorted(given.keys() - {*_KEYS[self._kind]}):
            self._refuse(f"it has the unknown key {preview(key)!r}. {self._instead_of(key)}")
        if not is_name(given.get("name")):
            self._refuse('it needs a short name in visible letters, such as name = "small refunds"')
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
        unless_from = dict(self._sources(given["unless_from"])) if "unless_from" in given else {}
        if unless_from and then == "allow":
            self._refuse('`unless_from` finds a stray value, so it needs then = "ask" or "block"')
        return Rule(**shared, first_time=self._expressions("first_time"), unless_from=unless_from)

    def _sources(self, given: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
        """TOML reads `legs.iban = …` as a table in a table."""
        listed = given if isinstance(given, list) else [given]
        if isinstance(given, dict) and given:
            for name, each in given.items():
                yield from self._sources(each, f"{path}.{name.strip()}".removeprefix("."))
        elif path and listed and all(isinstance(each, str) for each in listed):
            yield path, [self._source(each) for each in listed]
        else:
            like = 'unless_from = { iban = "tool:vendor" }'
            self._refuse(
                f"{self._found('unless_from')}. Give each argument's sources, as in {like}"
            )

    def _source(self, typed: str) -> str:
        kind, _, tool = (each.strip() for each in typed.partition(":"))
        if re.search(r"\w[,;| ]+\w", typed):
            self._refuse(f"in `unless_from`, {preview(typed, 60)!r} is no source. {_A_LIST}")
        if (source := f"{kind.lower()}:{tool}".removesuffix(":")) in ORIGINS:
            return source
        if not source.startswith(TOOL):
            choices = ", ".join(f'"{each}"' for each in (f"{TOOL}NAME", *ORIGINS))
            self._refuse(f"in `unless_from`, {preview(typed, 60)!r} is no source. Give {choices}")
        return source

    def _instead_of(self, key: str) -> str:
        if key.lower() == "timezone":
            return "Put `timezone` at the top of the file, above the first rule or limit"
        for kind in (each for each, keys in _KEYS.items() if key in keys):
            return f"Only a {kind} has that, and it begins with [[{kind}]]"
        return did_you_mean(key, _KEYS[self._kind])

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
        if re.fullmatch(r"[1-9]\d{0,2}\.\d\d0", typed := str(most)):
            either = typed.replace(".", ""), typed.rstrip("0").rstrip(".")
            self._refuse(
                f"in max = {typed}, the point is a decimal one. Write {' or '.join(either)}"
            )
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

        for text in texts if key in ("first_time", "per") else ():
            if re.fullmatch(r"""(?i)'[^']*'|"[^"]*"|true|false|\d+""", text):
                same = f"`{key}` is {preview(text)}, which is the same for every call"
                self._refuse(f'{same}. Name an argument, as in {key} = "iban"')
            if re.fullmatch(r"[\w.]+(, *[\w.]+)+", text):
                self._refuse(f"{self._found(key)}. {_A_LIST}")
        try:
            return [Expression(text, self._zone, wanted) for text in texts]
        except Unclear as error:
            self._refuse(f"in `{key}`, {error}")

    def _found(self, key: str) -> str:
        given = self._given.get(key)
        shown = repr(given) if isinstance(given, str | list | dict) else str(given).lower()
        return f"`{key}` is {'missing' if given is None else preview(shown, 60)}"

    def _refuse(self, problem: str) -> NoReturn:
        _refuse(f"{self._title}: {problem}")


def _toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        _refuse(f"The file has a key of many dotted parts. {_TWO_BRACKETS}.")
    try:
        return tomllib.loads(text.removeprefix("\ufeff"), parse_float=Decimal)
    except (ValueError, RecursionError, ArithmeticError) as error:
        why, lines = str(error), text.rstrip().split("\n")
    hint = _first_of(_TOML_FAULTS, why)
    if not (at := re.search(r"\(at (?:line (\d+)|end)", why)):
        _refuse(f"The file is not TOML. {hint or 'Write each number in plain digits'}.")
    number = min(int(at[1] or len(lines)), len(lines))
    line = re.sub(r"[ \t]+", " ", lines[number - 1][:1000]).strip(" \r")
    hint = hint or _first_of(_TOML_HINTS, line)
    _refuse(f"{_around(lines, number)}line {number} is not TOML: {preview(line, 100)!r}. {hint}")


def _around(lines: Sequence[str], number: int) -> str:
    """What to call the rule or limit that has this line, before a sentence about it."""
    headers = {n: found[1] for n, line in enumerate(lines) if (found := _HEADER.match(line))}
    if not (above := [n for n in headers if n < number]):
        return "The file's "
    kind, end = headers[above[-1]].capitalize(), min(headers.keys() - above, default=None)
    names = (found[1] for line in lines[above[-1] : end] if (found := _NAME.match(line[:1000])))
    place = sum(headers[n].capitalize() == kind for n in above)
    return f"{_title(kind, next(names, None), place)}: "


def _title(kind: str, name: object, place: int) -> str:
    named = isinstance(name, str) and name.strip()
    return f"{kind.capitalize()} {repr(preview(named, 100)) if named else place}"


@cache
def zones() -> dict[str, str]:
    """By their names in lower case. Not "localtime", which would differ from worker to worker."""
    return {each.lower(): each for each in available_timezones() - {"localtime"}}


def _zone(name: object) -> tzinfo:
    if name == "UTC":
        return UTC
    known = zones()
    typed = str(name).strip().replace(" ", "_").lower()
    shown = f"The timezone {preview(str(name), 60)!r}"
    if typed not in known:
        place = next((known[z] for z in sorted(known) if z.endswith(f"/{typed}")), "Asia/Shanghai")
        _refuse(f'{shown} is not known. Give a region and a city, such as "{place}".')
    return ZoneInfo(known[typed])


def _first_of(hints: dict[str, str], text: str) -> str | None:
    return next((hint for pattern, hint in hints.items() if re.search(pattern, text)), None)


def _refuse(message: str) -> NoReturn:
    sentence = message if message.endswith((".", "?")) else f"{message}."
    raise SignoffError("invalid_rules", inert(sentence)) from None
