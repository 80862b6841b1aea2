"""Where a call can stand, and what its tool declares. `next_move.py` says what follows."""

from dataclasses import dataclass
from typing import Literal

from signoff.core.results import HolderState, Result
from signoff.events import RequestClosed, RequestOpened
from signoff.gate.moves import Outstanding

Effect = Literal["read", "idempotent", "write", "agent"]


@dataclass(frozen=True)
class Declaration:
    """What the tool says of itself today, which a deploy may have changed since the call began."""

    effect: Effect
    retries: int = 0
    final: bool = False
    once: bool = False
    reconciles: bool = False


# How one attempt at a body can end.


@dataclass(frozen=True)
class Returned:
    result: Result


@dataclass(frozen=True)
class Declined:
    """The tool says that it failed and that nothing happened."""

    result: Result
    reason: str


@dataclass(frozen=True)
class Question:
    text: str


@dataclass(frozen=True)
class Crashed:
    """It raised or timed out, so nobody knows what happened."""

    reason: str
    outstanding: Outstanding | None = None


@dataclass(frozen=True)
class Deferred:
    """It returned `Pending`."""

    seconds: float


Finding = Returned | Declined | Crashed | Deferred
"""What `reconcile=` says of the starts so far, in the terms that a body would have used."""

Outcome = Finding | Question


# States.


@dataclass(frozen=True)
class Ready:
    """Nothing has happened that is in doubt: it is new, approved, or has had its answer."""


@dataclass(frozen=True)
class Guarded:
    """Its arguments are valid and its guard has passed. With `claimed`, it holds its name."""

    claimed: bool = False


@dataclass(frozen=True)
class Duplicate:
    """Another call holds its name. `holder` is that call's key."""

    name: str
    holder: str
    holder_run: str
    state: HolderState


@dataclass(frozen=True)
class Checked:
    """Nothing but an approval stands between it and its start.

    Attributes:
        approval: `stale` if its arguments, or a fresh summary, are no longer what was approved.
    """

    approval: Literal["not_needed", "needed", "given", "stale"]


@dataclass(frozen=True)
class Waiting:
    request: RequestOpened


@dataclass(frozen=True)
class Refused:
    """Its request was denied, or expired."""

    closed: RequestClosed


@dataclass(frozen=True)
class DeniedBefore:
    """A person has denied an equal call, and the user has not written since."""

    closed: RequestClosed


@dataclass(frozen=True)
class Attempted:
    """Its body has just ended. `earlier_doubt` is why the start before this one has no result."""

    outcome: Outcome
    effect: Effect
    earlier_doubt: str | None = None


@dataclass(frozen=True)
class InDoubt:
    """It has started, and has no result.

    Attributes:
        effect: The riskiest that it has started under.
        rerun_approved: A person has allowed one more start, and that has not been used.
        just_failed: This attempt is the one that left it in doubt.
        changed: A deploy has changed what its arguments mean.
    """

    reason: str
    effect: Effect
    tries: int
    rerun_approved: bool = False
    just_failed: bool = False
    changed: bool = False
    outstanding: Outstanding | None = None


@dataclass(frozen=True)
class Reconciled:
    doubt: InDoubt
    finding: Finding


@dataclass(frozen=True)
class Parked:
    """Its result is to come from outside, by `until`."""

    until: float


@dataclass(frozen=True)
class Supplied:
    """It was in doubt, and a person has given its result."""

    text: str


@dataclass(frozen=True)
class LeftUnknown:
    """It was in doubt, and a person chose not to run it again."""

    reason: str
    closed: RequestClosed


@dataclass(frozen=True)
class Delegating:
    """It is a sub-agent whose loop has begun."""


@dataclass(frozen=True)
class Done:
    """It has its result."""


CallState = (
    Ready
    | Guarded
    | Duplicate
    | Checked
    | Waiting
    | Refused
    | DeniedBefore
    | Attempted
    | InDoubt
    | Reconciled
    | Parked
    | Supplied
    | LeftUnknown
    | Delegating
    | Done
)


def frees_its_name(started_as: Effect | None, result: Result) -> bool:
    """Only if no attempt can have acted. A body that ran as far as a question may have."""
    return started_as is None or result.declined


def riskiest(earlier: Effect | None, declared: Effect) -> Effect:
    """A start that was a plain write may not have sent the key, whatever the tool declares now."""
    if earlier is None or earlier == "read" or declared in ("write", "agent"):
        return declared
    return earlier
