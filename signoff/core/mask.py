"""A run's `sensitive=` values, and what is left to show where they must not go.

An argument is masked by its place, which is exact. Other text is searched for the values that calls
have had so far. Prose that comes before a call, such as a question, cannot be, so it is left out.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from signoff.core import cautions
from signoff.core.redaction import MASK, Redaction
from signoff.core.request_view import RequestView, default_summary, outcome_advice, outcome_opening
from signoff.define import templates
from signoff.define.sensitive import Places, Sensitive
from signoff.events import Caution, Change, Event, RequestClosed, RequestOpened, RequestSigned
from signoff.text import clean, fill

_LONGEST = 20_000
_PROSE = Sensitive()
_NO_FIELD = re.compile(r"\d{3}|[^\w.-]")  # Such a key is a value itself.
_QUESTION = "The question is not shown here, since it may hold a sensitive value."


class Mask:
    """It is false, and changes nothing, if the run's agent has no tool with `sensitive=`."""

    def __init__(self, tools: Mapping[str, Sensitive] = {}) -> None:
        self.tools = dict(tools)
        self._values: set[Any] = set()
        self._redacted = Redaction()

    def __bool__(self) -> bool:
        return bool(self.tools)

    def learn(self, tool: str, *versions: Any) -> None:
        """A call's arguments: as validated, or the JSON text that was written."""
        if places := self._places(tool):
            given = [each for each in map(_parsed, versions) if isinstance(each, dict)]
            found = dict.fromkeys((type(each), each) for each in _values(given, places))
            self._redacted.add(each for kind, each in found if (kind, each) not in self._values)
            self._values.update(found)

    def search(self, text: str) -> str:
        """For text that is not made from the arguments, where a 1 or an "a" is something else."""
        return self._redacted(text)

    def shortened(self, text: str) -> str:
        """Before a search on the event loop. A value that this cuts is found by its beginning."""
        return text if len(text) <= _LONGEST or not self else f"{text[:_LONGEST]}…"

    def text(self, text: str, otherwise: str = MASK) -> str:
        """For text that may repeat an argument. With a value too short to mask, all of it goes."""
        masked = self.search(text)
        return otherwise if self._redacted.has_a_common_value(masked) else masked

    def arguments(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(arguments)
        return self._value(given, self._places(tool)) if self else given

    def view(self, view: RequestView) -> RequestView:
        if not self:
            return view
        opened, closed = view.opened, view.closed
        shown = self.opened(opened)
        is_masked = opened.tool in self.tools or shown != opened
        edit = [self._change(opened.tool, each) for each in view.edit]
        closed = closed and self.closed(closed, opened)
        return replace(view, opened=shown, closed=closed, is_masked=is_masked, masked_edit=edit)

    def event(self, event: Event, request: RequestOpened) -> Event:
        match event:
            case RequestOpened():
                return self.opened(event)
            case RequestClosed():
                return self.closed(event, request)
            case RequestSigned():
                return event.model_copy(update=self._texts(event, "comment"))
        return event

    def opened(self, opened: RequestOpened) -> RequestOpened:
        if not self:
            return opened
        tool, places = opened.tool, self._places(opened.tool)
        self.learn(tool, opened.arguments)
        if opened.kind == "question":
            hidden = dict.fromkeys(opened.arguments, MASK)
            said = {"question": _QUESTION, "summary": _QUESTION, "arguments": hidden}
            return opened.model_copy(update=said | {"origins": {}, "origin_notes": {}})
        arguments = self.arguments(tool, opened.arguments)
        own, below = cautions.apart(opened)
        below = [self._caution(tool, each) for each in below]
        words = [*map(cautions.words, below)]
        # Below a masked value, a path tells its keys and its length.
        paths = [path for path in opened.origins if self._path(places, path)[0] == path]
        if undoes := opened.undoes:  # A result may have a value that no call has had.
            own = own.replace(f"returned: {undoes.result}", f"returned: {MASK}")
            undoes = undoes.model_copy(update=self._texts(undoes, "comment") | {"result": MASK})
        update = {
            "arguments": arguments,
            "summary": "\n".join([self._summary(opened, own, arguments), *words]),
            "cautions": words[: len(opened.cautions)],
            "caution_data": below[: len(opened.caution_data)],
            "lapses": [self._caution(tool, each) for each in opened.lapses],
            "origins": {path: opened.origins[path] for path in paths},
            "origin_notes": {k: note for k, note in opened.origin_notes.items() if k in paths},
            "undoes": undoes,
        }
        return opened.model_copy(update=update)

    def closed(self, closed: RequestClosed, request: RequestOpened) -> RequestClosed:
        update = self._texts(closed, "comment", "text")
        if self and request.kind == "question":
            files = [each.model_copy(update={"name": MASK}) for each in closed.files]
            update |= {"text": closed.text and MASK, "files": files}
        if closed.arguments is not None:
            update["arguments"] = self.arguments(request.tool, closed.arguments)
        return closed.model_copy(update=update)

    def _places(self, tool: str) -> Places:
        return self.tools[tool].places if tool in self.tools else False

    def _texts(self, held: object, *names: str) -> dict[str, Any]:
        return {name: self.text(text) for name in names if (text := getattr(held, name))}

    def _key(self, key: str) -> str:
        return self.search(key) if _NO_FIELD.search(key) else key

    def _path(self, places: Places, path: str) -> tuple[str, Places]:
        """As much of a dotted path as is not within a masked value, and what is masked there."""
        steps = path.split(".") if path else []
        for number, step in enumerate(steps):
            if places is True:
                return self._key(".".join(steps[:number])), True
            # A number is a list's, or a key. Under a key, the steps that follow find no place.
            places = places if step.isdigit() else _below(places, step)
        return self._key(path), places

    def _value(self, value: Any, places: Places) -> Any:
        match value:
            case dict() if places is not True:
                return {self._key(k): self._value(v, _below(places, k)) for k, v in value.items()}
            case list() if places is not True:
                return [self._value(each, places) for each in value]
        if places is not False:
            return MASK
        masked = self.search(str(value))
        return value if masked == str(value) else masked

    def _summary(self, opened: RequestOpened, own: str, masked: dict[str, Any]) -> str:
        """Made again from the masked arguments if it can be, or else searched."""
        tool, given = opened.tool, opened.arguments
        if opened.kind == "outcome":
            opening, advice = outcome_opening(tool), outcome_advice(opened.key)
            return opening + self.text(own.removeprefix(opening).removesuffix(advice)) + advice
        plain, found = default_summary(tool, masked), self.tools.get(tool)
        if own == default_summary(tool, given) or found == _PROSE:
            return plain
        if found is None:
            return self.search(own)
        fields = templates.fields_in(found.template, given)
        if own == clean(fill(found.template, given | fields)):
            left = templates.fields_in(found.template, masked)
            fields = {path: MASK if left[path] is None else left[path] for path in fields}
            return fill(found.template, masked | fields)
        # With no trace of a value that it was given, it may have spelt that in a way of its own.
        for name in found.summarised:
            values = [*_values(given.get(name), _below(found.places, name))]
            if values and Redaction(values)(own) == own:
                return plain
        return self.text(own, plain)

    def _caution(self, tool: str, caution: Caution) -> Caution:
        if caution.code == "holder" and tool in self.tools:
            return without_its_call(caution)
        changes = [self._change(tool, each) for each in caution.changes]
        detail = self.text(caution.detail) if caution.code == "other" else caution.detail
        return caution.model_copy(update={"changes": changes, "detail": detail})

    def _change(self, tool: str, change: Change) -> Change:
        """One with no name is of a summary, which has all the places below it."""
        name, places = self._path(self._places(tool), change.name)
        before, after = (self._value(each, places) for each in (change.before, change.after))
        return Change(name=name, before=before, after=after)


def without_its_call(holder: Caution) -> Caution:
    """A near name's holder is of another run, with values of its own."""
    return holder.model_copy(update={"names": ["", *holder.names[1:]], "detail": ""})


def _parsed(arguments: Any) -> Any:
    with suppress(ValueError):
        return from_json(arguments) if isinstance(arguments, str) else arguments


def _below(places: Places, key: str) -> Places:
    if isinstance(places, bool):
        return places
    return next((places[name] for name in (key, key.lower(), "*") if name in places), True)


def _values(value: Any, places: Places) -> Iterator[Any]:
    if places is False or value is None:
        return
    if isinstance(value, dict):
        for key, each in value.items():
            if places is True and _NO_FIELD.search(key):
                yield key
            yield from _values(each, _below(places, key))
    elif isinstance(value, list):
        for each in value:
            yield from _values(each, places)
    else:
        yield value
