"""The `signoff` command line. `usage/` declares its commands."""

import io
import sys
from collections.abc import Sequence

from signoff.cli.app import app
from signoff.cli.terminal import complain
from signoff.errors import SignoffError

_WRONG_USAGE = {"empty_input", "invalid_input"}


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(_decoded(sys.argv[1:] if arguments is None else arguments), prog_name="signoff")
    except SignoffError as error:
        complain(error.message)
        sys.exit(2 if error.code in _WRONG_USAGE else 1)


def _decoded(arguments: Sequence[str]) -> list[str]:
    """Bytes that the locale could not read are taken as UTF-8."""
    try:
        return [word.encode(errors="surrogateescape").decode() for word in arguments]
    except UnicodeError:
        message = "An argument is not valid text. Set LANG to your terminal's encoding."
        raise SignoffError("invalid_input", message) from None
