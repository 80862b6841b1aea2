"""The names and timings that clients, workers and the workflow must agree on."""

import hashlib
from datetime import timedelta

from temporalio.common import Priority

WORKFLOW_TYPE = "AgentWorkflow"
LONGEST_STEP = timedelta(hours=25)  # An hour more than a tool's longest timeout.
HEARTBEAT_INTERVAL = timedelta(seconds=5)  # Temporal Cloud bills each.
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=8)

STORE_MEMO = "SignoffStore"
KEPT_OUT_MEMO = "SignoffKeptOut"
"""The run's input and output stay out of its history, since they may have `sensitive=` values."""
AGENT_ATTRIBUTE = "SignoffAgent"
WAITING_ATTRIBUTE = "SignoffWaiting"

URGENT = Priority(priority_key=1)


def urgent_queue(task_queue: str) -> str:
    """For steps that must not wait behind slow ones. A full worker takes none from the run's."""
    return f"{task_queue}.urgent"


def delivery_queue(task_queue: str, channel: str) -> str:
    return f"{task_queue}.{channel}"


NEEDS_MENDING = "needs_mending"
"""The type of a delivery's failure that lasts until the operator acts."""


INPUT_IN_HISTORY = 32_000
"""A client leaves a longer input out of the history, as it does one with files."""
IN_THE_STORE = "(see the store)"


def share_of(tenant: str | None, user: str | None) -> Priority:
    """A workflow's activities inherit it, and so does the workflow when it continues as new."""
    owner = f"tenant {tenant}" if tenant else f"user {user}" if user else ""
    # Hashed, since no codec encrypts a key, and Temporal refuses one of over 64 bytes.
    key = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
    return Priority(fairness_key=key if owner else None)
