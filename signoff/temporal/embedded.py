"""The embedded Temporal server: the real dev server, detached, one for each SIGNOFF_HOME."""

import asyncio
import json
import os
import random
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

import psutil

from signoff.errors import SignoffError
from signoff.temporal.constants import AGENT_ATTRIBUTE, WAITING_ATTRIBUTE
from signoff.text import preview

RETENTION = timedelta(days=30)

_VERSION = "1.7.0"  # Its flags and its database are not promised to stay as they are.
_HOST = "127.0.0.1"
# Below the ports that the system lends to outgoing connections, so ours stay free while we're down.
_PORTS = range(17_000, 32_000)
_START_SECONDS = 90
_STOP_SECONDS = 10
_DATABASE = "temporal.db"
# The server prints this once its namespace and search attributes exist. Its ports open earlier.
_BANNER = re.compile(rb"UI: +http")


@dataclass(frozen=True)
class Server:
    """The last launch. It outlives the process, so that the next one takes the same ports."""

    port: int = 0
    ui_port: int = 0
    pid: int = 0
    ready: bool = False

    @property
    def address(self) -> str:
        return f"{_HOST}:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://{_HOST}:{self.ui_port}"


def binary() -> Path:
    return fetch("temporal", "temporalio-cli", _VERSION)


def _arguments(port: int, ui_port: int, durable: bool) -> list[str]:
    return [
        "server",
        "start-dev",
        f"--ip={_HOST}",
        f"--port={port}",
        f"--ui-port={ui_port}",
        # No --ui-codec-endpoint: the UI would send no signal unless `signoff codec` were running.
        f"--db-filename={_DATABASE}",  # Relative, since SQLite reads "?", "#" and "%" as syntax.
        "--sqlite-pragma=journal_mode=WAL",
        # With less than FULL, a power cut could forget a decision that was acknowledged.
        f"--sqlite-pragma=synchronous={'FULL' if durable else 'NORMAL'}",
        "--sqlite-pragma=secure_delete=ON",
        f"--search-attribute={AGENT_ATTRIBUTE}=Keyword",
        f"--search-attribute={WAITING_ATTRIBUTE}=Bool",
        "--dynamic-config-value=system.enableActivityEagerExecution=true",
        "--dynamic-config-value=matching.enableFairness=true",
        # Without this, steps that were queued before fairness was on would never be handed out.
        "--dynamic-config-value=matching.enableMigration=true",
        "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
        # Deleting a history waits for this, and `signoff erase` should not take minutes.
        "--dynamic-config-value=history.transferProcessorUpdateAckInterval="
        + ('"2s"' if durable else '"400ms"'),
        # A run that has waited for its key would otherwise wait up to ten minutes more.
        '--dynamic-config-value=history.workflowTaskRetryMaxInterval="2s"',
        "--dynamic-config-value=frontend.enableServerVersionCheck=false",
        # Drops a frozen worker's connection, whose open polls would each swallow a retry.
        '--dynamic-config-value=frontend.keepAliveTime="2s"',
        '--dynamic-config-value=frontend.keepAliveTimeout="5s"',
        # One partition is cheaper, but a database that is kept may have tasks in the others.
        *(
            f"--dynamic-config-value=matching.numTaskqueue{side}Partitions=1"
            for side in ("Read", "Write")
            if not durable
        ),
    ]


def running(home: Path) -> Server | None:
    server = _read(folder := home / "temporal")
    return server if server.ready and _serves(server.pid, folder) else None


def ensure(home: Path, *, durable: bool = True) -> Server:
    """The home's server, started if need be. Several processes may ask at once.

    A test's need not be `durable`, which is faster.
    """
    if server := running(home):
        return server
    program = binary()
    folder = home / "temporal"
    folder.mkdir(parents=True, exist_ok=True)
    with _lock(folder / "lock"):
        if server := running(home):
            return server
        _end(folder)  # one whose starter was killed before it was ready
        return _launch(program, folder, durable)


def stop(home: Path) -> bool:
    """Stop the home's server and keep its data. False if none was running."""
    folder = home / "temporal"
    if not folder.exists():
        return False
    with _lock(folder / "lock"):
        return _end(folder)


