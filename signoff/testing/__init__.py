"""Test agents with no key: script the model, decide requests, crash a step, count effects."""

from signoff.testing.direct import Called, call_tool
from signoff.testing.kit import Kit
from signoff.testing.scripted import ScriptedModel, call

__all__ = ["Called", "Kit", "ScriptedModel", "call", "call_tool"]
