"""What Temporal's Web UI is told of each step, and how much."""

import json
import shlex

from temporalio.api.sdk.v1 import WorkflowMetadata

from signoff import Agent, Approval, Blocked, tool
from signoff.testing import call
from tests.support import until


def small(amount):
    if amount > 1000:
        raise Blocked("Too much.")


@tool(approval=Approval(lambda amount: amount > 100, summary="{note}"), guard=small)
def pay(amount: int, note: str = "Pay") -> str:
    return "paid"


async def summaries(handle):
    events = (await handle.fetch_history()).events
    return [each.user_metadata.summary for each in events if each.user_metadata.summary.data]


async def test_the_labels_say_whether_a_call_ran(kit, temporal):
    helper = Agent("helper", "", description="Pays.", tools=[pay])
    kit.script(call("pay", amount=5000), "No.", agent="helper")
    twice = [call("pay", amount=1), call("pay", amount=2)]
    kit.script(twice, call("helper", task="Pay."), call("pay", amount=700), "Done.")
    run = await kit.start(Agent("a", "", tools=[pay, helper]), "hi")
    await kit.deny(run)
    await (handle := temporal.get_workflow_handle(run.id)).result()

    assert {json.loads(each.data) for each in await summaries(handle)} >= {
        "a turn 2, after pay ran (2 calls)",
        "a/helper turn 2, after pay was blocked",
        "pay only asked: waits for approval",
        "pay, denied: end without running",
        "a turn 4, after pay was not approved",
    }


async def test_long_chinese_and_emoji_stay_within_temporals_limits(kit, temporal):
    long = '退款"😀' * 400
    unknown = [call(f"{n}{'工具' * 40}") for n in range(5)]
    kit.script(unknown, [call("pay", amount=700 + n, note=long) for n in range(10)])
    run = await kit.start(Agent("a", "", tools=[pay]), long, id=f"{'单' * 150}{kit.task_queue}")
    handle = temporal.get_workflow_handle(run.id)

    async def details():
        shown = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        return len((await handle.query("state"))["requests"]) == 10 and shown.current_details

    await until(details)
    shown = await details()
    assert len(json.dumps(shown)) <= 20_000
    command, _, more = shown.rpartition("--input")[2].partition("**And ")
    assert json.loads(*shlex.split(command))["request"].startswith(run.id)
    assert int(more.split()[0]) + shown.count("--input") == 10
    assert max(each.ByteSize() for each in await summaries(handle)) <= 400
    assert (await (await handle.describe()).static_summary()).endswith("…`")
