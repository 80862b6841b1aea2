"""The Temporal worker of the floor and of both Temporal peers."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from temporalio.client import Client, Plugin
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.job import TASK_QUEUE


async def host(
    workflow: type, activities: Sequence[Callable[..., Any]] = (), plugins: Sequence[Plugin] = ()
) -> None:
    await Worker(
        await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=plugins),
        task_queue=TASK_QUEUE,
        workflows=[workflow],
        activities=activities,
        workflow_runner=UnsandboxedWorkflowRunner(),  # Faster, and signoff has no sandbox either.
    ).run()
