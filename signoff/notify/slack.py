"""A direct message for each person who may decide, which follows the request to its end."""

import asyncio
import html
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from http.client import HTTPException
from typing import Any

from signoff import settings
from signoff.core.request_view import RequestView
from signoff.errors import missing_extra
from signoff.notify import words
from signoff.notify.channel import AT_ONCE, SECONDS, Undelivered
from signoff.payloads import Announcement
from signoff.step.activity import log
from signoff.step.timing import now
from signoff.store import Db, RunTx, Store
from signoff.store.calls import requests
from signoff.store.database import through_outages
from signoff.store.db.tables import RequestRow, SlackMessageRow
from signoff.store.people import access, people
from signoff.store.record import masks, request_views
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

_Block = dict[str, Any]

# Slack's errors for chat.postMessage and chat.update. Any other may pass by itself.
_ABOUT_THE_BLOCKS = re.compile(
    r"invalid_blocks(_format)?|msg_(blocks_)?too_long|block_mismatch|invalid_arguments"
    r"|too_many_contact_cards|slack_connect_\w+_sharing_blocked"
)
_ABOUT_THE_CONVERSATION = re.compile(
    r"\w*(channel|message|user|team)_not_found|is_archived|is_inactive|not_in_channel|user_disabled"
    r"|cannot_(dm_bot|reply_to_message)|cant_\w+_message|edit_window_closed|restricted_action_\w+"
)
_ABOUT_THE_CALL = re.compile(
    r"invalid_(arg_name|array_arg|charset|form_data|post_type)|missing_(post_type|file_data)"
    r"|no_text|no_dual_\w+|\w*(attachment|metadata|deprecated|markdown)\w*|as_user_not_supported"
)
_ABOUT_THE_APP = re.compile(
    r"invalid_auth|not_authed|\w*token\w*|account_inactive|missing_scope|no_permission|\w*access\w*"
    r"|messages_tab_disabled|restricted_action|enterprise_is_restricted|two_factor_setup_required"
)
_MEND_THE_APP = "Check SIGNOFF_SLACK_TOKEN, and the app's settings against docs/notifications.md"
_QUIET: dict[str, Any] = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}

_LONGEST_TEXT = 3000
_LONGEST_LINE = 300  # Of a message with no blocks. Escaped, two must fit an update's 4,000.
_BUTTONS = {
    "approval": {"approve": "Approve", "deny": "Deny"},
    "outcome": {"approve": "Run it again", "deny": "Leave it unknown"},
}
_TOO_LONG = "This is too long to show in full, so it cannot be approved here."
_REFUSED = "Slack would not show this in full"


@dataclass(frozen=True)
class _Message:
    """A request as one person should see it now. `plain` stands in for blocks that are refused."""

    run: str
    may_decide: bool
    title: str
    blocks: list[_Block]
    plain: str


class _BlocksRefused(Undelivered):
    pass


class Slack:
    def __init__(self, token: str) -> None:
        url = settings.get("SIGNOFF_SLACK_API_URL") or WebClient.BASE_URL
        self._client = WebClient(token, url, timeout=SECONDS, retry_handlers=[])
        self._post = partial(self._client.chat_postMessage, **_QUIET)
        self._public_url = settings.public_url()
        # Not the default threads, which tools need.
        self._threads = ThreadPoolExecutor(AT_ONCE, "signoff-slack")

    async def recipients(self, store: Store, announcement: Announcement) -> list[str]:
        def find(db: Db) -> list[str]:
            if (row := requests.find(db, announcement.request)) is None:
                return []
            asked = access.deciders(db, row) if announcement.type in words.ASKING else []
            members = {person.slack for person in asked if person.slack}
            return sorted(members.union(_posted(db, row)))

        return await store.read(find)

    async def send(self, store: Store, announcement: Announcement, to: str) -> None:
        request, lead = announcement.request, words.ASKING.get(announcement.type, "")
        due, posted = await self._look(store, request, to)
        if due is None:
            return
        if posted:
            await self._keep_up(store, posted, shown=None)
            if lead and due.may_decide:  # An update alerts nobody.
                where = {"channel": posted.channel, "thread_ts": posted.ts}
                await self._call(self._post, text=lead + due.title, **where)
        elif due.may_decide:
            answer = await self._show(self._post, due, lead, channel=to)
            channel, ts = str(answer["channel"]), str(answer["ts"])
            new = SlackMessageRow(run=due.run, request=request, member=to, channel=channel, ts=ts)
            await through_outages(lambda: store.transact(_record, new))
            await self._keep_up(store, new, shown=due)

    async def _keep_up(self, store: Store, posted: SlackMessageRow, shown: _Message | None) -> None:
        """Deliveries overtake each other, so each looks again after it has written to Slack."""
        while True:
            due, _ = await self._look(store, posted.request, posted.member)
            if due is None or due == shown:
                return
            await self._show(self._client.chat_update, due, channel=posted.channel, ts=posted.ts)
            shown = due

    async def _look(
        self, store: Store, id: str, member: str
    ) -> tuple[_Message | None, SlackMessageRow | None]:
        if (found := await store.read(_as_it_stands, id, member, now())) is None:  # Erased since.
            return None, None
        view, mask, posted = found
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._compose, view, mask), posted

    def _compose(self, view: RequestView, mask: masks.Unlearnt) -> _Message:
        view = mask.learnt().view(view)
        forms = _blocks(view, self._public_url), _without_blocks(view, self._public_url)
        return _Message(view.opened.run, view.may_decide, words.title(view), *forms)

    async def _show(
        self, method: Callable[..., SlackResponse], due: _Message, lead: str = "", **where: str
    ) -> SlackResponse:
        try:
            return await self._call(method, text=lead + due.title, blocks=due.blocks, **where)
        except _BlocksRefused as refusal:
            log.warning("%s, so a message about run %s goes as plain text", refusal, due.run)
        # Only an empty list is sure to take an earlier version's buttons away.
        blocks: list[_Block] | None = [] if "ts" in where else None
        return await self._call(method, text=lead + due.plain, blocks=blocks, parse="none", **where)

    async def _call(self, method: Callable[..., SlackResponse], **fields: Any) -> SlackResponse:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, partial(method, **fields))
        except SlackApiError as refusal:
            error = preview(str(refusal.response.get("error", "an unreadable answer")), 80)
            wait = retry_after(getattr(refusal.response, "headers", {}))
            raise _undelivered(error, wait) from None
        except (OSError, HTTPException, ValueError) as error:
            raise Undelivered(type(error).__name__) from None


