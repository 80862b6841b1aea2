"""signoff as an MCP server, as the MCP SDK's own client finds it."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Literal

import httpx2
import pytest
from fastapi import FastAPI
from mcp import Client, MCPError, Method, types
from mcp.client.extension import ClientExtension, ResultClaim
from mcp.client.streamable_http import streamable_http_client

from signoff import REQUESTER, Agent, Approval, File, Person, tool
from signoff.cli import main
from signoff.store.people import tokens
from signoff.web import create_app
from tests.mcp.stdio import client_of, wrapping
from tests.support import on_both_stores, until
from tests.support.bank import Bank
from tests.support.gateways import failure, http, url_of
from tests.support.processes import REPO

in_both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
REFUND = ("refund", {"amount": 680})


@asynccontextmanager
async def connected(web, name="ann", wait=60, tenant="", **options):
    token = await web.store.transact(tokens.create, name, True, tenant=tenant)
    async with http(web.url, token) as session:
        url = f"{web.url}/mcp/desk?wait={wait}"
        async with Client(streamable_http_client(url, http_client=session), **options) as client:
            yield client


def text(result):
    return result.content[0].text


def problem(result):
    assert result.is_error
    return json.loads(text(result))


async def approve(client, **options):
    [opened] = await until(client.pending)
    await client.approve(opened.request, by="lisi", **options)
    await client.run(opened.run).result()


@on_both_stores
async def test_the_same_call_joins_until_its_result_is_handed_over(kit, web):
    await kit.host((bank := Bank()).agent())
    async with connected(web, wait=0) as client:
        spellings = [{"amount": 680}, {"order": "12345", "amount": "680"}] * 2
        answers = await asyncio.gather(*(client.call_tool("refund", each) for each in spellings))
    [(status, _)] = {(problem(each)["status"], problem(each)["run"]) for each in answers}
    assert status == "waiting"

    await web.stop()
    await approve(kit.client)
    await web.start()
    async with connected(web, wait=0) as client:
        assert text(await client.call_tool(*REFUND)) == "Paid 680."
        assert problem(await client.call_tool(*REFUND))["status"] == "waiting"
    assert (bank.paid, len(await kit.client.runs())) == ([680], 2)


async def test_another_persons_call_is_another_call(kit, web):
    await kit.host(Bank().agent())
    await kit.stop_worker()
    for who in ({}, {"name": "bob"}, {"tenant": "acme"}, {}):
        async with connected(web, wait=0, **who) as client:
            await client.call_tool(*REFUND)
    assert len(await kit.client.runs()) == 3


@in_both_eras
async def test_a_call_reports_progress_and_then_tells_of_an_edit(kit, web, mode):
    await kit.host(Bank().agent())
    heard = []

    async def progress(number, total, message):
        heard.append(message)

    async with connected(web, mode=mode) as client:
        calling = asyncio.create_task(client.call_tool(*REFUND, progress_callback=progress))
        await until(lambda: any("waits for a person's approval" in each for each in heard))
        await approve(kit.client, arguments={"amount": 300})
        told = json.loads(text(await calling))
    assert (told["result"], told["arguments"]["amount"]) == ("Paid 300.", "300")


@in_both_eras
async def test_a_client_that_gave_up_is_not_handed_the_result(kit, web, mode):
    await kit.host((bank := Bank()).agent())
    async with connected(web, mode=mode) as client:
        calling = asyncio.create_task(client.call_tool(*REFUND))
        await until(kit.client.pending)
        calling.cancel()
        await asyncio.wait([calling])
        await client.list_tools()
        await approve(kit.client)
        assert text(await client.call_tool(*REFUND)) == "Paid 680."
    assert (bank.paid, len(await kit.client.runs())) == ([680], 1)


async def test_nor_is_one_that_cancels_and_leaves_its_request_open(kit, web):
    await kit.host(Bank().agent())
    ann = await web.login("ann")
    ann.headers["Accept"] = "application/json, text/event-stream"

    async def send(method, params, **id):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        return (await ann.post("/mcp/desk?wait=600", json=message)).raise_for_status().text

    call = {"name": "refund", "arguments": {"amount": 680}}
    calling = asyncio.create_task(send("tools/call", call, id=7))
    await until(kit.client.pending)
    await send("notifications/cancelled", {"requestId": 7})
    await approve(kit.client)
    assert "Paid" not in await calling
    assert "Paid 680." in await send("tools/call", call, id=8)


async def test_a_client_cannot_confirm_its_own_call_and_is_told_of_a_denial(kit, web):
    await kit.host((bank := Bank()).agent(approval=Approval(approvers=REQUESTER)))

    async def say_yes(context, params):
        return types.ElicitResult(action="accept", content={"approved": True})

    async with connected(web, wait=0.2, elicitation_callback=say_yes) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["refund"]
        await client.call_tool(*REFUND)
        [opened] = await until(kit.client.pending)
        waiting = problem(await client.call_tool(*REFUND))
        assert "Nothing has run yet" in waiting["message"]
    await kit.client.deny(opened.request, by="ann", comment="Not now.")
    async with connected(web) as client:
        assert problem(await client.call_tool(*REFUND))["message"].endswith("Not now.")
    assert not bank.paid


async def test_a_result_keeps_its_structure_and_its_files(kit, web):
    @tool(read_only=True)
    def balance():
        """What is left."""
        return {"yuan": 42}

    @tool
    def statement():
        return File(b"a,b", "text/csv", "march.csv")

    await kit.host(Agent("desk", "", tools=[balance, statement]))
    async with connected(web) as client:
        listed = (await client.list_tools()).tools
        assert [each.annotations.read_only_hint for each in listed] == [True, False]
        assert listed[0].description == "What is left."
        assert (await client.call_tool("balance")).structured_content == {"yuan": 42}
        assert (await client.call_tool("statement")).content[1].resource.blob == "YSxi"


async def test_what_cannot_be_called_starts_nothing(kit, web):
    desk = Bank().agent()
    await kit.host(replace(desk, tools=[*desk.tools, Agent("helper", "")]), Agent("private", ""))
    async with connected(web) as client:
        for name in ("refnud", "helper"):
            with pytest.raises(MCPError, match="Its tools are: refund"):
                await client.call_tool(name, {"task": "Pay."})
        assert "amount" in problem(await client.call_tool("refund", {"amount": "x"}))["message"]

    ann = await web.login("ann")
    for agent, name, arguments, refusal in [
        ("private", "refund", {}, (404, "not_exposed")),
        ("never-hosted", "refund", {}, (404, "unknown_agent")),
        ("desk", "helper", {"task": "Pay."}, (404, "unknown_tool")),
        ("desk", "refund", {}, (422, "invalid_arguments")),
        ("desk", "refund", [], (422, "invalid_input")),
    ]:
        new = {"agent": agent, "tool": name, "arguments": arguments}
        assert failure(await ann.post("/api/calls", json=new)) == refusal
    assert failure(await ann.post("/mcp/private", json={})) == (404, "not_exposed")
    async with http(web.url) as nobody:
        assert failure(await nobody.post("/mcp/desk", json={})) == (401, "unauthorized")
    assert await kit.client.runs() == []


async def test_a_call_over_plain_http_is_a_run_of_the_tokens_user(kit, web):
    await kit.host((bank := Bank()).agent())
    ann = await web.login("ann")
    new = {"agent": "desk", "tool": "refund", "arguments": {"amount": 680}, "user": "bob"}
    key = {"Idempotency-Key": kit.task_queue}
    [run] = {(await ann.post("/api/calls", json=new, headers=key)).json()["run"] for _ in "12"}
    await approve(kit.client)
    status = (await ann.get(f"/api/runs/{run}")).json()
    assert (status["user"], status["output"], bank.paid) == ("ann", "Paid 680.", [680])


class Task(types.Result):
    task_id: str
    status: str
    ttl_ms: int | None
    result: dict[str, Any] | None = None


class NewTask(Task):
    result_type: Literal["task"]


class TaskParams(types.RequestParams):
    task_id: str


GET = Method("tasks/get", TaskParams, Task, name_param="taskId")
CANCEL = Method("tasks/cancel", TaskParams, types.EmptyResult, name_param="taskId")


class Tasks(ClientExtension):
    """The SDK carries the extension's messages, but has no client for it."""

    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        async def its_id(task, context):
            return types.CallToolResult(content=[types.TextContent(text=task.task_id)])

        return [ResultClaim(result_type="task", model=NewTask, resolve=its_id)]


