"""The OpenAI Agents SDK on Temporal.

With `--local`, model calls are local activities. With `--stream`, they publish their events.
"""

import asyncio
import sys
from datetime import timedelta

from agents import Agent, OpenAIProvider, RunConfig, Runner, set_tracing_disabled
from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool

from benchmarks import job
from benchmarks.contenders.hosting import host

TIMEOUT = timedelta(seconds=60)
TOPIC = "events" if "--stream" in sys.argv else None

lookup = activity.defn(job.lookup)
tool = activity_as_tool(lookup, start_to_close_timeout=TIMEOUT)
agent = Agent(name="bench", instructions=job.INSTRUCTION, model=job.MODEL, tools=[tool])


@workflow.defn
class Job:
    def __init__(self) -> None:
        self._stream = WorkflowStream() if TOPIC else None

    @workflow.run
    async def run(self, prompt: str) -> str:
        options = {"max_turns": job.MOST_TURNS, "run_config": RunConfig(tracing_disabled=True)}
        if TOPIC:
            result = Runner.run_streamed(agent, prompt, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, prompt, **options)
        return str(result.final_output)


if __name__ == "__main__":
    set_tracing_disabled(True)  # Or it would upload traces to OpenAI.
    plugin = OpenAIAgentsPlugin(
        ModelActivityParameters(
            start_to_close_timeout=TIMEOUT,
            use_local_activity="--local" in sys.argv,
            streaming_topic=TOPIC,
        ),
        OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False),
        add_temporal_spans=False,
    )
    asyncio.run(host(Job, [lookup], [plugin]))
