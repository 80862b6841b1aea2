"""Pydantic AI on Temporal. With `--stream`, it publishes its events to a workflow stream."""

import asyncio
import sys
from contextlib import nullcontext
from datetime import timedelta

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import (
    AgentEventStream,
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from pydantic_ai.models.openai import OpenAIChatModel
from temporalio import workflow

from benchmarks.contenders.hosting import host
from benchmarks.job import INSTRUCTION, MODEL, MOST_TURNS, lookup

TOPIC = "events" if "--stream" in sys.argv else None

agent = Agent(
    OpenAIChatModel(MODEL),
    name="bench",
    instructions=INSTRUCTION,
    tools=[lookup],
    capabilities=[TemporalDurability(event_stream_topic=TOPIC)],
)


@workflow.defn
class Job(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    def __init__(self) -> None:
        # Nobody reads it, so the run must not wait for a reader.
        at_once = timedelta(milliseconds=1)
        self._events = AgentEventStream(drain_timeout=at_once) if TOPIC else nullcontext()

    @workflow.run
    async def run(self, prompt: str) -> str:
        async with self._events:
            result = await agent.run(prompt, usage_limits=UsageLimits(request_limit=MOST_TURNS))
        return result.output


if __name__ == "__main__":
    asyncio.run(host(Job, plugins=[PydanticAIPlugin()]))
