"""The hooks, in the order that they run."""

import difflib
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from signoff.define.context import RunContext, ToolContext
from signoff.define.model import Message, Model, ModelRequest, Reply
from signoff.events import RunFinished, Usage


@dataclass(frozen=True, kw_only=True)
class ModelContext(RunContext):
    """The model call that a hook is serving.

    Attributes:
        complete: Asks `model` something aside. It counts in the run's usage; no reader sees it.
        recall: Reads a JSON value that a hook kept for this conversation, or None.
        remember: Keeps a JSON value for this conversation's later turns and runs, on any worker.
    """

    model: Model
    complete: Callable[[Sequence[Message]], Awaitable[str]]
    recall: Callable[[str], Awaitable[Any]]
    remember: Callable[[str, Any], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class Observation:
    """The start or end of one attempt at a model or tool call. `name` is the model's or tool's."""

    kind: Literal["model", "tool"]
    phase: Literal["start", "end", "error"]
    name: str
    seconds: float = 0
    error: BaseException | None = None
    usage: Usage | None = None


class Middleware:
    """Override the hooks that you need. They run on the worker, inside activities.

    The worker's middleware comes first, then the agent's. `before_` hooks run in that order,
    `after_` hooks in reverse, and the first `around_` hook is the outermost. Any hook can run
    again after a crash, up to the moment that its step is stored.
    """

    def __init_subclass__(cls) -> None:
        hooks = [name for name in vars(Middleware) if not name.startswith("_")]
        for name, method in vars(cls).items():
            if name in hooks and not inspect.iscoroutinefunction(method):
                raise TypeError(f"{cls.__name__}.{name} must be `async def`.")
            # A check in a misnamed hook would silently never run.
            looks_like_one = name.startswith(("before_", "around_", "after_"))
            if looks_like_one and name not in hooks and inspect.isfunction(method):
                (nearest,) = difflib.get_close_matches(name, hooks, 1, 0)
                raise TypeError(f"{cls.__name__}.{name} is not a hook. Did you mean {nearest}?")

    async def before_run(self, ctx: RunContext, input: Sequence[Message]) -> None:
        """Raise `Blocked` to fail the run before its first model call, or to refuse a task."""

    async def before_model(self, ctx: ModelContext, request: ModelRequest) -> ModelRequest:
        """Return the request to send. The stored transcript stays as it is."""
        return request

    async def around_model(
        self,
        ctx: ModelContext,
        request: ModelRequest,
        proceed: Callable[[ModelRequest], Awaitable[Reply]],
    ) -> Reply:
        """Wrap one attempt, or answer in its place."""
        return await proceed(request)

    async def after_model(self, ctx: ModelContext, reply: Reply) -> Reply:
        """Return the reply to store. With this hook, readers get no text until it has run."""
        return reply

    async def around_tool(
        self,
        ctx: ToolContext,
        tool: str,
        arguments: Mapping[str, Any],
        proceed: Callable[[], Awaitable[Any]],
    ) -> Any:
        """Wrap the body of a call that has passed the gate. `proceed` works once."""
        return await proceed()

    async def after_run(self, ctx: RunContext, finished: RunFinished) -> None:
        """Runs once the run's end is stored. An exception here is logged and changes nothing."""

    async def observe(self, ctx: RunContext, observation: Observation) -> None:
        """Watch model and tool calls. An exception here is logged and changes nothing."""
