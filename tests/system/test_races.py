"""Many runs, in several processes, that want one name at the same moment."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack
from itertools import product

import pytest

from tests.support import at_length, events_of, on_postgresql, until
from tests.support.crash_app import lines
from tests.support.races import Race

pytestmark = [on_postgresql, pytest.mark.parametrize("count", [12, *at_length(50)])]


@pytest.fixture
async def race(site, temporal):
    async def race(agent, tool, each_arguments):
        racers = await stack.enter_async_context(Race.open(site, temporal, agent))
        return await racers.start(tool, each_arguments)

    async with AsyncExitStack() as stack:
        yield race


async def test_runs_on_three_workers_act_once(site, race, count):
    runs = await race("racing", "pay_and_hold", [{"amount": number} for number in range(count)])
    ends = await asyncio.gather(*(events_of(run, "tool_finished") for run in runs))

    [winner] = [end.key for [end] in ends if end.status == "ok"]
    assert [line.split()[0] for line in lines(site.folder / "ledger")] == [winner]
    told = [json.loads(end.result) for [end] in ends if end.key != winner]
    assert {(each["kind"], each["holder"]) for each in told} == {("duplicate", winner)}
    assert len(told) == count - 1


async def test_runs_with_near_names_act_once_unasked(site, race, count):
    spellings = product(
        ["INV", "inv", "Inv", "ＩＮＶ", "iNV"], ["-", " ", "", "\u2011", "/"], ["42", "0042"]
    )
    invoices = [{"invoice": "".join(parts)} for parts in spellings]
    runs = await race("misspelt", "pay_invoice", invoices[:count])

    async def settled():
        found = [each.status for each in await site.client.runs()]
        return "running" not in found and found

    assert Counter(await until(settled, 150)) == {"completed": 1, "waiting": len(runs) - 1}
    assert (len(runs), len(lines(site.folder / "ledger"))) == (count, 1)
