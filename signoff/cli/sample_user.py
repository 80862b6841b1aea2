"""The bundled desk's sample customer, whom no other agent gets, even one named `desk`."""

import asyncio
import time
from dataclasses import replace

from signoff.cli.shared_flags import Caller
from signoff.desk import SAMPLE_USER, SAMPLE_VALUES
from signoff.store import agents
from signoff.temporal.services import Services

_WORKER_START_SECONDS = 3


async def with_sample_user(services: Services, caller: Caller) -> Caller:
    user = SAMPLE_USER if caller.user is None else caller.user
    if not await _is_the_bundled_desk(services, caller.agent):
        return caller
    return replace(caller, user=user, values=_values(user) | caller.values)


async def desk_values(services: Services, agent: str, user: str) -> dict[str, str]:
    return _values(user) if await _is_the_bundled_desk(services, agent) else {}


def _values(user: str) -> dict[str, str]:
    return dict(SAMPLE_VALUES) if user == SAMPLE_USER else {"user_name": user}


async def _is_the_bundled_desk(services: Services, agent: str) -> bool:
    """If no worker has ever hosted a `desk`, it is the one that a bare `signoff worker` will."""
    if agent != "desk":
        return False
    patience = time.monotonic() + _WORKER_START_SECONDS  # The first one may be starting just now.
    while not (hosted := await services.store.read(agents.versions, services.task_queue, agent)):
        if time.monotonic() > patience:
            return True
        await asyncio.sleep(0.1)
    return any(tool.module.startswith("signoff.desk.") for tool in hosted[0].agent.tools)
