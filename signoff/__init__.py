"""LLM agents that take real actions: durable on Temporal, approved by people, never twice."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signoff.agent import Agent, Recovery
    from signoff.approval import REQUESTER, Approval
    from signoff.client import Client, connect
    from signoff.client.run import Run
    from signoff.context import ToolContext
    from signoff.errors import Blocked, RequestRefused, RunFailed, SignoffError, ToolError
    from signoff.model import Model
    from signoff.plugin import SignoffPlugin
    from signoff.tools import ask_user, tool
    from signoff.worker import Worker

__all__ = [
    "REQUESTER",
    "Agent",
    "Approval",
    "Blocked",
    "Client",
    "Model",
    "Recovery",
    "RequestRefused",
    "Run",
    "RunFailed",
    "SignoffError",
    "SignoffPlugin",
    "ToolContext",
    "ToolError",
    "Worker",
    "ask_user",
    "connect",
    "tool",
]

# Loaded on first use: `signoff --help` and Temporal's sandbox both import this package.
_MODULES = {
    "agent": ("Agent", "Recovery"),
    "approval": ("REQUESTER", "Approval"),
    "client": ("Client", "connect"),
    "client.run": ("Run",),
    "context": ("ToolContext",),
    "errors": ("Blocked", "RequestRefused", "RunFailed", "SignoffError", "ToolError"),
    "model": ("Model",),
    "plugin": ("SignoffPlugin",),
    "tools": ("ask_user", "tool"),
    "worker": ("Worker",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"signoff.{module}"), name)
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
