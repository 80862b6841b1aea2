"""The metrics, as Prometheus's own parser reads them."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from signoff import Agent, ToolError, tool
from signoff.testing import call
from tests.support import chunk, events_of, on_both_stores
from tests.support.gateways import failure, http

ODD = 'a "co" \\ 字'
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "cost": 0.25}


@tool(approval=True)
def pay(how: str) -> str:
    raise ToolError("No funds.") if how == "declined" else ConnectionError()


async def scrape(client):
    """The samples that are not 0, by name and then by their labels' values."""
    text = (await client.get("/metrics")).raise_for_status().text
    return {
        (sample.name.removeprefix("signoff_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.value
    }


@on_both_stores
async def test_they_count_what_happened_and_never_fall(kit, web, monkeypatch):
    monkeypatch.setenv("SIGNOFF_METRICS_TOKEN", "the secret")
    priced = {"sse": [chunk("Hello.", "stop"), {"choices": [], "usage": USAGE}]}
    kit.script(lambda asked: call("pay", how="lost") if "Pay." in str(asked) else priced)
    agent = Agent("a", "", tools=[pay])
    for _ in range(2):
        await (await kit.start(agent, "hi", user="ann")).result()
    declined = await kit.call(agent, "pay", {"how": "declined"}, tenant=ODD)
    await kit.approve(declined)
    await events_of(declined)
    lost = await kit.start(agent, "Pay.", tenant=ODD)
    await kit.approve(lost)
    await kit.request(lost)

    async with http(web.url, "the secret") as prometheus:
        seen = await scrape(prometheus)
        assert 0 < seen.pop(("oldest_request_age_seconds", "outcome", ODD)) < 600
        theirs = {
            ("decisions_total", "approved", ODD): 2,
            ("runs_total", "a", "failed", ODD): 1,
            ("failures_total", "a", "error", ODD): 1,
            ("failed_calls_total", "a", "error", ODD): 1,
        }
        ours = {
            ("runs_total", "a", "completed", ""): 2,
            ("tokens_total", "a", "prompt", ""): 200,
            ("tokens_total", "a", "completion", ""): 20,
            ("cost_dollars_total", "a", ""): pytest.approx(0.5),
        }
        assert seen == ours | theirs | {
            ("open_requests", "outcome", ODD): 1,
            ("calls_in_doubt", ODD): 1,
            ("open_runs", "a", ODD): 1,
            ("workers", "a"): 1,
        }
        assert await scrape(await web.login("audrey", auditor=True)) == ours

        await lost.cancel()
        await events_of(lost)
        ended = await scrape(prometheus)
        assert ended["failed_calls_total", "a", "unknown", ODD] == 1
        assert ended["unpriced_runs_total", "a", ODD] == 1
        assert ("calls_in_doubt", ODD) not in ended
        await kit.client.erase_run(declined.id)
        assert await kit.client.prune(0) == 4
        assert await scrape(prometheus) == ended
        await kit.stop_worker()
        assert ("workers", "a") not in await scrape(prometheus)
        assert failure(await prometheus.get("/api/runs")) == (401, "unauthorized")

    async with http(web.url, "the secre") as guesser:
        assert failure(await guesser.get("/metrics")) == (401, "unauthorized")
