"""The steps of a call: a pass through the gate, judging a signal, and its request's timers."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from signoff.core import clearance, decisions, results, standing
from signoff.core.clearance import Ask, Block, CallFacts
from signoff.core.decisions import Sent
from signoff.core.rules import Ruling
from signoff.core.state import Duplicate
from signoff.define.approval import lowerable_under
from signoff.define.callables import aside_if_large
from signoff.define.context import ToolContext
from signoff.define.files import MAX_FILES, attachments
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Tool
from signoff.errors import (
    Blocked,
    RequestRefused,
    SignoffError,
    StoreUnavailable,
    TemporalUnavailable,
)
from signoff.events import RequestOpened
from signoff.gate.call_writes import SignedAhead, holder_has_gone, read_ahead
from signoff.gate.edits import validated_edit
from signoff.gate.facts import declaration, find_tool, trace
from signoff.gate.gate import Gate, Stop
from signoff.gate.tool_code import CodeFailed, ToolCode, rebind
from signoff.payloads import Announcement, Call, CallEnd, LoopEnd, Nudge, Signal, Verdict
from signoff.schemas.near_misses import paths_in
from signoff.step.activity import Refusal, current_run, log, step
from signoff.step.host import Host, Requirement, Scope, require
from signoff.step.masking import mask
from signoff.step.timing import now
from signoff.store import RunTx
from signoff.store.calls import calls, requests, signatures, starts
from signoff.store.calls.requests import NewRequest
from signoff.store.calls.signatures import Edit
from signoff.store.db.tables import CallRow, RequestRow
from signoff.store.messages import files
from signoff.store.people import people
from signoff.store.runs import runs
from signoff.temporal import clock
from signoff.text import clean
from signoff.turn.ends import check_message, finish_with, run_end

_STILL_OPEN = "Nothing ran, and the request is still open."


class ToolCalls:
    def __init__(self, host: Host) -> None:
        self._host = host

    @step("signoff.run_tool")
    async def run_tool(self, call: Call) -> Stop:
        while True:
            stored = await self._host.store.read(calls.load, current_run(), call.key)
            with suppress(SignedAhead):
                stop = await Gate(self._host, stored).enter()
                return await self._with_its_run(stop, stored) if isinstance(stop, CallEnd) else stop

    async def _with_its_run(self, end: CallEnd, stored: calls.StoredCall) -> CallEnd:
        """A direct call that nobody was asked about ends its run too, which saves a step."""
        run, host = stored.run, self._host
        is_done = run.kind == "call" and end.status == "ok" and not stored.requests
        if not (is_done and run.agent in host.agents):
            return end
        ending = LoopEnd("completed"), host.scope(run, [run.agent])
        finished = await host.store.write(run.id, finish_with, *ending)
        return replace(end, ended=run_end(finished, "")) if finished else end

    @step("signoff.decide")
    async def decide(self, signal: Signal) -> Verdict:
        run, store = current_run(), self._host.store
        sent: Sent | str = signal.body
        id, row = _id_of(signal), None
        try:
            sent = decisions.parse(signal.name, signal.body)
            id = sent.body.id or id
            row = await store.read(requests.find, sent.body.request)
            if row is None or row.run != run:
                row = None
                raise decisions.unknown_request(sent.body.request)
            if sent.body.in_store:
                sent = await store.read(signatures.with_content, run, sent)
            if not signatures.heard(row, id):
                row = await self._apply(signal, sent, id, row)
        except RequestRefused as refusal:
            log.info("refused a signal: %s. `signoff audit` has the details.", refusal.code)
            await store.write(run, signatures.refuse, id, signal.name, sent, refusal)
            # The run may have ended, or a late result have come, since it was read.
            row = row and await store.read(requests.find, row.id)
            settled = row.id if row and not row.is_open else None
            why = f"{refusal.code}. `signoff audit` has the details." if mask() else refusal
            raise Refusal(Verdict(f"refused: {why}", settled)) from None
        await self._announce_signature(row, id)
        if row.is_open:
            log.info("%s signed by %s", row.id, sent.body.by)
            return Verdict(f"signed by {sent.body.by}. It waits for {row.opened.waits_for}")
        return await self._settled(row)

    @step("signoff.sift")
    async def sift(self, signals: list[Signal]) -> list[int]:
        """Refuse at once all that could decide nothing in this run. Returns their numbers."""
        run, store = current_run(), self._host.store
        junk = [*_junk(signals, await store.read(requests.ids_in, run))]

        def refuse(tx: RunTx) -> None:
            for signal, id, sent, refusal in junk:
                signatures.refuse(tx, id, signal.name, sent, refusal)

        await store.write(run, refuse)
        refused = [signal.number for signal, *_ in junk]
        log.info("refused %d signals. `signoff audit` has the details.", len(refused))
        return refused

    @step("signoff.expire")
    async def expire(self, request: str) -> Verdict:
        row = await self._host.store.write(current_run(), requests.close, request, "expired")
        return await self._settled(row)

    @step("signoff.nudge")
    async def nudge(self, due: Nudge) -> Nudge | None:
        row = await self._host.store.read(requests.get, due.request)
        with suppress(RequestRefused):  # Then those who could decide before are the ones told.
            await self._reread(row)
        row = await self._host.store.write(row.run, signatures.nudge, due, now())
        if not row.is_open:
            return None
        if seq := (row.progress or {}).get(due.type):
            await self._announce(row, Announcement(row.id, due.type, seq))
        return requests.next_nudge(row.opened)

    async def _apply(self, signal: Signal, sent: Sent, id: str, row: RequestRow) -> RequestRow:
        store, body = self._host.store, sent.body
        decisions.judge(sent, row.opened, row.closed, groups=None)
        if signal.failure:
            raise decisions.not_judged(signal.failure)
        if await self._came_late(signal, row.opened):
            raise decisions.too_late(row.opened)
        row, edit = await self._reread(row), None
        if sent.verb == "approve" and body.arguments is not None:
            await store.read(
                signatures.check, sent, row
            )  # Before the guard sees a stranger's edit.
            edit = await self._check_edit(row, body.arguments, body.by)
        if body.files:
            await store.read(signatures.check, sent, row)
            await self._check_files(row, body.text or "", body.files)
        if terms := body.terms:
            await self._check_standing(row, terms)
        try:
            done = await store.write(row.run, signatures.decide, sent, id, edit)
            if isinstance(done, Duplicate) and await holder_has_gone(self._host.services, done):
                done = await store.write(row.run, signatures.decide, sent, id, edit)
        except Blocked as nobody_could_approve:
            raise _blocked(str(nobody_could_approve), "no_approvers") from None
        if isinstance(done, Duplicate):
            told = results.duplicate(done.name, done.holder, done.state)
            raise _blocked(told.output["message"], "duplicate")
        return done

    async def _came_late(self, signal: Signal, opened: RequestOpened) -> bool:
        """A signal can wait for a worker, and only the history says when it was sent."""
        if not decisions.is_due(opened, now()):
            return False
        arrived = await clock.arrival(self._host.services.temporal, opened.run, signal)
        return decisions.is_due(opened, arrived)

    async def _reread(self, row: RequestRow) -> RequestRow:
        """Ask an `approvers=` function again, and store what it says in place of what it said."""
        if not row.reread or row.opened.kind == "question" or not row.is_open:
            return row
        scope, call, tool = await self._find_tool(row)
        try:
            if tool is None:
                raise CodeFailed(f"there is no tool {call.tool!r} any more")
            arguments, _ = await rebind(tool, call.source, row.opened.arguments)
            policy = await _code(scope, call, tool, arguments).policy()
        except (CodeFailed, Blocked, InvalidArguments) as error:
            message = f"Who may decide is not known: {str(error).rstrip('.')}. {_STILL_OPEN}"
            raise RequestRefused("not_allowed", clean(message), cause="approvers_unknown") from None
        policy = policy.for_an_outcome() if row.opened.kind == "outcome" else policy
        return await self._host.store.write(row.run, signatures.replace_policy, row.id, policy)

    async def _edited_request(
        self, row: RequestRow, code: ToolCode, verdict: clearance.Verdict, by: str, lowers: bool
    ) -> NewRequest:
        """What rules asked of the call stays, unless the edit only lowers it out of their reach."""
        old = row.opened
        if isinstance(verdict, Block):
            names = ", ".join(each.name for each in verdict.rulings)
            raise _blocked(verdict.result.output["message"], "rules", names)
        ask = verdict if isinstance(verdict, Ask) else Ask(own=False, version=old.rules_version)
        ask = Ask(rulings=ask.rulings, own=ask.own or old.own_approvers, version=ask.version)
        kept = [Ruling(rule.name, "ask", rule.groups) for rule in old.rules]
        if lowers and kept and (ask.own or ask.rulings):
            new = await code.request(ask)
            groups = await self._host.store.read(people.groups_of, row.tenant, by)
            if not decisions.barred(new.policy.on(old), by, "approve", groups):
                return new
        return await code.request(replace(ask, rulings=[*ask.rulings, *kept]))

    async def _check_files(self, row: RequestRow, text: str, ids: list[str]) -> None:
        """Or an answer would be a way to attach what `before_run` refuses in a message."""
        run = await self._host.store.read(runs.get, row.run)
        new = await self._host.store.read(files.found, row.run, ids[:MAX_FILES])
        if len(new) < len(ids):
            message = "The run has no such files. Attach them with: signoff answer --file"
            raise RequestRefused("malformed", message)
        try:
            await check_message(self._host, run, text, attachments(new))
        except (StoreUnavailable, TemporalUnavailable):
            raise
        except SignoffError as error:
            raise RequestRefused(error.code, error.message) from None

    async def _check_standing(self, row: RequestRow, terms: standing.Terms) -> None:
        """What only the tool's code can tell."""
        *_, tool = await self._find_tool(row)
        if tool is None or tool.policy.fresh:
            raise standing.refused(f"{row.opened.tool} is gone, or now has fresh=True.")
        kind = declaration(tool).arguments
        for name in terms.up_to:
            if kind.field(name).name not in ("a number", "anything"):
                raise standing.no_number(name)

    async def _check_edit(self, row: RequestRow, edit: dict[str, Any], by: str) -> Edit:
        """Edited arguments pass all that the model's did, so an edit is no way around a rule."""
        scope, call, tool = await self._find_tool(row)
        try:
            if tool is None:
                raise InvalidArguments(f"there is no tool {call.tool!r} any more")
            source, arguments = await validated_edit(tool, edit, row.opened.arguments, call.source)
            code = _code(scope, call, tool, arguments, by)
            await code.guard()
            once = await code.name() if tool.once else None
            lowers = False
            with suppress(InvalidArguments):  # After a deploy, only the edit may still fit.
                old, _ = await rebind(tool, call.source, row.opened.arguments)
                old = Arguments(old.python, row.opened.arguments)
                both = old, arguments, lowerable_under(tool.policy)
                lowers = await aside_if_large(edit, decisions.only_lowers, *both)
            facts = CallFacts(declaration(tool), wants_approval=await code.needs_approval())
            store = self._host.store
            traced = await trace(store, call, tool, arguments.shown, by)
            facts = replace(facts, origins=traced.all)
            facts = await read_ahead(store, call, facts, arguments.shown)
            verdict = await store.write(row.run, starts.verdict, call, facts, arguments.shown)
            request = await self._edited_request(row, code, verdict, by, lowers)
            return Edit(source, replace(request, trace=traced), once, lowers)
        except InvalidArguments as error:
            message = f"The edit is invalid ({error}). It replaces all the arguments. {_STILL_OPEN}"
            names = ", ".join(paths_in(error))
            raise RequestRefused("invalid_arguments", message, names=clean(names)) from None
        except (Blocked, CodeFailed) as error:
            raise _blocked(str(error), "guard") from None

    async def _find_tool(self, row: RequestRow) -> tuple[Scope, CallRow, Tool | None]:
        store = self._host.store
        run, call = await store.read(lambda db: (runs.get(db, row.run), calls.find(db, row.call)))
        if call is None:  # Erased since.
            raise decisions.unknown_request(row.id)
        await require(self._host, Requirement(call.path, call))
        scope = self._host.scope(run, call.path)
        return scope, call, await find_tool(store, await scope.tools(), call)

    async def _settled(self, row: RequestRow) -> Verdict:
        await self._announce(row, Announcement(row.id, "request_closed"))
        assert row.closed
        if row.closed.replaced_by and row.signal:
            successor = await self._host.store.read(requests.get, row.closed.replaced_by)
            await self._announce(successor, Announcement(successor.id, "request_opened"))
            await self._announce_signature(successor, row.signal)
        verdict = row.closed.decision + (f" by {row.closed.by}" if row.closed.by else "")
        log.info("%s %s", row.id, verdict)
        return Verdict(verdict, row.id)

    async def _announce_signature(self, row: RequestRow, signal: str) -> None:
        if seq := signatures.signed_at(row, signal):
            await self._announce(row, Announcement(row.id, "request_signed", seq))

    async def _announce(self, row: RequestRow, announcement: Announcement) -> None:
        if row.announced:
            await self._host.services.announce(announcement)


