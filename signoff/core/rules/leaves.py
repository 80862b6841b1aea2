"""The single values in a call's arguments, each with its dotted path."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from signoff.core.matching import is_date, is_prose
from signoff.core.rules.kinds import ANYTHING, Kind, Unclear
from signoff.events import OriginNote
from signoff.text import did_you_mean

_NAMES_SOMETHING = re.compile(r"(?:^|_)(?i:ids?|no|number|code|account|phone)$|[a-z]I[dD]s?$")


@dataclass(frozen=True)
class Leaf:
    """One value in the arguments."""

    steps: tuple[str | int, ...]
    value: Any
    kind: Kind

    @property
    def path(self) -> str:
        return ".".join(map(str, self.steps))

    @property
    def field(self) -> tuple[str, ...]:
        """The same for every item of a list."""
        return tuple(step for step in self.steps if isinstance(step, str))

    @property
    def is_traceable(self) -> bool:
        return not (isinstance(self.value, bool) or self.is_blank or self.kind.name == "a secret")

    @property
    def is_blank(self) -> bool:
        return isinstance(self.value, str) and not self.value.strip()

    @property
    def is_the_schemas(self) -> bool:
        return self.value in self.kind.offered

    @property
    def names_something(self) -> bool:
        return bool(_NAMES_SOMETHING.search(self.field[-1]))

    @property
    def if_nowhere(self) -> OriginNote:
        if self.names_something:
            return "nowhere"
        if not isinstance(self.value, str) or self.kind.counts or is_date(self.value):
            return "worked_out"
        return "own_words" if is_prose(self.value) else "nowhere"


def leaves(value: Any, kind: Kind = ANYTHING, steps: tuple[str | int, ...] = ()) -> Iterator[Leaf]:
    """Null is no value."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from leaves(each, kind.field(name), (*steps, name))
    elif isinstance(value, list | tuple):
        for number, each in enumerate(value):
            yield from leaves(each, kind.item, (*steps, number))
    elif value is not None:
        yield Leaf(steps, value, kind)


def under(path: str, arguments: Mapping[str, Any], kind: Kind) -> Iterator[Leaf]:
    """Those at or below a path. `legs.iban`, like `legs.*.iban`, is that of every leg."""
    first, *rest = path.split(".")
    if first not in arguments and first not in kind.fields:
        raise Unclear(f"this call has no `{first}`")
    kind_at(path, kind)  # A deploy may have renamed a field, and then no value would be found.
    found = _along(rest, arguments.get(first), kind.field(first), (first,))
    return (leaf for leaf in found if not (leaf.is_blank and leaf.is_the_schemas))


def kind_at(path: str, kind: Kind) -> Kind:
    """Raises `Unclear` if the schema has no such place."""
    for step in path.split("."):
        while kind.name == "a list" and not (step == "*" or step.isdigit()):
            kind = kind.item
        if not (step in kind.fields or kind.is_open):
            raise Unclear(f"there is no argument `{path}`. {did_you_mean(step, kind.fields)}"[:-1])
        kind = kind.field(step)
    return kind


def _along(path: list[str], value: Any, kind: Kind, steps: tuple[str | int, ...]) -> Iterator[Leaf]:
    if not (path and isinstance(value, Mapping | list | tuple)):
        yield from leaves(value, kind, steps)
        return
    name = path[0]
    items: Mapping[Any, Any] = value if isinstance(value, Mapping) else dict(enumerate(value))
    if name in kind.fields and name not in items and name not in kind.left_out(items):
        raise Unclear(f"`{name}` is hidden, or is shown by another name")
    # A path may leave out the numbers of a list, and the names in a dict of records.
    skips = name in kind.item.fields if items is value else not name.isdigit()
    for step, each in items.items():
        if (is_named := name in ("*", str(step))) or (skips and step not in kind.fields):
            yield from _along(path[is_named:], each, kind.field(step), (*steps, step))
