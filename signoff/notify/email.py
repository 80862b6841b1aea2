"""An email to each person who may decide, with a link to the request. The link decides nothing."""

import asyncio
import hashlib
import re
import smtplib
import ssl
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from typing import cast
from urllib.parse import unquote, urlsplit

from signoff import settings
from signoff.core.request_view import RequestView
from signoff.errors import SignoffError
from signoff.notify import words
from signoff.notify.channel import AT_ONCE, SECONDS, Undelivered
from signoff.payloads import Announcement
from signoff.step.timing import now
from signoff.store import Db, Store
from signoff.store.calls import requests
from signoff.store.people import access, people
from signoff.store.record import request_views
from signoff.text import cut

_PORTS = {"smtp": 587, "smtps": 465}
_LONGEST_DETAIL = 10_000
_TOO_LONG = "It is too long for an email, so only its start is below. The page has all of it."
_MASKED = "Sensitive values are masked below. The page shows them."
# Mail programs make a link of whatever looks like an address, even in plain text.
_LINKING = re.compile(r":(?=//)|(?<=\w)\.(?=[^\W\d_]{2})|(?<=\d)\.(?=\d+\.\d+\.\d)")


class Email:
    """The URL holds a password, so it may reach neither a log nor an error's message."""

    def __init__(self, url: str) -> None:
        try:
            self._url = urlsplit(url)
            self._host = self._url.hostname or ""
            self._port = self._url.port or _PORTS[self._url.scheme]
            if not self._host or self._url.scheme not in _PORTS or self._url.path.strip("/"):
                raise ValueError
        except (KeyError, ValueError):
            raise _invalid(
                "SIGNOFF_SMTP_URL must be like smtp://user:password@host:587, or smtps://…, with "
                "the user and the password percent-encoded."
            ) from None
        if not (public_url := settings.public_url()):
            raise _invalid("Email links to the gateway's page. Set SIGNOFF_PUBLIC_URL to it.")
        self._public_url, self._sender = public_url, _sender()
        # Not the default threads, which tools need.
        self._threads = ThreadPoolExecutor(AT_ONCE, "signoff-email")

    async def recipients(self, store: Store, announcement: Announcement) -> list[str]:
        def find(db: Db) -> list[str]:
            row = requests.find(db, announcement.request)
            return [each.name for each in access.deciders(db, row) if each.email] if row else []

        return await store.read(find) if announcement.type in words.ASKING else []

    async def send(self, store: Store, announcement: Announcement, to: str) -> None:
        def still_wanted(db: Db, at: datetime) -> tuple[RequestView, str] | None:
            row = requests.find(db, announcement.request)
            person = people.find(db, row.tenant, to) if row else None
            if not (row and person and person.email):
                return None
            reader = access.in_their_role(person, row)
            [view] = request_views.of(db, [row], reader, at=at, masked=True)
            return (view, person.email) if view.may_decide else None

        if wanted := await store.read(still_wanted, now()):
            message = self._compose(announcement, *wanted)
            await asyncio.get_running_loop().run_in_executor(self._threads, self._submit, message)

    def _compose(self, announcement: Announcement, view: RequestView, to: str) -> EmailMessage:
        def message_id(about: Announcement) -> str:
            digest = hashlib.sha256(f"{about.id} {to}".encode()).hexdigest()
            return f"<{digest[:32]}@{self._sender.domain}>"

        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        try:
            message["To"] = Address(addr_spec=to)
        except (ValueError, IndexError, MessageError):
            raise Undelivered("their email address is not valid", final=True) from None
        heading = words.ASKING[announcement.type] + words.title(view)
        message["From"] = self._sender
        # Mail programs put messages with the same subject in one thread.
        message["Subject"] = f"{heading} [{announcement.request.rpartition(':')[2]}]"
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = message_id(announcement)
        if announcement.type != "request_opened":
            message["References"] = message_id(Announcement(announcement.request, "request_opened"))
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(_body(heading, view, self._public_url))
        return message

    def _submit(self, message: EmailMessage) -> None:
        try:
            with closing(self._connect()) as server:
                server.ehlo()
                if self._url.scheme == "smtp" and server.has_extn("starttls"):
                    server.starttls(context=ssl.create_default_context())
                if self._url.username:
                    if not isinstance(server.sock, ssl.SSLSocket):
                        raise Undelivered("the server offers no TLS, so it was sent no password")
                    server.login(unquote(self._url.username), unquote(self._url.password or ""))
                server.send_message(message)
                with suppress(OSError):  # The message is accepted, and must not be sent again.
                    server.quit()
        except smtplib.SMTPRecipientsRefused as refusal:
            [(code, _)] = refusal.recipients.values()
            raise Undelivered(f"SMTP {code} for their address", final=code >= 500) from None
        except smtplib.SMTPResponseException as refusal:
            raise Undelivered(f"SMTP {refusal.smtp_code} ({type(refusal).__name__})") from None
        except (OSError, UnicodeError) as error:
            raise Undelivered(type(error).__name__) from None

    def _connect(self) -> smtplib.SMTP:
        if self._url.scheme == "smtp":
            return smtplib.SMTP(self._host, self._port, timeout=SECONDS)
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(self._host, self._port, timeout=SECONDS, context=context)


def _body(heading: str, view: RequestView, public_url: str) -> str:
    """Our link comes first. Others' words are quoted, so that they cannot pass for ours."""
    details = words.details(view)
    parts = [cut(part, _LONGEST_DETAIL) for part in details]
    theirs = "\n\n".join([*parts, *words.notes(view)]).strip()
    heading += "" if parts == details else f"\n\n{_TOO_LONG}"
    heading += f"\n\n{_MASKED}" if view.is_masked else ""
    quoted = textwrap.indent(_LINKING.sub(r"[\g<0>]", theirs), "> ", lambda line: True)
    return f"{heading}\n\nRead it and decide at:\n{words.link(public_url, view)}\n\n{quoted}\n"


def _sender() -> Address:
    with suppress(ValueError, IndexError, MessageError):
        header = SMTP.header_factory("from", settings.get("SIGNOFF_EMAIL_FROM"))
        [sender] = header.addresses
        if sender.domain and not header.defects:
            return cast(Address, sender)
    raise _invalid("Set SIGNOFF_EMAIL_FROM to the sender, such as: Agents <agents@example.com>")


def _invalid(message: str) -> SignoffError:
    return SignoffError("invalid_email", message)
