"""Turning on OpenTelemetry, which is not imported until then. `hosting/spans.py` makes spans."""

import logging
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from temporalio.client import Client

from signoff import settings
from signoff.errors import missing_extra

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument"]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Choice(NamedTuple):
    provider: "TracerProvider | None"
    content: bool


_chosen: Choice | None = None


def instrument(provider: "TracerProvider | None" = None, *, content: bool | None = None) -> None:
    """Trace the clients and workers that this process makes from now on.

    Setting OTEL_EXPORTER_OTLP_ENDPOINT does the same, with no call.

    Args:
        provider: By default the global one or, if none is set, one that exports OTLP over HTTP.
        content: Record messages, arguments, results and errors' texts. By default only if
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT says so.
    """
    global _chosen
    if not _installed():
        raise missing_extra("Tracing", "otel")
    _chosen = Choice(provider, _content_wanted() if content is None else content)


def choice() -> Choice | None:
    """How to trace, or None if tracing is off."""
    if _chosen or not any(map(settings.get, _ENDPOINTS)):
        return _chosen
    if settings.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    # Not an error: a platform may set the variable for every program.
    if not _installed():
        missing = missing_extra("Tracing", "otel")
        logging.getLogger("signoff").warning("An OTLP endpoint is set. %s", missing)
        return None
    return Choice(None, _content_wanted())


def propagating(temporal: Client) -> Client:
    """`temporal`, or a copy of it that carries a caller's trace into the runs that it starts."""
    if not (added := propagators(temporal)):
        return temporal
    config = temporal.config()
    config["interceptors"] = [*config["interceptors"], *added]
    return Client(**config)


def propagators(temporal: Client, others: Iterable[object] = ()) -> list[Any]:
    """Temporal's tracing interceptor, if tracing is on and the user has not brought their own."""
    if not choice():
        return []
    from opentelemetry.trace import NoOpTracer
    from temporalio.contrib.opentelemetry import OpenTelemetryInterceptor, TracingInterceptor

    present = [*temporal.config(active_config=True)["interceptors"], *others]
    if any(isinstance(each, TracingInterceptor | OpenTelemetryInterceptor) for each in present):
        return []
    # It only carries the context: its own spans would quote errors, which may quote messages.
    return [TracingInterceptor(NoOpTracer())]


def _content_wanted() -> bool:
    return settings.get(_CONTENT).lower() in ("true", "span_only", "span_and_event")


def _installed() -> bool:
    try:
        import_module("opentelemetry.sdk.trace")
        import_module("opentelemetry.exporter.otlp.proto.http")
    except ImportError:
        return False
    return True
