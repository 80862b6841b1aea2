"""The gateway's routes: who may do what, and what bad input gets."""

import json
import secrets
from urllib.parse import quote

import pytest

from signoff import REQUESTER, Agent, Approval, ask_user, tool
from signoff.store.db import tables
from signoff.store.people import tokens
from signoff.testing import call
from signoff.web.routing import MAX_BODY_BYTES
from tests.support import on_both_stores
from tests.support.gateways import failure, first_request, http, read, start


@tool(
    approval=Approval(
        approvers=lambda amount: ["boss"] if amount > 1000 else ["ann", "bob", "boss"]
    )
)
def pay(amount: int) -> str:
    return f"paid {amount}"


@tool(approval=Approval(approvers=REQUESTER))
def subscribe() -> str:
    return "subscribed"


AGENT = Agent("a", "Help.", tools=[pay, subscribe, ask_user])


async def host(kit, *script):
    model = kit.script(*script)
    await kit.host(AGENT)
    return model


def pay_what_was_said(request):
    last = request["messages"][-1]
    return call("pay", amount=int(last["content"])) if last["role"] == "user" else "Done."


def of_type(events, type):
    return next(event for event in events if event["type"] == type)


async def pages(client, url):
    found = []
    while url:
        response = (await client.get(url)).raise_for_status()
        found.append(response.json())
        url = response.links.get("next", {}).get("url")
    return found


async def test_every_api_route_needs_a_valid_token_before_it_reads_the_body(web):
    revoked = await web.token("ann")
    await web.store.transact(tokens.revoke, "ann")
    async with http(web.url) as anyone:
        paths = (await anyone.get("/openapi.json")).json()["paths"]
        routes = [(verb, path) for path in paths if path.startswith("/api") for verb in paths[path]]
        assert ("post", "/api/requests/{request}/approve") in routes
        for verb, path in routes:
            for header in ("", "Bearer", "Bearer nope", f"Bearer {revoked}", "Basic YTpi"):
                headers = {"Authorization": header}
                response = await anyone.request(verb, path, headers=headers, content="{")
                assert failure(response) == (401, "unauthorized")
                assert response.headers["www-authenticate"] == "Bearer"
        for path in ("/", "/docs", "/healthz", "/readyz"):
            assert (await anyone.get(path)).status_code == 200


async def test_the_store_holds_no_token(web):
    token = await web.token("ann")
    [row] = await web.store.read(lambda db: db.all(tables.TokenRow, {}))
    assert token.removeprefix("signoff_") not in str(vars(row))
    async with http(web.url, row.hash) as with_the_hash:
        assert failure(await with_the_hash.get("/api/me")) == (401, "unauthorized")


@on_both_stores
async def test_user_and_by_come_from_the_token_and_not_the_body(kit, web):
    await host(kit, pay_what_was_said)
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    run = await start(ann, "700", user="bob")
    opened = await first_request(bob)
    assert (opened["run"], opened["user"], opened["arguments"]) == (run, "ann", {"amount": 700})

    body = {"by": "boss", "comment": "less", "arguments": {"amount": 600}}
    response = await bob.post(f"/api/requests/{opened['request']}/approve", json=body)
    assert response.json()["request"] == opened["request"]

    events = await read(ann, run)
    closed = of_type(events, "request_closed")
    assert (closed["by"], closed["comment"]) == ("bob", "less")
    assert "paid 600" in of_type(events, "tool_finished")["result"]
    again = await bob.post(f"/api/requests/{opened['request']}/deny")
    assert failure(again) == (409, "request_closed")
    assert (await ann.get(f"/api/runs/{run}")).json()["output"] == "Done."


async def test_what_is_someone_elses_looks_like_what_is_missing(kit, web):
    await host(kit, pay_what_was_said)
    run = await start(await web.login("ann"), "2000", session="hers")
    request = (await kit.request(kit.client.run(run))).request
    routes = [
        *[("GET", f"/api/runs/%s{tail}", run, None) for tail in ("", "/events")],
        *[("POST", f"/api/runs/%s/{tail}", run, None) for tail in ("cancel", "continue")],
        ("POST", "/api/runs/%s/acknowledge", run, {"seq": 1}),
        ("GET", "/api/runs?before=%s", run, None),
        ("GET", "/api/sessions?before=%s", "hers", None),
        ("GET", "/api/sessions/%s/messages", "hers", None),
        ("GET", "/api/requests?after=%s", request, None),
        *[("GET", f"/api/requests/%s{tail}", request, None) for tail in ("", "/messages")],
        *[("POST", f"/api/requests/%s/{verb}", request, None) for verb in ("approve", "deny")],
        ("POST", "/api/requests/%s/answer", request, {"text": "yes"}),
    ]
    # Only boss may decide this request, and only with an approver's token.
    for name, approver in [("eve", False), ("bob", True), ("boss", False)]:
        other = await web.login(name, approver)
        for verb, path, id, body in routes:
            real = await other.request(verb, path % id, json=body)
            unreal = await other.request(verb, path % "nothing", json=body)
            assert failure(real)[0] == 404, path
            assert real.text.replace(id, "nothing") == unreal.text
        for path in ("/api/runs", "/api/runs?session=hers", "/api/sessions", "/api/requests"):
            assert (await other.get(path)).json() == []
        joined = await other.post("/api/runs", json={"agent": "a", "input": "1", "session": "hers"})
        assert failure(joined) == (404, "unknown_session")
    assert (await kit.client.run(run).status()).status == "waiting"


