"""A client that is bound to one person, and does only what they may. The gateway has no other."""

from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from signoff.client import Client, access, search, signals
from signoff.client.controls import LimitUse, Pause, RulesVersion, Tried, limits_for
from signoff.client.run import Run
from signoff.client.signals import Decided, Decision
from signoff.client.status import RunSummary
from signoff.define.model import Message
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestOpened
from signoff.store import Db
from signoff.store.calls import undos
from signoff.store.calls.call_ends import Completion
from signoff.store.database import through_outages
from signoff.store.people.access import Action, reads_all
from signoff.store.people.agents import ListedAgent
from signoff.store.runs.runs import SessionBusy, TooManyRuns
from signoff.temporal.services import Services

__all__ = ["Caller", "Completion", "ListedAgent", "SessionBusy", "TooManyRuns", "through_outages"]

P = ParamSpec("P")
T = TypeVar("T")


class Caller:
    """Its methods are as `Client`'s, with the person as `user` or `by`."""

    def __init__(self, services: Services, person: Person) -> None:
        self.services, self.person = services, person
        self.in_tenant = replace(services, tenant=person.tenant or "", for_customers=True)
        self._client = Client(self.in_tenant)
        self._only_theirs = None if reads_all(person) else person.name

    async def read(
        self, query: Callable[Concatenate[Db, Person, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query of `access`, `conversations` or `views`. Each checks access itself."""
        return await self.services.store.read(query, self.person, *args, **kwargs)

    async def run(self, id: str, action: Action = "read") -> Run:
        await self.read(access.run, id, action)
        return self._client.run(id)

    async def start(self, agent: str, input: Any, session: str | None, **options: Any) -> Run:
        try:
            user = self.person.name
            return await self._client.start(agent, input, session=session, user=user, **options)
        except SignoffError as error:
            if error.code == "session_forbidden":
                raise access.missing("session", str(session)) from None
            raise

    async def call(self, agent: str, tool: str, arguments: Any, **options: Any) -> Run:
        return await self._client.call(agent, tool, arguments, user=self.person.name, **options)

    async def continue_run(self, id: str) -> Run:
        await self.read(access.run, id, "steer")
        return await self._client.continue_run(id)

    async def undo(self, run: str, key: str | None, comment: str | None) -> Run:
        await self.read(access.run, run, "undo")
        target = run if key is None else key
        found = await self.services.store.read(undos.run_of, target)
        if found is None or found.id != run:
            raise SignoffError("invalid_input", f"Run {run} has no call with that key.")
        return await self._client.undo(target, by=self.person.name, comment=comment)

    async def complete(self, key: str, result: Any, error: str | None) -> Completion:
        await self.read(access.check_call, "complete", key)
        return await self._client.complete(key, result, error=error, by=self.person.name)

    async def release(self, key: str, comment: str | None) -> None:
        await self.read(access.check_call, "release", key)
        await self._client.release(key, by=self.person.name, comment=comment)

    async def decide(self, decision: Decision) -> Decided:
        return await signals.decide(self.services, self.person, decision)

    async def decide_all(self, each: Iterable[Decision]) -> list[Decided]:
        return await signals.decide_all(self.services, self.person, each)

    async def runs(self, before: str | None, user: str | None, **filters: Any) -> list[RunSummary]:
        if before is not None:
            await self.read(access.run, before)
        if self._only_theirs and user not in (None, self._only_theirs):
            return []
        return await self._client.runs(before=before, user=self._only_theirs or user, **filters)

    async def pages(
        self, listing: search.Listing[Any], **filters: Any
    ) -> AsyncGenerator[list[Any], None]:
        """Calls are listed as runs are. Those of one `run` are for whoever may read it."""
        if listing is search.DECISIONS:
            filters["involving"] = self._only_theirs
        elif filters["run"] is not None:
            await self.read(access.run, filters["run"])
        elif self._only_theirs:
            if filters["user"] not in (None, self._only_theirs):
                yield []
                return
            filters["user"] = self._only_theirs
        async for page in search.pages(self.in_tenant, listing, **filters):
            yield page

    async def pending(
        self, after: str | None, limit: int
    ) -> AsyncGenerator[list[RequestOpened], None]:
        if after is not None:
            await self.read(access.request, after)
        by = self.person if self._only_theirs else None
        async for page in search.open_requests(self.in_tenant, by, None, None, after, limit):
            yield page

    async def messages(self, session: str) -> list[Message]:
        await self.read(access.session, session)
        return await self._client.messages(session)

    async def rules(self, version: int | None) -> RulesVersion | None:
        access.check_control(self.person, "read")
        return await self._client.rules(version)

    async def rules_history(self) -> list[RulesVersion]:
        access.check_control(self.person, "read")
        return await self._client.rules_history()

    async def limits(self, most: int) -> list[LimitUse]:
        access.check_control(self.person, "read")
        return await self.read(limits_for, self.person.tenant or "", most)

    async def set_rules(self, text: str) -> RulesVersion:
        access.check_control(self.person, "set")
        return await self._client.set_rules(text, by=self.person.name)

    async def try_rules(self, text: str, since: datetime | None) -> Tried:
        access.check_control(self.person, "try")
        return await self._client.try_rules(text, since=since)

    async def revoke(self, id: str) -> access.Standing:
        found = await self.read(access.revocable, id)
        await self._client.revoke(id, by=self.person.name)
        return found

    async def pause(self, agent: str | None, tool: str | None, comment: str | None) -> Pause:
        access.check_control(self.person, "pause")
        try:
            scope = {"agent": agent, "tool": tool}
            return await self._client.pause(by=self.person.name, comment=comment, **scope)
        except SignoffError as error:
            if error.code != "invalid_input":
                raise
            # Its hints would name agents that this gateway does not serve.
            message = "Nothing was paused. Check the names of the agent and of the writing tool."
            raise SignoffError(error.code, message) from None

    async def resume(self, agent: str | None, tool: str | None) -> list[Pause]:
        """It is refused if it lifts nothing, and a pause with that scope is someone else's."""
        access.check_control(person := self.person, "pause")
        lifted = await self._client._lift(person.name, None, agent, tool, only_own=not person.admin)
        await signals.wake_paused(self.in_tenant)
        for left in () if lifted else await self._client.pauses():
            if (left.agent, left.tool) == (agent, tool):
                who = "the operator" if left.tenant is None else f"{left.by} or an admin"
                raise SignoffError("not_allowed", f"That pause is for {who} to lift.")
        return lifted
