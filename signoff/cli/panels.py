"""A request, as a panel with the commands that decide it."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table

from signoff.cli.terminal import command, draw, literal, moment, out, say, speaker, text
from signoff.core.decisions import VERBS, barred
from signoff.events import RequestOpened

_WIDEST = 88
_TITLES = {"approval": "Approval needed", "question": "Question", "outcome": "Outcome in doubt"}


def show_request(request: RequestOpened) -> None:
    heading = request.question or request.summary
    if request.kind == "approval" and heading.startswith(f"{request.tool}("):
        # The first line of the default summary only repeats the arguments.
        heading = "\n".join([request.tool, *heading.split("\n")[1:]])
    body: list[RenderableType] = [text((heading, "bold"))]
    if request.kind != "question" and request.arguments:
        body += ["", _grid({name: literal(value) for name, value in request.arguments.items()})]
    if request.signers or request.waits_for:
        signed = f"Signed by {', '.join(request.signers)}. " if request.signers else ""
        body += ["", text((signed, "green"), f"Waits for {request.waits_for}.")]
    for each in request.queued:
        line = f"Queued: {each}, sent {moment(each.at)}. No worker has judged it yet."
        body += ["", text((line, "yellow"))]
    if request.warning:
        see = " See: signoff people" if request.approvers is not None else ""
        body += ["", text((request.warning + see, "bold red"))]
    allowed = not request.for_user and not request.waits_for and ", ".join(_approvers(request))
    facts = [
        f"{request.tool}, called by {speaker(request.path, request.model)}",
        request.user and f"for {request.user}",
        request.tenant and f"tenant {request.tenant}",
        request.replaces and f"asked again, in place of {request.replaces}",
        allowed and f"open to {allowed}",
        request.expires_at and f"expires {moment(request.expires_at)}",
    ]
    body += ["", text((" · ".join(fact for fact in facts if fact), "dim"))]
    title = _TITLES[request.kind]
    if request.kind == "approval" and request.for_user:
        title = "Please confirm"
    width = min(out.width, _WIDEST)
    draw(Panel(Group(*body), title=title, title_align="left", border_style="yellow", width=width))
    # Outside the panel, whose borders would end up in a copy of a command that wraps.
    for line in _commands(request):
        say("  ", (line, "cyan"))


def _grid(rows: dict[str, str]) -> Table:
    # "fold", because an approver must see all of a value, however long.
    names, values = Column(style="cyan", overflow="fold"), Column(overflow="fold")
    grid = Table.grid(names, values, padding=(0, 2))
    for name, value in rows.items():
        grid.add_row(text(name), text(value))
    return grid


def _approvers(request: RequestOpened) -> list[str]:
    return [name for name in request.approvers or () if not barred(request, name, "approve")]


def _commands(request: RequestOpened) -> list[str]:
    names = _approvers(request)
    only = names[0] if len(names) == 1 and not request.waits_for else "NAME"
    by = ["--by", only] if names or request.needs else []
    return [
        command(verb, request.request, *by) + (" TEXT" if verb == "answer" else "")
        for verb in VERBS[request.kind]
    ]
