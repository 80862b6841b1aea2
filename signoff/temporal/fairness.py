"""Whose share of the workers a run takes, when Temporal has more steps than they have room for."""

import hashlib

from temporalio.common import Priority


def share_of(tenant: str | None, user: str | None) -> Priority:
    """A workflow's activities inherit it, and so does the workflow when it continues as new."""
    owner = f"tenant {tenant}" if tenant else f"user {user}" if user else ""
    # Hashed, since no codec encrypts a key, and Temporal refuses one of over 64 bytes.
    key = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
    return Priority(fairness_key=key if owner else None)