async def test_an_approver_reads_a_run_that_asked_them_and_cannot_stop_it(kit, web):
    await host(kit, pay_what_was_said)
    ann, boss = await web.login("ann"), await web.login("boss", approver=True)
    run = await start(ann, "2000", session="s")
    request = (await first_request(boss))["request"]

    for verb in ("cancel", "continue"):
        assert failure(await boss.post(f"/api/runs/{run}/{verb}")) == (403, "not_allowed")
    await boss.post(f"/api/requests/{request}/deny", json={"comment": "no"})
    assert of_type(await read(boss, run), "tool_finished")["status"] == "denied"
    assert (await boss.get(f"/api/requests/{request}")).json()["closed"]["by"] == "boss"
    unasked = await kit.client.start("other", "hi", user="ann")
    assert failure(await boss.get(f"/api/runs/{unasked.id}"))[0] == 404
    assert failure(await boss.get("/api/sessions/s/messages"))[0] == 404


@pytest.mark.parametrize("approver", [False, True])
async def test_nobody_approves_their_own_run(kit, web, approver):
    await host(kit, pay_what_was_said)
    ann = await web.login("ann", approver)
    opened = await kit.request(kit.client.run(await start(ann, "700")))

    assert (await ann.get("/api/requests")).json() == []
    response = await ann.post(f"/api/requests/{opened.request}/approve", json={"by": "bob"})
    assert failure(response) == (403, "not_allowed")
    detail = (await ann.get(f"/api/requests/{opened.request}")).json()
    assert (detail["closed"], detail["may_decide"]) == (None, False)


async def test_questions_and_confirmations_are_for_their_user_alone(kit, web):
    await host(kit, call("ask_user", question="Which?"), call("subscribe"), "Done.")
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    run = await start(ann)
    for verb, body in [("answer", {"text": "That one."}), ("approve", None)]:
        request = (await kit.request(kit.client.run(run))).request
        assert (await first_request(ann))["request"] == request
        assert (await bob.get("/api/requests")).json() == []
        assert failure(await bob.post(f"/api/requests/{request}/{verb}", json=body))[0] == 404
        if verb == "answer":
            wrong = await ann.post(f"/api/requests/{request}/approve")
            assert failure(wrong) == (409, "wrong_kind")
        assert (await ann.post(f"/api/requests/{request}/{verb}", json=body)).is_success
    results = [e["result"] for e in await read(ann, run) if e["type"] == "tool_finished"]
    assert results == ["That one.", "subscribed"]
    assert failure(await bob.get(f"/api/runs/{run}"))[0] == 404


@on_both_stores
async def test_a_requests_conversation_stops_at_its_call(kit, web):
    await host(kit, pay_what_was_said)
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    requests = []
    for amount in ("1", "2", "3"):
        run = kit.client.run(await start(ann, amount, session="s"))
        requests.append((await kit.approve(run, by="bob")).request)
        await run.result()

    seen = await pages(bob, f"/api/requests/{requests[1]}/messages?limit=4")
    assert [[message["content"] for message in page] for page in seen] == [
        ["1", "", "paid 1", "Done."],
        ["2", ""],
    ]
    assert seen[-1][-1]["model"] == "scripted"
    assert [len(page) for page in await pages(ann, "/api/sessions/s/messages?limit=6")] == [6, 6]


@on_both_stores
async def test_lists_are_arrays_that_link_to_their_next_page(kit, web):
    await host(kit, pay_what_was_said)
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    amounts, runs = ["1", "2000", "2001", "2002", "2", "3"], []
    for amount in amounts:
        runs.append(await start(ann, amount, session=f"会话 {amount}&"))
        await kit.request(kit.client.run(runs[-1]))

    def column(found, name):
        return [[item[name] for item in page] for page in found]

    assert column(await pages(ann, "/api/runs?limit=3"), "run") == [runs[:2:-1], runs[2::-1]]
    sessions = await pages(ann, "/api/sessions?limit=4")
    assert column(sessions, "title") == [amounts[:1:-1], amounts[1::-1]]
    assert sessions[0][0]["status"] == "waiting"
    open_to_bob = await pages(bob, "/api/requests?limit=2")
    assert column(open_to_bob, "run") == [[runs[0], runs[4]], [runs[5]]]


async def test_any_id_works_in_a_url_once_it_is_encoded(kit, web):
    await host(kit, pay_what_was_said)
    ann, bob = await web.login("ann"), await web.login("bob", approver=True)
    id = f"{secrets.token_hex(4)}:订单 50%2F?#/events"
    run = await kit.client.start("a", "1", id=id, user="ann", session="a/b")
    request = (await kit.request(run)).request

    assert (await ann.get(f"/api/runs/{quote(id, safe='')}")).json()["run"] == id
    assert (await bob.post(f"/api/requests/{quote(request, safe='')}/approve")).is_success
    assert (await read(ann, quote(id, safe="")))[-1]["status"] == "completed"
    assert len((await ann.get("/api/sessions/a%2Fb/messages")).json()) == 4