def is_from_slack(secret: str, body: bytes, headers: dict[str, str]) -> bool:
    """Whether a request has Slack's signature, and a timestamp within five minutes of now."""
    return SignatureVerifier(secret).is_valid_request(body, headers)


def whisper(response_url: str, text: str) -> None:
    """Tell whoever clicked, and nobody else. It blocks."""
    WebhookClient(response_url, timeout=SECONDS).send(
        text="About your decision",
        blocks=[{"type": "section", "text": _plain(text)}],
        response_type="ephemeral",
        replace_original=False,
    )


def _undelivered(error: str, wait: float | None) -> Undelivered:
    reason = f"Slack said {error}"
    if _ABOUT_THE_BLOCKS.fullmatch(error):
        return _BlocksRefused(reason, final=True)
    if _ABOUT_THE_CONVERSATION.fullmatch(error) or _ABOUT_THE_CALL.fullmatch(error):
        return Undelivered(reason, final=True)
    return Undelivered(
        reason, wait, remedy=_MEND_THE_APP if _ABOUT_THE_APP.fullmatch(error) else ""
    )


def _posted(db: Db, request: RequestRow) -> dict[str, SlackMessageRow]:
    """By the Slack id of the person who has it."""
    where = {SlackMessageRow.run: request.run, SlackMessageRow.request: request.id}
    return {row.member: row for row in db.all(SlackMessageRow, where)}


def _record(db: Db, message: SlackMessageRow) -> None:
    RunTx(db.connection, message.run).insert_first(message)  # The run may be erased by now.


def _as_it_stands(
    db: Db, id: str, member: str, at: datetime
) -> tuple[RequestView, masks.Unlearnt, SlackMessageRow | None] | None:
    if (row := requests.find(db, id)) is None:
        return None
    view = RequestView(row.opened, row.closed)
    if person := people.by_slack(db, row.tenant, member):
        reader = access.in_their_role(person, row)
        [theirs] = request_views.of(db, [row], reader, at=at, masked=True)
        view = theirs if theirs.may_deny else replace(view, expired=theirs.expired)
    return view, masks.of_run(db, row.run), _posted(db, row).get(member)


def _blocks(view: RequestView, public_url: str | None) -> list[_Block]:
    """The message, in Block Kit."""
    details, notes = words.details(view), words.notes(view)
    allowed = {"approve": view.may_decide, "deny": view.may_deny}
    buttons = {k: label for k, label in _BUTTONS.get(view.opened.kind, {}).items() if allowed[k]}
    if view.is_masked and buttons.pop("approve", ""):
        notes.append(words.not_in_slack(view.opened.request, public_url))
    if not all(map(_fits, details)) and "approve" in buttons:
        del buttons["approve"]
        notes.append(_TOO_LONG)
    if view.since and not view.opened.for_user:
        buttons.pop("approve", None)
    blocks: list[_Block] = [{"type": "header", "text": _plain(words.title(view))}]
    blocks += [{"type": "section", "text": _plain(part)} for part in details]
    context = [_plain(note) for note in notes if note]
    if public_url:
        link = f"<{_escaped(words.link(public_url, view))}|Open the request>"
        context.append({"type": "mrkdwn", "text": link})
    if context:
        blocks.append({"type": "context", "elements": context})
    if buttons:
        elements = [
            {"type": "button", "action_id": verb, "value": view.opened.request}
            | {"text": _plain(label), "style": "primary" if verb == "approve" else "danger"}
            for verb, label in buttons.items()
        ]
        blocks.append({"type": "actions", "elements": elements})
    return blocks


def _without_blocks(view: RequestView, public_url: str | None) -> str:
    """Others' words are cut to a line each, and quoted, so that they cannot pass for ours."""
    lines = [words.title(view)]
    if view.may_decide:
        lines.append(words.not_in_slack(view.opened.request, public_url, _REFUSED))
    for theirs in filter(None, [words.details(view)[0], " ".join(words.notes(view))]):
        lines.append(f"> {preview(words.unlinked(theirs), _LONGEST_LINE)}")
    link = f"\n<{_escaped(words.link(public_url, view))}>" if public_url else ""
    return _escaped("\n".join(lines)) + link


def _plain(text: str) -> _Block:
    """In `plain_text`, Slack finds no formatting, mention or link."""
    if not _fits(text):
        text = f"{text[: _LONGEST_TEXT // len('&amp;') - 1]}…"
    return {"type": "plain_text", "text": _escaped(text), "emoji": False}


def _fits(text: str) -> bool:
    return len(_escaped(text).encode("utf-16-le")) // 2 <= _LONGEST_TEXT


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
