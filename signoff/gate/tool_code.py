"""Asking a tool's own code about one call: its arguments, guard, approval and outcome."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from typing import Any

from signoff.core import results
from signoff.core.clearance import Ask
from signoff.core.policy import Policy
from signoff.core.request_view import default_summary
from signoff.core.state import Crashed, Declined, Deferred, Finding, Returned
from signoff.define import guard_verdicts, templates
from signoff.define.approval import Approval, needs_of, seconds_of
from signoff.define.callables import aside_if_large, invoke_by_name, named_by
from signoff.define.context import ToolContext
from signoff.define.parameters import Arguments, InvalidArguments
from signoff.define.tools import Pending, Tool
from signoff.errors import Blocked, ToolError
from signoff.events import Escalation, Reminder, RuleNeed
from signoff.gate.result_json import Reading, result_of
from signoff.step import crashes, masking
from signoff.step.crashes import KeepsCrashing
from signoff.step.timing import deadline, now
from signoff.store.calls.requests import NewRequest
from signoff.text import clean, fill, to_json
from signoff.withheld import is_ours, withheld


class CodeFailed(Exception):
    """A guard or an approvers function broke, so the call cannot be cleared."""


@asynccontextmanager
async def _validating(tool: Tool, text: str) -> AsyncIterator[None]:
    """A parameter's validator is the user's code too, and can take its worker down."""
    masking.cover(tool)
    try:
        # Counted for these arguments, since others that pass would start the count again.
        these = hashlib.sha256(clean(text).encode()).hexdigest()
        async with crashes.limited(f"a validator of {tool.name}", max(tool.retries, 1), these):
            yield
    except KeepsCrashing as error:
        raise InvalidArguments(str(error)) from None


async def validated(tool: Tool, text: str) -> Arguments:
    async with _validating(tool, text):
        return await aside_if_large(text, _validate, tool, text)


def _validate(tool: Tool, text: str) -> Arguments:
    masking.learn(tool, text)
    masking.learn(tool, (arguments := tool.parameters.validate(text)).shown)
    return arguments


async def rebind(tool: Tool, source: str, bound: dict[str, Any]) -> tuple[Arguments, bool]:
    async with _validating(tool, source):
        return await aside_if_large([source, bound], rebound, tool, source, bound)


def rebound(tool: Tool, source: str, bound: dict[str, Any]) -> tuple[Arguments, bool]:
    """Validate again what was approved or started, and say whether it still means the same.

    The source goes first, as a validator may change a value each time it sees it. What was shown
    goes second, as a default may differ each time it is filled in.
    """
    found = []
    for given in (source, bound):
        with suppress(InvalidArguments):
            found.append(_validate(tool, given if isinstance(given, str) else to_json(given)))
            if found[-1].shown == bound:
                return found[-1], True
    return (found[0] if found else tool.parameters.validate(source)), False


class ToolCode:
    def __init__(self, tool: Tool, ctx: ToolContext, arguments: Arguments) -> None:
        self._tool = tool
        self._ctx = ctx
        self._arguments = arguments
        self._policy: Policy | None = None

    async def guard(self) -> None:
        """Raises `Blocked` or `CodeFailed` unless the call may go on."""
        if (guard := self._tool.guard) is None:
            return
        verdict = await self._consult("guard", guard)
        with self._failing("guard"):
            reason = guard_verdicts.refusal(guard, verdict)
        if reason is not None:
            raise Blocked(reason or "The guard refused this call.")

    async def name(self) -> str:
        """The action's `once=` name. Raises `Blocked` if there is none to be had."""
        once = self._tool.once
        try:
            given: Any = (
                await self._consult("once= function", once)
                if callable(once)
                else templates.fill_name(once or "", self._arguments.python)
            )
            # `invoice and f"invoice:{invoice}"` gives whatever false value it met.
            name = templates.as_name(given) if given and given is not True else None
        except CodeFailed as error:
            raise Blocked(str(error)) from None
        except (LookupError, ValueError) as error:
            cause = error if is_ours(error) else withheld(error, f"naming {self._tool.name}")
            raise Blocked(f"{self._tool.name} cannot name this action: {cause}.") from None
        if name is None:
            raise Blocked(f"The once= function of {self._tool.name} gave no name.")
        return clean(name)

    async def needs_approval(self) -> bool:
        if not callable(when := self._tool.policy.when):
            return when
        try:
            verdict = await self._consult("predicate", when)
            with self._failing("predicate"):
                return guard_verdicts.wants_approval(when, verdict)
        except (CodeFailed, Blocked):
            return True

    async def policy(self) -> Policy:
        """Who may decide, as of now."""
        given: Any = self._tool.policy.approvers
        if given is None:
            return Policy()
        if self._policy is None:
            given = await self._consult("approvers function", given) if callable(given) else given
            with self._failing("approvers function"):
                self._policy = Policy.needing(needs_of(given), self._ctx.user)
        return self._policy

    async def summary(self) -> str:
        """A fresh one raises `Blocked` if it fails. Any other gives way to the call itself."""
        policy, shown = self._tool.policy, self._arguments.shown
        if isinstance(given := policy.summary, str):
            fields = shown | templates.fields_in(given, self._arguments.python)
            return await aside_if_large(shown, fill, given, fields)
        # As it was before anyone approved, or it would differ for that reason alone.
        code = ToolCode(
            self._tool, replace(self._ctx, approved_by=None, signers=()), self._arguments
        )
        try:
            if given and (made := await code._consult("summary function", given)) is not None:
                with self._failing("summary function"):
                    if isinstance(made, Exception):  # Returned, and meant to be raised.
                        raise made
                    return str(made)
            if given:
                raise CodeFailed(f"The summary function of {self._tool.name} gave nothing.")
        except (CodeFailed, Blocked) as error:
            if policy.fresh:
                raise Blocked(str(error)) from None
        return await aside_if_large(shown, default_summary, self._tool.name, shown)

    async def is_waivable(self) -> bool:
        if not self._tool.policy.waivable or self._ctx.undoes:
            return False
        policy = await self.policy()
        return not (policy.for_user or any(need.requester for need in policy.needs or ()))

    async def request(self, ask: Ask) -> NewRequest:
        """It is for the tool's own approvers, unless only rules with groups of their own ask."""
        approval, names = self._tool.policy, [each.name for each in ask.rulings]
        distinct = dict.fromkeys((each.name, tuple(each.groups)) for each in ask.rulings)
        rules = [RuleNeed(name=name, groups=list(groups)) for name, groups in distinct]
        own = ask.own or not (rules and all(rule.groups for rule in rules))
        policy = (await self.policy()).with_rules(rules) if own else Policy.of_rules(rules)
        new = NewRequest(
            "approval",
            self._arguments.shown,
            await self.summary(),
            policy=policy,
            expires_at=deadline(seconds_of(approval.timeout)),
            cautions=ask.cautions,
            rivals=ask.rivals,
            fresh=approval.fresh,
            reasons=names,
            rules_version=ask.version,
        )
        new = followed_up(new, approval)
        if not own:
            return replace(new, escalation=None, reread=False)
        for_others = (ask.rivals or rules) and not ask.doubted
        if policy.for_user and for_others and not await self.needs_approval():
            return replace(new, policy=Policy(rules=rules), reread=False)  # Nothing to confirm.
        return new

    async def _consult(self, role: str, rule: Callable[..., Any]) -> Any:
        available, name = await _copied_for(rule, self._arguments, self._ctx), self._tool.name
        with self._failing(role, KeepsCrashing):
            async with crashes.limited(f"the {role} of {name}", self._tool.retries, self._ctx.key):
                with self._failing(role):
                    async with asyncio.timeout(self._tool.timeout):
                        return await invoke_by_name(rule, available)

    @contextmanager
    def _failing(self, role: str, errors: type[Exception] = Exception) -> Iterator[None]:
        try:
            yield
        except Blocked:
            raise
        except errors as error:
            rule = f"{role} of {self._tool.name}"
            cause = error if isinstance(error, KeepsCrashing) else withheld(error, f"the {rule}")
            raise CodeFailed(f"The {rule} failed: {cause}") from None


