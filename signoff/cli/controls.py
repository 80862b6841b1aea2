"""Pauses and standing approvals in words, for each command that shows them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from signoff.cli.terminal import count, literal, moment
from signoff.text import preview

if TYPE_CHECKING:
    from signoff.client.controls import Pause, StandingApproval


def scope(pause: Pause) -> str:
    tenant = "runs with no tenant" if pause.tenant == "" else ""
    named = {"tool": pause.tool, "agent": pause.agent, "tenant": pause.tenant}
    parts = [*(f"{what} {name}" for what, name in named.items() if name), tenant]
    return " of ".join(filter(None, parts)) or "every write"


def resume_command(pause: Pause) -> str:
    named = {"--tenant": pause.tenant, "--agent": pause.agent, "--tool": pause.tool}
    words = [word for flag, name in named.items() if name for word in (flag, name)]
    return shlex.join(["signoff", "resume", *words])


def paused(pauses: Iterable[Pause]) -> list[str]:
    """For each, who paused what, why, and how to lift it."""
    return [
        f"{each.by} paused {scope(each)} at {moment(each.at)}"
        + (f", saying {literal(preview(each.comment, 400))}" if each.comment else "")
        + f". Lift it with: {resume_command(each)}"
        for each in pauses
    ]


def signed_calls(standing: StandingApproval) -> str:
    """Those that it signs, as in `pay(amount=0 to 500, memo=anything, to="Acme")`."""
    terms = {name: literal(value) for name, value in standing.arguments.items()}
    terms |= dict.fromkeys(standing.any, "anything")
    terms |= {name: f"0 to {most:f}" for name, most in standing.up_to.items()}
    return f"{standing.tool}({', '.join(f'{name}={value}' for name, value in terms.items())})"


def given(standing: StandingApproval) -> str:
    user = f" for {standing.user}" if standing.user else ""
    times = f", at most {count(standing.times, 'time')}" if standing.times else ""
    return (
        f"Standing approval {standing.id} signs {signed_calls(standing)}{user} until "
        f"{moment(standing.until)}{times}. End it with: signoff standing --revoke {standing.id}"
    )
