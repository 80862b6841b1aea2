"""`replay`, `erase` and `prune`."""

import asyncio
import os
from pathlib import Path

from signoff.cli.connection import connected
from signoff.cli.terminal import count, say
from signoff.client import Client
from signoff.errors import SignoffError
from signoff.hosting.replay import replay_export, replay_run
from signoff.temporal.connect import open_services, silence_the_sdk


def replay(source: str) -> None:
    silence_the_sdk()
    is_file = source.endswith(".json") or os.path.isfile(source)
    checked = asyncio.run(replay_export(_read(source)) if is_file else _replay_live(source))
    say(("✓ ", "green"), f"This code agrees with all {checked:,} history events of {source}.")


@connected
async def erase(client: Client, user: str | None, run: str | None, tenant: str | None) -> None:
    if run is not None and user is None:
        await client.erase_run(run, tenant=tenant)
        say(f"Erased run {run}. The audit keeps its outline.")
    elif user is None or run is not None:
        raise SignoffError("invalid_input", "Say what to erase: either --user or --run.")
    elif erased := await client.erase(user, tenant=tenant):
        say(f"Erased {count(len(erased), 'run')} of {user}. The audit keeps an outline of each.")
    else:
        say(f"{user} has no runs. Check the name with: signoff runs")


@connected
async def prune(client: Client, days: float, tenant: str | None) -> None:
    if pruned := await client.prune(days, tenant=tenant):
        say(f"Pruned {count(pruned, 'run')}. Ids, decisions and once= names are kept.")
    else:
        say("Nothing to prune.")


async def _replay_live(run: str) -> int:
    async with open_services(None, None, None) as services:
        return await replay_run(services, run)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Give a run's id or a history's file."
        raise SignoffError("invalid_history", message) from None