def scrub(home: Path) -> bool:
    """Deleted rows are zeroed, but older copies stay in the log until that is emptied."""
    with closing(sqlite3.connect(home / "temporal" / _DATABASE, timeout=10)) as database:
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy


def _lock(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # Most commands find the server running, and never need it.

    return FileLock(path)


def _launch(program: Path, folder: Path, durable: bool) -> Server:
    last = _read(folder)
    port = _free_port(last.port, taken=last.ui_port)
    ui_port = _free_port(last.ui_port, taken=port)
    log = folder / "server.log"
    # The server creates its tables only in a new file, so a first start cut short would stick.
    unfinished = folder / "unfinished"
    if unfinished.exists() or not (folder / _DATABASE).exists():
        unfinished.touch()
        for leftover in folder.glob(f"{_DATABASE}*"):
            leftover.unlink()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program.absolute(), *_arguments(port, ui_port, durable)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        _write(folder, Server(port, ui_port, process.pid))
        _wait_until_ready(process, log)
    except BaseException:
        process.kill()
        process.wait()
        raise
    threading.Thread(target=process.wait, daemon=True).start()  # or it would stay as a zombie
    unfinished.unlink(missing_ok=True)
    _write(folder, server := Server(port, ui_port, process.pid, ready=True))
    return server


def _wait_until_ready(process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _BANNER.search(log.read_bytes()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise SignoffError(
                "temporal_unavailable",
                f"The embedded Temporal server did not start. Its log says why: {log}",
            )
        time.sleep(0.02)


def _end(folder: Path) -> bool:
    # Not by the record, which a starter that was interrupted may not have written.
    process = next((each for each in psutil.process_iter() if _serves(each.pid, folder)), None)
    if process is None:
        return False
    patience = time.monotonic() + _STOP_SECONDS
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        # Not `process.wait()`: it never returns where nobody reaps orphans, as in many containers.
        while _serves(process.pid, folder):
            if time.monotonic() > patience:
                process.kill()
            time.sleep(0.02)
    return True


def _serves(pid: int, folder: Path) -> bool:
    """Not if the process has ended, or its pid now belongs to something else."""
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        return "start-dev" in process.cmdline() and folder.samefile(process.cwd())
    return False


def _free_port(preferred: int, taken: int) -> int:
    for port in (preferred, *random.SystemRandom().sample(_PORTS, 100)):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            if port not in (0, taken):
                return port
    raise SignoffError(
        "temporal_unavailable",
        f"No port on {_HOST} is free for the embedded Temporal server. Set TEMPORAL_ADDRESS.",
    )


def _read(folder: Path) -> Server:
    try:
        return Server(**json.loads((folder / "server.json").read_bytes()))
    except (FileNotFoundError, ValueError):
        return Server()


def _write(folder: Path, server: Server) -> None:
    draft = folder / "server.json.new"
    draft.write_text(json.dumps(asdict(server)))
    draft.replace(folder / "server.json")


def fetch(name: str, package: str, version: str = "*") -> Path:
    """The program `name` on PATH, or else from a conda-forge package, once for each user."""
    if found := shutil.which(name):
        return Path(found)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "signoff"
    prefix = cache.absolute() / package
    # An interrupted fetch can leave the program there without its libraries.
    complete = prefix / "complete"
    spec = package if version == "*" else f"{package} =={version}"
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with _lock(cache / f"{package}.lock"):
            if not complete.exists() or not any(prefix.glob(f"conda-meta/{package}-{version}-*")):
                complete.unlink(missing_ok=True)
                print(f"Fetching {name} into {prefix} (only this once)...", file=sys.stderr)
                # On a thread of its own, because the caller's may be running an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _install(spec, prefix)).result()
                complete.touch()
    except Exception as error:  # rattler's errors have no common base
        raise SignoffError(
            "fetch_failed",
            f"Could not fetch {package} from conda-forge ({preview(str(error))}). "
            f"Try again, or install `{name}` on PATH yourself.",
        ) from error
    return prefix / "bin" / name


async def _install(package: str, prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=prefix.parent / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], gateway, virtual_packages=machine)
    await rattler.install(
        records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
    )
