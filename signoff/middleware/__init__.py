"""Hooks around a run, its model calls and its tool calls."""

from signoff.define.context import RunContext
from signoff.define.middleware import Middleware, ModelContext, Observation
from signoff.define.model import ModelRequest, Reply, ToolCall
from signoff.events import Usage
from signoff.middleware.long_conversations import ShortenToolResults, SummariseHistory

__all__ = [
    "Middleware",
    "ModelContext",
    "ModelRequest",
    "Observation",
    "Reply",
    "RunContext",
    "ShortenToolResults",
    "SummariseHistory",
    "ToolCall",
    "Usage",
]
