"""What an attempt used, under whichever names its server reports that, and what it cost."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from signoff.define.model import Model
from signoff.events import Usage
from signoff.wire.address import base_url
from signoff.wire.values import as_dict

_TICKS_A_DOLLAR = 1e10
_MILLION = 1_000_000


@dataclass
class Tally:
    """`cache_writes` is part of the prompt's tokens, and matters only for their price."""

    usage: Usage = field(default_factory=Usage)
    cache_writes: int = 0

    def count(self, given: dict[str, Any]) -> None:
        """Counts are running totals, however often they come."""
        counts = dict(given)
        for name in ("prompt", "input", "completion", "output"):
            details = as_dict(given.get(f"{name}_tokens_details"))
            counts |= {key: n for key, n in details.items() if n and key not in given}

        def most(so_far: int, *names: str) -> int:
            return max([so_far, *(as_count(counts.get(name)) for name in names)])

        old = self.usage
        read = most(old.prompt_tokens, "prompt_tokens", "input_tokens")
        written = most(old.completion_tokens, "completion_tokens", "output_tokens")
        cached = most(
            old.cached_tokens, "cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens"
        )
        cost = _cost(given)
        self.usage = Usage(
            read,
            written,
            most(max(old.total_tokens, read + written), "total_tokens"),
            min(cached, read),
            most(old.reasoning_tokens, "reasoning_tokens", "thinking_tokens"),
            old.cost if cost is None else cost,
        )
        writes = most(self.cache_writes, "cache_write_tokens", "cache_creation_input_tokens")
        self.cache_writes = min(writes, read - self.usage.cached_tokens)

    def priced(self, model: Model) -> Usage:
        """With its cost: the provider's figure, else by the user's prices, else by list prices."""
        if self.usage.cost is not None or not self.usage.total_tokens:
            return self.usage
        read, cached = self.usage.prompt_tokens, self.usage.cached_tokens
        written = self.usage.total_tokens - read  # Some servers count reasoning in the total alone.
        return replace(self.usage, cost=_price(model, read, cached, self.cache_writes, written))


def has_price(model: Model) -> bool:
    return _price(model, 1, 0, 0, 1) is not None


def as_count(value: Any) -> int:
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0


def _cost(usage: dict[str, Any]) -> float | None:
    """The provider's own figure, in dollars."""
    if (ticks := _amount(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / _TICKS_A_DOLLAR
    given = usage.get("cost", usage.get("estimated_cost"))
    cost = _amount(given.get("total_cost") if isinstance(given, dict) else given)
    if cost is not None and usage.get("is_byok"):  # A router's fee, beside the model's own bill.
        upstream = _amount(as_dict(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e18 else None


def _price(model: Model, read: int, cached: int, cache_writes: int, written: int) -> float | None:
    if prices := model.prices:
        plain = float(prices["input"])
        total = (
            (read - cached - cache_writes) * plain
            + cached * float(prices.get("cached", plain))
            + cache_writes * float(prices.get("cache_write", plain))
            + written * float(prices["output"])
        )
        return round(total / _MILLION, 12)

    import genai_prices  # Its table takes a while to load, which only a worker should pay.

    usage = genai_prices.Usage(
        input_tokens=read,
        cache_read_tokens=cached,
        cache_write_tokens=cache_writes,
        output_tokens=written,
    )
    # Behind an address that the library doesn't know, such as a proxy's, the name decides.
    for url in (base_url(model), None):
        with suppress(LookupError, ValueError):
            price = genai_prices.calc_price(usage, model.name, provider_api_url=url).total_price
            return float(price) or None  # It gives 0 for a model that it lists without prices.
    return None
