"""Completing a call, and releasing its name, over HTTP."""

from urllib.parse import quote

from signoff import Agent, Pending, tool
from signoff.store.people import tokens
from tests.support import next_event, statuses
from tests.support.gateways import failure, http

submit = tool(lambda: Pending(600), name="submit", once="job")
agent = Agent("jobs", "", tools=[submit])


async def post(web, key, verb, body, name="bank", tenant="acme", approver=False, **roles):
    token = await web.store.transact(tokens.create, name, approver, tenant=tenant, **roles)
    async with http(web.url, token) as client:
        return await client.post(f"/api/calls/{quote(key, safe='')}/{verb}", json=body)


async def test_only_a_service_of_its_tenant_completes_a_call(kit, web):
    run = await kit.call(agent, "submit", id=f"a/{kit.task_queue}", user="zhang", tenant="acme")
    key, done = (await next_event(run, "tool_pending")).key, {"result": {"n": 1}}
    for who, refusal in [
        ({"name": "zhang"}, (403, "not_allowed")),
        ({"approver": True}, (403, "not_allowed")),
        ({"name": "wang"}, (404, "unknown_call")),
        ({"service": True, "tenant": "other"}, (404, "unknown_call")),
        ({"service": True, "tenant": ""}, (404, "unknown_call")),
    ]:
        assert failure(await post(web, key, "complete", done, **who)) == refusal
    for body in ({}, {"reslt": 1}, {"result": 1, "error": "No."}):
        assert failure(await post(web, key, "complete", body, service=True))[0] == 422
    for status in ("accepted", "late"):
        sent = await post(web, key, "complete", done | {"by": "mallory"}, service=True)
        assert sent.json() == {"key": key, "status": status}
    assert await run.result() == {"n": 1}
    assert (await next_event(run, "tool_finished")).by == "bank"


async def test_an_approver_releases_the_name_of_a_call_that_ended_unknown(kit, web):
    async def start(tenant="acme"):
        return await kit.call(agent, "submit", user="zhang", tenant=tenant)

    async def release(key, name="lisi", **who):
        body = {"comment": "Never sent."}
        return await post(web, key, "release", body, name, **{"approver": True} | who)

    first = await start()
    key = (await next_event(first, "tool_pending")).key
    await next_event(await start("other"), "tool_pending")
    assert failure(await release(key)) == (409, "cannot_release")
    await first.cancel()
    assert (await statuses(first), await statuses(await start())) == (["unknown"], ["blocked"])

    assert failure(await release(key, "zhang")) == (403, "not_allowed")
    assert failure(await release(key, approver=False, service=True)) == (403, "not_allowed")
    assert failure(await release(key, tenant="other")) == (404, "unknown_call")
    assert (await release(key)).json() == {"key": key}
    assert failure(await release(key)) == (409, "cannot_release")
    note = (await first.audit())[-1]
    assert (note["type"], note["once"], note["by"]) == ("name_released", "job", "lisi")

    done = await kit.complete(await start(), "Done.")
    assert failure(await release(done.key)) == (409, "cannot_release")
