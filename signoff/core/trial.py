"""Running rules over past calls, in order: the same `clearance`, with totals kept in memory.

A call that did start is taken to start again unless it would be blocked, since whoever approved it
would again. One that did not is taken to start only if it would now be allowed.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import count

from signoff.core.clearance import Allow, Around, Ask, Block, CallFacts, clearance, fate
from signoff.core.rules import EXACT, Key, Rules, Scope, Share, Subject, Then


@dataclass(frozen=True)
class PastCall:
    """A stored call.

    Attributes:
        proposed: As it was first cleared, which gave it the fate `was`.
        ran: As it started, if it did.
        status: None while it has no result. With `declined`, it gave its shares back.
        undoes: For a reversal, the original's key.
    """

    key: str
    facts: CallFacts
    proposed: Subject
    was: Then
    ran: Subject | None = None
    status: str | None = None
    declined: bool = False
    ended_at: float = 0
    undoes: str | None = None


@dataclass(frozen=True)
class Difference:
    """A call whose fate would differ. `decision` is set if a person denied or edited it."""

    key: str
    tool: str
    was: Then
    would: Then
    reasons: list[str]
    decision: str | None = None


@dataclass(slots=True)
class _Total:
    used: Decimal = Decimal()
    taken: deque[tuple[float, Decimal]] = field(default_factory=deque)


class Trial:
    """`add` calls in about their order, and `run_until` a time before which there are no more."""

    def __init__(self, rules: Rules, key: Key, since: float = 0) -> None:
        """Calls before `since` count as they did, and are not tried."""
        self.tried = self.done = 0
        self.differences: list[Difference] = []
        self._rules, self._key, self._since = rules, key, since
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._totals = defaultdict[tuple[str, str], _Total](_Total)
        self._seen = Counter[tuple[str, str]]()
        self._values: dict[str, list[tuple[str, str]]] = {}

    def add(self, call: PastCall) -> None:
        self._at(call.proposed.at, self._clear, call)

    def add_share(self, share: Share, at: float) -> None:
        """One of a call whose content is gone."""
        self._at(at, self._take, [share], at)
        self._at(at, self._note_values, "", [share])

    def run_until(self, time: float) -> None:
        while self._due and self._due[0][0] < time:
            heapq.heappop(self._due)[2]()

    def _at(self, time: float, work: Callable[..., object], *arguments: object) -> None:
        due: Callable[[], object] = partial(work, *arguments)
        heapq.heappush(self._due, (time, next(self._order), due))

    def _clear(self, call: PastCall) -> None:
        subject, would = call.proposed, call.was
        scope = Scope(subject, self._rules.zone)
        shares = self._rules.shares(subject, self._key, scope)
        self.done += 1
        if subject.at >= self._since:
            self.tried += 1
            used = {each: self._used(each) for each in shares}
            rulings = self._rules.rulings(subject, used, scope)
            verdict = clearance(call.facts, Around(rulings=rulings))
            if (would := fate(verdict)) != call.was and isinstance(verdict, Allow | Ask | Block):
                names = list(dict.fromkeys(each.name for each in verdict.rulings))
                self.differences.append(Difference(call.key, subject.tool, call.was, would, names))
        if would == "allow" and not (call.ran and call.was == "allow"):
            self._start(call, subject, shares)
        elif call.ran and would != "block":
            if call.ran is not subject:
                shares = self._rules.shares(call.ran, self._key)
            self._at(call.ran.at, self._start, call, call.ran, shares)

    def _start(self, call: PastCall, subject: Subject, shares: Sequence[Share]) -> None:
        self._take(shares, subject.at)
        if call.declined:
            self._at(call.ended_at, self._give_back, shares, subject.at)
        elif call.undoes and call.ran and call.status:
            self._at(call.ended_at, self._forget_values, call.undoes)
        elif call.status == "ok" or not call.ran:
            self._at(call.ended_at if call.ran else subject.at, self._note_values, call.key, shares)

    def _used(self, share: Share) -> Decimal:
        if share.amount is None:
            return Decimal(self._seen[share.counter, share.bucket])
        total = self._total(share)
        while total.taken and total.taken[0][0] < share.since:
            total.used = EXACT.subtract(total.used, total.taken.popleft()[1])
        return total.used

    def _take(self, shares: Sequence[Share], at: float) -> None:
        for total, amount in self._amounts(shares):
            total.used = EXACT.add(total.used, amount)
            total.taken.append((at, amount))

    def _give_back(self, shares: Sequence[Share], taken_at: float) -> None:
        for total, amount in self._amounts(shares):
            # From the end: it is among the last, of what may be a million.
            for back, taken in enumerate(reversed(total.taken), 1):
                if taken == (taken_at, amount):
                    del total.taken[-back]
                    total.used = EXACT.subtract(total.used, amount)
                    break

    def _amounts(self, shares: Sequence[Share]) -> Iterable[tuple[_Total, Decimal]]:
        """Two limits that count the same have one total."""
        return {s.counter: (self._total(s), s.amount) for s in shares if s.amount}.values()

    def _note_values(self, key: str, shares: Sequence[Share]) -> None:
        if values := [(each.counter, each.bucket) for each in shares if each.amount is None]:
            self._seen.update(values)
            self._values[key] = values

    def _forget_values(self, key: str) -> None:
        self._seen.subtract(self._values.pop(key, []))

    def _total(self, share: Share) -> _Total:
        own, other = (share.counter, share.bucket), (share.counter, share.joined)
        if own not in self._totals and other in self._totals:
            return self._totals[other]
        self._totals.setdefault(other, total := self._totals[own])
        return total
