"""Whether a decision counts. The client and the worker both judge by these rules."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, get_args

from pydantic import ConfigDict, ValidationError

from signoff.core import edits, policy, standing
from signoff.define.inputs import MAX_NAME_CHARACTERS, is_name
from signoff.define.parameters import Arguments, explain
from signoff.errors import RequestRefused
from signoff.events import RequestClosed, RequestKind, RequestOpened
from signoff.payloads import MAX_SIGNAL_CHARACTERS, NAME_PLACEHOLDER
from signoff.text import clean_json, preview

Verb = Literal["approve", "deny", "answer"]

VERBS: dict[RequestKind, tuple[Verb, ...]] = {
    "approval": ("approve", "deny"),
    "question": ("answer",),
    "outcome": ("approve", "deny", "answer"),
}

CONTENT = ("comment", "arguments", "text", "up_to")


class SignalBody(standing.Terms):
    """What the three signals take. `id` lets a sender find the verdict on its own signal."""

    # An unknown field may be a misspelt edit, and then the original must not be approved.
    model_config = ConfigDict(extra="forbid", frozen=True)

    request: str
    by: str
    comment: str | None = None
    arguments: dict[str, Any] | None = None
    text: str | None = None
    files: list[str] | None = None  # The ids of those that its sender has stored with the run.
    id: str | None = None
    in_store: bool = False  # Its `CONTENT` is, under `id`, since that may have a sensitive value.

    @property
    def terms(self) -> standing.Terms | None:
        """Those of the standing approval that it gives, if any."""
        terms = standing.Terms(
            **{name: getattr(self, name) for name in standing.Terms.model_fields}
        )
        return None if terms == standing.Terms() else terms


@dataclass(frozen=True)
class Sent:
    """A well-formed decision that has yet to be judged."""

    verb: Verb
    body: SignalBody


def is_request_id(text: object) -> bool:
    return is_name(text, MAX_NAME_CHARACTERS + 20)


def parse(name: str, payloads: str) -> Sent:
    """Read a signal's payloads, given as a JSON array."""
    if (verb := next((verb for verb in get_args(Verb) if verb == name), None)) is None:
        raise _malformed(f"There is no signal {preview(name, 60)!r}. Use approve, deny or answer.")
    if not payloads or len(payloads) > MAX_SIGNAL_CHARACTERS:
        raise _malformed(f"A decision is limited to {MAX_SIGNAL_CHARACTERS:,} characters of JSON.")
    shape = 'Send one object, such as {"request": "RUN:CODE", "by": "NAME"}.'
    try:
        [given] = clean_json(json.loads(payloads))
        body = SignalBody.model_validate(given)
    except ValidationError as error:
        raise _malformed(f"{explain(error)}. {shape}") from None
    except (ValueError, RecursionError):
        raise _malformed(shape) from None
    if not is_request_id(body.request) or not is_name(body.by) or not is_name(body.id or "-"):
        raise _malformed("`request`, `by` and `id` must each be one short line of printable text.")
    if body.by.strip() in (NAME_PLACEHOLDER, "NAME"):  # As in the commands that we offer.
        raise _malformed(f"{body.by.strip()} is a placeholder. Put your own name in its place.")
    if name == "answer" and not (body.in_store or (body.text or "").strip()):
        raise _malformed("The answer is empty. Give it as `text`.")
    return Sent(verb, body.model_copy(update={"by": body.by.strip()}))


def require_open(closed: RequestClosed | None) -> None:
    if closed:
        who = f" by {closed.by}" if closed.by else ""
        instead = f" Decide the edited call: {closed.replaced_by}" if closed.replaced_by else ""
        raise RequestRefused(
            "request_closed",
            f"Request {closed.request} is closed: {closed.decision}{who} "
            f"at {closed.at:%Y-%m-%d %H:%M:%S} UTC.{instead}",
        )


