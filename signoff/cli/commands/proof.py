"""Commands that show whether the record has been changed. They need the store, and not Temporal."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from signoff.cli.flags import Tenant
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import count, emit, moment, note, progress_bar, say, verbatim, warn

with lazy_imports():
    from signoff.client import operator

_MOST_NAMED = 20


async def verify(
    tenant: Tenant = None,
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="Lines that `signoff checkpoint` has printed.")
    ] = None,
) -> None:
    """Check that nothing in the record has been changed, cut or removed."""
    file = None if checkpoint is None else Path(checkpoint)
    async with operator.controls() as controls:
        with progress_bar("Verifying") as progress:
            found = await controls.verify(tenant=tenant, checkpoint=file, progress=progress)
        if not found.entries:
            warn(*await operator.doubts_about_scope(controls, tenant))
    if not found.ok:
        for fault in found.faults[:_MOST_NAMED]:
            say(("✗ ", "red"), fault.message)
        if more := len(found.faults[_MOST_NAMED:]):
            say(f"And {more:,} more.")
        raise Exit(1)
    entries = f"{found.entries:,} {'entry' if found.entries == 1 else 'entries'}"
    say(("✓ ", "green"), f"The record is intact: {entries} of {count(found.runs, 'run')}.")
    if found.erased or found.pruned:
        say(f"  Runs whose content is gone: {found.erased:,} erased, {found.pruned:,} pruned.")
    if taken := found.checkpoints:
        kept = count(len(taken), "checkpoint")
        say(("✓ ", "green"), f"It agrees with {kept}, up to {moment(max(taken))}.")
    else:
        note(("Only --checkpoint also finds a rewritten chain, or a lost tail.", "dim"))


async def checkpoint(tenant: Tenant = None) -> None:
    """Print one line that vouches for the record so far. Keep it elsewhere."""
    async with operator.controls() as controls:
        with progress_bar("Reading the chains") as progress:
            line = await controls.checkpoint(tenant=tenant, progress=progress)
        warn(*await operator.doubts_about_scope(controls, tenant))
    verbatim(f"{line}\n")


async def export(tenant: Tenant = None) -> None:
    """Print the record with its hashes, one run a line, for an auditor's own script."""
    async with operator.controls() as controls:
        async for chain in controls.export(tenant=tenant):
            emit(chain)
