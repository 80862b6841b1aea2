"""Calling Temporal's API, and reading what it answers."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from temporalio.api.common import v1 as common
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeNamespaceResponse,
    DescribeTaskQueueRequest,
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
)
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
)
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from signoff.errors import TemporalUnavailable
from signoff.temporal.constants import AGENT_ATTRIBUTE, STORE_MEMO, WAITING_ATTRIBUTE
from signoff.temporal.encryption import data_converter
from signoff.text import preview

RPC_TIMEOUT = timedelta(seconds=10)

_ASKED_ONE_BY_ONE = 3
_RECHECK_SECONDS = 60
_LATEST_ANNOUNCEMENTS = 50


@contextmanager
def talking_to_temporal(temporal: Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise TemporalUnavailable(
            "temporal_unavailable",
            f"Temporal at {temporal.service_client.config.target_host} did not take the call: "
            f"{preview(error.message).rstrip('.')}. Check the server and the TEMPORAL_ variables.",
        ) from error


@contextmanager
def suppress_not_found() -> Iterator[None]:
    """Temporal says "not found" both of a workflow that is missing and of one that has closed."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def describe_namespace(temporal: Client) -> DescribeNamespaceResponse:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    with talking_to_temporal(temporal):
        service = temporal.workflow_service
        return await service.describe_namespace(request, retry=True, timeout=RPC_TIMEOUT)


async def pollers(temporal: Client, task_queue: str, since: float) -> set[str]:
    """The identities of those who have asked this queue for an activity, by Temporal's clock."""
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    with talking_to_temporal(temporal):
        queue = await temporal.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
    return {each.identity for each in queue.pollers if each.last_access_time.ToSeconds() > since}


def is_running(workflow: WorkflowExecutionDescription | None) -> bool:
    return workflow is not None and _is_open(workflow.raw_description)


async def open_workflow(temporal: Client, run: str) -> DescribeWorkflowExecutionResponse | None:
    """As the server sent it. The SDK's own description costs more than the call."""
    request = DescribeWorkflowExecutionRequest(
        namespace=temporal.namespace, execution=common.WorkflowExecution(workflow_id=run)
    )
    with talking_to_temporal(temporal), suppress_not_found():
        service = temporal.workflow_service
        found = await service.describe_workflow_execution(request, retry=True, timeout=RPC_TIMEOUT)
        return found if _is_open(found) else None
    return None


def _is_open(workflow: DescribeWorkflowExecutionResponse) -> bool:
    # A description taken just as a run continues as new can be of the execution that it left.
    alive: tuple[int, ...] = (
        WorkflowExecutionStatus.RUNNING,
        WorkflowExecutionStatus.CONTINUED_AS_NEW,
    )
    info = workflow.workflow_execution_info
    return info.status in alive or not info.HasField("close_time")


async def listed_as_running(temporal: Client, runs: set[str]) -> set[str]:
    """It can miss some: Temporal's lists never match an id with a quote or a backslash."""
    # The lists lag a moment behind, so a few runs are worth asking about directly.
    if len(runs) > _ASKED_ONE_BY_ONE:
        query = f'WorkflowId IN ({", ".join(map(quoted, runs))}) AND ExecutionStatus = "Running"'
        with suppress(RPCError):  # Then each is asked about.
            found = temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
            return {each.id async for each in found} & runs
    return set()


def quoted(text: str) -> str:
    """`text` as a string in a query for Temporal's lists."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


async def store_of(workflow: WorkflowExecution) -> str | None:
    """The id of the store that holds this workflow's run, if the workflow says."""
    store: str | None = await workflow.memo_value(STORE_MEMO, None)
    return store


async def executions_of(temporal: Client, run: str) -> list[WorkflowExecution]:
    """A run that was reset, or that continued as new, has several. The list can lag behind."""
    start = _listable(run)
    query = f"WorkflowId {'=' if start == run else 'STARTS_WITH'} {quoted(start)}"
    with talking_to_temporal(temporal):
        found = temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
        return [each async for each in found if each.id == run]


async def announcements_of(temporal: Client, run: str) -> set[str]:
    """The ids of the workflows that told people of this run's requests. The list can lag behind."""
    start = quoted(_listable(f"{run}:"))
    query = f'WorkflowType = "SignoffAnnouncement" AND WorkflowId STARTS_WITH {start}'
    is_its = re.compile(rf"{re.escape(run)}:\w+:request_[a-z]+(:\d+|:resumed)?").fullmatch
    with talking_to_temporal(temporal):
        found = temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
        return {each.id async for each in found if is_its(each.id)}


async def failing_deliveries(temporal: Client, task_queue: str) -> list[ApplicationError]:
    """The last failure of each delivery that is being retried, of the latest announcements."""

    async def of(workflow: WorkflowExecution) -> list[BaseException]:
        with suppress_not_found():
            found = await temporal.get_workflow_handle(workflow.id).describe(
                rpc_timeout=RPC_TIMEOUT
            )
            pending = found.raw_description.pending_activities
            failures = [each.last_failure for each in pending if each.HasField("last_failure")]
            return [await data_converter().decode_failure(each) for each in failures]
        return []

    query = 'WorkflowType = "SignoffAnnouncement" AND ExecutionStatus = "Running"'
    query += f" AND TaskQueue = {quoted(task_queue)}"
    with talking_to_temporal(temporal):
        latest = temporal.list_workflows(
            query, limit=_LATEST_ANNOUNCEMENTS, rpc_timeout=RPC_TIMEOUT
        )
        errors = await asyncio.gather(*map(of, [each async for each in latest]))
    return [error for each in errors for error in each if isinstance(error, ApplicationError)]


def _listable(id: str) -> str:
    """No query matches a quote or a backslash, however escaped."""
    return re.split(r'["\\]', id)[0]


class SearchAttributes:
    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._exist = False
        self._known_until = 0.0

    async def exist(self) -> bool:
        # Asked through a query, since Temporal Cloud doesn't let a worker list them.
        if time.monotonic() > self._known_until:
            query = f"WorkflowId = '-' AND {AGENT_ATTRIBUTE} = '-' AND {WAITING_ATTRIBUTE} = true"
            try:
                await self._temporal.count_workflows(query, rpc_timeout=RPC_TIMEOUT)
                self._exist = True
            except RPCError as error:
                if error.status == RPCStatusCode.INVALID_ARGUMENT:
                    self._exist = False
            self._known_until = time.monotonic() + _RECHECK_SECONDS
        return self._exist


def of_new_run(agent: str) -> TypedSearchAttributes:
    return TypedSearchAttributes(
        [
            SearchAttributePair(SearchAttributeKey.for_keyword(AGENT_ATTRIBUTE), agent),
            SearchAttributePair(SearchAttributeKey.for_bool(WAITING_ATTRIBUTE), False),
        ]
    )
