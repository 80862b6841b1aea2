"""Span attributes, as OpenTelemetry's GenAI conventions name and shape them."""

from collections.abc import Sequence
from typing import Any

from signoff.define.model import Message, Model, Reply
from signoff.events import Usage
from signoff.text import cut, text_of, to_json
from signoff.wire import to_stored

Attributes = dict[str, Any]

# Collectors refuse a large batch whole, with the other spans in it.
_LONGEST_TEXT = 20_000


def operation(name: str, run: str, agent: str, session: str | None) -> Attributes:
    return {
        "gen_ai.operation.name": name,
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": session or run,
        "gen_ai.provider.name": "openai",  # The conventions' name for the API, whoever serves it.
        "signoff.run": run,
    }


def model(model: Model) -> Attributes:
    settings = {
        "gen_ai.provider.name": "anthropic" if model.api == "anthropic" else "openai",
        "gen_ai.request.model": model.name,
        "gen_ai.request.temperature": model.temperature,
        "gen_ai.request.max_tokens": model.max_tokens,
    }
    return {name: value for name, value in settings.items() if value is not None}


def usage(usage: Usage) -> Attributes:
    counts = {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "signoff.cost": usage.cost,
    }
    return {name: value for name, value in counts.items() if value is not None}


def input_messages(messages: Sequence[Message]) -> Attributes:
    return {"gen_ai.input.messages": to_json([_message(each) for each in messages])}


def output_messages(reply: Reply, model: Model) -> Attributes:
    message = _message(to_stored(reply, model)) | {"finish_reason": reply.finish_reason or "stop"}
    return {"gen_ai.output.messages": to_json([message])}


def text(value: str) -> str:
    return cut(value, _LONGEST_TEXT)


def _message(message: Message) -> dict[str, Any]:
    words = text(text_of(message))
    parts: list[dict[str, Any]] = [{"type": "text", "content": words}] if words else []
    if message["role"] == "tool":
        parts = [
            {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": words}
        ]
    for call in message.get("tool_calls") or ():
        parts.append({**call.get("function", {}), "type": "tool_call", "id": call.get("id")})
    return {"role": message["role"], "parts": parts}
