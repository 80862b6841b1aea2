"""Decisions that clients have sent, so that one which waits for a worker shows to everyone.

The signal decides. A receipt only says that it was sent, and its verdict is read from what the
worker has stored: the request, or a refusal in the audit.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sql

from signoff.core import decisions
from signoff.core.decisions import Sent
from signoff.core.notes import SignalRefused
from signoff.errors import RequestRefused
from signoff.events import RunError, SentDecision
from signoff.store.calls import requests, signatures
from signoff.store.db.tables import LogRow, ReceiptRow, RequestRow
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx


def add(tx: RunTx, sent: Sent, signal: str) -> None:
    """Only once Temporal has the signal, or a sender that died could leave it queued for ever."""
    if requests.find(tx, sent.body.request) is None:  # Erased since.
        return
    row = ReceiptRow(
        run=tx.run.id,
        request=sent.body.request,
        signal=signal,
        by=sent.body.by,
        verb=sent.verb,
        edits=sent.body.arguments is not None,
        at=time.time(),
    )
    tx.insert(row)


def ahead_of(db: Db, request: str, by: str) -> list[SentDecision]:
    """What a worker will judge before this person's latest decision."""
    row = requests.find(db, request)
    sent = of_requests(db, [row])[request] if row else []
    queued = [each for each in sent if each.status == "queued"]
    return queued[: max((n for n, each in enumerate(queued) if each.by == by), default=0)]


def of_requests(db: Db, found: Sequence[RequestRow]) -> dict[str, list[SentDecision]]:
    by_id, sent = {row.id: row for row in found}, defaultdict[str, list[SentDecision]](list)
    is_its_refusal = sql.and_(
        LogRow.run == ReceiptRow.run, LogRow.note == signatures.REFUSAL + ReceiptRow.signal
    )
    query = sql.select(ReceiptRow.table, LogRow.entry).outerjoin(LogRow.table, is_its_refusal)
    query = query.where(ReceiptRow.request.in_(by_id)).order_by(ReceiptRow.serial)
    for *values, note in db.execute(query) if found else ():
        receipt = ReceiptRow.of(values)
        sent[receipt.request].append(_judged(receipt, by_id[receipt.request], note))
    return sent


def _judged(receipt: ReceiptRow, request: RequestRow, note: SignalRefused | None) -> SentDecision:
    accepted = signatures.heard(request, receipt.signal)
    error = None if accepted else _refusal(request, note)
    return SentDecision(
        by=receipt.by,
        verb=receipt.verb,
        edits=receipt.edits,
        at=datetime.fromtimestamp(receipt.at, UTC),
        status="accepted" if accepted else "refused" if error else "queued",
        error=error,
    )


def _refusal(request: RequestRow, note: SignalRefused | None) -> RunError | None:
    if note:
        return RunError(code=note.code, message=note.reason)
    try:  # The run may have been terminated, and then no worker ever sees the signal.
        decisions.require_open(request.closed)
    except RequestRefused as refusal:
        return RunError(code=refusal.code, message=refusal.message)
    return None
