"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import psycopg

from signoff.temporal import embedded

ROOT = os.geteuid() == 0


def free_port():
    """Below the ports lent to outgoing connections, so that it stays free across a restart."""
    while True:
        port = 10_000 + secrets.randbelow(7000)
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return port


class Postgres:
    def __init__(self, *settings):
        # PostgreSQL won't run as root, and nobody else can read root's own cache.
        shared = {"XDG_CACHE_HOME": "/tmp/signoff-tests"} if ROOT else {}
        with mock.patch.dict(os.environ, shared):
            self.bin = embedded.fetch("pg_ctl", "postgresql").resolve().parent
        self._data = Path(tempfile.mkdtemp(prefix="signoff-postgres-"))
        self._settings = settings
        self.port = free_port()

    def __enter__(self):
        if ROOT:
            shutil.chown(self._data, "nobody")
        self._run("initdb", "-U", "signoff", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()
        return self

    def __exit__(self, *exc_info):
        if (self._data / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._data)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *self._settings]
        options = " ".join(f"-c {setting}" for setting in [f"port={self.port}", *settings])
        self._run("pg_ctl", "-w", "-l", self._data / "log", "-o", options, "start")

    def crash(self):
        """Stop with no shutdown checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def new_database(self, template="template1"):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://signoff@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self.bin / program, "-D", self._data, *arguments]
        user = "nobody" if ROOT else None
        subprocess.run(command, user=user, cwd=self._data, check=True, stdout=subprocess.DEVNULL)
