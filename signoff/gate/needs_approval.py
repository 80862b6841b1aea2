"""Whether a call that has passed its guard needs an approval, or another one."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic_core import from_json

from signoff.define.agent import SubAgent
from signoff.define.context import ToolContext
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.events import RequestOpened
from signoff.gate.call_writes import CallRecord
from signoff.gate.state import Checked
from signoff.gate.user_rules import Rules
from signoff.store.requests import NewRequest
from signoff.store.tables import CallRow
from signoff.text import clean, to_json


@dataclass
class Assessment:
    record: CallRecord
    tool: Tool
    ctx: ToolContext
    arguments: Arguments
    _warning: str = ""

    async def checked(self, as_approved: bool) -> Checked:
        """`as_approved` says that the arguments still mean what an approval, if any, was for."""
        # A model that is told `unknown` may call again, and a new call has a new key.
        if earlier := self._repeats_an_unknown():
            self._warning = f"\nThe same call, {earlier.key}, may or may not have happened."
        if not (read := self.record.read_by_signers):
            needed = earlier or await self._rules(self.arguments).needs_approval()
            return Checked("needed" if needed else "not_needed")
        stands = as_approved and all([await self._is_fresh(opened) for opened in read])
        return Checked("given" if stands else "stale")

    async def request(self) -> NewRequest:
        new = await self._rules(self.arguments).request()
        stale = [opened.request for opened in self.record.read_by_signers]
        return replace(
            new, summary=new.summary + self._warning, replaces=stale[-1] if stale else None
        )

    def _repeats_an_unknown(self) -> CallRow | None:
        if self.tool.read_only or self.tool.once is not None or isinstance(self.tool, SubAgent):
            return None
        unknown = self.record.ended_unknown(self.tool.name, self.tool.former_name)
        return next(filter(self._has_same_arguments, unknown), None)

    def _has_same_arguments(self, other: CallRow) -> bool:
        """As shown, as values (680 is 680.00), or as sent (a default may differ each time)."""
        if self.arguments.shown == other.arguments:
            return True
        with suppress(InvalidArguments):
            if self.arguments.python == self.tool.parameters.validate(other.source).python:
                return True
        with suppress(ValueError):
            return bool(from_json(self.record.call.source) == from_json(other.source))
        return False

    async def _is_fresh(self, read: RequestOpened) -> bool:
        if not self.tool.policy.fresh:
            return True
        arguments = self.arguments
        if read.arguments != arguments.shown:  # Its editor read the summary of the original.
            try:
                arguments = self.tool.parameters.validate(to_json(read.arguments))
            except InvalidArguments:
                return False
        today = clean(await self._rules(arguments).summary())
        return read.summary in (today, today + self._warning)

    def _rules(self, arguments: Arguments) -> Rules:
        return Rules(self.tool, self.ctx, arguments)
