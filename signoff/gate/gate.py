"""The one way to a tool's body or a sub-agent: read the call's state, ask `clearance`, and act."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import assert_never

from signoff.core import results, state
from signoff.core.clearance import (
    Allow,
    Around,
    Ask,
    AskOutcome,
    Block,
    CallFacts,
    Hold,
    Verdict,
    clearance,
)
from signoff.core.state import Crashed, Declaration, Declined, Deferred, InDoubt, Outcome, Returned
from signoff.define.agent import SubAgent
from signoff.define.parameters import InvalidArguments
from signoff.define.tools import Tool
from signoff.errors import Blocked
from signoff.gate.body import Body, is_under_way
from signoff.gate.call_writes import CallRecord
from signoff.gate.facts import Inquiry, find_tool, outcome_request
from signoff.gate.result_json import result_of
from signoff.gate.tool_code import CodeFailed, reconcile
from signoff.payloads import AwaitingResult, CallEnd, Delegated, Held, Paused
from signoff.step import hooks
from signoff.step.activity import TryAgain, uninterrupted
from signoff.step.host import Host, Requirement, Scope, handed, require
from signoff.step.timing import attempt, now
from signoff.store.calls import calls

Stop = CallEnd | Paused | AwaitingResult | Delegated | Held
"""As far as one pass through the gate can take a call."""


class Gate:
    """One attempt's pass through the gate."""

    _scope: Scope
    _inquiry: Inquiry  # Only if the tool exists, and so is `_declared`.

    def __init__(self, host: Host, stored: calls.StoredCall) -> None:
        self._host = host
        self._record = CallRecord(host.services, stored)
        self._tools: Mapping[str, Tool] = {}
        self._declared: Declaration | None = None

    async def enter(self) -> Stop:
        record = self._record
        match found := record.stored.state:  # Any worker can do this much, with no user's code.
            case state.Done():
                return await record.stored_end()
            case state.Waiting(request):
                return await record.paused(request, record.stored.requests[-1].announced)
            case state.Delegating():
                return await record.sub_agent_turn()
            case state.Refused(result):
                return await record.finish(result)
        tool = await self._find_tool()
        match found:
            case state.Supplied(text):
                return await record.finish(
                    result_of(text, final=bool(tool and tool.return_directly))
                )
            case state.Parked(until) if now().timestamp() < until:
                return AwaitingResult(until)
            case state.Parked():
                return await self._ended(Crashed("Its result did not come in time.", "job"))
        alone = record.alone(tool.name, self._host.queue) if tool and tool.policy.fresh else None
        async with alone or nullcontext():
            return await (self._resolve(found) if isinstance(found, InDoubt) else self._check())

    async def _find_tool(self) -> Tool | None:
        run, call = self._record.run, self._record.call
        await require(self._host, Requirement(call.path, call))
        self._scope = self._host.scope(run, call.path)
        self._tools = await self._scope.tools()
        if run.kind == "call":  # It has no model, and a sub-agent would bring one.
            self._tools = {n: t for n, t in self._tools.items() if not isinstance(t, SubAgent)}
        if not (call.offered and (tool := await find_tool(self._host.store, self._tools, call))):
            return None
        self._inquiry, self._declared = Inquiry(self._record, tool, self._scope), _declaration(tool)
        return tool

    async def _check(self) -> Stop:
        """A call that is not in doubt. Any of its tool's rules may refuse it on the way."""
        call, declared = self._record.call, self._declared
        if declared is None:
            refusal = results.unknown_tool(call.tool, [n for n in self._tools if n != call.tool])
            return await self._clear(CallFacts(None, refusal=refusal))
        try:
            return await self._clear(*await self._inquiry.facts(declared))
        except InvalidArguments as error:
            refusal = results.invalid_arguments(str(error))
        except Blocked as blocked:
            refusal = results.blocked(str(blocked), started=call.effect == "idempotent")
        except CodeFailed as error:
            if attempt() <= declared.retries:
                raise TryAgain(str(error)) from None
            refusal = results.failed(str(error))
        return await self._clear(CallFacts(declared, refusal=refusal))

    async def _resolve(self, doubt: InDoubt) -> Stop:
        """A call that has started, and has no result."""
        record, remedy = self._record, state.remedy(doubt, self._declared)
        if remedy and not await self._inquiry.means_what_it_did():
            doubt = replace(doubt, changed=True)
        elif remedy == "reconcile":
            if is_under_way(record.call.key):  # Read first: it may end while this is asked.
                doubt = replace(doubt, outstanding=doubt.outstanding or "body")
            inquiry = self._inquiry
            finding = await reconcile(inquiry.tool, inquiry.ctx, inquiry.arguments)
            await record.change(calls.note_finding, finding)
            if isinstance(finding, Returned):
                return await record.finish(finding.result)
            if isinstance(finding, Deferred):
                return await record.park(finding.seconds)
            doubt = replace(doubt, finding=finding)
        return await self._clear(CallFacts(self._declared, doubt))

    async def _clear(self, facts: CallFacts, around: Around | None = None) -> Stop:
        return await self._act(facts, clearance(facts, around or Around()))

    async def _act(self, facts: CallFacts, verdict: Verdict) -> Stop:
        record = self._record
        match verdict:
            case Allow() if isinstance(self._inquiry.tool, SubAgent):
                return await self._delegate(self._inquiry.tool, facts)
            case Allow():
                work = self._run(facts)
                return await (work if self._inquiry.tool.read_only else uninterrupted(work))
            case Ask():
                return await record.pause(await self._inquiry.request(verdict))
            case AskOutcome(reason):
                new = outcome_request(record, reason)
                new = await self._inquiry.under_its_policy(new) if facts.tool else new
                return await record.pause(new)
            case Block(result):
                return await record.finish(result)
            case Hold(message):
                await record.step_aside()
                return Held(message)
            case _:
                assert_never(verdict)

    async def _run(self, facts: CallFacts) -> Stop:
        record, tool, arguments = self._record, self._inquiry.tool, self._inquiry.arguments
        if stopped := await record.start(facts, arguments.shown, self._host.queue):
            return await self._act(facts, stopped)
        ctx = replace(self._inquiry.ctx, _answers=record.answers if tool.repeatable else None)
        body, returned = Body(tool, ctx, arguments, self._scope.middleware), False
        try:
            returned = isinstance(outcome := await body.run(), Returned)
        finally:
            if record.call.effect != "read" and not returned:
                await record.follow_body(body.late)
        return await self._ended(outcome)

    async def _ended(self, outcome: Outcome) -> Stop:
        record = self._record
        match outcome := state.counted(outcome, record.call.effect, record.call.earlier_doubt):
            case Returned(result):
                return await record.returned(result)
            case Declined(result):
                return await record.finish(result)
            case state.Question(text):
                return await record.ask_user(text)
            case Deferred(seconds):
                return await record.park(seconds)
            case Crashed(reason, outstanding):
                await record.change(calls.note_doubt, reason, outstanding)
                if state.remedy(doubt := calls.in_doubt_of(record.call), self._declared):
                    raise TryAgain(f"{record.call.tool}: {reason}", 0.25 * 2 ** min(doubt.tries, 7))
                return await self._clear(CallFacts(self._declared, doubt))
            case _:
                assert_never(outcome)

    async def _delegate(self, tool: SubAgent, facts: CallFacts) -> Stop:
        record, ctx, arguments = self._record, self._inquiry.ctx, self._inquiry.arguments
        if len(record.call.path) > (deepest := self._scope.root.max_depth):
            message = f"Sub-agents may be nested only {deepest} deep (max_depth)."
            refusal = results.problem("error", "max_depth", message, "Do the task yourself.")
            return await self._clear(replace(facts, refusal=refusal))
        task = tool.function(
            replace(ctx, values=handed(dict(ctx.values), tool)), **arguments.python
        )
        await hooks.before_task(self._host.scope(record.run, [*record.call.path, tool.name]), task)
        if stopped := await record.start(facts, arguments.shown, self._host.queue, task):
            return await self._act(facts, stopped)
        return await record.sub_agent_turn()


def _declaration(tool: Tool) -> Declaration:
    if isinstance(tool, SubAgent):
        return Declaration("agent", tool.retries, tool.return_directly)
    if tool.read_only:
        return Declaration("read", tool.retries, tool.return_directly)
    effect: state.Effect = "idempotent" if tool.idempotent else "write"
    return Declaration(effect, tool.retries, tool.return_directly, tool.reconcile is not None)
