"""What only the command line needs. What takes no client opens the store, and needs no Temporal."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from signoff import settings
from signoff.client import Client, connect, evidence, signals
from signoff.client.controls import Controls, Pause, StandingApproval, doubts_about_rules, pause_of
from signoff.client.evidence import Evidence
from signoff.client.run import Run
from signoff.client.search import Listing, R, open_requests, pages
from signoff.core.request_view import RequestView
from signoff.define.inputs import check_names
from signoff.define.person import Person
from signoff.errors import TemporalUnavailable
from signoff.events import RequestOpened
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.db.tables import TokenRow, WorkerRow
from signoff.store.messages import since
from signoff.store.people import agents, people, tokens, workers
from signoff.store.record import request_views, search
from signoff.store.rules import pauses
from signoff.store.runs import totals
from signoff.store.runs.runs import SessionBusy as SessionBusy

T = TypeVar("T")


def within(client: Client, tenant: str | None) -> Client:
    """A client that sees only this tenant, or only those who have none."""
    return Client(replace(client._services, tenant=_checked(tenant)))


async def last_hosted(client: Client, name: str) -> agents.HostedAgent | None:
    found = await client._store.read(agents.current, client._services.task_queue, name)
    return found[0].agent if found else None


async def if_still_open(run: Run, request: RequestOpened) -> RequestOpened | None:
    """With who holds the names near its own, which its event doesn't say."""
    still_open = {each.request for each in (await run.status()).requests}
    if request.request not in still_open or await run._services.clock.is_past(request.expires_at):
        return None
    views = await run._store.read(
        lambda db: request_views.of(db, [requests.get(db, request.request)], "operator")
    )
    return views[0].opened


async def expiry(run: Run, request: RequestOpened) -> None:
    """Returns once its time is up, which no event says while the workers are down."""
    while True:
        with suppress(TemporalUnavailable):
            if await run._services.clock.is_past(request.expires_at):
                return
        await asyncio.sleep(1)


async def written_since(client: Client, ids: Sequence[str]) -> dict[str, RequestView]:
    """Those of the open requests whose users have written since they opened."""

    def look(db: Db) -> dict[str, RequestView]:
        rows = [row for id in ids if (row := requests.find(db, id)) and row.is_open]
        written = since.written(db, [row.opened for row in rows])
        return {r.id: RequestView(r.opened, since=written[r.id]) for r in rows if written[r.id]}

    return await client._store.read(look)


async def left_open(client: Client, request: str) -> RequestOpened | None:
    """After a decision that counted: that request, or its edit, if it wants more signatures."""
    return await client._store.read(requests.still_open, request)


def by_pages(client: Client, listing: Listing[R], **filters: Any) -> AsyncIterator[list[R]]:
    """`Client.decisions` or `Client.calls`."""
    return pages(client._services, listing, **filters)


def pending_by_pages(
    client: Client, by: str | None, user: str | None, tenant: str | None
) -> AsyncIterator[list[RequestOpened]]:
    return open_requests(client._services, by, user, tenant, None, None)


@asynccontextmanager
async def controls(tenant: str | None = None) -> AsyncIterator[Controls]:
    async with Store.open(settings.database_url()) as store:
        yield Controls(store, tenant)


async def lift(
    controls: Controls,
    by: str,
    tenant: str | None,
    agent: str | None,
    tool: str | None,
    why: str | None,
) -> list[Pause]:
    """With `wake`, this is `Client.resume`."""
    return await controls._lift(by, tenant, agent, tool, comment=why)


async def wake(controls: Controls) -> None:
    """It needs Temporal only if some run has waited."""
    if await controls._store.read(pauses.runs_to_wake, None):
        async with connect() as client:
            await signals.wake_paused(client._services)


async def doubts_about_scope(controls: Controls, tenant: str | None) -> list[str]:
    """Why a pause or a file may bind nothing. Neither is refused: it may come before any run."""

    def look(db: Db) -> list[str]:
        if not agents.listed(db, None):
            where = controls._store.location
            return [f"No worker has ever used the store {where}. Check SIGNOFF_DATABASE_URL."]
        known = (
            tenant is None
            or search.runs(db, search.Search(tenant=tenant), None, 1)
            or people.listed(db, tenant)
            or any(row.tenant == tenant for row in tokens.valid(db))
        )
        unheard = f"No run, person or token has the tenant {tenant!r}. Check its spelling."
        return [] if known else [unheard]

    return await controls._store.read(look)


