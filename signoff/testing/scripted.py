"""A model whose words are scripted, behind a real HTTP endpoint."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from signoff.define.model import Api, Message, Model, ToolCall
from signoff.text import text_of, to_json

_as_json = partial(json.dumps, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class _Call:
    tool: str
    arguments: dict[str, Any]


Line = str | _Call | Sequence[str | _Call] | Mapping[str, Any]
_Event = dict[str, Any]

_BY_PATH: dict[str, Api] = {"responses": "responses", "messages": "anthropic"}


def call(tool: str, /, **arguments: Any) -> _Call:
    """In a script: the model calls `tool`."""
    return _Call(tool, arguments)


class ScriptedModel:
    """Serves a script on loopback while it is open as a context manager.

    Line n answers a request that holds n assistant messages, so a retry gets the same words.
    A line is text, a `call`, a list of those, or a function from the request's JSON to a line.
    A function in last place also answers all later turns.

    It speaks whichever wire it is asked in, and `api` is the one that its `model` asks in. On any
    wire, a function finds the conversation under `messages`, in chat's form.

    A dict is a raw response: `{"status": 429, "headers": {}, "body": {}}`, or
    `{"sse": events, "then": "close" or "drop"}` with an object or a raw line for each event.

    Attributes:
        requests: The JSON of every request so far.
    """

    def __init__(
        self,
        *script: Line | Callable[[dict[str, Any]], Line],
        name: str = "scripted",
        api: Api = "chat",
    ) -> None:
        self.script = list(script)
        self.requests: list[dict[str, Any]] = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.model = Model(name, api=api, base_url=self.url, api_key_env="SIGNOFF_SCRIPTED_KEY")

    def __enter__(self) -> Self:
        self._server.answer = self._answer
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, api: Api, request: dict[str, Any]) -> Mapping[str, Any]:
        self.requests.append(request)
        messages = _as_chat(api, request)
        turn = sum(message["role"] == "assistant" for message in messages)
        if turn >= len(self.script) and not (self.script and callable(self.script[-1])):
            message = f"The script has {len(self.script)} lines, and line {turn + 1} was asked for."
            return {"status": 400, "body": {"error": {"message": message}}}
        entry = self.script[min(turn, len(self.script) - 1)]
        line = entry(request | {"messages": messages}) if callable(entry) else entry
        if isinstance(line, Mapping):
            return line
        parts = [line] if isinstance(line, str | _Call) else line
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [
            ToolCall(f"call_{turn}_{n}", each.tool, _as_json(each.arguments))
            for n, each in enumerate(part for part in parts if isinstance(part, _Call))
        ]
        stream = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api]
        return {"sse": stream(_Said(request["model"], turn, text, calls, len(messages)))}


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    answer: Callable[[Api, dict[str, Any]], Mapping[str, Any]]


class _Handler(BaseHTTPRequestHandler):
    server: _Server  # pyright: ignore[reportIncompatibleVariableOverride]
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # The worker was killed, or gave up.
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        api = _BY_PATH.get(self.path.partition("?")[0].rpartition("/")[2], "chat")
        response = self.server.answer(api, json.loads(body))
        self.send_response(response.get("status", 200))
        if "sse" in response:
            self._stream(api, response)
        else:
            self._send(response)

    def _send(self, response: Mapping[str, Any]) -> None:
        given = response.get("body", "")
        body = (given if isinstance(given, str) else json.dumps(given)).encode()
        headers = {"content-type": "application/json", **response.get("headers", {})}
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, api: Api, response: Mapping[str, Any]) -> None:
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in response["sse"]:
            line = event if isinstance(event, str) else f"data: {json.dumps(event)}"
            if isinstance(event, dict) and "type" in event and api != "chat":
                line = f"event: {event['type']}\n{line}"
            data = f"{line}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if response.get("then") == "drop":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


@dataclass(frozen=True)
class _Said:
    """A reply. A script has no tokenizer, so `read` counts messages, and one token is written."""

    model: str
    turn: int
    text: str
    calls: Sequence[ToolCall]
    read: int

    @property
    def pieces(self) -> list[str]:
        return [self.text[start : start + 16] for start in range(0, len(self.text), 16)]


def _as_chat(api: Api, request: dict[str, Any]) -> list[Message]:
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


def _from_responses(request: dict[str, Any]) -> Iterator[Message]:
    given = request["input"]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        if item.get("type") == "function_call":
            yield _call(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            yield _result(item["call_id"], item["output"])
        elif "role" in item:
            yield {"role": item["role"], "content": text_of(item)}


def _from_anthropic(request: dict[str, Any]) -> Iterator[Message]:
    if system := request.get("system"):
        yield {"role": "system", "content": text_of({"content": system})}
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
    return {"role": "tool", "tool_call_id": id, "content": text_of({"content": content})}


def _chat(said: _Said) -> Iterator[_Event | str]:
    def chunk(delta: dict[str, Any], finish: str | None = None) -> _Event:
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


def _responses(said: _Said) -> Iterator[_Event]:
    response = {"id": f"resp_{said.turn}", "object": "response", "model": said.model}
    yield {"type": "response.created", "response": {**response, "output": []}}
    output: list[dict[str, Any]] = []

    def item(whole: _Event, empty: _Event, *inside: _Event) -> Iterator[_Event]:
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


def _anthropic(said: _Said) -> Iterator[_Event]:
    message = {"id": f"msg_{said.turn}", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": said.read, "output_tokens": 1}
    yield {"type": "message_start", "message": {**message, "model": said.model, "usage": usage}}
    blocks: list[tuple[_Event, list[_Event]]] = []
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
