"""What the page's lists show of a large request. Its own screen has all of it."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from signoff.client.access import Standing
from signoff.client.views.shapes import Card
from signoff.core import edits
from signoff.events import Caution
from signoff.text import is_large

_ROOM = 1000  # Characters, which is more than a line of a list shows.


def for_a_list(card: Card) -> Card:
    said = card.model_dump(include={"summary", "headline", "cautions", "origins", "origin_notes"})
    if not is_large([card.arguments, said]):
        return card
    cut = {
        "arguments": _Start().of(card.arguments),
        "summary": _Start().of(card.summary),
        "headline": _Start().of(card.headline),
        "cautions": [Caution(code=each.code) for each in card.cautions],
        "origins": {},
        "origin_notes": {note: note for note in card.origin_notes.values()},  # For its badge.
        "numbers": [],
    }
    return card.model_copy(update=cut | {"is_cut": True})


def standing_for_a_list(given: Standing) -> Standing:
    """Each long value ends with an ellipsis."""
    if not (given.arguments and is_large(given.arguments)):
        return given
    return replace(given, arguments={k: edits.short(v) for k, v in given.arguments.items()})


class _Start:
    """The first characters of a JSON value, in its own shape."""

    def __init__(self) -> None:
        self._room = _ROOM

    def of(self, value: Any) -> Any:
        self._room -= 1
        if isinstance(value, dict):
            return {self.of(k): self.of(v) for k, v in takewhile(self._has_room, value.items())}
        if isinstance(value, list):
            return [self.of(each) for each in takewhile(self._has_room, value)]
        room, self._room = max(self._room, 0), self._room - len(str(value))
        return f"{value[:room]}…" if isinstance(value, str) and len(value) > room else value

    def _has_room(self, _: object) -> bool:
        return self._room > 0
