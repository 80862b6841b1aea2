"""`signoff demo`. tests/system/test_packaging.py runs it with no terminal, from a wheel."""

import os
import signal
import subprocess

import psutil
import pytest

from signoff.testing import ScriptedModel, call
from tests.support.forks import python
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
