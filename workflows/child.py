"""An agent as one step in your own workflow."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

from temporalio import workflow
from temporalio.workflow import ParentClosePolicy

from signoff.payloads import WORKFLOW_TASK_TIMEOUT, code_span

T = TypeVar("T")
Input = str | Sequence[Mapping[str, Any]]


@overload
async def run_agent(
    agent: str,
    input: Input,
    *,
    id: str | None = None,
    session: str | None = None,
    user: str | None = None,
    values: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> str: ...
@overload
async def run_agent(
    agent: str,
    input: Input,
    *,
    output: type[T],
    id: str | None = None,
    session: str | None = None,
    user: str | None = None,
    values: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> T: ...
async def run_agent(
    agent: str,
    input: Input,
    *,
    output: Any = None,
    id: str | None = None,
    session: str | None = None,
    user: str | None = None,
    values: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> Any:
    """Run an agent as a child workflow and return its output. It is a run like any other.

    A failed run raises Temporal's `ChildWorkflowError`, whose `cause.type` is the error's code.

    Args:
        output: The pydantic model of an agent with typed output.
        id: The run's id. By default one is derived from your workflow's first execution and the
            number of this call, so a reset of your workflow attaches and repeats nothing.
        task_queue: Where the agent is hosted, if not on your workflow's own queue.
    """
    given = {"agent": agent, "input": input, "session": session, "user": user, "values": values}
    result = await workflow.execute_child_workflow(
        "AgentWorkflow",
        {name: value for name, value in given.items() if value is not None},
        id=id or _next_id(agent),
        task_queue=task_queue,
        task_timeout=WORKFLOW_TASK_TIMEOUT,
        # Terminating it with its parent would cut a write short.
        parent_close_policy=ParentClosePolicy.REQUEST_CANCEL,
        static_summary=code_span(f"{agent}: {input}" if isinstance(input, str) else agent),
    )
    return output.model_validate_json(json.dumps(result)) if output else result


def _next_id(agent: str) -> str:
    # Not `workflow.uuid4()` or `run_id`: a reset changes both, and the agent would act again.
    state = vars(workflow.instance())
    state["_signoff_runs"] = number = state.get("_signoff_runs", 0) + 1
    info = workflow.info()
    origin = f"{info.first_execution_run_id} {info.continued_run_id}"
    digest = hashlib.sha256(origin.encode()).hexdigest()[:10]
    return f"{info.workflow_id[:100]}-{digest}-{number}-{agent}"
