"""Finding runs, open requests and decisions, and exporting decisions."""

import asyncio
import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from signoff.client import status
from signoff.client.dates import When, period
from signoff.client.status import RunSummary
from signoff.core import edits
from signoff.define.inputs import check_names
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import Change, RequestKind, RequestOpened
from signoff.store import Db
from signoff.store.db.tables import DecisionRow
from signoff.store.record import search, waiting
from signoff.store.record.search import Search
from signoff.temporal.rpc import listed_as_running
from signoff.temporal.services import Services
from signoff.text import preview, to_json

RecordedDecision = Literal["signed", "approved", "denied", "answered", "expired"]

_DECISIONS_A_PAGE = 1000
_REQUESTS_A_PAGE = 200
# Without it, Excel reads the file in the machine's own code page.
_BYTE_ORDER_MARK = "\ufeff".encode()
_FORMULA = re.compile(r"[\t\r\n]|[\s\0-\x1f]*[=+\-@＝＋－＠]")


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


async def find_runs(
    services: Services, before: str | None, limit: int, **filters: Any
) -> list[RunSummary]:
    wanted = _search(services, **filters)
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
) -> list[RequestOpened]:
    found: list[RequestOpened] = []
    size = _REQUESTS_A_PAGE if limit is None else min(_REQUESTS_A_PAGE, limit)
    while limit is None or len(found) < limit:
        page, after = await services.store.read(waiting.page, by, user, tenant, after, size)
        running, is_past = await alive(services, [o.run for o in page]), services.clock.is_past
        found += [o for o in page if o.run in running and not await is_past(o.expires_at)]
        if after is None:
            break
        size = _REQUESTS_A_PAGE  # Some were left out, and many more may be.
    return found[:limit]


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


async def decision_pages(
    services: Services, before: int | None = None, limit: int | None = None, **filters: Any
) -> AsyncIterator[list[DecisionRecord]]:
    wanted = _search(services, **filters)
    while limit is None or limit > 0:
        size = min(limit or _DECISIONS_A_PAGE, _DECISIONS_A_PAGE)
        rows = await services.store.read(search.decisions, wanted, before, size)
        yield [_record(row) for row in rows]
        if len(rows) < size:
            return
        before, limit = rows[-1].serial, limit and limit - size


async def as_csv(pages: AsyncIterator[list[DecisionRecord]]) -> AsyncIterator[bytes]:
    """No cell is a formula. Nothing is given before the first page, so an error comes first."""
    header = _BYTE_ORDER_MARK + _lines([DecisionRecord.model_fields])
    async for page in pages:
        yield header + _lines(record.model_dump(mode="json").values() for record in page)
        header = b""


def _search(
    services: Services,
    tenant: str | None = None,
    since: When | None = None,
    until: When | None = None,
    values: Mapping[str, Any] | None = None,
    **equal: str | None,
) -> Search:
    check_names(**equal)
    _check_choice("status", equal.get("status"), status.Status)
    _check_choice("decision", equal.get("decision"), RecordedDecision)
    first, last = period(since, until)
    tenant = services.tenant_for(tenant)
    return Search(tenant=tenant, since=first, until=last, values=values or {}, **equal)


def _check_choice(what: str, given: str | None, choices: Any) -> None:
    if given is not None and given not in get_args(choices):
        listed = ", ".join(get_args(choices))
        raise SignoffError(
            "invalid_input", f"No {what} is {preview(given)!r}. Use one of: {listed}."
        )


def _record(row: DecisionRow) -> DecisionRecord:
    at, tenant = datetime.fromtimestamp(row.at, UTC), row.tenant or None
    more = {"id": row.serial, "changes": edits.changes(row.proposed, row.arguments)}
    return DecisionRecord.model_validate(vars(row) | {"at": at, "tenant": tenant} | more)


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    # All quoted, or a spreadsheet that also splits at semicolons could start a cell in mid-text.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(map(_cell, r) for r in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    text = "" if value in (None, []) else value if isinstance(value, str) else to_json(value)
    return f"'{text}" if _FORMULA.match(text) else text
