"""Sending a message to a run that is under way, and waiting a moment for the worker's verdict."""

import secrets
from collections.abc import Sequence

from signoff.client.signals import Receipt, await_verdict
from signoff.define import inputs
from signoff.define.files import File
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.store.db.tables import RunRow
from signoff.store.messages import queued
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import clean


async def send_message(
    services: Services, run: RunRow, text: str, files: Sequence[File], id: str | None
) -> Receipt:
    if not isinstance(text, str):
        raise SignoffError("invalid_input", "A message is text. Give its files as files=.")
    inputs.parse({"agent": run.agent, "input": text}, files)  # It has an input's limits.
    inputs.check_name("message id", id := secrets.token_hex(8) if id is None else id)
    # Stored first: from this moment no write starts, whatever the order of the signals.
    number = await services.store.write(
        run.id, queued.add_message, f"user {id}", clean(text), files
    )
    try:
        await _wake(services, run.id)
    except TemporalUnavailable:
        is_a_repeat = number <= run.last_queued  # Its first sender was told that it is safe.
        if not is_a_repeat and await services.store.write(run.id, queued.take_back, number):
            raise

    return await await_verdict(services.store, lambda db: queued.is_accepted(db, run.id, number))


async def _wake(services: Services, run: str) -> None:
    with talking_to_temporal(services.temporal), suppress_not_found():
        handle = services.temporal.get_workflow_handle(run)
        return await handle.signal("user_wrote", rpc_timeout=RPC_TIMEOUT)
    await services.check_alive(run)
