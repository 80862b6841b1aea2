"""The `signoff` command line. `app.py` lists its commands."""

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
        app(arguments, prog_name="signoff")
    except SignoffError as error:
        complain(error.message)
        sys.exit(2 if error.code in _WRONG_USAGE else 1)
