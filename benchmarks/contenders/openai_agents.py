"""The OpenAI Agents SDK on Temporal. With `--local`, model calls are local activities."""

import asyncio
import sys
from datetime import timedelta

from agents import Agent, OpenAIProvider, RunConfig, Runner, set_tracing_disabled
from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool

from benchmarks import job
from benchmarks.contenders.hosting import host

TIMEOUT = timedelta(seconds=60)

lookup = activity.defn(job.lookup)
tool = activity_as_tool(lookup, start_to_close_timeout=TIMEOUT)
agent = Agent(name="bench", instructions=job.INSTRUCTION, model=job.MODEL, tools=[tool])


@workflow.defn
class Job:
    @workflow.run
    async def run(self, prompt: str) -> str:
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, prompt, max_turns=job.MOST_TURNS, run_config=config)
        return str(result.final_output)


if __name__ == "__main__":
    set_tracing_disabled(True)  # Or it would upload traces to OpenAI.
    plugin = OpenAIAgentsPlugin(
        ModelActivityParameters(
            start_to_close_timeout=TIMEOUT, use_local_activity="--local" in sys.argv
        ),
        OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False),
        add_temporal_spans=False,
    )
    asyncio.run(host(Job, [lookup], [plugin]))
