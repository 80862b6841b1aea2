"""An exception's text is for operators: it is in the log and the audit, and nowhere else."""

import asyncio
import ipaddress
import json
import re
import threading
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

import pytest
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    TypeAdapter,
    create_model,
)
from sqlalchemy import exc
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker

from signoff import Agent, Approval, Blocked, Model, SignoffError, ToolError, tool
from signoff.define.tools import Toolset
from signoff.errors import RunFailed, StoreUnavailable
from signoff.mcp.door import Door
from signoff.middleware import Middleware
from signoff.store.calls import calls
from signoff.store.record import stories
from signoff.store.runs import runs
from signoff.testing import ScriptedModel, call, call_tool
from tests.support import on_both_stores, until
from tests.support.flows import ReadsUnlucky, Unlucky
from tests.support.gateways import start
from tests.support.notifications import delivered
from tests.support.terminals import signoff

SECRET = "hunter2-planted"
REFERENCE = re.compile(r"\(reference (\w{8})\)")
MCP = {"Accept": "application/json, text/event-stream"}


def leak(*_, **__):
    raise RuntimeError(f"postgresql://app:{SECRET}@db")


async def leak_async(*_, **__):
    leak()


def raising(error):
    def function(*_, **__):
        raise error

    return function


def chained():
    error = LookupError("no such account")
    error.__cause__ = RuntimeError(SECRET)
    raise error


def rows():
    yield 1
    leak()


async def rows_async():
    yield 1
    leak()


class Odd(BaseException):
    pass


@dataclass
class Detailed(Exception):
    dsn: str

    def __str__(self):
        return self.dsn


def paying(body=lambda: "paid", kind=int, default=None, approval=None, **options):
    """An agent's options, for one tool whose requests go to bob."""

    def pay(amount: int, extra: kind = default):
        return body()

    async def pay_async(amount: int):
        return await body()

    policy = Approval(**{"when": bool(approval), "approvers": ["bob"]} | (approval or {}))
    function = pay_async if asyncio.iscoroutinefunction(body) else pay
    return {"tools": [tool(function, name="pay", approval=policy, retries=0, **options)]}


def validating(validator):
    kind = Annotated[int, BeforeValidator(lambda value: validator(value))]
    return paying(kind=kind, default=Field(1, validate_default=True))


def hooked(hook, function=leak_async):
    return paying() | {"middleware": [type("Leaky", (Middleware,), {hook: function})()]}


async def leak_afterwards(self, ctx, tool, arguments, proceed):
    await proceed()
    leak()


async def leak_as_signoff(*_):
    raise SignoffError("mine", SECRET)


class Failing(Toolset):
    """It lists its tools while the worker starts, and fails from then on."""

    async def tools(self):
        return leak() if asyncio.current_task() not in self.starting else []

    async def __aenter__(self):
        self.starting = [asyncio.current_task()]
        return self

    async def __aexit__(self, *_):
        pass


def answering(validator):
    kind = Annotated[int, AfterValidator(validator)]
    return paying() | {"output": create_model("Answer", total=(kind, ...)), "output_repairs": 1}


PLACES = {
    "a write": paying(leak),
    "an async write": paying(leak_async),
    "a read": paying(leak, read_only=True),
    "an iterator": paying(rows),
    "an async iterator": paying(rows_async, read_only=True),
    "a result's __str__": paying(type("Row", (), {"__str__": leak})),
    "a result's to_dict": paying(type("Row", (), {"to_dict": leak})),
    "a result that holds one": paying(lambda: [1, Detailed(SECRET)]),
    "a group": paying(raising(ExceptionGroup("several", [OSError(SECRET)]))),
    "a cause": paying(chained),
    "SystemExit": paying(raising(SystemExit(SECRET))),
    "a BaseException": paying(raising(Odd(SECRET))),
    "a guard": paying(guard=leak),
    "a guard's BaseException": paying(guard=raising(Odd(SECRET))),
    "a predicate": paying(approval={"when": leak}),
    "approvers": paying(approval={"approvers": leak}),
    "approvers that are an error": paying(approval={"approvers": lambda: [OSError(SECRET)]}),
    "a summary": paying(approval={"summary": leak, "fresh": True}),
    "a summary that is an error": paying(approval={"summary": lambda: OSError(SECRET)}),
    "once": paying(once=leak),
    "reconcile": paying(raising(OSError()), reconcile=leak),
    "undo": paying(undo=leak),
    "a validator": validating(leak),
    "a validator's library": validating(lambda _: ipaddress.ip_address(SECRET)),
    "a validator's built-in": validating(lambda _: int(SECRET)),
    "a validator's SystemExit": validating(raising(SystemExit(SECRET))),
    "a serializer": paying(kind=Annotated[int, PlainSerializer(lambda _: leak())], default=1),
    "a default": paying(default=Field(default_factory=lambda: raising(ValueError(SECRET))())),
    "an output's validator": answering(lambda _: leak()),
    "an instruction": paying() | {"instruction": leak},
    "before_run": hooked("before_run"),
    "before_model": hooked("before_model"),
    "around_model": hooked("around_model"),
    "after_model": hooked("after_model"),
    "around_tool": hooked("around_tool"),
    "around_tool, after a write": hooked("around_tool", leak_afterwards),
    "after_run": hooked("after_run"),
    "observe": hooked("observe"),
    "a hook's SignoffError": hooked("before_model", leak_as_signoff),
    "a toolset": {"tools": [*paying()["tools"], Failing()]},
    "a sub-agent": {"tools": [Agent("helper", leak, description="Helps."), *paying()["tools"]]},
}


