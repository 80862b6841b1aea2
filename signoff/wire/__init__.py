"""The wires to models: chat completions, Responses and Anthropic's Messages.

Each has a module that writes its `Body` and reads its reply. Only `endpoints` and its
`connections` do I/O.
"""

from signoff.wire.anthropic import without_thinking
from signoff.wire.assembly import PAUSED
from signoff.wire.connections import Pace
from signoff.wire.endpoints import Endpoints
from signoff.wire.faults import ModelFault
from signoff.wire.history import to_stored
from signoff.wire.usage import has_price

__all__ = [
    "PAUSED",
    "Endpoints",
    "ModelFault",
    "Pace",
    "has_price",
    "to_stored",
    "without_thinking",
]
