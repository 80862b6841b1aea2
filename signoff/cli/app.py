"""The program: its own flags, and its commands in the order that `--help` lists them."""

from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Annotated, Any

import typer
from typer import Option

from signoff.cli.commands import (
    chat,
    codec,
    demo,
    doctor,
    pauses,
    people,
    proof,
    records,
    requests,
    rules,
    runs,
    serve,
    upkeep,
)
from signoff.cli.commands.worker import worker
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import say

with lazy_imports():
    import asyncio
    from importlib import metadata

    from signoff.temporal.connect import silence_the_sdk

COMMANDS: list[list[Any]] = [
    [worker, serve.serve, serve.mcp, codec.codec, demo.demo],
    [runs.run, runs.call, runs.undo, chat.chat, runs.watch, runs.send, runs.cancel, runs.continue_],
    [requests.pending, requests.approve, requests.deny, requests.answer],
    [requests.complete, requests.release],
    [records.runs, records.decisions, records.calls, records.audit],
    [proof.verify, proof.checkpoint, proof.export],
    [people.person, people.people, people.token, people.tokens, people.revoke],
    [upkeep.agents, doctor.doctor, upkeep.replay, upkeep.erase, upkeep.prune, upkeep.down],
    [pauses.pause, pauses.resume, requests.standing, rules.limits],
]
RULES: list[Callable[..., Any]] = [rules.set_, rules.show, rules.history, rules.try_]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"signoff {metadata.version('signoff')}")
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


def _add(to: typer.Typer, command: Callable[..., Any]) -> None:
    @wraps(command)
    def in_a_loop(**flags: Any) -> None:
        silence_the_sdk()
        asyncio.run(command(**flags))

    name = command.__name__.removesuffix("_")
    to.command(name)(in_a_loop if iscoroutinefunction(command) else command)


for group in COMMANDS:
    for each in group:
        _add(app, each)

_rules = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
for each in RULES:
    _add(_rules, each)
app.add_typer(_rules, name="rules", help="Set, show and try the file of rules and limits.")
