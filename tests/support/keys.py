"""Encryption keys, and a user's own codec."""

import base64
import hashlib

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec, WithSerializationContext

KEY = "SIGNOFF_ENCRYPTION_KEY"
OLD, NEW, WRONG = (base64.b64encode(bytes([n, 255, 254, 251] * 8)).decode() for n in range(3))


def id_of(key):
    return hashlib.sha256(b"signoff key id" + base64.b64decode(key)).hexdigest()[:8]


class OwnCodec(PayloadCodec, WithSerializationContext):
    """It hides nothing, and adds as many bytes as the encrypting one in Temporal's samples."""

    METADATA = (("encoding", b"binary/encrypted"), ("encryption-key-id", b"test-key-id"))

    def __init__(self, workflow=None):
        self.seal = hashlib.sha224(str(workflow).encode()).digest()

    def with_context(self, context):
        return OwnCodec(context.workflow_id)

    async def encode(self, payloads):
        sealed = (self.seal + each.SerializeToString() for each in payloads)
        return [Payload(metadata=dict(self.METADATA), data=data) for data in sealed]

    async def decode(self, payloads):
        return [self.opened(each) for each in payloads]

    def opened(self, payload):
        if payload.metadata["encoding"] != b"binary/encrypted":
            return payload
        assert payload.data.startswith(self.seal)
        return Payload.FromString(payload.data.removeprefix(self.seal))
