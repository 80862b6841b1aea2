"""How a command gets its client."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from temporalio.runtime import Runtime, TelemetryConfig

from signoff.client import Client, connect

P = ParamSpec("P")


def silence_the_sdk() -> None:
    """Its core logs to standard output, in the middle of ours, whenever Temporal is away."""
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))


def connected(body: Callable[Concatenate[Client, P], Awaitable[None]]) -> Callable[P, None]:
    """Make `async def body(client, …)` a plain function of its other parameters."""

    @wraps(body)
    def command(*args: P.args, **kwargs: P.kwargs) -> None:
        async def with_client() -> None:
            async with connect() as client:
                await body(client, *args, **kwargs)

        silence_the_sdk()
        asyncio.run(with_client())

    return command
