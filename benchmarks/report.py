"""Figures and verdicts, and the Markdown that shows them."""

import math
import platform
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

import psutil

from benchmarks.stage import pins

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


@dataclass(frozen=True)
class Verdict:
    """`met` is None when the measure failed to run."""

    measure: str
    target: str
    result: str
    met: bool | None


@dataclass
class Report:
    setting: dict[str, str]
    verdicts: list[Verdict] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def figure(self, measure: str, of: str, unit: str, samples: Iterable[float]) -> float:
        """Record samples, and return their median."""
        self.figures.append(Figure(measure, of, unit, list(samples)))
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
        figures = [(f.measure, f.of, *_summary(f)) for f in self.figures]
        parts = [
            _table(("Measure", "Target", "Result", "Verdict"), verdicts),
            _table(("Measure", "Of", "Median", "Least to most", "Samples"), figures),
            "\n".join(f"- {name}: {value}" for name, value in self.setting.items()),
        ]
        return "\n\n".join(part for part in parts if part)


def p95(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def setting(peers: Collection[str]) -> dict[str, str]:
    """The machine and the versions."""
    memory = psutil.virtual_memory().total / 2**30
    found = {
        "Machine": f"{psutil.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} "
        f"{platform.machine()}, {psutil.cpu_percent(1):.0f}% busy before the start",
        "Python": platform.python_version(),
        "signoff": ", ".join(f"{p} {version(p)}" for p in ("signoff", "openai", "temporalio")),
    }
    for peer, packages in _PEER_PACKAGES.items():
        if peer not in peers:
            continue
        pinned = dict(line.split()[0].split("==") for line in pins(peer).read_text().splitlines())
        found[peer] = ", ".join(f"{package} {pinned[package]}" for package in packages)
    return found


def _summary(figure: Figure) -> tuple[str, str, str]:
    samples = figure.samples
    spread = f"{number(min(samples))} to {number(max(samples))}" if len(samples) > 1 else ""
    return f"{number(statistics.median(samples))} {figure.unit}".strip(), spread, str(len(samples))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