async def test_a_client_that_asks_for_tasks_polls_one_and_can_cancel_one(kit, web):
    await kit.host((bank := Bank()).agent())
    async with connected(web, wait=600, extensions=[Tasks()]) as client:
        assert text(await client.call_tool("refund", {"amount": 5})) == "Paid 5."
        task = TaskParams(task_id=text(await client.call_tool(*REFUND)))
        assert (await client.request(GET, task)).status == "working"
        async with connected(web, "bob") as other:
            for method in (GET, CANCEL):
                with pytest.raises(MCPError, match="no task"):
                    await other.request(method, task)
        await approve(kit.client)
        done = await client.request(GET, task)
        assert (done.status, done.result["content"][0]["text"]) == ("completed", "Paid 680.")

        second = TaskParams(task_id=text(await client.call_tool(*REFUND)))
        await client.request(CANCEL, second)
        [_ async for _ in kit.client.run(second.task_id).events()]
        assert (await client.request(GET, second)).status == "cancelled"
    assert bank.paid == [5, 680]


async def test_a_gateway_that_stops_tells_a_call_to_come_again(kit, site, web):
    await kit.host(Bank().agent())
    gateway = site.spawn("serve", "--port=0", "--expose=desk", SIGNOFF_TASK_QUEUE=kit.task_queue)
    web.url = await url_of(gateway)
    async with connected(web, wait=600, validate_tool_results=False) as client:
        calling = asyncio.create_task(client.call_tool(*REFUND))
        await until(kit.client.pending)
        gateway.terminate()
        assert problem(await calling)["status"] == "waiting"


