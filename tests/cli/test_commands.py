"""The commands, as real processes. The worker is in this one unless it is what is tested."""

import asyncio
import json
import re
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from importlib.metadata import version

import pytest

from signoff import Agent, ToolContext, Worker, ask_user, tool
from signoff.testing import ScriptedModel, call
from tests.support.processes import REPO
from tests.support.terminals import Terminal, objects, signoff, until

CTRL_C, CTRL_D, CTRL_U = "\x03", "\x04", "\x15"
PAY = ["run", "Pay the bill", "--agent", "clerk", "--user", "ann", "--by", "bob"]


@pytest.fixture
def id():
    """A run's id. Tests share one Temporal server."""
    return f"run-{secrets.token_hex(4)}"


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def clerk(site, temporal, signoff_database_url, paid):
    """Hosts an agent that follows the given script."""

    @tool(approval=True)
    async def pay(amount: int, memo: str = "") -> str:
        """Pay a bill."""
        paid.append(amount)
        if memo == "lose the reply":
            raise ConnectionError("the bank hung up")
        return f"paid {amount} {memo}"

    @tool(read_only=True)
    async def whoami(ctx: ToolContext) -> str:
        """Name the user."""
        return f"{ctx.user} {dict(ctx.values)}"

    async def host(*script, name="scripted"):
        scripted = stack.enter_context(ScriptedModel(*script, name=name))
        agent = Agent("clerk", "Help.", tools=[pay, whoami, ask_user], model=scripted.model)
        where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
        await stack.enter_async_context(Worker(agent, temporal=temporal, **where))
        return scripted

    async with AsyncExitStack() as stack:
        yield host


def last_result(request):
    return request["messages"][-1]["content"]


async def parked(site, input="Pay the bill", **options):
    run = await site.client.start("clerk", input, user="ann", **options)
    async for event in run.events():
        if event.type == "request_opened":
            return run, event.request


def test_help_and_version_import_nothing_heavy():
    command = [sys.executable, "-X", "importtime", REPO / "starter.py"]
    for flag, expected in [("--help", "approve"), ("--version", f"signoff {version('signoff')}")]:
        done = subprocess.run([*command, flag], capture_output=True, text=True, check=True)
        assert expected in done.stdout
        assert not re.findall(r"\| +(temporalio|sqlalchemy|openai|pydantic|asyncio)\b", done.stderr)


async def test_a_command_that_only_reads_loads_no_part_of_a_worker_or_a_gateway(site, clerk):
    await clerk(call("pay", amount=680), "Paid.")
    _, request = await parked(site)

    done = await signoff(site, "pending", "--json", PYTHONPROFILEIMPORTTIME="1")

    assert [each["request"] for each in objects(done.stdout)] == [request]
    loaded = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert "temporalio.client" in loaded
    libraries = "alembic fastapi filelock httpx2 openai prometheus_client temporalio.worker"
    ours = "define.agent hosting.setup step.activity wire.endpoints workflows.agent"
    assert not loaded & {*libraries.split(), *(f"signoff.{name}" for name in ours.split())}
    assert ("sqlalchemy.dialects.postgresql.base" in loaded) == ("psycopg" in loaded)


async def test_pending_lists_each_request_once_and_none_of_a_terminated_run(site, clerk, temporal):
    await clerk(call("pay", amount=680), "Paid.")
    runs, requests = zip(*[await parked(site) for _ in range(3)], strict=True)

    async def listed():
        done = await signoff(site, "pending", "--json")
        assert (done.returncode, done.stderr) == (0, "")
        return tuple(each["request"] for each in objects(done.stdout))

    assert await listed() == requests
    await temporal.get_workflow_handle(runs[1].id).terminate()
    assert await listed() == requests[::2]


