"""One attempt's view of a call in the store, and the writes that move the call on."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from signoff import settings
from signoff.core.policy import Policy
from signoff.core.results import Result
from signoff.core.state import Declaration, Duplicate, Finding, Outcome, Returned
from signoff.errors import SignoffError
from signoff.events import Need, RequestClosed, RequestOpened
from signoff.gate.body import is_under_way
from signoff.gate.moves import Outstanding
from signoff.payloads import Announcement, AwaitingResult, CallEnd, Delegated, Paused, Turn
from signoff.step.activity import TryAgain, log
from signoff.step.still_wanted import require_still_wanted
from signoff.step.timing import attempt, handed_out_at, now
from signoff.store import RunTx
from signoff.store.calls import call_ends, calls, claims, earlier, locks, requests
from signoff.store.calls.calls import StoredCall
from signoff.store.calls.requests import NewRequest
from signoff.store.database import through_outages
from signoff.store.db.tables import CallRow
from signoff.store.db.transaction import Superseded
from signoff.store.messages.queued import WriteHeld
from signoff.store.runs import turns
from signoff.temporal.services import Services

P = ParamSpec("P")
T = TypeVar("T")

_awaiting_late_results: set[asyncio.Task[None]] = set()


class CallRecord:
    """Each write fails if another attempt has changed the call, except that of a real result."""

    def __init__(self, services: Services, stored: StoredCall) -> None:
        if not stored.call.status and handed_out_at() < (stored.call.handed_out_at or 0):
            raise Superseded
        self._services = services
        self._stored = stored
        self._lock = ""  # The tool whose lock it has taken.
        self._start = 0
        self._began: float | None = None
        self.run, self.call = stored.run, stored.call
        self._approval: tuple[RequestOpened, RequestClosed] | None = None
        for request in stored.of_kind("approval"):
            self._approval = (request.opened, request.closed) if request.closed else None

    @property
    def approved_by(self) -> str | None:
        return self._approval[1].by if self._approval else None

    @property
    def approved_arguments(self) -> dict[str, Any] | None:
        if self._approval is None:
            return None
        opened, closed = self._approval
        return opened.arguments if closed.arguments is None else closed.arguments

    @property
    def read_by_signers(self) -> list[RequestOpened]:
        """The approved request and, before it, the one that its editor signed by editing."""
        if self._approval is None:
            return []
        approved, before = self._approval[0], self._stored.of_kind("approval")[-2:-1]
        return [
            *(each.opened for each in before if each.closed and each.closed.replaced_by),
            approved,
        ]

    @property
    def signers(self) -> tuple[str, ...]:
        return tuple(calls.signers_of(self._stored.requests))

    @property
    def rivals_shown(self) -> list[str]:
        return calls.rivals_shown(self._stored.requests)

    @property
    def policy(self) -> Policy:
        """Who could decide its approval. With none, anyone."""
        return Policy.of(self._approval[0]) if self._approval else Policy()

    @property
    def answers(self) -> list[tuple[str, str]]:
        asked = [(each.opened.question, each.closed) for each in self._stored.of_kind("question")]
        return [(question or "", closed.text or "") for question, closed in asked if closed]

    async def stored_end(self) -> CallEnd:
        """The stored result. If it came late, its call still has a request to close."""
        last = self._stored.requests[-1] if self._stored.requests else None
        if last and last.is_open:
            comment = call_ends.RESULT_ARRIVED
            last = await self._write(requests.close, last.id, "cancelled", comment=comment)
        if last and last.announced:
            await self._services.announce(Announcement(last.id, "request_closed"))
        return call_ends.end_of(self.call)

    async def wait(self, opened: RequestOpened) -> Paused:
        return await self._paused(opened, self._stored.requests[-1].announced)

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

    async def earlier(self) -> earlier.Earlier:
        return await self._services.store.read(earlier.read, self.run, self.call)

    @asynccontextmanager
    async def alone(self, tool: str, worker: str) -> AsyncIterator[None]:
        """Have the tool's lock, or else have Temporal bring the call back."""
        if holder := await self._write(locks.take, tool, self.call.key, worker):
            if attempt() % 10 == 0:
                log.info("%s waits for %s, since it has fresh=True", self.call.key, holder)
                await is_alive(self._services, holder.rpartition(":")[0])
            pause = min(0.05 * attempt(), 10) * random.uniform(0.5, 1.5)
            raise TryAgain(f"Another call of {tool} goes first.", pause)
        self._lock = tool
        try:
            yield
        except WriteHeld:
            await self._write(locks.leave, tool, self.call.key)
            raise
        finally:
            await self._write(locks.step_out, tool, self.call.key, worker)

    async def start(
        self, tool: Declaration, arguments: dict[str, Any], cleared: bool, worker: str
    ) -> None:
        if tool.effect != "read":
            await require_still_wanted(self._services, self.call.key)
        # Not through outages: if the commit was unsure, the body must not run.
        self.call = await self._services.store.write(
            self.run.id,
            calls.start,
            self.call,
            tool.effect,
            arguments,
            handed_out_at(),
            final=tool.final,
            cleared=cleared,
            worker=worker,
        )
        self._start, self._began = self.call.version, time.monotonic()

    async def start_sub_agent(self, arguments: dict[str, Any], task: str) -> Delegated:
        self.call = await self._write(calls.start_sub_agent, self.call, arguments, task)
        return Delegated(Turn([*self.call.path, self.call.tool], parent=self.call.key))

    async def resume_sub_agent(self) -> Delegated:
        call, read = self.call, self._services.store.read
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

    async def note_doubt(self, reason: str, outstanding: Outstanding | None) -> None:
        self.call = await self._write(calls.note_doubt, self.call, reason, outstanding)

    async def note_finding(self, finding: Finding) -> None:
        self.call = await self._write(calls.note_finding, self.call, finding)

    async def park(self, seconds: float) -> CallEnd | AwaitingResult:
        until = now().timestamp() + seconds
        self.call = await self._write(calls.park, self.call, until)
        return call_ends.end_of(self.call) if self.call.status else AwaitingResult(until)

    async def ask_user(self, question: str, earlier_doubt: str | None) -> Paused:
        user = Policy.needing([Need(requester=True)], self.run.user)
        arguments, announced = self.call.arguments or {}, _announcing()
        new = NewRequest("question", arguments, question, question, user)

        def ask(tx: RunTx) -> RequestOpened:
            call = calls.take_back_start(tx, self.call, earlier_doubt)
            return self._open(tx, call, new, announced)

        return await self._opened(await self._write(ask), announced)

    async def pause(self, new: NewRequest) -> Paused:
        announced = _announcing()
        opened = await self._write(self._open, self.call, new, announced)
        return await self._opened(opened, announced)

    def _open(self, tx: RunTx, call: CallRow, new: NewRequest, announced: bool) -> RequestOpened:
        opened = requests.open(tx, call, new, announced)
        # Once decided, it may be long in coming back: its worker may be down, or its run crowded.
        if self._lock and call.outstanding != "body":
            locks.leave(tx, self._lock, call.key)
        return opened

    async def _opened(self, opened: RequestOpened, announced: bool) -> Paused:
        log.info("waiting for a person: %s %s", opened.kind, opened.request)
        if opened.warning:
            log.warning("%s: %s See: signoff people", opened.request, opened.warning)
        return await self._paused(opened, announced)

    async def _paused(self, opened: RequestOpened, announced: bool) -> Paused:
        if announced:
            await self._services.announce(Announcement(opened.request, "request_opened"))
        return requests.paused(opened)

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
            lambda: self._services.store.write(self.run.id, counted),
            f"the outcome of call {self.call.key}",
        )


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


def _announcing() -> bool:
    return settings.announcing()
