"""LLM agents that take real actions: durable on Temporal, approved by people, never twice."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signoff.client import Client, call_sync, connect
    from signoff.client.run import Run
    from signoff.define.agent import Agent, Recovery
    from signoff.define.approval import REQUESTER, AllOf, Approval, Escalate, Group
    from signoff.define.context import ToolContext
    from signoff.define.files import File
    from signoff.define.model import Model
    from signoff.define.person import Person
    from signoff.define.tools import Pending, ask_user, tool
    from signoff.errors import Blocked, RequestRefused, RunFailed, SignoffError, ToolError
    from signoff.hosting.plugin import SignoffPlugin
    from signoff.hosting.worker import Worker

__all__ = [
    "REQUESTER",
    "Agent",
    "AllOf",
    "Approval",
    "Blocked",
    "Client",
    "Escalate",
    "File",
    "Group",
    "Model",
    "Pending",
    "Person",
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
    "call_sync",
    "connect",
    "tool",
]

# Loaded on first use: `signoff --help` and Temporal's sandbox both import this package.
_MODULES = {
    "define.agent": ("Agent", "Recovery"),
    "define.approval": ("REQUESTER", "AllOf", "Approval", "Escalate", "Group"),
    "client": ("Client", "call_sync", "connect"),
    "client.run": ("Run",),
    "define.context": ("ToolContext",),
    "errors": ("Blocked", "RequestRefused", "RunFailed", "SignoffError", "ToolError"),
    "define.files": ("File",),
    "define.model": ("Model",),
    "define.person": ("Person",),
    "hosting.plugin": ("SignoffPlugin",),
    "define.tools": ("Pending", "ask_user", "tool"),
    "hosting.worker": ("Worker",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"signoff.{module}"), name)
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
