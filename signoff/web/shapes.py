"""The JSON that routes take and give, beyond events and statuses."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictInt,
    model_validator,
)

from signoff.client.access import PauseInForce
from signoff.client.caller import Completion
from signoff.client.controls import Pause
from signoff.client.signals import Receipt, Status
from signoff.client.status import RunStatus
from signoff.core.decisions import Verb
from signoff.define.files import as_part, from_part, is_readable
from signoff.events import RequestClosed, RequestOpened, RunError, SentDecision

_RULES = (
    '[[limit]]\nname = "refunds"\ntool = "refund"\nsum = "amount"\nwindow = "day"\nmax = 5000\n'
)


def example(**body: Any) -> ConfigDict:
    """A whole body for /docs, which would otherwise make up a value for each optional field."""
    return ConfigDict(json_schema_extra={"examples": [body]})


class _Body(BaseModel):
    # An unknown field may be a misspelt edit, and then the original must not be approved.
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _leave_names_to_the_token(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("send one JSON object")
        return {name: value for name, value in given.items() if name not in ("user", "by")}


class TextPart(_Body):
    type: Literal["text"]
    text: str


def _inline_file(part: dict[str, Any]) -> dict[str, Any]:
    """No URL: the model's server would fetch it for the caller, from inside your network."""
    if not (file := from_part(part)) or not is_readable(file):
        raise ValueError("a part is text, or a PNG, JPEG, GIF, WebP or PDF file as a data URL")
    return as_part(file)


FilePart = Annotated[dict[str, Any], AfterValidator(_inline_file)]


class UserMessage(_Body):
    """Any other role would let a caller write the agent's instruction or a tool's result."""

    role: Literal["user"]
    content: str | list[TextPart | FilePart]


class NewRun(_Body):
    model_config = example(agent="desk", input="Refund 680 yuan for order 12345")

    agent: str
    input: str | list[UserMessage]
    session: str | None = Field(None, description="Carries the conversation from run to run.")
    values: dict[str, JsonValue] | None = Field(None, description="A JSON object.")


class Undo(_Body):
    model_config = example(key=None)

    key: str | None = Field(None, description="One of the run's calls, to undo only that one.")
    comment: str | None = Field(None, description="Why, for those who are asked to approve it.")


class NewMessage(_Body):
    model_config = example(text="How long will it take?")

    text: str


class NewCall(_Body):
    model_config = example(agent="desk", tool="get_order", arguments={"order_id": "12345"})

    agent: str
    tool: str
    arguments: dict[str, JsonValue] = {}
    values: dict[str, JsonValue] | None = None


class Acknowledge(_Body):
    model_config = example(seq=1)

    seq: int = Field(ge=0)


class Deny(_Body):
    model_config = example(comment="The parcel has not come back.")

    comment: str | None = None


class _Terms(_Body):
    until: str | None = Field(
        None, description="Also sign later calls like it until then: a span such as 2h, or a date."
    )
    any: list[str] | None = Field(None, description="The arguments in which those may differ.")
    up_to: dict[str, Decimal] | None = Field(None, description="Those that may be from 0 to this.")
    times: StrictInt | None = Field(None, description="How many later calls to sign at most.")


class Approve(_Terms, Deny):
    model_config = example(comment="The parcel came back.")

    arguments: dict[str, JsonValue] | None = Field(None, description="Replaces all the arguments.")


class Answer(_Body):
    model_config = example(text="12345")

    text: str


class Complete(_Body):
    """Give one of the two."""

    model_config = example(result="Paid, reference 8841.")

    result: JsonValue = None
    error: str | None = Field(None, description="The job failed, and nothing happened.")


class Release(_Body):
    model_config = example(comment="The bank has no such payment.")

    comment: str | None = None


class OneOfSeveral(_Terms):
    request: str
    decision: Verb
    comment: str | None = None
    arguments: dict[str, JsonValue] | None = None
    text: str | None = None
    messages_seen: int | None = Field(
        None, description="Refuse an approval if the user has written more since it was asked."
    )


class Several(_Body):
    model_config = example(decisions=[{"request": "RUN:CODE", "decision": "approve"}])

    decisions: list[OneOfSeveral] = Field(max_length=100)


class NewRules(_Body):
    model_config = example(text=_RULES)

    text: str = Field(description="The whole file, in TOML.")


class RulesToTry(NewRules):
    model_config = example(text=_RULES, since="30d")

    since: str | None = Field(None, description="A date, a time, 2026-Q4 or 7d. UTC by default.")


class Scope(_Body):
    """What is left out is all of your tenant's."""

    model_config = example(tool="refund")

    agent: str | None = None
    tool: str | None = None


class NewPause(Scope):
    model_config = example(tool="refund", comment="The bank reports double payments.")

    comment: str | None = None


class Resumed(BaseModel):
    lifted: list[Pause]
    in_force: list[PauseInForce] = Field(description="The pauses that remain.")


class Me(BaseModel):
    name: str
    approver: bool
    tenant: str | None
    auditor: bool
    service: bool
    admin: bool


class RunRef(BaseModel):
    run: str


class Sent(RunRef):
    """`queued` means that the message is stored, and no worker has confirmed it yet."""

    status: Receipt


class RunDetail(RunStatus):
    url: str | None = Field(description="The run's page in Temporal's Web UI.")


class Session(BaseModel):
    """`title` is that of its first run, and the rest is of its last."""

    session: str
    title: str
    agent: str
    run: str
    status: str
    paused: bool
    started_at: datetime


class RequestDetail(BaseModel):
    opened: RequestOpened
    closed: RequestClosed | None
    may_decide: bool = Field(description="Whether it waits for you.")
    may_deny: bool = Field(description="Also if you have signed, or your place is filled.")
    expired: bool = Field(description="Its time is up, though no worker has closed it yet.")
    may_stand: bool = Field(description="Whether an approval of it can take an `until`.")
    paused: bool = Field(description="Its call will not start until a pause is lifted.")
    sent: list[SentDecision] = Field(
        [], description="Your decisions on it, each with its verdict. An auditor gets everyone's."
    )


class Decided(BaseModel):
    """`queued` means that the signal is sent, and no worker has confirmed it yet."""

    request: str
    status: Receipt
    ahead: Sequence[SentDecision] = Field(description="Queued decisions before yours.")


class Undoing(RunRef):
    warning: str | None = Field(description="Why nobody can approve it. A cancel withdraws it.")


class CallRef(BaseModel):
    key: str


class Completed(CallRef):
    """`late` means that the call had already ended, so only the audit has this result."""

    status: Completion


class Verdict(BaseModel):
    """One that `failed` met an outage, and can be sent again."""

    request: str
    status: Status
    error: RunError | None = None
    ahead: list[SentDecision] = []


class Failure(BaseModel):
    error: RunError
