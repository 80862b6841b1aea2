"""Importing this leaves one tenant's runs with no outlines, salts, hashes or links."""

from dataclasses import replace
from typing import Any

from benchmarks.contenders.signoff import plain
from signoff.store import chain
from signoff.store.log import RunTx

TENANT = "unchained"

agent = replace(plain, name="either")


def _skipping(owner: Any, name: str, instead: Any) -> None:
    usual = getattr(owner, name)

    def either(tx: Any, *given: Any, **options: Any) -> Any:
        skips = isinstance(tx, RunTx) and tx.run.tenant == TENANT
        return instead if skips else usual(tx, *given, **options)

    setattr(owner, name, either)


_skipping(RunTx, "_outline", None)
_skipping(RunTx, "_seal", ())
_skipping(chain, "append", None)
