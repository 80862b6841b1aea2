"""Gathering what `clearance` needs to know of a call, and wording the request if it says to ask."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from signoff.core import cautions, edits, results, standing, state
from signoff.core.clearance import Ask, AskOutcome, CallFacts
from signoff.core.origins import Trace
from signoff.core.policy import Policy
from signoff.core.request_view import outcome_advice, outcome_opening
from signoff.core.rules.kinds import Kind
from signoff.core.state import Declaration
from signoff.define.agent import SubAgent
from signoff.define.approval import needs_of
from signoff.define.callables import aside_if_large
from signoff.define.context import ToolContext
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.errors import Blocked
from signoff.events import Caution, Change
from signoff.gate.call_writes import CallRecord
from signoff.gate.reversal import reversal
from signoff.gate.tool_code import CodeFailed, ToolCode, followed_up, rebind, validated
from signoff.step.host import Scope
from signoff.store import Store
from signoff.store.calls import joins, undos
from signoff.store.calls.earlier import Denial, Earlier
from signoff.store.calls.requests import NewRequest
from signoff.store.db.tables import CallRow, StandingRow
from signoff.store.record import sources
from signoff.store.runs import mcp_calls
from signoff.text import clean, to_json


async def find_tool(store: Store, tools: Mapping[str, Tool], call: CallRow) -> Tool | None:
    """One of the agent's `tools`, or for a reversal the one that is made from the original's."""
    if not call.undoes:
        return tools.get(call.tool)
    original = await store.read(undos.original, call)
    if original and (forward := tools.get(original.call.tool)):
        return reversal(forward, original)
    return None


def declaration(tool: Tool) -> Declaration:
    effect: state.Effect = "idempotent" if tool.idempotent else "write"
    effect = "agent" if isinstance(tool, SubAgent) else "read" if tool.read_only else effect
    arguments = Kind(tool.parameters.schema, aliases=tool.parameters.aliases)
    reconciles = tool.reconcile is not None
    return Declaration(
        effect,
        tool.retries,
        tool.return_directly,
        reconciles,
        tool.name,
        arguments,
        tool.former_name,
    )


async def trace(
    store: Store, call: CallRow, tool: Tool, arguments: Mapping[str, Any], editor: str | None = None
) -> Trace:
    conversation = await store.read(sources.Conversation, call.key)
    return await sources.aside(conversation.trace, arguments, declaration(tool).arguments, editor)


class Inquiry:
    """Into one call of a tool that exists."""

    arguments: Arguments  # Set by `facts` or `means_what_it_did`.
    _own: ToolCode  # Set by `facts`.
    _trace: Trace | None = None

    def __init__(self, record: CallRecord, tool: Tool, scope: Scope) -> None:
        self._record, self.tool, self._approval = record, tool, record.stored.approval
        closed = self._approval.closed if self._approval else None
        self.ctx = ToolContext(
            **scope.context,
            key=record.call.key,
            approved_by=closed.by if closed else None,
            signers=tuple(closed.signers or [closed.by or ""]) if closed else (),  # 0.1.0 had `by`.
            undoes=record.call.undoes,
        )
        # What its signers read: the approved request, and the one that an editor signed by editing.
        before = record.stored.of_kind("approval")[-2:-1]
        edited = [row.opened for row in before if row.closed and row.closed.replaced_by]
        self._read = [*edited, self._approval.opened] if self._approval else []
        self._stale: list[Caution] = []

    async def facts(self, declared: Declaration) -> CallFacts:
        """Raises `InvalidArguments`, `Blocked` or `CodeFailed` if a rule of the tool's refuses."""
        record, tool, approval = self._record, self.tool, self._approval
        if approval and (closed := approval.closed):
            signed = approval.opened.arguments if closed.arguments is None else closed.arguments
            self.arguments, same = await rebind(tool, record.call.source, signed)
            if not same:
                changes = await aside_if_large(signed, edits.changes, signed, self.arguments.shown)
                self._stale = [Caution(code="new_arguments", changes=changes)]
        else:
            self.arguments = await validated(tool, record.call.source)
        if not record.call.effect:  # For the list of calls, should this one never start.
            record.call.arguments = self.arguments.shown
        self._own = code = self._code(self.arguments)
        await code.guard()
        named = declared.writes and tool.once is not None
        if named and (held := await record.claim(await code.name())):
            refusal = results.duplicate(held.name, held.holder, held.state)
            return CallFacts(declared, refusal=refusal)

        may_join = record.run.mcp_queue and declared.writes and not named
        twins = await record.store.read(joins.twins, record.run) if may_join else []
        approved, started = approval.opened if approval else None, record.call.effect is not None
        was_waived = started and "wants" in (record.call.cleared or {})
        settled = approved.own_approvers if approved else was_waived
        wants = not settled and await code.needs_approval()
        edited = any(
            row.closed and row.closed.arguments is not None for row in record.stored.requests
        )
        if approval and approval.reread and approval.opened.signed_ahead:  # Could they still sign?
            approved = (await code.policy()).with_rules(approval.opened.rules).on(approval.opened)
        self._stale = self._stale or await self._new_summary()
        return CallFacts(
            declared,
            started=started,
            misfit=bool(self.arguments.misfit),
            wants_approval=wants,
            waivable=wants and not edited and await code.is_waivable(),
            inherited=await record.inherited() if record.call.undoes and declared.writes else (),
            signers=self.ctx.signers,
            approved=approved,
            stale=bool(self._stale),
            rivals_shown=(approval and approval.rivals) or (),
            unknown_twin=twins[0] if twins else None,
            earlier_unread=bool(not tool.read_only or tool.policy.when or record.stored.ruled),
        )

    async def with_earlier(self, facts: CallFacts, earlier: Earlier) -> CallFacts:
        denials = [each for each in earlier.denials if self._is_same_tool(each.call)]
        is_unnamed = facts.tool and facts.tool.writes and self.tool.once is None
        unknown = filter(self._is_same_tool, earlier.unknown if is_unnamed else ())
        twins = [each.key for each in unknown if await self._is_twin(each)]
        denied = [each for each in denials if not self._approval and await self._repeats(each)]
        return replace(
            facts,
            earlier_unread=False,
            unknown_twin=twins[0] if twins else facts.unknown_twin,
            last_denied=denials[-1].call.key if denials else None,
            denied_twin=denied[0].closed if denied else None,
        )

    async def means_what_it_did(self) -> bool:
        """Validate the arguments of a call that has started."""
        call, same = self._record.call, False
        with suppress(InvalidArguments):
            self.arguments, same = await rebind(self.tool, call.source, call.arguments or {})
        return same

    async def trace(self, arguments: Mapping[str, Any] | None = None) -> Trace:
        """Of the validated arguments, unless others are given."""
        shown = self.arguments.shown if arguments is None else arguments
        self._trace = self._trace or await trace(
            self._record.store, self._record.call, self.tool, shown
        )
        return self._trace

    async def request(self, ask: Ask) -> NewRequest:
        new = replace(await self._own.request(ask), trace=await self.trace())
        if ask.may_be_signed_ahead and not (self._read or new.fresh or self._record.call.undoes):
            found = await self._record.standing(ask)
            return replace(new, standing=[row.id for row in found if await self._is_within(row)])
        if stale := self._read:
            new = replace(new, replaces=stale[-1].request, edited_by=stale[-1].edited_by)
        edited = [Caution(code="edited", names=[new.edited_by])] if new.edited_by else []
        return replace(new, cautions=[*new.cautions, *edited], lapses=[*self._stale, *ask.lapses])

    async def under_its_policy(self, outcome: NewRequest) -> NewRequest:
        outcome = replace(outcome, trace=await self.trace(outcome.arguments))
        if not (had := outcome.policy).own_approvers:
            return outcome
        policy = (await self._outcome_policy(had.with_rules([]))).with_rules(had.rules)
        return followed_up(replace(outcome, policy=policy.for_an_outcome()), self.tool.policy)

    async def _outcome_policy(self, had: Policy) -> Policy:
        """Running it again takes what running it took, or would have taken."""
        call, given = self._record.call, self.tool.policy.approvers
        if given is None or not (callable(given) or had == Policy()):
            return had
        with suppress(InvalidArguments, CodeFailed, Blocked):
            if not callable(given):
                return Policy.needing(needs_of(given), self._record.run.user)
            arguments, _ = await rebind(self.tool, call.source, call.arguments or {})
            return await self._code(arguments).policy()
        # A function that fails is asked again at each decision. Until it answers, none counts.
        return Policy([]) if had == Policy() else had

    async def _is_within(self, given: StandingRow) -> bool:
        terms, now = standing.Terms(**given.terms), self.arguments
        both, kind = (given.arguments, now.shown), declaration(self.tool).arguments
        if await aside_if_large(both, standing.covers, terms, *both, kind):
            with suppress(InvalidArguments):  # As values too, since a secret shows no change.
                then, _ = await rebind(self.tool, given.source, given.arguments)
                fixed = set(self.tool.parameters.names) - terms.free
                same = (then.python.get(name) == now.python.get(name) for name in fixed)
                return await aside_if_large(both, all, same)
        return False

    def _is_same_tool(self, other: CallRow) -> bool:
        return other.tool in (self.tool.name, self.tool.former_name)

    async def _is_twin(self, other: CallRow) -> bool:
        return self.arguments.shown == other.arguments or await self._means(other.source)

    async def _repeats(self, denial: Denial) -> bool:
        versions = [denial.call.source, *(to_json(row.opened.arguments) for row in denial.requests)]
        return any([await self._means(text) for text in versions])

    async def _means(self, text: str) -> bool:
        """The same as values (680 is 680.00), or as sent (a default may differ each time)."""
        with suppress(InvalidArguments):
            theirs = (await validated(self.tool, text)).python
            if await aside_if_large(text, operator.eq, theirs, self.arguments.python):
                return True
        return await aside_if_large([text, self._record.call.source], self._was_sent_as, text)

    def _was_sent_as(self, text: str) -> bool:
        with suppress(ValueError):
            return from_json(text) in (from_json(self._record.call.source), self.arguments.shown)
        return False

    async def _new_summary(self) -> list[Caution]:
        """How a fresh summary differs from what its signers read."""
        # A reversal's tells only of its original, so it differs only if a release has reworded it.
        is_fresh = self.tool.policy.fresh and not self._record.call.undoes
        for read in reversed(self._read) if is_fresh else ():
            arguments, (before, _) = self.arguments, cautions.apart(read)
            if read.arguments != arguments.shown:  # Its editor read the summary of the original.
                try:
                    arguments = await validated(self.tool, to_json(read.arguments))
                except InvalidArguments:
                    return [Caution(code="new_summary")]
            if (today := clean(await self._code(arguments).summary())) != before:
                change = Change(name="", before=before, after=today)
                return [Caution(code="new_summary", changes=[change])]
        return []

    def _code(self, arguments: Arguments) -> ToolCode:
        return ToolCode(self.tool, self.ctx, arguments)


def outcome_request(record: CallRecord, ask: AskOutcome) -> NewRequest:
    """For those who could decide its approval."""
    call, approval, reason = record.call, record.stored.approval, ask.reason
    if server := mcp_calls.server_of(record.run):
        reason += f"\nServer: {server}"
    summary = outcome_opening(call.tool) + reason + outcome_advice(call.key)
    policy = Policy.of(approval.opened).for_an_outcome() if approval else Policy()
    new = NewRequest("outcome", call.arguments or {}, summary, None, policy)
    return replace(new, reasons=[each.name for each in ask.rulings], rules_version=ask.version)
