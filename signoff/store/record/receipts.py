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
from signoff.events import RequestOpened, RunError, SentDecision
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


def of_request(db: Db, request: RequestRow) -> list[SentDecision]:
    return of_requests(db, [request])[request.id]


def with_queued(db: Db, found: Sequence[RequestRow]) -> list[RequestOpened]:
    """The requests as they stand, each with the decisions that no worker has judged."""
    sent = of_requests(db, [row for row in found if row.is_open])
    waiting = ([each for each in sent[row.id] if each.status == "queued"] for row in found)
    return [
        row.opened.model_copy(update={"queued": queued}) if queued else row.opened
        for row, queued in zip(found, waiting, strict=True)
    ]


def ahead_of(db: Db, request: str, by: str) -> list[SentDecision]:
    """What a worker will judge before this person's latest decision."""
    row = requests.find(db, request)
    queued = with_queued(db, [row])[0].queued if row else []
    return queued[: max((n for n, each in enumerate(queued) if each.by == by.strip()), default=0)]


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
