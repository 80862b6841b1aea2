"""Test agents with no key: script the model, decide requests, crash a step, count effects."""

from signoff.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
