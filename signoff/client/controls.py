"""What a company sets: rules, limits, standing approvals and pauses. `Client` has all of this.

It needs only the store, so a pause works while Temporal is down.
"""

import asyncio
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from signoff.client import dates
from signoff.client.dates import When
from signoff.client.proof import Progress, Proof
from signoff.core.rules import Rule, Rules, file
from signoff.core.standing import Terms
from signoff.core.trial import Difference, Trial
from signoff.define.inputs import check_name, check_names, is_name
from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.store import Db
from signoff.store.db.tables import LimitTotalRow, PauseRow, RulesRow, StandingRow
from signoff.store.people import people
from signoff.store.people.access import may
from signoff.store.record import past_calls, rule_changes
from signoff.store.record.past_calls import PAGE
from signoff.store.rules import pauses, shares, standing, versions
from signoff.store.runs import runs
from signoff.temporal.services import tenant_for
from signoff.text import clean, cut, preview

RulesFile = str | PathLike[str]
"""The TOML itself, or a `Path` to it."""

_SECONDS_TO_END = 2
_CLOCKS_DIFFER = 5


@dataclass(frozen=True)
class RulesVersion:
    """One file as it was set. `warnings` come only from `set_rules`."""

    version: int
    tenant: str | None
    at: datetime
    by: str
    text: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tried:
    """What a file would have done to so many stored `calls`."""

    calls: int
    differences: list[Difference]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class LimitUse:
    """One total of a limit, in its present window. `per` is whose: a value, a list or None."""

    limit: str
    per: Any
    used: Decimal
    max: Decimal
    window: str
    then: str
    tenant: str | None = None


@dataclass(frozen=True)
class StandingApproval:
    """It signs for `by` the calls that are like the one of `request`, within its `terms`."""

    id: str
    by: str
    tenant: str | None
    user: str | None
    agent: str
    tool: str
    arguments: dict[str, Any]
    until: datetime
    any: list[str]
    up_to: dict[str, Decimal]
    times: int | None
    used: int
    request: str
    comment: str | None
    at: datetime


@dataclass(frozen=True)
class Pause:
    """In its scope, None is all, and the tenant "" is those who have none.

    Attributes:
        under_way: From `pause`, the keys of the writes that had started and have not ended.
    """

    tenant: str | None
    agent: str | None
    tool: str | None
    by: str
    comment: str | None
    at: datetime
    under_way: tuple[str, ...] = ()


