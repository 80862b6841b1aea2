"""The examples, with only the model's words scripted."""

import asyncio
import json
import subprocess
import threading
from datetime import datetime
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from examples import planner, supervisor
from signoff.testing import ScriptedModel, call, call_tool
from tests.support import events_of
from tests.support.forks import python
from tests.support.processes import REPO

LISBON = {"name": "Lisbon", "latitude": 38.7, "longitude": -9.1, "timezone": "Europe/Lisbon"}
WEEK = {"time": ["2031-03-01"], "temperature_2m_max": [19], "precipitation_probability_max": [5]}


@pytest.fixture
def weather_service(tmp_path, monkeypatch):
    (tmp_path / "places").write_text(json.dumps({"results": [LISBON | {"id": 1}]}))
    (tmp_path / "forecasts").write_text(json.dumps({"daily": WEEK}))
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for name in ("PLACES", "FORECASTS"):
            url = f"http://127.0.0.1:{server.server_port}/{name.lower()}"
            monkeypatch.setattr(planner, name, url)
        yield
        server.shutdown()


async def test_the_planner_asks_for_the_place_then_looks_up_the_rest(kit, weather_service):
    rest = [call("local_time", timezone="Europe/Lisbon"), call("forecast", latitude=1, longitude=2)]
    model = kit.script(call("locate"), rest, "Walk by the river.")
    run = await kit.start(planner.planner, "What shall I do?")

    assert (await kit.answer(run, "Lisbon")).question == "Which city are you in?"
    assert await run.result() == "Walk by the river."
    place, time, week = [
        m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"
    ]
    assert (json.loads(place), json.loads(week)) == (LISBON, WEEK)
    assert datetime.strptime(time, "%A %Y-%m-%d %H:%M")


async def test_the_planner_does_not_ask_for_a_place_that_it_was_given(weather_service):
    assert (await call_tool(planner.locate, {}, values={"city": "Lisbon"})).status == "ok"


async def test_the_cashiers_refund_waits_on_the_supervisors_run_and_is_paid_once(kit, monkeypatch):
    monkeypatch.setattr(supervisor, "PAID", {})
    kit.script(call("my_orders"), call("cashier", task="Refund 49.90 on A-17."), "It is refunded.")
    kit.script(call("refund", order_id="A-17", amount="49.90"), "Paid.", agent="cashier")
    run = await kit.start(supervisor.supervisor, "Refund my kettle.", user="ann")
    opened = await kit.request(run)
    assert (opened.path, opened.summary) == (["supervisor", "cashier"], "Refund 49.90 on A-17")
    assert not supervisor.PAID

    kit.crash(after="refund")
    await kit.client.approve(opened.request, by="lisi")
    assert await run.result() == "It is refunded."
    assert list(supervisor.PAID.values()) == [("A-17", Decimal("49.90"))]
    assert "B-52" not in (await events_of(run, "tool_finished"))[0].result
    for order in ("A-17", "B-52"):
        again = await call_tool(supervisor.refund, {"order_id": order, "amount": 1}, user="ann")
        assert again.status == "blocked"


@pytest.mark.parametrize(
    ("topics", "good", "drafts", "answer"),
    [
        (["returns", "shipping"], "draft 2", 2, "draft 2"),
        (["returns", "shipping"], "never", 3, "I am not sure"),
        ([], "draft 1", 0, "I can help with"),
    ],
)
async def test_the_fixed_flow_runs_as_a_script(site, topics, good, drafts, answer):
    briefs = []

    def reply(request):
        instruction, input = (message["content"] for message in request["messages"])
        if "List the topics" in instruction:
            return json.dumps({"topics": topics})
        if "Is the draft" in instruction:
            return json.dumps({"good": input.endswith(good), "advice": "Be warmer."})
        briefs.append(input)
        return f"draft {len(briefs)}"

    with ScriptedModel(reply) as model:
        site.use(model)
        command = ["examples/fixed_flow.py", "Can I return it?"]
        with python(*command, cwd=REPO, env=site.env, stdout=subprocess.PIPE) as script:
            try:
                printed, _ = await asyncio.to_thread(script.communicate, timeout=60)
            finally:
                script.kill()

    assert printed.decode().startswith(answer)
    assert len(briefs) == drafts
    assert all("30 days" in brief and "postage" in brief for brief in briefs)
    assert all("Be warmer." in brief for brief in briefs[1:])
