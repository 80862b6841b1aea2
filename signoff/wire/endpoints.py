"""One streamed attempt at a model. Retries are Temporal's.

The request goes through the provider's own SDK, and the response is read raw.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import httpx2
import pydantic_core

from signoff.define.model import Api, Model, ModelRequest, Reply
from signoff.errors import missing_extra
from signoff.text import describe, to_json
from signoff.wire import anthropic, chat, responses
from signoff.wire.address import Address, address, identity
from signoff.wire.aliases import Aliases
from signoff.wire.assembly import GO_ON, Assembly, EmptyReply, OnDelta, endless
from signoff.wire.connections import Client, Pace
from signoff.wire.faults import ErrorInBody, ModelFault, classify, redact
from signoff.wire.history import Body, apis_used
from signoff.wire.sse import Decoder
from signoff.withheld import withheld

WIRES: dict[Api, tuple[Callable[[Model, ModelRequest, Collection[str]], Body], type[Assembly]]] = {
    "chat": (chat.build_body, chat.ChatAssembly),
    "responses": (responses.build_body, responses.ResponsesAssembly),
    "anthropic": (anthropic.build_body, anthropic.AnthropicAssembly),
}

MAX_RESPONSE_BYTES = 200_000_000

_KEEP_ALIVE_PATIENCE = 5  # Keep-alives hold a stream open for this many times the limit on silence.
_FIRST_TOKEN = 300
_WAIT_FOR_USAGE = 10
_WAIT_FOR_CLOSE = 0.25
_LONGEST_REST = 0.5

# These say something about one conversation, and nothing about the model.
_NOT_REMEMBERED = frozenset({"own_reasoning", "thinking_in_turn", "silence"})


class Endpoints:
    """A worker's connections to its models, and what it has learnt about each."""

    def __init__(self) -> None:
        import openai  # It takes half a second, which only a worker should pay.

        self._http = Client()
        self._sdks: dict[str, ModuleType] = {"openai": openai}
        self._clients: dict[tuple[str, str], Any] = {}
        self._blamed: dict[tuple[str, Api], set[str]] = defaultdict(set)
        self._refused: dict[tuple[str, Api], set[str]] = defaultdict(set)
        self._need_responses: set[str] = set()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def complete(
        self,
        model: Model,
        request: ModelRequest,
        on_delta: OnDelta,
        without: Collection[str] = (),
        on_discard: Callable[[], None] | None = None,
        pace: Pace | None = None,
    ) -> Reply:
        """Stream one reply through `on_delta` and return it, or raise `ModelFault`.

        Args:
            without: Optional fields to leave out, as named by `ModelFault.drop`. Once that has
                worked, they stay out of later requests like this one.
            on_discard: Called if the deltas so far turn out to be reasoning whose opening tag was
                in the prompt. They are void. Without it, such reasoning stays in the text.
            pace: Deltas come in batches, twice a second and whenever this is hurried.
        """
        who = _likeness(model, request)
        has_results = any(message.get("role") == "tool" for message in request.messages)
        if urged := has_results and "silence" in without:
            request = replace(request, messages=[*request.messages, GO_ON])
        offered = [tool.get("function", {}).get("name", "") for tool in request.tools]

        async def ask(api: Api) -> Reply:
            """One request over `api`, less what this model has refused there."""
            build_body, new_assembly = WIRES[api]
            where, assembly = address(model), new_assembly(on_delta, offered, on_discard)
            await self._load(where.sdk)
            left_out = self._refused[who, api].union(without)
            is_strict = api == "anthropic" or "property_names" in left_out
            aliases = Aliases(request) if is_strict else None
            sent = aliases.request if aliases else request
            body = build_body(replace(model, api=api), sent, left_out)
            if request.tools and not aliases:
                body.optional.insert(0, "property_names")  # A gateway may pass them on to Claude.
            try:
                await self._send(model, where, body, assembly, pace or Pace())
                reply = aliases.undone(assembly.finish()) if aliases else assembly.finish()
            except ModelFault as raw:
                reason = redact(raw.reason, where.secrets)
                fault = replace(raw, reason=reason, usage=assembly.tally.priced(model))
                if isinstance(fault, EmptyReply) and has_results and not urged:
                    fault.drop = "silence"
                if fault.drop and not fault.is_guess:
                    self._blamed[who, api].add(fault.drop)
            else:
                self._refused[who, api] |= (left_out & self._blamed[who, api]) - _NOT_REMEMBERED
                marks = {"_starts_afresh": True} if "own_reasoning" in without else {}
                marks |= {"_urged": True} if urged and api == "anthropic" else {}
                usage = assembly.tally.priced(model)
                return replace(reply, usage=usage, extra={**reply.extra, **marks})
            # Raised out here so that it has no context: those exceptions may quote the key.
            raise fault

        if model.api != "chat":
            return await ask(model.api)
        # The transcript remembers for a worker that has only just started.
        if who in self._need_responses or "responses" in apis_used(request.messages, model):
            return await ask("responses")
        try:
            return await ask("chat")
        except ModelFault as fault:
            if fault.drop != "chat_completions":
                raise
        self._need_responses.add(who)
        try:
            return await ask("responses")
        except ModelFault as fault:
            if not fault.transient:  # A proxy may pass the advice on, and not serve that path.
                self._need_responses.discard(who)
            raise

    async def _load(self, sdk: str) -> None:
        if sdk not in self._sdks:
            try:
                # In a thread, or no step on this worker could send its heartbeat meanwhile.
                self._sdks[sdk] = await asyncio.to_thread(import_module, sdk)
            except ImportError:
                raise ModelFault(str(missing_extra("This model", sdk))) from None

    async def _send(
        self, model: Model, where: Address, body: Body, assembly: Assembly, pace: Pace
    ) -> None:
        """Give `assembly` the response, or raise a `ModelFault` that may still quote a secret."""
        sdk = self._sdks[where.sdk]
        variable = where.key_variable or "a variable that Model(api_key_env=) names"
        explain = partial(classify, optional=body.optional, key_variable=variable)
        options = {
            "headers": dict.fromkeys(("Authorization", *where.withheld), sdk.omit) | where.headers,
            "params": where.query,
            "timeout": httpx2.Timeout(None, connect=model.connect_timeout),
        }
        clock = _Clock(model, streamed=bool(body.fields.get("stream")))
        try:
            async with clock.limit:
                post = partial(self._client(where).post, cast_to=httpx2.Response, stream=True)
                response = await post(body.path, content=_encode(body.fields), options=options)
                async with aclosing(response):
                    await _read(response, assembly, clock, pace)
        except sdk.APIStatusError as error:
            raise explain(error.status_code, error.response.text, error.response.headers) from None
        except ErrorInBody as error:
            raise explain(200, error.args[0], response.headers) from None
        except (sdk.APIError, httpx2.HTTPError, OSError) as error:
            if assembly.has_ended or assembly.done:  # Only the usage or the goodbye was lost.
                return
            if isinstance(error, sdk.APIError):  # Anthropic's SDK raises its own in mid-stream too.
                cause = error.__cause__
                error = cause if isinstance(cause, httpx2.HTTPError) else OSError(error)
            raise (clock.fault() if clock.limit.expired() else _broken(where, error)) from None

    def _client(self, where: Address) -> Any:
        key = (where.sdk, str(where.url))
        if key not in self._clients:
            sdk = self._sdks[where.sdk]
            # Each request brings its own key, so a rotated one takes effect at once.
            options = {"api_key": "unused", "max_retries": 0, "http_client": self._http}
            self._clients[key] = (
                sdk.AsyncAnthropic(base_url=key[1], open_telemetry=False, **options)
                if where.sdk == "anthropic"
                else sdk.AsyncOpenAI(base_url=key[1], **options)
            )
        return self._clients[key]


