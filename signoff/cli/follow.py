"""Following a run to its end: its events, its prompts, and a word when no worker takes it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import TypeVar

from signoff import settings
from signoff.cli.controls import paused
from signoff.cli.flags import DESK
from signoff.cli.panels import show_evidence
from signoff.cli.terminal import note, say
from signoff.cli.view import View
from signoff.client import operator
from signoff.client.run import Run
from signoff.client.status import untaken
from signoff.define.files import File
from signoff.errors import SignoffError
from signoff.events import Event, RequestOpened

T = TypeVar("T")
Prompt = Callable[[RequestOpened], Awaitable[str | None]]
"""Has a person decide. In a chat they may write a message instead, which it returns."""

_CHECK_SECONDS = 1


class Follower:
    """Prints a run's events in the background, and keeps track of what the run waits for.

    Args:
        check: Runs alongside, and ends it all by raising. By default it looks out for a worker.
        stored_up_to: The last event of the past, which says nothing of what waits now.
    """

    def __init__(
        self,
        run: Run,
        view: View,
        *,
        after: int = 0,
        check: Callable[[], Awaitable[None]] | None = None,
        stored_up_to: int = 0,
    ) -> None:
        self.run, self.view = run, view
        self._requests: dict[str, RequestOpened] = {}  # Open, and not decided or left waiting here.
        self._parked: set[str] = set()
        self._busy = True  # The agent has yet to reply, or is replying.
        self._messages = 0
        self._seq, self._stored_up_to = after, stored_up_to
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._follow(check or self._look_out_for_a_worker))
        self._task.add_done_callback(lambda _: self._changed.set())

    @property
    def is_open(self) -> bool:
        return not self._task.done()

    def waits(self) -> bool:
        """Whether the agent has had its say, and a call waits for a person, a job or a pause."""
        return bool(self._parked) and not self._busy and self._seq >= self._stored_up_to

    def next_request(self) -> RequestOpened | None:
        return next(iter(self._requests.values()), None)

    async def to_the_end(self, prompt: Prompt | None) -> bool:
        """Prompt for each open request in turn. Returns whether the run completed."""
        try:
            while prompt and self.is_open:
                await self.until(self.next_request)
                await self.ask(prompt, self.next_request)
            await self.ended()
        finally:
            await self.stop()
        return (await self.run.status()).status == "completed"

    async def ask(self, prompt: Prompt, due: Callable[[], RequestOpened | None]) -> str | None:
        """Prompt for the request that is `due`, for as long as it is."""
        if not (self.is_open and (request := due())):
            return None

        async def settle(shown: RequestOpened) -> str | None:
            if (written := await prompt(shown)) is None:
                self._requests.pop(shown.request, None)
            return written

        async def expire() -> None:
            await operator.expiry(self.run, request)
            expired.append(self._requests.pop(request.request, None))

        expired: list[RequestOpened | None] = []
        written = None
        if not (shown := await operator.if_still_open(self.run, request)):
            self._requests.pop(request.request, None)  # In a replay, its end is still to come.
        elif due() is request:
            with self.view.prompting(shown):
                for evidence in (await operator.evidence_on(self.run, shown)).values():
                    show_evidence(evidence)
                moved_on = self.until(lambda: due() is not request)
                written = await first_of(settle(shown), moved_on, expire())
            if any(expired):
                self.view.warn(f"Request {request.request} has expired.")
            if self.is_open:
                self.view.show_status()
        return written

    async def send(self, text: str, files: Sequence[File]) -> None:
        before = self._messages
        await self.run.send(text, files=files)
        self._busy |= self._messages == before  # Its event has yet to get here.

    async def until(self, condition: Callable[[], object]) -> None:
        """Or until the run has ended."""
        while self.is_open and not condition():
            self._changed.clear()
            await self._changed.wait()

    async def ended(self) -> None:
        """Not `await` of the task: Ctrl-C would cancel it, and the run would seem to have ended."""
        await asyncio.wait([self._task])
        self._task.result()

    async def stop(self) -> bool:
        """Stop following. Returns whether the run was still open."""
        was_open = self._task.cancel()
        await asyncio.wait([self._task])
        self.view.clear()
        return was_open

    async def _follow(self, check: Callable[[], Awaitable[None]]) -> None:
        try:
            self.view.show_status()
            await first_of(self._read(), check())
        finally:
            self.view.clear()

    async def _read(self) -> None:
        """A run that was started straight in Temporal has no events until a worker takes it."""
        while True:
            try:
                async with aclosing(self.run.events(self._seq)) as events:
                    async for event in events:
                        self.view.show(event)
                        self._see(event)
                return
            except SignoffError as error:
                if error.code != "no_worker":
                    raise
            await asyncio.sleep(_CHECK_SECONDS)

    def _see(self, event: Event) -> None:
        self._seq = event.seq
        match event.type:
            case "user_message":
                self._busy, self._messages = True, self._messages + 1
            case "text_delta" if not event.parent:
                self._busy = True
            case "message" if not event.parent:
                self._busy = bool(event.tool_calls) or not event.interim
            case "request_opened":
                self._requests[event.request], self._busy = event, False
                self._parked.add(event.request)
            case "tool_pending" | "tool_paused":
                self._busy = False
                self._parked.add(event.key)
            case "request_closed":
                self._requests.pop(event.request, None)
                self._parked.discard(event.request)
            case "tool_started" | "tool_finished":
                self._parked.discard(event.key)
        self._changed.set()

    async def _look_out_for_a_worker(self) -> None:
        warned = None
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(SignoffError):  # The reader of events deals with outages.
                if (advice := await why_stalled(self.run)) and advice != warned:
                    self.view.warn(advice)
                warned = advice


async def why_stalled(run: Run) -> str | None:
    try:
        status = await run.status()
    except SignoffError as error:
        if error.code != "no_worker":
            raise
        return untaken(settings.task_queue())  # It has no status until a worker has stored it.
    if status.paused and not status.stalled:
        return "\n".join(paused(await operator.pauses_of(run, status.tenant)))
    is_for_desk = status.agent == DESK and "MODULE:AGENT" in (status.stalled or "")
    hint = "\nThe bundled desk needs only: signoff worker" if is_for_desk else ""
    return status.stalled and status.stalled + hint


def announce(run: Run, *, on_stderr: bool = False) -> None:
    (note if on_stderr else say)((f"run {run.id}  {run.url or ''}".rstrip(), "dim"))


async def first_of(*jobs: Awaitable[T]) -> T:
    """The result of the job that ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        results = [task.result() for task in tasks if task in done]  # Any failure is raised.
        return results[0]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
