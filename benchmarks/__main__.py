"""Measure signoff's speed beside the alternatives, and print the results as Markdown."""

import argparse
import asyncio
import json
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import alone, compared, lists
from benchmarks.report import Report, setting
from benchmarks.sizes import QUICK, Sizes
from benchmarks.stage import NAMES, ROOT, Stage

MEASURES: dict[str, Callable[[Stage, Sizes, Report], Awaitable[None]]] = {
    "latency": compared.latency,
    "profile": alone.profile,
    "throughput": compared.throughput,
    "history": compared.history,
    "steps": alone.steps,
    "live": alone.live,
    "takeover": alone.takeover,
    "parked": alone.parked,
    "lists": lists.lists,
    "long": alone.long,
}
_MOST_SECONDS = 1800
_RAM_DISK = Path("/dev/shm")


def scratch(name: str) -> Path:
    """Parking 10,000 runs makes the dev server write 24 GB, to keep 2% of it. Spare the disk."""
    in_ram = name == "parked" and _RAM_DISK.is_dir() and shutil.disk_usage(_RAM_DISK).free > 1e9
    return Path(tempfile.mkdtemp(prefix=f"bench-{name}-", dir=_RAM_DISK if in_ram else None))


async def take(name: str, sizes: Sizes, report: Report) -> bool:
    """Take one measure. One that fails keeps its logs and costs the others nothing."""
    print(f"{name} ... ", end="", file=sys.stderr, flush=True)
    folder, started = scratch(name), time.monotonic()
    try:
        async with asyncio.timeout(_MOST_SECONDS), Stage(folder).open() as stage:
            await MEASURES[name](stage, sizes, report)
            if stage.server_version:
                report.setting["Temporal server"] = stage.server_version
    except Exception:
        traceback.print_exc()
        report.verdict(name, "", f"failed to run; logs are in {folder}", None)
        return False
    shutil.rmtree(folder)
    print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


def _size(given: str) -> tuple[str, int]:
    name, _, count = given.partition("=")
    known = [name for name, value in asdict(QUICK).items() if isinstance(value, int)]
    if name not in known or not count.isdecimal() or not int(count):
        raise argparse.ArgumentTypeError(f"give a count above 0 for one of {', '.join(known)}")
    return name, int(count)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument(
        "--against", nargs="*", choices=NAMES, default=NAMES, help="only these rivals, or none"
    )
    parser.add_argument(
        "--set", nargs="+", type=_size, default=[], metavar="SIZE=N", help="as named in sizes.py"
    )
    parser.add_argument("--json", type=Path, default=ROOT / "build/bench.json", help="every sample")
    given = parser.parse_args()
    for name in set(given.measures) - set(MEASURES):
        parser.error(f"{name!r} is not a measure. Choose from: {', '.join(MEASURES)}.")
    # Servers are detached, so they stop only if the stage unwinds.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    sizes = replace(
        QUICK if given.quick else Sizes(), against=tuple(given.against), **dict(given.set)
    )
    report = Report(setting(sizes.against))
    if given.quick:
        report.setting["Sizes"] = "`--quick`, so the verdicts say nothing about the targets"
    taken = [asyncio.run(take(name, sizes, report)) for name in given.measures or MEASURES]
    print(report.markdown())
    given.json.parent.mkdir(parents=True, exist_ok=True)
    given.json.write_text(json.dumps(asdict(report) | {"sizes": asdict(sizes)}, indent=1))
    return 0 if all(taken) else 1


if __name__ == "__main__":
    sys.exit(main())
