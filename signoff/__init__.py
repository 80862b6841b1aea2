"""LLM agents that take real actions: durable on Temporal, approved by people, never twice."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signoff.client import Client as Client
    from signoff.client import call_sync as call_sync
    from signoff.client import connect as connect
    from signoff.client.run import Run as Run
    from signoff.define.agent import Agent as Agent
    from signoff.define.agent import Recovery as Recovery
    from signoff.define.approval import REQUESTER as REQUESTER
    from signoff.define.approval import AllOf as AllOf
    from signoff.define.approval import Approval as Approval
    from signoff.define.approval import Escalate as Escalate
    from signoff.define.approval import Group as Group
    from signoff.define.context import ToolContext as ToolContext
    from signoff.define.files import File as File
    from signoff.define.model import Model as Model
    from signoff.define.person import Person as Person
    from signoff.define.tools import Pending as Pending
    from signoff.define.tools import ask_user as ask_user
    from signoff.define.tools import tool as tool
    from signoff.errors import Blocked as Blocked
    from signoff.errors import RequestRefused as RequestRefused
    from signoff.errors import RunFailed as RunFailed
    from signoff.errors import SignoffError as SignoffError
    from signoff.errors import ToolError as ToolError
    from signoff.hosting.worker import SignoffPlugin as SignoffPlugin
    from signoff.hosting.worker import Worker as Worker
    from signoff.temporal.encryption import data_converter as data_converter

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
    "define.tools": ("Pending", "ask_user", "tool"),
    "hosting.worker": ("SignoffPlugin", "Worker"),
    "temporal.encryption": ("data_converter",),
}

if not TYPE_CHECKING:
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"signoff.{module}"), name)
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
