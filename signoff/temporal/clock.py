"""Temporal's clock, which every deadline is on. A step reads it with `step.timing.now`."""

import json
import secrets
import time
from datetime import UTC, datetime, timedelta

from temporalio.client import Client
from temporalio.converter import WorkflowSerializationContext

from signoff.payloads import Signal
from signoff.temporal.encryption import KeyNeeded
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal

_READING_LASTS = 600


class Clock:
    """For a client, which has no task from Temporal to read the time off."""

    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._reading: tuple[datetime, float] | None = None

    async def is_past(self, deadline: datetime | None) -> bool:
        """This machine's clock may be far off, so it only says when Temporal is worth asking."""
        if deadline is None or datetime.now(UTC) < deadline:
            return False
        if self._reading is None or time.monotonic() - self._reading[1] > _READING_LASTS:
            self._reading = await self.read(), time.monotonic()
        then, read_at = self._reading
        return deadline <= then + timedelta(seconds=time.monotonic() - read_at)

    async def read(self) -> datetime:
        # Temporal has no call for the time, but it stamps a workflow's start. No worker runs this.
        with talking_to_temporal(self._temporal):
            handle = await self._temporal.start_workflow(
                "SignoffClock",
                id=f"signoff-clock-{secrets.token_hex(6)}",
                task_queue="signoff-clock",
                execution_timeout=timedelta(seconds=1),
                static_summary="Reads Temporal's clock, and then times out",
                rpc_timeout=RPC_TIMEOUT,
            )
            return (await handle.describe(rpc_timeout=RPC_TIMEOUT)).start_time


async def arrival(temporal: Client, run: str, signal: Signal) -> datetime | None:
    """When Temporal took the signal, which can be long before a worker did. None if unknown."""
    handle = temporal.get_workflow_handle(run, run_id=signal.execution or None)
    context = WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=run)
    converter, earlier = temporal.data_converter.with_context(context), 0
    with talking_to_temporal(temporal), suppress_not_found():
        async for event in handle.fetch_history_events(rpc_timeout=RPC_TIMEOUT):
            sent = event.workflow_execution_signaled_event_attributes
            if sent.signal_name != signal.name:
                continue
            try:
                body = json.dumps(await converter.decode(sent.input.payloads), ensure_ascii=False)
            except KeyNeeded:
                raise
            except Exception:  # Another signal, which cannot be decoded.
                continue
            if body == signal.body:
                if earlier == signal.copies_before:
                    return event.event_time.ToDatetime(UTC)
                earlier += 1
    return None
