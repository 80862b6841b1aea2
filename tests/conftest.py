"""Fixtures. `kit` and the Temporal server come from signoff's own pytest plugin."""

import gc
import os
import shutil
import tempfile
from contextlib import suppress

import pytest
import temporalio.client

from signoff import connect
from signoff.store.db import engine
from tests.support.forks import python
from tests.support.gateways import Web
from tests.support.limits import LIMITS
from tests.support.postgres import Postgres
from tests.support.processes import Site


def pytest_configure():
    gc.set_threshold(50_000)
    os.environ.update(GOGC="400", GOMAXPROCS="1")  # Temporal's server then takes less CPU.
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        # In a container it is often tiny, and may hold no programs.
        if memory.f_bavail * memory.f_frsize > 4e9 and not memory.f_flag & os.ST_NOEXEC:
            tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("SIGNOFF_", "OPENAI_", "ANTHROPIC_", "TEMPORAL_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SIGNOFF_HOME", str(tmp_path / "home"))
    # A test that forgets to script its model must still reach nothing beyond loopback.
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")


@pytest.fixture
def limits(monkeypatch):
    """Sets some of `LIMITS` for the rest of the test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(LIMITS[name], value)

    return change


@pytest.fixture(scope="session")
def postgres():
    with Postgres("fsync=off", "full_page_writes=off", "autovacuum=off") as server:
        yield server


def with_tables(url):
    """It has no identity yet, so each copy becomes a store of its own."""
    engine.upgrade(database := engine.create(url))
    database.dispose()
    return url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "signoff.db"
    with_tables(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return with_tables(postgres.new_database()).rpartition("/")[2]


@pytest.fixture
def signoff_database_url(request, signoff_database_url):
    """SQLite, unless the test is marked `on_both_stores`.

    Where a fixture is about to make the tables, they are copied, which is quicker.
    """
    copied = not {"kit", "site"}.isdisjoint(request.fixturenames)
    fixture = request.getfixturevalue
    if getattr(request, "param", "sqlite") == "postgresql":
        template = fixture("postgres_template") if copied else "template1"
        return fixture("postgres").new_database(template)
    if copied:
        shutil.copy(fixture("sqlite_template"), signoff_database_url.removeprefix("sqlite:///"))
    return signoff_database_url


@pytest.fixture
async def temporal(signoff_temporal_address):
    return await temporalio.client.Client.connect(signoff_temporal_address)


@pytest.fixture
async def web(kit, temporal, signoff_database_url):
    async with Web.open(kit, temporal, signoff_database_url) as web:
        yield web


@pytest.fixture(scope="session")
def forks():
    """The first fork waits for the imports, which must not stall a worker in this process."""
    python("-c", "").wait()


@pytest.fixture
async def site(forks, tmp_path, temporal, signoff_temporal_address, signoff_database_url):
    site = Site(tmp_path, signoff_temporal_address, signoff_database_url)
    try:
        where = {"database_url": signoff_database_url, "task_queue": site.task_queue}
        async with connect(temporal, **where) as site.client:
            yield site
    finally:
        site.close()
        print(site.logs())
