"""Clients that others wrote. Each is killed while its approval waits, and started again."""

import base64
import json
from dataclasses import replace
from pathlib import Path

import pytest

from examples.other_agents.bank import bank
from signoff import REQUESTER, Agent, Approval, File, Person, ToolError, ask_user, tool
from signoff.testing import ScriptedModel, call
from signoff.web.gateway import Gateway
from signoff.web.server import serving
from tests.support import chunk, until
from tests.support.bank import Bank, refund
from tests.support.processes import REPO

pytestmark = pytest.mark.clients

HERE = Path(__file__).parent
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


async def printed(process):
    await until(lambda: process.poll() is not None, 120)
    assert process.returncode == 0
    return process.log.read_text().splitlines()


def pays_then_repeats_the_result(request):
    last = request["messages"][-1]
    function = {"name": "pay", "arguments": '{"invoice": "A-17", "amount": 680}'}
    message = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    if last["role"] == "tool":
        message = {"content": json.dumps(last["content"])}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return {"body": {"object": "chat.completion", "model": "scripted", "choices": [choice]}}


@pytest.mark.parametrize("approved", ["while it is down", "once it is back"])
@pytest.mark.parametrize("example", [["with_langgraph.py", "thread"], ["with_openai_agents.py"]])
async def test_another_frameworks_agent_pays_once(kit, site, monkeypatch, example, approved):
    monkeypatch.chdir(site.folder)
    await kit.host(bank)
    script, *thread = example
    site.env |= {
        "PATH": f"{HERE / '.venv/bin'}:{site.env['PATH']}",
        "SIGNOFF_TASK_QUEUE": kit.task_queue,
        "OPENAI_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
    }
    command = ["python", REPO / "examples/other_agents" / script, "scripted", *thread, "Pay A-17."]

    with ScriptedModel(pays_then_repeats_the_result) as model:
        site.use(model)
        first = site.run(*command)
        [opened] = await until(lambda: first.poll() or kit.client.pending(), 120)
        first.kill()
        first.wait()
        if approved == "once it is back":
            second = site.run(*command)
        await kit.client.approve(opened.request, by="bob")
        if approved == "while it is down":
            await kit.client.run(opened.run).result()
            second = site.run(*command)
        assert "Paid 680 for A-17." in (await printed(second))[-1]

    assert (site.folder / "payments.txt").read_text() == "A-17 680\n"
    assert len(await kit.client.runs()) == 1


def outline(messages):
    return [
        (m["role"], m.get("content"), *(c["function"]["name"] for c in m.get("toolCalls", ())))
        for m in messages
    ]


@pytest.fixture
async def front_end(web, site, node):
    words = [node, HERE / "front_end.mjs", f"{web.url}/api/ag-ui/desk", await web.token("ann")]
    return lambda file, *text: site.run(*words, file, *text)


async def test_ag_uis_client_picks_up_a_stream_and_is_paid_once(kit, front_end):
    kit.script(["One moment.", refund(680)], "Paid.", "Goodbye.")
    await kit.host((money := Bank()).agent())
    first = front_end("kept.json", "Refund me.")
    await until(lambda: "signoff.request_opened" in first.log.read_text())
    first.kill()

    again, reloaded = front_end("kept.json"), front_end("lost.json")
    await until(lambda: all("request_opened" in p.log.read_text() for p in (again, reloaded)))
    [opened] = await kit.client.pending()
    await kit.client.approve(opened.request, by="lisi")

    whole = [
        ("user", "Refund me."),
        ("assistant", "One moment.", "refund"),
        ("tool", "Paid 680."),
        ("assistant", "Paid."),
    ]
    for process in (again, reloaded):
        assert outline(json.loads((await printed(process))[-1])) == whole
    whole += [("user", "Thanks."), ("assistant", "Goodbye.")]
    for file, *text in (["lost.json", "Thanks."], ["new.json"]):
        assert outline(json.loads((await printed(front_end(file, *text)))[-1])) == whole
    assert (money.paid, len(await kit.client.runs())) == ([680], 2)


async def test_ag_uis_client_answers_interrupts_and_drops_a_discarded_draft(kit, front_end):
    replies = iter([{"sse": [chunk("Um")], "then": "drop"}])
    calls = [call("ask_user", question="Sure?"), refund(680)]
    kit.script(lambda request: next(replies, calls), "Paid.")
    desk = (money := Bank()).agent(approval=Approval(approvers=REQUESTER))
    await kit.host(replace(desk, tools=[*desk.tools, ask_user]))

    shown = outline(json.loads((await printed(front_end("kept.json", "Refund me.")))[-1]))
    assert shown[:2] == [("user", "Refund me."), ("assistant", None, "ask_user", "refund")]
    assert sorted(shown[2:]) == [("assistant", "Paid."), ("tool", "Paid 680."), ("tool", "Yes.")]
    assert money.paid == [680]


async def test_mcps_conformance_suite_passes_its_scenarios_for_tools(kit, web, site, node):
    def fail():
        raise ToolError("As asked.")

    picture, table = File(PIXEL), File(b"a,b", "text/csv")
    bodies = {
        "test_simple_text": lambda: "Some text.",
        "test_image_content": lambda: picture,
        "test_embedded_resource": lambda: table,
        "test_multiple_content_types": lambda: [picture, table],
        "test_error_handling": fail,
    }
    tools = [tool(body, name=name, description=name) for name, body in bodies.items()]
    await kit.host(Agent("desk", "", tools=tools))
    scenarios = ["server-initialize", "ping", "tools-list"]
    scenarios += [
        f"tools-call-{what}"
        for what in ("simple-text", "image", "embedded-resource", "mixed-content", "error")
    ]

    # The suite has no way to send a token.
    gateway = Gateway(web._services, lambda _: Person("ann"), exposed=frozenset({"desk"}))
    async with serving(gateway, "127.0.0.1", 0) as url:
        suite = [node, HERE / "node_modules/.bin/conformance", "server", "--url", f"{url}/mcp/desk"]
        for scenario in scenarios:
            report = await printed(site.run(*suite, "--scenario", scenario))
            assert any(", 0 failed" in line for line in report)
    assert sorted(run.status for run in await kit.client.runs()) == [*["completed"] * 4, "failed"]
