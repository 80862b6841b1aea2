"""Checking the messages that a user sends to a run, before its agent may read them."""

from dataclasses import replace

from signoff.define.context import RunContext
from signoff.errors import SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.payloads import Heard
from signoff.step import hooks
from signoff.step.host import Host
from signoff.step.routing import Requirement, require
from signoff.store.db.tables import QueuedRow, RunRow
from signoff.store.messages import files, queued
from signoff.store.runs import runs


async def check_messages(host: Host, id: str) -> Heard:
    """Have `before_run` pass or refuse each new message. A refusal leaves the run as it is."""
    run = await host.store.read(runs.get, id)
    for row in await host.store.read(queued.unchecked, run):
        try:
            await _before_run(host, run, row)
        except (StoreUnavailable, TemporalUnavailable):
            raise
        except SignoffError as error:
            await host.store.write(id, queued.refuse, row, error)
        else:
            await host.store.write(id, queued.accept, row)
    return await host.store.read(queued.heard, run)


async def _before_run(host: Host, run: RunRow, row: QueuedRow) -> None:
    await require(host, Requirement([run.agent]))
    scope = host.scope(run, [run.agent])
    ctx = RunContext(**scope.context)
    if row.files:
        new = [await host.store.read(files.find, run.id, each["id"]) for each in row.files]
        ctx = replace(ctx, files=[*ctx.files, *filter(None, new)])
    await hooks.before_run(scope.middleware, ctx, [row.message])
