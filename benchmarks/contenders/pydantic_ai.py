"""Pydantic AI on Temporal."""

import asyncio

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import (
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from pydantic_ai.models.openai import OpenAIChatModel
from temporalio import workflow

from benchmarks.contenders.hosting import host
from benchmarks.job import INSTRUCTION, MODEL, MOST_TURNS, lookup

agent = Agent(
    OpenAIChatModel(MODEL),
    name="bench",
    instructions=INSTRUCTION,
    tools=[lookup],
    capabilities=[TemporalDurability()],
)


@workflow.defn
class Job(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        result = await agent.run(prompt, usage_limits=UsageLimits(request_limit=MOST_TURNS))
        return result.output


if __name__ == "__main__":
    asyncio.run(host(Job, plugins=[PydanticAIPlugin()]))
