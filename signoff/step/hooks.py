"""Running middleware so that a failing hook has a known consequence."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from copy import deepcopy
from typing import Any, Literal, cast

from signoff.define.callables import contained
from signoff.define.context import Asked, RunContext
from signoff.define.guard_verdicts import refusal
from signoff.define.model import Message
from signoff.errors import Blocked, SignoffError
from signoff.middleware import Middleware, Observation
from signoff.step import crashes
from signoff.step.activity import log
from signoff.step.host import Scope
from signoff.store.db.transaction import Superseded
from signoff.wire import ModelFault
from signoff.withheld import is_ours, withheld

_OBSERVER_SECONDS = 5


def overriding(middleware: Sequence[Middleware], hook: str) -> list[Middleware]:
    return [m for m in middleware if getattr(type(m), hook) is not getattr(Middleware, hook)]


@contextmanager
def failing_the_run() -> Iterator[None]:
    try:
        with contained():
            yield
    except (ModelFault, Superseded):
        raise
    except Blocked as blocked:
        raise SignoffError("blocked", str(blocked)) from None
    except crashes.KeepsCrashing as error:
        raise SignoffError("middleware_failed", f"A hook failed: {error}.") from None
    except Exception as error:
        if isinstance(error, SignoffError) and is_ours(error):
            raise
        message = f"A hook raised {withheld(error, 'a hook')}"
        raise SignoffError("middleware_failed", message) from None


async def before_run(
    middleware: Sequence[Middleware], ctx: RunContext, messages: list[Message]
) -> None:
    """Raise `SignoffError` unless every hook lets these messages through."""
    for layer in overriding(middleware, "before_run"):
        with failing_the_run():
            async with crashes.limited(f"{type(layer).__name__}.before_run"):
                verdict = await cast(Any, layer).before_run(ctx, deepcopy(messages))
            if (reason := refusal(layer.before_run, verdict)) is not None:
                raise Blocked(reason or "A hook refused this run.")


async def before_task(sub: Scope, task: str) -> None:
    """Raise `Blocked` unless a sub-agent's own hooks let it begin, as they would a run of it."""
    assert sub.agent
    own = [layer for layer in sub.agent.middleware if layer not in sub.root.middleware]
    try:
        await before_run(own, RunContext(**sub.context), [{"role": "user", "content": task}])
    except SignoffError as error:
        if error.code not in ("blocked", "middleware_failed"):
            raise
        raise Blocked(error.message) from None


@asynccontextmanager
async def harmless(layer: Middleware) -> AsyncIterator[None]:
    try:
        with contained():
            yield
    except Exception as error:
        told = withheld(error, type(layer).__name__)
        log.warning("%s failed, and the run goes on: %s", type(layer).__name__, told)


@asynccontextmanager
async def observed(
    middleware: Sequence[Middleware], ctx: RunContext, kind: Literal["model", "tool"], name: str
) -> AsyncIterator[dict[str, Any]]:
    """Tell observers of a call. What the block puts in the dict joins the `end` observation."""

    async def tell(phase: Literal["start", "end", "error"], **fields: Any) -> None:
        for layer in overriding(middleware, "observe"):
            async with harmless(layer), asyncio.timeout(_OBSERVER_SECONDS):
                await layer.observe(ctx, Observation(kind=kind, phase=phase, name=name, **fields))

    await tell("start")
    began = time.perf_counter()
    fields: dict[str, Any] = {}
    try:
        yield fields
    except Asked:
        await tell("end", seconds=time.perf_counter() - began)
        raise
    except (Exception, asyncio.CancelledError) as error:
        await tell("error", seconds=time.perf_counter() - began, error=error)
        raise
    await tell("end", seconds=time.perf_counter() - began, **fields)
