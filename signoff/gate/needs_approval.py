"""Whether a call that has passed its guard needs an approval, or another one."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic_core import from_json

from signoff.core.policy import Policy
from signoff.core.state import Checked, DeniedBefore
from signoff.define.agent import SubAgent
from signoff.define.context import ToolContext
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.events import RequestOpened
from signoff.gate.call_writes import CallRecord
from signoff.gate.user_rules import Rules, validating
from signoff.store.calls.earlier import Denial, Earlier
from signoff.store.calls.requests import NewRequest
from signoff.store.db.tables import CallRow
from signoff.text import clean, to_json


@dataclass
class Assessment:
    record: CallRecord
    tool: Tool
    ctx: ToolContext
    arguments: Arguments
    _earlier: Earlier = field(default_factory=Earlier)
    _cautions: list[str] = field(default_factory=list)

    async def checked(self, as_approved: bool) -> Checked | DeniedBefore:
        """`as_approved` says that the arguments still mean what an approval, if any, was for."""
        if not self.tool.read_only or self.tool.policy.when:
            self._earlier = await self.record.earlier()
        denials = [each for each in self._earlier.denials if self._is_same_tool(each.call)]
        # A model that is told `unknown` may call again, and a new call has a new key.
        if unknown := await self._repeated_unknown():
            self._cautions.append(f"The same call, {unknown.key}, may or may not have happened.")
        if denials:  # Or 680 would come back as twice 340.
            self._cautions.append(f"Another call of this tool, {denials[-1].call.key}, was denied.")
        if self._earlier.rivals:
            self._cautions.append(
                "Its name is nearly that of another action, so it may be a duplicate."
            )

        if read := self.record.read_by_signers:
            seen = set(self._earlier.rivals) <= set(self.record.rivals_shown)
            stands = as_approved and seen and all([await self._is_fresh(each) for each in read])
            return Checked("given" if stands else "stale")
        for denial in denials:
            if await self._repeats(denial):
                return DeniedBefore(denial.closed)
        needed = self._cautions or await self._rules(self.arguments).needs_approval()
        return Checked("needed" if needed else "not_needed")

    async def request(self) -> NewRequest:
        rules = self._rules(self.arguments)
        new = replace(await rules.request(), cautions=self._cautions, rivals=self._earlier.rivals)
        only_near = new.rivals and len(new.cautions) == 1
        if only_near and new.policy.for_user and not await rules.needs_approval():
            new = replace(new, policy=Policy(), reread=False)  # The user has nothing to confirm.
        if stale := self.record.read_by_signers:
            new = replace(new, replaces=stale[-1].request, edited_by=stale[-1].edited_by)
        if new.edited_by:
            return replace(new, cautions=[*new.cautions, f"Edited by {new.edited_by}."])
        return new

    def _is_same_tool(self, other: CallRow) -> bool:
        return other.tool in (self.tool.name, self.tool.former_name)

    async def _repeated_unknown(self) -> CallRow | None:
        if self.tool.read_only or self.tool.once is not None or isinstance(self.tool, SubAgent):
            return None
        for other in filter(self._is_same_tool, self._earlier.unknown):
            if self.arguments.shown == other.arguments or await self._means(other.source):
                return other
        return None

    async def _repeats(self, denial: Denial) -> bool:
        versions = [denial.call.source, *(to_json(row.opened.arguments) for row in denial.requests)]
        return any([await self._means(text) for text in versions])

    async def _means(self, text: str) -> bool:
        """The same as values (680 is 680.00), or as sent (a default may differ each time)."""
        if (other := await self._validated(text)) and other.python == self.arguments.python:
            return True
        with suppress(ValueError):
            return from_json(text) in (from_json(self.record.call.source), self.arguments.shown)
        return False

    async def _is_fresh(self, read: RequestOpened) -> bool:
        if not self.tool.policy.fresh:
            return True
        arguments: Arguments | None = self.arguments
        if read.arguments != self.arguments.shown:  # Its editor read the summary of the original.
            arguments = await self._validated(to_json(read.arguments))
        if arguments is None:
            return False
        today = clean(await self._rules(arguments).summary())
        return read.summary == "\n".join([today, *read.cautions])

    async def _validated(self, text: str) -> Arguments | None:
        with suppress(InvalidArguments):
            async with validating(self.tool, text):
                return self.tool.parameters.validate(text)
        return None

    def _rules(self, arguments: Arguments) -> Rules:
        return Rules(self.tool, self.ctx, arguments)
