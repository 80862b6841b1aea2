"""What crosses between the workflow and its activities: ids, counters and short previews.

These are kept in Temporal's histories. Never rename a field, and give each new one a default.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

MAX_SIGNAL_CHARACTERS = 200_000

# JSON can spend 12 bytes on a character, and Temporal refuses a payload over 2 MB. A longer output
# is cut to this, and a note of its length then takes it past this.
OUTPUT_IN_HISTORY = 150_000

MOST_IN_FLIGHT = 100

NO_WORKER = "no_worker"
"""The type of the error of a step that waits for a worker which has its code."""

REFUSED = "refused"
"""The type of the error with which the step that judges a signal fails, so that it shows in red."""

TRIED = "-after-"
"""In an activity's id, before the number of attempts that its step has had under other ids."""

NAME_PLACEHOLDER = "YOUR_NAME"

ANSWER = "signoff.answer"
"""A workflow with this memo may return `{"output": …, ANSWER: …}` in place of a typed output."""


def reserve(places: int) -> int:
    """How many places are kept for urgent steps, such as a call that has been approved."""
    return places // 10


@dataclass(frozen=True)
class Turn:
    """One model call and its tool calls. `parent` is the key of the call behind a sub-agent."""

    path: list[str]
    number: int = 1
    parent: str = ""
    begins: bool = field(default=False, compare=False)
    """No step has checked the run's input, so this one does."""


@dataclass(frozen=True)
class Redirect:
    """Any step's answer that it is to be scheduled again, on a worker's `queue` or else the run's.

    Attributes:
        slow: Steps like it are not to be local activities.
        tried: How many attempts at it have failed.
    """

    queue: str
    slow: bool = False
    tried: int = 0


@dataclass(frozen=True)
class Call:
    key: str
    tool: str


@dataclass(frozen=True)
class Begun:
    """The turn to start from, and whether the server has our search attributes.

    A direct run has no turns, and `calls` are those that it has yet to settle.
    """

    turn: Turn
    searchable: bool = False
    calls: list[Call] | None = None
    store: str = ""
    """The id of the store that holds the run."""
    has_messages: bool = False


@dataclass(frozen=True)
class RunEnd:
    """The run's end as the store has it, which may be an earlier one than the workflow's.

    Attributes:
        answer: The model's own words for a typed output.
    """

    status: Literal["completed", "failed", "cancelled"]
    output: Any = None
    code: str = ""
    message: str = ""
    answer: str = ""


@dataclass(frozen=True)
class Replied:
    """A stored reply. One with no calls is not `final` if it needs repair, or is interim.

    Attributes:
        waiting: Calls of earlier turns whose results the model has yet to hear.
        read: The number of the last of the user's messages that it has read.
        withdrew: It took back some calls.
        ended: The run's end, if that was stored with it.
        room: How many steps the run may have in flight, so that others have a place too.
        slow: Turns like it are not to be local activities.
    """

    preview: str
    calls: list[Call] = field(default_factory=list)
    final: bool = False
    waiting: list[Call] = field(default_factory=list)
    read: int = 0
    withdrew: bool = False
    ended: RunEnd | None = None
    room: int = MOST_IN_FLIGHT
    slow: bool = False


@dataclass(frozen=True)
class Heard:
    """The numbers of the last of the user's messages that was checked, and that passed."""

    checked: int = 0
    passed: int = 0


@dataclass(frozen=True)
class CallEnd:
    """The call has its result. With `final`, that result is the agent's output."""

    status: str
    preview: str
    final: bool = False
    outcome: Literal["finished"] = "finished"
    # For whoever reads the history: the name that it took, and the rules that decided it.
    once: str = ""
    reasons: str = ""
    ended: RunEnd | None = None  # Set if its run, a direct one, has ended along with it.


@dataclass(frozen=True)
class Nudge:
    """A reminder or an escalation, which is due `at` so many seconds since the epoch."""

    request: str
    type: Literal["request_reminded", "request_escalated"]
    at: float


@dataclass(frozen=True)
class Paused:
    """The call waits for a person. `expires_at` is in seconds since the epoch."""

    request: str
    kind: str
    summary: str
    expires_at: float | None = None
    outcome: Literal["paused"] = "paused"
    nudge: Nudge | None = None
    arguments: str = ""  # These three are for Temporal's UI, and may be cut.
    open_to: str = ""
    reasons: str = ""


@dataclass(frozen=True)
class AwaitingResult:
    """The call waits for its result from outside, `until` so many seconds since the epoch."""

    until: float
    outcome: Literal["awaiting_result"] = "awaiting_result"


@dataclass(frozen=True)
class Held:
    """The write waits for the reply to the user's message with this number, or is `paused`."""

    message: int
    outcome: Literal["held"] = "held"
    paused: bool = False


@dataclass(frozen=True)
class Delegated:
    """The call is a sub-agent's loop, to be run from `turn`."""

    turn: Turn
    outcome: Literal["delegated"] = "delegated"


@dataclass(frozen=True)
class Signal:
    """A signal as it came. `body` is its payloads as a JSON array, or empty if too large.

    Attributes:
        execution: The execution whose history has it, which continue-as-new may have left.
        copies_before: How many of the same name and body that history has before it.
        failure: Why an attempt to judge it has failed for good.
    """

    name: str
    body: str
    number: int
    execution: str = ""
    copies_before: int = 0
    failure: str = ""


@dataclass(frozen=True)
class Verdict:
    """What became of a signal. `settled` is the request that it named, if that is now closed."""

    verdict: str
    settled: str | None = None


@dataclass(frozen=True)
class LoopEnd:
    """How a loop ended. A completed one's output is a turn's reply, or else a call's result."""

    status: Literal["completed", "failed", "cancelled"]
    turn: int = 0
    call: str = ""
    code: str = ""
    message: str = ""


CANCELLED = LoopEnd("cancelled", code="cancelled", message="The run was cancelled.")


@dataclass(frozen=True)
class EndSubAgent:
    key: str
    ending: LoopEnd


@dataclass(frozen=True)
class Carried:
    """What continue-as-new hands on. The store knows the rest."""

    signals: list[Signal] = field(default_factory=list)
    signals_seen: int = 0


@dataclass(frozen=True)
class Announcement:
    """An event of a request, to tell others of. Give its `seq` if it can happen more than once."""

    request: str
    type: Literal[
        "request_opened",
        "request_signed",
        "request_reminded",
        "request_escalated",
        "request_closed",
    ]
    seq: int = 0

    @property
    def id(self) -> str:
        return f"{self.request}:{self.type}" + (f":{self.seq}" if self.seq else "")


@dataclass(frozen=True)
class Delivery:
    """An announcement's message on one channel. `to` is a name or a Slack id, never an address."""

    announcement: Announcement
    channel: str
    to: str = ""
