"""An approval can say how many of the user's later messages its giver has read."""

from signoff import Agent, tool
from signoff.testing import call
from tests.support import on_both_stores


@on_both_stores
async def test_a_message_counts_before_any_worker_has_seen_it(kit, monkeypatch):
    monkeypatch.setattr("signoff.client.signals.VERDICT_SECONDS", 0.1)

    @tool(approval=True)
    def pay() -> str:
        return "paid"

    kit.script(call("pay"))
    await kit.host(Agent("a", "Pay.", tools=[pay]))
    run = await kit.client.start("a", "Pay", user="ann")
    approval = {"request": (await kit.request(run)).request, "decision": "approve"}
    await kit.stop_worker()
    await run.send("Don't.")

    each = [approval | {"messages_seen": seen} for seen in (0, "1", 1)]
    verdicts = await kit.client.decide(each, by="bob")
    said = [verdict.error.code if verdict.error else verdict.status for verdict in verdicts]
    assert said == ["user_wrote", "malformed", "queued"]
