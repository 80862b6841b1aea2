"""Commands for the rules file and its limits. They need the store, and not Temporal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from signoff.cli.flags import By, Json, Since, Tenant, decider
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import (
    Row,
    count,
    emit,
    listing,
    literal,
    moment,
    note,
    progress_bar,
    say,
    table,
    verbatim,
    warn,
)

if TYPE_CHECKING:
    from signoff.client.controls import LimitUse, Tried
    from signoff.core.trial import Difference

with lazy_imports():
    from signoff.client import operator
    from signoff.core.rules.file import changes

File = Annotated[str, Argument(metavar="FILE", help="The rules and limits, in TOML.")]
Whose = Annotated[
    str | None,
    Option("--tenant", metavar="NAME", help="Whose rules. Default: those of runs with no tenant."),
]

_MOST_OBJECTED = 20
_FATES = {
    ("ask", "allow"): ("Requests saved", "green"),
    ("allow", "ask"): ("Newly asked", "yellow"),
    ("allow", "block"): ("Newly blocked", "red"),
    ("ask", "block"): ("Blocked, and not asked", "red"),
    ("block", "ask"): ("Asked, and not blocked", "yellow"),
    ("block", "allow"): ("No longer blocked", "yellow"),
}


async def set_(file: File, tenant: Whose = None, by: By = None) -> None:
    """Put a file in force, in place of the last. With any mistake, nothing changes."""
    async with operator.controls() as controls:
        last = await controls.rules(tenant=tenant)
        with progress_bar("Counting earlier calls") as progress:
            new = await controls.set_rules(
                Path(file), by=decider(by), tenant=tenant, progress=progress
            )
        if last and last.version == new.version:
            say(f"Version {new.version} of {_rules_of(tenant)} is this file already.")
        else:
            # Not `last`, since someone else may have set one meanwhile.
            old = await controls.rules(new.version - 1, tenant=tenant) if new.version > 1 else None
            say(("✓ ", "green"), f"Version {new.version} of {_rules_of(tenant)} is in force.")
            for line in _changes(old.text if old else "", new.text):
                say(f"  {line}")
        warn(*new.warnings, *await operator.doubts_about_scope(controls, tenant))


async def show(
    version: Annotated[
        int | None, Option(metavar="N", help="Default: the one that is in force.")
    ] = None,
    tenant: Whose = None,
) -> None:
    """Print the file as it was set."""
    async with operator.controls() as controls:
        found = await controls.rules(version, tenant=tenant)
    if found is None:
        return note(_never_set(tenant))
    about = f"Version {found.version} of {_rules_of(tenant)}"
    note((f"{about}, set by {found.by} at {moment(found.at)}.", "dim"))
    verbatim(found.text)


async def history(tenant: Whose = None, json: Json = False) -> None:
    """List the versions, oldest first."""
    async with operator.controls() as controls:
        found = await controls.rules_history(tenant=tenant)
    fields = ("version", "tenant", "at", "by", "text")
    objects = [{field: getattr(each, field) for field in fields} for each in found]
    rows = (
        {"VERSION": str(new.version), "SET": moment(new.at), "BY": new.by}
        | {"CHANGES": " ".join(_changes(old, new.text))}
        for old, new in zip(["", *(each.text for each in found)], found, strict=False)
    )
    listing(objects, json, rows, _never_set(tenant), cut_last=True)


async def try_(file: File, tenant: Whose = None, since: Since = None, json: Json = False) -> None:
    """Show what a file would have done to the stored calls. It changes nothing."""
    async with operator.controls() as controls:
        with progress_bar("Trying calls") as progress:
            tried = await controls.try_rules(
                Path(file), tenant=tenant, since=since, progress=progress
            )
    warn(*tried.warnings)
    if not tried.calls:
        (note if json else say)(f"{_has(tenant)} no calls to try. Check --tenant and --since.")
    elif json:
        for each in tried.differences:
            emit(each)
    else:
        _sum_up(tried)


async def limits(tenant: Tenant = None, json: Json = False) -> None:
    """Show how much of each limit is used."""
    async with operator.controls() as controls:
        found = await controls.limits(tenant=tenant)
    empty = "No limits. Add a [[limit]] to a file, and then: signoff rules set FILE"
    listing(found, json, map(_limit, found), empty)


def _sum_up(tried: Tried) -> None:
    found = tried.differences
    if objected := [each for each in found if each.decision and each.would == "allow"]:
        calls = count(len(objected), "call")
        say((f"{calls} that a person denied or edited would now run:", "bold red"))
        table(
            [
                {"CALL": d.key, "TOOL": d.tool, "WAS": d.decision, "ALLOWED BY": _names(d.reasons)}
                for d in objected[:_MOST_OBJECTED]
            ]
        )
        if more := len(objected[_MOST_OBJECTED:]):
            say(f"And {more:,} more. With --json, each has its `decision`.")
        say()
    elif found:
        say(("No call that a person denied or edited would now run.", "green"))
    say(f"Of {count(tried.calls, 'call')}, {f'{len(found):,}' if found else 'none'} would differ.")
    for fates, (words, style) in _FATES.items():
        if some := [each for each in found if (each.was, each.would) == fates]:
            say((f"{words}: {len(some):,}", style))
            for (tool, why), number in Counter(map(_cause, some)).most_common():
                say(f"  {number:>7,}  {tool}, {why}")


def _cause(difference: Difference) -> tuple[str, str]:
    names = _names(difference.reasons)
    return difference.tool, f"by {names}" if names else "which no rule decides now"


def _limit(use: LimitUse) -> Row:
    per = use.per if isinstance(use.per, str | None) else literal(use.per)
    return {
        "LIMIT": use.limit,
        "TENANT": use.tenant,
        "PER": per and per.replace("\n", "\\n"),
        "USED": (f"{use.used:,f}", "red" if use.used >= use.max else ""),
        "MAX": f"{use.max:,f}",
        "WINDOW": use.window,
        "THEN": use.then,
    }


def _changes(old: str, new: str) -> list[str]:
    said = [f"{verb}: {', '.join(names)}." for verb, names in changes(old, new).items() if names]
    return said or ["No rule or limit differs."]


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _rules_of(tenant: str | None) -> str:
    return f"the rules of tenant {tenant}" if tenant else "the rules for runs with no tenant"


def _has(tenant: str | None) -> str:
    return f"Tenant {tenant} has" if tenant else "Runs with no tenant have"


def _never_set(tenant: str | None) -> str:
    flag = f" --tenant {shlex.quote(tenant)}" if tenant else ""
    return f"{_has(tenant)} no rules. Set some with: signoff rules set FILE{flag}"
