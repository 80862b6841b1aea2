"""The server's side of each wire: a request in chat's form, and a scripted reply as events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from signoff.define.model import Api, Message, ToolCall
from signoff.text import text_of, to_json

Event = dict[str, Any]


@dataclass(frozen=True)
class Said:
    """A reply. A script has no tokenizer, so `read` counts messages, and one token is written."""

    model: str
    turn: int
    text: str
    calls: Sequence[ToolCall]
    read: int

    @property
    def pieces(self) -> list[str]:
        return [self.text[start : start + 16] for start in range(0, len(self.text), 16)]


def api_of(path: str) -> Api:
    last = path.partition("?")[0].rpartition("/")[2]
    return "responses" if last == "responses" else "anthropic" if last == "messages" else "chat"


def as_chat(api: Api, request: dict[str, Any]) -> list[Message]:
    """The request's words, calls and results, so that one script serves every wire."""
    if api == "chat":
        return list(request["messages"])
    messages: list[Message] = []
    for new in _from_responses(request) if api == "responses" else _from_anthropic(request):
        if messages and messages[-1]["role"] == new["role"] == "assistant":
            messages[-1]["content"] += new["content"]
            if "tool_calls" in new:
                messages[-1].setdefault("tool_calls", []).extend(new["tool_calls"])
        else:
            messages.append(new)
    return messages


def events(api: Api, said: Said) -> Iterator[Event | str]:
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api](said)


def _from_responses(request: dict[str, Any]) -> Iterator[Message]:
    given = request["input"]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        if item.get("type") == "function_call":
            yield _call(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            yield _result(item["call_id"], item["output"])
        elif "role" in item:
            yield {"role": item["role"], "content": _words(item["content"])}


def _from_anthropic(request: dict[str, Any]) -> Iterator[Message]:
    if system := request.get("system"):
        yield {"role": "system", "content": _words(system)}
    for message in request["messages"]:
        given = message["content"]
        for block in [{"type": "text", "text": given}] if isinstance(given, str) else given:
            if block["type"] == "tool_use":
                yield _call(block["id"], block["name"], to_json(block["input"]))
            elif block["type"] == "tool_result":
                yield _result(block["tool_use_id"], block.get("content", ""))
            elif block["type"] in ("text", "server_tool_use"):
                yield {"role": message["role"], "content": block.get("text", "")}


def _call(id: str, name: str, arguments: str) -> Message:
    made = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [made]}


def _result(id: str, content: Any) -> Message:
    return {"role": "tool", "tool_call_id": id, "content": _words(content)}


def _words(content: Any) -> str:
    return text_of({"content": content})


def _chat(said: Said) -> Iterator[Event | str]:
    def chunk(delta: dict[str, Any], finish: str | None = None) -> Event:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"object": "chat.completion.chunk", "model": said.model, "choices": [choice]}

    for piece in said.pieces:
        yield chunk({"content": piece})
    for index, made in enumerate(said.calls):
        entry = _call(made.id, made.name, made.arguments)["tool_calls"][0]
        yield chunk({"tool_calls": [{"index": index, **entry}]})
    usage = {"prompt_tokens": said.read, "completion_tokens": 1, "total_tokens": said.read + 1}
    yield {**chunk({}, "tool_calls" if said.calls else "stop"), "usage": usage}
    yield "data: [DONE]"


def _responses(said: Said) -> Iterator[Event]:
    response = {"id": f"resp_{said.turn}", "object": "response", "model": said.model}
    yield {"type": "response.created", "response": {**response, "output": []}}
    output: list[dict[str, Any]] = []

    def item(whole: Event, empty: Event, *inside: Event) -> Iterator[Event]:
        at = {"output_index": len(output)}
        yield {"type": "response.output_item.added", **at, "item": whole | empty}
        yield from ({**event, **at, "item_id": whole["id"]} for event in inside)
        output.append(whole | {"status": "completed"})
        yield {"type": "response.output_item.done", **at, "item": output[-1]}

    if said.text:
        part = {"type": "output_text", "text": said.text, "annotations": []}
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        yield from item(
            {"id": f"msg_{said.turn}", "type": "message", "role": "assistant", "content": [part]},
            {"content": []},
            delta | {"type": "response.content_part.added", "part": part | {"text": ""}},
            *(delta | {"delta": piece} for piece in said.pieces),
        )
    for made in said.calls:
        call = {"call_id": made.id, "name": made.name, "arguments": made.arguments}
        yield from item(
            {"id": f"fc_{made.id}", "type": "function_call", **call},
            {"arguments": ""},
            {"type": "response.function_call_arguments.delta", "delta": made.arguments},
        )
    usage = {"input_tokens": said.read, "output_tokens": 1, "total_tokens": said.read + 1}
    ending = {"status": "completed", "output": output, "usage": usage}
    yield {"type": "response.completed", "response": response | ending}


def _anthropic(said: Said) -> Iterator[Event]:
    message = {"id": f"msg_{said.turn}", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": said.read, "output_tokens": 1}
    yield {"type": "message_start", "message": {**message, "model": said.model, "usage": usage}}
    blocks: list[tuple[Event, list[Event]]] = []
    if said.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in said.pieces]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for made in said.calls:
        start = {"type": "tool_use", "id": made.id, "name": made.name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": made.arguments}]))
    for index, (block, inside) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in inside)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if said.calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}
