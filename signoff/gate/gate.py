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
from signoff.gate.facts import Inquiry, declaration, find_tool, outcome_request
from signoff.gate.result_json import result_of
from signoff.gate.tool_code import CodeFailed, reconcile
from signoff.payloads import AwaitingResult, CallEnd, Delegated, Held, Paused
from signoff.step import hooks
from signoff.step.activity import Elsewhere, TryAgain, uninterrupted
from signoff.step.host import Host, Requirement, Scope, handed, require
from signoff.step.timing import now
from signoff.store.calls import calls
from signoff.store.calls.starts import HasEarlier, NeedsOrigins
from signoff.store.people import workers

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
        if self._host.better_placed is None:
            await require(self._host, Requirement(call.path, call))
        elif queue := await self._host.better_placed(run):
            raise Elsewhere(queue)
        self._scope = self._host.scope(run, call.path)
        self._tools = await self._scope.tools()
        if run.kind == "call":  # It has no model, and a sub-agent would bring one.
            self._tools = {n: t for n, t in self._tools.items() if not isinstance(t, SubAgent)}
        if not (call.offered and (tool := await find_tool(self._host.store, self._tools, call))):
            return None
        self._inquiry, self._declared = Inquiry(self._record, tool, self._scope), declaration(tool)
        call.writes = call.effect in state.WRITES or self._declared.writes
        return tool

    async def _check(self) -> Stop:
        """A call that is not in doubt. Any of its tool's rules may refuse it on the way."""
        call, declared = self._record.call, self._declared
        if declared is None:
            refusal = results.unknown_tool(call.tool, [n for n in self._tools if n != call.tool])
            return await self._clear(CallFacts(None, refusal=refusal))
        try:
            return await self._clear(await self._inquiry.facts(declared))
        except InvalidArguments as error:
            refusal = results.invalid_arguments(str(error))
        except Blocked as blocked:
            refusal = results.blocked(str(blocked))
        except CodeFailed as error:
            # Not by the attempt's number, which an outage or a worker with a wrong key raises too.
            tries = call.run, f"{call.key} {call.version} failed", declared.retries
            if await self._host.store.transact(workers.enter_user_code, *tries):
                raise TryAgain(str(error)) from None
            refusal = results.failed(str(error))
        return await self._clear(CallFacts(declared, refusal=refusal))

    async def _resolve(self, doubt: InDoubt) -> Stop:
        """A call that has started, and has no result."""
        record, remedy = self._record, state.remedy(doubt, self._declared)
        if remedy and not await self._inquiry.means_what_it_did():
            doubt = replace(doubt, changed=True)
        elif remedy == "repeat" and self._inquiry.arguments.misfit:
            return await self._clear(CallFacts(self._declared, doubt, misfit=True))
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

    async def _clear(self, facts: CallFacts) -> Stop:
        """Only the store can let a call start. What nothing there could lift needs no trip."""
        found: Stop | Verdict = clearance(facts, Around())
        if not isinstance(found, Block | AskOutcome):
            try:
                found = await self._start(facts)
            except HasEarlier as earlier:
                return await self._clear(await self._inquiry.with_earlier(facts, earlier.found))
            except NeedsOrigins:
                return await self._clear(replace(facts, origins=(await self._inquiry.trace()).all))
        record = self._record
        if isinstance(found, Ask):
            new = await self._inquiry.request(found)
            try:
                return await record.ask(new)
            except Blocked as nobody_could_approve:
                result = results.blocked(str(nobody_could_approve))
                found = Block(result, found.rulings, found.version)
        match found:
            case AskOutcome():
                new = outcome_request(record, found)
                return await record.ask(
                    await self._inquiry.under_its_policy(new) if facts.tool else new
                )
            case Block(result, rulings, version):
                reasons = [each.name for each in rulings]
                result = state.stopped(result, record.call.effect)
                return await record.finish(replace(result, reasons=reasons, rules_version=version))
            case Hold(message, paused):
                await record.step_aside()
                return Held(message, paused=paused)
        assert not isinstance(found, Allow)
        return found

    async def _start(self, facts: CallFacts) -> Stop | Verdict:
        tool = self._inquiry.tool
        work = self._delegate(tool, facts) if isinstance(tool, SubAgent) else self._run(facts)
        return await (uninterrupted(work) if facts.tool and facts.tool.writes else work)

    async def _run(self, facts: CallFacts) -> Stop | Verdict:
        record, tool, arguments = self._record, self._inquiry.tool, self._inquiry.arguments
        if stopped := await record.start(facts, arguments.shown, self._host.queue):
            return stopped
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

    async def _delegate(self, tool: SubAgent, facts: CallFacts) -> Stop | Verdict:
        record, ctx, arguments = self._record, self._inquiry.ctx, self._inquiry.arguments
        # The hooks see only a task that is about to be handed over.
        if stopped := await record.obstacle(facts, arguments.shown):
            return stopped
        if len(record.call.path) > (deepest := self._scope.root.max_depth):
            message = f"Sub-agents may be nested only {deepest} deep (max_depth)."
            refusal = results.problem("error", "max_depth", message, "Do the task yourself.")
            return await self._clear(replace(facts, refusal=refusal))
        task = tool.function(
            replace(ctx, values=handed(dict(ctx.values), tool)), **arguments.python
        )
        await hooks.before_task(self._host.scope(record.run, [*record.call.path, tool.name]), task)
        if stopped := await record.start(facts, arguments.shown, self._host.queue, task):
            return stopped
        return await record.sub_agent_turn()
