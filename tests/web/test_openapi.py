"""`/docs` needs nothing from outside, and its examples work as they are given."""

import re
from urllib.parse import quote

from signoff.desk import SAMPLE_USER, ledger, open_desk
from tests.support import next_event
from tests.support.gateways import first_request, http


def examples(document):
    """The example of each route that takes JSON. One that has none is a `KeyError`."""
    found = {}
    for path, verbs in document["paths"].items():
        if body := verbs.get("post", {}).get("requestBody"):
            assert next(iter(body["content"])) == "application/json"  # The one that is shown.
            [name] = re.findall(r"#/components/schemas/(\w+)", str(body))
            found[path] = document["components"]["schemas"][name]["examples"][0]
    return found


async def test_all_that_the_page_loads_comes_from_the_gateway(web):
    async with http(web.url) as anyone:
        page = await anyone.get("/docs")
        loaded = re.findall(r'(?:src|href)="([^"]+)"', page.text)
        assert (len(loaded), [url for url in loaded if not re.match(r"/\w", url)]) == (3, [])
        assert [(await anyone.get(url)).status_code for url in loaded] == [200] * 3
        assert page.headers["content-security-policy"].startswith("default-src 'self'")


async def test_the_examples_work_on_the_desk(kit, web):
    user, bob = await web.login(SAMPLE_USER), await web.login("bob", approver=True)
    given = examples((await user.get("/openapi.json")).json())

    async def post(client, path, **ids):
        url = path.format_map({name: quote(id, safe="") for name, id in ids.items()})
        return (await client.post(url, json=given.pop(path))).raise_for_status()

    async with open_desk() as (agent, deps):
        await kit.host(agent, deps=deps)
        start = given["/api/runs"]
        run = kit.client.run((await post(user, "/api/runs")).json()["run"])
        request = (await first_request(bob))["request"]
        await post(user, "/api/runs/{run}/messages", run=run.id)
        await post(user, "/api/runs/{run}/acknowledge", run=run.id)
        await post(bob, "/api/requests/{request}/approve", request=request)
        await run.result()
        assert [row.amount for row in ledger()] == [680]
        await kit.client.run(
            (await post(bob, "/api/runs/{run}/undo", run=run.id)).json()["run"]
        ).cancel()

        again = await user.post("/api/runs", json=start | {"input": "Refund my order"})
        asked = await next_event(kit.client.run(again.json()["run"]), "request_opened")
        await post(user, "/api/requests/{request}/answer", request=asked.request)
        call = (await post(user, "/api/calls")).json()["run"]
        assert (await kit.client.run(call).result())["order_id"] == "12345"
        assert "RUN_FINISHED" in (await post(user, "/api/ag-ui/{agent}", agent="desk")).text
        await post(bob, "/api/decisions")
        await post(bob, "/api/pause")
        assert len((await post(bob, "/api/resume")).json()["lifted"]) == 1
        assert (await post(await web.login("ada", admin=True), "/api/rules/try")).json()["calls"]
        await kit.stop_worker()

    for path, body in given.items():  # These get as far as looking for what their path names.
        assert (await bob.post(re.sub(r"{\w+}", "nothing", path), json=body)).status_code == 404
