"""The record of decisions, as JSON or CSV, and the filters that it shares with the list of runs."""

from collections.abc import AsyncIterator
from datetime import UTC
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from signoff.client.dates import period
from signoff.client.export import as_csv
from signoff.client.search import DecisionRecord, RecordedDecision, decision_pages
from signoff.define.inputs import check_names
from signoff.store.record.search import Search
from signoff.text import parse_values
from signoff.web.gateway import TheCaller, TheGateway, guarded_router
from signoff.web.paging import Page

router = guarded_router("/api")

_When = Annotated[str | None, Query(description="A date, a time, 2026-Q4 or 7d. UTC by default.")]


async def _filters(
    user: str | None = None,
    since: _When = None,
    until: _When = None,
    value: Annotated[list[str] | None, Query(description="K=V, among the run's values.")] = None,
) -> dict[str, Any]:
    check_names(user=user)
    first, last = period(since or None, until or None, UTC)
    return {"user": user, "since": first, "until": last, "values": parse_values(value or ())}


Filters = Annotated[dict[str, Any], Depends(_filters)]


@router.get("/decisions", response_model=list[DecisionRecord])
async def list_decisions(
    gateway: TheGateway,
    caller: TheCaller,
    page: Page,
    filters: Filters,
    by: str | None = None,
    tool: str | None = None,
    decision: RecordedDecision | None = None,
    run: str | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    format: Literal["json", "csv"] = "json",
) -> Any:
    """Your own decisions and those on your runs, newest first. An auditor gets the tenant's.

    With `format=csv` it is a download of all that match, and not a page.
    """
    wanted = Search(tenant=caller.tenant or "", **filters)
    equal = {"by": by, "tool": tool, "decision": decision, "run": run}
    equal["involving"] = None if caller.auditor else caller.name
    limit = page.wanted if format == "json" else None
    pages = decision_pages(gateway.services, wanted, before, limit, **equal)
    if format == "json":
        found = [record async for each in pages for record in each]
        return page.of(found, lambda last: {"before": last.id})
    chunks = as_csv(pages)
    headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
    return StreamingResponse(_after(await anext(chunks), chunks), 200, headers, "text/csv")


async def _after(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
