"""`chat`: one session. A line goes to the run that is open, or else starts the next."""

import asyncio
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from signoff.cli.commands.runs import announce
from signoff.cli.connection import connected
from signoff.cli.keyboard import Keyboard, Pipe, Shown
from signoff.cli.sample_user import with_sample_user
from signoff.cli.shared_flags import Caller
from signoff.cli.stored import stored_tenant
from signoff.cli.terminal import complain, interactive, note, say
from signoff.cli.view import View
from signoff.client import Client
from signoff.client.run import Run
from signoff.define.files import File, attachments
from signoff.errors import SignoffError
from signoff.store.runs.runs import SessionBusy


@connected
async def chat(client: Client, caller: Caller, session: str | None, by: str | None) -> None:
    caller = await with_sample_user(client._services, caller)
    client = Client(replace(client._services, tenant=stored_tenant(caller.tenant)))
    session = f"chat-{secrets.token_hex(4)}" if session is None else session
    source = Keyboard(client, caller.user, by) if interactive() else Pipe()
    talk, way_back = _Chat(client, caller, session), _way_back(caller, session)

    latest = await client.runs(session=session, limit=1)
    say(
        f"Chatting with {caller.agent} in session {session}.",
        (" /file PATH attaches. Ctrl-D leaves.\n", "dim"),
    )
    try:
        if latest and latest[0].user == caller.user:
            await talk.join(latest[0].run)
        files: Sequence[File] = ()
        with suppress(EOFError):
            while True:
                line = await source.line(talk.shown)
                if (path := line.removeprefix("/file ")) != line:
                    files = _with_one_more(files, path.strip().strip("'\""))
                elif line:
                    await talk.deliver(line, files)
                    files = ()
    except asyncio.CancelledError:
        if await talk.leave():
            note("\nThe run goes on without you. Come back with: ", (way_back, "cyan"))
        raise
    finally:
        still_open = await talk.leave()
    say("The run goes on without you. " * still_open, "Come back with: ", (way_back, "cyan"))


class _Chat:
    def __init__(self, client: Client, caller: Caller, session: str) -> None:
        self.shown: Shown | None = None
        self._client, self._caller, self._session = client, caller, session

    async def join(self, id: str) -> None:
        run = self._client.run(id)
        self._show(run, View(), (await run.status()).positions.store_committed)

    async def deliver(self, line: str, files: Sequence[File]) -> None:
        caller, view = self._caller, View()
        while not (self.shown and await self._send(self.shown, line, files)):
            try:
                run = await self._client.start(
                    caller.agent,
                    line,
                    session=self._session,
                    files=files,
                    user=caller.user,
                    values=caller.values,
                )
            except SessionBusy as busy:  # The user has written from somewhere else.
                await self.join(busy.run)
            else:
                view.typed += [line] if interactive() else []
                return self._show(run, view)

    async def leave(self) -> bool:
        """Stop following the run. Returns whether it was still open."""
        shown, self.shown = self.shown, None
        if not (shown and shown.following.cancel()):
            return False
        await asyncio.wait([shown.following])
        return True

    def _show(self, run: Run, view: View, stored_up_to: int = 0) -> None:
        if self.shown and not interactive():
            say()
        announce(run)
        self.shown = Shown(run, view, stored_up_to)

    async def _send(self, shown: Shown, line: str, files: Sequence[File]) -> bool:
        """False if the run has ended."""
        if not shown.following.done():
            shown.view.typed += [line] if interactive() else []
            try:
                await shown.send(line, files)
                return True
            except SignoffError as error:
                if error.code != "run_ended":
                    shown.view.clear()
                    complain(error.message)
                    return True
        await shown.ended()
        return False


def _with_one_more(files: Sequence[File], path: str) -> Sequence[File]:
    try:
        files = attachments([*files, path])
        say((f"{files[-1].name} goes with your next message.", "dim"))
    except SignoffError as error:
        say((error.message, "red"))
    return files


def _way_back(caller: Caller, session: str) -> str:
    words = ["signoff", "chat", "--agent", caller.agent, "--session", session]
    words += ["--tenant", caller.tenant] if caller.tenant else []
    return shlex.join([*words, "--user", caller.user] if caller.user else words)