async def histories(temporal, ids):
    found = [await temporal.get_workflow_handle(id).fetch_history() for id in ids]
    return [event.SerializeToString() for history in found for event in history.events]


async def rpc(http, method, **params):
    asked = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return (await http.post("/mcp/desk", json=asked, headers=MCP)).text


@pytest.mark.parametrize("place", PLACES)
async def test_a_secret_in_an_exception_reaches_only_the_log_and_the_audit(
    endpoint, slack, mailbox, kit, web, temporal, caplog, place
):
    first = call("helper", task="Help.") if place == "a sub-agent" else call("pay", amount=5)
    model = kit.script(first, lambda _: '{"total": 5}')
    await kit.host(Agent("desk", **{"instruction": "Pay."} | PLACES[place]))
    await kit.client.set_person("bob", email="bob@acme.example", slack="UBOB")
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    told, announcements = [], []

    async def look_at(*paths):
        told.extend([(await who.get(f"/api/{path}")).text for who in (ann, bob) for path in paths])

    async def deny_all():
        while opened := (await until(kit.client.pending))[0]:
            await delivered(temporal, opened.request, "request_opened")
            announcements.append(f"{opened.request}:request_opened")
            request = f"requests/{quote(opened.request, safe='')}"
            await look_at(request, f"views/{request}", "requests", "views/inbox")
            await kit.client.deny(opened.request, by="bob")

    async def in_ag_ui():
        said = [{"id": "m", "role": "user", "content": "Pay."}]
        asked = {"threadId": "t", "runId": "r", "messages": said}
        return (await ann.post("/api/ag-ui/desk", json=asked)).raise_for_status().text

    async with asyncio.TaskGroup() as tasks:
        denying = tasks.create_task(deny_all())
        run = kit.client.run(await start(ann, agent="desk", session="s"))
        over_mcp = rpc(ann, "tools/call", name="pay", arguments={"amount": 5})
        told += await asyncio.gather(in_ag_ui(), over_mcp)
        await look_at(f"runs/{run.id}/events")
        if place == "undo":
            run = await kit.client.undo(run.id, by="cleo")
        ids = [each.run for each in await kit.client.runs()]
        for id in ids:
            await asyncio.gather(temporal.get_workflow_handle(id).result(), return_exceptions=True)
        denying.cancel()

    for id in ids:
        await look_at(f"runs/{id}", f"runs/{id}/events", f"runs/{id}/audit", f"views/runs/{id}")
    await look_at("runs", "decisions", "sessions/s/messages", "views/chats/s")
    notified = [endpoint.received, slack.messages, [m.get_content() for m in mailbox.of("bob")]]
    assert [bool(each) for each in notified] == [bool(announcements)] * 3
    history = await histories(temporal, ids + announcements)
    seen = {"HTTP": told, "model": model.requests, "notified": notified, "history": history}
    assert [name for name, text in seen.items() if SECRET in str(text)] == []

    audit = await run.audit()
    noted = {each["reference"]: each["text"] for each in audit if each["type"] == "withheld"}
    assert any(SECRET in text for text in noted.values())
    assert set(REFERENCE.findall(str(audit))) <= set(noted) <= set(REFERENCE.findall(caplog.text))
    assert SECRET in caplog.text


async def failed_read(kit, body=leak, **options):
    model = kit.script(call("pay", amount=5), "Sorry.")
    run = await kit.start(Agent("desk", "Pay.", **paying(body, read_only=True)), "hi", **options)
    await run.result()
    return run, json.loads(model.requests[-1]["messages"][-1]["content"])["message"]


async def test_the_reference_that_the_model_gets_leads_an_operator_or_an_auditor_to_the_text(
    kit, web, site
):
    run, message = await failed_read(kit, user="ann")
    [reference] = REFERENCE.findall(message)
    assert message == f"The tool raised RuntimeError (reference {reference})."

    printed = (await signoff(site, "audit", run.id)).stdout.splitlines()
    assert any(reference in line and SECRET in line for line in printed)
    for name, status in {"aud": 200, "ann": 403}.items():
        reply = await (await web.login(name, auditor=True)).get(f"/api/runs/{run.id}/audit")
        assert (reply.status_code, SECRET in reply.text) == (status, status == 200)


