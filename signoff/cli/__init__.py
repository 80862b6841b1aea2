"""The `signoff` command line. `app.py` lists its commands, which are in `commands/`."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

from signoff.errors import SignoffError

_WRONG_USAGE = {"empty_input", "invalid_input"}
_OBJECTS_AT_START = 400_000


def main(arguments: Sequence[str] | None = None) -> None:
    _put_off_collecting()
    from signoff.cli.app import app
    from signoff.cli.terminal import complain

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(_decoded(sys.argv[1:] if arguments is None else arguments), prog_name="signoff")
    except SignoffError as error:
        complain(error.message)
        sys.exit(2 if error.code in _WRONG_USAGE else 1)


def _put_off_collecting() -> None:
    """Imports make many objects and little garbage. Searching it takes a third of a start."""
    usual = gc.get_threshold()

    def restore(phase: str, _: object) -> None:
        gc.callbacks.remove(restore)
        if gc.get_threshold()[0] == _OBJECTS_AT_START:  # Or a command has set its own.
            gc.set_threshold(*usual)

    gc.set_threshold(_OBJECTS_AT_START)
    gc.callbacks.append(restore)
    atexit.register(gc.freeze)  # Python would search everything again as it exits.


def _decoded(arguments: Sequence[str]) -> list[str]:
    """Bytes that the locale could not read are taken as UTF-8."""
    try:
        return [word.encode(errors="surrogateescape").decode() for word in arguments]
    except UnicodeError:
        message = "An argument is not valid text. Set LANG to your terminal's encoding."
        raise SignoffError("invalid_input", message) from None
