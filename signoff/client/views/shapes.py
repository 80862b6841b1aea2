"""The JSON of the page's views. It changes with the page, and is not part of the public API."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from signoff.client.status import RunSummary, Status
from signoff.client.views.markdown import Nodes
from signoff.core.request_view import Kind
from signoff.events import RequestClosed, RunError, SentDecision
from signoff.store.record.stories import Reversal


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
    arguments: dict[str, Any]
    user: str | None
    at: datetime
    expires_at: datetime | None
    signers: list[str]
    missing: int
    waits_for: str | None
    escalated: bool
    queued: list[SentDecision]
    refused: SentDecision | None
    closed: RequestClosed | None
    may_decide: bool
    may_edit: bool
    edit_needs_another: bool


class Step(BaseModel):
    """One attempt at a model's reply or at a call, or one request. It may not have ended."""

    kind: Literal["model", "tool", "person"]
    name: str
    path: list[str]
    status: str
    start: datetime
    end: datetime | None = None
    by: list[str] = []
    detail: str = ""
    request: str | None = None


class Call(BaseModel):
    """`status` is a finished call's own, `expired` or `cancelled`, or else where it stands."""

    key: str
    tool: str
    status: str = "proposed"
    arguments: Any
    result: str | None = None
    is_write: bool
    files: list[FileLink] = []
    cards: list[Card] = []
    steps: list[Step] = []
    replies: list["Reply"] = []
    undo: Reversal | None = None
    may_undo: bool = False


class Said(BaseModel):
    """What the user wrote. It is `unread` until a worker has seen it."""

    type: Literal["said"] = "said"
    key: str
    text: str
    files: list[FileLink] = []
    state: Literal["read", "unread", "refused"] = "read"
    reason: str | None = None


class Reply(BaseModel):
    type: Literal["reply"] = "reply"
    key: str
    agent: str
    stand_in: bool = False
    words: Nodes = []
    reasoning: str = ""
    draft: bool = False
    calls: list[Call] = []


class Transcript(BaseModel):
    """One run. For a customer, an `error` has a message only if its author wrote it for them."""

    run: str
    status: Status
    seq: int
    entries: list[Said | Reply]
    error: RunError | None
    stopping: bool
    retrying: bool
    continued: bool = False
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
    open_to: str
    warning: str | None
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
    cards: list[Card]
    matching: int
    total: int
    tools: list[str]


class ToolDecisions(BaseModel):
    tool: str
    approved: int = 0
    denied: int = 0
    expired: int = 0


class Day(BaseModel):
    """`unpriced` runs used a model whose price is unknown, and are missing from `cost`."""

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
