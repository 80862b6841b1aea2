"""Every measure by its name, in the order in which they are taken and shown."""

from collections.abc import Awaitable, Callable

from benchmarks import (
    alone,
    beside,
    billing,
    capacity,
    compared,
    growth,
    lists,
    origins,
    record,
    rules,
    wrap,
)
from benchmarks.report import Report
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage

MEASURES: dict[str, Callable[[Stage, Sizes, Report], Awaitable[None]]] = {
    "latency": compared.latency,
    "throughput": compared.throughput,
    "actions": billing.actions,
    "streaming": capacity.streaming,
    "growth": growth.growth,
    "history": compared.history,
    "beside": beside.beside,
    "live": alone.live,
    "takeover": alone.takeover,
    "steps": alone.steps,
    "lists": lists.lists,
    "rules": rules.rules,
    "origins": origins.origins,
    "record": record.record,
    "wrap": wrap.wrap,
    "parked": alone.parked,
}
