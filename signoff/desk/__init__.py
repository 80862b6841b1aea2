"""A service desk built on signoff's public API alone. Start reading at `tools.py`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signoff.desk.app import desk, ledger, lifespan, open_desk

__all__ = ["desk", "ledger", "lifespan", "open_desk"]

SAMPLE_USER = "zhangsan"

if not TYPE_CHECKING:
    # Loaded on first use: a command that only starts a run needs no database and no tools.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("signoff.desk.app"), name)
        raise AttributeError(f"module 'signoff.desk' has no attribute {name!r}")
