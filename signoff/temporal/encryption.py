"""Encrypting what goes to Temporal, with the keys in SIGNOFF_ENCRYPTION_KEY.

The codec is there even with no key. Without one, the SDK would drop an encrypted signal as
malformed, and go on as if it had never been sent.
"""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Self

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import (
    DataConverter,
    FailureConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)

from signoff import settings
from signoff.errors import SignoffError, TemporalUnavailable

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

VARIABLE = "SIGNOFF_ENCRYPTION_KEY"
KEY_NEEDED = "key_needed"
MAKE_A_KEY = "Make one with: openssl rand -base64 32"

# Histories hold this format. It is short, since a label may have only 400 bytes in all.
_ENCODING = re.compile(rb"signoff/([0-9a-f]{8})")
_METADATA = re.compile(rb"\n\x08encoding\x12\x10" + _ENCODING.pattern)  # As protobuf writes it.
_NONCE_BYTES = 12
_HIDDEN = "Encoded failure"  # Temporal's UI and SDKs know these words.


class KeyNeeded(TemporalUnavailable):
    """This process lacks a key. As in an outage, the same operation can succeed later."""

    def __init__(self, cause: str, held: Collection[str]) -> None:
        has = f"has only {named(held)}" if held else "has no key"
        remedy = f"Correct its {VARIABLE}, and start it again. See: signoff doctor"
        super().__init__(KEY_NEEDED, f"{cause}, and this process {has}. {remedy}")


def key_needed(error: BaseException | None) -> KeyNeeded | None:
    """The SDK may have wrapped it."""
    causes = error, error and error.__cause__
    return next((each for each in causes if isinstance(each, KeyNeeded)), None)


def named(ids: Collection[str]) -> str:
    return f"key{'s' * (len(ids) > 1)} {', '.join(sorted(ids))}" if ids else "no key"


def keys() -> dict[str, "AESGCM"]:
    """By id, with the one that encrypts first. An id tells nothing of its key, and may be shown."""
    if not (value := settings.get(VARIABLE)):
        return {}
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    found, typed = {}, re.findall(r"""[^\s,，;"'\[\]]+""", value) or [""]
    for number, text in enumerate(typed, 1):
        if not re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", text):
            which = f"Key {number} of {VARIABLE}" if len(typed) > 1 else VARIABLE
            is_hex = re.fullmatch(r"(0x)?[0-9a-fA-F]{64}", text)
            fault = "looks like hex" if is_hex else f"has {len(text)} characters"
            message = f"{which} {fault}. A key is 32 bytes in base64: 43 characters and a '='."
            raise SignoffError("invalid_setting", f"{message} {MAKE_A_KEY}")
        key = base64.urlsafe_b64decode(text[:43] + "=")
        found[hashlib.sha256(b"signoff key id" + key).hexdigest()[:8]] = AESGCM(key)
    return found


def keys_in(*messages: Message) -> set[str]:
    """The ids of the keys that it takes to read these parts of a history."""
    found = (_METADATA.findall(message.SerializeToString()) for message in messages)
    return {id.decode() for ids in found for id in ids}


@dataclass(frozen=True)
class Codec(PayloadCodec, WithSerializationContext):
    """AES-256-GCM, around whatever the user's `own` codec has made."""

    keys: Mapping[str, "AESGCM"] = field(repr=False)
    own: PayloadCodec | None = None

    def with_context(self, context: SerializationContext) -> Self:
        if isinstance(self.own, WithSerializationContext):
            return replace(self, own=self.own.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        inner = await self.own.encode(payloads) if self.own else payloads
        return list(map(self._encrypt, inner) if self.keys else inner)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        inner = list(map(self._decrypt, payloads))
        return await self.own.decode(inner) if self.own else inner

    def _encrypt(self, payload: Payload) -> Payload:
        (id, key), nonce = next(iter(self.keys.items())), os.urandom(_NONCE_BYTES)
        data = nonce + key.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": f"signoff/{id}".encode()}, data=data)

    def _decrypt(self, payload: Payload) -> Payload:
        if not (ours := _ENCODING.fullmatch(payload.metadata.get("encoding", b""))):
            return payload
        if (id := ours[1].decode()) not in self.keys:
            raise KeyNeeded(f"Temporal's history is encrypted with key {id}", self.keys)
        from cryptography.exceptions import InvalidTag

        nonce, data = payload.data[:_NONCE_BYTES], payload.data[_NONCE_BYTES:]
        try:
            return Payload.FromString(self.keys[id].decrypt(nonce, data, None))
        except (InvalidTag, ValueError):
            message = (
                f"What key {id} encrypted has been changed since. Restore Temporal's database."
            )
            raise SignoffError("invalid_history", message) from None


class _Failures(FailureConverter):
    """Goes before the user's own class, which may be the SDK's."""

    own: type[FailureConverter]
    hides: bool

    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        if needed := key_needed(exception):
            # Plain, or a wrong key would leave in the history what the right one cannot read.
            # And never final, as the SDK's own is for a heartbeat that it cannot decode.
            failure.message, failure.application_failure_info.type = needed.message, KEY_NEEDED
            return
        self.own.to_failure(self, exception, payload_converter, failure)
        while self.hides:  # A codec sees only payloads.
            if not failure.HasField("encoded_attributes"):
                texts = {"message": failure.message, "stack_trace": failure.stack_trace}
                failure.encoded_attributes.CopyFrom(payload_converter.to_payloads([texts])[0])
            failure.message, failure.stack_trace = _HIDDEN, ""
            if not failure.HasField("cause"):
                return
            failure = failure.cause


@cache
def _failures(own: type[FailureConverter], hides: bool) -> type[FailureConverter]:
    return type(own.__name__, (_Failures, own), {"own": own, "hides": hides})


def without_keys(converter: DataConverter) -> DataConverter:
    codec = converter.payload_codec
    return replace(converter, payload_codec=codec.own) if isinstance(codec, Codec) else converter


def data_converter(own: DataConverter | None = None) -> DataConverter:
    """For your own Temporal client: `own`, or the default, with SIGNOFF_ENCRYPTION_KEY applied."""
    own = own or DataConverter.default
    codec, failures = own.payload_codec, own.failure_converter_class
    ours = Codec(keys(), codec.own if isinstance(codec, Codec) else codec)
    failures = _failures(
        failures.own if issubclass(failures, _Failures) else failures, bool(ours.keys)
    )
    return replace(own, payload_codec=ours, failure_converter_class=failures)
