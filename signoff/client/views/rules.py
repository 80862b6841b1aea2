"""The page's screen of a tenant's rules, limits, standing approvals and pauses."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from difflib import unified_diff
from itertools import islice
from typing import Any

from signoff.client import access
from signoff.client.caller import Caller
from signoff.client.controls import LimitUse
from signoff.client.views import conditions, large, shapes
from signoff.core.rules import Limit, Rule
from signoff.define.person import Person
from signoff.store import Db
from signoff.store.people.access import may_control
from signoff.store.rules import versions

_BARS = 5


async def screen(caller: Caller, most_versions: int, most_standing: int) -> shapes.Rules:
    found = await caller.read(access.standing_approvals, 0, most_standing + 1)
    listed = [*map(large.standing_for_a_list, found[:most_standing])]
    shown = shapes.Rules(standing=listed, more_standing=len(found) > most_standing)
    if may_control(caller.person, "read"):
        await caller.read(_add_rules, shown, await caller.limits(_BARS + 1), most_versions)
    return shown


async def changed(caller: Caller, version: int) -> shapes.Changed:
    new = await caller.rules(version)
    old = await caller.rules(version - 1) if version > 1 else None
    before, after = (each.text if each else "" for each in (old, new))
    # Lines end only where TOML's do. Enough of them around a change to show its rule's name.
    lines = unified_diff(before.split("\n"), after.split("\n"), n=8, lineterm="")
    return shapes.Changed(text=after, lines=await asyncio.to_thread(list, islice(lines, 2, None)))


def _add_rules(
    db: Db, person: Person, shown: shapes.Rules, totals: Sequence[LimitUse], most: int
) -> None:
    tenant = person.tenant or ""
    today = versions.in_force(db, tenant)
    shown.may_pause = may_control(person, "pause")
    shown.pauses = access.pauses_in_force(db, person)
    shown.zone = str(today.rules.zone)
    shown.rules = [shapes.Rule(**_parts(r)) for r in today.rules.all if not isinstance(r, Limit)]
    shown.limits = [_limit(each, totals) for each in today.rules.limits]
    for number in range(today.version or 0, 0, -1)[:most]:
        if row := versions.find(db, tenant, number):
            at = datetime.fromtimestamp(row.at, UTC)
            shown.versions.append(shapes.Version(version=number, at=at, by=row.by))


def _parts(rule: Rule) -> dict[str, Any]:
    same = {name: getattr(rule, name) for name in ("name", "then", "tools", "agents", "groups")}
    return same | {
        "when": rule.when.text if rule.when else None,
        "condition": conditions.simple(rule.when.tree) if rule.when else None,
        "first_time": [each.text for each in rule.first_time],
        "unless_from": rule.unless_from,
    }


def _limit(limit: Limit, totals: Sequence[LimitUse]) -> shapes.Limit:
    own = [each for each in totals if each.limit == limit.name]
    return shapes.Limit(
        **_parts(limit),
        sum=limit.sum.text if limit.sum else None,
        per=[each.text for each in limit.per],
        window=limit.window,
        max=limit.max,
        totals=own[:_BARS],
        more=len(own) > _BARS,
    )
