"""Keeping the content of a run with `sensitive=` tools out of what its steps tell Temporal."""

import asyncio
from dataclasses import replace
from functools import lru_cache
from typing import Any

from temporalio import activity

from signoff.define.callables import aside_if_large
from signoff.payloads import CallEnd, Replied, RunEnd, Turn
from signoff.step import masking
from signoff.step.activity import current_run
from signoff.step.host import Host
from signoff.store.record import masks
from signoff.store.runs import runs
from signoff.temporal.constants import IN_THE_STORE, KEPT_OUT_MEMO, WORKFLOW_TYPE


async def load_mask(host: Host, arguments: Any) -> None:
    """It reads nothing for an agent that this worker hosts, and that has no such tool."""
    info, run = activity.info(), current_run()
    if info.workflow_type != WORKFLOW_TYPE:
        return
    known = _known_of(info.workflow_run_id)
    if arguments and isinstance(arguments[0], Turn):
        known["agent"] = arguments[0].path[0]
    if not known and (row := await host.store.read(runs.find, run)):
        known["agent"] = row.agent
    if (hosted := host.described.get(known.get("agent", ""))) is None or hosted.sensitive:
        mask = await host.store.read(masks.of_run, run)
        masking.use(await aside_if_large(mask.given, mask.learnt))


async def without_content(host: Host, result: Any) -> Any:
    """A preview is dropped, since it may have a value that only a later call makes sensitive."""
    match result if masking.mask() else None:
        case Replied(ended=ended):
            return replace(result, preview="", ended=await without_content(host, ended))
        case CallEnd(ended=ended):
            return replace(result, preview="", once="", ended=await without_content(host, ended))
        case RunEnd("completed") if await _is_read_from_the_store(host):
            return RunEnd("completed", IN_THE_STORE)
        case RunEnd(message=message):
            said = await asyncio.to_thread(masking.mask().text, message, IN_THE_STORE)
            return replace(result, message=said)
    return result


async def _is_read_from_the_store(host: Host) -> bool:
    """Whoever gave the input straight to Temporal gets the output from there."""
    workflow = await host.services.describe(current_run())
    return workflow is None or bool(await workflow.memo_value(KEPT_OUT_MEMO, False))


@lru_cache(10_000)
def _known_of(execution: str) -> dict[str, str]:
    return {}
