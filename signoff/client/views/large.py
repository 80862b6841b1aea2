"""What the page's lists show of a large request. Its own screen has all of it."""

from dataclasses import replace

from signoff.client.access import Standing
from signoff.client.views.shapes import Card
from signoff.core import edits
from signoff.events import Caution
from signoff.text import is_large, start_of

_ROOM = 1000  # Characters, which is more than a line of a list shows.


def for_a_list(card: Card) -> Card:
    said = card.model_dump(include={"summary", "headline", "cautions", "origins", "origin_notes"})
    if not is_large([card.arguments, said]):
        return card
    cut = {
        "arguments": start_of(card.arguments, _ROOM),
        "summary": start_of(card.summary, _ROOM),
        "headline": start_of(card.headline, _ROOM),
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
