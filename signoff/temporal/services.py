"""Temporal and the store together: what clients and workers both do to keep the two in step."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.common import Priority, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from signoff.define.inputs import RunInput, check_name
from signoff.errors import SignoffError
from signoff.events import RunFinished
from signoff.payloads import CANCELLED, Announcement, LoopEnd
from signoff.store import Store
from signoff.store.calls import calls, requests
from signoff.store.db.tables import RunRow
from signoff.store.log import store_behind, unknown_run
from signoff.store.people import workers
from signoff.store.runs import runs
from signoff.temporal.clock import Clock
from signoff.temporal.constants import STORE_MEMO, share_of
from signoff.temporal.encryption import KeyNeeded, named, without_keys
from signoff.temporal.rpc import (
    RPC_TIMEOUT,
    SearchAttributes,
    is_running,
    store_of,
    suppress_not_found,
    talking_to_temporal,
)

# A run is stored just before its workflow is started. This long after, the starter has died.
_START_GRACE_SECONDS = 60
_LAST_WRITE_SECONDS = 30


@dataclass(frozen=True)
class Services:
    temporal: Client
    store: Store
    task_queue: str
    namespace_id: str
    ui: str | None
    tenant: str | None = None
    """The only tenant that a client sees, where "" is having none. With None it sees all."""
    embedded_home: Path | None = None
    """Set if Temporal is the embedded server."""
    runs_per_minute: int | None = None
    """A gateway's limit for each user."""
    for_customers: bool = False
    """The values of the runs that it starts are their users' own choice."""
    keys: Sequence[str] = ()
    """The ids of its encryption keys, of which the first encrypts."""

    def sees(self, tenant: str) -> bool:
        return self.tenant in (None, tenant)

    def tenant_for(self, named: str | None) -> str | None:
        return tenant_for(self.tenant, named)

    async def visible_run(self, id: str) -> RunRow:
        """A run's row. Another tenant's run looks like one that doesn't exist."""
        row = await self.store.read(runs.get, id)
        if not self.sees(row.tenant):
            raise unknown_run(id)
        return row

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.temporal)

    @cached_property
    def search_attributes(self) -> SearchAttributes:
        return SearchAttributes(self.temporal)

    @cached_property
    def plain(self) -> Client:
        """For what has no content. Under a key that no worker has, it would wait for good."""
        config = self.temporal.config(active_config=True)
        config["plugins"], config["data_converter"] = [], without_keys(config["data_converter"])
        return Client(**config)

    async def key_missed(self) -> KeyNeeded | None:
        """Why this process must write no content: it would be plain, or no worker could read it."""
        lacked = await self.store.read(workers.keys_lacked, self.task_queue, self.keys)
        return KeyNeeded(f"The workers encrypt with {named(lacked)}", self.keys) if lacked else None

    async def admit(self, id: str, new: RunInput, continues: RunRow | None = None) -> RunRow:
        """Store a new run, or return the existing one that it stands for."""
        run = (id, self.namespace_id, new, continues, self.runs_per_minute)
        try:
            return await self.store.transact(runs.create, *run)
        except runs.SessionBusy as busy:
            if await self.check_alive(busy.run) and not await self._end_if_cancelled(busy.run):
                raise
        return await self.store.transact(runs.create, *run)

    async def _end_if_cancelled(self, run: str) -> bool:
        """Free a cancelled run's session without waiting for a worker. A write finishes first."""
        if not (await self.store.read(runs.get, run)).cancelling:
            return False
        patience = time.monotonic() + _LAST_WRITE_SECONDS
        while await self.store.read(calls.is_writing, run):
            if time.monotonic() > patience:
                return False
            await asyncio.sleep(0.05)
        await self.abandon(run, CANCELLED)
        return True

    async def describe(self, run: str) -> WorkflowExecutionDescription | None:
        with talking_to_temporal(self.temporal), suppress_not_found():
            return await self.temporal.get_workflow_handle(run).describe(rpc_timeout=RPC_TIMEOUT)
        return None

    async def is_elsewhere(self, workflow: WorkflowExecutionDescription) -> bool:
        """Whether it is known to belong to another store. Following a run takes no key or codec."""
        with suppress(KeyNeeded, KeyError):
            return await store_of(workflow) not in (None, self.store.id)
        return False

    async def check_alive(self, run: str) -> bool:
        """Whether the run is alive. If its workflow is gone, this ends it in the store.

        A terminated workflow runs no code, so that falls to whoever finds it.
        """
        workflow = await self.describe(run)
        elsewhere = workflow is not None and await self.is_elsewhere(workflow)
        if is_running(workflow) and not elsewhere:
            return True
        row = await self.store.read(runs.find, run)
        if row is None or row.status != "running":
            return False
        if elsewhere:  # Not `terminated`, whose remedy would do the run's work a second time.
            error = other_store(run)
            await self.abandon(run, LoopEnd("failed", code=error.code, message=error.message))
            return False
        if workflow is None and row.namespace != self.namespace_id:
            # A wrong TEMPORAL_ADDRESS must not end runs that are parked on the right one.
            raise SignoffError(
                "other_temporal",
                f"Run {run} was started on another Temporal server or namespace. Point "
                f"TEMPORAL_ADDRESS at it or, if it is gone for good: signoff cancel {run}",
            )
        is_starting = not row.iterations and time.time() - row.started_at < _START_GRACE_SECONDS
        if workflow is None and is_starting:
            return True
        state = workflow.status.name.lower() if workflow and workflow.status else "missing"
        code = "terminated"
        message = (
            f"The run's workflow is {state} in Temporal. "
            f"To go on under a new id: signoff continue {run}"
        )
        if workflow and workflow.close_time and workflow.close_time.timestamp() < row.started_at:
            message = (
                "Temporal already had a workflow with this id, which this store doesn't know. Its "
                "actions may be done. Check SIGNOFF_DATABASE_URL before you use another id."
            )
        elif state == "completed":  # A run ends in the store first.
            code, message = "store_behind", store_behind(run).message
        await self.abandon(run, LoopEnd("failed", code=code, message=message))
        return False

    async def abandon(self, run: str, ending: LoopEnd) -> None:
        """End a run in place of its workflow."""
        await self.store.write(run, runs.withdraw_unchecked_input)
        await self.finish(run, ending)

    async def finish(self, run: str, ending: LoopEnd) -> RunFinished:
        finished, cancelled = await self.store.write(
            run, lambda tx: (runs.finish(tx, ending), requests.cancelled_and_announced(tx, run))
        )
        for request in cancelled:
            await self.announce(Announcement(request, "request_closed"))
        return finished

    async def recheck(self, run: str) -> None:
        """Have a parked run look at the store again. If this is lost, the next decision will."""
        with suppress(RPCError):
            await self.temporal.get_workflow_handle(run).signal("recheck", rpc_timeout=RPC_TIMEOUT)

    async def announce(self, announcement: Announcement, id: str | None = None) -> None:
        """Deliver it once, from a workflow of its own, so that its retries hold up no run."""
        about = await self.store.read(requests.find, announcement.request)
        priority = share_of(about.tenant, about.opened.user) if about else Priority.default
        temporal = self.plain if self.keys and await self.key_missed() else self.temporal
        with talking_to_temporal(temporal), suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(
                "SignoffAnnouncement",
                announcement,
                id=id or announcement.id,
                task_queue=self.task_queue,
                priority=priority,
                memo={STORE_MEMO: self.store.id},
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                rpc_timeout=RPC_TIMEOUT,
            )


def tenant_for(own: str | None, named: str | None) -> str | None:
    """The tenant that a call to a client is about: the one it names, or the client's own."""
    if named is None:
        return own
    check_name("tenant", named)
    if own not in (None, named):
        message = f"This client cannot act for tenant {named!r}. Connect with that tenant."
        raise SignoffError("not_allowed", message)
    return named


def other_input(run: str) -> SignoffError:
    return SignoffError(
        "run_exists",
        f"Run {run} was started with other input, so nothing was started now. Give each new run "
        f"its own id or Idempotency-Key. To follow the earlier one: signoff watch {run}",
    )


def other_store(run: str) -> SignoffError:
    return SignoffError(
        "other_store",
        f"Run {run} belongs to another store, on the same Temporal. To reach it, point "
        "SIGNOFF_DATABASE_URL at that store. For a new run, choose another id.",
    )
