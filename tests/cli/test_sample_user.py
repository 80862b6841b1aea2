"""Only the bundled desk has a sample customer."""

import pytest

from signoff import Agent
from signoff.desk import desk
from tests.support.terminals import signoff

OWN = Agent("desk", "")


@pytest.mark.parametrize(
    ("hosted", "flags", "user"),
    [
        ([], [], "zhangsan"),
        ([], ["--agent", "shop"], None),
        ([desk, OWN], [], None),
        ([OWN, desk], [], "zhangsan"),
        ([desk], ["--user", "ann"], "ann"),
    ],
)
async def test_a_desk_of_your_own_acts_for_nobody_by_default(site, kit, hosted, flags, user):
    kit.script("Hello.")
    for agent in hosted:
        await kit.host(agent)
    await signoff(site, "run", "hi", "--detach", *flags, SIGNOFF_TASK_QUEUE=kit.task_queue)
    assert [run.user for run in await kit.client.runs()] == [user]
