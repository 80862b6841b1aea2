"""One attempt's view of a call in the store, and the writes that move the call on."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from signoff import settings
from signoff.core.clearance import Ask, CallFacts, Verdict
from signoff.core.policy import Policy
from signoff.core.results import Result
from signoff.core.rules import Ruling
from signoff.core.state import Duplicate, Outcome, Returned
from signoff.define.callables import aside_if_large
from signoff.errors import SignoffError
from signoff.events import Need, RequestOpened
from signoff.gate.body import is_under_way
from signoff.payloads import Announcement, AwaitingResult, CallEnd, Delegated, Paused
from signoff.step.activity import TryAgain, log
from signoff.step.masking import mask
from signoff.step.still_wanted import require_still_wanted
from signoff.step.timing import attempt, handed_out_at, now
from signoff.store import RunTx, Store
from signoff.store.calls import call_ends, calls, claims, locks, requests, starts
from signoff.store.calls.calls import StoredCall
from signoff.store.calls.requests import NewRequest
from signoff.store.database import through_outages
from signoff.store.db.tables import CallRow, StandingRow
from signoff.store.db.transaction import Superseded, run_in
from signoff.store.rules import standing, versions
from signoff.store.runs import runs, turns
from signoff.temporal.services import Services
from signoff.text import is_large

P = ParamSpec("P")
T = TypeVar("T")

_awaiting_late_results: set[asyncio.Task[None]] = set()


class SignedAhead(Exception):
    """The call has its approval, and goes through the gate again as an approved one."""


class CallRecord:
    """Each write fails if another attempt has changed the call, except that of a real result."""

    def __init__(self, services: Services, stored: StoredCall) -> None:
        if not stored.call.status and handed_out_at() < (stored.call.handed_out_at or 0):
            raise Superseded
        self._services, self.store = services, services.store
        self.stored = stored
        self._lock = ""  # The tool whose lock it has taken.
        self._start = 0
        self._began: float | None = None
        self.run, self.call = stored.run, stored.call

    @property
    def answers(self) -> list[tuple[str, str]]:
        asked = [(each.opened.question, each.closed) for each in self.stored.of_kind("question")]
        return [(question or "", closed.text or "") for question, closed in asked if closed]

    async def stored_end(self) -> CallEnd:
        """The stored result. If it came late, its call still has a request to close."""
        last = self.stored.requests[-1] if self.stored.requests else None
        if last and last.is_open:
            comment = call_ends.RESULT_ARRIVED
            last = await self._write(requests.close, last.id, "cancelled", comment=comment)
        if last and last.announced:
            await self._services.announce(Announcement(last.id, "request_closed"))
        return call_ends.end_of(self.call)

    async def claim(self, name: str) -> Duplicate | None:
        if self.call.once == name:
            return None
        taken = await self._write(calls.claim, self.call, name)
        if isinstance(taken, Duplicate) and await holder_has_gone(self._services, taken):
            taken = await self._write(calls.claim, self.call, name)
        if isinstance(taken, Duplicate):
            return taken
        self.call = taken
        return None

    @asynccontextmanager
    async def alone(self, tool: str, worker: str) -> AsyncIterator[None]:
        """Have the tool's lock, or else have Temporal bring the call back."""
        if holder := await self._write(locks.take, tool, self.call.key, worker):
            if attempt() % 10 == 0:
                log.info("%s waits for %s, since it has fresh=True", self.call.key, holder)
                await is_alive(self._services, run_in(holder))
            pause = min(0.05 * attempt(), 10) * random.uniform(0.5, 1.5)
            raise TryAgain(f"Another call of {tool} goes first.", pause)
        self._lock = tool
        try:
            yield
        finally:
            await self._write(locks.step_out, tool, self.call.key, worker)

    async def step_aside(self) -> None:
        if self._lock:
            await self._write(locks.leave, self._lock, self.call.key)

    async def start(
        self, facts: CallFacts, arguments: dict[str, Any], worker: str, task: str | None = None
    ) -> Verdict | None:
        """Returns what stands in its way, if anything does."""
        facts = await read_ahead(self.store, self.call, facts, arguments)
        if facts.tool and facts.tool.writes:
            await require_still_wanted(self._services, self.call.key)
        # Not through outages: if the commit was unsure, the body must not run.
        started = await self.store.write(
            self.run.id, starts.start, self.call, facts, arguments, handed_out_at(), worker, task
        )
        if not isinstance(started, CallRow):
            return started
        self.call, self._start, self._began = started, started.version, time.monotonic()
        return None

    async def obstacle(self, facts: CallFacts, arguments: dict[str, Any]) -> Verdict | None:
        facts = await read_ahead(self.store, self.call, facts, arguments)
        return await self._write(starts.obstacle, self.call, facts, arguments)

    async def inherited(self) -> list[Ruling]:
        """What rules asked of the call that this one reverses."""
        original = await self.store.read(calls.brief, self.call.undoes or "")
        decided = (Ruling(**each) for each in (original and original.rulings) or ())
        return [each for each in decided if each.then == "ask"]

    async def standing(self, ask: Ask) -> list[StandingRow]:
        asked = self.run, self.call, ask.rulings, ask.version
        return await self.store.read(standing.for_call, *asked)

    async def sub_agent_turn(self) -> Delegated:
        call, read = self.call, self.store.read
        return Delegated(await read(turns.latest, call.run, [*call.path, call.tool], call.key))

    async def finish(self, result: Result) -> CallEnd:
        return await self._write(call_ends.finish, self.call, result)

    async def returned(self, result: Result) -> CallEnd:
        end, request_open = await self._write(
            call_ends.record_return, self.call.key, self._start, result
        )
        if request_open:
            await self._services.recheck(self.run.id)
        return end

    async def follow_body(self, late: asyncio.Task[Outcome] | None) -> None:
        """After a start that gave no result. A body that goes on may yet give one."""
        if late is None and not is_under_way(self.call.key):
            return await self._body_ended()
        task = asyncio.create_task(self._record_late(late))
        _awaiting_late_results.add(task)
        task.add_done_callback(_awaiting_late_results.discard)

    async def change(
        self, change: Callable[Concatenate[RunTx, CallRow, P], CallRow], *a: P.args, **k: P.kwargs
    ) -> None:
        self.call = await self._write(change, self.call, *a, **k)

    async def park(self, seconds: float) -> CallEnd | AwaitingResult:
        until = now().timestamp() + seconds
        await self.change(calls.park, until)
        return call_ends.end_of(self.call) if self.call.status else AwaitingResult(until)

    async def ask_user(self, question: str) -> Paused:
        user = Policy.needing([Need(requester=True)], self.run.user)
        return await self.ask(
            NewRequest("question", self.call.arguments or {}, question, question, user)
        )

    async def ask(self, new: NewRequest) -> Paused:
        """Raises `SignedAhead` if standing approvals leave nobody to ask."""
        announced = settings.announcing()

        def open(tx: RunTx) -> RequestOpened:
            call = calls.take_back_start(tx, self.call) if new.kind == "question" else self.call
            opened = requests.open(tx, call, new, announced)
            # Once decided, it may be long in coming back: its worker may be down, or its run busy.
            if self._lock and call.outstanding != "body":
                locks.leave(tx, self._lock, call.key)
            return opened

        if not (opened := await self._write(open)).missing:
            raise SignedAhead
        log.info("waiting for a person: %s %s", opened.kind, opened.request)
        if opened.warning:
            log.warning("%s: %s See: signoff people", opened.request, opened.warning)
        return await self.paused(opened, announced)

    async def paused(self, opened: RequestOpened, announced: bool) -> Paused:
        if announced:
            await self._services.announce(Announcement(opened.request, "request_opened"))
        shown = await asyncio.to_thread(mask().opened, opened) if mask() else opened
        return await aside_if_large([shown.arguments, shown.summary], requests.paused, shown)

    async def _record_late(self, late: asyncio.Task[Outcome] | None) -> None:
        [outcome] = await asyncio.gather(late, return_exceptions=True) if late else [None]
        if isinstance(outcome, Returned):
            log.info("%s returned after its timeout", self.call.key)
            await self.returned(outcome.result)
            return
        # A hook may not have waited for the tool's thread.
        while self.call.once and is_under_way(self.call.key):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await self._body_ended()

    async def _body_ended(self) -> None:
        if self.call.once:
            await self._write(claims.end_body, self.call.key, self._start)

    async def _write(
        self, change: Callable[Concatenate[RunTx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        seconds = time.monotonic() - self._began if self._began else 0
        self._began = None

        def counted(tx: RunTx) -> T:
            tx.run.seconds_worked += seconds
            return change(tx, *args, **kwargs)

        # Only this process knows how the body went, so it holds on until the store is back.
        return await through_outages(
            lambda: self.store.write(self.run.id, counted),
            f"the outcome of call {self.call.key}",
        )


async def read_ahead(
    store: Store, call: CallRow, facts: CallFacts, arguments: dict[str, Any]
) -> CallFacts:
    """Or the rules would read large arguments under the locks of a start."""
    if not (facts.tool and is_large(arguments)):
        return facts
    run = await store.read(runs.get, call.run)
    rules = (await store.read(versions.in_force, run.tenant)).rules
    subject = starts.subject_of(run, call, facts.tool, arguments)
    return replace(facts, read=await aside_if_large(arguments, rules.read, subject))


async def holder_has_gone(services: Services, duplicate: Duplicate) -> bool:
    has_ended = duplicate.state in ("done", "unknown")
    return not has_ended and not await is_alive(services, duplicate.holder_run)


async def is_alive(services: Services, run: str) -> bool:
    """A terminated run keeps its names and locks until somebody finds it so, as this does."""
    try:
        return await services.check_alive(run)
    except SignoffError as error:
        if error.code != "other_temporal":
            raise
        return True
