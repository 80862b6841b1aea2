"""The messages that a user sends to a run, by number. Their text is in the store."""

from contextlib import suppress

from temporalio import workflow

from signoff.payloads import Heard
from signoff.workflows.attempts import StepFailed
from signoff.workflows.scheduling import Steps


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
