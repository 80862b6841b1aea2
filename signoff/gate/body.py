"""Running a tool's body once, and saying what is known about how it went."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from signoff.core import results
from signoff.core.state import Crashed, Declined, Deferred, Outcome, Question, Returned
from signoff.define.approval import seconds_of
from signoff.define.callables import NO_FAILURES, aside_if_large, invoke
from signoff.define.context import Asked, ToolContext
from signoff.define.parameters import Arguments
from signoff.define.tools import Pending, Tool
from signoff.errors import Blocked, ToolError
from signoff.gate.result_json import Reading, result_of
from signoff.middleware import Middleware
from signoff.step import crashes, hooks
from signoff.step.activity import log, note_withheld
from signoff.withheld import audited, withheld

_SECONDS_TO_STOP = 1

_under_way: list[str] = []


def is_under_way(key: str) -> bool:
    """Whether this process runs that call's body, though its attempt may have been given up."""
    return key in _under_way


@contextmanager
def _running(key: str) -> Iterator[None]:
    _under_way.append(key)
    try:
        yield
    finally:
        _under_way.remove(key)


class Body:
    """After a timeout, `late` is the task that may yet find out what happened."""

    def __init__(
        self, tool: Tool, ctx: ToolContext, arguments: Arguments, middleware: Sequence[Middleware]
    ) -> None:
        self.late: asyncio.Task[Outcome] | None = None
        self._tool = tool
        self._ctx = ctx
        self._arguments = arguments
        self._middleware = middleware
        self._spent = False
        self._may_have_acted = False
        self._returned = False
        self._error: BaseException | None = None
        self._reading: Reading | None = None
        self._stopped = False

    async def run(self) -> Outcome:
        outcome = await self._within_timeout()
        if self._reading and isinstance(pending := self._reading.returned, Pending):
            return Deferred(seconds_of(pending.timeout))  # Whatever a hook made of that.
        if self.late and self.late.cancelling() and self._may_have_acted:
            await asyncio.wait([self.late], timeout=_SECONDS_TO_STOP)
        if isinstance(outcome, Crashed) and is_under_way(self._ctx.key):
            return Crashed(outcome.reason, "body")
        return outcome

    async def _within_timeout(self) -> Outcome:
        task = asyncio.create_task(self._through_hooks())
        try:
            await asyncio.wait([task], timeout=self._tool.timeout)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            self._stopped = True
        if task.done() and not task.cancelled():
            return task.result()
        if self._wrote():
            task.cancel()
            return self._in_spite_of_the_hooks("did not return")
        if task.done():
            return Crashed("The tool was cancelled.")
        self.late = task
        reason = f"The tool timed out after {self._tool.timeout:g} s."
        if self._tool.read_only or inspect.iscoroutinefunction(self._tool.function):
            task.cancel()
            return Crashed(reason)
        return Crashed(f"{reason} Its thread cannot be stopped, and may yet finish.")

    async def _through_hooks(self) -> Outcome:
        tool = self._tool
        proceed: Callable[[], Awaitable[Any]] = partial(_awaited, self._invoke)
        for layer in hooks.overriding(self._middleware, "around_tool")[::-1]:
            shown = await aside_if_large(self._arguments.shown, deepcopy, self._arguments.shown)
            proceed = partial(_awaited, layer.around_tool, self._ctx, tool.name, shown, proceed)
        try:
            value = await proceed()
            if value is None and not self._returned:
                raise ToolError("An around_tool hook gave no result, and neither did the tool.")
            reading = await self._read_again(value)
        except Asked as asked:
            return Question(asked.question)
        except (asyncio.CancelledError, *NO_FAILURES):
            raise
        except BaseException as error:
            if not self._wrote():
                return await self._failed(error)
            return self._in_spite_of_the_hooks(f"raised {withheld(error, 'a hook')}")
        finally:
            self._spent = True
        if self._may_have_acted and not self._returned:  # Nor can it say that a write is done.
            if self._error is None:
                return Crashed("A hook did not wait for the tool.")
            return await self._crashed(self._error)
        return await aside_if_large(reading.data, self._result, reading)

    def _wrote(self) -> bool:
        return self._may_have_acted and self._returned

    def _in_spite_of_the_hooks(self, failed: str) -> Outcome:
        """A write that has returned is done. But the hook may be there to mask its result."""
        assert self._reading
        kept = audited(f"the result of {self._ctx.key}", result_of(self._reading).text)
        message = f"The tool returned, but a hook then {failed}. The result is withheld{kept}."
        log.warning("%s: %s", self._tool.name, message)
        advice = "The action is done. Don't repeat it."
        return Returned(results.problem("ok", "result_withheld", message, advice))

    async def _failed(self, error: BaseException) -> Outcome:
        if not isinstance(error, ToolError | Blocked):
            return await self._crashed(error)
        if self._may_have_acted:  # A hook cannot say that nothing happened once a write has run.
            return await self._crashed(self._error or error)
        if isinstance(error, Blocked):
            return Declined(replace(results.blocked(str(error)), declined=True), str(error))
        return Declined(results.tool_error(str(error), error.retry), str(error))

    async def _crashed(self, error: BaseException) -> Crashed:
        told = withheld(error, self._tool.name)
        if self._stopped:  # After its timeout, when its step may be over.
            await note_withheld(crashes.worker_store.get())
        return Crashed(f"The tool raised {told.rstrip('.')}.")

    def _result(self, reading: Reading) -> Outcome:
        tool = self._tool
        if isinstance(reading.returned, Pending):
            return Deferred(seconds_of(reading.returned.timeout))
        if isinstance(reading.returned, Returned | Declined | Crashed):  # From a wrapped server.
            return reading.returned
        if reading.problem:
            log.warning("%s returned, but %s", tool.name, reading.problem)
        return Returned(result_of(reading, final=tool.return_directly, wrote=not tool.read_only))

    async def _invoke(self) -> Any:
        tool = self._tool
        if self._spent:
            raise RuntimeError("around_tool can call proceed() only once, before it returns.")
        self._spent, self._may_have_acted = True, not tool.read_only
        context = {tool.context_name: self._ctx} if tool.context_name else {}
        try:
            async with hooks.observed(self._middleware, self._ctx, "tool", tool.name):
                reading = await self._call(self._arguments.python | context)
        except (ToolError, Blocked):
            # An iterator that fails halfway cannot say that nothing happened.
            self._may_have_acted &= self._reading is not None
            raise
        except BaseException as error:
            self._error = error
            raise
        self._returned = True
        return reading.data if reading.used_up else reading.returned

    async def _call(self, arguments: dict[str, Any]) -> Reading:
        """Call the function and read what it returns: drawing on an iterator runs its code."""
        function = self._tool.function

        def begin_reading(value: Any) -> Reading:
            self._reading = Reading(value, lambda: self._stopped)
            return self._reading

        def in_its_thread(**arguments: Any) -> Any:
            with _running(self._ctx.key):  # A thread goes on when the wait for it is cancelled.
                value = function(**arguments)
                return value if inspect.isawaitable(value) else begin_reading(value).now()

        is_async = inspect.iscoroutinefunction(function)
        with _running(self._ctx.key):
            value = await invoke(function if is_async else in_its_thread, arguments)
            return await (self._reading or begin_reading(value)).finish()

    async def _read_again(self, value: Any) -> Reading:
        """What came out of the hooks, any of which may have changed the value, even in place."""
        first, hooked = self._reading, hooks.overriding(self._middleware, "around_tool")
        if first and (not hooked or (first.too_large and first.used_up)):
            return first
        return await Reading(value, lambda: self._stopped).finish()


async def _awaited(layer: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    value = await layer(*arguments)
    while inspect.isawaitable(value):  # A hook's `return proceed()`, with no `await`.
        value = await value
    return value
