"""`token`, `tokens`, `revoke` and `serve`, as real processes."""

import asyncio
import json
import re

import httpx2
import psutil

from signoff import Agent
from signoff.testing import ScriptedModel
from tests.support import until
from tests.support.gateways import events_in, failure, http, read, start, url_of


async def finished(process):
    return await asyncio.to_thread(process.wait, 60), process.log.read_text()


async def test_tokens_are_made_listed_and_revoked_with_no_temporal(site):
    async def signoff(*arguments):
        return await finished(site.spawn(*arguments, TEMPORAL_ADDRESS="127.0.0.1:9"))

    gateway = site.spawn("serve", "--port", "0")
    _, old = await signoff("token", "李四", "--approver")
    _, new = await signoff("token", "李四")
    _, listed = await signoff("tokens", "--json")
    first, second = map(json.loads, listed.splitlines())
    assert (first["name"], first["approver"], second["approver"]) == ("李四", True, False)

    assert await signoff("revoke", first["id"]) == (0, "Revoked 1 token of 李四.\n")
    assert (await signoff("revoke", first["id"]))[0] == 1
    url = await url_of(gateway)
    async with http(url, old.strip()) as revoked, http(url, new.strip()) as valid:
        assert failure(await revoked.get("/api/me")) == (401, "unauthorized")
        roles = {"approver": False, "auditor": False, "service": False, "admin": False}
        assert (await valid.get("/api/me")).json() == {"name": "李四", "tenant": None, **roles}


async def test_serve_listens_on_loopback_and_ends_its_streams_on_sigterm(site):
    gateway = site.spawn("serve", "--agent", "a", "--port", "0")
    _, token = await finished(site.spawn("token", "ann"))
    url = await url_of(gateway)
    [listening] = [c for c in psutil.Process(gateway.pid).net_connections() if c.status == "LISTEN"]
    assert listening.laddr.ip == "127.0.0.1"
    status, said = await finished(site.spawn("serve", "--port", str(httpx2.URL(url).port)))
    assert (status, said.count("\n"), "Choose another" in said) == (1, 1, True)

    async with http(url, token.strip()) as ann:
        run = await start(ann)
        async with ann.stream("GET", f"/api/runs/{run}/events") as response:
            gateway.terminate()
            # A stream that was cut off after a grace period would raise here.
            assert len([event async for event in events_in(response)]) <= 1
    status, said = await finished(gateway)
    assert (status, "ERROR" in said) == (0, False)


async def test_the_desk_greets_a_caller_by_name(site):
    with ScriptedModel("Hello.") as model:
        site.use(model)
        worker = site.spawn("worker")
        gateway = site.spawn("serve", "--port", "0")
        await until(lambda: "Hosting" in worker.log.read_text())
        _, token = await finished(site.spawn("token", "wangwu"))
        async with http(await url_of(gateway), token.strip()) as wangwu:
            await read(wangwu, await start(wangwu, agent="desk"))
    assert "you are helping wangwu." in model.requests[0]["messages"][0]["content"]


async def test_serve_says_what_it_serves_and_its_log_names_the_flag(site, kit):
    kit.script("Hello.")
    await kit.host(*(Agent(name, "") for name in ("shop", "returns", "payroll")))
    flags = ([], ["--agent", "shop", "--agent", "returns"])
    bare, told = (
        site.spawn("serve", "--port=0", *each, SIGNOFF_TASK_QUEUE=kit.task_queue) for each in flags
    )
    _, token = await finished(site.spawn("token", "ann"))

    for gateway, served in [(bare, []), (told, ["returns", "shop"])]:
        async with http(await url_of(gateway), token.strip()) as ann:
            assert [each["name"] for each in (await ann.get("/api/agents")).json()] == served
            refused = await ann.post("/api/runs", json={"agent": "payroll", "input": "hi"})
        assert failure(refused) == (404, "unknown_agent")
        assert re.search("payroll.*--agent NAME", gateway.log.read_text())
    assert "Agents: returns, shop." in told.log.read_text()
