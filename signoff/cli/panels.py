"""A request, as a panel with the commands that decide it."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table

from signoff.cli.terminal import command, draw, literal, moment, out, say, speaker, text
from signoff.client.evidence import EarlierCall, Evidence, Room
from signoff.core.request_view import RequestView
from signoff.events import RequestOpened
from signoff.text import preview

_WIDEST = 88


def show_request(request: RequestOpened, pauses: Sequence[str] = (), expired: bool = False) -> None:
    view = RequestView(request)
    body: list[RenderableType] = [text((view.heading, "bold"))]
    if view.arguments:
        body += ["", _grid({name: literal(value) for name, value in view.arguments.items()})]
    if clauses := view.origins:
        body += [
            "",
            *(text((f"! {c}", "bold yellow") if odd else (c, "dim")) for c, odd in clauses),
        ]
    if view.why:
        body += ["", text((view.why, "yellow"))]
    if request.signers or request.waits_for:
        ahead = {name: f" (standing approval {id})" for name, id in request.signed_ahead.items()}
        signers = ", ".join(name + ahead.get(name, "") for name in request.signers)
        signed = f"Signed by {signers}. " if signers else ""
        body += ["", text((signed, "green"), f"Waits for {request.waits_for}.")]
    for each in request.queued:
        line = f"Queued: {each}, sent {moment(each.at)}. No worker has judged it yet."
        body += ["", text((line, "yellow"))]
    if request.warning:
        see = " See: signoff people" if request.approvers is not None else ""
        body += ["", text((request.warning + see, "bold red"))]
    allowed = not request.for_user and not request.waits_for and ", ".join(view.approvers)
    facts = [
        f"{request.tool}, called by {speaker(request.path, request.model)}",
        request.user and f"for {request.user}",
        request.tenant and f"tenant {request.tenant}",
        request.replaces and f"asked again, in place of {request.replaces}",
        allowed and f"open to {allowed}",
        request.expires_at
        and f"{'expired' if expired else 'expires'} {moment(request.expires_at)}",
    ]
    body += ["", text((" · ".join(fact for fact in facts if fact), "dim"))]
    panel = Panel(Group(*body), title=view.title, title_align="left", border_style="yellow")
    panel.width = min(out.width, _WIDEST)
    draw(panel)
    # Outside the panel, whose borders would end up in a copy of a command that wraps.
    for line in () if expired else _commands(view):
        say("  ", (line, "cyan"))
    show_pauses(pauses)


def show_pauses(pauses: Sequence[str]) -> None:
    for line in pauses:
        say(("  Even if approved, it will wait: ", "yellow"), line)


def show_evidence(evidence: Evidence) -> None:
    for line in [*map(_room, evidence.limits), *map(_earlier, evidence.earlier)]:
        say("  ", line)


def _room(room: Room) -> str:
    left = f"{max(room.left, 0):,} left of {room.max:,} ({room.window})"
    return f"{room.limit!r} has {left}. This call takes {room.takes:,}."


def _earlier(call: EarlierCall) -> str:
    by = f", decided by {', '.join(call.by)}" if call.by else ""
    comment = f" ({preview(call.comment)})" if call.comment else ""
    ended = f"{call.status}{by}{comment}"
    return f"Same {', '.join(call.same)} at {moment(call.at)}: {call.call}, {ended}."


def _grid(rows: dict[str, str]) -> Table:
    # "fold", because an approver must see all of a value, however long.
    names, values = Column(style="cyan", overflow="fold"), Column(overflow="fold")
    grid = Table.grid(names, values, padding=(0, 2))
    for name, value in rows.items():
        grid.add_row(text(name), text(value))
    return grid


def _commands(view: RequestView) -> list[str]:
    request, names = view.opened, view.approvers
    only = names[0] if len(names) == 1 and not request.waits_for else "NAME"
    by = ["--by", only] if names or request.needs or request.waits_for else []
    return [
        command(verb, request.request, *by) + (" TEXT" if verb == "answer" else "")
        for verb in view.verbs
    ]
