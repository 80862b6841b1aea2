"""Completing requests for a reader, with what is in no event or may have changed since."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from signoff.core import cautions, policy
from signoff.core.mask import without_its_call
from signoff.core.request_view import RequestView
from signoff.define.person import Person
from signoff.events import Caution, RequestOpened
from signoff.store.calls import calls, claims, requests, signatures
from signoff.store.db.tables import ClaimRow, RequestRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.messages import since
from signoff.store.people import inboxes
from signoff.store.people.access import decidable, deniable, may
from signoff.store.record import masks
from signoff.store.rules import pauses, versions
from signoff.store.runs import mcp_calls
from signoff.text import call_text, preview

Reader = Person | Literal["operator", "anyone"]
"""The last is anyone who may read the run's events, such as its user."""

_MOST_HOLDERS = 5


def of(
    db: Db,
    rows: Sequence[RequestRow],
    reader: Reader,
    *,
    warnings: bool = False,
    at: datetime | None = None,
    masked: bool = False,
) -> list[RequestView]:
    """Views of requests that the reader is known to have access to.

    Args:
        warnings: Say why nobody can approve one. It costs a read of every group that they name.
        at: The time by Temporal's clock, if known. Or else deadlines go by the store's.
        masked: They are for Slack or email, and the caller puts them through their run's mask.
    """
    person = reader if isinstance(reader, Person) else None
    waiting = [row for row in rows if row.is_open]
    timed = any(row.expires_at for row in waiting)
    now = at.timestamp() if at else versions.now(db) if timed else 0
    expired = {row.id for row in waiting if row.expires_at and row.expires_at <= now}
    theirs = {row.id for row in decidable(db, person, waiting)} - expired if person else ()
    to_deny = {row.id for row in deniable(db, person, waiting)} - expired if person else ()
    signers = inboxes.signers_of(db, waiting)
    sent = signatures.sent_to(db, rows)
    written = since.written(db, [row.opened for row in waiting])
    found = [_with_holders(db, _counted(row, signers.get(row.id)), reader, masked) for row in rows]
    if warnings:
        found = requests.with_warnings(db, found)
    if warnings and reader == "operator":
        found = mcp_calls.with_warnings(db, found)
    views, pausing = [], pauses.live(db) if rows else []
    for row, opened in zip(rows, found, strict=True):
        if queued := [each for each in sent[row.id] if each.status == "queued"]:
            opened = opened.model_copy(update={"queued": queued})
        shown = [s for s in sent[row.id] if person and (person.auditor or s.by == person.name)]
        paused = row.is_open and bool(pauses.over(db, pausing, opened))
        stands = row.id in to_deny, row.id in expired, signers.get(row.id, {})
        view = RequestView(opened, row.closed, row.id in theirs, shown, paused, *stands)
        views.append(replace(view, since=written.get(row.id, ())))
    return views


def _counted(row: RequestRow, signers: policy.Groups | None) -> RequestOpened:
    """As the next decision will count it, since a signer's groups may have changed."""
    counted = policy.signed_by(row.opened, signers) if signers else row.opened
    return policy.to_approve_again(counted) if signers and not counted.missing else counted


def _with_holders(db: Db, opened: RequestOpened, reader: Reader, masked: bool) -> RequestOpened:
    """The calls whose names are nearly this one's go below its summary.

    They are in no event, since a run's user reads those and a holder may be another user's.
    """
    call = calls.brief(db, opened.key) if opened.near_name and reader != "anyone" else None
    if call is None or (isinstance(reader, Person) and policy.is_requester(opened, reader.name)):
        return opened
    rivals = claims.rivals(db, call)
    said = [_holder(db, claim, reader, masked) for claim in rivals[:_MOST_HOLDERS]]
    if more := len(rivals[_MOST_HOLDERS:]):
        said.append(Caution(code="more_holders", detail=str(more)))
    if not (rivals or call.effect or call.status):  # It was freed, or an edit changed this one.
        said = [Caution(code="no_holder")]
    summary = "\n".join([opened.summary, *map(cautions.words, said)])
    noted = [*cautions.of(opened), *said]
    return opened.model_copy(update={"summary": summary, "caution_data": noted})


def _holder(db: Db, claim: ClaimRow, reader: Reader, masked: bool) -> Caution:
    holder, run = calls.brief(db, claim.holder), db.find(RunRow, {RunRow.id: claim.holder_run})
    name = preview(holder.once) if holder and holder.once else ""
    may_read = run and (not isinstance(reader, Person) or may(db, reader, "read", run))
    call = call_text(holder.tool, holder.arguments) if holder and holder.arguments else ""
    names = [name, claim.holder, calls.holder_state(db, claim)]
    said = Caution(code="holder", names=names, detail=preview(call) if may_read else "")
    return without_its_call(said) if masked and masks.applies(db, claim.holder_run) else said
