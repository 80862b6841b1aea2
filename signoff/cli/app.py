"""The program: its own flags, and the groups of commands in the order that `--help` lists them."""

from typing import Annotated

import typer
from typer import Option

from signoff.cli.terminal import say
from signoff.cli.usage import people, records, requests, runs, serving, upkeep

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (serving, runs, requests, records, people, upkeep):
    app.add_typer(group.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"signoff {version('signoff')}")
        raise typer.Exit


@app.callback()
def signoff(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Run LLM agents that take real actions: durably, with a person's sign-off, never twice.

    New here? Try: signoff demo
    """
