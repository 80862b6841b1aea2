"""Posting a request's events to the team's endpoint, signed as Standard Webhooks says."""

import asyncio
import base64
import hashlib
import hmac
import logging
import time
from contextlib import suppress
from http import HTTPStatus

import httpx2
from temporalio import activity

from signoff import settings
from signoff.errors import SignoffError
from signoff.events import Event, RequestOpened
from signoff.notify.channel import SECONDS, Undelivered
from signoff.payloads import Announcement
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.record import masks
from signoff.wire.retry_after import retry_after

_SHORTEST_KEY = 24


class Webhook:
    """The URL is as secret as the key, so neither may reach a log or an error's message."""

    def __init__(self, url: str) -> None:
        self._url, self._key = _parse_url(url), _read_key()
        self._gone = False
        logging.getLogger("httpx2").addFilter(_outside_a_delivery)

    async def recipients(self, store: Store, announcement: Announcement) -> list[str]:
        return [""]

    async def send(self, store: Store, announcement: Announcement, to: str) -> None:
        if (found := await store.read(_event, announcement)) is None:
            return
        if not self._gone:
            id = f"msg_{hashlib.sha256(announcement.id.encode()).hexdigest()[:32]}"
            response = await self._post(id, await asyncio.to_thread(_body, *found))
            if response.is_success:
                return
            if response.status_code != HTTPStatus.GONE:
                raise Undelivered(f"HTTP {response.status_code}", retry_after(response.headers))
            self._gone = True
        reason = "the receiver answered HTTP 410, so this worker sends it no more until restarted"
        raise Undelivered(reason, final=True)

    async def _post(self, id: str, body: bytes) -> httpx2.Response:
        headers = {"content-type": "application/json", **_signed(self._key, id, body)}
        try:
            async with (
                asyncio.timeout(SECONDS),
                await asyncio.to_thread(httpx2.AsyncClient, timeout=None) as client,
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                return response
        except (httpx2.HTTPError, TimeoutError) as error:
            raise Undelivered(type(error).__name__) from None


def _event(
    db: Db, announcement: Announcement
) -> tuple[Event, RequestOpened, masks.Unlearnt] | None:
    row = requests.find(db, announcement.request)
    event = row and requests.announced_event(db, row, announcement)
    return (event, row.opened, masks.of_run(db, row.run)) if row and event else None


def _body(event: Event, request: RequestOpened, mask: masks.Unlearnt) -> bytes:
    return mask.learnt().event(event, request).model_dump_json().encode()


def _signed(key: bytes, id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    mac = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    signature = f"v1,{base64.b64encode(mac).decode()}"
    return {"webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signature}


def _parse_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(text.strip())).scheme in ("http", "https") and url.host:
            return url
    raise SignoffError("invalid_webhook", "SIGNOFF_WEBHOOK_URL must be an http:// or https:// URL.")


def _read_key() -> bytes:
    secret = settings.get("SIGNOFF_WEBHOOK_SECRET").removeprefix("whsec_")
    with suppress(ValueError):
        if len(key := base64.b64decode(secret, validate=True)) >= _SHORTEST_KEY:
            return key
    raise SignoffError(
        "invalid_webhook",
        f"SIGNOFF_WEBHOOK_URL needs a SIGNOFF_WEBHOOK_SECRET of {_SHORTEST_KEY} or more bytes in "
        "base64. Make one with: echo whsec_$(openssl rand -base64 32)",
    )


def _outside_a_delivery(record: logging.LogRecord) -> bool:
    """The HTTP client logs each URL that it calls."""
    return not activity.in_activity() or activity.info().activity_type != "signoff.deliver"
