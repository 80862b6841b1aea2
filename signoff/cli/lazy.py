"""Imports that wait until they are used. `--help` loads every command, and must be quick."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any


class _StandIn:
    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = cache(load)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)


@contextmanager
def lazy_imports() -> Iterator[None]:
    """Each name that the block imports is loaded when it is first called or looked into.

    It is not the thing itself, so `except` and `isinstance` need `module.Class`.
    """
    usual = builtins.__import__

    def member(module: str, name: str) -> Any:
        return getattr(usual(module, fromlist=[name]), name)

    def later(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not (globals and globals.get("__name__", "").startswith("signoff.cli.")):
            return usual(name, globals, locals, fromlist, level)  # Another thread's import.
        if not fromlist:
            return _StandIn(partial(usual, name))
        return SimpleNamespace(**{each: _StandIn(partial(member, name, each)) for each in fromlist})

    builtins.__import__ = later
    try:
        yield
    finally:
        builtins.__import__ = usual
