"""What the gate says of a request below its summary. The page has the same in `cautions.js`."""

from typing import Any, cast

from signoff.core.results import HOLDER_STATES, HolderState
from signoff.events import Caution, RequestOpened
from signoff.text import clean, to_json

_WORDS = {
    "unknown_twin": "The same call, {names}, may or may not have happened.",
    "denied": "Another call of this tool, {names}, was denied.",
    "near_name": "Its name is nearly that of another action, so it may be a duplicate.",
    "unclear": "{quoted} could not be evaluated: {detail}.",
    "edited": "Edited by {names}.",
    "new_summary": "Asked again, because what it says has changed since it was approved.",
    "new_arguments": "Asked again, because its arguments have changed since it was approved.",
    "new_near_name": "Asked again, because a name like its own was taken since it was approved.",
    "new_rule": "Asked again, because its approval does not answer {quoted}.",
    "new_approvers": "Asked again, because the tool's own approvers are now needed too.",
    "standing_ended": "Asked again, because the standing approval of {names} no longer covers it.",
    "more_holders": "And {detail} more.",
    "no_holder": "No such name is held now.",
    "other": "{detail}",
}


def words(caution: Caution) -> str:
    if caution.code == "holder":
        name, key, state = caution.names
        stands = HOLDER_STATES[cast(HolderState, state)]
        line = f"{name or 'That name'} belongs to call {key}, which {stands}."
        return f"{line} It is {caution.detail}." if caution.detail else line
    names, quoted = ", ".join(caution.names), ", ".join(map(repr, caution.names))
    said = _WORDS[caution.code].format(names=names, quoted=quoted, detail=caution.detail)
    if not (changes := caution.changes):
        return clean(said)
    before = ", ".join(_shown(each.name, each.before) for each in changes)
    now = ", ".join(_shown(each.name, each.after) for each in changes)
    is_edit = caution.code == "edited"
    return clean(f"{said} Before: {before}" if is_edit else f"{said}\nBefore: {before}\nNow: {now}")


def of(opened: RequestOpened) -> list[Caution]:
    """An older release stored only their words."""
    return opened.caution_data or [Caution(code="other", detail=text) for text in opened.cautions]


def apart(opened: RequestOpened) -> tuple[str, list[Caution]]:
    """The summary as the tool wrote it, and all that follows that."""
    ending = clean("\n" + "\n".join(opened.cautions))
    if not (opened.cautions and ending in opened.summary):
        return opened.summary, []
    own, _, rest = opened.summary.rpartition(ending)
    is_unsaid = rest and len(of(opened)) == len(opened.cautions)  # Or it is a name's holders.
    return own, [*of(opened), *([Caution(code="other", detail=rest.strip())] if is_unsaid else [])]


def _shown(name: str, value: Any) -> str:
    """On one line, so that no line of an old summary passes for one of today's."""
    return f"{name}={to_json(value)}" if name else " ".join(str(value).splitlines())
