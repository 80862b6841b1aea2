"""What the demo plays on: a throwaway home, its own Temporal server, and real processes."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from signoff.errors import SignoffError
from signoff.temporal import embedded

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._logs: dict[subprocess.Popen[bytes], Path] = {}

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Run a `signoff` command in the background."""
        log = self.home / f"{arguments[0]}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "signoff", *arguments],
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._logs[process] = log
        return process

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.wait()
        del self._logs[process]

    def kill_all(self) -> None:
        for process in list(self._logs):
            self.kill(process)

    async def check(self) -> None:
        """Raise as soon as a process ends that was not killed."""
        while True:
            await asyncio.sleep(0.2)
            for process, log in self._logs.items():
                if process.poll() is not None:
                    words = log.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise SignoffError("demo_failed", f"The demo's {log.stem} stopped: {words}")


@contextmanager
def open_stage() -> Iterator[Stage]:
    """Point this process and its children at a new home, and leave nothing of it behind."""
    for name in list(os.environ):
        if name.startswith(("SIGNOFF_", "TEMPORAL_")) and name != "SIGNOFF_MODEL":
            del os.environ[name]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in _STOP_SIGNALS[1:]:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    with TemporaryDirectory(prefix="signoff-demo-") as folder:
        # The user's Temporal profile may name a real server.
        os.environ.update(SIGNOFF_HOME=folder, TEMPORAL_CONFIG_FILE=os.devnull)
        opened = Stage(Path(folder))
        try:
            yield opened
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not cut this short.
            opened.kill_all()
            embedded.stop(opened.home)
