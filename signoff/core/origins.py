"""Where each value in a call's arguments stood before the model wrote it.

`store/record/sources.py` gathers what the model had read. What a model wrote is never among that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from signoff.core.matching import Index, Span, Text, Value
from signoff.core.rules import TOOL
from signoff.core.rules.kinds import Kind
from signoff.core.rules.leaves import Leaf, leaves
from signoff.events import OriginNote
from signoff.text import cut

Place = tuple[int, ...]
"""A run's serial, then a turn and a position, and those again for each sub-agent on the way."""

MOST_VALUES = 5000

_MOST_IN_A_LINE = 8
_SAID: dict[OriginNote, str] = {
    "nowhere": "nowhere in the conversation",
    "in_text": "only in text from {}",
    "worked_out": "worked out by the model",
    "own_words": "the model's own words",
}


@dataclass(slots=True)
class Source:
    """Something that a model had read.

    Attributes:
        place: Set if a write could have put a value there.
        through: What it had to pass to reach the model: middleware, a sub-agent's task or answer.
        given: Its call's arguments, which it may only be repeating.
        users: The user's words that it may be repeating.
        own: All of it but the user's words, where those can be told apart.
        file: The name of the file that it is.
    """

    origin: str
    text: Text
    run: str = ""
    place: Place | None = None
    through: Sequence[Text] = ()
    given: Callable[[], Text] | None = None
    users: Text | None = None
    own: Text | None = None
    file: str | None = None


@dataclass(frozen=True)
class History:
    """What stood before a call, oldest first, and the arguments of the writes that have started."""

    sources: Sequence[Source] = ()
    writes: Sequence[tuple[Place, Callable[[], Text]]] = ()

    @cached_property
    def index(self) -> Index:
        return Index([each.text for each in self.sources])

    def writes_of(self, value: Value) -> list[Place]:
        if not value.could_be_made_of(self._all_written):
            return []
        return [place for place, given in self.writes if value.could_be_made_of(given())]

    @cached_property
    def _all_written(self) -> Text:
        return Text("\n;\n".join(["", *(given().plain for _, given in self.writes)]))


@dataclass(frozen=True)
class Sighting:
    origin: str
    source: Source
    span: Span
    in_text: bool
    """It is within prose that neither the user nor the agent's author wrote."""


@dataclass(frozen=True)
class Trace:
    """By dotted path. Rules see `all`, and a request has the other two."""

    all: dict[str, list[str]] = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, OriginNote] = field(default_factory=dict)


def trace(
    arguments: Mapping[str, Any],
    kind: Kind,
    history: History,
    sent: Text,
    author: Callable[[Leaf], str | None],
) -> Trace:
    """`sent` is the arguments before defaults. `author` says who wrote a value, if no model did."""
    found, seen = Trace(), dict[tuple[type, Any], list[Sighting]]()
    traceable = (leaf for leaf in leaves(arguments, kind) if leaf.is_traceable)
    for leaf in islice(traceable, MOST_VALUES):
        note: OriginNote | None = None
        if writer := author(leaf):
            origins = [writer]
        else:
            if (same := (type(leaf.value), leaf.value)) not in seen:
                seen[same] = sightings(Value(leaf.value), history)
            origins = [each.origin for each in seen[same]]
            if all(each.in_text for each in seen[same]):
                note = "in_text" if origins else leaf.if_nowhere
        if leaf.path in found.all:  # A name with a dot in it. Neither vouches for the other.
            origins = [each for each in origins if each in found.all[leaf.path]]
            note = note if origins else "nowhere"
        found.all[leaf.path] = origins
        was_sent = leaf.field[-1] in sent.plain or Value(leaf.value).could_be_made_of(sent)
        is_the_schemas = leaf.value in leaf.kind.choices or (leaf.is_the_schemas and not origins)
        if was_sent and not is_the_schemas:
            found.origins[leaf.path] = origins
            found.notes.update({leaf.path: note} if note else {})
    return found


def sightings(value: Value, history: History) -> list[Sighting]:
    """One for each origin: its first, or the first in which the value is a field of a record."""
    found: dict[str, Sighting] = {}
    written: list[Place] | None = None
    for number in history.index.may_have(value):
        source = history.sources[number]
        known = found.get(source.origin)
        if known and not (known.in_text or source.users or source.own):
            continue
        if not (span := value.find(source.text)) or not all(map(value.find, source.through)):
            continue
        if source.place and written is None:
            written = history.writes_of(value)
        if (source.users and value.could_be_made_of(source.users)) or (
            source.own and not value.find(source.own)
        ):
            found.setdefault("user", Sighting("user", source, span, False))
        elif not (
            (source.given and value.could_be_made_of(source.given()))
            or (source.place and any(_may_precede(each, source.place) for each in written or ()))
        ):
            is_tools = source.origin.startswith(TOOL)
            in_text = bool(source.file) or (is_tools and not source.text.is_field(span))
            if not known or (known.in_text and not in_text):
                found[source.origin] = Sighting(source.origin, source, span, in_text)
    return list(found.values())


def _may_precede(write: Place, read: Place) -> bool:
    """Calls of one reply run side by side, so only a later run or turn is surely later."""
    for depth, (ours, theirs) in enumerate(zip(write, read, strict=False)):
        if ours != theirs:
            is_position = depth > 0 and depth % 2 == 0
            return ours < theirs or (is_position and theirs > 0)
    return True


def in_words(
    origins: Mapping[str, Sequence[str]], notes: Mapping[str, OriginNote]
) -> list[tuple[str, bool]]:
    """A clause for each set of values that came alike, and whether it should catch the eye."""
    alike: dict[tuple[str, bool], list[str]] = {}
    for path, found in origins.items():
        named = " and ".join(map(_named, found))
        said = _SAID[notes[path]].format(named) if path in notes else f"from {named}"
        alike.setdefault((said, notes.get(path) in ("nowhere", "in_text")), []).append(path)
    clauses = []
    for (said, stands_out), paths in sorted(alike.items(), key=lambda each: not each[0][1]):
        listed = ", ".join(cut(path, 60) for path in paths[:_MOST_IN_A_LINE])
        more = f" and {len(paths) - _MOST_IN_A_LINE:,} more" if paths[_MOST_IN_A_LINE:] else ""
        clauses.append((f"{listed}{more}: {said}", stands_out))
    return clauses


def _named(origin: str) -> str:
    if origin.startswith(TOOL):
        return f"the tool {origin.removeprefix(TOOL)}"
    return {"file": "an attached file", "approver": "an approver's edit"}.get(
        origin, f"the {origin}"
    )
