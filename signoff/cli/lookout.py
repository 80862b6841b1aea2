"""Asking Temporal from a second process, which loads the SDK while this one loads the store."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

AllRunning = Callable[[str, set[str]], bool]
"""Given a store's id and some of its runs. False may only mean that Temporal didn't say."""


@contextmanager
def lookout() -> Iterator[AllRunning]:
    """It forks, so enter it before any thread or event loop starts."""
    ours, theirs = multiprocessing.Pipe()
    if hasattr(os, "fork") and not os.fork():
        try:
            ours.close()  # So that this process ends with its parent, however that ends.
            asyncio.run(_answer(theirs))
        finally:
            os._exit(0)  # In silence: a client will meet the same fault, and explain it.
    theirs.close()

    def all_running(store: str, runs: set[str]) -> bool:
        with suppress(EOFError, OSError):
            ours.send((store, runs))
            return bool(ours.recv())
        return False

    with ours:
        yield all_running


async def _answer(parent: Connection) -> None:
    from signoff.temporal import connect, rpc

    connect.silence_the_sdk()
    temporal, _ = await connect.connect_to_temporal()
    await rpc.describe_namespace(temporal)
    while True:
        store, runs = parent.recv()
        parent.send(await rpc.all_running(temporal, store, runs))
