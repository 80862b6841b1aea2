"""Finding runs, open requests, decisions and calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from signoff.client import status
from signoff.client.dates import When, period
from signoff.client.status import RunSummary
from signoff.core import decisions, edits
from signoff.define.inputs import check_names
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import Change, RequestKind, RequestOpened
from signoff.store import Db
from signoff.store.db.pages import Found, fitting
from signoff.store.db.tables import DecisionRow
from signoff.store.db.tables import WriteStatus as WriteStatus
from signoff.store.record import search, waiting, writes
from signoff.store.record.search import Search
from signoff.temporal.rpc import listed_as_running
from signoff.temporal.services import Services
from signoff.text import preview

R = TypeVar("R", bound=BaseModel)

RecordedDecision = Literal["signed", "approved", "denied", "answered", "expired"]

_RECORDS_A_PAGE = 1000
_REQUESTS_A_PAGE = 200


class DecisionRecord(BaseModel):
    """One signature, denial, answer or expiry.

    Attributes:
        decision: `signed` is a signature that left the request waiting for more.
        arguments: After any edit. None once the run has been erased, as are the other words.
        text: An answer.
        changes: What was edited, from the call as it was proposed.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    at: datetime
    by: str | None
    decision: RecordedDecision
    request: str
    run: str
    tool: str
    arguments: dict[str, Any] | None
    comment: str | None
    text: str | None
    kind: RequestKind
    user: str | None
    tenant: str | None
    id: int
    changes: list[Change] = []


class CallRecord(BaseModel):
    """One call of a tool that writes, whether or not it ran.

    Attributes:
        at: When it started, or first waited or was refused.
        started_at: None if it has not run.
        path: Its run's agent, and any sub-agents down to the one that made it.
        arguments: After any edit. None once the run has been erased or pruned.
        signers: On whose approval it started.
        reasons: The rules and limits that allowed it, blocked it or asked for an approval.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    at: datetime
    key: str
    run: str
    tool: str
    arguments: dict[str, Any] | None = None
    status: WriteStatus
    signers: list[str] = []
    reasons: list[str] = []
    rules_version: int | None = None
    started_at: datetime | None = None
    agent: str
    path: list[str]
    user: str | None = None
    tenant: str | None


@dataclass(frozen=True)
class Listing(Generic[R]):
    """A list of the record. `cursor` is the field that the next page takes as `before`."""

    name: str
    record: type[R]
    cursor: str
    find: Callable[[Db, Search, Any, int], list[Found]]
    read: Callable[[Db, Sequence[Found]], Sequence[Any]]
    parse: Callable[[Any], R]


async def find_runs(
    services: Services, before: str | None, limit: int, **filters: Any
) -> list[RunSummary]:
    wanted = _search(services, status.Status, **filters)
    check_names(before=before)
    if before is not None:
        await services.visible_run(before)

    def page(db: Db) -> list[RunSummary]:
        return status.summaries(db, search.runs(db, wanted, before, limit))

    found = await services.store.read(page)
    while True:
        open = {run.run for run in found if run.finished_at is None}
        gone = open - await alive(services, open)  # Each that was terminated is now ended.
        if not gone or (again := await services.store.read(page)) == found:
            return found
        if not wanted.status:
            return again
        found = again  # Other runs have moved up into the page, and may be terminated too.


async def open_requests(
    services: Services,
    by: str | Person | None,
    user: str | None,
    tenant: str | None,
    after: str | None,
    limit: int | None,
) -> AsyncGenerator[list[RequestOpened], None]:
    """Oldest first, in pages of bounded size. None is empty."""
    check_names(user=user)
    if after is not None and not decisions.is_request_id(after):
        raise decisions.unknown_request(after)
    tenant = services.tenant_for(tenant)
    size = _REQUESTS_A_PAGE if limit is None else min(_REQUESTS_A_PAGE, limit)
    while limit is None or limit > 0:
        page, after = await services.store.read(waiting.page, by, user, tenant, after, size)
        running, is_past = await alive(services, [o.run for o in page]), services.clock.is_past
        page = [o for o in page if o.run in running and not await is_past(o.expires_at)]
        if page:
            yield page[:limit]
        if after is None:
            break
        size = _REQUESTS_A_PAGE  # Some were left out, and many more may be.
        limit = limit and limit - len(page)


async def alive(services: Services, runs: Iterable[str]) -> set[str]:
    """Those that are. Any whose workflow has been terminated is ended in the store."""
    ids = set(runs)
    listed = await listed_as_running(services.temporal, ids)

    async def check(run: str) -> str | None:
        try:
            return run if await services.check_alive(run) else None
        except SignoffError as error:
            if error.code != "other_temporal":
                raise
            return None

    return listed | {run for run in await asyncio.gather(*map(check, ids - listed)) if run}


async def pages(
    services: Services,
    listing: Listing[R],
    before: int | str | None = None,
    limit: int | None = None,
    **filters: Any,
) -> AsyncIterator[list[R]]:
    """Newest first, in pages of bounded size. There is one even if nothing matches."""
    wanted = _search(services, WriteStatus, **filters)
    while limit is None or limit > 0:
        size = min(limit or _RECORDS_A_PAGE, _RECORDS_A_PAGE)
        found = await services.store.read(listing.find, wanted, before, size)
        for some in fitting(found):
            yield [*map(listing.parse, await services.store.read(listing.read, some))]
        if len(found) < size:
            return
        before, limit = found[-1].id, limit and limit - size


def room_for(items: Iterable[Any]) -> int:
    """How many of these fit in a page, as JSON."""
    return len(next(fitting((None, len(to_json(each))) for each in items)))


def _search(
    services: Services,
    statuses: Any,
    tenant: str | None = None,
    since: When | None = None,
    until: When | None = None,
    values: Mapping[str, Any] | None = None,
    unsigned: bool = False,
    **equal: str | None,
) -> Search:
    check_names(**equal)
    _check_choice("status", equal.get("status"), statuses)
    _check_choice("decision", equal.get("decision"), RecordedDecision)
    (first, last), tenant = period(since, until), services.tenant_for(tenant)
    return Search(
        tenant=tenant, since=first, until=last, values=values or {}, unsigned=unsigned, **equal
    )


def _check_choice(what: str, given: str | None, choices: Any) -> None:
    if given is not None and given not in get_args(choices):
        listed = ", ".join(get_args(choices))
        raise SignoffError(
            "invalid_input", f"No {what} is {preview(given)!r}. Use one of: {listed}."
        )


def _decision(row: DecisionRow) -> DecisionRecord:
    at, tenant = datetime.fromtimestamp(row.at, UTC), row.tenant or None
    more = {"id": row.serial, "changes": edits.changes(row.proposed, row.arguments)}
    return DecisionRecord.model_validate(vars(row) | {"at": at, "tenant": tenant} | more)


def _call(row: dict[str, Any]) -> CallRecord:
    path = row["agent"].split("/")
    signers = [name or row.get("user", "") for name in row.get("signers", ())]
    whose = {"agent": path[-1], "path": path, "tenant": row["tenant"] or None, "signers": signers}
    times = {"at": row["made_at"], "started_at": row.get("started_at")}
    dated = {name: datetime.fromtimestamp(at, UTC) for name, at in times.items() if at is not None}
    return CallRecord.model_validate(row | whose | dated)


DECISIONS = Listing(
    "decisions", DecisionRecord, "id", search.decisions, search.read_decisions, _decision
)
CALLS = Listing("calls", CallRecord, "key", writes.find, writes.read, _call)
