"""The record of who decided what, which `search.py` finds and which outlives a run's content."""

from signoff.events import RequestClosed, RequestOpened, RequestSigned
from signoff.store.db.tables import DecisionRow
from signoff.store.db.transaction import RunTx, Values


def record(tx: RunTx, opened: RequestOpened, event: RequestClosed | RequestSigned) -> None:
    """Nobody decided a cancelled request, and an editor signs the one that replaces theirs."""
    closed = event if isinstance(event, RequestClosed) else None
    if closed and closed.decision in ("cancelled", "edited"):
        return
    edit = closed.arguments if closed else None
    row = DecisionRow(
        at=event.at.timestamp(),
        tenant=tx.run.tenant,
        by=event.by,
        decision=closed.decision if closed else "signed",
        request=opened.request,
        kind=opened.kind,
        run=tx.run.id,
        user=tx.run.user,
        tool=opened.tool,
        arguments=opened.arguments if edit is None else edit,
        comment=event.comment,
        text=closed.text if closed else None,
    )
    tx.insert(row)


def erase(tx: RunTx, erased: str) -> None:
    """Keep who else decided what and when, and none of the words."""
    of_run: Values = {DecisionRow.run: tx.run.id}
    words: Values = {DecisionRow.arguments: None, DecisionRow.comment: None, DecisionRow.text: None}
    tx.update(DecisionRow, of_run, {**words, DecisionRow.user: erased})
    tx.update(DecisionRow, {**of_run, DecisionRow.by: tx.run.user}, {DecisionRow.by: erased})
