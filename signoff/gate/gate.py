"""The one way to a tool's body or a sub-agent. It makes the moves that `next_move` chooses."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

from signoff.core import results
from signoff.core.policy import Policy
from signoff.core.state import (
    Attempted,
    CallState,
    Crashed,
    Declaration,
    Delegating,
    Effect,
    Guarded,
    InDoubt,
    Outcome,
    Ready,
    Reconciled,
    Returned,
)
from signoff.define.agent import SubAgent
from signoff.define.approval import needs_of
from signoff.define.context import ToolContext
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.errors import Blocked
from signoff.gate import moves
from signoff.gate.body import Body, is_under_way
from signoff.gate.call_writes import CallRecord
from signoff.gate.needs_approval import Assessment
from signoff.gate.next_move import needs_tool, next_move
from signoff.gate.reversal import find_tool
from signoff.gate.user_rules import RuleFailed, Rules, followed_up, rebind, reconcile, validating
from signoff.payloads import AwaitingResult, CallEnd, Delegated, Paused
from signoff.step import hooks
from signoff.step.activity import TryAgain, uninterrupted
from signoff.step.host import Host, Scope, handed
from signoff.step.routing import Requirement, require
from signoff.step.timing import attempt, now
from signoff.store.calls.calls import StoredCall, in_doubt_of
from signoff.store.calls.requests import NewRequest
from signoff.store.runs import mcp_calls

Stop = CallEnd | Paused | AwaitingResult | Delegated
"""As far as one pass through the gate can take a call."""


class Gate:
    """One attempt's pass through the gate."""

    _scope: Scope
    _tool: Tool  # Only for a move that `next_move` makes when there is a declaration.
    _arguments: Arguments  # Set by `Check` or `Repeat`.
    _as_approved = False  # Set by `Check`.
    _assessment: Assessment  # Set by `Assess`.

    def __init__(self, host: Host, stored: StoredCall) -> None:
        self._host = host
        self._record = CallRecord(host.services, stored)
        self._found = stored.state
        self._tools: Mapping[str, Tool] = {}
        self._declared: Declaration | None = None

    async def enter(self) -> Stop:
        run, call = self._record.run, self._record.call
        if needs_tool(self._found):
            await require(self._host, Requirement(call.path, call))
            self._scope = self._host.scope(run, call.path)
            self._tools = await self._scope.tools()
            if run.kind == "call":  # It has no model, and a sub-agent would bring one.
                self._tools = {n: t for n, t in self._tools.items() if not isinstance(t, SubAgent)}
            if call.offered and (tool := await find_tool(self._host.store, self._tools, call)):
                self._tool, self._declared = tool, declaration(tool)
        if self._declared and self._tool.policy.fresh and isinstance(self._found, Ready | InDoubt):
            async with self._record.alone(self._tool.name, self._host.queue):
                return await self._advance(self._found)
        return await self._advance(self._found)

    async def _advance(self, state: CallState) -> Stop:
        record = self._record
        match move := next_move(state, self._declared):
            case moves.Return():
                return await record.stored_end()
            case moves.Wait(request):
                return await record.wait(request)
            case moves.Check():
                return await self._check()
            case moves.Claim():
                duplicate = await record.claim(await self._rules().name())
                return await self._advance(duplicate or Guarded(claimed=True))
            case moves.Assess():
                self._assessment = Assessment(record, self._tool, self._context(), self._arguments)
                return await self._advance(await self._assessment.checked(self._as_approved))
            case moves.AskApproval():
                return await record.pause(await self._assessment.request())
            case moves.Start():
                return await self._start()
            case moves.Repeat() | moves.Reconcile():
                assert isinstance(state, InDoubt)
                if not await self._rebind_as_started():
                    return await self._advance(replace(state, changed=True))
                return await (self._start() if move == moves.Repeat() else self._reconcile(state))
            case moves.Restart():
                return await self._start(cleared=True)
            case moves.Park(seconds):
                return await record.park(seconds)
            case moves.AwaitResult(until):
                if now().timestamp() < until:
                    return AwaitingResult(until)
                return await self._attempted(Crashed("Its result did not come in time.", "job"))
            case moves.Delegate():
                begun = isinstance(state, Delegating)
                return await (record.resume_sub_agent() if begun else self._delegate())
            case moves.Record(result):
                return await record.returned(result)
            case moves.Finish(result):
                return await record.finish(result)
            case moves.Reject():
                others = [name for name in self._tools if name != record.call.tool]
                return await record.finish(results.unknown_tool(record.call.tool, others))
            case moves.AskUser(question, earlier_doubt):
                return await record.ask_user(question, earlier_doubt)
            case moves.NoteDoubt(reason, outstanding):
                await record.note_doubt(reason, outstanding)
                return await self._advance(replace(in_doubt_of(record.call), just_failed=True))
            case moves.BackOff(seconds):
                raise TryAgain(f"{record.call.tool}: {record.call.doubt}", seconds)
            case moves.AskOutcome(reason):
                return await record.pause(await self._outcome_request(reason))
            case _:
                assert_never(move)

    async def _check(self) -> Stop:
        """Validate and guard. A refusal by any later rule comes back here too."""
        record, tool = self._record, self._tool
        try:
            async with validating(tool, record.call.source):
                if (approved := record.approved_arguments) is None:
                    self._arguments = tool.parameters.validate(record.call.source)
                else:
                    self._arguments, self._as_approved = rebind(tool, record.call.source, approved)
            await self._rules().guard()
            return await self._advance(Guarded())
        except InvalidArguments as error:
            return await record.finish(results.invalid_arguments(str(error)))
        except Blocked as blocked:
            started = record.call.effect == "idempotent"
            return await record.finish(results.blocked(str(blocked), started=started))
        except RuleFailed as error:
            if attempt() <= tool.retries:
                raise TryAgain(str(error)) from None
            return await record.finish(results.failed(str(error)))

    async def _reconcile(self, doubt: InDoubt) -> Stop:
        if is_under_way(self._record.call.key):  # Read first: it may end while this is asked.
            doubt = replace(doubt, outstanding=doubt.outstanding or "body")
        finding = await reconcile(self._tool, self._context(), self._arguments)
        await self._record.note_finding(finding)
        return await self._advance(Reconciled(doubt, finding))

    async def _start(self, cleared: bool = False) -> Stop:
        work = self._attempt(cleared)
        return await (work if self._tool.read_only else uninterrupted(work))

    async def _attempt(self, cleared: bool) -> Stop:
        record, tool = self._record, self._tool
        await record.start(declaration(tool), self._arguments.shown, cleared, self._host.queue)
        ctx = self._context(record.answers if tool.repeatable else None)
        body = Body(tool, ctx, self._arguments, self._scope.middleware)
        returned = False
        try:
            returned = isinstance(outcome := await body.run(), Returned)
        finally:
            if record.call.effect != "read" and not returned:
                await record.follow_body(body.late)
        return await self._attempted(outcome)

    async def _attempted(self, outcome: Outcome) -> Stop:
        call = self._record.call
        return await self._advance(Attempted(outcome, call.effect or "write", call.earlier_doubt))

    async def _outcome_request(self, reason: str) -> NewRequest:
        call = self._record.call
        if server := mcp_calls.server_of(self._record.run):
            reason += f"\nServer: {server}"
        summary = (
            f"{call.tool} may or may not have happened. {reason}\n"
            f"Check for key {call.key}. Approve runs it once more under that key, "
            "deny leaves it unknown, and answer supplies its result."
        )
        policy = await self._outcome_policy()
        new = NewRequest("outcome", call.arguments or {}, summary, None, policy.for_an_outcome())
        return followed_up(new, self._tool.policy) if self._declared else new

    async def _outcome_policy(self) -> Policy:
        """Running it again takes what running it took, or would have taken."""
        had = self._record.policy.for_an_outcome()
        if not self._declared or (given := self._tool.policy.approvers) is None:
            return had
        if callable(given) or had == Policy():
            with suppress(InvalidArguments, RuleFailed, Blocked):
                if callable(given):
                    self._arguments, _ = await self._as_started()
                    return await self._rules().policy()
                return Policy.needing(needs_of(given), self._record.run.user)
        # A function that fails is asked again at each decision. Until it answers, none counts.
        return Policy([]) if had == Policy() else had

    async def _delegate(self) -> Stop:
        tool, arguments = self._tool, self._arguments
        assert isinstance(tool, SubAgent)
        if len(self._record.call.path) > (deepest := self._scope.root.max_depth):
            message = f"Sub-agents may be nested only {deepest} deep (max_depth)."
            result = results.problem("error", "max_depth", message, "Do the task yourself.")
            return await self._record.finish(result)
        ctx = self._context()
        ctx = replace(ctx, values=handed(dict(ctx.values), tool))
        task = tool.function(ctx, **arguments.python)
        path = [*self._record.call.path, tool.name]
        await hooks.before_task(self._host.scope(self._record.run, path), task)
        return await self._record.start_sub_agent(arguments.shown, task)

    async def _rebind_as_started(self) -> bool:
        """Returns whether the arguments still mean what they did."""
        with suppress(InvalidArguments):
            self._arguments, same = await self._as_started()
            return same
        return False

    async def _as_started(self) -> tuple[Arguments, bool]:
        async with validating(self._tool, self._record.call.source):
            return rebind(self._tool, self._record.call.source, self._record.call.arguments or {})

    def _rules(self) -> Rules:
        return Rules(self._tool, self._context(), self._arguments)

    def _context(self, answers: list[tuple[str, str]] | None = None) -> ToolContext:
        key, approved_by = self._record.call.key, self._record.approved_by
        return ToolContext(
            **self._scope.context,
            key=key,
            approved_by=approved_by,
            signers=self._record.signers,
            undoes=self._record.call.undoes,
            _answers=answers,
        )


def declaration(tool: Tool) -> Declaration:
    if isinstance(tool, SubAgent):
        return Declaration("agent", final=tool.return_directly)
    if tool.read_only:
        return Declaration("read", tool.retries, tool.return_directly)
    effect: Effect = "idempotent" if tool.idempotent else "write"
    once, reconciles = tool.once is not None, tool.reconcile is not None
    return Declaration(effect, tool.retries, tool.return_directly, once, reconciles)
