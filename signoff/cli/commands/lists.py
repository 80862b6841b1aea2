"""`runs` and `decisions`."""

import sys
from typing import Any

from rich.cells import cell_len, set_cell_size

from signoff.cli.connection import connected
from signoff.cli.terminal import emit, moment, note, out, say, text
from signoff.client import Client
from signoff.client.export import as_csv
from signoff.client.search import DecisionRecord, decision_pages, search_for
from signoff.client.status import RunSummary
from signoff.errors import SignoffError
from signoff.text import call_text, inert, parse_values, preview

_STYLES = {"running": "cyan", "waiting": "yellow", "completed": "green", "failed": "red"}


@connected
async def runs(
    client: Client, filters: dict[str, Any], values: list[str], limit: int, json: bool
) -> None:
    found = await client.runs(**filters, values=parse_values(values), limit=limit)
    if json:
        for run in found:
            emit(run.model_dump(mode="json"))
    elif found:
        _show_table(found)
    else:
        say("No runs.")
    if len(found) == limit:
        note(("There may be more. For the next page, add: ", "dim"), f"--before {found[-1].run}")


@connected
async def decisions(
    client: Client,
    filters: dict[str, Any],
    values: list[str],
    equal: dict[str, str | None],
    json: bool,
    csv: bool,
) -> None:
    if json and csv:
        raise SignoffError("invalid_input", "Give either --json or --csv.")
    wanted = search_for(client._services, **filters, values=parse_values(values))
    pages = decision_pages(client._services, wanted, None, None, **equal)
    if csv:
        async for chunk in as_csv(pages):
            shown = (
                inert(chunk.decode().replace("\r\n", "\n")).encode() if out.is_terminal else chunk
            )
            sys.stdout.buffer.write(shown)
        return
    record = None
    async for page in pages:
        for record in page:
            emit(record.model_dump(mode="json")) if json else _show_decision(record)
    if record is None and not json:
        say("No decisions.")


def _show_decision(record: DecisionRecord) -> None:
    what = record.decision + (f" by {record.by}" if record.by else "")
    call = call_text(record.tool, record.arguments or {})
    style = "red" if record.decision in ("denied", "expired") else "green"
    say(
        (f"{moment(record.at)}  ", "dim"),
        (what, style),
        f"  {preview(call)}",
        (f"  {record.request}", "dim"),
    )
    if said := record.text or record.comment:
        say(f"{'':21}{preview(said)}")


def _show_table(found: list[RunSummary]) -> None:
    header: tuple[str, ...] = ("RUN", "STATUS", "AGENT", "USER", "STARTED")
    rows: list[tuple[str, ...]] = [
        (r.run, r.status, r.agent, r.user or "-", moment(r.started_at)[5:16]) for r in found
    ]
    if any(run.tenant for run in found):
        header += ("TENANT",)
        rows = [(*row, run.tenant or "-") for row, run in zip(rows, found, strict=True)]
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]

    def padded(row: tuple[str, ...]) -> list[str]:
        return [set_cell_size(cell, width + 2) for cell, width in zip(row, widths, strict=True)]

    # Not a Rich table, which would cut or fold a long id. Only the message gives way.
    room = max(out.width - sum(widths) - 2 * len(widths), 10) if out.is_terminal else 200
    say(("".join(padded(header)) + "MESSAGE", "bold"))
    for run, row in zip(found, rows, strict=True):
        id, status, *others = padded(row)
        title = text(run.title)
        title.truncate(room, overflow="ellipsis")
        say(id, (status, _STYLES.get(run.status, "dim")), *others, title.plain)
