"""Write the latest result of each measure into docs/benchmarks.md and the README."""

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
_PLACE = re.compile(r"(?<=<!-- make bench -->\n).*?(?=<!-- end -->)", re.DOTALL)


def side_by_side(report: Report) -> str:
    rows: dict[str, dict[str, str]] = {}
    for figure in report.figures:
        if figure.measure.startswith(_ROWS):
            rows.setdefault(figure.measure, {})[figure.of] = figure.median
    cells = [(measure, *(row.get(of, "") for of in _COLUMNS)) for measure, row in rows.items()]
    return table(("", *_COLUMNS.values()), cells)


def _write(page: Path, figures: str) -> None:
    text, places = _PLACE.subn(lambda _: f"\n{figures}\n\n", page.read_text())
    if places != 1:
        sys.exit(f"{page} needs one line `<!-- make bench -->`, and `<!-- end -->` below it.")
    page.write_text(text)


def main() -> None:
    if missing := [name for name in MEASURES if not (RESULTS / f"{name}.json").exists()]:
        sys.exit(f"Some results are missing. First run: python -m benchmarks {' '.join(missing)}")
    report = Report.joined(Report.load(name) for name in MEASURES)
    _write(ROOT / "docs/benchmarks.md", report.markdown())
    _write(ROOT / "README.md", side_by_side(report))


if __name__ == "__main__":
    main()
