"""Rules, limits, standing approvals and pauses, from the command line."""

import asyncio
import json
import re
import shlex
from decimal import Decimal

import pytest

from signoff import Agent, Worker, tool
from signoff.cli import prompts
from signoff.client import operator
from tests.support import next_event
from tests.support.postgres import free_port
from tests.support.terminals import Terminal, objects, signoff

RULES = """\
[[rule]]  # 小额 \u202e
name = "[bold]small"
when = "amount <= 100"
then = "allow"

[[rule]]
name = "large"
when = "amount > 1000"
then = "ask"
groups = ["finance", "cfo"]

[[rule]]
name = "huge"
when = "amount > 9000"
then = "block"

[[limit]]
name = "daily"
sum = "amount"
per = ["ctx.user", "memo"]
window = "24h"
max = 12345678901234567890.05
"""


@pytest.fixture
async def bank(site, temporal, signoff_database_url):
    """Hosts `pay`, which waits for this event while it is clear."""

    @tool(approval=True)
    async def pay(amount: Decimal, memo: str = "") -> str:
        await answers.wait()
        return "paid"

    (answers := asyncio.Event()).set()
    (site.folder / "rules.toml").write_text(RULES)
    where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
    async with Worker(Agent("ap", "", tools=[pay]), temporal=temporal, **where):
        yield answers
        answers.set()


@pytest.fixture
def says(site):
    async def says(line, code=0, **env):
        done = await signoff(site, *shlex.split(line), COLUMNS="200", **env)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout if "--json" in line else done.stdout + done.stderr

    return says


async def pay(site, amount, **more):
    return await site.client.call("ap", "pay", {"amount": amount, **more}, user="ann")


async def asked(site, amount):
    run = await pay(site, amount)
    return run, (await next_event(run, "request_opened")).request


async def test_a_file_is_tried_set_and_set_back_from_the_store_alone(site, bank, says):
    run, request = await asked(site, 50)
    await site.client.deny(request, by="bob")
    await next_event(run, "run_finished")
    site.env["TEMPORAL_ADDRESS"] = ""

    [differs] = objects(await says("rules try rules.toml --json"))
    assert differs == {"key": f"{run.id}:0.1", "tool": "pay", "was": "ask", "would": "allow"} | {
        "reasons": ["[bold]small"],
        "decision": "denied",
    }
    with Terminal(site.env, "rules", "try", str(site.folder / "rules.toml")) as terminal:
        for words in ["Trying calls", "1 call that a person denied or edited would now run"]:
            await terminal.expect(words)
        await terminal.expect("Requests saved: 1")

    first = await says("rules set rules.toml --by lisi")
    assert "Version 1" in first and "Added: rule '[bold]small'" in first
    assert "the group 'cfo', which has nobody" in first
    await site.client.set_rules(RULES.replace("1000", "2000").replace("huge", "vast"), by="wu")
    shown = await signoff(site, "rules", "show", "--version", "1", PYTHONIOENCODING="ascii")
    assert shown.stdout == RULES
    (site.folder / "back.toml").write_text(shown.stdout, encoding="utf-8-sig", newline="\r\n")
    back = await says("rules set back.toml --by lisi")
    assert "Added: rule 'huge'.\n  Changed: rule 'large'.\n  Removed: rule 'vast'." in back
    history = objects(await says("rules history --json"))
    assert [(each["by"], each["text"] == RULES) for each in history] == [
        ("lisi", True),
        ("wu", False),
        ("lisi", True),
    ]
    assert "tenant 'acm'. Check its spelling" in await says("pause --tenant acm")
    assert await says("standing --json") == ""
    assert not (site.folder / "home" / "temporal").exists()


async def test_each_screen_names_the_rule_and_a_total_keeps_its_digits(site, bank, says):
    await site.client.set_rules(RULES, by="lisi")
    small, huge = await pay(site, "0.10000000000000000001"), await pay(site, 9001)
    await asyncio.gather(asked(site, 1001), small.result(), next_event(huge, "run_finished"))

    totals = json.loads(await says("limits --json"), parse_float=Decimal)
    assert (totals["limit"], totals["per"][0]) == ("daily", "ann")
    assert totals["used"] == Decimal("0.10000000000000000001")
    assert totals["max"] == Decimal("12345678901234567890.05")
    assert "Asked because of 'large' (rules version 1)." in await says("pending")
    assert "allowed by '[bold]small' (rules version 1)" in await says(f"watch {small.id}")
    assert 'reasons=["huge"] rules_version=1' in await says(f"audit {huge.id}")


