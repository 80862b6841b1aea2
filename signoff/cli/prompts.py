"""Asking the person at the terminal. A prompt that is cancelled gives the terminal back."""

import asyncio
import signal
from difflib import get_close_matches

from prompt_toolkit import PromptSession
from prompt_toolkit.history import History
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from signoff.cli import shared_flags
from signoff.cli.commands.decide import QUEUED, Answer, Approve, Decision, Deny
from signoff.cli.terminal import complain, literal, say
from signoff.client import Client
from signoff.client.signals import behind, queued_ahead
from signoff.errors import RequestRefused, SignoffError
from signoff.events import RequestOpened
from signoff.text import inert

_CHOICES = {
    "approval": ("approve", "edit", "deny", "leave it waiting"),
    "outcome": ("approve (run it again)", "deny (leave it unknown)", "supply the result", "leave"),
}
_SYNONYMS = {"y": "a", "yes": "a", "n": "d", "no": "d"}


class _Interrupted(Exception):
    pass


class _Wrote(Exception):
    """What was typed is no choice, but a message for the agent."""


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


async def settle_or_write(client: Client, by: str | None, request: RequestOpened) -> str | None:
    """For a chat. Returns the message, if the person wrote one in place of deciding."""
    try:
        await settle(client, by, request, chatting=True)
    except _Wrote as message:
        return str(message)
    return None


async def settle(
    client: Client, by: str | None, request: RequestOpened, chatting: bool = False
) -> None:
    """Ask until a decision counts, or the person leaves the request waiting."""
    name = request.user if request.for_user and request.user else shared_flags.decider(by)
    while decision := await choose(request, name, chatting):
        try:
            if await decision.send(client, request.request, name) == "queued":
                ahead = await queued_ahead(client._store, "queued", request.request, name)
                say((QUEUED + behind(ahead), "yellow"))
            return
        except RequestRefused as refusal:
            complain(refusal.message)
            if refusal.code in ("request_closed", "already_signed"):
                return
            if refusal.code == "not_allowed":
                say(("To decide as someone else, add --by NAME to the command.", "dim"))
                break
    write = "Type to write to the agent. " if chatting else ""
    say((f"Left waiting. {write}Ctrl-C stops watching, and the run stays as it is.", "dim"))


async def choose(request: RequestOpened, name: str, chatting: bool = False) -> Decision | None:
    """None leaves the request waiting."""
    try:
        if request.kind == "question":
            say(("Type the answer. An empty line leaves it waiting.", "yellow"))
            text = await read_line(f"{name}> ")
            return Answer(text) if text else None
        match await _pick(request, name, chatting):
            case "a":
                return Approve()
            case "e":
                return await _edit(request) or await choose(request, name, chatting)
            case "d":
                return Deny(await read_line("comment (optional)> ") or None)
            case "s":
                text = await read_line("result> ")
                return Answer(text) if text else await choose(request, name, chatting)
    except EOFError:
        pass
    return None


async def _pick(request: RequestOpened, name: str, chatting: bool) -> str:
    """The first letter of a choice. There is no default: a stray Enter must decide nothing."""
    choices = [each for each in _CHOICES[request.kind] if each != "edit" or not request.undo_by]
    words = {word: choice[0] for choice in choices for word in (choice[0], choice.split()[0])}
    words |= _SYNONYMS
    while True:
        offer = "  ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
        say((offer, "yellow"), ("  or write to the agent" if chatting else "", "dim"))
        line = await read_line(f"{name}> ")
        if letter := words.get(line.lower()):
            return letter
        is_a_slip = len(line.encode()) < 2 or get_close_matches(line.lower(), words, cutoff=0.8)
        if chatting and not is_a_slip:
            raise _Wrote(line)


async def _edit(request: RequestOpened) -> Approve | None:
    say(("Edit the arguments. Enter approves them; an empty line goes back.", "dim"))
    text = literal(request.arguments)
    while text := await read_line("arguments> ", default=text):
        try:
            return Approve(arguments=shared_flags.json_object(text))
        except SignoffError as error:
            complain(error.message)
    return None
