"""A bare workflow: an activity for each model call and each tool call, which only counts."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow

from benchmarks import job as jobs
from benchmarks.contenders.hosting import host


@activity.defn
async def tick(job: str) -> int:
    jobs.calls[job] += 1
    return jobs.calls[job]


@workflow.defn
class Job:
    @workflow.run
    async def run(self, prompt: str) -> str:
        job, count = prompt.split()[1], 0
        for _ in range(2 * jobs.steps(job) + 1):
            count = await workflow.execute_activity(
                tick, job, start_to_close_timeout=timedelta(seconds=60)
            )
        return jobs.answer(job, count // 2)


if __name__ == "__main__":
    asyncio.run(host(Job, [tick]))
