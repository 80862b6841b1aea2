"""OpenAI's chat completions API."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from signoff.define.model import Message, Model, ModelRequest
from signoff.text import text_of
from signoff.wire.assembly import Assembly, raise_if_bare_error, raise_if_error
from signoff.wire.history import Body, parts_of, prepare
from signoff.wire.prose import Increments, ThinkTags
from signoff.wire.schemas import portable_tools
from signoff.wire.values import BROKEN, as_dict, as_dicts, as_text, merge, parse

_DELTA_FIELDS = frozenset({"role", "content", "refusal", "tool_calls", "function_call", "index"})
_CALL_FIELDS = frozenset({"index", "id", "type", "function", "name", "arguments"})
_REASONING = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "reasoning_details")

# Sent only once a server has asked for the field. The signature is Gemini's documented stand-in.
_PLACEHOLDERS: dict[str, dict[str, Any]] = {
    "missing_reasoning": {"reasoning_content": " "},
    "missing_signature": {
        "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
    },
}
_ORDER = {"own_reasoning": -1, "empty_content": 1}


def build_body(model: Model, request: ModelRequest, without: Collection[str] = ()) -> Body:
    body, optional = Body("/chat/completions", without, model.extra_body), set[str]()
    messages = [_turn(m, without, optional) for m in prepare(request.messages, model, without)]
    messages = _as_accepted(list(_files_after_results(messages)), body)
    body.add(model=model.name, messages=messages)
    body.add(tools=portable_tools(request.tools) or None)
    body.tries("chat_completions")
    if "stream" not in without:
        body.offer(stream_options={"include_usage": True}, stream=True)
    if "max_tokens" in without:  # Its newer name.
        body.add(max_completion_tokens=model.max_tokens)
    body.offer(max_tokens=model.max_tokens)
    body.offer(temperature=model.temperature)
    body.offer(reasoning_effort=body.effort(model.reasoning))
    # Beside tools, a response format keeps the model from calling them on several servers.
    if request.output_schema is not None and not request.tools:
        schema = {"name": "output", "schema": request.output_schema}
        body.offer(response_format={"type": "json_schema", "json_schema": schema})
    for name in sorted(optional, key=lambda name: (_ORDER.get(name, 0), name)):
        body.tries(name)
    return body


def _turn(message: Message, without: Collection[str], optional: set[str]) -> Message:
    """Puts back the fields that the model sent with it. Adds to `optional` what may be refused."""

    def restored(prepared: dict[str, Any], gap: str) -> dict[str, Any]:
        extra = as_dict(prepared.pop("_extra", None))
        extra = {name: value for name, value in extra.items() if name != "_starts_afresh"}
        optional.update(extra, ["own_reasoning"] if extra else [])
        kept = {name: value for name, value in extra.items() if name not in without}
        return {**(_PLACEHOLDERS[gap] if gap in without else {}), **kept, **prepared}

    if message.get("role") != "assistant" and "_extra" not in message:
        return message
    optional.update(("tool_call_id", *_PLACEHOLDERS))
    sent = restored(message, "missing_reasoning")
    if sent.get("content") is None:
        sent["content"] = ""
    if calls := sent.get("tool_calls"):
        sent["tool_calls"] = [restored(call, "missing_signature") for call in calls]
        if not text_of(sent).strip():
            optional.add("empty_content")
            if "empty_content" in without:
                del sent["content"]
    return sent


def _files_after_results(messages: list[Message]) -> Iterator[Message]:
    """A tool's message can hold only text, and nothing may come between a reply's results."""
    for are_results, run in groupby(messages, lambda message: message.get("role") == "tool"):
        moved: list[dict[str, Any]] = []
        for message in run:
            parts = parts_of(message) if are_results else []
            if files := [part for part in parts if part.get("type") != "text"]:
                note = "(The files of this result follow in the next message.)"
                message = {**message, "content": f"{text_of(message)}\n{note}".lstrip()}
                source = f"The tool call {message.get('tool_call_id')} returned these files:"
                moved += [{"type": "text", "text": source}, *files]
            yield message
        if moved:
            yield {"role": "user", "content": moved}


def _as_accepted(messages: list[Message], body: Body) -> list[Message]:
    """Mistral takes no user's message right after a tool's, and Gemini a PDF only as an image."""

    def part(given: dict[str, Any]) -> dict[str, Any]:
        url = as_dict(given.get("file")).get("file_data")
        as_image = {"type": "image_url", "image_url": {"url": url}}
        return as_image if url and not body.tries("file_part") else given

    sent: list[Message] = []
    for message in messages:
        roles = [each.get("role") for each in (*sent[-1:], message)]
        if roles == ["tool", "user"] and not body.tries("user_after_tool"):
            sent.append({"role": "assistant", "content": "I have read the results."})
        has_parts = isinstance(message.get("content"), list)
        sent.append(
            message | {"content": [*map(part, parts_of(message))]} if has_parts else message
        )
    return sent


@dataclass
class ChatAssembly(Assembly):
    def __post_init__(self) -> None:
        self._extra: dict[str, Any] = {}
        self._streamed: set[str] = set()
        self._fragments = _Fragments(self.offered)
        self._increments = Increments()
        self._tags = ThinkTags(self._emit, self._take_back)

    @property
    def has_ended(self) -> bool:
        return self.done or bool(self.finish_reason)

    def _read(self, event: dict[str, Any]) -> None:
        if (piece := _only_text(event)) and not self.finish_reason:
            self._streamed.add("content")
            self._add_text(piece, is_last=False)
            return
        choices = as_dicts(event.get("choices"))
        for holder in (event, *choices, as_dict(event.get("x_groq"))):
            if usage := holder.get("usage"):
                self.tally.count(as_dict(usage))
            raise_if_error(holder)
        if not choices:
            raise_if_bare_error(event)
        if event.get("choices") is None:
            self.stray = event
        for choice in choices:
            self._add_choice(choice)

    def _end(self) -> dict[str, Any]:
        self._tags.feed(self._increments.flush())
        self._tags.flush()
        self._is_call_cut = self._fragments.is_cut
        for call in self._fragments.finish():
            self._add_call(call.id, call.name, call.arguments, call.extra)
        return self._extra

    def _add_choice(self, choice: dict[str, Any]) -> None:
        reason = as_text(choice.get("finish_reason"))
        reason = "" if reason.lower() in ("null", "none") else reason
        delta = as_dict(choice.get("delta"))
        self._streamed.update(key for key, value in delta.items() if value)
        self._add_delta(delta, is_last=bool(reason) or self.has_ended)
        if message := as_dict(choice.get("message")):  # After deltas, it says them again.
            self._add_delta({k: v for k, v in message.items() if k not in self._streamed}, True)
        # A gateway may add its own "stop" after the model's "length".
        if reason and not (self.finish_reason and reason == "stop"):
            self.finish_reason = reason

    def _add_delta(self, delta: dict[str, Any], is_last: bool) -> None:
        # Some servers send the same reasoning under two names.
        for key in _REASONING:
            if key in delta and (thought := _words(delta[key])):
                self._emit("reasoning", self._advance(thought))
                break
        self._add_content(delta.get("content"), is_last)
        if refusal := as_text(delta.get("refusal")):
            self._refusal += self._advance(refusal)
        for fragment in as_dicts(delta.get("tool_calls") or delta.get("function_call") or None):
            self._advance(str(as_dict(fragment.get("function")).get("arguments") or " "))
            self._fragments.add(fragment)
        merge(self._extra, delta, skip=_DELTA_FIELDS)

    def _add_content(self, content: Any, is_last: bool) -> None:
        if isinstance(content, list):
            for part in content:
                self._add_content(part, is_last)
        elif isinstance(content, dict):
            if content.get("type") == "refusal":
                self._refusal += as_text(content.get("refusal"))
            elif as_text(content.get("type")).startswith(("think", "reason")):
                self._emit("reasoning", self._advance(_words(content)))
            else:
                self._add_content(content.get("text"), is_last)
        elif content not in (None, ""):  # A proxy may have parsed "4" into a number.
            self._add_text(str(content), is_last)

    def _add_text(self, piece: str, is_last: bool) -> None:
        new = self._increments.feed(piece, is_last)
        self._advance(new or " ")
        self._tags.feed(new)

    def _take_back(self) -> bool:
        """Turn the text so far into reasoning, if the caller can be told."""
        if self._text:
            if self.on_discard is None:
                return False
            self.on_discard()
            self._emit("reasoning", "".join(self._text))
            self._text.clear()
        return True


def _only_text(event: dict[str, Any]) -> str:
    """The text of an event that says nothing else, as nearly all do."""
    try:
        [choice] = event["choices"]
        delta = choice["delta"]
        others = event.get("usage") or event.get("error") or event.get("x_groq")
        others = others or choice.get("usage") or choice.get("error") or choice.get("message")
        if others or choice.get("finish_reason"):
            return ""
        for key, value in delta.items():
            if value is not None and key != "content" and key != "role":
                return ""
        return as_text(delta["content"])
    except (KeyError, TypeError, ValueError, AttributeError):
        return ""


def _words(value: Any) -> str:
    """The text in a string, a part or a list of parts."""
    if isinstance(value, list):
        return "".join(map(_words, value))
    if isinstance(value, dict):
        keys = ("text", "thinking", "reasoning", "summary", "content")
        return next((_words(value[key]) for key in keys if value.get(key)), "")
    return as_text(value)


@dataclass
class _Partial:
    index: Any
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    follows: "_Partial | None" = None
    """A whole call that this one may turn out to restate."""

    @property
    def arguments(self) -> str:
        """The first reading that is a JSON object, or else the text as it came, never patched."""
        for text in _readings(self.pieces):
            value = parse(text) if text.strip() else None
            while isinstance(value, str):  # Encoded more than once.
                text, value = value, parse(value) if value.strip() else None
            if value is None:
                return "{}"
            if isinstance(value, dict):
                return text
        return "".join(self.pieces)

    @property
    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith(("}", '"')):
            return False
        return isinstance(parse(self.arguments), dict)


class _Fragments:
    """Makes a reply's calls of fragments, where neither index nor id can be trusted alone.

    `offered` tells a whole tool name from a piece of one.
    """

    def __init__(self, offered: Collection[str]) -> None:
        self._offered = offered
        self._calls: list[_Partial] = []

    @property
    def is_cut(self) -> bool:
        """Whether a call could have gone on. Empty arguments count: they may be cut too."""
        return any(parse("".join(call.pieces)) is BROKEN for call in self._calls)

    def add(self, fragment: dict[str, Any]) -> None:
        function = as_dict(fragment.get("function")) or fragment
        index, id = fragment.get("index"), str(fragment.get("id") or "").strip()
        name, given = as_text(function.get("name")), function.get("arguments")
        piece = given if isinstance(given, str | None) else json.dumps(given, ensure_ascii=False)

        call = self._find(index, id, name)
        if call is None or self._starts_another(call, id, name, piece or ""):
            follows = call if call and id in ("", call.id) else None
            call = _Partial(index, id, follows=follows)
            self._calls.append(call)
        call.id = call.id or id
        call.name = _longer(call.name, name)
        if piece:
            call.pieces.append(piece)
        merge(call.extra, fragment, skip=_CALL_FIELDS)

    def finish(self) -> list[_Partial]:
        kept: list[_Partial] = []
        for call in self._calls:
            if first := next((other for other in kept if _restates(call, other)), None):
                merge(first.extra, call.extra)
            elif call.name or call.pieces:
                kept.append(call)
        return kept

    def _find(self, index: Any, id: str, name: str) -> _Partial | None:
        """The call that a fragment would belong to, if it doesn't start one."""
        latest = self._calls[::-1]
        placed = [call for call in latest if index in (None, call.index)]
        # Calls may share an id, so a fragment with a name is only matched within its index.
        for call in placed if name else placed + latest:
            if id and call.id == id:
                return call
        if placed:
            return placed[0]
        # A new index with no name: the server numbers its fragments, or only some of them.
        if latest and not name and not id and not latest[0].is_whole:
            return latest[0]
        return None

    def _starts_another(self, call: _Partial, id: str, name: str, piece: str) -> bool:
        new_id = bool(id and call.id and id != call.id)
        if not name or not call.name:
            return new_id and call.is_whole
        if name != call.name:
            return call.is_whole or not self._is_more_name(call, name, new_id)
        if new_id:  # Some servers make up an id for each fragment.
            return not piece or call.is_whole or (bool(call.pieces) and piece.startswith('{"'))
        opens = piece.lstrip()[:1] in ("", "{")
        return opens and call.is_whole and call.pieces != ["{}"]

    def _is_more_name(self, call: _Partial, name: str, new_id: bool) -> bool:
        if new_id and name in self._offered:
            return False
        if call.name not in self._offered and not call.pieces:
            return True
        return any(tool.startswith(_longer(call.name, name)) for tool in self._offered)


def _longer(name: str, piece: str) -> str:
    return piece if piece.startswith(name) else name + piece


def _restates(call: _Partial, first: _Partial) -> bool:
    if call.name != first.name:
        return False
    if call.follows is first and (not call.pieces or (call.id and call.pieces == ["{}"])):
        return True
    related = call.follows is first or (call.id != "" and call.id == first.id)
    return related and parse(call.arguments) == parse(first.arguments)


def _readings(pieces: list[str]) -> Iterator[str]:
    yield "".join(pieces)
    if len(pieces) < 2:
        return
    *earlier, last = pieces
    if all(b.startswith(a) for a, b in pairwise(pieces)):  # Each holds all so far.
        yield last
    before = "".join(earlier)
    if last.startswith(before) or parse(last) == as_dict(parse(before)) != {}:  # Said again, whole.
        yield last
    if pieces[0] == "{}":  # A placeholder, before or after.
        yield "".join(pieces[1:])
    if last == "{}" and before.rstrip().endswith("}"):
        yield before