def _id_of(signal: Signal) -> str:
    """A signal that a retry or a reset brings again has the same id, and is not refused as late."""
    digest = hashlib.sha256(clean(signal.name + signal.body).encode()).hexdigest()
    return f"{signal.number}-{digest[:12]}"


def _junk(
    signals: list[Signal], known: set[str]
) -> Iterator[tuple[Signal, str, Sent | str, RequestRefused]]:
    for signal in signals:
        sent: Sent | str = signal.body
        id = _id_of(signal)
        try:
            sent = decisions.parse(signal.name, signal.body)
            id = sent.body.id or id
            if sent.body.request not in known:
                raise decisions.unknown_request(sent.body.request)
        except RequestRefused as refusal:
            yield signal, id, sent, refusal


def _code(
    scope: Scope, call: CallRow, tool: Tool, arguments: Arguments, by: str | None = None
) -> ToolCode:
    ctx = ToolContext(**scope.context, key=call.key, approved_by=by, undoes=call.undoes)
    return ToolCode(tool, ctx, arguments)


def _blocked(reason: str, cause: str, names: str = "") -> RequestRefused:
    message = f"The edit is blocked: {reason.rstrip('.')}. {_STILL_OPEN}"
    return RequestRefused("blocked", clean(message), cause=cause, names=names, reason=clean(reason))
