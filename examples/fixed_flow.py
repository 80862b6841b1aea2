"""A fixed flow in plain Python: classify, branch, look up in parallel, then write and criticise.

It is your own Temporal workflow, on your own worker. With a model set up as docs/models.md says:

    temporal server start-dev                  # in a second terminal, or set TEMPORAL_ADDRESS
    export SIGNOFF_MODEL=... OPENAI_API_KEY=...
    python examples/fixed_flow.py "Can I return a kettle, and who pays the postage?"
"""

import asyncio
import sys
import uuid
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from signoff import Agent, SignoffPlugin
from signoff.workflows import run_agent

MAX_DRAFTS = 3
POLICIES = {
    "returns": "Anything unused can be returned within 30 days.",
    "shipping": "Delivery takes 2 to 4 days. We pay the postage on returns.",
    "warranty": "Appliances are guaranteed for two years.",
}


class Triage(BaseModel):
    topics: list[Literal["returns", "shipping", "warranty"]]


class Review(BaseModel):
    good: bool
    advice: str = ""


AGENTS = [
    Agent("classifier", "List the topics that the message asks about, if any.", output=Triage),
    Agent("writer", "Answer the customer in three sentences at most, from the policies given."),
    Agent("critic", "Is the draft kind, complete and true to the policies?", output=Review),
]


@activity.defn
async def look_up(topic: str) -> str:
    return POLICIES[topic]


@workflow.defn
class AnswerCustomer:
    @workflow.run
    async def run(self, message: str) -> str:
        triage = await run_agent("classifier", message, output=Triage)
        if not triage.topics:
            return "I can help with returns, shipping and warranties."

        limit = timedelta(seconds=30)
        lookups = [
            workflow.execute_activity(look_up, topic, schedule_to_close_timeout=limit)
            for topic in triage.topics
        ]
        brief = f"Customer: {message}\nPolicies: {' '.join(await asyncio.gather(*lookups))}"

        feedback = ""
        for _ in range(MAX_DRAFTS):
            draft = await run_agent("writer", brief + feedback)
            review = await run_agent("critic", f"{brief}\nDraft: {draft}", output=Review)
            if review.good:
                return draft
            feedback = f"\nYour last draft: {draft}\nThe critic's advice: {review.advice}"
        return "I am not sure of the answer. Please write to our support team."


async def main(message: str) -> None:
    settings = ClientConfig.load_client_connect_config()
    settings.setdefault("target_host", "localhost:7233")
    client = await Client.connect(**settings)
    async with Worker(
        client,
        task_queue="answers",
        workflows=[AnswerCustomer],
        activities=[look_up],
        plugins=[SignoffPlugin(AGENTS)],
    ):
        id = f"answer-{uuid.uuid4()}"
        print(
            await client.execute_workflow(AnswerCustomer.run, message, id=id, task_queue="answers")
        )


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or input("Your question: ")))
