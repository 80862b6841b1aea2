"""What a client sends to a run: a decision, a message, or a call's result."""

import asyncio
import json
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, Literal, get_args

from pydantic_core import to_jsonable_python

from signoff.client import access, dates
from signoff.core import decisions, results, standing
from signoff.core.decisions import Sent, Verb
from signoff.core.state import Declined, Returned
from signoff.define import inputs
from signoff.define.files import File, attachments
from signoff.define.person import Person
from signoff.errors import RequestRefused, SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.events import SentDecision
from signoff.gate.result_json import Reading, result_of
from signoff.store import Db, Store
from signoff.store.calls import call_ends, requests, signatures
from signoff.store.calls.call_ends import Completion
from signoff.store.db.tables import RequestRow, RunRow
from signoff.store.messages import files as stored_files
from signoff.store.messages import queued, since
from signoff.store.record import masks
from signoff.store.rules import pauses
from signoff.temporal import key_holders
from signoff.temporal.rpc import RPC_TIMEOUT, suppress_not_found, talking_to_temporal
from signoff.temporal.services import Services
from signoff.text import clean, describe

Receipt = Literal["accepted", "queued"]
Status = Receipt | Literal["refused", "failed"]
Decision = Mapping[str, Any]
"""A `request`, a `decision` of approve, deny or answer, and what that method takes."""

VERDICT_SECONDS = 4
_AT_ONCE = 25


@dataclass(frozen=True)
class Decided:
    """What became of one decision. One that `failed` met an outage, and can be sent again.

    Attributes:
        ahead: If it is `queued`, the decisions that a worker will judge before it.
    """

    request: str
    status: Status
    error: SignoffError | None = None
    ahead: Sequence[SentDecision] = ()

    def receipt(self) -> Receipt:
        """Raises the error, if there is one."""
        if self.error:
            raise self.error
        return "queued" if self.status == "queued" else "accepted"

    @property
    def behind(self) -> str:
        """A sentence to add to the news that it is queued."""
        listed = ", then ".join(map(str, self.ahead))
        return f" Ahead of it is {listed}, so yours may come too late to count." if listed else ""


async def decide(services: Services, who: Person | str, decision: Decision) -> Decided:
    """The one way of a decision, from any channel to the signal.

    A `Person` must have access to the request. A bare name is an operator's word for who decides.
    """
    request = str(decision.get("request"))
    try:
        if isinstance(who, Person):
            return await _send_as(services, who, request, decision)
        return await _send(services, who, decision)
    except (StoreUnavailable, TemporalUnavailable) as error:
        return Decided(request, "failed", error)
    except SignoffError as error:
        return Decided(request, "refused", error)


async def decide_all(
    services: Services, who: Person | str, each: Iterable[Decision]
) -> list[Decided]:
    """None depends on another's verdict. Two about one request go in order."""
    room, turns = asyncio.Semaphore(_AT_ONCE), defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def one(decision: Decision) -> Decided:
        async with turns[str(decision.get("request"))], room:
            return await decide(services, who, decision)

    return await asyncio.gather(*map(one, each))


async def _send_as(services: Services, person: Person, request: str, decision: Decision) -> Decided:
    if not (outsider := await services.store.read(access.may_have_gained_a_place, person, request)):
        await services.store.read(access.decidable_request, person, request)
    try:
        return await _send(services, person.name, decision, UTC)
    except RequestRefused:
        if outsider:  # The reason is only for those whom the request now takes in.
            await services.store.read(access.request, person, request)
        raise


async def _send(
    services: Services, by: str, decision: Decision, zone: tzinfo | None = None
) -> Decided:
    store, fields = services.store, {"by": by, **decision}
    verb, request = fields.pop("decision", None), fields.pop("request", None)
    if verb not in get_args(Verb) or "by" in decision:
        message = "Give each a `decision` of approve, deny or answer, and no `by`."
        raise RequestRefused("malformed", message)
    row = await store.read(requests.find, request)
    if row is None or not services.sees(row.tenant):
        raise decisions.unknown_request(str(request))
    signal_id, seen = secrets.token_hex(8), fields.pop("messages_seen", None)
    if seen is not None and (type(seen) is not int or seen < 0):
        raise RequestRefused("malformed", "`messages_seen` is a count, such as 0.")
    if attached := attachments(fields.pop("files", None) or ()):
        fields["files"] = [file.id for file in attached]
        if not str(fields.get("text") or "").strip():
            fields["text"] = ", ".join(file.name for file in attached)
    if fields.get("until") is not None:
        fields["until"] = dates.deadline(fields["until"], standing.LONGEST, zone)
    if fields.get("any") is not None:
        fields["any"] = [fields["any"]] if isinstance(fields["any"], str) else fields["any"]
    try:
        given = to_jsonable_python({k: v for k, v in fields.items() if v is not None})
    except ValueError as error:
        raise RequestRefused("malformed", f"The decision is not JSON: {describe(error)}") from None
    body = {"request": row.id, **given, "id": signal_id}
    sent = decisions.parse(verb, json.dumps([body], ensure_ascii=False))
    try:
        await _judge_early(services, sent, row)
        if seen is not None and verb == "approve":
            await store.read(_require_seen, row, sent.body.by, seen)
    except RequestRefused as refusal:
        await store.write(row.run, signatures.refuse, signal_id, verb, sent, refusal)
        raise

    missing = await key_holders.missed_by_sender(services, row.run)
    # With no key and nothing but a name, it is a plain signal like one from Temporal's own UI.
    if missing and (services.keys or given.keys() != {"by"}):
        raise missing
    if attached:
        await store.write(row.run, stored_files.add_for_answer, attached)
    content = sent.body.model_dump(mode="json", include=body.keys() & decisions.CONTENT)
    if content and bool(await store.read(masks.applies, row.run)):
        await store.write(row.run, signatures.keep_content, signal_id, content)
        body = {k: v for k, v in body.items() if k not in content} | {"in_store": True}
    if await _signal(services, row.run, verb, body):
        with suppress(StoreUnavailable):
            await store.write(row.run, signatures.add_receipt, sent, signal_id)
    else:
        await services.check_alive(row.run)
    status = await _verdict(store, lambda db: _accepted(db, sent, signal_id))
    if status == "queued":
        with suppress(StoreUnavailable):
            ahead = await store.read(signatures.ahead_of, row.id, sent.body.by)
            return Decided(row.id, status, ahead=ahead)
    return Decided(row.id, status)


