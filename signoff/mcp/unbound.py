"""Calls that a wrap of 0.2.0 left. Nothing says which server they were for, so none may run."""

import logging

from signoff.payloads import LoopEnd
from signoff.store import Db
from signoff.store.runs import mcp_calls, runs
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services

_ENDING = LoopEnd(
    "cancelled",
    code="cancelled",
    message="signoff 0.2.0 did not record which server this call was for, so it was ended. "
    "If it never started, make the same call again in the client.",
)

log = logging.getLogger("signoff.mcp")


async def end_calls(services: Services, queue: str) -> None:
    for run in await services.store.read(mcp_calls.unbound):
        if (workflow := await services.describe(run.id)) and workflow.task_queue == queue:
            await services.abandon(run.id, _ENDING)
            log.warning("Run %s: %s", run.id, _ENDING.message)
            handle = services.temporal.get_workflow_handle(run.id)
            with talking_to_temporal(services.temporal), suppress_not_found():
                await handle.terminate(reason=_ENDING.message, rpc_timeout=RPC_TIMEOUT)


def release(db: Db, digest: str) -> str | None:
    """If the same call may have acted and no client has been told, what to tell this one."""
    if (run := mcp_calls.joined(db, digest)) is None:
        return None
    mcp_calls.unjoin(db, run)
    for call in runs.direct_calls(db, run):
        if call.status in ("ok", "unknown") and call.effect != "read":
            went = "was carried out" if call.status == "ok" else "may or may not have happened"
            return (
                f"Nothing was started. The same call, {call.key}, {went} under signoff 0.2.0, "
                "perhaps on another server with this command. Ask the user before you make it "
                "again, since it would then be a new action."
            )
    return None
