"""HTTP's `Retry-After` header."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, which it gives as a number or a date."""
    given = {name.lower(): value for name, value in headers.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(given[name]) * unit):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(given.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    return None
