"""Which model a turn tries next, and when it gives up. Pure functions of its earlier attempts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from signoff.define.agent import Recovery
from signoff.define.model import Model
from signoff.errors import SignoffError
from signoff.wire import ModelFault

SHORTEST_DRAFT = 200

_TRIES_A_MODEL = 3
_ADJUSTMENTS_A_MODEL = 8
_INTERRUPTIONS = 20
_LONGEST_WAIT = 300
_HOUR = 3600

State = Literal[
    "streaming", "replied", "transient", "permanent", "adjusted", "interrupted", "postponed"
]


@dataclass(frozen=True)
class Attempt:
    """One request to a model. It is kept in the store, so a new field needs a default.

    Attributes:
        index: The model's index in the agent's list.
        kept: Characters of draft that it began with.
        added: Characters that it added to the draft.
        tokens: The same, as an estimate in tokens.
        drop: An optional field that the endpoint refused.
    """

    model: str
    index: int
    at: float
    kept: int
    state: State = "streaming"
    reason: str = ""
    seconds: float = 0
    added: int = 0
    tokens: int = 0
    drop: str | None = None
    handed_out_at: float = 0

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        """Version 0.1.0 stored `index` as `place`, and the state `transient` as `passing`."""
        fields = {"index" if name == "place" else name: value for name, value in stored.items()}
        if fields["state"] == "passing":
            fields["state"] = "transient"
        return cls(**fields)

    @property
    def advanced_a_draft(self) -> bool:
        return bool(self.kept and self.added)


def state_after(fault: ModelFault) -> State:
    if fault.drop:
        return "adjusted"
    can_wait = (fault.retry_after or 0) <= _LONGEST_WAIT
    return "transient" if fault.transient and can_wait else "permanent"


def next_model(
    models: Sequence[Model], first: int, attempts: Sequence[Attempt], recovery: Recovery
) -> int | SignoffError:
    """The index of the model to try, going round from `first`, or the reason to give up."""
    recoveries = [attempt for attempt in attempts if attempt.advanced_a_draft]
    has_draft = attempts and attempts[-1].kept + attempts[-1].added >= SHORTEST_DRAFT
    if (recoveries or has_draft) and (
        len(recoveries) >= recovery.continuations
        or sum(attempt.seconds for attempt in recoveries) >= recovery.seconds
        or sum(attempt.tokens for attempt in recoveries) >= recovery.tokens
    ):
        reason = f"The reply kept breaking off, last because: {attempts[-1].reason}"
        return SignoffError("recovery_exhausted", f"{reason} Its draft is kept.")
    if len(_interrupted(attempts)) >= _INTERRUPTIONS:
        reason = f"The worker stopped {_INTERRUPTIONS} times during one model call. See its log."
        return SignoffError("model_failed", reason)
    reasons = []
    for step in range(len(models)):
        index = (first + step) % len(models)
        own = [a for a in attempts if (a.index, a.model) == (index, models[index].name)]
        if not _spent(own):
            return index
        reasons.append(f"{models[index].name}: {own[-1].reason}")
    return SignoffError("model_failed", " | ".join(reasons))


def delay(attempts: Sequence[Attempt], index: int, retry_after: float | None) -> float:
    """Seconds before the next attempt, which goes to the model at `index`."""
    if index != attempts[-1].index or attempts[-1].state == "adjusted":
        return 0.01
    faults = sum(a.index == index and a.state == "transient" for a in attempts)
    return max(retry_after or 0, 0.25 * 2.0**faults)


def afresh(attempts: Sequence[Attempt], reason: str) -> list[Attempt]:
    """What a postponed turn keeps of its attempts. Each model gets its tries again.

    Interruptions still count, or a turn that kills its worker would kill twenty in each round.
    """
    last = replace(attempts[-1], state="postponed", reason=reason)
    kept = [*_interrupted(attempts)[: _INTERRUPTIONS - 1], last]
    return [replace(attempt, kept=0, added=0) for attempt in kept]


def was_postponed(attempts: Sequence[Attempt]) -> bool:
    return any(attempt.state == "postponed" for attempt in attempts)


def postponed_delay(attempts: Sequence[Attempt], tried: int, retry_after: float | None) -> float:
    """Seconds before the next round, when the turn's step has been `tried` so many times."""
    if len(_interrupted(attempts)) >= _INTERRUPTIONS:
        return _HOUR
    return max(min(1.2 ** min(tried, 100), _LONGEST_WAIT), min(retry_after or 0, _HOUR))


def _interrupted(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.state == "interrupted"]


def _spent(own: Sequence[Attempt]) -> bool:
    # A continuation that got further counts against recovery's limits, not against its model.
    states = [a.state for a in own if a.state != "transient" or not a.advanced_a_draft]
    return (
        "permanent" in states
        or states.count("transient") >= _TRIES_A_MODEL
        or states.count("adjusted") >= _ADJUSTMENTS_A_MODEL
    )