async def test_a_standing_approval_is_given_used_and_revoked(site, bank, says):
    run, request = await asked(site, 200)
    terms = "--until 2h --up-to amount=500 --any memo --times 3"
    given = await says(f"approve {request} --by bob {terms}")
    assert "signs pay(amount=0 to 500, memo=anything) for ann" in given
    later = await pay(site, 500, memo="rent")
    assert await later.result() == "paid"

    [standing] = objects(await says("standing --json"))
    assert (standing["used"], standing["times"]) == (1, 3)
    assert "signed by a standing approval of bob" in await says(f"watch {later.id}")
    assert f"bob, by the standing approval {standing['id']}" in await says(f"audit {later.id}")
    await says(given.partition("End it with: signoff ")[2] + " --by eve")
    await asked(site, 200)
    assert f"eve ended the standing approval {standing['id']}" in await says(f"audit {run.id}")


async def test_the_prompt_offers_not_to_ask_again(site, bank):
    call = ["call", "ap", "pay", "--arguments", '{"amount": 200}', "--user", "ann", "--by", "bob"]
    with Terminal(site.env, *call) as terminal:
        await terminal.expect("don't ask again for…")
        await terminal.reply("bob>", "r\r")
        await terminal.reply("again for>", "200d\r")
        await terminal.expect("over 90 days")
        await terminal.reply("again for>", "2h\r")
        await terminal.reply("may differ>", "memo, amount = 300\r")
        await terminal.expect("signs pay(amount=0 to 300, memo=anything)")
        assert await terminal.exit_status() == 0
    assert await (await pay(site, 300, memo="rent")).result() == "paid"


async def test_the_prompt_tells_of_a_standing_approval_though_it_is_cancelled(
    site, bank, monkeypatch, capsys
):
    look_up = operator.standing_given

    async def remember(*_):
        return {"decision": "approve", "until": "2h"}

    async def cancelled_meanwhile(*arguments):
        prompt.cancel()
        return await look_up(*arguments)

    monkeypatch.setattr(prompts, "choose", remember)
    monkeypatch.setattr(operator, "standing_given", cancelled_meanwhile)
    request = await next_event(await pay(site, 200), "request_opened")

    prompt = asyncio.create_task(prompts.settle(site.client, "bob", request))
    await asyncio.wait([prompt])

    assert prompt.cancelled()
    assert "Standing approval" in capsys.readouterr().out


async def test_a_pause_is_shown_and_is_lifted_even_with_temporal_down(site, bank, says):
    down = {"TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"}
    (slow, first), (run, request) = await asked(site, 1), await asked(site, 2)
    bank.clear()
    await site.client.approve(first, by="bob")
    started = await next_event(slow, "tool_started")

    assert started.key in await says("pause --tool pay --by lisi --comment 'a\nleak'", **down)
    bank.set()
    why = 'saying "a leak". Lift it with: signoff resume --tool pay'
    assert why in await says(f"approve {request} --by bob")
    await next_event(run, "tool_paused")
    assert re.search(f"running, paused.*lisi paused tool pay.*{why}", await says("runs"), re.S)
    assert why in await says("doctor", 1, **down)
    assert why in await says("resume --agent ap", 1)

    assert "within minutes" in await says("resume --tool pay --comment mended", **down)
    assert await site.client.pauses() == []
    await says("resume --tool pay")
    assert await run.result() == "paid"


async def test_each_pause_that_remains_comes_with_a_command_that_lifts_it(site, bank, says):
    await site.client.pause(by="lisi", agent="ap")
    await site.client.pause(by="wu", tenant="-O'Neil & Co", agent="ap")
    await operator.within(site.client, None).pause(by="eve")

    commands = re.findall(r"Lift it with: signoff (.*)", await says("resume --agent ap"))

    assert len(commands) == len(await site.client.pauses()) == 2
    for command in commands:
        await says(command)
    assert await site.client.pauses() == []


async def test_doctor_finds_a_rule_whose_tool_a_deploy_has_renamed(
    site, says, temporal, signoff_database_url
):
    def worker(name):
        agent = Agent("ap", "", tools=[tool(lambda: "paid", name=name)])
        where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
        return Worker(agent, temporal=temporal, **where)

    async with worker("pay"):
        await site.client.set_rules('[[rule]]\nname="no"\ntool="pay"\nthen="block"', by="lisi")
    async with worker("pays"):
        assert "✗ Rules    Rule 'no': no worker hosts a tool 'pay'" in await says("doctor", 1)


async def test_an_admins_token_is_listed_as_one(says):
    await says("token lisi --admin")
    assert [each["admin"] for each in objects(await says("tokens --json"))] == [True]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("rules set .", 1, "Cannot read .: Is a directory"),
        ("rules try book.xlsx", 1, "not UTF-8"),
        ("approve r:1 r:2 --until 2h", 2, "Give one request"),
        ("approve r:1 --any memo", 2, "need --until"),
        ("approve r:1 --until 2h --up-to amount=1,000", 2, "plain digits"),
        ("approve r:1 --until 2h --up-to amount=1 --up-to amount=9", 2, "two bounds"),
        ("standing --tenant ''", 2, "tenant"),
    ],
)
async def test_bad_input_gets_a_remedy(site, says, line, code, words):
    (site.folder / "book.xlsx").write_bytes(b"PK\3\4\xff\xfe")
    assert words in await says(line, code)
