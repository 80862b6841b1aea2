"""Handing a message to the mail server, and telling whose fault a refusal is."""

import re
import smtplib
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.policy import SMTP
from typing import Literal
from urllib.parse import unquote, urlsplit

from signoff import settings
from signoff.core import mailboxes
from signoff.errors import SignoffError
from signoff.notify.channel import SECONDS, Undelivered
from signoff.text import inert, preview

Stage = Literal["connection", "login", "sender", "recipient", "message"]

POLICY = SMTP.clone(cte_type="7bit")

_PORTS = {"smtp": 587, "smtps": 465}
_LET_US_SEND = (
    "Give SIGNOFF_SMTP_URL a user and a password, or have the server relay for this machine and "
    "for SIGNOFF_EMAIL_FROM"
)
_REMEDIES: dict[Stage, str] = {
    "connection": "Check SIGNOFF_SMTP_URL, and that the server lets this machine in",
    "login": "Check the user and the password in SIGNOFF_SMTP_URL. For Exchange Online, which "
    "takes no password, see docs/reference/operations.md",
    "sender": _LET_US_SEND,
    "recipient": _LET_US_SEND,
    "message": "Check that the server lets this account send as SIGNOFF_EMAIL_FROM",
}
_NEW_ADDRESS = "Give them another address with `signoff person`"

_NAMES = re.compile(r"\S*(@|\w\.[a-z])\S*")
# Postfix's "unknown in relay recipient table" is about the address.
_ABOUT_US = re.compile(r"sender|relay(?! recipient)|authenticat|client host|helo")
# RFC 3463's codes for a mailbox, and then the words of servers that have none, or a vague one.
_ABOUT_THE_ADDRESS = re.compile(
    r"^5\.(1\.([1-46]|10)|2\.[12]|6\.7)\b|^5\.4\.1 recipient address rejected|unroute?able"
    r"|(no such|unknown|invalid|bad) (local )?(user|recipient|mailbox|address|rcpt)"
    r"|(user|recipient|mailbox|address|account)( is| name)? "
    r"(unknown|unavailable|not found|does ?n.t exist|disabled|full)|no mailbox"
)


def whose_fault(stage: Stage, code: int, reply: str) -> Literal["ours", "theirs", "passing"]:
    """Servers keep most objections to a sender for RCPT. So it is theirs only if it says so."""
    said = _NAMES.sub("", reply.lower())
    if _ABOUT_US.search(said):
        return "ours"
    if code < 500:
        return "passing" if stage in ("recipient", "message") else "ours"
    if stage == "message":  # Exchange looks a recipient up only now.
        return "theirs" if re.match(r"5\.1\.10?\b", said) else "ours"
    return "theirs" if stage == "recipient" and _ABOUT_THE_ADDRESS.search(said) else "ours"


