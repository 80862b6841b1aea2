"""Every route, tried as every kind of person. A new route fails here until it has a row."""

import re
from dataclasses import dataclass
from urllib.parse import quote

import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from signoff import Agent, AllOf, Approval, File, Group, tool
from signoff.testing import call
from signoff.web.app import build_app
from tests.support import events_of
from tests.support.gateways import failure, http, read, start
from tests.support.samples import PNG

# Each kind of person: their name, their groups and their token's roles. All are tried in the run's
# tenant, and again under the same name, groups and roles in another tenant and in none.
PEOPLE = {
    "user": ("ann", [], {}),
    "colleague": ("eve", [], {}),
    "signer": ("fay", ["finance"], {"approver": True}),
    "member_with_a_plain_token": ("finn", ["finance"], {}),
    "approver_of_other_things": ("otto", ["legal"], {"approver": True}),
    "auditor": ("audrey", ["finance"], {"auditor": True}),
    "service": ("bank", [], {"service": True}),
    "admin": ("ada", [], {"admin": True}),
}
READERS = "user signer auditor"
PAUSERS = "signer approver_of_other_things admin"
STAFF = f"{PAUSERS} auditor"


@dataclass(frozen=True)
class Open:
    """It takes no login."""


@dataclass(frozen=True)
class Listing:
    """Anyone may call it. Only for those `shown` does its answer mention the run."""

    shown: str = ""


@dataclass(frozen=True)
class Guarded:
    """It is about the run. Those `told_no` get 403, and for the rest it is not there."""

    allowed: str
    told_no: str = ""
    body: object = None


@dataclass(frozen=True)
class ForAuditors:
    """It counts a tenant's open requests. Anyone else gets 403."""

    one: str


@dataclass(frozen=True)
class ByRole:
    """It is about the caller's own tenant. Anyone but those `allowed` gets 403."""

    allowed: str
    body: object = None


@dataclass(frozen=True)
class ByItsBody:
    """Its path names nothing of the run's. It takes a login, and has a test of its own."""


