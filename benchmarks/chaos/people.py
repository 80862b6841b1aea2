"""Those who use signoff, and do everything twice: customers, approvers and the bank's callbacks."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

from benchmarks.chaos.world import ASKS_FOR_UNDOS, COPIES, LIMIT, STAFF, actions_of, is_undone
from signoff import RequestRefused, SignoffError

REQUESTS_AT_ONCE = 20
SILENT_SECONDS = 600  # A run that shows nothing for this long is lost.


class People:
    """
    Attributes:
        seen: Each run's events, as its live reader got them.
        asked_outcome: The keys of the calls whose outcome a person was asked for.
        left_unknown: The invoices for which that person could not tell either.
        held: The keys of the calls that the pause held.
        over_the_limit: How many requests named the limit, by the version of the rules.
    """

    def __init__(self, seed, client, bank):
        self._seed, self._client, self._bank = seed, client, bank
        self._at_once = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self.seen, self.asked_outcome, self.left_unknown = {}, set(), set()
        self.held, self.over_the_limit, self.counts = set(), Counter(), Counter()

    async def hire(self):
        for name, group in STAFF.items():
            await self._client.set_person(name, groups=[group])

    async def customer(self, number):
        """Submit one request under two ids. Then perhaps have both runs undone, twice each."""
        client, ids = self._client, {copy: f"chaos-{number}-{copy}" for copy in COPIES}
        starts = [
            partial(client.start, "payer", f"{number} {copy}", id=id) for copy, id in ids.items()
        ]
        undos = [
            partial(client.undo, id, by=ASKS_FOR_UNDOS, id=f"undo-{id}-{copy}")
            for id in ids.values()
            for copy in COPIES
        ]
        async with self._at_once:
            ended = await asyncio.gather(*(self._follow(number, start) for start in starts))
            if all(ended) and is_undone(self._seed, number):
                await asyncio.gather(*(self._follow(number, undo) for undo in undos))

    async def call_back(self, key):
        for _ in range(2):
            await patiently(partial(self._client.complete, key, "Done.", by="bank"))
            self.counts["callbacks"] += 1
            await asyncio.sleep(0.3)

    async def _follow(self, number, start):
        """Returns whether the run ended."""
        actions = {action.invoice: action for action in actions_of(self._seed, number)}
        run = await patiently(start)
        seen = self.seen[run.id] = []
        async with asyncio.TaskGroup() as deciding:
            with suppress(TimeoutError):
                async with asyncio.timeout(SILENT_SECONDS) as patience:
                    async for event in run.events():
                        patience.reschedule(asyncio.get_running_loop().time() + SILENT_SECONDS)
                        seen.append(event)
                        self._count(event)
                        if event.type == "request_opened":
                            decide = self._sign if event.kind == "approval" else self._look_up
                            deciding.create_task(decide(event, actions[event.arguments["invoice"]]))
                return True
        return False

    def _count(self, event):
        self.counts["events"] += 1
        if event.type == "tool_paused":
            self.held.add(event.key)
        elif event.type == "request_opened" and LIMIT in event.reasons and not event.undo_by:
            self.over_the_limit[event.rules_version] += 1

    async def _sign(self, opened, action):
        approve = partial(self._client.approve, opened.request)
        signers = action.signers
        if opened.undo_by:  # Whoever asked for it tries too, and the bank doesn't count them.
            await twice(partial(approve, by=opened.undo_by))
            signers = action.enough_signers
        for name in signers:
            status = await patiently(self._client.run(opened.run).status)
            if opened.request not in [each.request for each in status.requests]:
                return  # It has closed too early, and a later signature must not cover that up.
            self._bank.signers[opened.key].add(name)
            await twice(partial(approve, by=name))
            self.counts["signatures"] += 1
        if not action.is_met_by(signers):
            await asyncio.sleep(1)
            await twice(partial(self._client.deny, opened.request, by="fay"))

    async def _look_up(self, opened, action):
        self.asked_outcome.add(opened.key)
        if self._bank.has_done(opened.key):
            await twice(partial(self._client.answer, opened.request, "Done.", by="fay"))
        else:  # A frozen worker may yet send it, so it isn't run again.
            self.left_unknown.add(action.invoice)
            await twice(partial(self._client.deny, opened.request, by="fay"))


async def twice(operation):
    await asyncio.gather(patiently(operation), patiently(operation))


async def patiently(operation):
    """Try again through an outage, as a person would."""
    while True:
        try:
            return await operation()
        except RequestRefused:
            return None
        except SignoffError as error:
            if error.code not in ("store_unavailable", "temporal_unavailable"):
                raise
            await asyncio.sleep(0.5)
