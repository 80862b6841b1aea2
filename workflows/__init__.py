"""Deterministic code: what happens next. `run_agent` is for use in your own workflows."""

from .agent import AgentWorkflow
from .child import run_agent

__all__ = ["AgentWorkflow", "run_agent"]
