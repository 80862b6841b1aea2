"""The benchmarks' arithmetic: where a ramp turns late, what that proves, and what follows."""

import subprocess
import sys

import psutil
import pytest

from benchmarks import capacity, growth, load, publish
from benchmarks.load import Held, Sample
from benchmarks.report import Report


def ramp(pattern, apart=0.1):
    """A run for each character, where `x` is late. In order of ending, as a ramp gives them."""
    runs = [
        Sample(n * apart, n * apart + (8 if mark == "x" else 6), n + 1)
        for n, mark in enumerate(pattern)
    ]
    return sorted(runs, key=lambda run: run.ended)


@pytest.mark.parametrize(
    ("pattern", "held"),
    [(".....xxxxx", 5), ("..xx......xxxx", 10), (".....xxx.xxx", 5), (".....", 5)],
)
def test_stray_runs_do_not_move_the_edge(pattern, held):
    assert load.last_on_time(ramp(pattern)).load == held


@pytest.mark.parametrize(
    ("pattern", "apart", "overrun"),
    [
        ("." * 10 + "x" * 4, 2, True),
        ("." * 10 + "x" * 3, 2, False),
        (".xxxx", 2, False),
        ("." * 100 + "x" * 100, 0.01, True),
        ("." * 100 + "x" * 7 + "." * 200, 0.01, False),
    ],
)
def test_a_ramp_ends_when_most_of_a_second_and_of_seven_runs_is_late(pattern, apart, overrun):
    assert load.is_overrun(ramp(pattern, apart)) is overrun


def judged(unwatched, streamed):
    capacity.judge(unwatched, streamed, report := Report({}))
    return [(verdict.result, verdict.met) for verdict in report.verdicts]


def test_langgraph_is_a_rival_only_when_streaming():
    everyone = {
        "signoff": Held(130, True, cpu_ms=45),
        "Pydantic AI": Held(100, True, cpu_ms=60),
        "OpenAI Agents SDK": Held(80, True, cpu_ms=50),
        "LangGraph": Held(200, True, cpu_ms=30),
    }
    assert judged(everyone, everyone) == [("0.90 ×", True), ("1.30 ×", True), ("0.65 ×", False)]


@pytest.mark.parametrize(
    ("ours", "theirs", "met"),
    [
        (Held(200, False), Held(100, True), True),
        (Held(120, False), Held(100, True), None),
        (Held(200, True), Held(100, False), None),
        (Held(120, True), Held(100, False), False),
        (Held(200, False), Held(100, False), None),
        (Held(120, False), Held(100, False), None),
    ],
)
def test_a_ramp_that_was_never_late_settles_only_what_a_lower_bound_can(ours, theirs, met):
    [(_, verdict)] = judged({}, {"signoff": ours, "LangGraph": theirs})
    assert verdict is met


def test_ten_thousand_in_flight_are_worked_out_from_one_workers_costs():
    one = dict.fromkeys(growth._UNITS, 30) | {growth._HELD: 150, growth._CONNECTIONS: 8}
    needs = {what: value for what, _, value, _ in growth.extrapolated(one)}
    assert needs["workers"] == 67
    assert needs["PostgreSQL's connections"] == 536
    assert needs["workers' cores, fully busy"] == pytest.approx(50)
    assert needs["PostgreSQL's commits a second"] == pytest.approx(50_000)
    assert needs["PostgreSQL's storage a day"] == pytest.approx(4320)


def test_the_cpu_of_a_child_counts_while_it_lives_and_after_it_has_ended():
    burn = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    parent = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {burn!r}])\n"
    command = [sys.executable, "-c", parent + "print(flush=True)\ninput()"]
    with subprocess.Popen(command, bufsize=0, stdin=-1, stdout=-1) as process:
        for _ in ("living", "ended"):
            process.stdout.readline()
            assert growth.family_cpu_seconds(psutil.Process(process.pid)) > 0.17
            process.stdin.write(b"\n")


@pytest.mark.parametrize("name", publish._APART)
def test_each_measure_with_a_section_of_its_own_has_a_place_on_the_page(name, tmp_path):
    (page := tmp_path / "page.md").write_text(publish._PAGE.read_text())
    publish._write(page, f"make bench: {name}", "the figures")
    assert f"<!-- make bench: {name} -->\n\nthe figures\n\n<!-- end -->" in page.read_text()