ROUTES = {
    "GET /": Open(),
    "GET /docs": Open(),
    "GET /docs/oauth2-redirect": Open(),
    "GET /openapi.json": Open(),
    "GET /healthz": Open(),
    "GET /readyz": Open(),
    "GET /login": Open(),
    "GET /login/start": Open(),
    "GET /login/callback": Open(),
    "POST /logout": Open(),
    "POST /slack": Open(),  # Slack signs each click, and tests/notify has who may click.
    "MOUNT /static": Open(),
    "MOUNT /static-offline-docs": Open(),
    "GET /metrics": ForAuditors(r"open_requests\S+ 1"),
    "GET /api/me": Listing(),
    "GET /api/agents": Listing(),
    "POST /api/runs": ByItsBody(),
    "POST /api/ag-ui/{agent}": ByItsBody(),
    "POST /api/decisions": ByItsBody(),
    "POST /api/calls": ByItsBody(),
    "POST /mcp/{agent}": ByItsBody(),
    "GET /api/decisions": Listing(),  # None is made here. See also test_search.py.
    "GET /api/calls": Listing("user auditor"),
    "GET /api/runs": Listing("user auditor"),
    "GET /api/runs/{run}": Guarded(READERS),
    "GET /api/runs/{run}/audit": Guarded("auditor", "user signer"),
    "GET /api/runs/{run}/events": Guarded(READERS),
    "GET /api/runs/{run}/files/{file}": Guarded(READERS),
    "POST /api/runs/{run}/acknowledge": Guarded(READERS, body={"seq": 1}),
    "POST /api/runs/{run}/messages": Guarded("user", "signer auditor", {"text": "Well?"}),
    "POST /api/runs/{run}/cancel": Guarded("user", "signer auditor"),
    "POST /api/runs/{run}/continue": Guarded("user", "signer auditor"),
    "POST /api/runs/{run}/undo": Guarded("signer", "user auditor"),
    "POST /api/calls/{key}/complete": Guarded(
        "service", f"{READERS} approver_of_other_things", {"result": "Paid."}
    ),
    "POST /api/calls/{key}/release": Guarded(
        "signer", "user auditor service approver_of_other_things"
    ),
    "GET /api/rules": ByRole(STAFF),
    "GET /api/rules/history": ByRole(STAFF),
    "PUT /api/rules": ByRole("admin", {"text": ""}),
    "POST /api/rules/try": ByRole("auditor admin", {"text": ""}),
    "GET /api/limits": ByRole(STAFF),
    "GET /api/pauses": ByRole(STAFF),
    "POST /api/pause": ByRole(PAUSERS),
    "POST /api/resume": ByRole(PAUSERS),
    "GET /api/standing": Listing(),  # None is given here. See also test_rules.py.
    "POST /api/standing/{standing}/revoke": ByItsBody(),
    "GET /api/views/rules": Listing(),
    "GET /api/views/rules/{version}": ByRole(STAFF),
    "GET /api/views/labels/{agent}": Listing(),
    "GET /api/views/changes": Listing(),
    "GET /api/views/inbox": Listing("signer auditor"),
    "GET /api/views/overview": ForAuditors('"waiting":1'),
    "GET /api/views/chats/{session}": Guarded("user auditor"),
    "GET /api/views/requests/{request}": Guarded(READERS),
    "GET /api/views/requests/{request}/runs/{run}/files/{file}": Guarded(READERS),
    "GET /api/views/runs/{run}": Guarded(READERS),
    "GET /api/sessions": Listing("user auditor"),
    "GET /api/sessions/{session}/messages": Guarded("user auditor"),
    "GET /api/requests": Listing("signer auditor"),
    "GET /api/requests/{request}": Guarded(READERS),
    "GET /api/requests/{request}/messages": Guarded(READERS),
    "GET /api/requests/{request}/passages": Guarded("signer auditor", "user"),
    "GET /api/requests/{request}/evidence": Guarded("signer auditor", "user"),
    "POST /api/requests/{request}/approve": Guarded("signer", "user auditor"),
    "POST /api/requests/{request}/deny": Guarded("signer", "user auditor"),
    "POST /api/requests/{request}/answer": Guarded("signer", "user auditor", {"text": "Paid."}),
}


@tool(approval=Approval(approvers=AllOf(Group("finance"), Group("cfo"))))
def pay() -> str:
    return "paid"


def script(request):
    return call("pay") if request["messages"][-1]["content"] != "Hello." else "Hello."


@pytest.fixture
async def parked(kit):
    """Ann's request, in tenant acme and session `hers`."""
    kit.script(script)
    who = {"user": "ann", "tenant": "acme", "session": "hers"}
    run = await kit.start(Agent("a", "", tools=[pay]), "Pay.", files=[File(PNG, "a.png")], **who)
    return await kit.request(run)


def test_every_route_has_a_row(monkeypatch):
    apps = []
    monkeypatch.setattr("signoff.web.errors.install", apps.append)
    build_app(None)
    [app] = apps
    assert isinstance(app, FastAPI)

    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or {"MOUNT"}) - {"HEAD"}
    }
    assert served == set(ROUTES), "Say in ROUTES who may use it."


