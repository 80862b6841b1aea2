"""The tool that a reversal runs. It is made from the original's, and passes the gate like any."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from signoff.core.state import reversal_name
from signoff.define.approval import REQUESTER, AllOf, Approval, Group, Part, needs_of
from signoff.define.callables import invoke_by_name, named_by
from signoff.define.parameters import Arguments, InvalidArguments, annotation_of, explain
from signoff.define.tools import Tool
from signoff.errors import Blocked
from signoff.events import Need
from signoff.gate.tool_code import rebound
from signoff.store.calls.undos import Original
from signoff.text import call_text, cut, to_json


def reversal(forward: Tool, original: Original) -> Tool:
    call, undo = original.call, forward.undo
    shown = cut(call_text(call.tool, call.arguments or {}), 500)
    plain = Tool(
        name=reversal_name(call.tool),
        description=f"Undo {call.tool}.",
        parameters=_AsItRan(forward, original),
        function=lambda **_: f"{call.key} was already undone, by {original.undone_by}.",
        timeout=forward.timeout,
        retries=forward.retries,
    )
    if original.undone_by:
        return replace(plain, read_only=True)
    if call.status != "ok":
        return _refusing(plain, f"Call {call.key}, {shown}, may or may not have happened.")
    if undo is None:
        return _refusing(plain, f"{call.tool} has no undo=, so call {call.key} stands.")
    own = undo if isinstance(undo, Tool) else replace(plain, function=undo, context_name="ctx")
    return replace(
        own,
        name=plain.name,
        former_name=own.name,
        sensitive=(),  # The original's apply.
        parameters=plain.parameters,
        function=_by_name(own.function),
        once=lambda: f"undo:{call.key}",
        approval=_policy(forward.policy, original, shown),
    )


def _policy(forward: Approval, original: Original, shown: str) -> Approval:
    """The predicate is not asked again: the original call may itself have changed its answer."""
    was = original.shown
    ran = f"It ran at {was.at:%Y-%m-%d %H:%M} UTC" if was.at else "It ran"
    signed = f"signed by {', '.join(was.signers)}" if was.signers else "with no signature"
    summary = (
        f"Undo {shown}, as {original.undo_by} asks.\n"
        + (f"Their reason: {' '.join(was.comment.split())}\n" if was.comment else "")
        + f"That call, {was.key}, returned: {was.result}\n{ran}, {signed}."
    )
    if callable(forward.approvers) and original.places:
        forward = replace(forward, approvers=_held_to(original.places, forward.approvers))
    return replace(forward, when=original.needed_approval, summary=lambda: summary, lowerable=())


def _held_to(places: list[Need], approvers: Callable[..., Any]) -> Callable[..., Any]:
    """The function may change only names: once paid, a vendor is no longer new to the CFO."""

    def shape(needs: list[Need]) -> list[tuple[list[str], bool]]:
        return [(need.groups, need.requester) for need in needs]

    def part(place: Need) -> Part:
        user: list[Any] = [REQUESTER] if place.requester else []
        return [*place.names, *map(Group, place.groups), *user]

    async def held(**available: Any) -> Any:
        today = await invoke_by_name(approvers, available)
        seats = [need for need in needs_of(today) for _ in range(need.count)]
        return today if shape(seats) == shape(places) else AllOf(*map(part, places))

    return held


def _refusing(tool: Tool, reason: str) -> Tool:
    def refuse(**_: Any) -> NoReturn:
        raise Blocked(f"{reason} The undo stops here. Earlier calls can be undone by their keys.")

    return replace(tool, guard=refuse, function=refuse)


def _by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """Sync stays sync, since at a timeout the gate must know that it cannot be stopped."""

    def sync(**available: Any) -> Any:
        return function(**named_by(function, available))

    async def async_(**available: Any) -> Any:
        return await sync(**available)

    return async_ if inspect.iscoroutinefunction(function) else sync


class _AsItRan:
    """A reversal's parameters: the original call's arguments, whatever is sent, and its result."""

    def __init__(self, forward: Tool, original: Original) -> None:
        self._forward, self._call = forward, original.call
        self.names = [*forward.parameters.names, "result"]
        self.schema, self.types = forward.parameters.schema, forward.parameters.types
        self.aliases = forward.parameters.aliases

    def validate(self, text: str) -> Arguments:
        ran = self._call.arguments or {}
        arguments, _ = rebound(self._forward, self._call.source, ran)
        if arguments.shown | ran != arguments.shown:  # A parameter added since does no harm.
            raise InvalidArguments(
                f"The parameters of {self._call.tool} have changed since it ran."
            )
        if "result" in self._forward.parameters.names:
            return Arguments(arguments.python, ran)
        return Arguments(arguments.python | {"result": self._result()}, ran)

    def _result(self) -> Any:
        undo = self._forward.undo
        function = undo.function if isinstance(undo, Tool) else undo
        if function is None or self._call.status != "ok":
            return None
        wanted = TypeAdapter(annotation_of(function, "result", self._forward.name))
        try:
            return wanted.validate_json(to_json(self._call.output))
        except ValidationError as error:
            message = f"The result of {self._call.key} doesn't fit the undo function's `result`"
            raise InvalidArguments(f"{message}: {explain(error)}") from None