async def test_a_script_starts_decides_and_reads_a_run_as_pure_json(site, id, clerk, paid):
    await clerk(call("whoami"), call("pay", amount=680), "已付款")
    ui = {"SIGNOFF_TEMPORAL_UI": "http://ui.test"}

    same = [*PAY, "--id", id, "--value", "city=a=b"]
    started = await signoff(site, *same, "--detach", **ui)
    assert (started.returncode, started.stdout) == (0, f"{id}\n")
    assert f"http://ui.test/namespaces/default/workflows/{id}" in started.stderr
    await parked(site, id=id, values={"city": "a=b"})
    [request] = objects((await signoff(site, "pending", "--json")).stdout)
    edit = ["--arguments", '{"amount": 600}']
    first = await signoff(site, "approve", request["request"], "--by", "bob", *edit)
    second = await signoff(site, "deny", request["request"], "--by", "eve")
    attached = await signoff(site, *same, "--json", PYTHONIOENCODING="ascii")

    assert (first.returncode, second.returncode, attached.returncode) == (0, 1, 0)
    assert "approved by bob" in second.stderr
    assert paid == [600]
    events = objects(attached.stdout)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert request in events
    assert "ann {'city': 'a=b'}" in [event.get("result") for event in events]
    assert events[-1]["output"] == "已付款"
    tail, runs, audit = await asyncio.gather(
        signoff(site, "watch", id, "--after", str(len(events) - 1), "--json"),
        signoff(site, "runs", "--json"),
        signoff(site, "audit", id, "--json"),
    )
    assert objects(tail.stdout) == events[-1:]
    assert [(run["run"], run["status"]) for run in objects(runs.stdout)] == [(id, "completed")]
    assert [e["by"] for e in objects(audit.stdout) if e["type"] == "signal_refused"] == ["eve"]


async def test_a_narrow_terminal_shows_all_arguments_and_a_command_that_works(
    site, id, clerk, paid
):
    await clerk(call("pay", amount=680, memo="Z" * 500 + "Q"), "Done.", name="stand-in")
    run, _ = await parked(site, id=f"-Ann's ${id}")

    shown = (await signoff(site, "pending", COLUMNS="30")).stdout
    [command] = [line for line in shown.splitlines() if "signoff approve" in line]
    approved = await signoff(site, *shlex.split(command)[1:], LOGNAME="bob")

    assert "Z" * 500 + "Q" in re.sub(r"[\s│]", "", shown)
    assert "stand-in" in shown
    assert "as bob: accepted" in approved.stdout
    assert (await run.result(), paid) == ("Done.", [680])


async def test_escapes_and_markup_stay_text_and_a_stand_in_is_labelled(site, id, clerk):
    nasty = "[bold]x[/red] \x1b]0;title\x07 \x9b2J \u202e"
    await clerk(call("pay", amount=1, memo=nasty), nasty, name="stand-in")
    run, request = await parked(site, nasty, id=id)
    await site.client.approve(request, by="bob", comment=nasty)
    await run.result()

    commands = (["watch", id], ["audit", id], ["runs"], ["watch", id, "--json"])
    watch, audit, runs, as_json = await asyncio.gather(*(signoff(site, *c) for c in commands))

    for shown in (watch, audit, runs, as_json):
        assert "[bold]x[/red] \\u001b]0;title\\u0007 \\u009b2J \\u202e" in shown.stdout
        assert not set(shown.stdout) & set("\x1b\x07\x9b\u202e")
    assert objects(as_json.stdout)[-1]["output"] == nasty
    for shown in (watch, audit):
        assert "clerk (scripted stand-in): [bold]x" in shown.stdout
    verbs = [line.split()[2] for line in audit.stdout.splitlines()]
    assert verbs == ["asked", "proposed", "waiting", "approved", "ran", "ok", "said", "completed"]


async def test_a_discarded_draft_is_marked_and_the_answer_shows_once(site, clerk):
    chunk = {"choices": [{"index": 0, "delta": {"content": "Wrong sta"}}]}
    replies = iter([{"sse": [chunk], "then": "drop"}, "The right answer."])
    await clerk(lambda _: next(replies))

    shown = (await signoff(site, *PAY)).stdout

    assert re.search(r"clerk: Wrong sta\n.*Disregard.*clerk: The right answer\.\n$", shown, re.S)
    assert shown.count("The right answer.") == 1


