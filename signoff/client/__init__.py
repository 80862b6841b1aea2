"""Starting runs, finding them, and deciding their requests."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from os import PathLike
from typing import TYPE_CHECKING, Any

import temporalio.client
from pydantic import BaseModel

from signoff.client import search, signals
from signoff.client.controls import Controls, Pause
from signoff.client.dates import When
from signoff.client.erase import erase_run, erase_user, prune
from signoff.client.launch import launch
from signoff.client.run import Run
from signoff.client.search import CallRecord, DecisionRecord, alive, find_runs, open_requests
from signoff.client.signals import Decided, Receipt
from signoff.client.status import RunSummary
from signoff.define import inputs
from signoff.define.files import File, attachments
from signoff.define.inputs import RunInput, check_names
from signoff.define.model import Message
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestOpened
from signoff.store.calls import call_ends, undos
from signoff.store.calls.call_ends import Completion
from signoff.store.messages import files as stored_files
from signoff.store.messages import transcripts
from signoff.store.people import people
from signoff.store.runs import runs
from signoff.temporal.connect import open_services
from signoff.temporal.services import Services
from signoff.text import clean

if TYPE_CHECKING:
    from signoff.define.agent import Agent

_PAGE = 100


@asynccontextmanager
async def connect(
    temporal: temporalio.client.Client | None = None,
    *,
    database_url: str | None = None,
    task_queue: str | None = None,
    tenant: str | None = None,
) -> AsyncIterator["Client"]:
    """Open a client. What you leave out comes from the environment.

    Args:
        temporal: Your own Temporal client. SIGNOFF_ENCRYPTION_KEY applies to it too.
        tenant: See only this tenant, and act only for it. Without one, the client sees all.
    """
    check_names(tenant=tenant)
    async with open_services(temporal, database_url, task_queue) as services:
        yield Client(replace(services, tenant=tenant))


def call_sync(
    agent: "str | Agent",
    tool: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """Make one call through the gate, and block until it returns its result or raises `RunFailed`.

    It connects as the environment says. `options` go to `Client.call`.

    Args:
        timeout: Seconds until `TimeoutError`. The call goes on, and the same `id` comes back to it.
    """

    async def call() -> Any:
        async with connect() as client:
            run = await client.call(agent, tool, arguments, **options)
            try:
                return await asyncio.wait_for(run.result(), timeout)
            except TimeoutError:
                message = f"The call goes on. To come back to it, pass id={run.id!r}."
                raise TimeoutError(message) from None

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError("call_sync() would block this event loop. Use: await client.call(…)")
    return asyncio.run(call())


class Client(Controls):
    """Get one from `connect`."""

    def __init__(self, services: Services) -> None:
        super().__init__(services.store, services.tenant)
        self._services = services

    async def start(
        self,
        agent: "str | Agent",
        input: str | Sequence[Mapping[str, Any]],
        *,
        id: str | None = None,
        session: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        values: Mapping[str, Any] | None = None,
        files: Sequence[File | str | PathLike[str]] = (),
    ) -> Run:
        """Start a run.

        Args:
            input: Text, or OpenAI-style messages.
            id: The same one again attaches to its run. With other input, it is refused.
            session: Carries the conversation from run to run, one open run at a time.
            user: Whom the run acts for. Guards rely on it, so take it from your own login.
            tenant: The company that the run, its session and its approvers belong to.
            values: JSON values for the instruction's `{names}` and for `ctx.values`.
            files: Images and PDFs to attach, as paths or as `File`s.
        """
        name, output = (agent, None) if isinstance(agent, str) else (agent.name, agent.output)
        given = {"agent": name, "input": input, "session": session, "user": user, "values": values}
        return await self._start(id, self._parse(given, tenant, attachments(files)), output)

    async def call(
        self,
        agent: "str | Agent",
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> Run:
        """Start a run that makes one call through the gate, with no model. The rest is as `start`.

        Its output is the tool's result. A call that isn't `ok` fails the run, with the call's
        status as the code.
        """
        name = agent if isinstance(agent, str) else agent.name
        call = {"tool": tool, "arguments": {} if arguments is None else arguments}
        given = {"agent": name, "call": call, "user": user, "values": values}
        return await self._start(id, self._parse(given, tenant))

    async def undo(
        self, key_or_run: str, *, by: str, comment: str | None = None, id: str | None = None
    ) -> Run:
        """Start a run that reverses one `ok` call, or those of a finished run, newest first.

        Its output has the key of each call that it reversed, with what the reversal returned.

        Args:
            by: Who asks for it. They cannot approve it, and `cancel` withdraws it.
            comment: Why, for those who are asked to approve it.
            id: The new run's. The same one again attaches.
        """
        old = await self._store.read(undos.run_of, key_or_run)
        if old is None or not self._services.sees(old.tenant):
            raise undos.unknown(key_or_run)
        if old.status == "running":  # It may be terminated.
            await alive(self._services, [old.id])
        given = {"agent": old.agent, "user": old.user, "values": old.given_values}
        given |= {"undo": {"of": key_or_run, "by": by, "comment": comment or None}}
        return await (await self._beside(old.id))._start(id, self._parse(given, old.tenant or None))

    async def continue_run(self, id: str) -> Run:
        """Start a run that picks up where a failed or cancelled one ended. No tool runs again."""
        ended = await self.run(id).status()
        code = ended.error.code if ended.error else None
        if code is None or code in runs.FINAL_ERRORS:
            raise SignoffError(
                "cannot_continue",
                f"Run {id} is {code or ended.status}. Only one that broke off can be continued.",
            )
        old, started = await self._store.read(
            lambda db: (runs.get(db, id), runs.first_event(db, id))
        )
        if old.kind != "agent":
            raise SignoffError(
                "cannot_continue",
                f"Run {id} had no model to go on with. See what it did (signoff audit {id}), "
                f"and if need be start a new one with: signoff {old.kind}",
            )
        new = RunInput(
            old.agent, started.input, old.session, old.user, old.given_values, started.tenant
        )
        new = replace(new, files=await self._store.read(stored_files.attached_to, started))
        there = (await self._beside(id))._services
        return self.run((await launch(there, None, new, continues=old)).id)

    def run(self, id: str) -> Run:
        return Run(self._services, id)

    async def runs(
        self,
        *,
        user: str | None = None,
        session: str | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        since: When | None = None,
        until: When | None = None,
        values: Mapping[str, Any] | None = None,
        before: str | None = None,
        limit: int = _PAGE,
    ) -> list[RunSummary]:
        """Runs, newest first. For the next page, pass the last one's id as `before`.

        Args:
            since: With `until`, when they started: a `datetime`, a `date`, or text such as
                "2026-10-31", "2026-Q4" or "7d". Both ends are included.
            values: Only runs that were given all of these.
        """
        shared = {"tenant": tenant, "user": user, "since": since, "until": until, "values": values}
        equal = {"agent": agent, "session": session, "status": status}
        return await find_runs(self._services, before, limit, **shared, **equal)

    async def decisions(
        self,
        *,
        by: str | None = None,
        tool: str | None = None,
        decision: str | None = None,
        run: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        since: When | None = None,
        until: When | None = None,
        values: Mapping[str, Any] | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[DecisionRecord]:
        """Each signature, denial, answer and expiry, newest first. The rest is as for `runs`."""
        shared = {"tenant": tenant, "user": user, "since": since, "until": until, "values": values}
        equal = {"by": by, "tool": tool, "decision": decision, "run": run}
        pages = search.pages(self._services, search.DECISIONS, before, limit, **shared, **equal)
        return [record async for page in pages for record in page]

    async def calls(
        self,
        *,
        agent: str | None = None,
        tool: str | None = None,
        status: str | None = None,
        unsigned: bool = False,
        run: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        since: When | None = None,
        until: When | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> list[CallRecord]:
        """Every write, newest first. For the next page, pass the last one's `key` as `before`.

        Args:
            agent: Its own calls and those of its sub-agents. It may be a sub-agent itself.
            unsigned: Only those that ran with nobody's approval.
        """
        shared = {"tenant": tenant, "user": user, "since": since, "until": until, "run": run}
        own = {"agent": agent, "tool": tool, "status": status, "unsigned": unsigned}
        pages = search.pages(self._services, search.CALLS, before, limit, **shared, **own)
        return [record async for page in pages for record in page]

    async def messages(self, session: str, *, tenant: str | None = None) -> list[Message]:
        """A session's transcript, as OpenAI-style messages."""
        check_names(session=session)
        conversation = runs.session_conversation(self._services.tenant_for(tenant) or "", session)
        stored = await self._store.read(transcripts.of_conversation, conversation)
        return [transcripts.public(message) for message in stored]

    async def pending(
        self,
        *,
        by: str | Person | None = None,
        user: str | None = None,
        tenant: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[RequestOpened]:
        """Open requests, oldest first. For the next page, pass the last one's id as `after`.

        Args:
            by: Only those that this person may decide. A bare name is taken for an approver's.
        """
        pages = open_requests(self._services, by, user, tenant, after, limit)
        return [request async for page in pages for request in page]

    async def approve(
        self,
        request: str,
        *,
        by: str,
        comment: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        until: When | timedelta | None = None,
        any: str | Collection[str] = (),
        up_to: Mapping[str, Decimal | float | str] | None = None,
        times: int | None = None,
    ) -> Receipt:
        """Approve a call, with `arguments` in place of its own if given.

        Like `deny` and `answer`, this returns "accepted", or "queued" if no worker has confirmed
        it yet, and raises `RequestRefused` if it changed nothing.

        Args:
            until: Also sign later calls like it until then: a date, or a span such as "2h".
            any: The arguments in which those may differ.
            up_to: Those that may be from 0 to this.
            times: How many later calls to sign at most.
        """
        terms = {"until": until, "any": any or None, "up_to": up_to, "times": times}
        said = {"comment": comment, "arguments": arguments}
        return await self._decide(request, "approve", by, **said, **terms)

    async def deny(self, request: str, *, by: str, comment: str | None = None) -> Receipt:
        return await self._decide(request, "deny", by, comment=comment)

    async def answer(
        self, request: str, text: str, *, by: str, files: Sequence[File | str | PathLike[str]] = ()
    ) -> Receipt:
        """Answer a question, or supply the result of a call whose outcome is in doubt.

        Args:
            files: Attached to a question's answer. With no `text`, their names stand for it.
        """
        return await self._decide(request, "answer", by, text=text, files=files)

    async def complete(
        self, key: str, result: Any = None, *, by: str, error: str | None = None
    ) -> Completion:
        """Give a call that returned `Pending` its result, or an `error` that counts as `ToolError`.

        Returns "accepted", or "late" if the call had already ended. It is safe to send again, and
        after an outage you must: a result that was stored may not have woken its run.
        """
        return await signals.complete(self._services, key, result, error, by)

    async def release(self, key: str, *, by: str, comment: str | None = None) -> None:
        """Free the `once=` name of a call that ended `unknown`, and that you found did not act."""
        inputs.check_name("name", by)
        run, comment = await signals.run_of_call(self._services, key), comment and clean(comment)
        await self._store.write(run.id, call_ends.release, key, by.strip(), comment)

    async def decide(self, each: Iterable[Mapping[str, Any]], *, by: str) -> list[Decided]:
        """Send several decisions, and return what became of each, in order. No refusal is raised.

        Args:
            each: Such as `{"request": …, "decision": "approve"}`. The decision is `approve`,
                `deny` or `answer`, and that method's other arguments go beside it. With
                `messages_seen`, an approval is refused if the user has written more messages
                than that since the request opened.
        """
        return await signals.decide_all(self._services, by, each)

    async def resume(
        self,
        *,
        by: str,
        tenant: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        comment: str | None = None,
    ) -> list[Pause]:
        """Lift the pauses with exactly this scope, or with no scope all, and return them.

        It is safe to call again, and after an outage that wakes the runs at once.
        """
        lifted = await self._lift(by, tenant, agent, tool, comment=comment)
        await signals.wake_paused(self._services)
        return lifted

    async def set_person(
        self,
        name: str,
        *,
        tenant: str | None = None,
        groups: Collection[str] = (),
        approver: bool = False,
        email: str | None = None,
        slack: str | None = None,
    ) -> None:
        """Store a person whole: what you leave out is cleared. It counts for open requests too."""
        tenant = self._services.tenant_for(tenant) or None
        person = Person(
            name, tenant=tenant, groups=groups, approver=approver, email=email, slack=slack
        )
        await self._store.transact(people.put, person)

    async def remove_person(self, name: str, *, tenant: str | None = None) -> bool:
        """Take a person out of every group. Returns whether there was such a person."""
        check_names(name=name)
        tenant = self._services.tenant_for(tenant) or ""
        return await self._store.transact(people.remove, tenant, name.strip())

    async def people(self, *, tenant: str | None = None) -> list[Person]:
        return await self._store.read(people.listed, self._services.tenant_for(tenant))

    async def erase(self, user: str, *, tenant: str | None = None) -> list[str]:
        """Remove a user's content from the store and from Temporal. Returns their runs' ids."""
        inputs.check_name("user", user)
        return await erase_user(self._services, self._services.tenant_for(tenant) or "", user)

    async def erase_run(self, id: str, *, tenant: str | None = None) -> None:
        """The same for one run, which need have no user."""
        inputs.check_name("run id", id)
        await erase_run(replace(self._services, tenant=self._services.tenant_for(tenant)), id)

    async def prune(self, older_than: float, *, tenant: str | None = None) -> int:
        """Remove the content of runs that ended at least this many days ago. Returns how many.

        Their ids, statuses, usage, decisions and `once=` names stay.
        """
        return await prune(self._store, self._services.tenant_for(tenant), older_than)

    async def _decide(self, request: str, verb: str, by: str, **fields: Any) -> Receipt:
        decision = {"request": request, "decision": verb, **fields}
        return (await signals.decide(self._services, by, decision)).receipt()

    def _parse(
        self, given: dict[str, Any], tenant: str | None, files: Sequence[File] = ()
    ) -> RunInput:
        new = inputs.parse(given | {"tenant": self._services.tenant_for(tenant) or None}, files)
        return replace(new, trusted_values=not self._services.for_customers)

    async def _start(
        self, id: str | None, new: RunInput, output: type[BaseModel] | None = None
    ) -> Run:
        return Run(self._services, (await launch(self._services, id, new)).id, output)

    async def _beside(self, run: str) -> "Client":
        """This client on that run's task queue, which is where its agent is hosted."""
        if workflow := await self._services.describe(run):
            queue = workflow.task_queue
        else:  # Temporal has forgotten it. A wrap's namesake on another queue is another server.
            queue = (await self._store.read(runs.get, run)).mcp_queue or self._services.task_queue
        return Client(replace(self._services, task_queue=queue))
