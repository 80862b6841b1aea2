"""Where Slack sends the clicks on a request's buttons."""

import asyncio
from http.client import HTTPException as BadResponse
from importlib import import_module
from typing import Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, BackgroundTasks, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError

from signoff import settings
from signoff.client import logins
from signoff.client.caller import Caller
from signoff.client.logins import log
from signoff.core.mask import Mask
from signoff.errors import SignoffError
from signoff.web.errors import for_the_caller
from signoff.web.gateway import Gateway
from signoff.web.routing import TheGateway, limited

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

    body = await limited(request).body()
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
    [action], mask = click.actions, Mask()
    try:
        person = await logins.by_slack(gateway.services, click.user.id, action.value)
        mask = await logins.mask_for_slack(gateway.services, action.value, action.action_id)
        decision = {"request": action.value, "decision": action.action_id, "messages_seen": 0}
        decided = await Caller(gateway.services, person).decide(decision)
        return _QUEUED + decided.behind if decided.receipt() == "queued" else None
    except SignoffError as error:
        return mask.search(for_the_caller(error)[1])