async def test_each_kind_of_person_gets_what_the_table_says(kit, web, parked):
    run = kit.client.run(parked.run)
    [started] = [entry for entry in await run.audit() if entry["type"] == "run_started"]
    ids = {"run": run.id, "request": parked.request, "key": parked.key, "session": "hers"}
    ids |= {"file": started["files"][0]["id"], "agent": "a", "standing": "sa-1", "version": "1"}
    callers = {}
    for tenant in ("acme", "globex", ""):
        for kind, (name, groups, roles) in PEOPLE.items():
            await kit.client.set_person(name, tenant=tenant or None, groups=groups)
            label = kind if tenant == "acme" else f"{kind}@{tenant}"
            callers[label] = await web.login(name, tenant=tenant, **roles)

    async def send(caller, route, ids=ids):
        method, path = route.format(**{k: quote(v, safe="") for k, v in ids.items()}).split()
        return await caller.request(method, path, json=getattr(ROUTES[route], "body", None))

    async with http(web.url) as stranger:
        for route, rule in ROUTES.items():
            if not isinstance(rule, Open):
                assert failure(await send(stranger, route)) == (401, "unauthorized"), route

    nothing = dict.fromkeys(ids, "nothing")
    for route, rule in ROUTES.items():
        for kind, caller in callers.items():
            if isinstance(rule, Listing):
                listed = run.id in (await send(caller, route)).raise_for_status().text
                assert listed == (kind in rule.shown.split()), (route, kind)
            elif isinstance(rule, ByRole):
                expected = 200 if kind.partition("@")[0] in rule.allowed.split() else 403
                assert (await send(caller, route)).status_code == expected, (route, kind)
            elif isinstance(rule, ForAuditors) and kind.startswith("auditor"):
                counts_it = re.search(rule.one, (await send(caller, route)).raise_for_status().text)
                assert bool(counts_it) == (kind == "auditor"), (route, kind)
            elif isinstance(rule, ForAuditors) or (
                isinstance(rule, Guarded) and kind in rule.told_no.split()
            ):
                assert failure(await send(caller, route)) == (403, "not_allowed"), (route, kind)
            elif isinstance(rule, Guarded) and kind not in rule.allowed.split():
                real, unreal = await send(caller, route), await send(caller, route, nothing)
                assert failure(real) == failure(unreal), (route, kind)
                assert real.status_code == 404, (route, kind)
    for kind, caller in callers.items():
        for about in ("run", "request", "session"):
            marks = await caller.get("/api/views/changes", params={about: ids[about]})
            readers = "user auditor" if about == "session" else READERS
            assert bool(marks.json()["screen"]) == (kind in readers.split()), (about, kind)
    several = {"decisions": [{"request": parked.request, "decision": "deny"}]}
    for kind in callers.keys() - {"signer"}:
        [verdict] = (await callers[kind].post("/api/decisions", json=several)).json()
        code = "not_allowed" if kind in READERS.split() else "unknown_request"
        assert verdict["error"]["code"] == code, kind
    assert (await run.audit())[-1]["type"] == "request_opened"  # None of that left a trace.

    await run.cancel()  # So that no allowed call changes what the next one finds.
    await events_of(run)
    for route, rule in ROUTES.items():
        for kind in rule.allowed.split() if isinstance(rule, Guarded) else ():
            status = (await send(callers[kind], route)).status_code
            assert status in (200, 422 if "passages" in route else 409), (route, kind)


async def test_a_name_a_session_and_an_idempotency_key_are_each_tenants_own(kit, web, parked):
    runs = {}
    for tenant in ("globex", "initech", ""):
        ann = await web.login("ann", tenant=tenant)
        ann.headers["Idempotency-Key"] = "the same"
        runs[tenant] = await start(ann, "Hello.", session="hers")
        assert await start(ann, "Hello.", session="hers") == runs[tenant]
        assert (await read(ann, runs[tenant]))[0]["tenant"] == (tenant or None)
        assert len((await ann.get("/api/sessions/hers/messages")).json()) == 2
        assert (await ann.get("/api/me")).json()["tenant"] == (tenant or None)
    assert len(set(runs.values())) == 3

    fay = await web.login("fay", approver=True, tenant="globex")
    await kit.client.set_person("fay", tenant="globex", groups=["finance"])
    resume = {"interruptId": parked.request, "status": "resolved", "payload": {"approved": False}}
    body = {"threadId": "hers", "runId": "1", "messages": [], "resume": [resume]}
    assert "RUN_ERROR" in (await fay.post("/api/ag-ui/a", json=body)).text
    assert [each.request for each in await kit.client.pending()] == [parked.request]