@on_both_stores
@pytest.mark.parametrize("removal", ["erase", "prune"])
async def test_erasing_and_pruning_remove_the_text(kit, removal, caplog):
    caplog.set_level("CRITICAL", "signoff")  # pytest-xdist cannot report a lone surrogate.

    async def notes():
        return str(await kit.client._store.read(stories.read, [row]))

    run, _ = await failed_read(kit, raising(OSError(f"\0\ud800 {SECRET}")), user="ann")
    row = await kit.client._store.read(runs.get, run.id)
    assert SECRET in await notes()
    await (kit.client.erase("ann") if removal == "erase" else kit.client.prune(0))
    assert SECRET not in await notes()


async def test_what_a_thread_raises_after_its_timeout_is_in_the_audit_too(kit):
    go = threading.Event()
    agent = Agent("desk", "", **paying(lambda: leak(go.wait(60)), timeout=0.1))
    run = await kit.call(agent, "pay", {"amount": 5})
    await kit.request(run)
    go.set()

    async def noted():
        return SECRET in str(await run.audit())

    await until(noted)


def positive(amount):
    if amount <= 0:
        raise ValueError("give more than nothing")
    return amount


@pytest.mark.parametrize(
    ("options", "read"),
    [
        (paying(raising(ToolError("No such order."))), "No such order."),
        (paying(guard=raising(Blocked("Not yours."))), "Not yours."),
        (validating(lambda _: positive(0)), "give more than nothing"),
        (validating(raising(ToolError("Too late."))), "Too late."),
        (validating(lambda _: {"dsn": SECRET}), "should be a valid integer"),
        (validating(lambda _: TypeAdapter(int).validate_python(SECRET)), "a valid integer"),
    ],
)
async def test_what_is_written_to_be_read_stays_and_no_value_is_quoted_that_was_not_sent(
    options, read
):
    called = await call_tool(options["tools"][0], {"amount": 5})
    assert read in called.result
    assert SECRET not in called.result


async def test_a_developer_whose_test_fails_is_shown_the_text(caplog):
    called = await call_tool(paying(leak, read_only=True)["tools"][0], {"amount": 5})
    assert (SECRET in called.result, SECRET in repr(called)) == (False, True)
    assert SECRET in caplog.text


@pytest.mark.parametrize("failure", ["no such table", "database is locked"])
async def test_where_the_store_is_reaches_neither_a_run_nor_its_history(
    kit, temporal, tmp_path, monkeypatch, caplog, failure
):
    def fail_once(*_):
        monkeypatch.undo()
        kind = exc.OperationalError if "locked" in failure else exc.ProgrammingError
        raise kind("", None, Exception(failure))

    kit.script(call("pay", amount=5), "Paid.")
    await kit.host(Agent("desk", "Pay.", **paying()))
    monkeypatch.setattr(calls, "load", fail_once)
    run = await kit.client.start("desk", "hi")
    await asyncio.gather(temporal.get_workflow_handle(run.id).result(), return_exceptions=True)

    events = [event async for event in run.events()]
    assert str(tmp_path) not in str([events, await histories(temporal, [run.id])])
    assert str(tmp_path) in caplog.text


async def test_nor_does_it_reach_an_mcp_client(kit, web, monkeypatch, caplog):
    kit.script()
    await kit.host(Agent("desk", "Pay.", **paying()))
    monkeypatch.setattr(Door, "tools", raising(StoreUnavailable("store_unavailable", SECRET)))
    reply = await rpc(await web.login("ann"), "tools/list")
    assert ("error" in reply, SECRET in reply, SECRET in caplog.text) == (True, False, True)


@pytest.mark.parametrize("url", ["http://{}@HOST/v1", "http://HOST/{}-key/v1"])
async def test_a_key_in_a_models_url_is_not_repeated_when_the_endpoint_quotes_it(kit, url):
    with ScriptedModel({"status": 404, "body": {"error": f"No {SECRET}-key here."}}) as endpoint:
        key = f"{SECRET}-key" if "@" in url else SECRET
        url = url.format(key).replace("HOST", endpoint.url.split("/")[2])
        run = await kit.start(Agent("a", "Hi.", model=Model("m", base_url=url)), "hi")
        with pytest.raises(RunFailed, match=r"No \*\*\* here"):
            await run.result()


async def test_an_output_that_a_users_workflow_cannot_read_fails_it_without_the_text(
    kit, temporal, caplog
):
    kit.script('{"total": 5}')
    await kit.host(Agent("desk", "Read.", output=Unlucky))
    id = queue = f"{kit.task_queue}-own"
    async with Worker(temporal, task_queue=queue, workflows=[ReadsUnlucky]):
        handle = await temporal.start_workflow(
            ReadsUnlucky.run, kit.task_queue, id=id, task_queue=queue
        )
        await until(lambda: SECRET in caplog.text)
        with pytest.raises(WorkflowFailureError) as failed:
            await asyncio.wait_for(handle.result(), 60)
    assert failed.value.cause.type == "invalid_output"
    assert SECRET not in str(await histories(temporal, [id]))
