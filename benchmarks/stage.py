"""What a measure runs on: the endpoint, and for each contender a fresh server and worker."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import httpx2
import psutil
import temporalio.client
from prometheus_client.parser import text_string_to_metric_families
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest

import signoff
from benchmarks import job as jobs
from signoff.temporal import embedded

ROOT = Path(__file__).parent.parent
SIGNOFF = [sys.executable, "-m", "signoff"]
UV = shutil.which("uv") or ROOT / ".tools/bin/uv"
NAMES = {
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents SDK",
    "langgraph": "LangGraph",
    "openai_local": "OpenAI Agents SDK, local model activities",
    "floor": "Empty activities",
}

_AGENTS = [
    f"benchmarks.contenders.signoff:{name}"
    for name in ("plain", "windowed", "gated", "stuck", "slow", "paying")
]
_OWN_SETTINGS = ("SIGNOFF_", "TEMPORAL_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "OTEL_")
_START_SECONDS = 120


@dataclass
class Contender:
    name: str
    worker: psutil.Process
    ask: Callable[[str], Awaitable[str]]

    async def run(self, job: str) -> float:
        """The seconds that a job takes. Raises unless the tool ran once for each step."""
        started = time.monotonic()
        answer = await self.ask(job)
        seconds = time.monotonic() - started
        if not jobs.is_done(job, answer):
            raise RuntimeError(f"{self.name} answered {answer!r} to {job}.")
        return seconds

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.worker)


@dataclass
class OnTemporal(Contender):
    temporal: temporalio.client.Client
    home: Path

    async def requests(self) -> Counter[str]:
        """How many requests of each kind its server has had."""
        await asyncio.sleep(2)  # The server publishes its counters once a second.
        port = re.search(r"Metrics: .*:(\d+)", (self.home / "temporal/server.log").read_text())[1]
        async with _http(int(port)) as http:
            page = (await http.get("/metrics")).raise_for_status().text
        lines = "\n".join(re.findall(r"^service_requests\{.*", page, re.MULTILINE))
        ours = {"service_name": "frontend", "namespace": self.temporal.namespace}
        counts = Counter[str]()
        for family in text_string_to_metric_families(lines):
            for sample in family.samples:
                if ours.items() <= sample.labels.items():
                    counts[sample.labels["operation"]] += int(sample.value)
        return counts

    async def history(self, job: str) -> list[HistoryEvent]:
        """Every event of a job's workflow, through each continue-as-new."""
        events: list[HistoryEvent] = []
        execution = None
        while execution != "":
            handle = self.temporal.get_workflow_handle(job, run_id=execution)
            part = (await handle.fetch_history()).events
            execution = part[
                0
            ].workflow_execution_started_event_attributes.continued_execution_run_id
            events[:0] = part
        return events


@dataclass
class Signoff(OnTemporal):
    client: signoff.Client
    store: Path
    env: dict[str, str]

    def hosting(self, agent: str, **whose: str) -> Contender:
        ask = partial(_ask_signoff, self.client, self.temporal, agent, **whose)
        return Contender(self.name, self.worker, ask)


