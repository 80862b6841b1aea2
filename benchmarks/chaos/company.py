"""The company, which sets a daily limit, changes it, pauses everything, and audits all along."""

import asyncio
import math
import time
from functools import partial

from benchmarks.chaos.people import patiently
from benchmarks.chaos.world import LIMIT, NEEDS_APPROVAL_OVER, actions_of
from signoff.store.record import past_calls
from tests.support import until
from tests.support.noon import zone_at_noon

PAUSE_SECONDS = 20  # Long enough for a killed worker's calls to be taken over.
AUDIT_SECONDS = 10

RULES = """
timezone = "{zone}"

[[limit]]
name = "{name}"
tool = ["refund", "wire", "transfer"]
when = "amount <= {small}"
sum = "amount"
window = "day"
max = {max}
then = "ask"
groups = ["finance"]
"""


class Company:
    """
    Attributes:
        maxes: The limit's, before and after the change. The small payments come to more.
        changed_at: When `set_rules` was called for the change.
        paused_at: When `pause` returned, naming the calls that were `under_way`.
        resumed_at: When `resume` was called.
    """

    def __init__(self, seed, count, client, bank):
        self._client, self._bank, self._zone = client, bank, zone_at_noon()
        actions = [action for number in range(count) for action in actions_of(seed, number)]
        self._payments = sum(action.is_met_by(action.signers) for action in actions)
        small = sum(action.amount for action in actions if action.is_small)
        self.maxes = small // 4, small * 3 // 4
        self.changed_at = self.paused_at = self.resumed_at = math.inf
        self.under_way = ()
        self.checkpoints, self.record_faults = [], set()

    async def audit(self):
        while True:
            await self.verify()
            await asyncio.sleep(AUDIT_SECONDS)

    async def verify(self):
        """Against a new checkpoint, and all that were taken before."""
        self.checkpoints.append(await patiently(self._client.checkpoint))
        found = await patiently(
            partial(self._client.verify, checkpoint="\n".join(self.checkpoints))
        )
        self.record_faults.update(fault.message for fault in found.faults)

    async def set_the_limit(self):
        await until(lambda: self._client._store.read(past_calls.hosted), 300)  # It needs the tools.
        await self._set(NEEDS_APPROVAL_OVER, self.maxes[0])

    async def change_the_limit(self):
        await self._once_paid(1 / 2)
        self.changed_at = time.time()
        # With another `when`, it has to count the day's calls anew, while more of them start.
        await self._set(NEEDS_APPROVAL_OVER + 1, self.maxes[1])

    async def pause(self, held, meanwhile):
        """It lasts until some call is `held`."""
        await self._once_paid(1 / 4)
        pause = await patiently(partial(self._client.pause, by="cleo"))
        self.paused_at, self.under_way = time.time(), pause.under_way
        meanwhile()
        await asyncio.sleep(PAUSE_SECONDS)
        await until(lambda: held, None)
        self.resumed_at = time.time()
        await patiently(partial(self._client.resume, by="cleo"))

    async def _set(self, small, max):
        rules = RULES.format(zone=self._zone, name=LIMIT, small=small, max=max)
        await patiently(partial(self._client.set_rules, rules, by="cleo"))

    async def _once_paid(self, part):
        await until(lambda: len(self._bank.ledger) >= self._payments * part, None)