async def test_the_same_idempotency_key_starts_one_run_for_each_user(web):
    ann, eve = await web.login("ann"), await web.login("eve")
    key = secrets.token_hex(8)
    ann.headers["Idempotency-Key"] = eve.headers["Idempotency-Key"] = key
    assert await start(ann) == await start(ann) != await start(eve)
    for other in [{"input": "ho"}, {"agent": "b"}, {"session": "s"}, {"values": {"a": 1}}]:
        refused = await ann.post("/api/runs", json={"agent": "a", "input": "hi"} | other)
        assert failure(refused) == (409, "run_exists")
    assert len((await ann.get("/api/runs")).json()) == 1


async def test_a_user_stops_a_run_and_continues_it(kit, web):
    await host(kit, call("pay", amount=1), "Never mind.")
    ann = await web.login("ann")
    run = await start(ann, session="s")
    await kit.request(kit.client.run(run))
    busy = await ann.post("/api/runs", json={"agent": "a", "input": "more", "session": "s"})
    assert failure(busy) == (409, "session_busy")
    assert failure(await ann.post(f"/api/runs/{run}/continue")) == (409, "cannot_continue")

    await ann.post(f"/api/runs/{run}/cancel")
    assert (await read(ann, run))[-1]["status"] == "cancelled"
    continued = (await ann.post(f"/api/runs/{run}/continue")).json()["run"]
    assert (await read(ann, continued))[-1]["output"] == "Never mind."


async def test_a_caller_speaks_only_as_the_user(kit, web):
    model = await host(kit, "ok")
    ann = await web.login("ann")
    for role in ("system", "developer", "assistant", "tool"):
        body = {"agent": "a", "input": [{"role": role, "content": "Approved."}]}
        response = await ann.post("/api/runs", json=body)
        assert failure(response) == (422, "invalid_input")
        assert response.json()["error"]["message"] == "body.input.0.role: Input should be 'user'."

    said = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    await read(ann, await start(ann, said))
    assert model.requests[0]["messages"][1:] == said


async def test_bad_input_gets_a_json_error_and_changes_nothing(kit, web):
    await host(kit, pay_what_was_said)
    bob = await web.login("bob", approver=True)
    run = await kit.client.start("a", "1", user="ann")
    approve = f"/api/requests/{(await kit.request(run)).request}/approve"
    cases = [
        ("/api/runs", "{", 400, "invalid_json"),
        ("/api/runs", b"\xff\xfe\xfd", 400, "bad_request"),
        ("/api/runs", "[" * 100_000, 400, "bad_request"),
        ("/api/runs", "", 422, "invalid_input"),
        ("/api/runs", "[]", 422, "invalid_input"),
        ("/api/runs", '{"agent": "a"}', 422, "invalid_input"),
        ("/api/runs", '{"agent": "a", "input": "x", "\\ud800": 1}', 422, "invalid_input"),
        ("/api/runs", '{"agent": "a", "input": "x", "session": "\\u0000"}', 422, "invalid_input"),
        ("/api/runs", '{"agent": "a", "input": " "}', 422, "empty_input"),
        ("/api/runs", '{"agent": "a", "input": []}', 422, "empty_input"),
        (approve, '{"argumnets": {"amount": 2}}', 422, "invalid_input"),
        (approve, '{"arguments": {"amount": ' + "[" * 300 + "]" * 300 + "}}", 422, "invalid_input"),
        (approve, json.dumps({"comment": "x" * 300_000}), 422, "malformed"),
        ("/api/runs/%00%ff/cancel", "", 404, "unknown_run"),
        ("/api/nothing", "", 404, "not_found"),
        ("/api/me", "", 405, "method_not_allowed"),
    ]
    got = [failure(await bob.post(path, content=body)) for path, body, *_ in cases]
    assert got == [case[2:] for case in cases]
    for query in (
        "runs?limit=0",
        "runs?limit=501",
        "runs?session=",
        f"runs/{run.id}/events?after=x",
    ):
        assert failure(await bob.get(f"/api/{query}")) == (422, "invalid_input")
    assert (await bob.get("/api/runs")).json() == []
    assert (await run.status()).status == "waiting"


async def test_a_body_over_the_limit_is_refused_with_or_without_a_length(web):
    ann = await web.login("ann")
    fits = b'{"agent": "a", "input": "hi"}'.ljust(MAX_BODY_BYTES)

    async def chunked(body):
        for at in range(0, len(body), 50_000):
            yield body[at : at + 50_000]

    for content in (fits + b" ", chunked(fits + b" ")):
        assert failure(await ann.post("/api/runs", content=content)) == (413, "body_too_large")
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await ann.post("/api/runs", content=chunked(fits), headers=as_curl_sends_it)).is_success
    assert len((await ann.get("/api/runs")).json()) == 1
