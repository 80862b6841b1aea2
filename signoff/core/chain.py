"""The hashes of the record. Their format is stored for good, as in `docs/reference/record.md`.

An entry has facts, which stay, and content, which can be removed. Its hash goes over a salted
digest of the content. Removing the content and the salt leaves that digest, and so the same hash.
"""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict

import rfc8785

from signoff.core.notes import Outline

ERASED = "(erased)"

Part = Literal["run", "audit", "decisions", "calls", "rules"]
"""The listing that an entry is read for."""
Removal = Literal["erased", "pruned", "unstarted"]

OUTLINED = Outline.model_fields.keys() - {"run", "after_seq", "erased"}
_LARGEST = 2**53 - 1  # Of the integers that RFC 8785 has.
_COMPACT = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))
# A number such as 1.0, 1e-07 or 2**53, and a character that sorts differently in UTF-16.
_MAY_DIFFER = re.compile(r"(?:^|[:,\[])-?(?:\d+\.0\b|[\d.]+e|\d{16}|NaN|Inf)|[\ud800-\U0010ffff]")


class Link(TypedDict, total=False):
    """What one transaction added to one chain: a run's, or that of a tenant's rules.

    Attributes:
        previous: The hash of the link before. The first link has `run` and `tenant` instead.
        adds: The hashes of its entries.
        after: Links of the tenant's other chains, by hash, with whose they are. So no chain can be
            cut or dropped unnoticed, though there is no one chain for all runs to wait for.
        ended: How the run ended, if it did so here.
    """

    previous: str
    run: str | None
    tenant: str
    adds: dict[Part, list[str]]
    after: dict[str, str | None]
    ended: str
    removed: Removal


class Sealed(NamedTuple):
    """One entry. `facts` is canonical JSON. `content` is JSON as it was stored.

    That is text, since RFC 8785 would round a long account number and take 1.0 for 1.
    """

    part: Part
    facts: bytes
    content: str | None = None
    salt: str | None = None
    digest: str | None = None

    def digested(self) -> str:
        if self.salt is None and self.content is None:
            return self.digest or ""
        return _mac(self.salt or "", (self.content or "").encode())

    def hash(self) -> str:
        return _mac(self.digested(), self.facts)


def canonical(value: Any) -> bytes:
    """RFC 8785. Its library is ten times slower, so it gets only what Python writes differently."""
    text = _COMPACT.encode(value)
    return rfc8785.dumps(value) if _MAY_DIFFER.search(text) else text.encode()


def canonical_texts(by_column: Mapping[str, str | None]) -> str:
    """`canonical`, which takes seconds to find that Python writes long texts no differently."""
    return _COMPACT.encode(by_column)


def link_hash(link: str) -> str:
    return hashlib.sha256(link.encode()).hexdigest()


def new_salt() -> str:
    return secrets.token_hex(16)


def outline(entry: Mapping[str, Any], run: str, user: str | None, real_tool: bool = True) -> str:
    """The facts of an entry of the log, which is what the audit shows once it has been erased."""
    kept = {name: entry[name] for name in OUTLINED if entry.get(name)}
    if entry["type"] == "signal_refused":
        kept.pop("request", None)
    if not real_tool:  # The model made its name up.
        kept.pop("tool", None)
    if "signers" in kept:
        kept["signers"] = [ERASED if name == user else name for name in kept["signers"]]
    if "by" in kept and kept["by"] == user:
        kept["by"] = ERASED
    if "usage" in kept:  # A provider's count may be wild.
        usage = kept["usage"].items()
        kept["usage"] = {name: n and max(-_LARGEST, min(_LARGEST, n)) for name, n in usage}
    return canonical(kept | {"run": run}).decode()


def _mac(key: str, message: bytes) -> str:
    return hmac.digest(key.encode(), message, "sha256").hex()