class Controls(Proof):
    async def set_rules(
        self,
        rules: RulesFile,
        *,
        by: str,
        tenant: str | None = None,
        progress: Progress | None = None,
    ) -> RulesVersion:
        """Put a file in force in place of the last. With any mistake, it raises `invalid_rules`.

        The same text again makes no new version.
        """
        check_name("name", by)
        store, tenant, text = self._store, self._one(tenant), text_of(rules)
        parsed, tools, warnings = await store.read(_checked, tenant, text)
        while True:
            change = await store.read(rule_changes.Change, tenant, parsed, tools)
            if change.is_needed:
                await self._count_earlier_calls(change, progress)
            if row := await store.transact(change.commit, text, by.strip()):
                return _version(row, warnings)

    async def rules(
        self, version: int | None = None, *, tenant: str | None = None
    ) -> RulesVersion | None:
        """The file in force, or None if there has never been one. Or else that `version` of it."""
        tenant = self._one(tenant)

        def read(db: Db) -> RulesVersion | None:
            last = versions.last(db, tenant)
            if version is not None and not 1 <= version <= last:
                known = f"The last is {last}." if last else "No rules have been set."
                raise SignoffError(
                    "unknown_version", f"The rules have no version {version}. {known}"
                )
            row = versions.find(db, tenant, version or last)
            return _version(row) if row else None

        return await self._store.read(read)

    async def rules_history(self, *, tenant: str | None = None) -> list[RulesVersion]:
        """Oldest first."""
        return [*map(_version, await self._store.read(versions.history, self._one(tenant)))]

    async def try_rules(
        self,
        rules: RulesFile,
        *,
        tenant: str | None = None,
        since: When | None = None,
        progress: Progress | None = None,
    ) -> Tried:
        """Run a file over the stored calls, in order. It changes nothing."""
        store, tenant, [first, _] = self._store, self._one(tenant), dates.period(since, None)
        parsed, tools, warnings = await store.read(_checked, tenant, text_of(rules))
        trial, where = await store.read(_trial, tenant, parsed, first.timestamp() if first else 0)
        total = await store.read(past_calls.count, where) if progress else 0

        def run(db: Db, after: past_calls.Cursor) -> past_calls.Cursor | None:
            page = past_calls.page(db, where, tools, after)
            calls = [past_calls.traced(db, call, parsed) for call in page.calls]
            db.connection.rollback()  # PostgreSQL ends a transaction that idles.
            for call in calls:
                trial.add(call)
            trial.run_until(page.until - _CLOCKS_DIFFER)
            return page.after

        after: past_calls.Cursor | None = past_calls.FIRST
        while after:
            after = await store.read(run, after)
            if progress:
                progress(trial.done if after else total, total)
        found = await store.read(_with_decisions, trial.differences)
        return Tried(trial.tried, found, warnings)

    async def limits(self, *, tenant: str | None = None, most: int | None = None) -> list[LimitUse]:
        """Each limit's totals, fullest first, and at `most` so many of each."""
        return await self._store.read(limits_for, None, tenant_for(self._tenant, tenant), most)

    async def standing(self, *, tenant: str | None = None) -> list[StandingApproval]:
        """The standing approvals that can still sign, oldest first."""
        found = await self._store.read(standing.live, tenant_for(self._tenant, tenant))
        return [*map(standing_of, found)]

    async def revoke(self, id: str, *, by: str) -> StandingApproval:
        """End a standing approval. Calls that it has signed and that have not started ask again."""
        check_name("name", by)
        row = await self._find_standing(id)
        await self._store.write(row.run, standing.revoke, id, by.strip())
        return standing_of(row)

    async def pause(
        self,
        *,
        by: str,
        tenant: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        comment: str | None = None,
    ) -> Pause:
        """Once this returns, no write in its scope starts. With no scope, that is every write.

        It waits a moment for those that had started, and names any that have not ended.
        """
        store, new = self._store, self._scope(by, tenant, agent, tool, comment)
        await store.read(_check_scope, new)
        row, patience = await store.transact(pauses.add, new), time.monotonic() + _SECONDS_TO_END
        while (going := await store.read(pauses.under_way, row)) and time.monotonic() < patience:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return pause_of(row, tuple(going))

    async def pauses(self, *, tenant: str | None = None) -> list[Pause]:
        """Those in force. A client of one tenant is not told the comment on a pause of all."""
        found = await self._store.read(pauses.live, tenant_for(self._tenant, tenant))
        for row in found if self._tenant is not None else ():
            row.comment = None if row.tenant is None else row.comment
        return [*map(pause_of, found)]

    async def _lift(
        self,
        by: str,
        tenant: str | None,
        agent: str | None,
        tool: str | None,
        only_own: bool = False,
        comment: str | None = None,
    ) -> list[Pause]:
        """The store's half of `Client.resume`."""
        scope = self._scope(by, tenant, agent, tool, comment)
        return [*map(pause_of, await self._store.transact(pauses.lift, scope, only_own=only_own))]

    async def _count_earlier_calls(
        self, change: rule_changes.Change, progress: Progress | None
    ) -> None:
        store = self._store
        done, total = 0, await store.read(past_calls.count, change.calls) if progress else 0
        after: past_calls.Cursor | None = past_calls.FIRST
        while after:
            taken, after = await store.read(change.read, after)
            if taken:
                await store.transact(change.count, taken)
            if progress:
                progress(done := min(done + PAGE, total), total)
        gone = await store.read(change.inherited)
        for start in range(0, len(gone), PAGE):
            await store.transact(change.count, gone[start : start + PAGE])

    async def _find_standing(self, id: str) -> StandingRow:
        row = await self._store.read(standing.find, id) if is_name(id) else None
        if row is None or self._tenant not in (None, row.tenant):
            message = f"There is no standing approval {preview(id)!r}. List them: signoff standing"
            raise SignoffError("unknown_standing", message)
        return row

    def _scope(
        self, by: str, tenant: str | None, agent: str | None, tool: str | None, comment: str | None
    ) -> PauseRow:
        check_name("name", by)
        check_names(agent=agent, tool=tool)
        tenant = tenant_for(self._tenant, tenant)
        comment = comment and cut(clean(comment), 4000)
        return PauseRow(tenant=tenant, agent=agent, tool=tool, by=by.strip(), comment=comment)

    def _one(self, tenant: str | None) -> str:
        return tenant_for(self._tenant, tenant) or ""


def doubts_about_rules(db: Db) -> list[str]:
    """What is wrong with the rules in force, as after a deploy has renamed a tool."""
    found: list[str] = []
    for tenant in versions.tenants(db):
        whose = f"Tenant {tenant!r}: " if tenant else ""
        try:
            rules = versions.in_force(db, tenant).rules
            found += (whose + each for each in file.check(rules, past_calls.hosted(db)))
        except SignoffError as error:
            found.append(whose + error.message)
    return found