async def _copied_for(
    function: Callable[..., Any], arguments: Arguments, ctx: ToolContext
) -> dict[str, Any]:
    """So that it cannot change what the body gets."""
    named = named_by(function, arguments.python)
    return await aside_if_large(arguments.shown, deepcopy, named) | {"ctx": ctx}


def followed_up(new: NewRequest, approval: Approval) -> NewRequest:
    """The request, with what the policy does while it waits."""
    if every := seconds_of(approval.remind):
        new = replace(new, reminder=Reminder(every=every, at=now() + timedelta(seconds=every)))
    if escalate := approval.escalate:
        [to], after = needs_of(escalate.to), timedelta(seconds=seconds_of(escalate.after))
        new = replace(new, escalation=Escalation(to=to, at=now() + after))
    return replace(new, reread=callable(approval.approvers))


async def reconcile(tool: Tool, ctx: ToolContext, arguments: Arguments) -> Finding:
    try:
        async with crashes.limited(
            f"the reconcile= function of {tool.name}", tool.retries, ctx.key
        ):
            return await _found(tool, ctx, arguments)
    except crashes.KeepsCrashing as error:
        return Crashed(f"reconcile= could not tell: {error}.")


async def _found(tool: Tool, ctx: ToolContext, arguments: Arguments) -> Finding:
    assert tool.reconcile
    try:
        available = await _copied_for(tool.reconcile, arguments, ctx)
        async with asyncio.timeout(tool.timeout):
            found = await invoke_by_name(tool.reconcile, available)
            reading = await Reading(found).finish()
            is_false = _is_false(reading)
    except ToolError as error:
        return Declined(results.tool_error(str(error), error.retry), str(error))
    except Exception as error:
        told = withheld(error, f"the reconcile= function of {tool.name}")
        return Crashed(f"reconcile= raised {told.rstrip('.')}.")
    if isinstance(found, Pending):
        return Deferred(seconds_of(found.timeout))
    if isinstance(found, BaseException):  # A slip gives the error that it meant to raise.
        return Crashed("reconcile= could not tell.")
    if is_false:
        return Crashed(
            "reconcile= could not tell: a false or empty value is no answer. It returns the "
            "result, or raises ToolError if nothing happened."
        )
    result = await aside_if_large(reading.data, result_of, reading, final=tool.return_directly)
    return Returned(replace(result, by="reconcile"))


def _is_false(reading: Reading) -> bool:
    """As a search that found nothing is, also when it gives a cursor or a data frame."""
    with suppress(ValueError, TypeError):  # A frame or an array won't say.
        if not reading.returned:
            return True
    return not (reading.data or reading.too_large or reading.problem)
