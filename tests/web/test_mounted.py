"""The gateway inside a user's own app, behind their own login."""

import asyncio
import signal
from contextlib import asynccontextmanager
from urllib.parse import quote

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI, HTTPException
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from signoff import Agent, tool
from signoff.store.people import tokens
from signoff.testing import call
from signoff.web import Person, create_app, stream
from signoff.web.server import _listen, _Server
from tests.support import until
from tests.support.forks import python
from tests.support.gateways import events_in, failure, http
from tests.support.postgres import free_port
from tests.web import test_page


@tool(approval=True)
def pay() -> str:
    return "paid"


AGENT = Agent("a", "Pay.", tools=[pay])


def from_cookie(request):
    return request.app.state.logins.get(request.cookies.get("login"))


async def from_cookie_async(request):
    return from_cookie(request)


@pytest.fixture
def logins():
    return {
        "ann": Person("ann", tenant="acme"),
        "bob": Person("bob", tenant="acme", approver=True),
        "eve": Person("bob", tenant="other", approver=True),
    }


@pytest.fixture
def mount(kit, temporal, signoff_database_url, logins):
    def mount(path="/agents", auth=from_cookie, framework=FastAPI, **options):
        where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
        gateway = create_app(auth, agents=["a"], temporal=temporal, **where)
        app = framework(routes=[Mount(path, gateway)], **options)
        app.state.logins = logins
        return app

    return mount


@pytest.fixture
async def parked(kit):
    kit.script(call("pay"), "Done.")
    id = f"a/b {kit.task_queue}"
    return await kit.request(await kit.start(AGENT, "hi", id=id, user="ann", tenant="acme"))


def browser(app, login=None, path="/agents"):
    cookies = {"login": login} if login else {}
    transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
    return httpx2.AsyncClient(transport=transport, base_url=f"http://shop{path}", cookies=cookies)


@asynccontextmanager
async def served(app):
    server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with _listen("127.0.0.1", 0) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


@pytest.mark.parametrize(
    ("path", "auth", "framework", "options"),
    [
        ("/agents", from_cookie, FastAPI, {}),
        ("/审批 desk/api", from_cookie_async, Starlette, {}),
        ("", from_cookie, FastAPI, {}),
        ("/agents", from_cookie, FastAPI, {"root_path": "/behind/a/proxy"}),
    ],
)
async def test_it_works_under_any_path(kit, mount, parked, path, auth, framework, options):
    app = mount(path, auth, framework, **options)
    nobody, ann, bob, eve = (browser(app, who, path) for who in (None, "ann", "bob", "eve"))
    approve = f"api/requests/{quote(parked.request, safe='')}/approve"

    assert "static/main.js" in (await nobody.get("")).text
    assert (await nobody.get("static/main.js")).headers["cache-control"] == "no-cache"
    assert failure(await nobody.post(approve)) == (401, "unauthorized")
    assert failure(await ann.post(approve)) == (403, "not_allowed")
    assert failure(await eve.post(approve)) == (404, "unknown_request")
    assert (await bob.post(approve)).is_success
    assert await kit.client.run(parked.run).result() == "Done."

    await ann.post("api/runs", json={"agent": "a", "input": "again"})
    following = (await ann.get("api/runs?limit=1")).links["next"]["url"]
    assert following.startswith(f"http://shop{options.get('root_path', '')}{quote(path)}/api/runs?")


async def test_groups_are_written_to_the_store_when_they_are_given(kit, mount, logins):
    bob = browser(mount(), "bob")
    for given, stored in [(["b", "a"], ("a", "b")), (None, ("a", "b")), (["c"], ("c",)), ([], ())]:
        logins["bob"] = Person("bob", tenant="acme", groups=given)
        assert (await bob.get("api/me")).json()["name"] == "bob"
        assert [(each.tenant, each.groups) for each in await kit.client.people()] == [
            ("acme", stored)
        ]


async def test_only_the_same_origin_may_change_anything(mount, monkeypatch):
    monkeypatch.setenv("SIGNOFF_PUBLIC_URL", "https://public.example/agents")
    ann = browser(mount(), "ann")
    for headers, allowed in [
        ({}, True),
        ({"origin": "http://shop"}, True),
        ({"origin": "https://public.example"}, True),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, True),
        ({"origin": "http://evil.example"}, False),
        ({"origin": "http://shop:81"}, False),
        ({"origin": "http://shop.evil.example"}, False),
        ({"origin": "null"}, False),
        ({"origin": ""}, False),
        ({"sec-fetch-site": "cross-site"}, False),
        ({"origin": "http://blog.shop", "sec-fetch-site": "same-site"}, False),
    ]:
        response = await ann.post("api/runs/nothing/cancel", headers=headers)
        assert response.status_code == (404 if allowed else 403), headers
        assert (await ann.get("api/me", headers=headers)).is_success


