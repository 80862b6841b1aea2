"""`chat`: one session. A line goes to the run that is open, or else starts the next."""

from __future__ import annotations

import shlex
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from signoff.cli import flags
from signoff.cli.flags import AgentName, By, Session, Tenant, User, Values
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import QUEUED, complain, interactive, note, say
from signoff.errors import RequestRefused, SignoffError
from signoff.text import parse_values

with lazy_imports():
    import asyncio
    import secrets
    from concurrent import futures

    from prompt_toolkit.history import InMemoryHistory
    from prompt_toolkit.input import create_input

    from signoff.cli import prompts
    from signoff.cli.follow import Follower, announce, first_of
    from signoff.cli.view import View
    from signoff.client import Client, connect, operator
    from signoff.client.run import Run
    from signoff.define.files import File, attachments
    from signoff.events import RequestOpened

_READ_AHEAD = 1000


async def chat(
    agent: AgentName = flags.DESK,
    session: Session = None,
    user: User = None,
    tenant: Tenant = None,
    value: Values = None,
    by: By = None,
) -> None:
    """Talk to an agent, deciding its requests in line."""
    values = parse_values(value or ())
    session = f"chat-{secrets.token_hex(4)}" if session is None else session
    async with connect() as client:
        client = operator.within(client, tenant)
        user = await flags.acting_user(client, agent, user)
        start = partial(client.start, agent, session=session, user=user, values=values)
        talk = _Chat(client, start, by)
        source = _Keyboard(talk, user) if interactive() else _Pipe()
        given = {"--agent": agent, "--session": session, "--tenant": tenant, "--user": user}
        words = [word for flag, text in given.items() if text for word in (flag, text)]
        way_back = (shlex.join(["signoff", "chat", *words]), "cyan")

        latest = await client.runs(session=session, limit=1)
        hint = " /file PATH attaches. Ctrl-D leaves.\n"
        say(f"Chatting with {agent} in session {session}.", (hint, "dim"))
        try:
            if latest and latest[0].user == user:
                await talk.join(latest[0].run)
            with suppress(EOFError):
                while True:
                    await talk.take(await source.line(talk.shown))
        except asyncio.CancelledError:
            if await talk.leave():
                note("\nThe run goes on without you. Come back with: ", way_back)
            raise
        finally:
            still_open = await talk.leave()
            if talk.files:
                note((f"Not sent: {', '.join(file.name for file in talk.files)}", "yellow"))
    say("The run goes on without you. " * still_open, "Come back with: ", way_back)


