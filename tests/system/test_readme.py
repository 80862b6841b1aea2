"""The README's own agent, run with the README's own commands, each in a new interpreter."""

import asyncio
import re
import shlex
import sys

from signoff.testing import ScriptedModel, call
from tests.support import next_event
from tests.support.processes import REPO


async def test_the_readme_takes_a_reader_to_an_approved_refund_and_a_limit(site):
    section = (REPO / "README.md").read_text().partition("## Your own agent")[2]
    source, commands, limit = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:3]
    (site.folder / "shop.py").write_text(source)
    worker, start, pending, approve, watch = re.findall(r"\$ signoff ([^&\n]*)", commands)

    async def output_of(command):
        process = site.run(sys.executable, "-m", "signoff", *shlex.split(command))
        assert await asyncio.to_thread(process.wait) == 0
        return process.log.read_text()

    with ScriptedModel(call("refund", order_id="12345", amount=680), "It is refunded.") as model:
        site.use(model)
        hosting = site.spawn(*shlex.split(worker), PYTHONUNBUFFERED="1")
        await output_of(start.replace("first", site.task_queue))
        await next_event(site.client.run(site.task_queue), "request_opened")
        [request] = re.findall(r"signoff approve (\S+)", await output_of(pending))
        assert "Paying" not in hosting.log.read_text()
        await output_of(approve.replace("REQUEST", request))

        assert "It is refunded." in await output_of(watch.replace("first", site.task_queue))
        assert hosting.log.read_text().count("Paying 680 for order 12345") == 1

        assert len(limit.splitlines()) == 5
        await site.client.set_rules(limit, by="fay")
        last = await site.client.call("shop", "refund", {"order_id": "2", "amount": 5000 - 679})
        assert (await next_event(last, "request_opened")).reasons == ["daily refunds"]
