"""Driving the command line as a person or a script does."""

import asyncio
import json
import os
import pty
import re
import subprocess
import threading
from contextlib import suppress

from tests.support.forks import python

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def until(condition, seconds=90):
    """The first true value of `condition()`."""
    async with asyncio.timeout(seconds):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return value


async def signoff(site, *arguments, input="", **env):
    """Run `signoff ARGUMENTS` to its end, with pipes for its three streams."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    where = {"cwd": site.folder, "env": site.env | env}
    with python("-m", "signoff", *arguments, encoding="utf-8", **where, **pipes) as process:
        try:
            output = await asyncio.to_thread(process.communicate, input, 120)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, *output)


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


class Terminal:
    """`signoff ARGUMENTS` on a pseudo-terminal."""

    def __init__(self, env, *arguments):
        self._keyboard, tty = pty.openpty()
        self._received = b""
        self._read_to = 0
        self.process = python(
            *("-m", "signoff", *arguments),
            env=env | {"TERM": "xterm", "COLUMNS": "100"},
            stdin=tty,
            stdout=tty,
            stderr=tty,
        )
        os.close(tty)
        self._reader = threading.Thread(target=self._receive, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.terminate()
        self.process.wait()
        self._reader.join()
        os.close(self._keyboard)
        print(self.screen)

    @property
    def screen(self):
        return _ESCAPE.sub("", self._received.decode(errors="ignore"))

    async def expect(self, words):
        """Wait for `words` to follow whatever was expected last."""
        await until(lambda: words in self.screen[self._read_to :])
        self._read_to = self.screen.index(words, self._read_to) + len(words)

    async def reply(self, prompt, keys):
        await self.expect(prompt)
        os.write(self._keyboard, keys.encode())

    async def exit_status(self):
        await until(lambda: not self._reader.is_alive())
        return self.process.wait()

    def _receive(self):
        with suppress(OSError):  # How Linux reports that the other end has closed.
            while data := os.read(self._keyboard, 65536):
                self._received += data
