"""Save this release's histories and databases: `python -m tests.releases V`."""

import asyncio
import lzma
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import temporalio.client
from temporalio.converter import DataConverter, DefaultFailureConverter

from signoff import Worker, connect
from signoff.temporal import embedded
from signoff.testing import ScriptedModel
from tests.releases import CALLS, agent, script
from tests.support import events_of, next_event, until, webhooks


class WithoutPaths(DefaultFailureConverter):
    def to_failure(self, exception, payload_converter, failure):
        super().to_failure(exception, payload_converter, failure)
        failure.stack_trace = ""


async def record(address, folder):
    temporal = await temporalio.client.Client.connect(
        address,
        identity="release",
        data_converter=DataConverter(failure_converter_class=WithoutPaths),
    )
    async with Worker([agent([])], temporal=temporal), connect(temporal) as client:

        async def parked(run):
            opened = await next_event(run, "request_opened")
            await until(lambda: is_parked(temporal.get_workflow_handle(run.id)))
            return opened.request

        await client.set_person("lisi", groups=["finance"])
        for name in CALLS:
            run = await client.start("desk", name, id=name, session=name, user="ann")
            if name == "awaiting":
                await next_event(run, "tool_pending")
                continue
            request = await parked(run)
            if name == "finished":
                await temporal.get_workflow_handle(name).signal("approve", "junk")
                await client.approve(request, by="lisi")
            elif name == "cancelled":
                await run.cancel()
            elif name == "signed":
                await client.approve(request, by="wangwu")
                await run.send("Any news?")
            if name in ("finished", "cancelled"):
                await events_of(run)

        request = await parked(run := await client.call("desk", "pay", {"amount": 7}, id="direct"))
        for by in ("wangwu", "lisi"):
            await client.approve(request, by=by)
        await run.result()
        undo = await client.undo("direct", by="ann", id="undo")
        await client.approve(await parked(undo), by="wangwu")
        await asyncio.sleep(2)  # For the list of executions to catch up.
    async for execution in temporal.list_workflows():
        handle = temporal.get_workflow_handle(execution.id, run_id=execution.run_id)
        is_run = execution.workflow_type == "AgentWorkflow"  # Of the others, one is enough.
        name = f"{execution.id if is_run else 'announcement'}-{execution.status.name.lower()}.json"
        save(folder / name, (await handle.fetch_history()).to_json().encode())


async def is_parked(handle):
    return (await handle.query("state"))["requests"]


def save(path, data):
    path.with_name(f"{path.name}.xz").write_bytes(lzma.compress(data))


def main(version):
    folder = Path(__file__).with_name(version)
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as name,
        ScriptedModel(script) as model,
        webhooks.receiving(os.environ.__setitem__),
    ):
        home = Path(name)
        os.environ.update(SIGNOFF_HOME=name, SIGNOFF_MODEL="scripted", OPENAI_BASE_URL=model.url)
        try:
            asyncio.run(record(embedded.ensure(home).address, folder))
        finally:
            embedded.stop(home)
        for database in (home / "signoff.db", home / "temporal" / "temporal.db"):
            with closing(sqlite3.connect(database)) as connection:
                connection.execute("VACUUM INTO ?", [copy := f"{database}.copy"])
            save(folder / database.name, Path(copy).read_bytes())


main(*sys.argv[1:])
