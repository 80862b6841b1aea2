"""Calling users' functions: sync or async, with the arguments that they name."""

import asyncio
import contextvars
import difflib
import inspect
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any


async def invoke(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call `function`. A sync one gets a thread, so that heartbeats go on."""
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    result = await _in_thread(lambda: function(**arguments))
    return await result if inspect.iscoroutine(result) else result


async def invoke_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call `function` with those of `available` that it names."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return await invoke(
        function, {k: v for k, v in available.items() if takes_all or k in parameters}
    )


def check_names(function: Callable[..., Any], names: Collection[str], role: str) -> None:
    """Fail unless `invoke_by_name` can call `function` from `ctx` and `names`."""
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "ctx" or name in names:
            continue
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        # A default would hide a typo, and the predicate would then judge the default.
        if parameter.default is parameter.empty or difflib.get_close_matches(name, names, 1, 0.85):
            known = (
                f"the tool's parameters are {', '.join(names)}" if names else "the tool has none"
            )
            raise TypeError(f"{role} takes {name!r}, but {known}.")


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    # Not a pool: hung tools would fill it, and would keep the worker from exiting.
    future: Future[Any] = Future()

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
