"""What the gate can do next with a call. `next_move.py` chooses, and `gate.py` does it."""

from dataclasses import dataclass
from typing import Literal

from signoff.core.results import Result
from signoff.events import RequestOpened

Outstanding = Literal["body", "job"]
"""What a start has left behind that may still act: its body, or the job behind a `Pending`."""


@dataclass(frozen=True)
class Return:
    """Give the workflow the stored result."""


@dataclass(frozen=True)
class Wait:
    request: RequestOpened


@dataclass(frozen=True)
class Check:
    """Validate the arguments and run the guard."""


@dataclass(frozen=True)
class Claim:
    """Take the action's name, unless another call holds it."""


@dataclass(frozen=True)
class Assess:
    """See whether an approval is needed, or whether the one that was given still stands."""


@dataclass(frozen=True)
class AskApproval:
    pass


@dataclass(frozen=True)
class Start:
    """Record a start, then run the body."""


@dataclass(frozen=True)
class Repeat:
    """Start again as it started before, with no check: the guard might now say "already paid"."""


@dataclass(frozen=True)
class Reconcile:
    """Ask the tool's `reconcile=` function what happened."""


@dataclass(frozen=True)
class Restart:
    """Like `Repeat`, once it is known that no earlier start has acted."""


@dataclass(frozen=True)
class Park:
    """Record that the result comes from outside, within this time."""

    seconds: float


@dataclass(frozen=True)
class AwaitResult:
    """Have the workflow wait for the result or, if the time is up, leave the call in doubt."""

    until: float


@dataclass(frozen=True)
class Delegate:
    """Begin the sub-agent's loop, or go on with it."""


@dataclass(frozen=True)
class Record:
    """Store what the body returned, even if another attempt has moved the call on."""

    result: Result


@dataclass(frozen=True)
class Finish:
    """Give the call a result that no body returned."""

    result: Result


@dataclass(frozen=True)
class Reject:
    """Tell the model that there is no such tool."""


@dataclass(frozen=True)
class AskUser:
    question: str
    earlier_doubt: str | None


@dataclass(frozen=True)
class NoteDoubt:
    reason: str
    outstanding: Outstanding | None = None


@dataclass(frozen=True)
class BackOff:
    """Have Temporal bring the call back later."""

    seconds: float


@dataclass(frozen=True)
class AskOutcome:
    reason: str


Move = (
    Return
    | Wait
    | Check
    | Claim
    | Assess
    | AskApproval
    | Start
    | Repeat
    | Reconcile
    | Restart
    | Park
    | AwaitResult
    | Delegate
    | Record
    | Finish
    | Reject
    | AskUser
    | NoteDoubt
    | BackOff
    | AskOutcome
)
