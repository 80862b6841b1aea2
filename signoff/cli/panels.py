"""A request, as a panel with the commands that decide it."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from signoff.cli.terminal import command, draw, literal, moment, offer, out, say, speaker, text
from signoff.client.evidence import EarlierCall, Evidence, Room
from signoff.core.request_view import RequestView
from signoff.events import RequestOpened
from signoff.text import inert, isolated, preview

_WIDEST = 88
_MOST_COMPARED = 5000
_OLD = re.compile(r"^old(?=[_A-Z-]|$)|(?<=_)old$")
_MARKS = {"-": "red", "+": "green"}


def show_request(
    request: RequestOpened,
    pauses: Sequence[str] = (),
    expired: bool = False,
    since: Sequence[str] = (),
) -> None:
    view = RequestView(request)
    body: list[RenderableType] = [_quoting(view.heading, view.arguments, "bold")]
    if view.arguments:
        body += ["", _grid(view.arguments)]
    if clauses := view.origins:
        body += [
            "",
            *(text((f"! {c}", "bold yellow") if odd else (c, "dim")) for c, odd in clauses),
        ]
    if since:
        body += ["", _written(request, since)]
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
        offer(line, "cyan")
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
    other = f", other {', '.join(call.other)}" if call.other else ""
    return f"Same {', '.join(call.same)}{other}, at {moment(call.at)}: {call.call}, {ended}."


def show_written(request: RequestOpened, since: Sequence[str]) -> None:
    if since:
        out.print(_written(request, since))


def _written(request: RequestOpened, since: Sequence[str]) -> Text:
    lead = f"{request.user or 'The user'} has written since this was asked:"
    return text((lead, "bold yellow"), *(f"\n  {literal(message)}" for message in since))


def _grid(members: Mapping[str, Any]) -> Table:
    """Names and values. An old text and its new one share a row."""
    texts = {name for name, value in members.items() if isinstance(value, str)}
    pairs = {old: new for old in texts if (new := _OLD.sub("new", old)) != old and new in texts}
    # "fold", because an approver must see all of a value, however long.
    names = Column(style="cyan", overflow="fold", max_width=_WIDEST // 3)
    grid = Table.grid(names, Column(overflow="fold"), padding=(0, 2))
    for name, value in members.items():
        if name in pairs:
            grid.add_row(_name(f"{name} → {pairs[name]}"), _changes(value, members[pairs[name]]))
        elif name not in pairs.values():
            grid.add_row(_name(name), _value(value))
    return grid


def _quoting(words: str, values: Any, style: str = "") -> Text:
    return Text(isolated(inert(words), values), style)


def _name(name: str) -> Text:
    return text(literal(name)[1:-1])


def _value(value: Any) -> RenderableType:
    """A long one gets a line for each line or item. Each is quoted, so none can pass for two."""
    if isinstance(value, str) and "\n" in value.rstrip():
        return text("\n".join(map(literal, _lines(value))))
    if not isinstance(value, list) or not any(isinstance(each, dict) for each in value):
        return _quoting(literal(value), value)
    rows: list[RenderableType] = []
    for number, item in enumerate(value):
        if isinstance(item, dict) and any(map(_OLD.search, item)):
            rows += [text((f"{number}.", "dim")), _grid(item)]
        else:
            rows.append(text((f"{number}. ", "dim")) + _quoting(literal(item), item))
    return Group(*rows)


def _changes(old: str, new: str) -> Text:
    """Every line of both."""
    a, b = _lines(old), _lines(new)
    spans = [("replace", 0, len(a), 0, len(b))]
    if len(a) + len(b) <= _MOST_COMPARED:
        spans = [*difflib.SequenceMatcher(None, a, b).get_opcodes()]
    marked = []
    for kind, i, i_end, j, j_end in spans:
        marked += [(" " if kind == "equal" else "-", line) for line in a[i:i_end]]
        marked += [("+", line) for line in b[j:j_end] if kind != "equal"]
    lines = (text((f"{mark} {literal(line)}", _MARKS.get(mark, ""))) for mark, line in marked)
    return Text("\n").join(lines)


def _lines(words: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", words) or [""]


def _commands(view: RequestView) -> list[str]:
    request, names = view.opened, view.approvers
    only = names[0] if len(names) == 1 and not request.waits_for else "NAME"
    by = ["--by", only] if names or request.needs or request.waits_for else []
    return [
        command(verb, request.request, *by) + (" TEXT" if verb == "answer" else "")
        for verb in view.verbs
    ]
