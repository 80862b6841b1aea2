"""One agent's calls in progress, and the user's messages, which can keep them over many turns."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from temporalio import workflow

from signoff.payloads import Call, CallEnd, Heard, Replied
from signoff.workflows.attempts import StepFailed
from signoff.workflows.scheduling import Steps


class OpenCalls:
    def __init__(
        self, steps: Steps, settle: Callable[[Call], Coroutine[Any, Any, CallEnd]]
    ) -> None:
        self._steps = steps
        self._settle = settle
        self._tasks: dict[str, asyncio.Task[CallEnd]] = {}

    async def results(self, reply: Replied, has_message: Callable[[], bool]) -> str | None:
        """Wait until the model should take its next turn, or return the key of a final result.

        That is when the reply's own calls have ended or, if it made none, the earlier ones. With a
        call parked, it is also when the user has written.
        """
        self._tasks = {
            call.key: self._tasks.get(call.key) or asyncio.create_task(self._settle(call))
            for call in [*reply.waiting, *reply.calls]
        }
        ended = asyncio.gather(*(self._tasks[call.key] for call in reply.calls or reply.waiting))
        written = asyncio.create_task(
            workflow.wait_condition(lambda: has_message() and self._any_parked())
        )
        either: list[asyncio.Future[Any]] = [ended, written]
        await workflow.wait(either, return_when=asyncio.FIRST_COMPLETED)
        written.cancel()
        if ended.done():
            ended.result()  # Raises if a step has failed for good.
        if not all(task.done() for task in self._tasks.values()):
            return None
        return next((key for key, task in self._tasks.items() if task.result().final), None)

    def _any_parked(self) -> bool:
        """Whether a call waits for anything but its own body: a person, a job or a sub-agent."""
        open = (key for key, task in self._tasks.items() if not task.done())
        return any(key not in self._steps.at_the_gate for key in open)


class Messages:
    """`arrived` says that the store may have a new one. `read` is the last that has its reply."""

    def __init__(self, steps: Steps) -> None:
        self.arrived = False
        self.read = 0
        self._steps = steps
        self._heard = Heard()

    @property
    def unread(self) -> bool:
        return self._heard.passed > self.read

    async def listen(self) -> None:
        while True:
            await workflow.wait_condition(lambda: self.arrived)
            self.arrived = False
            if self._heard.checked:  # Each execution makes a first check, which gets it nowhere.
                self._steps.note_progress()
            with suppress(StepFailed):
                self._heard = await self._steps.check_messages()

    async def answered(self, number: int) -> None:
        """Wait until this message has been refused, or has had its reply."""
        self.arrived |= self._heard.checked < number  # Its sender may have died before signalling.
        await workflow.wait_condition(lambda: self._heard.checked >= number and not self.unread)
