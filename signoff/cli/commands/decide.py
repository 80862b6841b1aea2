"""`approve`, `deny` and `answer`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from signoff.cli import shared_flags
from signoff.cli.connection import connected
from signoff.cli.terminal import say
from signoff.client import Client
from signoff.client.several import send_all
from signoff.client.signals import Receipt, behind, queued_ahead
from signoff.errors import SignoffError
from signoff.store.calls import requests

QUEUED = "The decision is queued: no worker has confirmed it yet, and the next one will judge it."


@dataclass(frozen=True)
class Approve:
    comment: str | None = None
    arguments: dict[str, Any] | None = None
    done = "Approved"

    async def send(self, client: Client, request: str, by: str) -> Receipt:
        return await client.approve(request, by=by, comment=self.comment, arguments=self.arguments)


@dataclass(frozen=True)
class Deny:
    comment: str | None = None
    done = "Denied"

    async def send(self, client: Client, request: str, by: str) -> Receipt:
        return await client.deny(request, by=by, comment=self.comment)


@dataclass(frozen=True)
class Answer:
    text: str
    done = "Answered"

    async def send(self, client: Client, request: str, by: str) -> Receipt:
        return await client.answer(request, self.text, by=by)


Decision = Approve | Deny | Answer


@connected
async def send(client: Client, ids: list[str], decision: Decision, by: str | None) -> None:
    name, several = shared_flags.decider(by), len(ids) > 1
    verdicts = await send_all((id, partial(decision.send, client, id, name)) for id in ids)
    for verdict in verdicts:
        request = verdict.request
        which = f"{request}: " if several else ""
        if verdict.error and not several:
            raise verdict.error
        if verdict.error:
            say(("✗ ", "red"), which, verdict.error.message)
        elif verdict.status == "queued":
            ahead = await queued_ahead(client._store, "queued", request, name)
            say(("… ", "yellow"), which, QUEUED, behind(ahead))
        else:
            say(("✓ ", "green"), f"{decision.done} {request} as {name}: accepted.")
            if waiting := await client._store.read(requests.still_open, request):
                edited = waiting.request != request
                edit = f"The edit is request {waiting.request}. " if edited else ""
                say(("… ", "yellow"), f"{edit}It waits for {waiting.waits_for}.")
    if lost := sum(verdict.error is not None for verdict in verdicts):
        raise SignoffError("refused", f"{lost} of {len(verdicts)} decisions did not go through.")
