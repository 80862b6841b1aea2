"""The agents that `signoff worker` hosts."""

import asyncio
import os
import time
from dataclasses import replace
from decimal import Decimal

from benchmarks import job as jobs
from signoff import Agent, ToolContext, tool
from signoff.define.model import ModelRequest
from signoff.middleware import Middleware, ModelContext


class Window(Middleware):
    """Sends the instruction, the prompt and the last four steps, so requests stop growing."""

    async def before_model(self, ctx: ModelContext, request: ModelRequest) -> ModelRequest:
        return replace(request, messages=[*request.messages[:2], *request.messages[2:][-8:]])


async def tell_time(job: str, step: int) -> str:
    """Say when this call started."""
    return str(time.monotonic())


@tool(name="lookup", idempotent=True, timeout=3600)
def hang_once(ctx: ToolContext, job: str, step: int) -> str:
    """Hang on the worker that was there first."""
    if os.getpid() == ctx.values["first"]:
        time.sleep(3600)
    return f"@@ {job} {step} 1 "


@tool(name="lookup", read_only=True)
async def dawdle(job: str, step: int) -> str:
    """Take a long time."""
    await asyncio.sleep(jobs.SLOW_SECONDS)
    return await jobs.lookup(job, step)


@tool(name="lookup")
async def pay(job: str, step: int, amount: Decimal, currency: str, iban: str) -> str:
    """Take the arguments of a payment, for rules to read."""
    return await jobs.lookup(job, step)


plain = Agent(
    "plain",
    jobs.INSTRUCTION,
    tools=[tool(jobs.lookup)],
    model=jobs.MODEL,
    max_iterations=jobs.MOST_TURNS,
)
windowed = replace(plain, name="windowed", middleware=[Window()])
paying = replace(plain, name="paying", tools=[pay])
stuck = replace(plain, name="stuck", tools=[hang_once])
gated = replace(
    plain, name="gated", tools=[tool(tell_time, name="lookup", approval=True, return_directly=True)]
)
slow = replace(plain, name="slow", tools=[dawdle, tool(tell_time, name="pay", approval=True)])