def _likeness(model: Model, request: ModelRequest) -> str:
    """What is learnt holds only for requests that share this.

    A refusal may be of one value or one schema, of a field beside tools, or of one account.
    """
    return repr((identity(model), vars(model), bool(request.tools) or request.output_schema))


class _Clock:
    """The limits on one attempt's time, as one deadline that moves."""

    def __init__(self, model: Model, streamed: bool) -> None:
        self._now = asyncio.get_running_loop().time
        first = model.first_token_timeout or max(_FIRST_TOKEN, model.idle_timeout)
        self._seconds = {
            "timeout": model.timeout,
            "first_token_timeout": first if streamed else model.timeout,
            "idle_timeout": model.idle_timeout if streamed else model.timeout,
        }
        self._setting = "first_token_timeout"
        self._progress, self._progressed_at = 0, self._now()
        self._end = self._progressed_at + model.timeout
        first_end = self._progressed_at + self._seconds[self._setting]
        self.limit = asyncio.timeout_at(min(first_end, self._end))

    def heard(self, assembly: Assembly) -> None:
        now = self._now()
        if assembly.progress != self._progress:
            self._progress, self._progressed_at = assembly.progress, now
        self._setting = "first_token_timeout" if assembly.is_thinking else "idle_timeout"
        silence = self._seconds[self._setting]
        patience = silence * _KEEP_ALIVE_PATIENCE
        if assembly.done or assembly.has_ended:
            patience = _WAIT_FOR_CLOSE if assembly.done else _WAIT_FOR_USAGE
        if not self.limit.expired():
            self.limit.reschedule(min(now + silence, self._progressed_at + patience, self._end))

    @property
    def time_to_rest(self) -> float:
        """Well within the deadline, or a rest would pass for the model's silence."""
        return min(((self.limit.when() or 0) - self._now()) / 4, _LONGEST_REST)

    def fault(self) -> ModelFault:
        if self.limit.when() == self._end or self._now() >= self._end:
            reason = f"The reply timed out after {self._seconds['timeout']:g} s. Raise timeout"
        else:
            silence = self._seconds[self._setting]
            reason = f"The stream timed out: silent for {silence:g} s. Raise {self._setting}"
        return ModelFault(f"{reason} if the model needs longer.", transient=True)


