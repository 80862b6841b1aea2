"""Importing this takes the chain and the list of calls from one tenant, to show what they cost."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.contenders.signoff import plain
from signoff.core.chain import Sealed
from signoff.store import chain
from signoff.store.db.tables import LogRow
from signoff.store.log import RunTx

TENANT = "unchained"

agent = replace(plain, name="either")
_begin, _append = RunTx.__init__, chain.append


class _Unchained(RunTx):
    def emit(self, kind: Any, about: Any, /, **fields: Any) -> Any:
        self.run.last_seq += 1
        event = self.unheard(kind, about, **fields)
        self.unsaved.append(LogRow(run=event.run, seq=event.seq, type=event.type, entry=event))
        return event

    def _insert_entries(self) -> Iterator[Sealed]:
        self.insert(*self.unsaved)
        return iter(())


def _begin_either(tx: RunTx, *given: Any) -> None:
    _begin(tx, *given)
    if tx.run.tenant == TENANT:
        tx.__class__ = _Unchained


def _append_either(db: Any, tenant: str, *given: Any, **options: Any) -> str:
    return "" if tenant == TENANT else _append(db, tenant, *given, **options)


RunTx.__init__, chain.append = _begin_either, _append_either
