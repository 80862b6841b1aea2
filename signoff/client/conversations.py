"""A person's sessions: listing them, and knowing again what the person has sent before."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from signoff.client import access, status
from signoff.core.request_view import RequestView
from signoff.define.inputs import is_name
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RunStarted
from signoff.store import Db
from signoff.store.calls import requests
from signoff.store.db.transaction import within
from signoff.store.messages import queued
from signoff.store.people.access import decidable, may, reads_all
from signoff.store.runs import runs, sessions
from signoff.text import to_json


def listed(db: Db, person: Person, before: str | None, limit: int) -> list[status.RunSummary]:
    """The last run of each session, under the title of its first."""
    end = access.session(db, person, before) if before else None
    user = None if reads_all(person) else person.name
    found = sessions.last_runs(db, person.tenant or "", user, end, limit)
    titled = zip(status.summaries(db, found), sessions.titles(db, found), strict=True)
    return [last.model_copy(update={"title": title}) for last, title in titled]


def last_agent(db: Db, person: Person, session: str) -> str | None:
    """None if the session is new, or someone else's."""
    row = sessions.find(db, person.tenant or "", session) if is_name(session) else None
    if row and row.last_run and may(db, person, "steer", row):
        return runs.get(db, row.last_run).agent
    return None


def has_run(db: Db, person: Person, session: str, run: str) -> bool:
    with suppress(SignoffError):
        return access.run(db, person, run, "steer").session == session
    return False


def first_event(db: Db, person: Person, run: str) -> RunStarted:
    return runs.first_event(db, access.run(db, person, run).id)


def id_from(*parts: object) -> str:
    """A caller who chose an id itself could take one that another user or workflow needs."""
    return f"run-{hashlib.sha256(to_json(parts).encode()).hexdigest()[:20]}"


def idempotent_id(db: Db, person: Person, key: str | None) -> str | None:
    owner = within(person.tenant or "", person.name)
    return runs.keyed_id(db, id_from(owner, key)) if key else None


def sent_under(
    db: Db, person: Person, session: str | None, key: str | None
) -> sessions.Taken | None:
    """The message that one of the person's sessions has taken under this key.

    A sender who had no reply cannot know whether it began a run or joined one, and by the time
    it tries again the other route may be the right one.
    """
    if not (session and key and is_name(key) and last_agent(db, person, session)):
        return None
    conversation = runs.session_conversation(person.tenant or "", session)
    return sessions.taken(db, conversation, idempotent_id(db, person, key), key)


def run_for_message(db: Db, person: Person, session: str, id: str) -> tuple[str, bool]:
    """The run that was sent the message and True, or else the id of one that begins with it."""
    row = queued.run_that_was_sent(db, runs.session_conversation(person.tenant or "", session), id)
    return (row.id, True) if row else (runs.keyed_id(db, id), False)


def to_decide(db: Db, person: Person, run: str, read_up_to: int | None = None) -> list[RequestView]:
    """The run's requests that wait for this person. None while it has events after `read_up_to`."""
    last_seq = access.run(db, person, run).last_seq
    if read_up_to is not None and last_seq > read_up_to:
        return []
    return [RequestView(row.opened) for row in decidable(db, person, requests.of_run(db, run))]


def asked_in(db: Db, person: Person, session: str, ids: Sequence[str]) -> dict[str, RequestView]:
    """These requests, oldest first. Each must be of this session, and the person's to decide."""
    rows = [access.decidable_request(db, person, id) for id in ids]
    for row in rows:
        if not has_run(db, person, session, row.run):
            raise access.missing("request", row.id)
    rows.sort(key=lambda row: row.serial)
    return {row.id: RequestView(row.opened, row.closed) for row in rows}
