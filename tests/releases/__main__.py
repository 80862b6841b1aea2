"""Save this version's histories and databases, in place of any that it has."""

import asyncio
import logging
import lzma
import os
import shutil
import sqlite3
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

import temporalio.client
from temporalio.converter import DataConverter, DefaultFailureConverter

from signoff import Worker, connect
from signoff.temporal import embedded
from signoff.testing import ScriptedModel
from tests.releases import CALLS, agent, script
from tests.support import events_of, next_event, until, webhooks
from tests.support.processes import REPO
from tests.support.rules import limit, rule

RULES = (
    rule("small", "allow", tool="refund", when="amount <= 10")
    + rule("large", "ask", tool="refund", when="amount >= 500", groups=["finance"])
    + limit(1000, "monthly", tool="refund", window="30d", then="block")
)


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
        await record_a_company(temporal, parked)
        (folder / "checkpoint.jsonl").write_text(f"{await client.checkpoint()}\n")
        await asyncio.sleep(2)  # For the list of executions to catch up.
    async for execution in temporal.list_workflows():
        if execution.id == "erased":  # The list may still have it, but its history is gone.
            continue
        handle = temporal.get_workflow_handle(execution.id, run_id=execution.run_id)
        is_run = execution.workflow_type == "AgentWorkflow"  # Of the others, one is enough.
        name = f"{execution.id if is_run else 'announcement'}-{execution.status.name.lower()}.json"
        save(folder / name, (await handle.fetch_history()).to_json().encode())


async def record_a_company(temporal, parked):
    """Its limit has counted 260, and its standing approval has one use left."""

    def refund(id, amount):
        return company.call("desk", "refund", {"amount": amount}, id=id, user="ann")

    async with connect(temporal, tenant="acme") as company:
        await company.set_person("fay", groups=["finance"], approver=True)
        await company.set_rules(RULES, by="ops")
        await (await refund("erased", 10)).result()
        await company.erase_run("erased")
        request = await parked(run := await refund("granted", 100))
        await company.approve(request, by="fay", until="90d", up_to={"amount": 200}, times=2)
        await run.result()
        await (await refund("standing", 150)).result()
        await parked(await refund("ruled", 500))
        await company.pause(by="ops", tool="refund")
        await next_event(await refund("paused", 9), "tool_paused")


async def is_parked(handle):
    return (await handle.query("state"))["requests"]


def save(path, data):
    path.with_name(f"{path.name}.xz").write_bytes(lzma.compress(data))


def main():
    logging.disable(logging.ERROR)  # The tool `lose` fails on purpose.
    version = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]
    shutil.rmtree(folder := Path(__file__).with_name(version), ignore_errors=True)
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
    assert (folder / "continued-continued_as_new.json.xz").exists(), "The long run is too short."


main()
