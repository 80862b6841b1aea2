"""Following a run to its end: its events, its prompts, and a word when no worker takes it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from signoff import settings
from signoff.cli.terminal import emit
from signoff.cli.view import View
from signoff.client.run import Run
from signoff.client.status import untaken
from signoff.errors import SignoffError
from signoff.events import Event, RequestOpened
from signoff.store.record import holders

T = TypeVar("T")
Prompt = Callable[[RequestOpened], Awaitable[object]]

_CHECK_SECONDS = 1


class JsonView(View):
    def show(self, event: Event) -> None:
        emit(event.model_dump(mode="json"))

    def show_status(self) -> None:
        pass


async def follow(
    run: Run,
    view: View,
    *,
    after: int = 0,
    prompt: Prompt | None = None,
    check: Callable[[], Awaitable[None]] | None = None,
    see: Callable[[Event], None] = lambda event: None,
) -> bool:
    """Whether the run completed.

    Args:
        prompt: Called for each open request in turn, and cancelled if that one closes first.
        check: Runs alongside, and ends it all by raising. By default it looks out for a worker.
        see: Told of each event, after the view.
    """
    prompts = _Prompts(run, view, prompt)

    async def read() -> None:
        async for event in _events(run, after):
            view.show(event)
            prompts.see(event)
            see(event)

    try:
        view.show_status()
        checking = check() if check else _look_out_for_a_worker(run, view)
        await first_of(read(), prompts.serve(), checking)
    finally:
        view.clear()
    return (await run.status()).status == "completed"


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


class _Prompts:
    def __init__(self, run: Run, view: View, prompt: Prompt | None) -> None:
        self._run = run
        self._view = view
        self._prompt = prompt
        self._waiting = asyncio.Queue[RequestOpened]()
        self._open: set[str] = set()
        self._asking: dict[str, asyncio.Future[object]] = {}

    def see(self, event: Event) -> None:
        if event.type == "request_opened":
            self._open.add(event.request)
            self._waiting.put_nowait(event)
        elif event.type == "request_closed":
            self._open.discard(event.request)
            if asking := self._asking.get(event.request):
                asking.cancel()

    async def serve(self) -> None:
        while True:
            request = await self._waiting.get()
            if self._prompt and await self._is_open(request):
                if request.near_name:  # Its event doesn't say who holds the other names.
                    request = await self._run._store.read(holders.shown_in, request, None)
                with self._view.prompting(request):
                    await self._ask(self._prompt, request)
                self._view.show_status()

    async def _is_open(self, request: RequestOpened) -> bool:
        # In a replay, the event that closed it may be still to come.
        stored = {each.request for each in (await self._run.status()).requests}
        return request.request in stored & self._open

    async def _ask(self, prompt: Prompt, request: RequestOpened) -> None:
        asking = asyncio.ensure_future(prompt(request))
        self._asking = {request.request: asking}
        try:
            await asking
        except asyncio.CancelledError:
            if (this := asyncio.current_task()) and this.cancelling():
                raise


async def _events(run: Run, after: int) -> AsyncIterator[Event]:
    """A run that was started straight in Temporal has no events until a worker takes it."""
    while True:
        try:
            async with aclosing(run.events(after)) as events:
                async for event in events:
                    yield event
            return
        except SignoffError as error:
            if error.code != "no_worker":
                raise
        await asyncio.sleep(_CHECK_SECONDS)


async def _look_out_for_a_worker(run: Run, view: View) -> None:
    warned = False
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        with suppress(SignoffError):  # The reader of events deals with outages.
            missing = await needs_worker(run)
            if missing and not warned:
                view.warn(await _advice(run))
            warned = missing


async def _advice(run: Run) -> str:
    with suppress(SignoffError):  # It has no status until a worker has stored it.
        if stalled := (await run.status()).stalled:
            return stalled
    return untaken(settings.task_queue())


async def needs_worker(run: Run) -> bool:
    try:
        return (await run.status()).needs_worker
    except SignoffError as error:
        if error.code != "no_worker":
            raise
        return True
