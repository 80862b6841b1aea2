"""Sending a decision, and waiting a moment for the worker's verdict on it."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from signoff.core import decisions
from signoff.core.decisions import Sent, Verb
from signoff.errors import RequestRefused, StoreUnavailable
from signoff.events import SentDecision
from signoff.store import Db, Store
from signoff.store.calls import requests, signatures
from signoff.store.db.tables import RequestRow
from signoff.store.record import receipts
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import describe

Receipt = Literal["accepted", "queued"]

VERDICT_SECONDS = 4


async def send_decision(
    services: Services, verb: Verb, request: str, fields: dict[str, Any]
) -> Receipt:
    store, temporal = services.store, services.temporal
    row = await store.read(requests.find, request) if decisions.is_request_id(request) else None
    if row is None or not services.sees(row.tenant):
        raise decisions.unknown_request(str(request))
    signal_id = secrets.token_hex(8)
    try:
        given = to_jsonable_python({k: v for k, v in fields.items() if v is not None})
    except ValueError as error:
        raise RequestRefused("malformed", f"The decision is not JSON: {describe(error)}") from None
    body = {"request": request, **given, "id": signal_id}
    sent = decisions.parse(verb, json.dumps([body], ensure_ascii=False))
    try:
        await _judge_early(services, sent, row)
    except RequestRefused as refusal:
        await store.write(row.run, signatures.refuse, signal_id, verb, sent, refusal)
        raise

    delivered = False
    with talking_to_temporal(temporal), suppress_not_found():
        await temporal.get_workflow_handle(row.run).signal(verb, body, rpc_timeout=RPC_TIMEOUT)
        delivered = True
    if delivered:
        with suppress(StoreUnavailable):
            await store.write(row.run, receipts.add, sent, signal_id)
    else:
        await services.check_alive(row.run)

    return await await_verdict(store, lambda db: _accepted(db, sent, signal_id))


async def await_verdict(store: Store, accepted: Callable[[Db], bool]) -> Receipt:
    """Wait a moment for a worker to judge what was sent. `accepted` raises if it was refused."""
    deadline = time.monotonic() + VERDICT_SECONDS
    while time.monotonic() < deadline:
        with suppress(StoreUnavailable):  # It has been sent, so this is no failure.
            if await store.read(accepted):
                return "accepted"
        await asyncio.sleep(0.025)
    return "queued"


async def queued_ahead(store: Store, status: str, request: str, by: str) -> list[SentDecision]:
    """What a worker will judge before the decision that `by` has just sent, which got `status`."""
    if status == "queued":
        with suppress(StoreUnavailable):
            return await store.read(receipts.ahead_of, request, by)
    return []


def behind(ahead: Sequence[SentDecision]) -> str:
    """A sentence to add to the news that a decision is queued."""
    listed = ", then ".join(map(str, ahead))
    return f" Ahead of it is {listed}, so yours may come too late to count." if ahead else ""


async def _judge_early(services: Services, sent: Sent, row: RequestRow) -> None:
    """The worker's verdict is the one that counts. This one also works when there is no worker."""
    if row.reread:  # Only a worker can ask the function who may decide today.
        decisions.judge(sent, row.opened, row.closed, groups=None)
    else:
        await services.store.read(signatures.check, sent, row)
    if await services.clock.is_past(row.opened.expires_at):
        raise decisions.too_late(row.opened)


def _accepted(db: Db, sent: Sent, signal_id: str) -> bool:
    row = requests.find(db, sent.body.request)
    if row is None:
        raise decisions.unknown_request(sent.body.request)
    if signatures.heard(row, signal_id):
        return True
    decisions.require_open(row.closed)
    if refusal := signatures.refusal(db, row.run, signal_id):
        raise refusal
    return False