async def _judge_early(services: Services, sent: Sent, row: RequestRow) -> None:
    """The worker's verdict is the one that counts. This one also works when there is no worker."""
    if row.reread:  # Only a worker can ask the function who may decide today.
        decisions.judge(sent, row.opened, row.closed, groups=None)
    else:
        await services.store.read(signatures.check, sent, row)
    if await services.clock.is_past(row.opened.expires_at):
        raise decisions.too_late(row.opened)


def _require_seen(db: Db, row: RequestRow, by: str, seen: int) -> None:
    """A message that comes after this is like one after the approval: the model reads it first."""
    if by != row.opened.user and len(since.written(db, [row.opened])[row.id]) > seen:
        raise RequestRefused(
            "user_wrote",
            f"The user has written since request {row.id} was asked, so it was not approved. "
            "Read that on the page or with `signoff pending`, and then decide it by itself.",
        )


def _accepted(db: Db, sent: Sent, signal_id: str) -> bool:
    row = requests.find(db, sent.body.request)
    if row is None:
        raise decisions.unknown_request(sent.body.request)
    if signatures.heard(row, signal_id):
        return True
    decisions.require_open(row.closed)
    if refusal := signatures.refusal(db, row.run, signal_id):
        raise refusal
    return False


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
        if not await _signal(services, run.id, "user_wrote"):
            await services.check_alive(run.id)
    except TemporalUnavailable:
        is_a_repeat = number <= run.last_queued  # Its first sender was told that it is safe.
        if not is_a_repeat and await services.store.write(run.id, queued.take_back, number):
            raise
    return await _verdict(services.store, lambda db: queued.is_accepted(db, run.id, number))


async def complete(
    services: Services, key: str, result: Any, error: str | None, by: str
) -> Completion:
    inputs.check_name("name", by)
    outcome = outcome_of(result, error)
    run = await run_of_call(services, key)
    completion = await services.store.write(run.id, call_ends.complete, key, outcome, by.strip())
    # Also when it is late: this may be the retry of a sender that died just here.
    if run.status == "running":
        missing = await key_holders.missed_by_sender(services, run.id)
        await _signal(services, run.id, "recheck", *([] if missing else [key]))
    return completion


async def wake_paused(services: Services) -> None:
    """The runs that no pause holds any more. Each would also look by itself, within minutes."""
    held = sorted(await services.store.read(pauses.runs_to_wake, services.tenant))
    for start in range(0, len(held), _AT_ONCE):
        some = held[start : start + _AT_ONCE]
        await asyncio.gather(*(_signal(services, run, "recheck") for run in some))


def outcome_of(result: Any, error: str | None) -> Returned | Declined:
    if (result is None) == (error is None):
        raise SignoffError("invalid_input", "Give the call either a result or an error.")
    if isinstance(result, BaseException) or not isinstance(error, str | None):
        raise SignoffError("invalid_input", 'Give a failure in words, as in error="No funds."')
    if error is not None:
        return Declined(results.tool_error(error, False), error)
    reading = Reading(result).now()
    if (given := result_of(reading, wrote=False)).status != "ok":
        why = given.output["message"] if reading.too_large else f"{reading.problem}."
        raise SignoffError("invalid_input", f"That result cannot be stored: {why}")
    return Returned(given)


async def run_of_call(services: Services, key: str) -> RunRow:
    """The call's run. If that was terminated, its calls have their results after this."""
    run = await services.store.read(call_ends.run_of, key)
    if run is None or not services.sees(run.tenant):
        raise call_ends.unknown_call(str(key))
    if run.status == "running":
        with suppress(TemporalUnavailable):  # A result is worth storing all the same.
            await services.check_alive(run.id)
    return run


async def _signal(services: Services, run: str, name: str, *args: Any) -> bool:
    """False if the workflow has closed."""
    with talking_to_temporal(services.temporal), suppress_not_found():
        workflow = services.temporal.get_workflow_handle(run)
        await workflow.signal(name, args=args, rpc_timeout=RPC_TIMEOUT)
        return True
    return False


async def _verdict(store: Store, accepted: Callable[[Db], bool]) -> Receipt:
    """Wait a moment for a worker to judge what was sent. `accepted` raises if it was refused."""
    sent = time.monotonic()
    while (waited := time.monotonic() - sent) < VERDICT_SECONDS:
        with suppress(StoreUnavailable):  # It has been sent, so this is no failure.
            if await store.read(accepted):
                return "accepted"
        await asyncio.sleep(max(0.025, waited / 5))  # Many may wait for one worker.
    return "queued"
