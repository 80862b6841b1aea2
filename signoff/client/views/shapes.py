"""The JSON of the page's views. It changes with the page, and is not part of the public API."""

import hashlib
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, SerializationInfo
from pydantic_core import to_json

from signoff.client.access import PauseInForce, Standing
from signoff.client.controls import LimitUse
from signoff.client.status import RunSummary, Status
from signoff.client.views.conditions import Condition
from signoff.client.views.markdown import Nodes
from signoff.core.policy import Missing, Obstacle, Place
from signoff.core.request_view import Kind
from signoff.events import (
    Caution,
    Change,
    LeftOut,
    Need,
    RequestClosed,
    Reversed,
    RunError,
    SentDecision,
)
from signoff.store.record.stories import Reversal
from signoff.text import is_large


def as_json(view: BaseModel) -> bytes:
    """Large arguments are in `shared`, and each place that has them has their name there."""
    shared: dict[str, bytes] = {}
    rest = to_json(view, context=shared)
    listed = b",".join(b'"%s":%s' % (name.encode(), text) for name, text in shared.items())
    return b'{"shared":{%s},%s' % (listed, rest[1:]) if shared else rest


def _once(arguments: Any, info: SerializationInfo) -> Any:
    if info.context is None or not is_large(arguments):
        return arguments
    # By their text, since `==` takes true and 1.0 for 1.
    name = hashlib.sha256(text := to_json(arguments)).hexdigest()
    info.context[name] = text
    return name


def _closed(closed: RequestClosed, info: SerializationInfo) -> Any:
    return dict(closed) | {"arguments": _once(closed.arguments, info)}


_ONCE = PlainSerializer(_once)


class FileLink(BaseModel):
    """`url` is below /api/."""

    name: str
    media_type: str
    url: str


class Card(BaseModel):
    """A request as it stands, for one person. `refused` is their own last decision, if it was."""

    request: str
    run: str
    key: str
    kind: Kind
    tool: str
    summary: str
    """All in English words. Of an outcome, only the cause."""
    headline: str
    """The tool's own words, or a question. It is empty if the tool has no summary."""
    undoes: Reversed | None
    cautions: list[Caution]
    arguments: Annotated[dict[str, Any], _ONCE]
    origins: dict[str, list[str]]
    origin_notes: dict[str, str]
    user: str | None
    at: datetime
    expires_at: datetime | None
    signers: list[str]
    missing: int
    needed: int
    waits_for: Missing | None
    escalated: bool
    queued: list[SentDecision]
    refused: SentDecision | None
    closed: Annotated[RequestClosed, PlainSerializer(_closed)] | None
    expired: bool
    may_decide: bool
    may_deny: bool
    may_withdraw: bool
    may_edit: bool
    edit_needs_another: bool
    path: list[str]
    reasons: list[str]
    rules_version: int | None
    signed_ahead: list[str]
    may_stand: bool
    numbers: list[str]
    """The arguments that a standing approval may be able to bound."""
    paused: bool
    written_since: int
    is_cut: bool = False
    """It has only enough for a line of a list, so nobody can approve by it."""


class Ruled(BaseModel):
    """The rules and limits that decided a step."""

    then: Literal["allow", "ask", "block"]
    reasons: list[str]
    version: int | None


class Progress(BaseModel):
    """What happened to a request: `signed`, `dropped`, `reminded`, `escalated`, or its decision."""

    what: str
    at: datetime
    by: str | None = None
    said: list[str] = []
    to: Need | None = None
    times: int = 1
    """The last of several reminders in a row stands for them all."""


class Step(BaseModel):
    """An attempt at a reply or a call, a request, or a wait for a pause. It may not have ended.

    One of the kind `standing` is the moment when a standing approval was given, used or revoked.
    `attempt` counts from 1, where there are several. `code` and `reason` say why it failed.
    """

    kind: Literal["model", "tool", "person", "pause", "standing"]
    name: str
    path: list[str]
    status: str
    start: datetime
    end: datetime | None = None
    by: list[str] = []
    arguments: Annotated[dict[str, Any] | None, _ONCE] = None
    detail: str = ""
    reason: str = ""
    request: str | None = None
    ruled: Ruled | None = None
    terms: dict[str, Any] | None = None
    attempt: int | None = None
    code: str | None = None
    progress: list[Progress] = []
    changes: list[Change] = []


