"""Figures and verdicts, and the Markdown that shows them."""

import json
import math
import platform
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import version
from typing import Self

import psutil

from benchmarks.sizes import Sizes
from benchmarks.stage import NAMES, ROOT, pins

RESULTS = ROOT / "build/bench"

_PEER_PACKAGES = {
    "pydantic_ai": ("pydantic-ai-slim", "openai", "temporalio"),
    "openai_agents": ("openai-agents", "temporalio-openai-agents", "openai", "temporalio"),
    "langgraph": ("langgraph", "langchain", "langgraph-checkpoint-sqlite", "openai"),
}


@dataclass(frozen=True)
class Figure:
    measure: str
    of: str
    unit: str
    samples: list[float]
    note: str = ""

    @property
    def median(self) -> str:
        return f"{number(statistics.median(self.samples))} {self.unit}".strip()

    @property
    def detail(self) -> str:
        if len(self.samples) == 1:
            return self.note
        least, most = number(min(self.samples)), number(max(self.samples))
        return f"{least} to {most} in {len(self.samples)} samples"


@dataclass(frozen=True)
class Verdict:
    """`met` is None when the figures cannot tell. A measure that failed to run has no `target`."""

    measure: str
    target: str
    result: str
    met: bool | None


@dataclass
class Report:
    setting: dict[str, str]
    verdicts: list[Verdict] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    @classmethod
    def joined(cls, reports: Iterable[Self]) -> Self:
        whole = cls({})
        for report in reports:
            whole.setting = report.setting | whole.setting
            whole.verdicts += report.verdicts
            whole.figures += report.figures
        return whole

    @classmethod
    def load(cls, name: str) -> Self:
        saved = json.loads((RESULTS / f"{name}.json").read_text())
        verdicts = [Verdict(**each) for each in saved["verdicts"]]
        return cls(saved["setting"], verdicts, [Figure(**each) for each in saved["figures"]])

    def save(self, name: str) -> None:
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{name}.json").write_text(json.dumps(asdict(self)))

    def figure(
        self, measure: str, of: str, unit: str, samples: Iterable[float], note: str = ""
    ) -> float:
        """Record samples, and return their median."""
        self.figures.append(Figure(measure, of, unit, list(samples), note))
        return statistics.median(self.figures[-1].samples)

    def each(
        self, measure: str, unit: str, samples: Mapping[str, Iterable[float]]
    ) -> dict[str, float]:
        """The same for each contender."""
        return {name: self.figure(measure, name, unit, own) for name, own in samples.items()}

    def verdict(self, measure: str, target: str, result: str, met: bool | None) -> None:
        self.verdicts.append(Verdict(measure, target, result, met))

    def markdown(self) -> str:
        words = {True: "met", False: "**missed**", None: "not judged"}
        verdicts = [(v.measure, v.target, v.result, words[v.met]) for v in self.verdicts]
        figures, above = [], ""
        for each in self.figures:
            measure, above = "" if each.measure == above else each.measure, each.measure
            figures.append((measure, each.of, each.median, each.detail))
        parts = [
            table(("Measure", "Target", "Result", "Verdict"), verdicts),
            table(("Measure", "Of", "Median", "Detail"), figures),
            "\n".join(f"- {name}: {value}" for name, value in self.setting.items()),
        ]
        return "\n\n".join(part for part in parts if part)


def p95(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def percent_added(plain: Sequence[float], loaded: Sequence[float]) -> tuple[float, str]:
    """Over pairs of samples, and the same in words with two standard errors."""
    # Means, since a median would leave out what only some samples pay, such as a flush to disk.
    added = [100 * (b - a) / statistics.mean(plain) for a, b in zip(plain, loaded, strict=True)]
    mean, doubt = statistics.mean(added), 2 * statistics.pstdev(added) / math.sqrt(len(added))
    return mean, f"{mean:.1f}% ± {doubt:.1f}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def setting(sizes: Sizes) -> dict[str, str]:
    """The machine and the versions."""
    memory = psutil.virtual_memory().total / 2**30
    found = {
        "Date": date.today().isoformat(),
        "Machine": f"{psutil.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} "
        f"{platform.machine()}, {psutil.cpu_percent(0.5):.0f}% busy before the start",
        "Python": platform.python_version(),
        "signoff": ", ".join(f"{p} {version(p)}" for p in ("signoff", "openai", "temporalio")),
    }
    for peer, packages in _PEER_PACKAGES.items():
        if peer not in sizes.against:
            continue
        pinned = dict(line.split()[0].split("==") for line in pins(peer).read_text().splitlines())
        found[NAMES[peer]] = ", ".join(f"{package} {pinned[package]}" for package in packages)
    return found


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
