"""Importing what `signoff worker` is pointed at."""

import inspect
import os
import sys
import sysconfig
import traceback
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from importlib import import_module
from pathlib import Path
from typing import Any

import signoff.hosting.worker  # noqa: F401  Before the user's files can shadow what it imports.
from signoff.define.agent import Agent
from signoff.errors import SignoffError
from signoff.text import describe


def load_agent(target: str) -> Agent:
    module, name = _split(target)
    names = _import(module, name)
    if isinstance(agent := names.get(name), Agent):
        return agent
    found = [f"{module}:{key}" for key, value in names.items() if isinstance(value, Agent)]
    remedy = f"Use {' or '.join(found)}." if found else "Define one with signoff.Agent(...)."
    cause = f"{module} has no Agent named {name!r}" if name else f"{target!r} is not MODULE:AGENT"
    raise SignoffError("invalid_input", f"{cause}. {remedy}")


async def enter_lifespan(target: str, stack: AsyncExitStack) -> Any:
    """What the lifespan yields. It is a generator or a context manager, sync or async."""
    module, name = _split(target)
    function = _import(module, name).get(name) if name else None
    if inspect.isasyncgenfunction(function):
        function = asynccontextmanager(function)
    elif inspect.isgeneratorfunction(function):
        function = contextmanager(function)
    try:
        manager = function() if callable(function) else None
        if isinstance(manager, AbstractAsyncContextManager):
            return await stack.enter_async_context(manager)
        if isinstance(manager, AbstractContextManager):
            return stack.enter_context(manager)
    except Exception as error:
        message = f"The lifespan {target} failed: {_located(error)}. Fix that and start again."
        raise SignoffError("lifespan_failed", message) from error
    if inspect.iscoroutine(manager):
        manager.close()
    message = f"{target!r} is not a lifespan. Give MODULE:FUNCTION, of a function that yields deps."
    raise SignoffError("invalid_input", message)


def _split(target: str) -> tuple[str, str]:
    """A file's path, as the shell completes it, stands for its module."""
    module, _, name = target.partition(":")
    return module.removeprefix("./").removesuffix(".py").replace("/", "."), name


def _import(module: str, name: str) -> dict[str, Any]:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found = import_module(module)
        return {name: getattr(found, name, None)} | vars(found)  # It may load `name` lazily.
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name
        if not module[:1].isidentifier() or f"{module}.".startswith(f"{missing}."):
            message = f"There is no module {module!r} in {os.getcwd()}. Start from its folder."
        else:
            message = f"Cannot import {module}: {_located(error)}. Fix that and start again."
        raise SignoffError("import_failed", message) from error


def _located(error: Exception) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    folders = [
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("purelib"),
        Path(__file__).parents[1],
    ]
    not_theirs = ("<", *(f"{folder}{os.sep}" for folder in folders))
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(not_theirs)]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return describe(error).rstrip(".") + where
