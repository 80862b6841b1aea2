"""What an attempt used, under whichever names its server reports that."""

from dataclasses import dataclass, field
from typing import Any

from signoff.events import Usage
from signoff.wire.values import as_dict

_TICKS_A_DOLLAR = 1e10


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
