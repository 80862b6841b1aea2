"""The metrics, for Prometheus. They are read from the store, so every gateway gives the same."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from signoff.define.person import Person
from signoff.errors import SignoffError
from signoff.events import RequestKind
from signoff.store import Db
from signoff.store.people import workers
from signoff.store.people.access import reads_all
from signoff.store.runs import totals
from signoff.temporal.services import Services

_MEANINGS = {
    "open_requests": "Requests that wait for a person.",
    "oldest_request_age_seconds": "How long the oldest open request has waited.",
    "calls_in_doubt": "Writes that may or may not have happened, and wait for a person to say.",
    "open_runs": "Runs that are working or parked.",
    "workers": "Running workers that host the agent.",
    "decisions_total": "Signatures, denials, answers and expiries.",
    "runs_total": "Runs that have ended.",
    "failures_total": "Runs that have failed, by the code of their error.",
    "failed_calls_total": "Calls of ended runs whose status is error or unknown.",
    "tokens_total": "Tokens of ended runs. The cached are part of the prompt.",
    "cost_dollars_total": "The cost of ended runs, where it is known.",
    "unpriced_runs_total": "Ended runs that asked a model, and whose cost is not known.",
}
_DECISIONS = ("approved", "signed", "denied", "answered", "expired")
_ENDINGS = ("completed", "failed", "cancelled")
_TOKENS = ("prompt", "completion", "cached", "reasoning")


async def as_text(services: Services, reader: Person | None) -> bytes:
    """An auditor gets their tenant's. None is the operator, who gets every tenant's."""
    if reader and not reads_all(reader):
        raise SignoffError("not_allowed", "Metrics take SIGNOFF_METRICS_TOKEN, or an auditor.")
    tenant = (reader.tenant or "") if reader else None
    return await services.store.read(lambda db: generate_latest(_Figures(db, tenant)))


class _Figures(Collector):
    """Series begin at 0 where they can, since Prometheus sees no increase in a first value."""

    def __init__(self, db: Db, tenant: str | None) -> None:
        self._values = {
            name: defaultdict[tuple[tuple[str, str], ...], float](float) for name in _MEANINGS
        }
        self._add_tenant(tenant or "")
        if tenant is None:  # Workers are the operator's, and no tenant's.
            for each in workers.seen(db, None):
                for agent in each.worker.agents:
                    self._add("workers", each.is_live, agent=agent)
        for whose, agent, count in totals.open_runs(db, tenant):
            self._add_agent(whose, agent)
            self._add("open_runs", count, tenant=whose, agent=agent)
        for whose, kind, count, oldest in totals.open_requests(db, tenant):
            age = max(round(time.time() - oldest, 3), 0)  # A worker's clock may be ahead.
            self._add("open_requests", count, tenant=whose, kind=kind)
            self._add("oldest_request_age_seconds", age, tenant=whose, kind=kind)
            self._add("calls_in_doubt", count if kind == "outcome" else 0, tenant=whose)
        for whose, decision, count in totals.decisions(db, tenant):
            self._add("decisions_total", count, tenant=whose, decision=decision)
        for row in totals.of_ended_runs(db, tenant):
            self._add_agent(row.tenant, row.agent)
            of = {"tenant": row.tenant, "agent": row.agent}
            self._add("runs_total", row.runs, **of, status=row.status)
            if row.status == "failed":
                self._add("failures_total", row.runs, **of, code=row.code)
            self._add("failed_calls_total", row.error_calls, **of, status="error")
            self._add("failed_calls_total", row.unknown_calls, **of, status="unknown")
            for kind in _TOKENS:
                self._add("tokens_total", getattr(row, f"{kind}_tokens"), **of, kind=kind)
            self._add("cost_dollars_total", row.cost, **of)
            self._add("unpriced_runs_total", row.unpriced_runs, **of)

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _MEANINGS.items():
            type = "counter" if name.endswith("_total") else "gauge"
            metric = Metric(f"signoff_{name.removesuffix('_total')}", meaning, type)
            for labels, value in sorted(self._values[name].items()):
                # Rounded, or a sum in another order could fall by a hair, and pass for a reset.
                metric.add_sample(f"signoff_{name}", dict(labels), round(value, 6))
            yield metric

    def _add(self, name: str, value: float, /, **labels: str) -> None:
        self._values[name][tuple(labels.items())] += float(value)

    def _add_tenant(self, tenant: str) -> None:
        self._add("calls_in_doubt", 0, tenant=tenant)
        for kind in get_args(RequestKind):
            self._add("open_requests", 0, tenant=tenant, kind=kind)
            self._add("oldest_request_age_seconds", 0, tenant=tenant, kind=kind)
        for decision in _DECISIONS:
            self._add("decisions_total", 0, tenant=tenant, decision=decision)

    def _add_agent(self, tenant: str, agent: str) -> None:
        self._add_tenant(tenant)
        of = {"tenant": tenant, "agent": agent}
        for name in ("open_runs", "cost_dollars_total", "unpriced_runs_total"):
            self._add(name, 0, **of)
        for status in _ENDINGS:
            self._add("runs_total", 0, **of, status=status)
        for status in ("error", "unknown"):
            self._add("failed_calls_total", 0, **of, status=status)
        for kind in _TOKENS:
            self._add("tokens_total", 0, **of, kind=kind)