class Call(BaseModel):
    """`status` is a finished call's own, `expired` or `cancelled`, or else where it stands."""

    key: str
    tool: str
    status: str = "proposed"
    arguments: Annotated[Any, _ONCE]
    changes: list[Change] = []
    """From what was proposed to `arguments`, if an approver edited them."""
    result: str | None = None
    code: str | None = None
    """Why it failed, if it did. Then `result` says more."""
    is_write: bool
    files: list[FileLink] = []
    cards: list[Card] = []
    steps: list[Step] = []
    replies: list["Reply"] = []
    undo: Reversal | None = None
    may_undo: bool = False
    undo_obstacle: Obstacle | None = None
    may_withdraw_undo: bool = False
    undo_stopping: bool = False
    may_release: bool = False
    released_by: str | None = None


class Said(BaseModel):
    """What the user wrote. It is `unread` until a worker has seen it."""

    type: Literal["said"] = "said"
    key: str
    text: str
    files: list[FileLink] = []
    state: Literal["read", "unread", "refused"] = "read"
    error: RunError | None = None


class Reply(BaseModel):
    type: Literal["reply"] = "reply"
    key: str
    agent: str
    stand_in: bool = False
    words: Nodes = []
    reasoning: str = ""
    draft: bool = False
    left_out: list[LeftOut] = []
    calls: list[Call] = []


class Transcript(BaseModel):
    """One run. For a customer, an `error` has a message only if its author wrote it for them."""

    run: str
    agent: str
    status: Status
    seq: int
    entries: list[Said | Reply]
    error: RunError | None
    stopping: bool
    retrying: bool
    continued: bool = False
    paused: bool
    held: bool
    """One of its calls waits for nothing but the pause."""
    writes: list[Call]


class Chat(BaseModel):
    """`arrived` is the key that the tab asked about, if the session has taken that message."""

    title: str
    agent: str
    runs: list[Transcript]
    more: bool
    is_own: bool
    may_write: bool
    may_continue: bool
    question: Card | None
    arrived: str | None


class RequestScreen(BaseModel):
    """`since` is what the user has written since it was opened."""

    card: Card
    path: list[str]
    stand_in: bool
    open_to: list[Place]
    obstacle: Obstacle | None
    since: list[Said]
    call: Call
    runs: list[Transcript]
    more: bool


class Timeline(RunSummary):
    error: RunError | None
    steps: list[Step]
    writes: list[Call]
    temporal: str | None


class Inbox(BaseModel):
    """Every screen loads it, so it also says if there is a pause or a standing approval to see."""

    cards: list[Card]
    matching: int
    total: int
    tools: list[str]
    paused: bool
    has_standing: bool


class ToolDecisions(BaseModel):
    """`median` and `slowest` are seconds until an approval or a denial."""

    tool: str
    approved: int = 0
    denied: int = 0
    expired: int = 0
    median: float | None = None
    slowest: float | None = None


class Day(BaseModel):
    """`unpriced` runs made a model call whose price is unknown, which is missing from `cost`."""

    day: date
    runs: int = 0
    cost: float = 0
    unpriced: int = 0


class Overview(BaseModel):
    """`ages` counts what has waited under an hour, 4 hours, a day, 3 days, and longer."""

    waiting: int
    oldest: datetime | None
    ages: list[int]
    in_doubt: int
    doubts: list[Card]
    tools: list[ToolDecisions]
    days: list[Day]


class Rule(BaseModel):
    """The parts of a rule's sentence. `condition` is `when`, if that is simple enough for words."""

    name: str
    then: str
    tools: list[str]
    agents: list[str]
    groups: list[str]
    when: str | None
    condition: Condition | None
    first_time: list[str]
    unless_from: dict[str, list[str]]


class Limit(Rule):
    """`totals` are the fullest, and with `more` there are others."""

    sum: str | None
    per: list[str]
    window: str
    max: Decimal
    totals: list[LimitUse]
    more: bool


class Version(BaseModel):
    version: int
    at: datetime
    by: str


class Rules(BaseModel):
    """A customer has only `standing`. `versions` are the newest first."""

    standing: list[Standing]
    more_standing: bool
    may_pause: bool = False
    pauses: list[PauseInForce] = []
    zone: str = "UTC"
    rules: list[Rule] = []
    limits: list[Limit] = []
    versions: list[Version] = []


class Changed(BaseModel):
    """One version. `lines` are a unified diff from the one before."""

    text: str
    lines: list[str]
