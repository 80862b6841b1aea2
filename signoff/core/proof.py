"""Checking a chain against the rows that it is of, and all chains against a checkpoint."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from signoff.core.chain import Link, Part, Sealed, link_hash
from signoff.errors import SignoffError

UNREADABLE = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
"""What a row can raise once anyone may have written anything in it."""

_NAMES = {"run": "its row", "audit": "an entry of its audit", "decisions": "a decision"}
_NAMES |= {"calls": "a call", "rules": "a version"}
_EMPTIED = {"erased": ("run", "audit", "decisions", "calls"), "pruned": ("calls",)}


class Checkpoint(BaseModel):
    """The chains as they were once the link with the serial `through` had been written."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    signoff_checkpoint: Literal[1]
    at: AwareDatetime
    store: str
    tenant: str | None
    through: int = Field(ge=0)
    chains: int
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


@dataclass(frozen=True)
class Fault:
    """With no `run`, it is in a tenant's rules, or about a checkpoint."""

    message: str
    run: str | None = None


class _Due(NamedTuple):
    """How a chain says that a row must be. `late` is after the run's end."""

    emptied: bool = False
    late: bool = False
    removal: str | None = None


class Chain:
    """Give it its links in order, then its rows in any, and then read `fault`."""

    def __init__(self, serial: int, id: str, tenant: str) -> None:
        self.serial, self.id, self.tenant = serial, id, tenant
        # By the id that its rows are found by. A link that was changed might name any run.
        self.run = str(id).partition("\n")[0] or None
        self.hashes: list[tuple[int, str]] = []
        self.ties: list[tuple[int, str, dict[str, str | None]]] = []
        self.status, self.removed = "running", set[str]()
        self.entries = 0
        self._due: dict[tuple[Part, str], _Due] = {}
        self._fault: str | None = None

    def link(self, serial: int, text: str) -> None:
        try:
            link: Link = json.loads(text)
            if self.hashes:
                follows = link["previous"] == self.hashes[-1][1]
            else:
                whose = serial, link["run"], link["tenant"]
                follows = whose == (self.serial, self.run, self.tenant)
            follows = self._apply(link) and follows
            self.hashes.append((serial, link_hash(text)))
            if "after" in link:
                self.ties.append((serial, self.hashes[-1][1], dict(link["after"])))
        except UNREADABLE:
            follows = False
        if not follows:
            self._break()

    def _apply(self, link: Link) -> bool:
        due, removal, late = self._due, link.get("removed"), self.status != "running"
        is_allowed = not (late and "ended" in link)
        if removal == "unstarted":
            is_allowed = not late and all(part in ("run", "audit") for part, _ in due)
            due.clear()
        elif removal:
            is_allowed &= late or not self.hashes  # A migration seals what had been removed.
            for key in list(due):
                if key[0] in _EMPTIED[removal]:
                    due[key] = due[key]._replace(emptied=True)
                elif key[0] == "audit":
                    del due[key]
        self.removed.update(filter(None, [removal]))
        self.status, how = link.get("ended", self.status), _Due(False, late, removal)
        for part, hashes in link.get("adds", {}).items():
            is_allowed &= part == "audit" or (part in _NAMES and not late)
            for each in hashes:
                due[part, each] = how
        return is_allowed

    def ends_as(self, head: str | None, status: str, erased: bool, pruned: bool) -> None:
        """What the run's row says."""
        if not self.hashes or head != self.hashes[-1][1]:
            self._break()
        removed = "erased" in self.removed, bool(self.removed)
        if (status, erased, erased or pruned) != (self.status, *removed):
            self._fail("its row has been changed")

    def row(self, entry: Sealed) -> None:
        self.entries += 1
        due = self._due.pop((entry.part, entry.hash()), None)
        is_whole = entry.salt is not None
        if due is None or ((is_whole or entry.digest) and is_whole == due.emptied):
            self._fail(f"{_NAMES[entry.part]} has been changed or added")
        elif due.late and not _may_come_late(entry.content or entry.facts, due.removal):
            self._fail("an event has been added after its end")

    def _break(self) -> None:
        self._fail("its chain has been changed or cut")
        self.ties = [(serial, own, {}) for serial, own, _ in self.ties]  # Or it would blame others.

    def _fail(self, how: str) -> None:
        self._fault = self._fault or how

    @property
    def fault(self) -> Fault | None:
        missing = (f"{_NAMES.get(part, 'an entry')} has been removed" for part, _ in self._due)
        how = self._fault or next(missing, None)
        return fault(self.run, self.tenant, how) if how else None


