"""signoff as real processes that share one Temporal server, one store and one task queue."""

import os
import secrets
import subprocess
from functools import partial
from pathlib import Path

from tests.support.forks import python

REPO = Path(__file__).parents[2]


class Site:
    def __init__(self, folder, temporal_address, database_url):
        self.folder = folder
        self.task_queue = f"test-{secrets.token_hex(6)}"
        self.env = os.environ | {
            "SIGNOFF_HOME": str(folder / "home"),
            "SIGNOFF_DATABASE_URL": database_url,
            "SIGNOFF_TASK_QUEUE": self.task_queue,
            "TEMPORAL_ADDRESS": temporal_address,
            "PYTHONPATH": str(REPO),
        }
        self.client = None
        self._processes = []

    def use(self, scripted):
        """Make a `ScriptedModel` the model of every process that starts from now on."""
        self.env |= {"SIGNOFF_MODEL": scripted.model.name, "OPENAI_BASE_URL": scripted.url}

    def spawn(self, *arguments, **env):
        """Start `signoff ARGUMENTS` in the background. Its output goes to `process.log`."""
        return self._start(partial(python, "-m", "signoff", *arguments), env)

    def run(self, *command, **env):
        """As `spawn`, for any other program."""
        return self._start(partial(subprocess.Popen, command), env)

    def _start(self, popen, env):
        log = self.folder / f"process-{len(self._processes)}.log"
        with log.open("w") as output:
            process = popen(
                cwd=self.folder,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def logs(self):
        return "\n".join(f"{each.args[3:]}\n{each.log.read_text()}" for each in self._processes)