async def pauses_over(client: Client, waiting: Sequence[RequestOpened]) -> dict[str, list[Pause]]:
    """For each request, the pauses that would hold its call."""

    def look(db: Db) -> dict[str, list[Pause]]:
        live = pauses.live(db)
        return {each.request: [*map(pause_of, pauses.over(db, live, each))] for each in waiting}

    return await client._store.read(look)


async def evidence_on(source: Client | Run, *waiting: RequestOpened) -> dict[str, Evidence]:
    return await source._store.read(evidence.for_the_operator, waiting)


async def pauses_of(run: Run, tenant: str | None) -> list[Pause]:
    """All that bind the run's tenant."""
    return [*map(pause_of, await run._store.read(pauses.live, tenant or ""))]


async def pauses_over_one(client: Client, request: str) -> list[Pause]:
    row = await client._store.read(requests.find, request)
    return (await pauses_over(client, [row.opened]))[row.id] if row else []


async def standing_given(client: Client, request: str, by: str) -> list[StandingApproval]:
    found = await client.standing()
    return [each for each in found if (each.request, each.by) == (request, by.strip())]


async def set_person(person: Person) -> None:
    await _transact(people.put, person)


async def remove_person(person: Person) -> bool:
    return await _transact(people.remove, person.tenant or "", person.name)


async def sample_of_email_addresses() -> dict[str, str]:
    return await _transact(people.one_at_each_domain)


async def list_people(tenant: str | None) -> list[Person]:
    return await _transact(people.listed, _checked(tenant) or None)


async def create_token(person: Person) -> str:
    return await _transact(tokens.create_for, person)


async def list_tokens(tenant: str | None) -> dict[str, TokenRow]:
    """The valid ones, by id."""
    wanted, rows = _checked(tenant), await _transact(tokens.valid)
    return {tokens.id_of(row): row for row in rows if wanted in ("", row.tenant)}


async def revoke_tokens(name_or_id: str, tenant: str | None) -> list[str]:
    """Returns whose each was."""
    return [row.name for row in await _transact(tokens.revoke, name_or_id, _checked(tenant))]


async def list_agents() -> list[agents.ListedAgent]:
    return await _transact(lambda db: agents.listed(db, None, identities=True))


@dataclass(frozen=True)
class StoreFacts:
    """`identities` are of all the workers it knows, and `ahead` is its clock's lead on ours."""

    location: str
    live: list[WorkerRow]
    identities: set[str]
    open_runs: Mapping[str, int]
    ahead: float
    with_no_approver: list[str]
    pauses: Sequence[Pause] = ()
    doubts_about_rules: Sequence[str] = ()


async def store_facts(addresses: list[str]) -> StoreFacts:
    """`addresses` are the kinds by which an approver can be reached."""

    def look(db: Db) -> StoreFacts:
        workers.forget_long_gone(db)  # A write, which a standby refuses.
        seen, ahead = workers.seen(db, None, workers.KEPT_SECONDS), workers.now(db) - time.time()
        live = [each.worker for each in seen if each.is_live]
        identities = {each.worker.identity for each in seen}
        tenants = people.tenants_with_no_approver(db, addresses) if addresses else []
        open_runs = Counter[str]()
        for _, agent, count in totals.open_runs(db, None):
            open_runs[agent] += count
        return StoreFacts(store.location, live, identities, open_runs, ahead, tenants)

    async with Store.open(settings.database_url()) as store:
        facts, doubts = await store.transact(look), await store.read(doubts_about_rules)
        return replace(facts, pauses=await Controls(store).pauses(), doubts_about_rules=doubts)


async def _transact(change: Callable[..., T], *arguments: Any) -> T:
    async with Store.open(settings.database_url()) as store:
        return await store.transact(change, *arguments)


def _checked(tenant: str | None) -> str:
    """An empty `--tenant "$T"` is a mistake, and must not reach those who have no tenant."""
    check_names(tenant=tenant)
    return tenant or ""
