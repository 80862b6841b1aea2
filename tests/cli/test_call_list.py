"""`signoff calls`."""

import asyncio
import csv
import io

from signoff import Agent, Worker, tool
from tests.support.rules import rule, settled
from tests.support.terminals import objects, signoff

RULES = rule("small", "allow", when="amount < 10") + rule("large", "ask", when="amount > 100")


@tool
def pay(amount: int, account: str = "00123\x1b[2J"):
    return "Paid."


async def test_what_ran_unsigned_is_one_flag_away(site, temporal, signoff_database_url):
    where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
    async with Worker(Agent("ap", "", tools=[pay]), temporal=temporal, **where):
        await site.client.set_rules(RULES, by="ada")
        small, _, large, _ = [
            await settled(await site.client.call("ap", "pay", {"amount": n}, user="007"))
            for n in (5, 50, 500, 600)
        ]
        await site.client.approve(large.met.request, by="lisi")
        await large.result()
    flags = ["", "--unsigned --json", "--csv --status ok", "--tool none", "--json --csv"]
    shown, unsigned, exported, none, both = await asyncio.gather(
        *(signoff(site, "calls", *each.split()) for each in flags)
    )

    assert [line.strip() for line in shown.stdout.splitlines()[2::3]] == [
        'asked because of "large" (rules version 1)',
        'signed by lisi, because of "large" (rules version 1)',
        "unsigned, and no rule applied",
        'unsigned, allowed by "small" (rules version 1)',
    ]
    assert "\x1b" not in shown.stdout
    _, first = objects(unsigned.stdout)
    assert (first["key"], first["run"], first["reasons"]) == (small.met.key, small.id, ["small"])
    rows = list(csv.DictReader(io.StringIO(exported.stdout)))
    assert [row["signers"] for row in rows] == ['["lisi"]', "", ""]
    assert (rows[2]["key"], rows[2]["user"]) == (small.met.key, "'007")
    assert none.stdout == "No calls.\n"
    assert both.returncode and "either --json or --csv" in both.stderr
