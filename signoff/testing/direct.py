"""One tool call through the real gate, with no Temporal server and no model."""

import json
import secrets
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, cast

from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from signoff.activities.tool_calls import ToolCalls
from signoff.client.controls import RulesFile, text_of
from signoff.client.signals import outcome_of
from signoff.core.rules import file
from signoff.define import inputs
from signoff.define.agent import Agent
from signoff.define.person import Person
from signoff.define.tools import Tool
from signoff.errors import ToolError
from signoff.events import CallStatus, RequestOpened
from signoff.payloads import AwaitingResult, Call, Paused, Signal
from signoff.step.host import Host
from signoff.store import Db, Store
from signoff.store.calls import call_ends, calls, requests
from signoff.store.people import people
from signoff.store.rules import versions
from signoff.temporal.services import Services
from signoff.withheld import collecting


@dataclass(frozen=True)
class Called:
    """`result` is what the model would read. While the call is `waiting`, `request` says why.

    `pending` means that the tool returned `Pending`. `once` is the name that the call took.
    `raised` has the text of each exception, which the model is not told.
    `reasons` are the rules and limits that decided it.
    """

    status: CallStatus | Literal["waiting", "pending"]
    result: str | None = None
    request: RequestOpened | None = None
    once: str | None = None
    raised: tuple[str, ...] = ()
    reasons: list[str] = field(default_factory=list)


async def call_tool(
    tool: Tool,
    arguments: Mapping[str, Any],
    *,
    user: str | None = None,
    tenant: str | None = None,
    values: Mapping[str, Any] | None = None,
    deps: Any = None,
    approved_by: str | Person | Sequence[str | Person] | None = None,
    completed_with: Any = None,
    rules: RulesFile | None = None,
    agent: str = "test",
) -> Called:
    """Validate, guard, check the approval and run, as a worker would, on a throwaway store.

    Args:
        approved_by: These people try to approve the call in turn, if it needs approval. To put one
            in groups, give a `Person`.
        completed_with: The result that arrives if the tool returns `Pending`, or a `ToolError`.
        rules: A rules file, or its text. Its names are not checked, since it may cover other tools.
        agent: The name of the tool's agent, for those rules.
    """
    listed = [approved_by] if isinstance(approved_by, str | Person) else approved_by or []
    signers = [Person(each) if isinstance(each, str) else each for each in listed if each]
    run = f"test-{secrets.token_hex(6)}"
    host = Host({agent: Agent(agent, "", tools=[tool])}, deps, ())
    activities = ActivityEnvironment()
    activities.info = replace(
        activities.info,
        workflow_id=run,
        scheduled_time=datetime.max.replace(tzinfo=UTC),
        started_time=datetime.now(UTC),
    )
    with tempfile.TemporaryDirectory() as folder, collecting(run) as step:
        async with Store.open(f"sqlite:///{folder}/signoff.db") as store:
            host.services = _Offline(cast(Any, None), store, "", "", None)
            given = {"agent": agent, "input": tool.name, "user": user, "values": values}
            await host.services.admit(run, inputs.parse(given | {"tenant": tenant}))
            for person in filter(lambda person: person.groups, signers):
                await store.transact(people.put, replace(person, tenant=person.tenant or tenant))
            if rules is not None:
                file.parse(text := text_of(rules))
                await store.transact(versions.add, tenant or "", 1, text, "test")
            call = await store.write(
                run, calls.propose_direct, 1, tool.name, json.dumps(arguments, default=str)
            )

            outcome = await _through_gate(activities, host, call)
            for number, person in enumerate(signers, 1):
                if isinstance(outcome, Paused) and outcome.kind == "approval":
                    body = json.dumps([{"request": outcome.request, "by": person.name}])
                    await _sign(activities, host, Signal("approve", body, number))
                    outcome = await _through_gate(activities, host, call)
            if isinstance(outcome, AwaitingResult) and completed_with is not None:
                failed = isinstance(completed_with, ToolError)
                sent = (None, str(completed_with)) if failed else (completed_with, None)
                await store.write(run, call_ends.complete, call.key, outcome_of(*sent), "test")
                await _through_gate(activities, host, call)
            return replace(await store.read(_outcome, run, call), raised=tuple(step.by_text))


class _Offline(Services):
    async def announce(self, announcement: object, id: object = None) -> None:
        pass

    async def recheck(self, run: str) -> None:
        pass


async def _sign(activities: ActivityEnvironment, host: Host, signal: Signal) -> None:
    """A signature that is refused fails its step, and leaves the call waiting."""
    try:
        await activities.run(ToolCalls(host).decide, signal)
    except ApplicationError as error:
        if error.type != "refused":
            raise


async def _through_gate(activities: ActivityEnvironment, host: Host, call: Call) -> object:
    """Stands in for Temporal's retries, without their delays."""
    while True:
        try:
            return await activities.run(ToolCalls(host).run_tool, call)
        except ApplicationError as error:
            if error.type != "retry":
                raise
            activities.info = replace(activities.info, attempt=activities.info.attempt + 1)


def _outcome(db: Db, run: str, call: Call) -> Called:
    row = calls.find(db, call.key)
    assert row
    if row.status or row.parked_until:
        return Called(row.status or "pending", row.text, once=row.once, reasons=calls.reasons(row))
    [opened] = requests.with_warnings(db, requests.open_in(db, run))
    return Called("waiting", request=opened, once=row.once, reasons=opened.reasons)
