"""Telling whoever decides a request which calls hold names that are nearly its own."""

from signoff.core import policy
from signoff.core.results import HOLDER_STATES
from signoff.define.person import Person
from signoff.events import RequestOpened
from signoff.store.calls import calls, claims
from signoff.store.db.tables import ClaimRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.people.access import may
from signoff.text import call_text, preview

_MOST_SHOWN = 5


def shown_in(db: Db, opened: RequestOpened, reader: Person | None) -> RequestOpened:
    """The request, with its holders as they stand now below its summary. None is the operator.

    They are in no event, since a run's user reads those and a holder may be another user's.
    """
    call = calls.brief(db, opened.key) if opened.near_name else None
    if call is None or (reader and policy.is_requester(opened, reader.name)):
        return opened
    rivals = claims.rivals(db, call)
    lines = [_line(db, claim, reader) for claim in rivals[:_MOST_SHOWN]]
    lines += [f"And {len(rivals) - _MOST_SHOWN} more."] if rivals[_MOST_SHOWN:] else []
    if not (rivals or call.effect or call.status):  # It was freed, or an edit changed this one.
        lines = ["No such name is held now."]
    return opened.model_copy(update={"summary": "\n".join([opened.summary, *lines])})


def _line(db: Db, claim: ClaimRow, reader: Person | None) -> str:
    holder, run = calls.brief(db, claim.holder), db.find(RunRow, {RunRow.id: claim.holder_run})
    name = preview(holder.once) if holder and holder.once else "That name"
    stands = HOLDER_STATES[calls.holder_state(db, claim)]
    line = f"{name} belongs to call {claim.holder}, which {stands}."
    if holder and holder.arguments and run and (reader is None or may(db, reader, "read", run)):
        return f"{line} It is {preview(call_text(holder.tool, holder.arguments))}."
    return line