async def test_a_mounted_gateway_exposes_behind_its_own_login(kit, temporal, signoff_database_url):
    await kit.host(Bank().agent())
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    app = FastAPI()
    app.mount(
        "/in", create_app(lambda _: Person("ann"), expose=["desk"], temporal=temporal, **where)
    )
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as session:
        transport = streamable_http_client("http://127.0.0.1/in/mcp/desk", http_client=session)
        async with Client(transport) as client:
            assert text(await client.call_tool("refund", {"amount": 5})) == "Paid 5."
    assert [run.user for run in await kit.client.runs()] == ["ann"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [([], "Say what to serve"), (["--agent", "desk", "--approve", "refund"], "go with --wrap")],
)
def test_the_command_refuses_flags_that_make_no_sense(flags, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["mcp", *flags])
    assert advice in capsys.readouterr().err


async def test_on_stdio_a_call_joins_after_the_server_is_restarted(kit, site):
    await kit.host((bank := Bank()).agent())
    command = [sys.executable, "-m", "signoff", "mcp", "--agent", "desk", "--wait", "0"]
    command += ["--user", "ann", "--tenant", "acme"]
    site.env["SIGNOFF_TASK_QUEUE"] = kit.task_queue

    async with client_of(site, command) as client:
        assert problem(await client.call_tool(*REFUND))["status"] == "waiting"
    await approve(kit.client)
    async with client_of(site, command, mode="auto") as client:
        assert text(await client.call_tool(*REFUND)) == "Paid 680."
    [run] = await kit.client.runs(user="ann", tenant="acme")
    assert (run.status, bank.paid) == ("completed", [680])


async def test_a_wrapped_server_commits_once_though_its_client_is_killed(site):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], text=True, cwd=site.folder).strip()

    git("init", "--quiet")
    (site.folder / "notes.txt").write_text("Hello.")
    git("add", "notes.txt")
    site.env |= {"GIT_AUTHOR_NAME": "Set By The Client", "GIT_AUTHOR_EMAIL": "a@example.com"}
    wrap = wrapping([sys.executable, "-m", "mcp_server_git"], "--wait=600", "--approve=git_commit")
    commit = {"repo_path": str(site.folder), "message": "Add notes"}
    caller = [sys.executable, REPO / "tests/support/mcp_caller.py"]

    first = site.run(*caller, "git_commit", json.dumps(commit), *wrap)
    [opened] = await until(lambda: first.poll() or site.client.pending(), 120)
    first.kill()
    await site.client.approve(opened.request, by="lisi")

    async with client_of(site, wrap, mode="auto") as second:
        assert "Changes committed" in text(await second.call_tool("git_commit", commit))
    assert git("log", "--format=%an: %s") == "Set By The Client: Add notes"
    assert len(await site.client.runs()) == 1
