from contextlib import AsyncExitStack

import pytest
from temporalio.client import Client

from signoff import Worker


@pytest.fixture
async def host(kit, signoff_temporal_address, signoff_database_url):
    """Starts one more worker on the kit's task queue, and returns the function that stops it."""

    async def start(*agents, task_queue=kit.task_queue, **options):
        where = {"database_url": signoff_database_url, "task_queue": task_queue}
        temporal = await Client.connect(signoff_temporal_address)  # One takes one worker a queue.
        own = await stack.enter_async_context(AsyncExitStack())
        worker = Worker(agents, temporal=temporal, drain_seconds=0, **where, **options)
        await own.enter_async_context(worker)
        return own.aclose

    async with AsyncExitStack() as stack:
        yield start
