"""A daily limit starts afresh at midnight, which must not come in the middle of a test."""

from datetime import UTC, datetime


def zone_at_noon():
    """These zones' signs are the reverse of the usual ones."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