def _may_come_late(content: str | bytes, removal: str | None) -> bool:
    """Only notes do, and the event that says that the content has gone."""
    try:
        entry = json.loads(content)
        if "seq" not in entry:
            return True
        said = entry["type"], entry["error"]["code"]
        return removal is not None and said == ("run_finished", removal)
    except UNREADABLE:
        return False


def fault(run: str | None, tenant: str, how: str) -> Fault:
    if run:
        return Fault(f"Run {run}: {how}.", str(run))  # It was read from the store, as any type.
    rules = f"The rules of tenant {tenant}" if tenant else "The rules"
    return Fault(f"{rules}: {how.replace('its ', 'their ')}.")


class Ties:
    """Each link that another names must be there. Those that have been found are forgotten."""

    def __init__(self, tips: Iterable[Any], through: int) -> None:
        self._through, self._unnamed = through, set[str]()
        # Apart, since a link may have named a tip just after the tips were read.
        self._tips = {tip.hash: (through, tip.whose, tip.tenant) for tip in tips}
        self._awaited: dict[str, tuple[int, str | None, str]] = {}

    def add(self, chain: Chain) -> None:
        for serial, own, after in chain.ties:
            self._tips.pop(own, None)
            if self._awaited.pop(own, None) is None:
                self._unnamed.add(own)
            # A newer link may name one that was written after its chain had been read.
            for named, whose in after.items() if serial <= self._through else ():
                if named in self._unnamed:
                    self._unnamed.remove(named)
                else:
                    self._awaited[named] = serial, whose, chain.tenant

    def faults(self) -> Iterator[tuple[int, Fault]]:
        for serial, whose, tenant in (self._tips | self._awaited).values():
            yield serial, fault(whose, tenant, "its record has been removed, cut or rewritten")


class Tally:
    """A checkpoint in the making. Give it the chains in the order of their first links."""

    def __init__(self, tenant: str | None, through: int) -> None:
        self._tenant, self._through, self._sum = tenant, through, hashlib.sha256()
        self.chains = 0

    def add(self, chain: Chain) -> None:
        if chain.serial <= self._through and self._tenant in (None, chain.tenant):
            for serial, own in reversed(chain.hashes):
                if serial <= self._through:
                    self._sum.update(own.encode())
                    self.chains += 1
                    return

    @property
    def sha256(self) -> str:
        return self._sum.hexdigest()

    def fault(self, kept: Checkpoint, store: str) -> Fault | None:
        if (self.sha256, self.chains) == (kept.sha256, kept.chains):
            return None
        how = "runs have been rewritten or cut short, or an older backup has been restored"
        if kept.store != store:
            how = f"it is of the store {kept.store}, and this is {store}"
        elif self.chains < kept.chains:
            lost = f"{kept.chains - self.chains:,} of its {kept.chains:,} chains"
            how = f"the store has lost {lost}, as after restoring an older backup"
        return Fault(f"The checkpoint of {kept.at:%Y-%m-%d %H:%M:%S %Z} does not hold: {how}.")


def checkpoints_in(text: str) -> list[Checkpoint]:
    found = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                found.append(TypeAdapter(Checkpoint).validate_json(line.strip()))
            except ValidationError:
                message = f"Line {number} is no checkpoint. Keep each whole on a line of its own,"
                raise SignoffError(
                    "invalid_checkpoint", f"{message} as `signoff checkpoint` printed it."
                ) from None
    if not found:
        message = "There is no checkpoint in that file. Take one with: signoff checkpoint >> FILE"
        raise SignoffError("invalid_checkpoint", message)
    return found
