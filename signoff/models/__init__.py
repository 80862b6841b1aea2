"""The wire to OpenAI-compatible endpoints. Only `endpoints` does I/O."""

from signoff.models.endpoints import Endpoints
from signoff.models.faults import ModelFault
from signoff.models.outgoing import to_stored
from signoff.models.seam import Seam, continuation

__all__ = ["Endpoints", "ModelFault", "Seam", "continuation", "to_stored"]
