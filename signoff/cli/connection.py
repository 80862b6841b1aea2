"""How a command gets its client."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from signoff.client import Client, connect
from signoff.temporal.connect import silence_the_sdk

P = ParamSpec("P")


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
