"""When a call needs a person, and which one."""

import enum
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Final, TypeVar

from signoff.define.inputs import is_group
from signoff.events import Need

MOST_SIGNATURES = 50

Seconds = TypeVar("Seconds")


class _Requester(enum.Enum):
    REQUESTER = enum.auto()


REQUESTER: Final = _Requester.REQUESTER
"""As `approvers`: the run's own user confirms the call."""


@dataclass(frozen=True)
class Group:
    """As `approvers`: `count` different members of a group, which `signoff person` fills."""

    name: str
    count: int = 1

    def __post_init__(self) -> None:
        if not is_group(self.name):
            raise ValueError(f"Group: the name is {self.name!r}. Give one line of text.")
        if type(self.count) is not int or not 1 <= self.count <= MOST_SIGNATURES:
            raise ValueError(f"Group: count is {self.count!r}. Give 1 to {MOST_SIGNATURES}.")


Part = Collection[str | Group] | Group | _Requester
"""A list is one signature, from any of those in it."""


@dataclass(frozen=True, init=False)
class AllOf:
    """As `approvers`: every one of these groups and lists of names, signed by different people."""

    parts: tuple["Part | AllOf", ...]

    def __init__(self, *parts: "Part | AllOf") -> None:
        object.__setattr__(self, "parts", parts)
        if not 1 <= sum(need.count for need in needs_of(self)) <= MOST_SIGNATURES:
            raise ValueError(f"AllOf: give groups or names, for 1 to {MOST_SIGNATURES} signatures.")


@dataclass(frozen=True)
class Escalate:
    """Once a request has waited `after`, each of those in `to` may give one missing signature."""

    after: float | timedelta
    to: Collection[str | Group] | Group

    def __post_init__(self) -> None:
        check_seconds("Escalate: after", self.after)
        match needs_of(self.to):
            case [Need(count=1, requester=False) as to] if to.names or to.groups:
                return
        raise ValueError(f"Escalate: to is {self.to!r}. Give names, or a Group with no count.")


Approvers = Part | AllOf | None


@dataclass(frozen=True)
class Approval:
    """A tool's approval policy. Each callable takes `ctx` and the tool's parameters by name.

    Args:
        when: Whether this call needs approval. If it raises, the call does.
        approvers: Who may decide: names, a `Group`, an `AllOf`, `REQUESTER`, or a callable that
            returns one of those and is asked again at each decision. By default anyone. Only with
            `REQUESTER` can the run's own user approve.
        remind: Seconds between reminders, for as long as the request is open.
        timeout: Seconds until the request expires, which counts as a denial.
        summary: One line for the approver, with `{parameter}` filled in, or a callable.
        fresh: Make the summary again just before the call starts. If it is no longer what the
            approvers read, nothing runs and they are asked again. Such calls of one tool and
            tenant go one at a time.
        lowerable: The parameters that a named approver may lower on their own signature. Any other
            edit needs a second. By default `amount`.
        waivable: Whether an `allow` rule may do away with this approval.
    """

    when: bool | Callable[..., Any] = True
    _: KW_ONLY
    approvers: Approvers | Callable[..., Any] = None
    timeout: float | timedelta | None = None
    summary: str | Callable[..., Any] | None = None
    fresh: bool = False
    remind: float | timedelta | None = None
    escalate: Escalate | None = None
    lowerable: str | Collection[str] | None = None
    waivable: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.approvers, Collection) and not self.approvers:
            raise ValueError("Approval: approvers is empty. Name someone, or leave it out.")
        if self.approvers is not None and not callable(self.approvers):
            needs_of(self.approvers)
        for name in ("timeout", "remind"):
            if (given := getattr(self, name)) is not None:
                check_seconds(f"Approval: {name}", given)
        if not isinstance(self.escalate, Escalate | None):
            raise TypeError("Approval: escalate takes Escalate(after=…, to=…).")
        if not isinstance(self.waivable, bool):  # "false" or a predicate would count as a yes.
            raise TypeError(f"Approval: waivable must be True or False, and not {self.waivable!r}.")
        if not isinstance(self.lowerable, Collection | None):
            raise TypeError('Approval: lowerable takes parameters\' names, such as ["amount"].')


def lowerable_under(approval: Approval) -> Collection[str]:
    given = "amount" if approval.lowerable is None else approval.lowerable
    return [given] if isinstance(given, str) else given


def needs_of(given: object) -> list[Need]:
    """Read `approvers`. None is an error too: a failed look-up must not mean "anyone"."""
    if isinstance(given, AllOf):
        return [need for part in given.parts for need in needs_of(part)]
    if isinstance(given, Group):
        return [Need(groups=[given.name], count=given.count)]
    if isinstance(given, str | _Requester):
        given = [given]
    if not isinstance(given, Collection) or any(isinstance(each, Exception) for each in given):
        raise TypeError(f"The approvers are {given!r}, and not names, a Group or an AllOf.")
    groups = [each for each in given if isinstance(each, Group)]
    if any(isinstance(each, AllOf) for each in given) or any(each.count > 1 for each in groups):
        raise TypeError("A list of approvers is one signature. For several, use AllOf(…).")
    names = sorted(str(each) for each in given if not isinstance(each, Group | _Requester | None))
    requester = any(each is REQUESTER for each in given)
    return [Need(names=names, groups=sorted(each.name for each in groups), requester=requester)]


def check_seconds(what: str, given: float | timedelta) -> None:
    seconds = seconds_of(given)
    if not (isinstance(seconds, int | float) and 0 < seconds < 1e9):
        raise ValueError(f"{what} is {given}. Give seconds above 0, or a timedelta.")


def seconds_of(timeout: Seconds | timedelta) -> Seconds | float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
