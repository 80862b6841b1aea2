"""Where a tool's `sensitive=` values stand in its arguments, for processes that lack its code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from signoff.schemas.near_misses import OTHER_NAMES, Schema, alternatives
from signoff.text import did_you_mean

Places = dict[str, Any] | bool
"""Whether a value is masked, or the same for each of its fields. A list goes by its items.

"*" stands for other fields. Without it they are masked, since one may be a misspelt secret.
"""


@dataclass(frozen=True)
class Sensitive:
    """With no `places`, the arguments are prose. All of it is masked, and none is searched for.

    Attributes:
        template: The tool's summary, if that is one.
        summarised: The sensitive parameters that its summary is made from.
    """

    places: dict[str, Any] = field(default_factory=dict)
    template: str = ""
    summarised: Sequence[str] = ()

    def together_with(self, other: "Sensitive") -> "Sensitive":
        """For another version of the tool, or a sub-agent's tool of the same name."""
        summarised = sorted({*self.summarised, *other.summarised})
        return Sensitive(_either(self.places, other.places), self.template, summarised)


def places_of(paths: Sequence[list[str]], schema: Any, root: Schema) -> Places:
    """Raises `LookupError` if a path leads nowhere."""
    paths = [[step for step in path if step != "*" and not step.isdigit()] for path in paths]
    if [] in paths:
        return True
    forms = list(_through_lists(schema, root))
    fields = [pair for form in forms for pair in form.get("properties", {}).items()]
    if not fields:
        held = [form.get("additionalProperties") for form in forms]
        if any("properties" in form for each in held for form in _through_lists(each, root)):
            return {"*": places_of(paths, {"anyOf": held}, root)}
        if not any("object" in form.get("type", "object") for form in forms):
            raise LookupError(f"there is no field {paths[0][0]!r}. Name the whole value.")
    places: dict[str, Any] = {name: False for name, _ in fields} or {"*": False}
    others = (pair for form in forms for pair in form.get(OTHER_NAMES, {}).items())
    aliases = {other: name for other, name in others if other not in places}
    for name in sorted({aliases.get(path[0], path[0]) for path in paths}):
        if fields and name not in places:
            raise LookupError(f"there is no {name!r}. {did_you_mean(name, places)}")
        below = [rest for first, *rest in paths if aliases.get(first, first) == name]
        places[name] = places_of(below, {"anyOf": [s for n, s in fields if n == name]}, root)
    return places | {other: places[name] for other, name in aliases.items()}


def _either(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {name: _either(one.get(name, False), other.get(name, False)) for name in one | other}
    return one is True or other is True or one or other


def _through_lists(schema: Any, root: Schema, depth: int = 5) -> Iterator[Schema]:
    for form in alternatives(schema, root):
        if "array" in form.get("type", "") and depth:  # A list may be a list of itself.
            items = form.get("prefixItems") or [form.get("items")]
            yield from _through_lists({"anyOf": items}, root, depth - 1)
        else:
            yield form
