"""One trace a run. Imported only when tracing is on.

No process sees a whole run, so no process can hold its span open. That span's ids are derived
from the run's: any worker can put a call under it, and the one that ends the run writes it.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from copy import copy
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, TraceFlags
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from signoff.events import (
    Event,
    RequestClosed,
    RequestOpened,
    RunFinished,
    ToolFinished,
    ToolStarted,
)
from signoff.otel import Choice
from signoff.otel import attributes as genai
from signoff.otel.call_spans import CallSpans
from signoff.payloads import Call, Replied, Turn
from signoff.step.activity import current_run, log
from signoff.step.host import Host
from signoff.store import Db
from signoff.store.calls import calls
from signoff.store.db.tables import RunRow
from signoff.store.runs import runs


class Tracing(Interceptor):
    def __init__(self, choice: Choice, host: Host) -> None:
        self.calls = CallSpans(choice.content)
        self.host = host
        self._provider = choice.provider

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        provider = self._provider or trace.get_tracer_provider()
        own = _exporting() if isinstance(provider, trace.ProxyTracerProvider) else None
        tracer = (own or provider).get_tracer("signoff")
        # Temporal's replay-safe provider wraps the SDK's tracer, whose ids we must choose.
        self.calls.tracer = getattr(tracer, "_tracer", tracer)
        try:
            yield
        finally:
            if own:
                await asyncio.to_thread(own.shutdown)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Step(next, self)


class _Step(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tracing: Tracing) -> None:
        super().__init__(next)
        self._tracing = tracing

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        name, calls = activity.info().activity_type, self._tracing.calls
        if not name.startswith("signoff.") or not isinstance(calls.tracer, Tracer):
            return await super().execute_activity(input)
        caller = trace.get_current_span() if "_tracer-data" in input.headers else trace.INVALID_SPAN
        run = _RunTrace(self._tracing.host, calls, calls.tracer, caller)
        try:
            with trace.use_span(run.agent(_parent(input.args))):
                result = await super().execute_activity(input)
        except ApplicationError as refusal:
            if name == "signoff.begin_run" and refusal.non_retryable:
                await run.write()
            raise
        if name == "signoff.finish_run" or (isinstance(result, Replied) and result.ended):
            await run.write()
        return result


class _RunTrace:
    def __init__(self, host: Host, calls: CallSpans, tracer: Tracer, caller: Span) -> None:
        self._services, self._calls, self._tracer, self._caller = (
            host.services,
            calls,
            tracer,
            caller,
        )
        self._run = current_run()
        self._trace_id = caller.get_span_context().trace_id or self._id("trace", 16)

    def agent(self, parent: str) -> Span:
        """Stands for the span of the root agent, or of the sub-agent behind the call `parent`."""
        context = trace.set_span_in_context(self._caller)
        sampling = self._tracer.sampler.should_sample(context, self._trace_id, "invoke_agent")
        sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
        flags = TraceFlags(TraceFlags.SAMPLED if sampled else 0)
        span_id = self._id(parent, 8)
        return NonRecordingSpan(SpanContext(self._trace_id, span_id, False, flags))

    async def write(self) -> None:
        """Write, from a finished run's events, the spans that outlast a step."""
        try:
            if outline := await self._services.store.read(_outline, self._run):
                self._write(*outline)
        except Exception:
            log.exception("its trace is incomplete")

    def _write(self, run: RunRow, events: Sequence[Event], sub_agents: set[str]) -> None:
        opened: dict[str, Event] = {}
        for event in events:
            match event:
                case ToolStarted(key=key) | RequestOpened(request=key):
                    opened[key] = event
                    continue
                case ToolFinished(key=key) if key in sub_agents:
                    attributes = genai.operation("invoke_agent", run.id, event.tool, run.session)
                    span = self._start(f"invoke_agent {event.tool}", key, opened[key], attributes)
                    if event.status != "ok":
                        self._calls.fail(span, "sub_agent_failed", event.result)
                case RequestClosed(request=key) if isinstance(asked := opened[key], RequestOpened):
                    attributes = {"signoff.request": key, "signoff.decision": event.decision}
                    attributes |= {"signoff.run": run.id, "gen_ai.tool.call.id": asked.key}
                    span = self._start(f"{asked.kind} {asked.tool}", key, asked, attributes)
                case RunFinished():
                    attributes = genai.operation("invoke_agent", run.id, run.agent, run.session)
                    attributes |= genai.usage(event.usage)
                    span = self._start(f"invoke_agent {run.agent}", "", events[0], attributes)
                    if event.error:
                        self._calls.fail(span, event.error.code, event.error.message)
                case _:
                    continue
            span.end(_nanoseconds(event))

    def _start(self, name: str, key: str, first: Event, attributes: genai.Attributes) -> Span:
        tracer = copy(self._tracer)
        tracer.id_generator = _Ids(self._trace_id, self._id(key, 8))
        above = self.agent(first.parent or "") if key else self._caller
        context, began = trace.set_span_in_context(above), _nanoseconds(first)
        return tracer.start_span(name, context, attributes=attributes, start_time=began)

    def _id(self, key: str, size: int) -> int:
        name = f"{self._services.namespace_id}\n{self._run}\n{key}"
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])


class _Ids(IdGenerator):
    def __init__(self, trace_id: int, span_id: int) -> None:
        self._trace_id, self._span_id = trace_id, span_id

    def generate_trace_id(self) -> int:
        return self._trace_id

    def generate_span_id(self) -> int:
        return self._span_id


def _parent(arguments: Sequence[Any]) -> str:
    """The key of the call behind the sub-agent whose step this is, or "" for the root agent."""
    match arguments:
        case [Turn(parent=parent)]:
            return parent
        case [Call(key)] if "-" in key.removeprefix(current_run()):
            return key.rpartition("-")[0]
    return ""


def _outline(db: Db, run: str) -> tuple[RunRow, list[Event], set[str]] | None:
    if (row := runs.find(db, run)) is None or row.status == "running":
        return None
    kept, seq = [], 0
    while page := runs.events_after(db, run, seq)[1]:
        kept += [event for event in page if not event.type.endswith("_delta")]
        seq = page[-1].seq
    return row, kept, {call.key for call in calls.of_run(db, run) if call.effect == "agent"}


def _exporting() -> TracerProvider:
    """Not made the global one, so that no other library starts to export what it likes."""
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "signoff"}))
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _nanoseconds(event: Event) -> int:
    return int(event.at.timestamp() * 1e9)
