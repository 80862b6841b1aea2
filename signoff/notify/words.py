"""What Slack and email say about a request. Only `title` and `link` are free of others' text."""

import re
import shlex
from collections.abc import Iterable
from urllib.parse import quote

from signoff.core import edits
from signoff.core.request_view import RequestView, as_json
from signoff.text import inert, isolated

ASKING = {
    "request_opened": "",
    "request_reminded": "Reminder: ",
    "request_escalated": "Escalated: ",
}
"""The announcements that ask people to decide, and what goes before their titles."""

_FLAGS = {"slack": "--slack ID", "email": "--email ADDRESS"}
_LINKING = re.compile(r":(?=//)|(?<=\w)\.(?=[^\W\d_]{2})|(?<=\d)\.(?=\d+\.\d+\.\d)")
_SENSITIVE = "It has sensitive values, which Slack does not show"


def how_to_add_an_approver(tenant: str, addresses: Iterable[str]) -> str:
    flags = [f"--tenant {shlex.quote(tenant)}"] if tenant else []
    flags += [_FLAGS[each] for each in addresses]
    return f"The operator adds one with: signoff person NAME --approver {' '.join(flags)}"


def not_in_slack(request: str, public_url: str | None, why: str = _SENSITIVE) -> str:
    said = f"{why}, so it cannot be approved here."
    if public_url:
        return f"{said} Open the request to decide."
    where = f"Find request {request} in your inbox on signoff's page, or with: signoff pending"
    return f"{said} {where}\nFor a link here, the operator sets SIGNOFF_PUBLIC_URL."


def title(view: RequestView) -> str:
    """It goes where text is not just text, and an MCP server may have chosen the tool's name."""
    tool = re.sub(r"[^\w-]", "_", view.opened.tool[:64], flags=re.ASCII)
    return view.subject + ("" if view.kind == "question" else f" ({tool})")


def link(public_url: str, view: RequestView) -> str:
    return f"{public_url}/#/inbox/{quote(view.opened.request, safe='')}"


def unlinked(text: str) -> str:
    """Programs make a link of whatever looks like an address, even in plain text."""
    return _LINKING.sub(r"[\g<0>]", text)


def details(view: RequestView) -> list[str]:
    """What someone must read before they decide, or else the edit that was approved."""
    if view.closed and (changed := view.edit):
        edited = as_json(view.closed.arguments, 2)
        parts = [f"Edited: {edits.in_words(changed)}", f"Arguments: {edited}"]
        parts.append(f"Before the edit: {view.headline}")
        return [isolated(inert(part), [view.arguments, view.closed.arguments]) for part in parts]
    arguments = [] if view.arguments is None else [f"Arguments: {view.arguments_as_json(2)}"]
    clauses = [f"{'⚠ ' * stands_out}{clause}" for clause, stands_out in view.origins]
    arguments += [f"Origins: {'; '.join(clauses)}."] if clauses else []
    parts = [view.headline.strip() or view.opened.tool, *arguments]
    return [isolated(inert(part), view.arguments) for part in parts]


def notes(view: RequestView) -> list[str]:
    """Where it stands. A user's message may hold anything, so it is only mentioned."""
    wrote = f"{view.opened.user or 'The user'} has written since. Read that before you approve."
    is_news = view.since and view.may_decide and not view.opened.for_user
    said = [view.progress, wrote if is_news else ""]
    return [isolated(inert(each)) for each in said if each]
