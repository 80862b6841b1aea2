"""Checking that today's workflow code agrees with a recorded history."""

import json

from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from signoff.errors import SignoffError
from signoff.hosting.worker import WORKFLOWS
from signoff.store.log import unknown_run
from signoff.temporal import encryption
from signoff.temporal.rpc import suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import preview


async def replay_run(services: Services, run: str) -> int:
    """Replay a run's current execution. Returns the number of events checked."""
    with talking_to_temporal(services.temporal), suppress_not_found():
        history = await services.temporal.get_workflow_handle(run).fetch_history()
        return await _replay(history, services.temporal.data_converter)
    raise unknown_run(run)


async def replay_export(exported: str | bytes) -> int:
    """Replay the JSON of `temporal workflow show --output json`, or of the Web UI's download."""
    try:
        history = WorkflowHistory.from_json("exported", json.loads(exported))
        started = history.events[0].workflow_execution_started_event_attributes
    except Exception as error:
        raise SignoffError(
            "invalid_history",
            f"That is not a Temporal history ({preview(str(error), 100)}). "
            "Export one with: temporal workflow show -w RUN --output json",
        ) from None
    named = WorkflowHistory(started.workflow_id or "exported", history.events)
    return await _replay(named, encryption.data_converter())


async def _replay(history: WorkflowHistory, converter: DataConverter) -> int:
    held = encryption.keys()
    if missing := encryption.keys_in(*history.events) - held.keys():  # It is no disagreement.
        raise encryption.KeyNeeded(f"The history takes {encryption.named(missing)}", held)
    replayer = Replayer(workflows=WORKFLOWS, data_converter=converter)
    result = await replayer.replay_workflow(history, raise_on_replay_failure=False)
    if result.replay_failure:
        raise SignoffError(
            "replay_failed",
            f"This code disagrees with the history of {history.workflow_id}, so don't deploy it "
            f"while that run is open: {preview(str(result.replay_failure), 400)}",
        )
    return len(history.events)
