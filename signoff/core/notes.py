"""The entries of a run's log that only its audit shows. The rest are `signoff.events`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from signoff.events import CallStatus, Event


class _Note(BaseModel):
    """It takes no `seq` of its own, since readers of the events count on there being no gap."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    run: str
    after_seq: int
    at: datetime


class SignalRefused(_Note):
    """It has the decision's fields, or else the `payload` that did not make one."""

    type: Literal["signal_refused"]
    signal: str
    payload: str | None = None
    request: str | None = None
    by: str | None = None
    comment: str | None = None
    arguments: dict[str, Any] | None = None
    text: str | None = None
    code: str
    reason: str
    about: dict[str, str] = {}


class SignatureDropped(_Note):
    type: Literal["signature_dropped"]
    request: str
    by: str
    reason: str


class MessageRefused(_Note):
    type: Literal["message_refused"]
    text: str
    code: str
    reason: str


class ToolRepeated(_Note):
    type: Literal["tool_repeated"]
    key: str
    tool: str
    reason: str


class LateResult(_Note):
    type: Literal["late_result"]
    key: str
    tool: str
    result: str
    by: str | None = None


class UndoLink(_Note):
    """In the logs of both runs, so that each leads to the other. `key` is the original call's."""

    type: Literal["undo_requested", "undo_finished"]
    key: str
    tool: str
    by: str | None
    reversal: str
    undo_run: str
    status: CallStatus | None = None


class NameReleased(_Note):
    type: Literal["name_released"]
    key: str
    once: str | None
    by: str
    comment: str | None


class StandingNote(_Note):
    """`by` gave, or revoked, the standing approval with the id `standing`, or signed by it."""

    type: Literal["standing_given", "standing_used", "standing_revoked"]
    standing: str
    by: str
    tool: str
    key: str | None = None
    terms: dict[str, Any] | None = None


class Withheld(_Note):
    """An exception's text. No view for a run's user or an approver has it."""

    type: Literal["withheld"]
    reference: str
    source: str
    text: str


class Outline(_Note):
    """An entry of any type, after an erasure. Nothing here is what a person or a model wrote."""

    type: str
    erased: Literal[True]
    agent: str | None = None
    path: list[str] | None = None
    key: str | None = None
    tool: str | None = None
    request: str | None = None
    kind: str | None = None
    decision: str | None = None
    by: str | None = None
    signers: list[str] | None = None
    approval: str | None = None
    status: str | None = None
    code: str | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    reversal: str | None = None
    undo_run: str | None = None
    reasons: list[str] | None = None
    rules_version: int | None = None
    standing: str | None = None


Note = (
    SignalRefused
    | SignatureDropped
    | MessageRefused
    | ToolRepeated
    | LateResult
    | UndoLink
    | NameReleased
    | StandingNote
    | Withheld
    | Outline
)
Entry = Event | Note
StoredNote = Annotated[Outline | Note, Field(union_mode="left_to_right")]


def as_json(entry: Entry) -> dict[str, Any]:
    if not isinstance(entry, _Note):
        return entry.model_dump(mode="json")
    # Not by pydantic, which a refused signal's arguments may be too deep for.
    given = {name: value for name, value in entry if name in entry.model_fields_set}
    return given | entry.model_dump(mode="json", include={"at"})
