"""Keeping what Temporal's Web UI shows within Temporal's limits."""

import json
from bisect import bisect_right
from itertools import accumulate

# Temporal allows 400 and 20,000 bytes. The rest is for a payload's metadata (27), signoff's
# encryption (65), and a user's own codec.
SUMMARY_BYTES = 210
DETAILS_BYTES = 19_000


def size(text: str) -> int:
    """As the SDK sends it: in JSON, with 6 bytes for a Chinese character and 12 for an emoji."""
    return len(json.dumps(text))


def fit(text: str, most: int = SUMMARY_BYTES) -> str:
    """A code span that is cut is closed, or what is left of it would be read as Markdown."""
    if size(text[:most]) <= most:
        return text
    sizes = list(accumulate(size(character) - size("") for character in text[:most]))
    start = text[: bisect_right(sizes, most - size("…`"))]
    return f"{start}…{'`' * (start.count('`') % 2)}"
