"""Asking the person at the terminal. A prompt that is cancelled gives the terminal back."""

import asyncio
import re
import signal
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.history import History
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from signoff.cli.controls import given, paused
from signoff.cli.flags import bounds, decider, json_object
from signoff.cli.panels import show_pauses, show_written
from signoff.cli.terminal import QUEUED, complain, literal, say
from signoff.client import Client, dates, operator
from signoff.client.signals import Decided
from signoff.core import standing
from signoff.core.request_view import RequestView
from signoff.errors import RequestRefused, SignoffError
from signoff.events import RequestOpened
from signoff.text import inert

Decision = dict[str, Any]
"""As `Client.decide` takes it, but for the request."""

_CHOICES = {
    "approval": ("approve", "edit", "deny", "leave it waiting"),
    "outcome": ("approve (run it again)", "deny (leave it unknown)", "supply the result", "leave"),
}
_REMEMBER = "remember (approve, and don't ask again for…)"
_SYNONYMS = {"y": "a", "yes": "a", "n": "d", "no": "d"}


class _Interrupted(Exception):
    pass


async def read_line(prompt: str, default: str = "", history: History | None = None) -> str:
    """Raises `EOFError` on Ctrl-D."""
    output = create_output()
    if isinstance(output, Vt100_Output):
        output.enable_cpr = False  # A late cursor report would land in the shell's input.
    session = PromptSession[str](output=output, history=history, interrupt_exception=_Interrupted)
    try:
        line = await session.prompt_async(
            [("bold", inert(prompt))], default=inert(default), handle_sigint=False
        )
    except _Interrupted:
        # At a prompt Ctrl-C is a plain key. Make it the signal that it is everywhere else.
        signal.raise_signal(signal.SIGINT)
        raise asyncio.CancelledError from None
    return line.strip()


async def settle(
    client: Client, by: str | None, request: RequestOpened, chatting: bool = False
) -> str | None:
    """Ask until a decision counts or the request is left waiting. Returns a chat's message."""
    name = request.user if request.for_user and request.user else decider(by)
    show_pauses(paused(await operator.pauses_over_one(client, request.request)))
    seen = await _catch_up(client, request, name)
    while decision := await choose(request, name, chatting):
        if isinstance(decision, str):
            return decision
        decision["messages_seen"] = seen
        try:
            if (sent := await send(client, request, decision, name)).status == "queued":
                say((QUEUED + sent.behind, "yellow"))
            return None
        except RequestRefused as refusal:
            if refusal.code == "user_wrote":
                seen = await _catch_up(client, request, name)
                say(("Nothing was approved yet. Choose again.", "yellow"))
                continue
            complain(refusal.message)
            if refusal.code in ("request_closed", "already_signed"):
                return None
            if refusal.code == "not_allowed":
                say(("To decide as someone else, add --by NAME to the command.", "dim"))
                break
        finally:
            if "until" in decision:
                await _tell_of_standing(client, request, name)
    write = "Type to write to the agent. " if chatting else ""
    say((f"Left waiting. {write}Ctrl-C stops watching, and the run stays as it is.", "dim"))
    return None


async def _catch_up(client: Client, request: RequestOpened, name: str) -> int:
    """Show what the user has written since. Returns how many messages that is."""
    view = (await operator.written_since(client, [request.request])).get(request.request)
    if view and name != request.user:
        show_written(request, view.since)
    return len(view.since) if view else 0


async def _tell_of_standing(client: Client, request: RequestOpened, name: str) -> None:
    """The request's end cancels the prompt, before this or during it. It is said all the same."""
    found = asyncio.create_task(operator.standing_given(client, request.request, name))
    try:
        await asyncio.shield(found)
    finally:
        for made in await found:
            say(("✓ ", "green"), given(made))


async def send(client: Client, request: RequestOpened, decision: Decision, by: str) -> Decided:
    [verdict] = await client.decide([{"request": request.request, **decision}], by=by)
    if verdict.error:
        raise verdict.error
    return verdict


async def choose(
    request: RequestOpened, name: str, chatting: bool = False
) -> Decision | str | None:
    """A decision, or in a chat a message for the agent. None leaves the request waiting."""
    with suppress(EOFError):
        if request.kind != "question":
            return await _pick(request, name, chatting)
        say(("Type the answer. An empty line leaves it waiting.", "yellow"))
        if text := await read_line(f"{name}> "):
            return {"decision": "answer", "text": text}
    return None


async def _pick(request: RequestOpened, name: str, chatting: bool) -> Decision | str | None:
    """There is no default: a stray Enter must decide nothing."""
    choices = [each for each in _CHOICES[request.kind] if each != "edit" or not request.undo_by]
    choices += [_REMEMBER] if RequestView(request).may_stand else []
    words = {word: choice[0] for choice in choices for word in (choice[0], choice.split()[0])}
    words |= _SYNONYMS
    offer = "  ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        say((offer, "yellow"), ("  or write to the agent" if chatting else "", "dim"))
        line = await read_line(f"{name}> ")
        is_a_slip = len(line.encode()) < 2 or get_close_matches(line.lower(), words, cutoff=0.8)
        match words.get(line.lower()):
            case "a":
                return {"decision": "approve"}
            case "e" if (edited := await _edit(request)) is not None:
                return {"decision": "approve", "arguments": edited}
            case "r" if terms := await _terms(request):
                return {"decision": "approve", **terms}
            case "d":
                comment = await read_line("comment (optional)> ")
                return {"decision": "deny", "comment": comment or None}
            case "s" if text := await read_line("result> "):
                return {"decision": "answer", "text": text}
            case "l":
                return None
            case None if chatting and not is_a_slip:
                return line


async def _terms(request: RequestOpened) -> dict[str, Any] | None:
    """Those of a standing approval. None goes back."""
    say(("Give a span such as 2h or 7d, or a date. An empty line goes back.", "dim"))
    while when := await read_line("don't ask again for> "):
        try:
            until, words = dates.deadline(when, standing.LONGEST), list[str]()
            if request.arguments:
                how = "Name any that may differ, as ARG for anything or ARG=N for 0 to N"
                say((f"Later calls must have the same arguments. {how}.", "dim"))
                words = re.split(r",?\s+", re.sub(r"\s*=\s*", "=", await read_line("may differ> ")))
            free = [word for word in words if word and "=" not in word]
            return {"until": until, "any": free, "up_to": bounds(w for w in words if "=" in w)}
        except SignoffError as error:
            complain(error.message)
    return None


async def _edit(request: RequestOpened) -> dict[str, Any] | None:
    say(("Edit the arguments. Enter approves them; an empty line goes back.", "dim"))
    text = literal(request.arguments)
    while text := await read_line("arguments> ", default=text):
        try:
            return json_object(text)
        except SignoffError as error:
            complain(error.message)
    return None