def text_of(rules: RulesFile) -> str:
    if isinstance(rules, str):
        if "\n" not in rules and rules.endswith(".toml") and not rules.startswith("#"):
            message = f"Give the file's text, or Path({preview(rules)!r})."
            raise SignoffError("invalid_rules", message)
        return clean(rules).removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        with Path(rules).open(encoding="utf-8-sig") as opened:
            return opened.read(file.MOST_CHARACTERS + 1)
    except OSError as error:
        raise SignoffError("invalid_rules", f"Cannot read {rules}: {error.strerror}.") from None
    except UnicodeError:
        raise SignoffError("invalid_rules", f"{rules} is not UTF-8. Save it as that.") from None


def _checked(db: Db, tenant: str, text: str) -> tuple[Rules, list[file.Hosted], tuple[str, ...]]:
    rules, tools = file.parse(text), past_calls.hosted(db)
    staffed = {group for person in people.listed(db, tenant) for group in person.groups or ()}
    db.connection.rollback()
    empty = [
        f"{file.title(rule)} asks the group {group!r}, which has nobody. See: signoff person --help"
        for rule in rules.all
        for group in sorted({*rule.groups} - staffed)
    ]
    return rules, tools, (*file.check(rules, tools), *empty)


def _trial(db: Db, tenant: str, rules: Rules, since: float) -> tuple[Trial, Any]:
    """With the runs to read, which go back as far as any window at `since` did."""
    key = versions.in_force(db, tenant).key
    starts = {
        rule.counter: rule_changes.since_of(rule, since) for rule in rules.all if rule.counter
    }
    trial = Trial(rules, key, since)
    for counter, start in starts.items():
        for share, _, at in shares.of_calls_that_are_gone(db, key(counter), start):
            trial.add_share(share, at)
    return trial, past_calls.open_since(tenant, min([since, *starts.values()]))


def _with_decisions(db: Db, found: list[Difference]) -> list[Difference]:
    asked, decisions = [each.key for each in found if each.was == "ask"], dict[str, str]()
    for start in range(0, len(asked), PAGE):
        decisions |= past_calls.objections(db, asked[start : start + PAGE])
    return [replace(each, decision=decisions.get(each.key)) for each in found]


def limits_for(db: Db, reader: Person | None, only: str | None, most: int | None) -> list[LimitUse]:
    """A `per` is a call's content, so a `reader` gets it only from a run that they may read."""

    def per_of(total: LimitTotalRow) -> Any:
        label, run = shares.label(db, total)
        is_hidden = label and reader and not may(db, reader, "read", runs.get(db, run))
        return None if is_hidden else label

    found, now = [], versions.now(db)
    for tenant in versions.tenants(db) if only is None else [only]:
        today = versions.in_force(db, tenant)
        for limit in today.rules.limits:
            counter, per_run = today.key(limit.counter), limit.window == "run"
            totals = shares.totals(db, counter, limit.since(now), of_open_runs=per_run)
            current = [(per_of(total), used) for used, total in totals[:most]]
            about = limit.max, limit.window, limit.then, tenant or None
            found += [
                LimitUse(limit.name, per, used, *about)
                for per, used in current or [(None, Decimal())]
            ]
    return found


def _check_scope(db: Db, scope: PauseRow) -> None:
    """A misspelt pause would stop nothing. Before any worker has started, there is no telling."""
    tools = past_calls.hosted(db) if scope.agent or scope.tool else []
    agents = {agent for each in tools for agent in each.path}
    problem = file.check_names("an agent", [scope.agent or "*"], agents)
    writes = Rule(name="", then="block", agents=[scope.agent or "*"])
    theirs = {each.tool for each in tools if writes.covers(each.tool, each.writes, each.path)}
    problem = problem or (scope.tool and file.check_names("a writing tool", [scope.tool], theirs))
    if tools and problem:
        raise SignoffError("invalid_input", f"Nothing was paused: {problem}")


def _version(row: RulesRow, warnings: tuple[str, ...] = ()) -> RulesVersion:
    return RulesVersion(row.version, row.tenant or None, _time(row.at), row.by, row.text, warnings)


def standing_of(row: StandingRow) -> StandingApproval:
    same = {name: getattr(row, name) for name in ("id", "by", "user", "tool", "arguments", "used")}
    same |= {"request": row.request, "comment": row.comment, "at": _time(row.at)}
    same |= {"tenant": row.tenant or None, "agent": "/".join(row.path)}
    return StandingApproval(**same, **dict(Terms(**row.terms)))


def pause_of(row: PauseRow, under_way: tuple[str, ...] = ()) -> Pause:
    return Pause(row.tenant, row.agent, row.tool, row.by, row.comment, _time(row.at), under_way)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
