"""Where a call can stand, and how one attempt at its body can end.

    Ready ── clearance ──▶ body ──▶ Done
      ▲          │           ├──▶ Parked ──▶ Done, or InDoubt when the time is up
      └───── Waiting ◀───┐   └──▶ InDoubt ── remedy, then clearance ──▶ body
                         └───────────┘

The start is committed before the body runs. So after a crash, a call is `Ready` or `InDoubt`.
"""

from dataclasses import dataclass
from typing import Literal

from signoff.core import results
from signoff.core.results import HolderState, Result
from signoff.core.rules.kinds import ANYTHING, Kind
from signoff.events import RequestOpened

Effect = Literal["read", "idempotent", "write", "agent"]
WRITES = ("idempotent", "write")
Outstanding = Literal["body", "job"]
"""What a start has left behind that may still act: its body, or the job behind a `Pending`."""


@dataclass(frozen=True)
class Declaration:
    """What the tool says of itself today, which a deploy may have changed since the call began.

    Attributes:
        also_named: Its former name, or for a reversal the tool that is its `undo=`.
    """

    effect: Effect
    retries: int = 0
    final: bool = False
    reconciles: bool = False
    name: str = ""
    arguments: Kind = ANYTHING
    also_named: str | None = None

    @property
    def writes(self) -> bool:
        return self.effect in WRITES


@dataclass(frozen=True)
class Duplicate:
    """Another call holds a name. `holder` is that call's key."""

    name: str
    holder: str
    holder_run: str
    state: HolderState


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
class Waiting:
    request: RequestOpened


@dataclass(frozen=True)
class Refused:
    """Its request was denied or expired, or a person chose to leave its outcome unknown."""

    result: Result


@dataclass(frozen=True)
class InDoubt:
    """It has started, and has no result.

    Attributes:
        effect: The riskiest that it has started under.
        rerun_approved: A person has allowed one more start, and that has not been used.
        changed: A deploy has changed what its arguments mean.
        finding: What `reconcile=` has just said, if that did not settle it.
    """

    reason: str
    effect: Effect
    tries: int
    rerun_approved: bool = False
    changed: bool = False
    outstanding: Outstanding | None = None
    finding: Declined | Crashed | None = None


@dataclass(frozen=True)
class Parked:
    """Its result is to come from outside, by `until`."""

    until: float


@dataclass(frozen=True)
class Supplied:
    """It was in doubt, and a person has given its result."""

    text: str


@dataclass(frozen=True)
class Delegating:
    """It is a sub-agent whose loop has begun."""


@dataclass(frozen=True)
class Done:
    """It has its result."""


CallState = Ready | Waiting | Refused | InDoubt | Parked | Supplied | Delegating | Done


def remedy(doubt: InDoubt, tool: Declaration | None) -> Literal["repeat", "reconcile"] | None:
    """What can be done about a doubt without a person."""
    if tool is None or tool.effect == "agent":
        return None
    repeatable = "write" not in (doubt.effect, tool.effect) and doubt.outstanding != "job"
    if doubt.rerun_approved or (repeatable and doubt.tries <= tool.retries):
        return "repeat"
    return "reconcile" if tool.reconciles and doubt.effect != "read" else None


def counted(outcome: Outcome, effect: Effect | None, earlier_doubt: str | None) -> Outcome:
    """An attempt that says "nothing happened" speaks for itself, and not for the one before it."""
    if isinstance(outcome, Declined) and earlier_doubt and effect != "read":
        return Crashed(f"{earlier_doubt} A repeat then failed: {outcome.reason}")
    return outcome


def stopped(refusal: Result, started_as: Effect | None) -> Result:
    """A call that has started is never `blocked`, and a write is not said to have done nothing."""
    if started_as is None or refusal.declined:
        return refusal
    reason = refusal.output["message"]
    if started_as in WRITES:
        return results.unknown(f"It had started, and cannot go on. {reason}")
    return results.failed(reason) if refusal.status == "blocked" else refusal


def frees_its_name(started_as: Effect | None, result: Result) -> bool:
    """Only if no attempt can have acted. A body that ran as far as a question may have."""
    return started_as is None or result.declined


def riskiest(earlier: Effect | None, declared: Effect) -> Effect:
    """A start that was a plain write may not have sent the key, whatever the tool declares now."""
    if earlier is None or earlier == "read" or declared in ("write", "agent"):
        return declared
    return earlier


def reversal_name(tool: str) -> str:
    return f"undo_{tool}"[:64]