class Server:
    """The URL holds a password, so it may reach neither a log nor an error's message."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._scheme, self._host = parts.scheme, mailboxes.in_ascii(parts.hostname or "")
            self._port = parts.port or _PORTS[parts.scheme]
            if not self._host or parts.scheme not in _PORTS or parts.path.strip("/"):
                raise ValueError
        except (KeyError, ValueError):
            raise SignoffError(
                "invalid_email",
                "SIGNOFF_SMTP_URL must be like smtp://user:password@host:587, or smtps://…, with "
                "the user and the password percent-encoded.",
            ) from None
        self._user, self._password = unquote(parts.username or ""), unquote(parts.password or "")
        if not (sender := mailboxes.parse(settings.get("SIGNOFF_EMAIL_FROM"))):
            message = "Set SIGNOFF_EMAIL_FROM to the sender, such as: Agents <agents@example.com>"
            raise SignoffError("invalid_email", message)
        self.sender, self.name = sender, f"{self._host}:{self._port}"

    def submit(self, address: str, message: EmailMessage | None) -> None:
        """It blocks. With no message, it stops once the server has accepted the recipient."""
        if not (to := mailboxes.parse(address)):
            raise Undelivered("their email address is not valid", final=True, remedy=_NEW_ADDRESS)
        stage: Stage = "connection"
        try:
            with _until_quit(self._connect()) as server:
                self._greet(server)
                stage = "login"
                self._log_in(server)
                stage = "sender"
                options = self._options(server, to.addr_spec)
                _expect_yes(*server.mail(self.sender.addr_spec, options))
                stage = "recipient"
                _expect_yes(*server.rcpt(to.addr_spec))
                stage = "message"
                if message is not None:
                    message["From"], message["To"] = self.sender, to
                    policy = POLICY.clone(utf8=bool(options))
                    _expect_yes(*server.data(message.as_bytes(policy=policy)))
        except smtplib.SMTPResponseException as refusal:
            code, reply = refusal.smtp_code, self._without_secrets(refusal.smtp_error)
            fault = whose_fault(stage, code, reply)
            remedy = {"ours": _REMEDIES[stage], "theirs": _NEW_ADDRESS, "passing": ""}[fault]
            reason = f'the mail server answered the {stage} with "{code} {preview(reply, 300)}"'
            raise Undelivered(reason, final=fault == "theirs", remedy=remedy) from None
        except (OSError, UnicodeError) as error:
            cause = self._without_secrets(str(error)) if isinstance(error, OSError) else "not ASCII"
            reason = f"the {stage} failed with {type(error).__name__} ({cause.rstrip('.')})"
            remedy = _REMEDIES["login" if stage == "login" else "connection"]
            raise Undelivered(reason, remedy=remedy) from None

    def _connect(self) -> smtplib.SMTP:
        if self._scheme == "smtp":
            return smtplib.SMTP(self._host, self._port, timeout=SECONDS)
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(self._host, self._port, timeout=SECONDS, context=context)

    def _greet(self, server: smtplib.SMTP) -> None:
        server.ehlo_or_helo_if_needed()
        if self._scheme == "smtp" and server.has_extn("starttls"):
            server.starttls(context=ssl.create_default_context())
            server.ehlo_or_helo_if_needed()

    def _log_in(self, server: smtplib.SMTP) -> None:
        if not self._user:
            return
        if not isinstance(server.sock, ssl.SSLSocket):
            reason = "the server offers no TLS, so it was sent no password"
            raise Undelivered(reason, remedy="Give SIGNOFF_SMTP_URL a port that has TLS")
        server.login(self._user, self._password)

    def _options(self, server: smtplib.SMTP, to: str) -> list[str]:
        if (self.sender.addr_spec + to).isascii():
            return []
        if server.has_extn("smtputf8"):
            return ["SMTPUTF8", "BODY=8BITMIME"]
        reason = "the server lacks SMTPUTF8, so it takes only ASCII before an address's @"
        if self.sender.addr_spec.isascii():
            raise Undelivered(reason, final=True, remedy=_NEW_ADDRESS)
        raise Undelivered(reason, remedy="Change SIGNOFF_EMAIL_FROM")

    def _without_secrets(self, reply: str | bytes) -> str:
        """A server may repeat what it was sent."""
        text = reply if isinstance(reply, str) else reply.decode(errors="replace")
        if password := self._password:
            sent = [b64encode(each.encode()) for each in (f"\0{self._user}\0{password}", password)]
            for secret in (*map(bytes.decode, sent), password):
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return inert(re.sub(r"[^\s<]*@[^\s>]*", "…", text[:1000]), prose=True)


@contextmanager
def _until_quit(server: smtplib.SMTP) -> Iterator[smtplib.SMTP]:
    """smtplib's own `with` raises if QUIT fails, and an accepted message would be sent again."""
    try:
        yield server
    finally:
        with closing(server), suppress(OSError):
            server.quit()


def _expect_yes(code: int, reply: bytes) -> None:
    if code // 100 != 2:
        raise smtplib.SMTPResponseException(code, reply)
