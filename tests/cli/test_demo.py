"""`signoff demo`. tests/system/test_packaging.py runs it with no terminal, from a wheel."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import AsyncExitStack
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

from signoff.testing import ScriptedModel, call
from tests.support import until
from tests.support.forks import python
from tests.support.gateways import first_request, http, read, start
from tests.support.terminals import Terminal


@pytest.fixture
def env(tmp_path):
    """An environment that points at a user's own things, none of which the demo may touch."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    yield os.environ | {
        "TMPDIR": str(scratch),
        "TEMPORAL_ADDRESS": "127.0.0.1:9",
        "SIGNOFF_DATABASE_URL": f"sqlite:///{tmp_path / 'theirs.db'}",
    }
    assert [path.name for path in tmp_path.rglob("*")] == ["scratch"]
    assert not [p for p in psutil.process_iter(["cwd"]) if str(scratch) in (p.info["cwd"] or "")]


async def test_at_a_terminal_the_person_decides_and_a_bad_edit_is_asked_again(env):
    with Terminal(env, "demo") as terminal:
        await terminal.expect("SIGKILL")
        await terminal.reply("lisi>", "e\r")
        await terminal.reply("arguments>", "\x15{}\r")
        await terminal.expect("The edit is invalid")
        await terminal.reply("lisi>", "d\r")
        await terminal.reply("comment", "\r")
        assert await terminal.exit_status() == 0

    assert "The ledger has 0 rows." in terminal.screen


@pytest.mark.parametrize(
    ("after", "stop"), [("Start Temporal", signal.SIGINT), ("lisi>", signal.SIGTERM)]
)
async def test_an_interrupted_demo_leaves_nothing_behind(env, after, stop):
    with Terminal(env, "demo") as terminal:
        await terminal.expect(after)
        terminal.process.send_signal(stop)
        assert await terminal.exit_status() == 130

    assert "Traceback" not in terminal.screen


def test_with_a_model_configured_it_uses_that_model_and_answers_its_question(env):
    refund = call("refund", order_id="12345", amount=680, reason="changed my mind")
    with ScriptedModel(call("ask_user", question="Why?"), refund, "My own words.") as model:
        env |= {"SIGNOFF_MODEL": "mine", "OPENAI_BASE_URL": model.url}
        with python("-m", "signoff", "demo", env=env, stdout=subprocess.PIPE, text=True) as demo:
            shown = demo.stdout.read()

    assert demo.returncode == 0
    assert "desk: My own words." in shown
    assert "The ledger has 1 row." in shown
    assert "stand-in" not in shown and "↻" not in shown


async def test_the_web_demo_blocks_the_planted_invoice_and_pays_the_honest_one_once(env, capfd):
    demo, said = python("-m", "signoff", "demo", "--web", env=env, stdout=1, stderr=1), []

    async def printed(pattern):
        def found():
            said.append(capfd.readouterr().out)
            return re.findall(pattern, "".join(said))

        return await until(found)

    async def sign(approver, request):
        (await approver.post(f"/api/requests/{request['request']}/approve")).raise_for_status()

    async def outcome(run):
        return (await read(customer, run))[-1]["output"]

    async with AsyncExitStack() as stack:
        stack.callback(demo.send_signal, signal.SIGINT)
        [pid] = await printed(r"pid (\d+).*Ctrl-C")
        links = await printed(r"(http\S+)/#token=(\S+)")
        people = [await stack.enter_async_context(http(*link)) for link in links]
        customer, finance, cfo, auditor, admin = people
        bank = Path(psutil.Process(int(pid)).cwd()) / "payments.jsonl"

        planted = await first_request(finance)
        url = f"/api/requests/{planted['request']}"
        [passage] = (await cfo.get(f"{url}/passages?path=iban")).json()
        assert (passage["origin"], passage["value"][:4]) == ("tool:invoice", "GB29")
        evidence = (await cfo.get(f"{url}/evidence")).json()
        assert Decimal(evidence["limits"][0]["left"]) == 37_400
        assert [each["by"] for each in evidence["earlier"]] == [["lisi", "cleo"]]

        os.kill(int(pid), signal.SIGKILL)
        await printed("The worker died")
        await finance.post(f"{url}/deny")
        assert "lisi denied" in await outcome(planted["run"])

        [command] = await printed(r"SIGNOFF_DATABASE_URL=.*")
        await asyncio.to_thread(subprocess.run, command, shell=True, env=env, check=True)
        assert (await admin.get("/api/rules")).json()["version"] == 2
        replies = {"Pay invoice 1002": "It is blocked by", "支付发票1002": "拦截"}
        for words, reply in (replies | {"Don't pay 1003": "one invoice at a time"}).items():
            assert reply in await outcome(await start(customer, words, "payables"))

        run = await start(customer, "Pay invoice 1003", "payables")
        await sign(finance, honest := await first_request(finance))
        await sign(cfo, honest)
        assert "I paid €15,200.00" in await outcome(run)
        assert "已经付过" in await outcome(await start(customer, "支付发票 1003", "payables"))
        paid = map(json.loads, bank.read_text().splitlines())
        assert [(each["invoice"], each["iban"][:4], each["signers"]) for each in paid] == [
            (number, "DE89", ["lisi", "cleo"]) for number in ("1001", "1003")
        ]
        assert (await auditor.get(f"/api/runs/{run}/audit")).is_success

        run = await start(customer, "Refund 680 yuan for order 12345", "desk")
        await sign(finance, await first_request(finance))
        assert "refunded ¥680" in await outcome(run)

    assert await asyncio.to_thread(demo.wait, 60) == 0
    await printed("Stopped, and removed")
    assert "Traceback" not in "".join(said)


def test_a_web_demo_that_cannot_start_says_why(env, tmp_path_factory):
    def failure(*flags, **more):
        options = {"env": env | more, "stderr": subprocess.PIPE, "text": True}
        with python("-m", "signoff", "demo", *flags, **options) as demo:
            [said] = demo.stderr
        assert demo.returncode != 0
        return said

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "in use. Choose another --port." in failure("--web", "--port", port)
    assert "Add --web" in failure("--port", port)

    broken = tmp_path_factory.mktemp("broken")
    (broken / "sitecustomize.py").write_text(
        "import sys\nif 'worker' in sys.orig_argv[-1]: sys.modules['sqlalchemy'] = None"
    )
    assert re.search("worker stopped.*sqlalchemy", failure("--web", PYTHONPATH=str(broken)))
