"""Finding runs and decisions."""

from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from signoff.client import status
from signoff.client.dates import When, period
from signoff.client.open_requests import alive
from signoff.client.status import RunSummary
from signoff.define.inputs import check_names
from signoff.errors import SignoffError
from signoff.events import RequestKind
from signoff.store import Db
from signoff.store.db.tables import DecisionRow
from signoff.store.record import search
from signoff.store.record.search import Search
from signoff.temporal.services import Services
from signoff.text import preview

RecordedDecision = Literal["signed", "approved", "denied", "answered", "expired"]

_PAGE = 1000


class DecisionRecord(BaseModel):
    """One signature, denial, answer or expiry.

    Attributes:
        decision: `signed` is a signature that left the request waiting for more.
        arguments: After any edit. None once the run has been erased, as are the other words.
        text: An answer.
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


def search_for(
    services: Services,
    tenant: str | None,
    user: str | None,
    since: When | None,
    until: When | None,
    values: Mapping[str, Any] | None,
) -> Search:
    check_names(user=user)
    first, last = period(since, until)
    tenant = services.tenant_for(tenant)
    return Search(tenant=tenant, user=user, since=first, until=last, values=values or {})


async def find_runs(
    services: Services, wanted: Search, before: str | None, limit: int, **equal: str | None
) -> list[RunSummary]:
    check_names(before=before, **equal)
    _check_choice("status", equal.get("status"), status.Status)
    if before is not None:
        await services.visible_run(before)

    def page(db: Db) -> list[RunSummary]:
        return status.summaries(db, search.runs(db, wanted, before, limit, **equal))

    found = await services.store.read(page)
    while True:
        open = {run.run for run in found if run.finished_at is None}
        gone = open - await alive(services, open)  # Each that was terminated is now ended.
        if not gone or (again := await services.store.read(page)) == found:
            return found
        if not equal.get("status"):
            return again
        found = again  # Other runs have moved up into the page, and may be terminated too.


async def decision_pages(
    services: Services, wanted: Search, before: int | None, limit: int | None, **equal: str | None
) -> AsyncIterator[list[DecisionRecord]]:
    check_names(**equal)
    _check_choice("decision", equal.get("decision"), RecordedDecision)
    while limit is None or limit > 0:
        size = min(limit or _PAGE, _PAGE)
        rows = await services.store.read(search.decisions, wanted, before, size, **equal)
        yield [_record(row) for row in rows]
        if len(rows) < size:
            return
        before, limit = rows[-1].serial, limit and limit - size


def _check_choice(what: str, given: str | None, choices: Any) -> None:
    if given is not None and given not in get_args(choices):
        listed = ", ".join(get_args(choices))
        raise SignoffError(
            "invalid_input", f"No {what} is {preview(given)!r}. Use one of: {listed}."
        )


def _record(row: DecisionRow) -> DecisionRecord:
    at, tenant = datetime.fromtimestamp(row.at, UTC), row.tenant or None
    return DecisionRecord.model_validate(vars(row) | {"at": at, "tenant": tenant, "id": row.serial})
