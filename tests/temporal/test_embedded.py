import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus

from signoff import SignoffError, Worker, connect, settings
from signoff.temporal import embedded
from signoff.temporal.constants import AGENT_ATTRIBUTE, WAITING_ATTRIBUTE
from signoff.testing import ScriptedModel
from tests.support.bank import Bank, refund


@pytest.fixture
def folder(tmp_path):
    """A home of its own, with a name that SQLite would misread."""
    path = tmp_path / "家 #1 ?100%"
    yield path
    embedded.stop(path)


def fake_temporal(tmp_path, patch, script):
    program = tmp_path / "bin" / "temporal"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    patch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return program


async def test_processes_that_ask_at_once_share_one_detached_server_on_loopback(folder):
    ask = "import sys, pathlib; from signoff.temporal import embedded; "
    ask += "print(embedded.ensure(pathlib.Path(sys.argv[1])))"
    with ThreadPoolExecutor() as threads:
        command = [sys.executable, "-c", ask, folder]
        answers = set(threads.map(lambda _: subprocess.check_output(command, text=True), range(3)))

    server = embedded.running(folder)
    assert answers == {f"{server}\n"}
    assert os.getsid(server.pid) == server.pid
    sockets = psutil.Process(server.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert b"<html" in build_opener(ProxyHandler({})).open(server.ui).read()
    client = await Client.connect(server.address)
    known = await client.operator_service.list_search_attributes(
        ListSearchAttributesRequest(namespace="default")
    )
    assert set(known.custom_attributes) == {AGENT_ATTRIBUTE, WAITING_ATTRIBUTE}


async def test_a_killed_server_comes_back_on_the_same_ports_with_its_workflows(folder):
    first = embedded.ensure(folder)
    client = await Client.connect(first.address)
    handle = await client.start_workflow("Anything", id="kept", task_queue="nobody")

    process = psutil.Process(first.pid)
    process.kill()
    process.wait()
    assert embedded.running(folder) is None
    second = embedded.ensure(folder)

    assert (second.address, second.ui) == (first.address, first.ui)
    assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    (folder / "temporal" / "server.json").unlink()  # As if its starter had been interrupted.
    assert [embedded.stop(folder), embedded.stop(folder)] == [True, False]


def test_a_pid_and_a_port_that_others_took_over_are_left_alone(folder):
    (folder / "temporal").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        stale = {"port": port, "ui_port": 0, "pid": os.getpid(), "ready": True}
        (folder / "temporal" / "server.json").write_text(json.dumps(stale))

        assert embedded.stop(folder) is False
        server = embedded.ensure(folder)

    assert server.pid != os.getpid()
    assert server.address != f"127.0.0.1:{port}"


def test_a_failed_first_start_names_its_log_and_does_not_spoil_the_next(folder, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        fake_temporal(tmp_path, patch, "echo half-written > temporal.db; echo disk full; exit 1")
        with pytest.raises(SignoffError) as raised:
            embedded.ensure(folder)

    log = folder / "temporal" / "server.log"
    assert str(log) in raised.value.message
    assert log.read_text() == "disk full\n"
    assert embedded.ensure(folder) == embedded.running(folder)


def test_a_program_on_path_is_used_and_nothing_is_fetched(tmp_path, monkeypatch):
    program = fake_temporal(tmp_path, monkeypatch, "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    assert embedded.binary() == program
    assert not (tmp_path / "cache").exists()


def test_a_fetch_that_fails_says_how_to_do_without_it(tmp_path, monkeypatch):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a-file"))

    with pytest.raises(SignoffError, match="install `no-such-program` on PATH"):
        embedded.fetch("no-such-program", "no-such-package")


async def test_it_waits_for_the_disk_keeps_a_month_and_erases_for_good():
    home = settings.home()

    def files_with_the_text():
        # From another process: closing a file here would drop this one's SQLite locks on it.
        found = subprocess.run(["grep", "-rla", "SECRET", "."], cwd=home, capture_output=True)
        return found.stdout.decode().splitlines()

    try:
        with ScriptedModel(refund(680, order="SECRET"), "SECRET answer") as model:
            agent = replace(Bank().agent(), model=model.model)
            async with Worker([agent]), connect() as client:
                run = await client.start("desk", "SECRET question " * 500, values={"v": "SECRET"})
                temporal = await Client.connect(embedded.running(home).address)
                await temporal.get_workflow_handle(run.id).result()
                assert any("temporal.db" in name for name in files_with_the_text())
                await client.erase_run(run.id)
                assert files_with_the_text() == []
                assert await (await client.start("desk", "hi")).result() == "SECRET answer"

        command = psutil.Process(embedded.running(home).pid).cmdline()
        assert "--sqlite-pragma=synchronous=FULL" in command
        namespace = await temporal.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace="default")
        )
        assert namespace.config.workflow_execution_retention_ttl.ToTimedelta().days == 30
    finally:
        embedded.stop(home)
