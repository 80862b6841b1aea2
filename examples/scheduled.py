"""A run of an agent each weekday morning, on a Temporal schedule.

python examples/scheduled.py    # with TEMPORAL_ADDRESS set, and a worker that hosts `payables`
"""

import asyncio

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
)
from temporalio.envconfig import ClientConfig

import signoff


def each_weekday(agent: str, input: str, task_queue: str = "signoff") -> Schedule:
    return Schedule(
        # Temporal adds the time to `id`, and that is the run's id.
        action=ScheduleActionStartWorkflow(
            "AgentWorkflow", {"agent": agent, "input": input}, id=agent, task_queue=task_queue
        ),
        spec=ScheduleSpec(cron_expressions=["0 9 * * MON-FRI"], time_zone_name="UTC"),
        # By default, Temporal skips every later run while one waits for an approval.
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.ALLOW_ALL),
    )


async def main() -> None:
    settings = ClientConfig.load_client_connect_config()
    temporal = await Client.connect(**settings, data_converter=signoff.data_converter())
    await temporal.create_schedule("payables", each_weekday("payables", "Pay what is due today."))


if __name__ == "__main__":
    asyncio.run(main())