async def test_a_login_that_fails_lets_nobody_in(mount):
    def forbids(request):
        raise HTTPException(403, {"why": "suspended"})

    for auth, expected in [
        (lambda request: False, (401, "unauthorized")),
        (forbids, (403, "not_allowed")),
        (lambda request: True, (500, "invalid_auth")),
        (lambda request: "ann", (500, "invalid_auth")),
        (lambda request: 1 / 0, (500, "internal_error")),
    ]:
        assert failure(await browser(mount(auth=auth)).get("api/me")) == expected


async def test_tokens_work_beside_the_login(mount, web):
    ann = browser(mount(), "ann")
    bearer = {"Authorization": f"Bearer {await web.token('robot')}"}
    assert (await ann.get("api/me", headers=bearer)).json()["name"] == "robot"
    await web.store.transact(tokens.revoke, "robot")
    assert failure(await ann.get("api/me", headers=bearer)) == (401, "unauthorized")


async def test_it_connects_when_it_can_and_in_each_event_loop(
    signoff_temporal_address, monkeypatch
):
    def visit():
        client = TestClient(create_app(lambda request: Person("ann")))
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
        assert client.get("/healthz").is_success
        with client:
            assert failure(client.get("/api/me")) == (503, "temporal_unavailable")
            monkeypatch.setenv("TEMPORAL_ADDRESS", signoff_temporal_address)
            assert client.get("/api/runs").json() == []
        assert client.get("/api/runs").json() == []

    await asyncio.to_thread(visit)


@pytest.mark.parametrize("then", ["a new event", "nothing"])
async def test_signing_out_ends_an_open_stream(kit, mount, logins, parked, monkeypatch, then):
    monkeypatch.setattr(stream, "KEEP_ALIVE_SECONDS", 0.1 if then == "nothing" else 1000)
    monkeypatch.setattr(stream, "TOKEN_CHECK_SECONDS", 0)
    path = f"/agents/api/runs/{quote(parked.run, safe='')}/events?after={parked.seq}"
    async with (
        served(mount()) as url,
        http(url) as ann,
        ann.stream("GET", path, headers={"cookie": "login=ann"}) as response,
    ):
        del logins["ann"]
        if then == "a new event":
            await kit.client.approve(parked.request, by="bob")
        assert [event async for event in events_in(response)] == []


async def test_an_open_stream_does_not_keep_the_users_server_from_stopping(
    parked, tmp_path, monkeypatch, signoff_temporal_address, signoff_database_url
):
    (tmp_path / "shop.py").write_text(
        "from fastapi import FastAPI\n"
        "from signoff.web import Person, create_app\n"
        "app = FastAPI()\n"
        "app.mount('/x', create_app(auth=lambda request: Person('ann', tenant='acme')))\n"
    )
    monkeypatch.setenv("TEMPORAL_ADDRESS", signoff_temporal_address)
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", signoff_database_url)
    log, port = tmp_path / "log", free_port()
    command = ["-m", "uvicorn", "shop:app", "--port", str(port)]
    with log.open("w") as out:
        server = python(*command, cwd=tmp_path, stdout=out, stderr=out)
    try:
        await until(lambda: "running on" in log.read_text())
        path = f"/x/api/runs/{quote(parked.run, safe='')}/events"
        async with http(f"http://127.0.0.1:{port}") as ann, ann.stream("GET", path) as response:
            server.send_signal(signal.SIGINT)
            assert len([event async for event in events_in(response)]) == parked.seq
        assert await asyncio.to_thread(server.wait, 60) == 0
        assert "Traceback" not in log.read_text()
    finally:
        server.kill()


@test_page.pytestmark
async def test_the_page_signs_in_by_the_sites_cookie(kit, mount, parked):
    async with served(mount("/staff/审批")) as url, test_page.chromium() as window:
        page = await window.new_page()
        await page.goto(f"{url}/staff/审批#/inbox/{quote(parked.request, safe='')}")
        await expect(page.get_by_text("Sign in to this site")).to_be_visible()
        await window.add_cookies([{"name": "login", "value": "bob", "url": url}])
        await test_page.button(page, "Try again").click()
        await test_page.button(page, "Approve").click()
        assert await kit.client.run(parked.run).result() == "Done."
        await expect(page.locator(".who b")).to_have_text("bob")
        await expect(test_page.button(page, "Sign out")).to_have_count(0)