async def test_a_rejected_key_fails_the_run_in_one_line_and_continue_picks_it_up(site, id, clerk):
    rejected = {"status": 401, "body": {"error": {"message": "Incorrect API key provided"}}}
    scripted = await clerk(rejected)

    failed = await signoff(site, *PAY, "--id", id)
    scripted.script[:] = ["Done."]
    continued = await signoff(site, "continue", id)

    [line] = failed.stderr.splitlines()
    assert (failed.returncode, "SIGNOFF_SCRIPTED_KEY" in line) == (1, True)
    assert (continued.returncode, continued.stdout.splitlines()[-1]) == (0, "clerk: Done.")


async def test_cancel_replay_and_erase(site, id, clerk, temporal):
    await clerk(call("pay", amount=680, memo="a secret"))
    await parked(site, id=id)

    assert (await signoff(site, "cancel", id)).returncode == 0
    assert (await signoff(site, "watch", id)).returncode == 1

    history = (await temporal.get_workflow_handle(id).fetch_history()).to_json()
    (site.folder / "good.json").write_text(history)
    first = json.loads(history)["events"][4]["activityTaskScheduledEventAttributes"]["activityType"]
    (site.folder / "bad.json").write_text(history.replace(f'"{first["name"]}"', '"other"'))
    live, good, bad = await asyncio.gather(
        *(signoff(site, "replay", source) for source in (id, "good.json", "bad.json"))
    )
    assert (live.returncode, good.returncode, bad.returncode) == (0, 0, 1)
    assert (bad.stdout, "disagrees" in bad.stderr) == ("", True)

    assert "Erased 1 run of ann" in (await signoff(site, "erase", "--user", "ann")).stdout
    audit = (await signoff(site, "audit", id)).stdout
    assert ('decision="cancelled"' in audit, "secret" in audit) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "env", "status", "words"),
    [
        (["run", " "], {}, 2, "message is empty"),
        (["run", b"\xff"], {}, 2, "Set LANG"),
        (["run", "hi", "--value", "city"], {}, 2, "K=V"),
        (["run", "hi", "--agent", "nobody"], {}, 1, "signoff agents"),
        (["watch", "nope"], {}, 1, "signoff runs"),
        (["approve", "nope"], {}, 1, "signoff pending"),
        (["approve", "r:1", "--arguments", "[1]"], {}, 2, "one JSON object"),
        (["runs"], {"TEMPORAL_ADDRESS": "127.0.0.1:9"}, 1, "Cannot reach Temporal"),
        (["pending"], {"TEMPORAL_ADDRESS": "127.0.0.1:9"}, 1, "Cannot reach Temporal"),
        (["worker", "missing:agent"], {}, 1, "no module 'missing'"),
        (["worker", "broken:agent"], {}, 1, "broken.py, line 2"),
        (["worker", "mine:typo"], {}, 2, "Use mine:agent"),
        (["worker", "mine:agent"], {}, 1, "SIGNOFF_MODEL"),
    ],
)
async def test_bad_input_gets_one_line_with_a_remedy(site, clerk, arguments, env, status, words):
    if "nobody" in arguments:
        await clerk()
    (site.folder / "broken.py").write_text("import json\njson.loads('{')\n")
    (site.folder / "mine.py").write_text("import signoff\nagent = signoff.Agent('a', 'Help.')\n")

    done = await signoff(site, *arguments, **env)

    [line] = done.stderr.splitlines()
    assert words in line
    assert done.returncode == status


async def test_with_no_worker_it_says_so_and_keeps_waiting(site, clerk):
    process = site.spawn(*PAY)
    await until(lambda: "No worker is polling" in process.log.read_text())
    await clerk("Done.")

    assert await asyncio.to_thread(process.wait) == 0
    assert process.log.read_text().endswith("clerk: Done.\n")


