"""A direct message for each person who may decide, which follows the request to its end."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from typing import Any

from signoff import settings
from signoff.errors import missing_extra
from signoff.notify import blocks, words
from signoff.notify.channel import AT_ONCE, SECONDS, Undelivered
from signoff.payloads import Announcement
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.database import through_outages
from signoff.store.db.tables import SlackMessageRow
from signoff.store.people import access, people
from signoff.store.record import holders, slack_messages
from signoff.text import preview
from signoff.wire.retry_after import retry_after

try:
    from slack_sdk import WebClient
    from slack_sdk.errors import SlackApiError
    from slack_sdk.signature import SignatureVerifier
    from slack_sdk.web import SlackResponse
    from slack_sdk.webhook import WebhookClient
except ImportError:
    raise missing_extra("Slack", "slack") from None

# Any other error, such as a wrong token, can pass or be mended while the retries last.
_FINAL = {
    "cannot_dm_bot",
    "cant_update_message",
    "channel_not_found",
    "edit_window_closed",
    "invalid_blocks",
    "is_archived",
    "message_not_found",
    "user_not_found",
}
_QUIET: dict[str, Any] = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


@dataclass(frozen=True)
class _View:
    """A request as one person should see it now."""

    run: str
    may_decide: bool
    title: str
    blocks: list[blocks.Block]


class Slack:
    def __init__(self, token: str) -> None:
        url = settings.get("SIGNOFF_SLACK_API_URL") or WebClient.BASE_URL
        self._client = WebClient(token, url, timeout=SECONDS, retry_handlers=[])
        self._public_url = settings.public_url()
        # Not the default threads, which tools need.
        self._threads = ThreadPoolExecutor(AT_ONCE, "signoff-slack")

    async def recipients(self, store: Store, announcement: Announcement) -> list[str]:
        def find(db: Db) -> list[str]:
            if (row := requests.find(db, announcement.request)) is None:
                return []
            asked = access.deciders(db, row) if announcement.type in words.ASKING else []
            members = {person.slack for person in asked if person.slack}
            return sorted(members.union(slack_messages.of_request(db, row)))

        return await store.read(find)

    async def send(self, store: Store, announcement: Announcement, to: str) -> None:
        request, lead = announcement.request, words.ASKING.get(announcement.type, "")
        view, message = await store.read(_look, request, to, self._public_url)
        if view is None:
            return
        if message:
            await self._keep_up(store, message, shown=None)
            if lead and view.may_decide:  # An update alerts nobody.
                where = {"channel": message.channel, "thread_ts": message.ts}
                await self._post(lead + view.title, **where)
        elif view.may_decide:
            posted = await self._post(lead + view.title, channel=to, blocks=view.blocks)
            channel, ts = str(posted["channel"]), str(posted["ts"])
            new = SlackMessageRow(run=view.run, request=request, member=to, channel=channel, ts=ts)
            await through_outages(lambda: store.transact(slack_messages.record, new))
            await self._keep_up(store, new, shown=view)

    async def _keep_up(self, store: Store, message: SlackMessageRow, shown: _View | None) -> None:
        """Deliveries overtake each other, so each looks again after it has written to Slack."""
        while True:
            view, _ = await store.read(_look, message.request, message.member, self._public_url)
            if view is None or view == shown:
                return
            where = {"channel": message.channel, "ts": message.ts}
            await self._call(self._client.chat_update, text=view.title, blocks=view.blocks, **where)
            shown = view

    async def _post(self, text: str, **fields: Any) -> SlackResponse:
        return await self._call(self._client.chat_postMessage, text=text, **fields, **_QUIET)

    async def _call(self, method: Callable[..., SlackResponse], **fields: Any) -> SlackResponse:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, partial(method, **fields))
        except SlackApiError as refusal:
            error = preview(str(refusal.response.get("error", "an unreadable answer")), 80)
            wait = retry_after(getattr(refusal.response, "headers", {}))
            raise Undelivered(f"Slack said {error}", wait, final=error in _FINAL) from None
        except (OSError, HTTPException, ValueError) as error:
            raise Undelivered(type(error).__name__) from None


def is_from_slack(secret: str, body: bytes, headers: dict[str, str]) -> bool:
    """Whether a request has Slack's signature, and a timestamp within five minutes of now."""
    return SignatureVerifier(secret).is_valid_request(body, headers)


def whisper(response_url: str, text: str) -> None:
    """Tell whoever clicked, and nobody else. It blocks."""
    WebhookClient(response_url, timeout=SECONDS).send(
        text="About your decision",
        blocks=blocks.reply(text),
        response_type="ephemeral",
        replace_original=False,
    )


def _look(
    db: Db, request: str, member: str, public_url: str | None
) -> tuple[_View | None, SlackMessageRow | None]:
    if (row := requests.find(db, request)) is None:  # Erased since.
        return None, None
    person = people.by_slack(db, row.tenant, member)
    may_decide = person is not None and access.is_decider(db, person, row)
    opened = row.opened
    if person and may_decide:
        opened = holders.shown_in(db, opened, access.in_their_role(person, row))
    shown = blocks.message(opened, row.closed, may_decide, public_url)
    view = _View(row.run, may_decide, words.title(row.opened), shown)
    return view, slack_messages.of_request(db, row).get(member)