async def _read(response: httpx2.Response, assembly: Assembly, clock: _Clock, pace: Pace) -> None:
    """Reads past `[DONE]`, since only a response that was read to its end frees its connection."""
    decoder, size = Decoder(assembly.add), 0
    clock.heard(assembly)
    async for packet in response.aiter_bytes():
        if not assembly.done:
            if (size := size + len(packet)) > MAX_RESPONSE_BYTES:
                raise endless(f"{MAX_RESPONSE_BYTES:,} bytes")
            decoder.feed(packet)
        clock.heard(assembly)
        await asyncio.sleep(0)  # A stream that always has more would keep a cancel waiting.
        await pace.rest(response, clock.time_to_rest)
    decoder.close()
    said = decoder.unread or assembly.stray
    if said and not (assembly.progress or assembly.finish_reason):
        raise ErrorInBody(said)


def _broken(where: Address, error: Exception) -> ModelFault:
    host = where.url.netloc.decode()
    told = withheld(error, f"the connection to {host}", redact(describe(error), where.secrets))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        reason = f"Cannot connect to {host}: {told}. Check the base URL and the server."
    else:
        reason = f"The connection to {host} broke: {told}."
        return ModelFault(reason, transient=True, blame="files")  # Some proxies' way to say 413.
    return ModelFault(reason, transient=True)


def _encode(fields: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(fields)  # Several times faster, but it refuses surrogates.
    except pydantic_core.PydanticSerializationError:
        return to_json(fields).encode()
