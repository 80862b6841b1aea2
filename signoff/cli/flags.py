"""Flags that several commands share, their defaults, and how their text is read."""

import getpass
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Option

from signoff.cli.lazy import lazy_imports
from signoff.errors import SignoffError

with lazy_imports():
    from signoff import desk
    from signoff.client import Client, operator

DESK = "desk"

RunId = Annotated[str, Argument(metavar="RUN", help="As `signoff runs` lists it.")]
AgentName = Annotated[str, Option("--agent", metavar="NAME", help="An agent that a worker hosts.")]
Session = Annotated[
    str | None, Option("--session", metavar="NAME", help="Carry a conversation across runs.")
]
User = Annotated[str | None, Option("--user", metavar="NAME", help="Whom the run acts for.")]
Tenant = Annotated[
    str | None, Option("--tenant", metavar="NAME", help="The company, if you serve several.")
]
Values = Annotated[
    list[str] | None,
    Option("--value", metavar="K=V", help="Fills {K} in the instruction. May be repeated."),
]
Files = Annotated[
    list[str] | None,
    Option("--file", metavar="PATH", help="Attach an image or a PDF. May be repeated."),
]
By = Annotated[
    str | None, Option("--by", metavar="NAME", help="Who decides. Default: your login name.")
]
Since = Annotated[str | None, Option(metavar="DATE", help="Such as 2026-10-01, 2026-Q4 or 7d.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line, and nothing else.")]


async def acting_user(client: Client, agent: str, user: str | None) -> str | None:
    """The bundled desk has a sample customer, whom no other agent gets, even one named `desk`."""
    if user is not None or agent != DESK:
        return user
    hosted = await operator.last_hosted(client, DESK)
    # If no worker has ever hosted a `desk`, it is the one that a bare `signoff worker` will.
    return desk.SAMPLE_USER if hosted is None or hosted.is_sample else None


def decider(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise SignoffError("invalid_input", "You have no login name. Pass --by NAME.") from None


def bounds(pairs: Iterable[str]) -> dict[str, str]:
    """The most that each argument may be, typed as ARG=N."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, _, most = map(str.strip, pair.partition("="))
        if not (name and re.fullmatch(r"\d+(\.\d+)?", most)):
            message = f"Write {pair!r} as ARG=N, in plain digits, such as amount=1000."
            raise SignoffError("invalid_input", message)
        if found.setdefault(name, most) != most:
            raise SignoffError("invalid_input", f"{name} has two bounds. Give one.")
    return found


def json_object(text: str) -> dict[str, Any]:
    advice = 'Give the arguments as one JSON object, such as {"amount": 300}.'
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SignoffError("invalid_input", f"That is not JSON ({error}). {advice}") from None
    if not isinstance(value, dict):
        raise SignoffError("invalid_input", advice)
    return value
