"""Calling users' functions: sync or async, with the arguments that they name."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

from signoff.define.context import Asked
from signoff.text import is_large
from signoff.withheld import Contained

P = ParamSpec("P")
T = TypeVar("T")


class Crash(BaseException):
    """Stands for a worker's death in tests. Nothing records it, and Temporal tries again."""


NO_FAILURES = (Asked, Crash, KeyboardInterrupt, GeneratorExit)


async def invoke(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call `function`. A sync one gets a thread, so that heartbeats go on."""
    if inspect.iscoroutinefunction(function):
        result = await function(**arguments)
    else:
        result = await _in_thread(lambda: function(**arguments))
    while inspect.isawaitable(result):  # A forgotten `await` must not pass for work done.
        result = await result
    return result


async def invoke_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call `function` with those of `available` that it names."""
    with contained():
        return await invoke(function, named_by(function, available))


async def aside_if_large(about: Any, work: Callable[P, T], /, *a: P.args, **k: P.kwargs) -> T:
    """Do work that grows with `about`, a text or a JSON value, and keep the event loop free.

    A context variable that `work` sets may be lost.
    """
    return await _in_thread(partial(work, *a, **k)) if is_large(about) else work(*a, **k)


@contextmanager
def contained() -> Iterator[None]:
    """Make an ordinary error of what would pass `except Exception` and stop a step or a worker."""
    try:
        yield
    except (Exception, *NO_FAILURES):
        raise
    except BaseException as error:
        # Code that awaits a cancelled task of its own raises the same as a cancelled step.
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise Contained(type(error).__name__) from error


def named_by(function: Callable[..., Any], available: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {k: v for k, v in available.items() if takes_all or k in parameters}


def check_parameters(function: Callable[..., Any], names: Collection[str], role: str) -> None:
    """Fail unless `invoke_by_name` can call `function` from `ctx` and `names`."""
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "ctx" or name in names:
            continue
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        # Even with a default, which would hide a typo and be judged in the argument's place.
        if name not in bound_keywords(function):
            known = (
                f"the tool's parameters are {', '.join(names)}" if names else "the tool has none"
            )
            raise TypeError(f"{role} takes {name!r}, but {known}.")


def bound_keywords(function: Callable[..., Any]) -> Collection[str]:
    return function.keywords if isinstance(function, partial) else ()


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    # Not a pool: hung tools would fill it, and would keep the worker from exiting.
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration as error:  # An asyncio future cannot carry it.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(future)
