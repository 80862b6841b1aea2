"""The terminal. Everything that the command line prints goes through here, and stays text."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from signoff.cli.lazy import lazy_imports
from signoff.text import inert, isolated

with lazy_imports():
    from pydantic_core import to_jsonable_python
    from rich import progress

QUEUED = "The decision is queued: no worker has confirmed it yet, and the next one will judge it."
STAND_IN_NOTICE = "No SIGNOFF_MODEL is set, so a scripted stand-in plays the model."

Part = str | tuple[str, str]
"""Words, or words and their style."""
Row = Mapping[str, Part | None]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit from inside a task. Typer ends the program quietly on this error.
        self.quiet = True
        raise


out = _Console(soft_wrap=True)
err = _Console(soft_wrap=True, stderr=True)


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def text(*parts: Part) -> Text:
    """Styled text that is never read as Rich markup."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((isolated(inert(words)), style) for words, style in styled))


def prose(words: str, style: str = "") -> Text:
    """An agent's own words, or a piece of them."""
    return Text(inert(words, prose=True), style)


def offer(line: str, style: str) -> None:
    """A command to copy, so with no marks of direction in it."""
    out.print(Text(f"  {inert(line)}", style))


def say(*parts: Part) -> None:
    out.print(text(*parts))


def glimpse(*parts: Part) -> None:
    """A line that is cut at the edge of the screen."""
    line = text(*parts)
    line.truncate(max(out.width, 40), overflow="ellipsis")
    out.print(line)


def draw(figure: RenderableType) -> None:
    """A panel or a table, folded to fit. A line from `say` stays whole, so it can be copied."""
    out.print(figure, soft_wrap=False)


def table(rows: Sequence[Row], *, cut_last: bool = False) -> None:
    """Rows under their keys, but for empty columns. A Rich table would cut or fold a long id."""
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [[text((name, "bold")) for name in header]]
    lines += [[text(row[name] or "-") for name in header] for row in rows]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(*lines, strict=True)][:-1]
    for *cells, last in lines:
        for cell, width in zip(cells, widths, strict=True):
            cell.align("left", width)
        if cut_last:
            room = max(out.width - sum(widths), 10) if out.is_terminal else 200
            last.truncate(room, overflow="ellipsis")
        out.print(Text.assemble(*cells, last))


def listing(
    found: Sequence[object], json: bool, rows: Iterable[Row], empty: str, *, cut_last: bool = False
) -> None:
    """What was `found` as lines of JSON, or else its `rows` as a table."""
    if json:
        for each in found:
            emit(each)
    elif found:
        table(list(rows), cut_last=cut_last)
    else:
        say(empty)


def note(*parts: Part) -> None:
    """A line on standard error, for the person and not for the next program in a pipe."""
    err.print(text(*parts))


def complain(message: str) -> None:
    note(("Error: ", "bold red"), " ".join(message.split()))


def warn(*messages: str) -> None:
    for message in messages:
        note(("Warning: ", "bold yellow"), " ".join(message.split()))


def emit(value: Any) -> None:
    """One line of JSON."""
    verbatim(f"{inert(_json(value))}\n")


def _json(value: Any) -> str:
    """A dataclass's `Decimal` fields are numbers with all their digits, which no float has."""
    plain = to_jsonable_python(value)
    fields = vars(value) if is_dataclass(value) else {}
    if not (exact := {name: f"{n:f}" for name, n in fields.items() if isinstance(n, Decimal)}):
        return literal(plain)
    pairs = (f"{literal(name)}: {exact.get(name) or literal(each)}" for name, each in plain.items())
    return f"{{{', '.join(pairs)}}}"


def verbatim(words: str) -> None:
    """In UTF-8 whatever the locale. Only for a screen is anything in it spelt out."""
    sys.stdout.buffer.write((inert(words) if sys.stdout.isatty() else words).encode())
    sys.stdout.buffer.flush()


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None] | None]:
    """Tell it how many are done, and of how many. It shows from then on, and only on a screen."""
    if not err.is_terminal:
        yield None
        return
    columns = doing, progress.BarColumn(), progress.MofNCompleteColumn()
    bar = progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=err, transient=True, redirect_stdout=False
    )
    task = bar.add_task(doing)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if not bar.live.is_started:
            shown.enter_context(bar)

    with ExitStack() as shown:
        yield advance


def command(verb: str, subject: str, *options: str) -> str:
    """A command line that a shell reads back as these words."""
    if subject.startswith("-"):
        return shlex.join(["signoff", verb, *options, "--", subject])
    return shlex.join(["signoff", verb, subject, *options])


def literal(value: Any) -> str:
    """A value on one line, quoted so that it cannot pass for two."""
    return json.dumps(value, ensure_ascii=False)


def speaker(path: list[str], model: str | None) -> str:
    return " > ".join(path) + (" (scripted stand-in)" if model == "stand-in" else "")


def moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
