"""Giving a call its result, and releasing its name. Both work with no worker running."""

from contextlib import suppress
from typing import Any

from signoff.core import results
from signoff.core.state import Declined, Returned
from signoff.define.inputs import check_name
from signoff.errors import SignoffError, TemporalUnavailable
from signoff.gate.result_json import result_of
from signoff.store.calls import call_ends
from signoff.store.calls.call_ends import Completion
from signoff.store.db.tables import RunRow
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import clean


async def complete(
    services: Services, key: str, result: Any, error: str | None, by: str
) -> Completion:
    check_name("name", by)
    outcome = outcome_of(result, error)
    run = await _run_of(services, key)
    completion = await services.store.write(run.id, call_ends.complete, key, outcome, by.strip())
    # Also when it is late: this may be the retry of a sender that died just here.
    if run.status == "running":
        with talking_to_temporal(services.temporal), suppress_not_found():
            workflow = services.temporal.get_workflow_handle(run.id)
            await workflow.signal("recheck", key, rpc_timeout=RPC_TIMEOUT)
    return completion


def outcome_of(result: Any, error: str | None) -> Returned | Declined:
    if (result is None) == (error is None):
        raise SignoffError("invalid_input", "Give the call either a result or an error.")
    if isinstance(result, BaseException) or not isinstance(error, str | None):
        raise SignoffError("invalid_input", 'Give a failure in words, as in error="No funds."')
    if error is not None:
        return Declined(results.tool_error(error, False), error)
    if (given := result_of(result, wrote=False)).status != "ok":
        why = given.output["message"].removeprefix("The tool returned, but ")
        raise SignoffError("invalid_input", f"That result cannot be stored: {why}")
    return Returned(given)


async def release(services: Services, key: str, by: str, comment: str | None) -> None:
    check_name("name", by)
    run = await _run_of(services, key)
    await services.store.write(
        run.id, call_ends.release, key, by.strip(), comment and clean(comment)
    )


async def _run_of(services: Services, key: str) -> RunRow:
    """The call's run. If that was terminated, its calls have their results after this."""
    run = await services.store.read(call_ends.run_of, key)
    if run is None or not services.sees(run.tenant):
        raise call_ends.unknown_call(str(key))
    if run.status == "running":
        with suppress(TemporalUnavailable):  # A result is worth storing all the same.
            await services.check_alive(run.id)
    return run
