"""The spans of model and tool calls, each begun and ended by one step."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry.trace import NoOpTracer, Span, SpanKind, StatusCode, Tracer, use_span

from signoff.define.context import Asked, RunContext, ToolContext
from signoff.define.model import ModelRequest, Reply
from signoff.gate.result_json import result_of
from signoff.middleware import Middleware, ModelContext, Observation
from signoff.otel import attributes as genai
from signoff.text import describe, to_json

_in_chat = ContextVar("in_chat", default=False)


class CallSpans(Middleware):
    """`tracer` is set when the worker starts. With `content`, spans quote what was said."""

    def __init__(self, content: bool) -> None:
        self.tracer: Tracer = NoOpTracer()
        self.content = content

    async def around_model(
        self,
        ctx: ModelContext,
        request: ModelRequest,
        proceed: Callable[[ModelRequest], Awaitable[Reply]],
    ) -> Reply:
        with self._during(self._chat(ctx)) as span:
            if self.content:
                span.set_attributes(genai.input_messages(request.messages))
            outside = _in_chat.set(True)
            try:
                reply = await proceed(request)
            finally:
                _in_chat.reset(outside)
            span.set_attributes(genai.usage(reply.usage))
            span.set_attribute("gen_ai.response.finish_reasons", [reply.finish_reason or "stop"])
            if self.content:
                span.set_attributes(genai.output_messages(reply, ctx.model))
            return reply

    async def around_tool(
        self,
        ctx: ToolContext,
        tool: str,
        arguments: Mapping[str, Any],
        proceed: Callable[[], Awaitable[Any]],
    ) -> Any:
        attributes = genai.operation("execute_tool", ctx.run, ctx.path[-1], ctx.session)
        attributes |= {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": ctx.key}
        if self.content:
            attributes["gen_ai.tool.call.arguments"] = genai.text(to_json(arguments))
        span = self.tracer.start_span(f"execute_tool {tool}", attributes=attributes)
        with self._during(span):
            value = await proceed()
            if self.content:
                result = genai.text(result_of(value).text)
                span.set_attribute("gen_ai.tool.call.result", result)
            return value

    async def observe(self, ctx: RunContext, observation: Observation) -> None:
        """A hook's own request, such as for a summary, does not pass through `around_model`."""
        if isinstance(ctx, ModelContext) and observation.phase != "start" and not _in_chat.get():
            span = self._chat(ctx, time.time_ns() - int(observation.seconds * 1e9))
            if observation.usage:
                span.set_attributes(genai.usage(observation.usage))
            if error := observation.error:
                self.fail(span, type(error).__name__, describe(error))
            span.end()

    def fail(self, span: Span, kind: str, text: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, text if self.content else None)

    def _chat(self, ctx: ModelContext, began: int | None = None) -> Span:
        attributes = genai.operation("chat", ctx.run, ctx.path[-1], ctx.session)
        attributes |= genai.model(ctx.model)
        return self.tracer.start_span(
            f"chat {ctx.model.name}", kind=SpanKind.CLIENT, attributes=attributes, start_time=began
        )

    @contextmanager
    def _during(self, span: Span) -> Iterator[Span]:
        # Left to itself, OpenTelemetry records an exception's text, which may quote a message.
        with use_span(span, True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except Asked:
                raise
            except BaseException as error:
                self.fail(span, type(error).__name__, describe(error))
                raise
