"""Showing that the record has not been changed. `Client` has all of this.

It needs only the store, and writes nothing, so it works on a backup.
"""

import json
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from signoff.core.chain import Sealed
from signoff.core.proof import UNREADABLE, Chain, Checkpoint, Fault, Tally, Ties, checkpoints_in
from signoff.errors import SignoffError
from signoff.store import Store
from signoff.store.record import chains
from signoff.temporal.services import tenant_for

Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""

_LINKS_A_PAGE = 5000
_CHAINS_A_PAGE = 500
_LONGEST_FILE = 10_000_000


@dataclass(frozen=True)
class Verified:
    """`faults` has one for each run that has any, oldest first, and then the checkpoints'."""

    faults: list[Fault]
    runs: int
    entries: int
    erased: int
    pruned: int
    checkpoints: list[datetime]

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok


class Proof:
    def __init__(self, store: Store, tenant: str | None = None) -> None:
        self._store, self._tenant = store, tenant

    async def verify(
        self,
        *,
        tenant: str | None = None,
        checkpoint: str | PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> Verified:
        """Check the record against its chains, and those against each line of `checkpoint`.

        Args:
            checkpoint: What `checkpoint` returned, or a `Path` to a file of such lines.
        """
        read, tenant = self._store.read, tenant_for(self._tenant, tenant)
        kept = [] if checkpoint is None else self._checkpoints(checkpoint, tenant)
        tallies = [Tally(each.tenant, each.through) for each in kept]
        # The tips first, so that each of them is among the links that are read.
        tips, last = await read(chains.tips, tenant), await read(chains.last_serial)
        ties, counts, found = Ties(tips, last), Counter[str](), list[tuple[int, Fault]]()

        def is_asked_for(chain: Chain) -> bool:
            return tenant in (None, chain.tenant)

        reach = None if any(each.tenant is None for each in kept) else tenant
        async for page in self._pages(reach, last, is_asked_for, progress):
            for chain in page.chains:
                for tally in tallies:
                    tally.add(chain)
                if is_asked_for(chain):
                    ties.add(chain)
                    found += [(chain.serial, chain.fault)] if chain.fault else []
                    counts.update(chain.removed, runs=chain.run == chain.id, entries=chain.entries)
        found += [*ties.faults(), *((last + 1, each) for each in await read(chains.strays, tenant))]
        first: dict[str, Fault] = {}
        for _, fault in sorted(found, key=lambda each: each[0]):
            first.setdefault(fault.run or fault.message.rpartition(":")[0], fault)
        broken = (
            tally.fault(each, self._store.id) for tally, each in zip(tallies, kept, strict=True)
        )
        numbers = {name: int(counts[name]) for name in ("runs", "entries", "erased", "pruned")}
        faults = [*first.values(), *filter(None, broken)]
        return Verified(faults, checkpoints=[each.at for each in kept], **numbers)

    async def checkpoint(
        self, *, tenant: str | None = None, progress: Progress | None = None
    ) -> str:
        """One line that vouches for the record as it is now. Keep it where the store is not."""
        at, tenant = datetime.now(UTC).replace(microsecond=0), tenant_for(self._tenant, tenant)
        tally = Tally(tenant, through := await self._store.read(chains.settled_serial))
        async for page in self._pages(tenant, through, lambda _: False, progress):
            for chain in page.chains:
                tally.add(chain)
        return Checkpoint(
            signoff_checkpoint=1,
            at=at,
            store=self._store.id,
            tenant=tenant,
            through=through,
            chains=tally.chains,
            sha256=tally.sha256,
        ).model_dump_json()

    async def export(self, *, tenant: str | None = None) -> AsyncIterator[dict[str, Any]]:
        """Each chain with its entries, for an auditor's own script. It checks nothing itself."""
        tenant, last = tenant_for(self._tenant, tenant), await self._store.read(chains.last_serial)
        async for page in self._pages(tenant, last, lambda _: True, None, keep=True):
            for chain in page.chains:
                links = [{"serial": n, "link": _parsed(text)} for n, text in page.links[chain.id]]
                entries = [*map(_exported, page.entries[chain.id])]
                yield {"through": last, "links": links, "entries": entries}

    async def _pages(
        self,
        tenant: str | None,
        last: int,
        with_rows: Callable[[Chain], bool],
        progress: Progress | None,
        keep: bool = False,
    ) -> AsyncIterator[chains.Page]:
        """Up to the chains that began after the serial `last`, or there might be no end."""
        after, size, most = 0, 1, _LINKS_A_PAGE // (10 if keep else 1)
        while after < last:
            page = await self._store.read(chains.page, tenant, after, size, with_rows, keep)
            yield page
            after = page.chains[-1].serial if len(page.chains) == size else last
            links = sum(len(chain.hashes) for chain in page.chains)
            size = max(1, min(size * 2, size * most // (links + 1), _CHAINS_A_PAGE))
            if progress:
                progress(min(after, last), last)

    def _checkpoints(self, given: str | PathLike[str], tenant: str | None) -> list[Checkpoint]:
        found = checkpoints_in(given if isinstance(given, str) else _text_of(Path(given)))
        # A file may have the lines of several tenants.
        fits = (tenant,) if self._tenant is not None else (None, tenant)
        if theirs := [each for each in found if tenant is None or each.tenant in fits]:
            return theirs
        message = f"No checkpoint there is of tenant {tenant!r}. Give one that was taken for it."
        raise SignoffError("invalid_checkpoint", message)


def _text_of(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as opened:
            if len(text := opened.read(_LONGEST_FILE + 1)) <= _LONGEST_FILE:
                return text
        message = f"{file} has over {_LONGEST_FILE:,} characters. Give a file of checkpoints."
    except OSError as error:
        message = f"Cannot read {file}: {error.strerror}. Give the file that has the checkpoint."
    except UnicodeError:
        message = f"{file} is not UTF-8. Save it as that."
    raise SignoffError("invalid_checkpoint", message)


def _exported(entry: Sealed) -> dict[str, Any]:
    given = {name: value for name, value in entry._asdict().items() if value is not None}
    return given | {"facts": _parsed(entry.facts)}


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except UNREADABLE:
        return None
