"""Where Slack sends the clicks on a request's buttons."""

import asyncio
import logging
from http.client import HTTPException as BadResponse
from importlib import import_module
from typing import Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, BackgroundTasks, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError

from signoff import settings
from signoff.client.signals import behind, queued_ahead
from signoff.core import decisions, policy
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.notify import words
from signoff.store import Db
from signoff.store.calls import requests
from signoff.store.people import people
from signoff.store.people.access import in_their_role
from signoff.web import access
from signoff.web.errors import for_the_caller
from signoff.web.gateway import Gateway, TheGateway, limited_body

log = logging.getLogger("signoff.gateway")
router = APIRouter(include_in_schema=False)

_ANSWER_SECONDS = 2  # Slack waits for three.
_QUEUED = "Your decision is queued. This message will change when a worker has judged it."


class _User(BaseModel):
    id: str


class _Action(BaseModel):
    action_id: Literal["approve", "deny"]
    value: str


class _Click(BaseModel):
    type: Literal["block_actions"]
    user: _User
    actions: tuple[_Action]
    response_url: str


def check_installed() -> None:
    """Fail when the gateway starts, and not on the first click."""
    if settings.get("SIGNOFF_SLACK_SIGNING_SECRET"):
        import_module("signoff.notify.slack")


@router.post("/slack")
async def take_click(
    gateway: TheGateway, request: Request, afterwards: BackgroundTasks
) -> Response:
    if not (secret := settings.get("SIGNOFF_SLACK_SIGNING_SECRET")):
        raise HTTPException(404, "This gateway has no SIGNOFF_SLACK_SIGNING_SECRET.")
    from signoff.notify import slack

    body = await limited_body(request)
    if not slack.is_from_slack(secret, body, dict(request.headers)):
        raise SignoffError("unauthorized", "That has no valid and fresh signature from Slack.")
    try:
        click = _Click.model_validate_json(dict(parse_qsl(body.decode())).get("payload", ""))
    except ValidationError:
        return Response()  # The same Slack app may have other buttons and shortcuts.

    async def tell_the_verdict() -> None:
        if remark := await deciding:
            try:
                await asyncio.to_thread(slack.whisper, click.response_url, remark)
            except (OSError, BadResponse) as error:
                log.warning("Could not answer a click in Slack: %s", type(error).__name__)

    deciding = asyncio.create_task(_decide(gateway, click))
    await asyncio.wait([deciding], timeout=_ANSWER_SECONDS)
    afterwards.add_task(tell_the_verdict)
    return Response()


async def _decide(gateway: Gateway, click: _Click) -> str | None:
    """Returns what to tell the person, unless the message's own update will."""
    [action] = click.actions
    try:
        person = await gateway.store.read(_who_clicked, click.user.id, action.value)
        client = gateway.client_for(person)
        send = client.approve if action.action_id == "approve" else client.deny
        if await send(action.value, by=person.name) == "accepted":
            return None
        ahead = await queued_ahead(gateway.store, "queued", action.value, person.name)
        return _QUEUED + behind(ahead)
    except SignoffError as error:
        return for_the_caller(error)[1]


def _who_clicked(db: Db, member: str, request: str) -> Person:
    row = requests.find(db, request) if decisions.is_request_id(request) else None
    if not (row and (person := people.by_slack(db, row.tenant, member))):
        raise access.missing("request", request)
    person = in_their_role(person, row)
    if None in policy.places(row.opened) and not person.approver:
        remedy = words.how_to_add_an_approver(row.tenant, ["slack"])
        raise SignoffError("not_allowed", f"This request is for an approver to decide. {remedy}")
    access.decidable_request(db, person, request)
    return person
