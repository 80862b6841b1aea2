"""What only an approver or an auditor is shown of a request."""

from collections.abc import Sequence
from dataclasses import dataclass

from signoff.client import access
from signoff.client.caller import Caller
from signoff.core.rules.leaves import leaves
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestOpened
from signoff.store import Db
from signoff.store.calls import requests
from signoff.store.db.tables import RequestRow
from signoff.store.people.access import may
from signoff.store.record import evidence, past_calls, sources
from signoff.store.record.evidence import EarlierCall as EarlierCall
from signoff.store.record.evidence import Evidence as Evidence
from signoff.store.record.evidence import Room as Room
from signoff.text import preview

_REACH = 240  # Characters, on either side.


@dataclass(frozen=True)
class Passage:
    """Where a value stood. `file` is set if that was in one."""

    origin: str
    run: str
    file: str | None
    before: str
    value: str
    after: str


def for_staff(db: Db, person: Person, request: str) -> Evidence:
    return evidence.of(db, _request(db, person, request), person, past_calls.hosted(db))


def for_the_operator(db: Db, waiting: Sequence[RequestOpened]) -> dict[str, Evidence]:
    tools, rows = past_calls.hosted(db), (requests.find(db, each.request) for each in waiting)
    return {row.id: evidence.of(db, row, None, tools) for row in rows if row}


async def passages(caller: Caller, request: str, path: str) -> list[Passage]:
    """One for each of the value's origins, unless its run has been erased or pruned since."""

    def read(db: Db, person: Person) -> tuple[RequestOpened, sources.Conversation, bool]:
        row = _request(db, person, request)
        found = sources.Conversation(db, row.call)  # For a reversal, it is its original's.
        return row.opened, found, may(db, person, "read", found.run)

    opened, conversation, is_readable = await caller.read(read)
    if path not in opened.origins:
        message = (
            f"No value at {preview(path)!r} has origins. Give a key of the request's `origins`."
        )
        raise SignoffError("invalid_input", message)
    if not is_readable:
        return []
    value = next(each.value for each in leaves(opened.arguments) if each.path == path)
    return [
        Passage(each.origin, source.run, source.file, *source.text.around(each.span, _REACH))
        for each in await sources.aside(conversation.sightings, value)
        if each.origin in opened.origins[path] and (source := each.source)
    ]


def _request(db: Db, person: Person, id: str) -> RequestRow:
    row = access.request(db, person, id)
    if not (person.approver or person.auditor):
        raise SignoffError("not_allowed", "This is for a request's approvers, and for auditors.")
    return row
