"""What an attempt cost: the provider's figure, else by the user's prices, else by list prices."""

from contextlib import suppress
from dataclasses import replace

from signoff.define.model import Model, Prices
from signoff.events import Usage
from signoff.wire.address import base_url
from signoff.wire.tally import Tally

_MILLION = 1_000_000


def priced(model: Model, tally: Tally) -> Usage:
    """The usage, with its cost if that can be known."""
    usage = tally.usage
    if usage.cost is not None or not usage.total_tokens:
        return usage
    # Some servers count reasoning in the total alone.
    written = usage.total_tokens - usage.prompt_tokens
    counts = usage.prompt_tokens, usage.cached_tokens, tally.cache_writes, written
    cost = _by_own(model.prices, *counts) if model.prices else _by_list(model, *counts)
    return replace(usage, cost=cost)


def has_price(model: Model) -> bool:
    return bool(model.prices) or _by_list(model, 1, 0, 0, 1) is not None


def _by_own(prices: Prices, read: int, cached: int, cache_writes: int, written: int) -> float:
    plain = float(prices["input"])
    total = (
        (read - cached - cache_writes) * plain
        + cached * float(prices.get("cached", plain))
        + cache_writes * float(prices.get("cache_write", plain))
        + written * float(prices["output"])
    )
    return round(total / _MILLION, 12)


def _by_list(model: Model, read: int, cached: int, cache_writes: int, written: int) -> float | None:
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