async def test_a_closed_pipe_ends_it_quietly(site, id, clerk):
    await clerk("Done.")
    await (await site.client.start("clerk", "Hi", id=id)).result()

    for flags in ([], ["--json"]):
        command = [sys.executable, "-m", "signoff", "watch", id, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with await asyncio.to_thread(subprocess.Popen, command, env=site.env, **pipes) as process:
            process.stdout.close()
            assert await asyncio.to_thread(process.stderr.read) in (b"", f"run {id}\n".encode())


async def test_at_a_terminal_a_person_answers_edits_denies_and_settles_a_doubt(site, clerk, paid):
    scripted = await clerk(
        call("ask_user", question="How much?"),
        call("pay", amount=680),
        call("pay", amount=2),
        call("pay", amount=3, memo="lose the reply"),
        "Done.",
    )
    with Terminal(site.env, *PAY) as terminal:
        await terminal.reply("ann>", "六百八\r")
        await terminal.expect("[e]dit")
        await terminal.reply("bob>", "\r")
        await terminal.expect("[e]dit")
        await terminal.reply("bob>", "e\r")
        await terminal.reply("arguments>", CTRL_U + '{"amount": "lots"}\r')
        await terminal.expect("The edit is invalid")
        await terminal.reply("bob>", "e\r")
        await terminal.reply("arguments>", CTRL_U + '{"amount": 600}\r')
        await terminal.expect("approved by bob")
        await terminal.reply("bob>", "d\r")
        await terminal.reply("comment", "once is enough\r")
        await terminal.expect("denied by bob")
        await terminal.reply("bob>", "y\r")
        await terminal.expect("Outcome in doubt")
        await terminal.reply("bob>", "s\r")
        await terminal.reply("result>", "the bank has it\r")
        assert await terminal.exit_status() == 0

    assert paid == [600, 3]
    told = [last_result(request) for request in scripted.requests[1:]]
    for result, words in zip(told, ["六百八", "600", "once is enough", "bank has it"], strict=True):
        assert words in result


async def test_a_prompt_gives_way_to_another_decision_and_ctrl_c_leaves_the_run(
    site, id, clerk, paid
):
    await clerk(call("pay", amount=1), call("pay", amount=2), call("pay", amount=3))
    with Terminal(site.env, *PAY, "--id", id) as terminal:
        await terminal.reply("bob>", "approv")
        await terminal.expect("v")
        [first] = await site.client.pending()
        await site.client.deny(first.request, by="eve")
        await terminal.expect("denied by eve")
        await terminal.reply("bob>", "l\r")
        await terminal.expect("Left waiting")
        [second] = await site.client.pending()
        await site.client.approve(second.request, by="eve")
        await terminal.expect("approved by eve")
        await terminal.reply("bob>", CTRL_C)
        assert await terminal.exit_status() == 130

    assert f"Come back with: signoff watch {id}" in terminal.screen
    assert "Traceback" not in terminal.screen
    assert ((await site.client.run(id).status()).status, paid) == ("waiting", [2])


async def test_with_two_requests_open_each_prompt_follows_its_own_panel(site, clerk, paid):
    await clerk([call("pay", amount=111), call("pay", amount=222)], "Done.")
    with Terminal(site.env, *PAY) as terminal:
        await terminal.expect("bob>")
        shown = int(re.findall(r"amount +(\d+)", terminal.screen)[-1])
        await terminal.reply("", "a\r")
        await terminal.expect("approved by bob")
        await terminal.reply("bob>", "d\r")
        await terminal.reply("comment", "\r")
        assert await terminal.exit_status() == 0

    assert paid == [shown]


async def test_chat_comes_back_to_an_open_request_and_keeps_the_conversation(site, clerk, paid):
    scripted = await clerk(call("pay", amount=5), "Paid.", "You're welcome.", "Bye.")
    await parked(site, session="s1")
    chat = ["chat", "--agent", "clerk", "--user", "ann", "--by", "bob", "--session", "s1"]

    with Terminal(site.env, *chat) as terminal:
        await terminal.reply("bob>", "a\r")
        await terminal.expect("Paid.")
        await terminal.reply("ann>", "Thanks\r")
        await terminal.expect("You're welcome.")
        await terminal.reply("ann>", CTRL_D)
        assert await terminal.exit_status() == 0
    piped = await signoff(site, *chat, input="\ufeff\r\n再见\r\n")

    assert (paid, "clerk: Bye." in piped.stdout) == ([5], True)
    said = [m["content"] for m in scripted.requests[-1]["messages"] if m["role"] == "user"]
    assert said == ["Pay the bill", "Thanks", "再见"]


def take_back(request):
    results = [json.loads(m["content"]) for m in request["messages"] if m["role"] == "tool"]
    return call("withdraw", key=results[-1]["key"])


CHAT = ["chat", "--agent", "clerk", "--user", "ann", "--by", "bob", "--session", "s1"]


async def test_chat_at_a_terminal_goes_on_while_the_run_waits(site, clerk, paid):
    script = [call("pay", amount=680), "A day.", take_back, call("pay", amount=400), "Paid."]
    scripted = await clerk(*script, "Bye.")

    with Terminal(site.env, *CHAT) as terminal:
        await terminal.reply("ann>", "Pay 680\r")
        await terminal.reply("bob>", "approv\r")
        await terminal.expect("or write to the agent")
        await terminal.reply("bob>", "How long?\r")
        await terminal.expect("A day.")
        await terminal.expect("Still waiting for a decision")
        await terminal.reply("bob>", "l\r")
        await terminal.reply("Left waiting", "改成400\r")
        await terminal.expect("pay withdrawn")
        await terminal.reply("bob>", "l\r")
        await terminal.reply("Left waiting", "Tha")
        await terminal.expect("ann>")
        [request] = await site.client.pending()
        await site.client.approve(request.request, by="eve")
        await site.client.run(request.run).result()
        await terminal.reply("", "nks\r")  # The run ended in mid-line, so this starts the next.
        await terminal.expect("Paid.")
        await terminal.expect("Bye.")
        await terminal.reply("ann>", CTRL_D)
        assert await terminal.exit_status() == 0

    said = [m["content"] for m in scripted.requests[-1]["messages"] if m["role"] == "user"]
    typed = [text for text in said if not text.startswith("[")]
    assert (paid, typed) == ([400], ["Pay 680", "How long?", "改成400", "Thanks"])
    assert len(await site.client.runs(session="s1")) == 2
    assert '"withdrawn": [' not in terminal.screen


async def test_piped_lines_go_one_at_a_time_to_the_open_run_or_the_next(site, clerk, paid):
    await clerk("Hello.", call("pay", amount=680), "A day.", take_back, "Cancelled.", "Bye.")
    done = await signoff(site, *CHAT, input="Hi\nPay 680\nHow long?\nCancel that\nThanks\n")

    spoken = [line for line in done.stdout.splitlines() if line.startswith(("ann:", "clerk:"))]
    assert [line.partition(": ")[2] for line in spoken] == [
        *("Hi", "Hello.", "Pay 680", "How long?", "A day."),
        *("Cancel that", "Cancelled.", "Thanks", "Bye."),
    ]
    assert (done.returncode, done.stderr, paid) == (0, "", [])
    assert len(await site.client.runs(session="s1")) == 3


WORKER = '''
import logging, pathlib, time
from signoff import Agent, ToolContext, tool

@tool
def slow(ctx: ToolContext) -> str:
    """Take a while."""
    logging.getLogger("mine").info("in the tool")
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return ctx.deps

def lifespan():
    yield "from the lifespan"
    print("lifespan closed")

agent = Agent("clerk", "Help.", tools=[slow])
'''


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_worker_drains_on_a_signal_and_its_logs_name_the_run(site, id, stop):
    (site.folder / "mine.py").write_text(WORKER)
    with ScriptedModel(call("slow"), "Done.") as scripted:
        site.use(scripted)
        worker = site.spawn("worker", "mine:agent", "--lifespan", "mine:lifespan")
        run = await site.client.start("clerk", "Go", id=id)
        await until(lambda: f"run {id}: in the tool" in worker.log.read_text())
        worker.send_signal(stop)
        await until(lambda: "Draining" in worker.log.read_text())
        (site.folder / "go").touch()

        assert await asyncio.to_thread(worker.wait) == 0
    assert "lifespan closed" in worker.log.read_text()
    results = [entry["result"] for entry in await run.audit() if entry["type"] == "tool_finished"]
    assert results == ["from the lifespan"]
    assert (await run.status()).error is None
