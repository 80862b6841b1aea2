"""An agent, or one of its tools, as one step in your own workflow."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, overload

from pydantic_core import to_jsonable_python
from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    ChildWorkflowError,
    FailureError,
    WorkflowAlreadyStartedError,
)
from temporalio.workflow import ParentClosePolicy

from signoff.payloads import ANSWER, OUTPUT_IN_HISTORY
from signoff.schemas.validate import restored
from signoff.temporal.constants import WORKFLOW_TASK_TIMEOUT, WORKFLOW_TYPE, share_of
from signoff.temporal.labels import fit
from signoff.text import code_span
from signoff.workflows.attempts import fitted

T = TypeVar("T")
Input = str | Sequence[Mapping[str, Any]]

_LONGEST_PAUSE = 600


@overload
async def run_agent(
    agent: str,
    input: Input,
    *,
    id: str | None = None,
    session: str | None = None,
    user: str | None = None,
    tenant: str | None = None,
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
    tenant: str | None = None,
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
    tenant: str | None = None,
    values: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> Any:
    """Run an agent as a child workflow and return its output. It is a run like any other.

    A failed run raises Temporal's `ApplicationError`, whose `type` is the error's code.

    Args:
        output: The pydantic model of an agent with typed output.
        id: The run's id. It attaches if it exists with this input. The default is derived
            from this execution of your workflow and this call's arguments. It is the same after a
            reset of that execution, but not after a retry or a reset of an earlier one.
        task_queue: Where the agent is hosted, if not on your workflow's own queue.
    """
    given = {"agent": agent, "input": input, "session": session, "user": user, "values": values}
    given["tenant"] = tenant
    label = f"{agent}: {input}" if isinstance(input, str) else agent
    id, result = await _run(id, given, label, task_queue, {ANSWER: True} if output else None)
    answer = None
    if output and isinstance(result, dict) and ANSWER in result:
        result, answer = result["output"], result[ANSWER]
    try:
        return restored(output, result, answer) if output else result
    except Exception:  # Left alone, it would fail the workflow's task, and its text be history.
        name = output.__name__
        workflow.logger.exception("The output of run %s is no %s", id, name)
        message = f"The output of run {id} is no {name}. Give {agent!r} Agent(output={name})."
        raise _failure("invalid_output", message) from None


async def run_tool(
    agent: str,
    tool: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    id: str | None = None,
    user: str | None = None,
    tenant: str | None = None,
    values: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> Any:
    """Make one call through the gate, with no model, and return its result. See `run_agent`.

    A call that isn't `ok` raises Temporal's `ApplicationError`, whose `type` is its status.
    """
    try:  # Temporal's default converter would fail the workflow's task on a `Decimal` or a date.
        call = {"tool": tool, "arguments": to_jsonable_python(arguments or {})}
    except ValueError as error:
        raise _failure("invalid_input", f"The arguments of {tool} are not JSON: {error}") from None
    given = {"agent": agent, "call": call, "user": user, "values": values}
    given["tenant"] = tenant
    return (await _run(id, given, f"{agent}: {tool}", task_queue))[1]


async def _run(
    id: str | None, given: dict[str, Any], label: str, task_queue: str | None, memo: Any = None
) -> tuple[str, Any]:
    """The run's id and its output."""
    given = {name: value for name, value in given.items() if value is not None}
    id = id or _next_id(given)
    result = await _start_or_attach(id, given, label, task_queue, memo)
    if isinstance(result, str) and len(result) > OUTPUT_IN_HISTORY:
        raise _failure(
            "output_too_large",
            f"Run {id} completed, but a workflow gets at most {OUTPUT_IN_HISTORY:,} characters "
            "of output. Read it in an activity, with client.run(id).result().",
        )
    return id, result


async def _start_or_attach(
    id: str, given: dict[str, Any], label: str, task_queue: str | None, memo: Any
) -> Any:
    pause, priority = 0.5, workflow.info().priority
    if not priority.fairness_key:  # A parent that has a key knows better.
        priority = share_of(given.get("tenant"), given.get("user"))
    while True:
        try:
            return await workflow.execute_child_workflow(
                WORKFLOW_TYPE,
                fitted(given),
                id=id,
                task_queue=task_queue,
                memo=memo,
                priority=priority,
                task_timeout=WORKFLOW_TASK_TIMEOUT,
                # Terminating it with its parent would cut a write short.
                parent_close_policy=ParentClosePolicy.REQUEST_CANCEL,
                static_summary=fit(code_span(label)),
            )
        except ChildWorkflowError as error:
            if isinstance(cause := error.cause, ApplicationError):
                raise _failure(cause.type, cause.message) from error
            raise
        except WorkflowAlreadyStartedError:
            # A workflow can await only its own child. Once the run ends, a new child of the same
            # id finds its end in the store.
            await _wait_for_open_run(id, pause := min(pause * 1.5, _LONGEST_PAUSE))


async def _wait_for_open_run(id: str, seconds: float) -> None:
    try:
        await workflow.sleep(seconds, summary=fit(f"Wait for {code_span(id)}"))
    except asyncio.CancelledError:
        if workflow.cancellation_reason() is not None:
            with suppress(FailureError):  # It has just ended.
                await workflow.get_external_workflow_handle(id).cancel()
        raise


def _next_id(given: dict[str, Any]) -> str:
    # Not `workflow.uuid4()` or `run_id`: a reset changes both, and the agent would act again.
    # Nor a count alone: after a reset, parallel branches may reach their calls in another order.
    made = vars(workflow.instance()).setdefault("_signoff_calls", Counter())
    info = workflow.info()
    call = json.dumps(
        [info.first_execution_run_id, info.continued_run_id, given], sort_keys=True, default=str
    )
    digest = hashlib.sha256(call.encode()).hexdigest()[:16]
    made[digest] += 1
    return f"{info.workflow_id[:100]}-{given['agent']}-{digest}-{made[digest]}"


def _failure(code: str | None, message: str) -> ApplicationError:
    return ApplicationError(message, type=code, non_retryable=True)
