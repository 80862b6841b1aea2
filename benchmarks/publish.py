"""Write the latest result of each measure into docs/benchmarks.md and the README."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks import capacity
from benchmarks.measures import MEASURES
from benchmarks.report import RESULTS, Report, table
from benchmarks.stage import NAMES, ROOT

_COLUMNS = {
    "signoff": "signoff",
    NAMES["pydantic_ai"]: "Pydantic AI on Temporal",
    NAMES["openai_agents"]: "OpenAI Agents SDK on Temporal",
    NAMES["langgraph"]: "LangGraph, with no server",
}
_ROWS = ("A run of", "Runs a second", "History at", "Temporal Cloud's", capacity.HELD, capacity.CPU)
_APART = ("growth", "rules", "origins", "record", "wrap")
_PAGE = ROOT / "docs/benchmarks.md"


def side_by_side(report: Report) -> str:
    rows: dict[str, dict[str, str]] = {}
    for figure in report.figures:
        if figure.measure.startswith(_ROWS):
            rows.setdefault(figure.measure, {})[figure.of] = figure.median
    cells = [(measure, *(row.get(of, "") for of in _COLUMNS)) for measure, row in rows.items()]
    return table(("", *_COLUMNS.values()), cells)


def _write(page: Path, mark: str, figures: str) -> None:
    place = re.compile(f"(?<=<!-- {mark} -->\n).*?<!-- end -->", re.DOTALL)
    text, places = place.subn(lambda _: f"\n{figures}\n\n<!-- end -->", page.read_text())
    if places != 1:
        sys.exit(f"{page} needs one line `<!-- {mark} -->`, and `<!-- end -->` below it.")
    page.write_text(text)


def _latest(names: list[str]) -> Report:
    if missing := [name for name in names if not (RESULTS / f"{name}.json").exists()]:
        sys.exit(f"Some results are missing. First run: python -m benchmarks {' '.join(missing)}")
    return Report.joined(Report.load(name) for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("only", nargs="?", choices=_APART, help="it has a section of its own")
    if not (only := parser.parse_args().only):
        report = _latest([name for name in MEASURES if name not in _APART])
        _write(_PAGE, "make bench", report.markdown())
        _write(ROOT / "README.md", "make bench", side_by_side(report))
    for name in [only] if only else _APART:
        report = _latest([name])
        report.setting = {k: v for k, v in report.setting.items() if k not in NAMES.values()}
        _write(_PAGE, f"make bench: {name}", report.markdown())


if __name__ == "__main__":
    main()