class Stage:
    """Whatever it starts ends with it. Each process logs to a file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.server_version = ""
        self.folder = folder
        self.agents = list(_AGENTS)
        self._stack = AsyncExitStack()
        self._port = _free_port()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(_OWN_SETTINGS)} | {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self._port}/v1",
            "OPENAI_API_KEY": "unused",
            "no_proxy": "127.0.0.1",
            "PYTHONDONTWRITEBYTECODE": "",  # Or each start of signoff would compile it again.
        }

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        async with self._stack, asyncio.TaskGroup() as tasks:
            command = [sys.executable, "-m", "benchmarks.endpoint", str(self._port)]
            self.endpoint = self._spawn("endpoint", command, self._env)
            watcher = tasks.create_task(self._watch())
            await _listening(self._port)
            yield self
            watcher.cancel()

    async def signoff(self, name: str = "signoff", url: str = "") -> Signoff:
        """Its store is at `url`, or else a new one."""
        temporal, env = await self.server(name)
        home = self.folder / name
        store = home / "signoff.db"
        url = url or f"sqlite:///{store}"
        env |= {"SIGNOFF_HOME": str(home), "SIGNOFF_TASK_QUEUE": jobs.TASK_QUEUE}
        env |= {"SIGNOFF_DATABASE_URL": url}
        client = await self._stack.enter_async_context(
            signoff.connect(temporal, database_url=url, task_queue=jobs.TASK_QUEUE)
        )
        worker = self.worker(name, env)
        ask = partial(_ask_signoff, client, temporal, "plain")
        contender = Signoff("signoff", worker, ask, temporal, home, client, store, env)
        await contender.run(jobs.new(1))
        return contender

    def worker(self, name: str, env: dict[str, str]) -> psutil.Process:
        return self._spawn(name, [*SIGNOFF, "worker", *self.agents], env)

    def kill(self, name: str) -> None:
        self._processes.pop(name).kill()

    async def contenders(self, rivals: Sequence[str], *flags: str) -> list[Any]:
        """signoff, and then these."""
        return [await self.signoff(), *await self.rivals(rivals, *flags)]

    async def rivals(self, rivals: Sequence[str], *flags: str) -> list[Any]:
        async with asyncio.TaskGroup() as tasks:
            started = [tasks.create_task(self._rival(rival, *flags)) for rival in rivals]
        return [task.result() for task in started]

    async def _rival(self, rival: str, *flags: str) -> Contender:
        name, module = "".join([rival, *flags]), rival
        if rival == "openai_local":
            module, flags = "openai_agents", ("--local", *flags)
        python = sys.executable if module == "floor" else peer_python(module)
        command = [python, "-m", f"benchmarks.contenders.{module}"]
        if rival == "langgraph":
            port, database = _free_port(), self.folder / f"{name}.db"
            worker = self._spawn(name, [*command, str(port), str(database), *flags], self._env)
            await _listening(port)
            contender = Contender(NAMES[rival], worker, partial(_ask_socket, port))
        else:
            temporal, env = await self.server(name)
            worker = self._spawn(name, [*command, *flags], env)
            ask = partial(_ask_workflow, temporal)
            contender = OnTemporal(NAMES[rival], worker, ask, temporal, self.folder / name)
        await contender.run(jobs.new(1))
        return contender

    async def gateway(self, ours: Signoff) -> httpx2.AsyncClient:
        """A signed-in client of a new `signoff serve`."""
        token = await asyncio.to_thread(
            subprocess.check_output, [*SIGNOFF, "token", "bench"], env=ours.env, text=True
        )
        port = _free_port()
        self._spawn("gateway", [*SIGNOFF, "serve", "--agent=plain", f"--port={port}"], ours.env)
        await _listening(port)
        http = _http(port)
        http.headers["Authorization"] = f"Bearer {token.strip()}"
        return await self._stack.enter_async_context(http)

    async def arrivals(self, job: str) -> list[tuple[float, int]]:
        """When each of a job's requests reached the endpoint, and its bytes."""
        async with _http(self._port) as http:
            return [(at, size) for at, size in (await http.get(f"/{job}")).json()]

    async def server(self, name: str) -> tuple[temporalio.client.Client, dict[str, str]]:
        home = self.folder / name
        self._stack.callback(embedded.stop, home)
        address = embedded.ensure(home).address
        temporal = await temporalio.client.Client.connect(address)
        info = await temporal.workflow_service.get_system_info(GetSystemInfoRequest())
        self.server_version = info.server_version
        return temporal, self._env | {"TEMPORAL_ADDRESS": address}

    def _spawn(self, name: str, command: list[str], env: dict[str, str]) -> psutil.Process:
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        self._processes[name] = process
        return psutil.Process(process.pid)

    async def _watch(self) -> None:
        """Temporal would wait for ever for a worker that has died."""
        while True:
            await asyncio.sleep(1)
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} has ended. Its log is in {self.folder}.")


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def pins(peer: str) -> Path:
    return ROOT / "benchmarks/contenders" / f"{peer}.txt"


@cache
def peer_python(peer: str) -> str:
    """The interpreter of a peer's own environment, brought in line with its pins."""
    folder = ROOT / ".tools/bench" / peer
    python = folder / "bin/python"
    subprocess.run([UV, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
    subprocess.run([UV, "pip", "sync", "-q", "--compile", "-p", python, pins(peer)], check=True)
    return str(python)


async def _ask_signoff(
    client: signoff.Client,
    temporal: temporalio.client.Client,
    agent: str,
    job: str,
    outcome: Callable[[signoff.Run], Awaitable[Any]] = signoff.Run.result,
    **whose: Any,
) -> str:
    run = await client.start(agent, jobs.prompt(job), id=job, **whose)
    # The store has the answer a moment earlier, but the others' clocks run until the workflow ends.
    answer, _ = await asyncio.gather(outcome(run), temporal.get_workflow_handle(job).result())
    return str(answer)


async def _ask_workflow(temporal: temporalio.client.Client, job: str) -> str:
    prompt = jobs.prompt(job)
    return str(await temporal.execute_workflow("Job", prompt, id=job, task_queue=jobs.TASK_QUEUE))


async def _ask_socket(port: int, job: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(jobs.prompt(job).encode())
        writer.write_eof()
        return (await reader.read()).decode()


def _http(port: int) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _listening(port: int) -> None:
    async with asyncio.timeout(_START_SECONDS):
        while True:
            with suppress(ConnectionError):
                _, writer = await asyncio.open_connection("127.0.0.1", port)
                return writer.close()
            await asyncio.sleep(0.1)