class _Chat:
    def __init__(
        self, client: Client, start: Callable[..., Awaitable[Run]], by: str | None
    ) -> None:
        self.shown: Follower | None = None
        self.files: Sequence[File] = ()
        self._client, self._start, self._by = client, start, by

    async def join(self, id: str) -> None:
        run = self._client.run(id)
        self._show(run, (await run.status()).positions.store_committed)

    async def take(self, line: str) -> None:
        match _command(line):
            case "/file", path:
                self._attach(path)
            case "/answer", text:
                asked = (await self.shown.run.status()).requests if self.shown else []
                if question := next((each for each in asked if each.kind == "question"), None):
                    await self._answer(question, text)
                else:
                    say(("No question waits for an answer, so that was not sent.", "red"))
            case command, text if text or (command and self.files):
                await self._deliver(text)
                self.files = ()

    async def settle(self, request: RequestOpened) -> str | None:
        """Prompt for a decision. Returns a line that is for the agent instead."""
        if request.kind != "question":
            return await prompts.settle(self._client, self._by, request, chatting=True)
        other = "/file PATH attaches to it, and /message TEXT is about something else."
        say(("Type the answer. An empty line leaves it waiting. ", "yellow"), (other, "dim"))
        with suppress(EOFError):
            while (line := await prompts.read_line(f"{self._answerer(request)}> ")) or self.files:
                match _command(line):
                    case "/file", path:
                        self._attach(path)
                    case "/message", _:
                        return line
                    case _, text if await self._answer(request, text):
                        return None
        say(("Left waiting. Type to write to the agent, or /answer TEXT to answer.", "dim"))
        return None

    def _attach(self, path: str) -> None:
        try:
            self.files = attachments([*self.files, path.strip("'\"")])
            say((f"{self.files[-1].name} goes with what you send next.", "dim"))
        except SignoffError as error:
            say((error.message, "red"))

    def _answerer(self, question: RequestOpened) -> str:
        return question.user or flags.decider(self._by)

    async def _answer(self, question: RequestOpened, text: str) -> bool:
        # Taken first, since the request's end cancels its prompt.
        files, self.files = self.files, ()
        by = self._answerer(question)
        try:
            if await self._client.answer(question.request, text, by=by, files=files) == "queued":
                say((QUEUED, "yellow"))
        except RequestRefused as refusal:
            complain(refusal.message + (" Its files were not sent." if files else ""))
            return False
        return True

    async def leave(self) -> bool:
        """Stop following the run. Returns whether it was still open."""
        shown, self.shown = self.shown, None
        return shown is not None and await shown.stop()

    def _show(self, run: Run, stored_up_to: int = 0) -> View:
        if self.shown and not interactive():
            say()
        announce(run)
        self.shown = Follower(run, View(), stored_up_to=stored_up_to)
        return self.shown.view

    async def _deliver(self, line: str) -> None:
        while not (self.shown and await self._send(self.shown, line)):
            try:
                return self._show(await self._start(line, files=self.files)).typed(line)
            except operator.SessionBusy as busy:  # The user has written from somewhere else.
                await self.join(busy.run)

    async def _send(self, shown: Follower, line: str) -> bool:
        """False if the run has ended."""
        if shown.is_open:
            shown.view.typed(line)
            try:
                await shown.send(line, self.files)
                return True
            except SignoffError as error:
                if error.code != "run_ended":
                    shown.view.clear()
                    complain(error.message)
                    return True
        await shown.ended()
        return False


def _command(line: str) -> tuple[str, str]:
    word, _, rest = line.partition(" ")
    return (word, rest.strip()) if word in ("/file", "/answer", "/message") else ("", line)


class _Pipe:
    """A line that comes while the agent works is sent at once. One that was there before, as in a
    script, waits until the agent has dealt with the line before it."""

    def __init__(self) -> None:
        self._lines = asyncio.Queue[bytes](_READ_AHEAD)
        # Not `to_thread`, for which the program would wait at its exit.
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    async def line(self, shown: Follower | None) -> str:
        if shown and not self._lines.empty():
            await shown.until(shown.waits)
        if line := await self._lines.get():
            return line.decode("utf-8-sig", "replace").strip()
        if shown:
            await shown.ended()
        raise EOFError

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        def put(line: bytes) -> None:
            asyncio.run_coroutine_threadsafe(self._lines.put(line), loop).result()

        # Not `sys.stdin`: Python aborts at its exit if a thread is still reading that.
        with suppress(RuntimeError, futures.CancelledError):  # The chat has ended.
            with suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    put(line)
            put(b"")


class _Keyboard:
    """While a run is open, the prompt appears at the first key, and holds the run's output back."""

    def __init__(self, talk: _Chat, user: str | None) -> None:
        self._settle = talk.settle
        self._read = partial(prompts.read_line, f"{user or 'you'}> ", history=InMemoryHistory())

    async def line(self, shown: Follower | None) -> str:
        def due() -> RequestOpened | None:
            return shown.next_request() if shown and shown.waits() else None

        while shown and shown.is_open:
            if line := await (shown.ask(self._settle, due) if due() else self._typed(shown, due)):
                return line
        if shown:
            await shown.ended()
            say()
        return await self._read()

    async def _typed(self, shown: Follower, due: Callable[[], object]) -> str | None:
        keys, pressed = create_input(), asyncio.Event()
        with keys.raw_mode():
            with keys.attach(pressed.set):  # The key stays unread, for the prompt.
                await first_of(pressed.wait(), shown.until(due))
            if not pressed.is_set():
                return None
            with shown.view.prompting():
                return await self._read()
