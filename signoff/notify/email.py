"""An email to each person who may decide, with a link to the request. The link decides nothing."""

import asyncio
import hashlib
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from email.message import EmailMessage
from email.utils import formatdate

from signoff import settings
from signoff.core.request_view import RequestView
from signoff.errors import SignoffError
from signoff.notify import smtp, words
from signoff.notify.channel import AT_ONCE
from signoff.payloads import Announcement
from signoff.step.timing import now
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.people import access, people
from signoff.store.record import masks, request_views
from signoff.text import cut

_LONGEST_DETAIL = 10_000
_TOO_LONG = "It is too long for an email, so only its start is below. The page has all of it."
_MASKED = "Sensitive values are masked below. The page shows them."


class Email:
    def __init__(self, url: str) -> None:
        self._server = smtp.Server(url)
        if not (public_url := settings.public_url()):
            message = "Email links to the gateway's page. Set SIGNOFF_PUBLIC_URL to it."
            raise SignoffError("invalid_email", message)
        self._public_url = public_url
        # Not the default threads, which tools need.
        self._threads = ThreadPoolExecutor(AT_ONCE, "signoff-email")

    async def recipients(self, store: Store, announcement: Announcement) -> list[str]:
        def find(db: Db) -> list[str]:
            row = requests.find(db, announcement.request)
            return [each.name for each in access.deciders(db, row) if each.email] if row else []

        return await store.read(find) if announcement.type in words.ASKING else []

    async def send(self, store: Store, announcement: Announcement, to: str) -> None:
        def still_wanted(db: Db, at: datetime) -> tuple[RequestView, str, masks.Unlearnt] | None:
            row = requests.find(db, announcement.request)
            person = people.find(db, row.tenant, to) if row else None
            if not (row and person and person.email):
                return None
            reader = access.in_their_role(person, row)
            [view] = request_views.of(db, [row], reader, at=at, masked=True)
            return (view, person.email, masks.of_run(db, row.run)) if view.may_decide else None

        def submit(view: RequestView, address: str, mask: masks.Unlearnt) -> None:
            masked = mask.learnt().view(view)
            self._server.submit(address, self._compose(announcement, masked, address))

        if wanted := await store.read(still_wanted, now()):
            await asyncio.get_running_loop().run_in_executor(self._threads, submit, *wanted)

    def _compose(self, announcement: Announcement, view: RequestView, to: str) -> EmailMessage:
        def message_id(about: Announcement) -> str:
            digest = hashlib.sha256(f"{about.id} {to}".encode()).hexdigest()
            return f"<{digest[:32]}@{self._server.sender.domain}>"

        message = EmailMessage(smtp.POLICY)
        heading = words.ASKING[announcement.type] + words.title(view)
        # Mail programs put messages with the same subject in one thread.
        message["Subject"] = f"{heading} [{announcement.request.rpartition(':')[2]}]"
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = message_id(announcement)
        if announcement.type != "request_opened":
            message["References"] = message_id(Announcement(announcement.request, "request_opened"))
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(_body(heading, view, self._public_url))
        return message


def _body(heading: str, view: RequestView, public_url: str) -> str:
    """Our link comes first. Others' words are quoted, so that they cannot pass for ours."""
    details = words.details(view)
    parts = [cut(part, _LONGEST_DETAIL) for part in details]
    theirs = "\n\n".join([*parts, *words.notes(view)]).strip()
    heading += "" if parts == details else f"\n\n{_TOO_LONG}"
    heading += f"\n\n{_MASKED}" if view.is_masked else ""
    quoted = textwrap.indent(words.unlinked(theirs), "> ", lambda line: True)
    return f"{heading}\n\nRead it and decide at:\n{words.link(public_url, view)}\n\n{quoted}\n"
