"""Who a token or a Slack id stands for, and keeping what a login says of a person."""

import asyncio
import logging

from signoff import settings
from signoff.client import access
from signoff.core import policy
from signoff.core.mask import Mask
from signoff.core.request_view import RequestView
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.notify import words
from signoff.store.calls import requests
from signoff.store.people import people, tokens
from signoff.store.people.access import in_their_role
from signoff.store.record import masks
from signoff.temporal.services import Services
from signoff.text import inert, preview

TOKEN_PREFIX = tokens.PREFIX

log = logging.getLogger("signoff.gateway")


def warn(message: str) -> None:
    """Tell the operator, on one line. Parts of it are the words of a caller whom nobody knows."""
    log.warning("%s", inert(preview(message, 1000)))


async def by_token(services: Services, token: str) -> Person:
    if (row := await services.store.read(tokens.find, token)) is None:
        warn(f"A token was refused. {await services.store.read(tokens.why_not, token)}")
        message = "This token is unknown or revoked. Make one with: signoff token NAME"
        raise SignoffError("unauthorized", message)
    return Person(
        row.name,
        tenant=row.tenant or None,
        approver=row.approver,
        auditor=row.auditor,
        service=row.service,
        admin=row.admin,
    )


async def by_slack(services: Services, member: str, request: str) -> Person:
    """The same Slack id may be in several tenants, and the request says which is meant."""
    row = await services.store.read(requests.find, request)
    if not (row and (person := await services.store.read(people.by_slack, row.tenant, member))):
        raise access.missing("request", request)
    person = in_their_role(person, row)
    if None in policy.places(row.opened) and not person.approver:
        remedy = words.how_to_add_an_approver(row.tenant, ["slack"])
        raise SignoffError("not_allowed", f"This request is for an approver to decide. {remedy}")
    return person


async def mask_for_slack(services: Services, request: str, verb: str) -> Mask:
    """Refuses to approve what Slack does not show. A button may be older than `sensitive=`."""
    if (row := await services.store.read(requests.find, request)) is None:
        return Mask()
    mask = await asyncio.to_thread((await services.store.read(masks.of_run, row.run)).learnt)
    approves = mask and verb == "approve" and row.is_open
    if approves and (await asyncio.to_thread(mask.view, RequestView(row.opened))).is_masked:
        raise SignoffError("not_allowed", words.not_in_slack(request, settings.public_url()))
    return mask


async def record_groups(services: Services, person: Person, issued_at: float | None) -> None:
    """Workers know nothing of the login, and read the groups in the store."""
    if person.groups is None:
        return
    store, who = services.store, (person.tenant or "", person.name)
    if issued_at is None:
        is_news = await store.read(people.groups_of, *who) != set(person.groups)
    else:
        is_news = await store.read(people.is_news, *who, issued_at)
    if is_news:
        await store.transact(people.set_groups, *who, person.groups, issued_at)


async def sign_in(services: Services, person: Person, seconds: float) -> str:
    """Returns a token that lasts so long."""
    if person.groups is not None:  # Also if they are as stored: older JWTs must stop counting.
        who = person.tenant or "", person.name
        await services.store.transact(people.set_groups, *who, person.groups)
    return await services.store.transact(tokens.create_expiring, person, seconds)


async def sign_out(services: Services, token: str) -> None:
    await services.store.transact(tokens.forget, token)