def judge(
    sent: Sent, opened: RequestOpened, closed: RequestClosed | None, groups: Collection[str] | None
) -> None:
    """Raise `RequestRefused` unless this decision counts.

    Args:
        groups: The sender's. None leaves out the question of who may decide.
    """
    verb, body = sent.verb, sent.body
    require_open(closed)
    if verb not in VERBS[opened.kind]:
        raise RequestRefused(
            "wrong_kind",
            f"Request {opened.request} is of kind {opened.kind}. "
            f"Use {' or '.join(VERBS[opened.kind])}.",
        )
    if groups is not None and (reason := barred(opened, body.by, verb, groups)):
        raise RequestRefused("not_allowed", reason)
    if body.files and opened.kind != "question":
        raise RequestRefused("wrong_kind", "Only a question's answer takes files. Leave them out.")
    if opened.undo_by and body.arguments is not None:
        raise RequestRefused(
            "invalid_arguments", "An undo reverses the call as it ran. Leave out the edit."
        )
    if opened.kind == "outcome" and body.arguments is not None:
        raise RequestRefused(
            "invalid_arguments", "A call in doubt can only run again as it was. Leave out the edit."
        )
    if terms := body.terms:
        if verb != "approve" or body.arguments is not None:
            raise standing.refused("Only an approval with no edit can stand. Leave out `until`.")
        standing.check(terms, opened, datetime.now(UTC))


def is_due(opened: RequestOpened, at: datetime | None) -> bool:
    """Whether the request's time was up at `at`, by Temporal's clock. An unknown time is late."""
    return opened.expires_at is not None and (at is None or opened.expires_at <= at)


def too_late(opened: RequestOpened) -> RequestRefused:
    when = f"{opened.expires_at:%Y-%m-%d %H:%M:%S} UTC"
    return RequestRefused(
        "request_closed", f"Request {opened.request} is closed: expired at {when}."
    )


def not_judged(failure: str) -> RequestRefused:
    return RequestRefused(
        "decision_failed",
        f"The decision could not be judged, and changed nothing: {failure.rstrip('.')}. "
        "Send it again once that is put right.",
    )


def edits_alone(opened: RequestOpened, by: str) -> RequestRefused:
    return RequestRefused(
        "not_allowed",
        f"An edit needs a signature besides its editor's, and only {by} could give one. Request "
        f"{opened.request} is still open: approve it as it is, or deny it and say what to change. "
        "An edit that only lowers a parameter in Approval(lowerable=) needs no second signature.",
        cause="edits_alone",
    )


def only_lowers(old: Arguments, edit: Arguments, lowerable: Collection[str]) -> bool:
    """Whether an edit changes nothing but these numbers, and each to between 0 and what it was."""

    def is_lowered(name: str) -> bool:
        value = edit.python.get(name)
        if name in lowerable and isinstance(value, int | float | Decimal):
            with suppress(InvalidOperation, KeyError):  # A None may mean "all of it".
                return 0 <= Decimal(str(edit.shown[name])) <= Decimal(str(old.shown[name]))
        return False

    # As values too, since a secret or an excluded field changes without showing it.
    return all(
        was.keys() == now.keys() and all(edits.same(was[n], now[n]) or is_lowered(n) for n in was)
        for was, now in [(old.shown, edit.shown), (old.python, edit.python)]
    )


def barred(opened: RequestOpened, by: str, verb: Verb, groups: Collection[str] = ()) -> str | None:
    """Why `by`, who is in `groups`, may not decide this request in this way, if they may not."""
    request = opened.request
    if not policy.is_named(opened, by, groups):
        return f"{by} may not decide request {request}. It is open to: {policy.open_to(opened)}."
    if verb == "deny":
        return None
    if policy.asked_for_the_undo(opened, by):
        return f"{by} asked for this undo, so someone else must {verb} request {request}."
    vouches_alone = verb == "answer" and policy.is_requester(opened, by) and not opened.for_user
    if vouches_alone or not policy.may_sign(opened, by, groups):
        return f"{by} started this run, so someone else must {verb} request {request}."
    return None


def unknown_request(request: str) -> RequestRefused:
    return RequestRefused(
        "unknown_request",
        f"There is no request {preview(request)!r}. List the open ones with: signoff pending",
    )


def _malformed(message: str) -> RequestRefused:
    return RequestRefused("malformed", message)
