"""Measure signoff's speed beside the alternatives, and print the results as Markdown."""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.measures import MEASURES
from benchmarks.report import RESULTS, Report, setting
from benchmarks.sizes import QUICK, Sizes
from benchmarks.stage import NAMES, Stage

_MOST_SECONDS = 3600
_WHOLE = Sizes(against=tuple(NAMES))
_RAM_DISK = Path("/dev/shm")
_IN_RAM = ("growth", "parked")


def scratch(name: str) -> Path:
    """Parking 10,000 runs makes the dev server write 24 GB, to keep 2% of it. Spare the disk."""
    in_ram = name in _IN_RAM and _RAM_DISK.is_dir() and shutil.disk_usage(_RAM_DISK).free > 1e9
    return Path(tempfile.mkdtemp(prefix=f"bench-{name}-", dir=_RAM_DISK if in_ram else None))


async def take(name: str, sizes: Sizes) -> Report:
    """Take one measure. One that fails keeps its logs and costs the others nothing."""
    print(f"{name} ... ", end="", file=sys.stderr, flush=True)
    folder, started = scratch(name), time.monotonic()
    report = Report(setting(sizes))
    try:
        async with asyncio.timeout(_MOST_SECONDS), Stage(folder).open() as stage:
            await MEASURES[name](stage, sizes, report)
            if stage.server_version:
                report.setting["Temporal server"] = stage.server_version
    except Exception:
        traceback.print_exc()
        report.verdict(name, "", f"failed to run; logs are in {folder}", None)
        return report
    shutil.rmtree(folder)
    print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)
    if sizes == _WHOLE:
        report.save(name)
    return report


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
    given = parser.parse_args()
    for name in set(given.measures) - set(MEASURES):
        parser.error(f"{name!r} is not a measure. Choose from: {', '.join(MEASURES)}.")
    # Servers are detached, so they stop only if the stage unwinds.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    sizes = replace(
        QUICK if given.quick else Sizes(), against=tuple(given.against), **dict(given.set)
    )
    names = given.measures or MEASURES
    for name in names if sizes == _WHOLE else ():
        (RESULTS / f"{name}.json").unlink(missing_ok=True)
    report = Report.joined(asyncio.run(take(name, sizes)) for name in names)
    if replace(sizes, against=()) != Sizes():
        report.setting["Sizes"] = "not the usual ones, so the verdicts may not hold"
    print(report.markdown())
    return 0 if all(verdict.target for verdict in report.verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
