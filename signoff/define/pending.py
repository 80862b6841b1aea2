"""A tool's way to say that its result comes later."""

from dataclasses import dataclass
from datetime import timedelta

from signoff.define.approval import check_seconds


@dataclass(frozen=True)
class Pending:
    """Return this from a tool that has handed its job to another system, along with `ctx.key`.

    The call then waits, holding no thread, until `client.complete(key, result)` gives its result.

    Args:
        timeout: Seconds to wait. After that the call is in doubt.
    """

    timeout: float | timedelta

    def __post_init__(self) -> None:
        check_seconds("Pending: timeout", self.timeout)
