"""A standing approval: a signature that is given beforehand, for calls like the one in hand."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from signoff.core.rules.kinds import Kind, Unclear
from signoff.errors import RequestRefused
from signoff.events import RequestOpened
from signoff.text import did_you_mean

LONGEST = timedelta(days=90)
_CLOCKS_DIFFER = timedelta(minutes=10)


class Terms(BaseModel):
    """Which later calls it signs. Their other arguments must be the same.

    Attributes:
        any: Arguments that may be anything.
        up_to: Arguments that may be from 0 to this.
        times: How many it signs at most.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    until: AwareDatetime | None = None
    any: list[str] = []
    up_to: dict[str, Annotated[Decimal, Field(ge=0, max_digits=40)]] = {}
    times: Annotated[int, Field(ge=1, le=10**9, strict=True)] | None = None

    @property
    def free(self) -> set[str]:
        return {*self.any, *self.up_to}


def why_not(opened: RequestOpened) -> str | None:
    """Why this request can give no standing approval."""
    if opened.kind != "approval" or opened.undo_by:
        return "Only the approval of a new call can stand, and not an undo's or a call's in doubt."
    if opened.fresh:
        return f"{opened.tool} has fresh=True, so each of its calls must be seen by a person."
    return None


def check(terms: Terms, opened: RequestOpened, now: datetime) -> None:
    """Raise `RequestRefused` unless a standing approval can be given on these terms."""
    if reason := why_not(opened):
        raise refused(f"{reason} Approve it with no `until`.")
    if terms.until is None:
        raise refused("`any`, `up_to` and `times` need an `until`, such as 2h.")
    if terms.until > now + LONGEST + _CLOCKS_DIFFER:
        raise refused(f"`until` is over {LONGEST.days} days away. Give an earlier one.")
    for name in sorted(terms.free - opened.arguments.keys()):
        raise refused(f"The call has no argument {name!r}. {did_you_mean(name, opened.arguments)}")
    for name in sorted(terms.up_to.keys() & {*terms.any}):
        raise refused(f"{name} is under both `any` and `up_to`. Choose one.")
    for name in terms.up_to:
        if opened.arguments[name] is not None and not is_number(opened.arguments[name]):
            raise no_number(name)


def is_number(shown: Any) -> bool:
    """A `Decimal` is shown as text."""
    with suppress(InvalidOperation):
        return Decimal(str(shown)).is_finite()
    return False


def no_number(name: str) -> RequestRefused:
    return refused(f"`up_to` takes a number, and {name} is none. To leave it free, use `any`.")


def refused(message: str) -> RequestRefused:
    return RequestRefused("invalid_standing", f"{message} The request is still open.")


def covers(terms: Terms, given: Mapping[str, Any], new: Mapping[str, Any], kind: Kind) -> bool:
    """Whether a call with the `new` arguments is within the terms that were set on the `given`."""

    def read(arguments: Mapping[str, Any], name: str) -> Any:
        return kind.field(name).read(arguments.get(name), UTC)

    def is_same(name: str) -> bool:
        was, now = given.get(name), new.get(name)
        # 680 is 680.00, but to Python 1 is also true.
        return repr(was) == repr(now) or (type(read(new, name)) is Decimal and _equal(was, now))

    try:
        bounded = [(read(new, name), most) for name, most in terms.up_to.items()]
        within = all(type(value) is Decimal and 0 <= value <= most for value, most in bounded)
        return within and all(map(is_same, _others(terms.free, given, new)))
    except Unclear:
        return False


def _others(free: Collection[str], *arguments: Mapping[str, Any]) -> set[str]:
    return {name for each in arguments for name in each if name not in free}


def _equal(one: Any, other: Any) -> bool:
    return is_number(one) and Decimal(str(one)) == Decimal(str(other))
