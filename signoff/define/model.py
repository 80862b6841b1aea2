"""A model, what is sent to it, and what comes back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, Literal, NotRequired, TypedDict, get_args

from signoff.events import Usage

Message = dict[str, Any]
"""One message in OpenAI's chat format."""

Api = Literal["chat", "responses", "anthropic"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

SMALLEST_BUDGET = 1024


class Prices(TypedDict):
    """Dollars for a million tokens. The two for the cache are `input`'s unless given."""

    input: float
    output: float
    cached: NotRequired[float]
    cache_write: NotRequired[float]


@dataclass(frozen=True)
class Model:
    """A model, and the endpoint that serves it.

    Args:
        api: OpenAI's chat completions or Responses, or Anthropic's Messages.
        base_url: By default `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`, or else the provider's own.
        api_key_env: The environment variable, on the worker, that holds the key. By default
            `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, but none if `base_url` is another provider's.
        reasoning: How hard the model thinks. Anthropic's API also takes a budget in tokens.
        prices: For a model whose list price is unknown, or is not what you pay.
        extra_body: More fields for each request.
        query: Query parameters, such as Azure's `api-version`.
        first_token_timeout: Seconds that the model may think in silence. By default 300, or
            `idle_timeout` if that is more.
        idle_timeout: Seconds that a stream may stay silent once the model is writing.
        timeout: Seconds for one whole attempt.
    """

    name: str
    _: KW_ONLY
    api: Api = "chat"
    base_url: str | None = None
    api_key_env: str = ""
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning: Effort | int | None = None
    prices: Prices | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    connect_timeout: float = 10
    first_token_timeout: float | None = None
    idle_timeout: float = 60
    timeout: float = 900

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise ValueError("A model needs a name, as its endpoint knows it.")
        if self.api not in get_args(Api):
            raise ValueError(f"{self.name}: api is one of {get_args(Api)}, not {self.api!r}.")
        if self.api_key_env and not self.api_key_env.isidentifier():  # Not quoted: it may be a key.
            raise ValueError(f"{self.name}: api_key_env takes the name of a variable, not a key.")
        for limit in ("connect_timeout", "first_token_timeout", "idle_timeout", "timeout"):
            seconds = getattr(self, limit)
            if (limit, seconds) != ("first_token_timeout", None) and not seconds > 0:
                raise ValueError(f"{self.name}: {limit} must be more than 0 seconds.")
        if self.reasoning not in (None, *get_args(Effort)) and not _is_budget(self):
            raise ValueError(
                f"{self.name}: reasoning is one of {get_args(Effort)}, not {self.reasoning!r}. "
                f"api='anthropic' also takes from {SMALLEST_BUDGET} tokens to under max_tokens."
            )
        if self.prices is not None and not _are_prices(self.prices):
            raise ValueError(
                f"{self.name}: prices are dollars for a million tokens, like {{'input': 2, "
                "'output': 10}, and optionally 'cached' and 'cache_write'."
            )


def model_named(name: str) -> Model:
    """The model that a name stands for: `NAME`, `responses:NAME` or `anthropic:NAME`."""
    for api in ("responses", "anthropic"):
        if name.startswith(f"{api}:"):
            return Model(name.removeprefix(f"{api}:").strip(), api=api)
    return Model(name)


def is_amount(value: object) -> bool:
    """Whether `value` can be a number of dollars."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return False
    return 0 <= float(value) < math.inf


def _is_budget(model: Model) -> bool:
    if model.api != "anthropic" or not isinstance(model.reasoning, int):
        return False
    return SMALLEST_BUDGET <= model.reasoning < (model.max_tokens or math.inf)


def _are_prices(given: object) -> bool:
    return (
        isinstance(given, Mapping)
        and {"input", "output"} <= given.keys() <= Prices.__annotations__.keys()
        and all(map(is_amount, given.values()))
    )


@dataclass(frozen=True)
class ModelRequest:
    """One request. `messages` starts with the instruction; `tools` is in OpenAI's format."""

    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class ToolCall:
    """A call as the model proposed it. `arguments` is its JSON text, which may be broken."""

    id: str
    name: str
    arguments: str
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """A finished reply. `extra` holds the fields that only the model that sent them knows."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    finish_reason: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
