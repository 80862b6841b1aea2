"""Tenants take turns at a busy worker."""

import asyncio

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollWorkflowTaskQueueRequest

from tests.support import until


async def test_one_run_does_not_wait_behind_all_of_anothers(kit, temporal):
    crowd = [{"tenant": "大" * 60, "user": f"user{number}"} for number in range(40)]
    crowd += [{"user": "ann"}] * 40
    await asyncio.gather(*(kit.client.start("a", "hi", **who) for who in crowd))
    late = [await kit.client.start("a", "hi", **who) for who in ({"tenant": "t"}, {"user": "bob"})]

    service = temporal.workflow_service
    queue = {"namespace": temporal.namespace, "task_queue": TaskQueue(name=kit.task_queue)}

    async def all_are_queued():
        kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        request = DescribeTaskQueueRequest(**queue, task_queue_type=kind, report_stats=True)
        return (await service.describe_task_queue(request)).stats.approximate_backlog_count >= 82

    await until(all_are_queued)
    poll = PollWorkflowTaskQueueRequest(**queue)
    # Generous, since each of the queue's partitions has its own order, and a poll picks any.
    first = [await service.poll_workflow_task_queue(poll) for _ in range(56)]
    assert {run.id for run in late} <= {task.workflow_execution.workflow_id for task in first}
