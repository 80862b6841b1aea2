"""Putting a new rules file in force, with the calls that its new limits must count.

That may be a million calls. So those that have ended are counted by pages while all goes on, and
only the rest under the lock that holds up every start.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sql

from signoff.core.rules import Limit, Rule, Rules
from signoff.core.rules.file import Hosted
from signoff.core.trial import PastCall
from signoff.store.db import filters
from signoff.store.db.tables import CallRow, RulesRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.record import past_calls
from signoff.store.record.past_calls import PAGE, Cursor
from signoff.store.rules import shares, versions
from signoff.store.rules.shares import Taken

_OUT_OF_ORDER = 1000  # PostgreSQL hands out serials before their rows are committed.
_CLOCKS_DIFFER = 2 * 86_400  # A run's end is by its worker's clock, and a start by the store's.


class Change:
    """Make one, `read` and `count` each page of calls, and `commit`."""

    def __init__(self, db: Db, tenant: str, rules: Rules, tools: Sequence[Hosted]) -> None:
        self._tenant, self._tools = tenant, tools
        self._old, self._at = versions.in_force(db, tenant), versions.now(db)
        counted = {rule.counter for rule in self._old.rules.all}
        new = {rule.counter: rule for rule in rules.all if rule.counter not in (None, *counted)}
        self._new = Rules(list(new.values()), rules.zone)
        self._since = {rule.name: since_of(rule, self._at) for rule in self._new.all}
        self.is_needed = bool(new)
        last = db.execute(sql.select(sql.func.max(RunRow.serial))).scalar() or 0
        self._recent = last - _OUT_OF_ORDER
        older = filters.unindexed((RunRow.tenant == tenant) & (RunRow.serial <= self._recent))
        open = sql.select(RunRow.id).where(RunRow.status == "running", older)
        self._open = set(db.execute(open).scalars())
        self._counted = set[str]()  # Of the calls that `commit` looks at.
        # Only a run that is open can still be held to a limit for one run.
        earliest = (self._at if _is_per_run(r) else self._since[r.name] for r in self._new.all)
        self._runs = past_calls.open_since(tenant, min(earliest, default=self._at) - _CLOCKS_DIFFER)
        self._started = CallRow.started_at >= min(self._since.values(), default=0)
        self.calls = [*self._runs, self._started]

    def read(self, db: Db, after: Cursor) -> tuple[list[Taken], Cursor | None]:
        page = past_calls.page(db, self.calls, self._tools, after)
        ended = [call for call in page.calls if call.status]
        is_recent = not page.after or page.after[0] > self._recent
        self._counted.update(c.key for c in ended if is_recent or c.proposed.run in self._open)
        return self._shares(ended), page.after

    def count(self, db: Db, taken: Sequence[Taken]) -> None:
        shares.lock(db, self._tenant)
        keys = {key for _, key, _ in taken}
        kept = set(db.execute(sql.select(CallRow.key).where(CallRow.key.in_(keys))).scalars())
        undone = past_calls.reversed_among(db, keys, "ok", "unknown")
        by_counter = defaultdict[str, list[Taken]](list)
        for share, key, at in taken:
            if share.amount is not None or key not in undone:
                share = share if key in kept else replace(share, label=None)
                by_counter[share.counter].append((share, key, at))
        for counter, some in by_counter.items():
            shares.take_missing(db, counter, some)

    def inherited(self, db: Db) -> list[Taken]:
        """What a changed limit had counted of calls that are gone. Nothing else tells of them."""
        key, found = self._old.key, list[Taken]()
        for new in self._new.limits:
            for old in (each for each in self._old.rules.limits if _succeeds(new, each)):
                gone = shares.of_calls_that_are_gone(db, key(old.counter), self._since[new.name])
                found += [(replace(s, counter=key(new.counter)), call, at) for s, call, at in gone]
        return list(
            {(share.counter, call): (share, call, at) for share, call, at in found}.values()
        )

    def commit(self, db: Db, text: str, by: str) -> RulesRow | None:
        """None if another file has been set meanwhile. Then make a new `Change`."""
        db.lock(versions.STARTS)
        version = self._old.version
        if versions.in_force(db, self._tenant).version != version:
            return None
        if version and (same := versions.find(db, self._tenant, version)) and same.text == text:
            return same
        # Before reading, or a call could give back what it gets next.
        shares.lock(db, self._tenant)
        for keys in _pages(self._uncounted(db) if self.is_needed else []):
            page = past_calls.page(db, [CallRow.key.in_(keys)], self._tools, past_calls.FIRST)
            self.count(db, self._shares(page.calls))
        return versions.add(db, self._tenant, (version or 0) + 1, text, by)

    def _uncounted(self, db: Db) -> list[str]:
        """The keys of the calls that have started, and that `read` did not find ended."""
        started = sql.select(CallRow.key).where(self._started)
        recent = sql.select(RunRow.id).where(RunRow.serial > self._recent, *self._runs)
        runs = [*self._open, *db.execute(recent).scalars()]
        found = (db.execute(started.where(CallRow.run.in_(some))) for some in _pages(runs))
        return [key for rows in found for key in rows.scalars() if key not in self._counted]

    def _shares(self, calls: Sequence[PastCall]) -> list[Taken]:
        return [
            (share, call.key, call.ran.at)
            for call in calls
            if call.ran and not call.declined
            for share in self._new.shares(call.ran, self._old.key)
            if call.ran.at >= self._since[share.rule]
            and (share.amount is not None or call.status in (None, "ok"))
        ]


def since_of(rule: Rule, at: float) -> float:
    return rule.since(at) if isinstance(rule, Limit) else 0


def _pages(names: list[str]) -> list[list[str]]:
    return [names[start : start + PAGE] for start in range(0, len(names), PAGE)]


def _is_per_run(rule: Rule) -> bool:
    return isinstance(rule, Limit) and rule.window == "run"


def _succeeds(new: Limit, old: Limit) -> bool:
    """Whether it is the same limit with another name, window or reach, and adds up the same."""

    def measure(limit: Limit) -> list[object]:
        written = [(key, each.text) for key, each in limit.expressions if key != "when"]
        return [written, _is_per_run(limit)]

    same_reach = (new.tools, new.agents) == (old.tools, old.agents)
    return measure(new) == measure(old) and (new.name == old.name or same_reach)
