"""Find a program on PATH, or else fetch it from conda-forge, once for each user."""

import asyncio
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from signoff.errors import SignoffError
from signoff.text import preview


def program(name: str, package: str, version: str = "*") -> Path:
    """The path of the program `name`, which the conda-forge package `package` provides."""
    if found := shutil.which(name):
        return Path(found)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "signoff"
    prefix = cache.absolute() / package
    # An interrupted fetch can leave the program there without its libraries.
    complete = prefix / "complete"
    spec = package if version == "*" else f"{package} =={version}"
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"{package}.lock"):
            if not complete.exists() or not any(prefix.glob(f"conda-meta/{package}-{version}-*")):
                complete.unlink(missing_ok=True)
                print(f"Fetching {name} into {prefix} (only this once)...", file=sys.stderr)
                # On a thread of its own, because the caller's may be running an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _install(spec, prefix)).result()
                complete.touch()
    except Exception as error:  # rattler's errors have no common base
        raise SignoffError(
            "fetch_failed",
            f"Could not fetch {package} from conda-forge ({preview(str(error))}). "
            f"Try again, or install `{name}` on PATH yourself.",
        ) from error
    return prefix / "bin" / name


async def _install(package: str, prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=prefix.parent / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], gateway, virtual_packages=machine)
    await rattler.install(
        records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
    )
