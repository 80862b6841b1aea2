"""What people and timers do to an open request. Groups are read here, in the same transaction."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql

from signoff.core import cautions, decisions, edits, policy
from signoff.core.decisions import Sent, SignalBody
from signoff.core.notes import SignalRefused, SignatureDropped
from signoff.core.policy import Policy
from signoff.core.standing import Terms
from signoff.core.state import Duplicate
from signoff.errors import RequestRefused
from signoff.events import (
    Caution,
    RequestEscalated,
    RequestOpened,
    RequestReminded,
    RequestSigned,
    RunError,
    SentDecision,
)
from signoff.payloads import Nudge
from signoff.store import log
from signoff.store.calls import calls, requests
from signoff.store.calls.requests import NewRequest
from signoff.store.db.tables import CallRow, LogRow, MemoRow, ReceiptRow, RequestRow
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx
from signoff.store.messages import files
from signoff.store.people import people
from signoff.store.rules import standing
from signoff.text import cut

REFUSAL = "signal:"  # Begins the id of a refused signal's note.
_DECISIONS = "decisions"  # No conversation has this name.


@dataclass(frozen=True)
class Edit:
    """Arguments that have passed the tool's rules.

    Attributes:
        source: As their author wrote them.
        request: What a call with them would ask.
        once: The name that such a call would hold.
        only_lowers: They differ only in lower values, where the tool's policy allows that.
    """

    source: str
    request: NewRequest
    once: str | None
    only_lowers: bool


def heard(row: RequestRow, signal: str) -> bool:
    """Whether this signal has closed or signed the request."""
    return row.signal == signal or signed_at(row, signal) is not None


def signed_at(row: RequestRow, signal: str) -> int | None:
    """The `seq` of the signal's `request_signed`."""
    return (row.progress or {}).get(f"signal:{signal}")


def check(db: Db, sent: Sent, row: RequestRow) -> None:
    """Raise `RequestRefused` unless the decision counts, by the groups as they are now."""
    decisions.judge(sent, row.opened, row.closed, people.groups_for(db, row, sent.body.by))


def keep_content(tx: RunTx, signal: str, content: dict[str, Any]) -> None:
    """In place of a signal, which Temporal would keep. A run that has ended may be erased."""
    if tx.run.status == "running":
        tx.insert(MemoRow(conversation=_DECISIONS, name=signal, run=tx.run.id, value=content))


def with_content(db: Db, run: str, sent: Sent) -> Sent:
    where = {MemoRow.conversation: _DECISIONS, MemoRow.name: sent.body.id or "", MemoRow.run: run}
    if (kept := db.find(MemoRow, where)) is None:  # Or the call would be approved with no edit.
        raise RequestRefused("malformed", "The store lacks a part of this decision. Send it again.")
    return replace(sent, body=SignalBody.model_validate(dict(sent.body) | kept.value))


def refuse(tx: RunTx, signal: str, name: str, sent: Sent | str, refusal: RequestRefused) -> None:
    """`sent` is the decision, or the raw payloads if they did not make one."""
    if isinstance(sent, str):
        fields: dict[str, Any] = {"payload": cut(sent, 1000)}
    else:
        left_out = {"id", "in_store", *Terms.model_fields}
        fields = sent.body.model_dump(exclude=left_out, exclude_none=True)
    fields |= {"signal": cut(name, 60), "code": refusal.code, "reason": refusal.message}
    fields |= {"about": refusal.about} if refusal.about else {}
    tx.note(SignalRefused, "signal_refused", REFUSAL + signal, **fields)


def refusal(db: Db, run: str, signal: str) -> RequestRefused | None:
    note = log.find_note(db, run, REFUSAL + signal)
    return RequestRefused(note.code, note.reason) if isinstance(note, SignalRefused) else None


def replace_policy(tx: RunTx, request: str, reading: Policy) -> RequestRow:
    row = requests.get(tx, request)
    reading = reading.with_rules(row.opened.rules)
    if not row.is_open or Policy.of(row.opened) == reading:
        return row
    return requests.revise(tx, row, _recounted(tx, row, reading.on(row.opened)))


def decide(tx: RunTx, sent: Sent, signal: str, edit: Edit | None) -> RequestRow | Duplicate:
    """Returns the request, or else the call that holds the edit's name. Then nothing changed."""
    body = sent.body
    if heard(row := requests.get(tx, body.request), signal):
        return row
    check(tx, sent, row)
    said: dict[str, Any] = {"signal": signal, "by": body.by, "comment": body.comment}
    if sent.verb == "deny":
        return requests.close(tx, row, "denied", **said)
    if sent.verb == "answer":
        attached = files.add(tx, files.found(tx, row.run, body.files or ()), attached=True)
        files.mark_attached(tx, [each.id for each in attached])
        return requests.close(tx, row, "answered", text=body.text, files=attached, **said)
    return _edit(tx, row, body, signal, edit) if edit else _sign(tx, row, body, signal)


def nudge(tx: RunTx, due: Nudge, now: datetime) -> RequestRow:
    """Remind or escalate, unless an earlier attempt has."""
    row = requests.get(tx, due.request)
    if not row.is_open or requests.next_nudge(row.opened) != due:
        return row
    opened, reminder, escalation = row.opened, row.opened.reminder, row.opened.escalation
    if due.type == "request_reminded" and reminder:
        # From now, or the reminders that an outage held back would all come at once.
        at = max(now, reminder.at) + timedelta(seconds=reminder.every)
        opened = opened.model_copy(update={"reminder": reminder.model_copy(update={"at": at})})
        return _note(tx, row, _recounted(tx, row, opened), RequestReminded, due.type)
    assert escalation
    reached = escalation.model_copy(update={"reached": True})
    opened = _recounted(tx, row, opened.model_copy(update={"escalation": reached}))
    return _note(tx, row, opened, RequestEscalated, due.type, to=escalation.to)


def _sign(tx: RunTx, row: RequestRow, body: SignalBody, signal: str) -> RequestRow:
    opened = _counted(tx, row, row.opened)
    if not (again := policy.has_signed(opened, body.by)):
        opened = _counted(tx, row, opened, body.by)
    if (terms := body.terms) and not again:
        standing.give(tx, opened, terms, body.by, body.comment)
    said: dict[str, Any] = {"by": body.by, "comment": body.comment}
    if not opened.missing:  # Even a repeat can find that, if the groups have changed.
        return requests.close(tx, row, "approved", signal=signal, signed=opened, **said)
    if again:
        message = f"{body.by} has signed request {row.id} already. It waits for {opened.waits_for}."
        raise RequestRefused("already_signed", message)
    return _note(tx, row, opened, RequestSigned, f"signal:{signal}", **said)


def _edit(
    tx: RunTx, row: RequestRow, body: SignalBody, signal: str, edit: Edit
) -> RequestRow | Duplicate:
    old, new = row.opened, edit.request
    if new.arguments == old.arguments and edit.only_lowers:  # Or a secret may have changed.
        return _sign(tx, row, body, signal)
    editor = old.edited_by if edit.only_lowers else body.by
    edited = new.policy.on(old).model_copy(update={"edited_by": editor})
    groups = people.groups_of(tx, row.tenant, body.by)
    if reason := decisions.barred(edited, body.by, "approve", groups):
        raise RequestRefused("not_allowed", f"With that edit, {reason}", cause="others_sign")
    # An editor cannot sign their own edit alone by following it with one that only lowers.
    writes = editor is not None and policy.folded(editor) == policy.folded(body.by)
    enough = not policy.shortfall(
        edited if writes else edited.model_copy(update={"edited_by": None}), {body.by: groups}
    )
    members = people.members(tx, [edited])[row.tenant]
    if writes and not enough and not policy.has_another_signer(edited, body.by, members):
        raise decisions.edits_alone(edited, body.by)

    call = tx.one(CallRow, {CallRow.key: row.call})
    if edit.once is not None and edit.once != call.once:
        if isinstance(taken := calls.claim(tx, call, edit.once), Duplicate):
            return taken
        call = taken
    said: dict[str, Any] = {"signal": signal, "by": body.by, "comment": body.comment}
    said |= {"source": edit.source, "arguments": new.arguments}
    if enough:
        alone = new.policy.on(old) if old.rules or new.policy.rules else old
        signed = {"signers": [body.by], "signed_ahead": {}, "missing": 0, "waits_for": None}
        alone = alone.model_copy(update=signed)
        return requests.close(tx, row, "approved", signed=alone, **said)
    closed = requests.close(tx, row, "edited", replaced_by=requests.next_id(tx, call), **said)
    # The same clocks go on, or editing would be a way to put off the deadline.
    new = replace(new, expires_at=old.expires_at, escalation=old.escalation, reminder=old.reminder)
    # Or the next signer would take the editor's signature for a check of the model's call.
    changes = edits.changes(old.arguments, new.arguments)
    noted = [*cautions.of(old), Caution(code="edited", names=[body.by], changes=changes)]
    new = replace(new, cautions=noted, rivals=row.rivals or (), edited_by=editor)
    successor = requests.open(tx, call, replace(new, replaces=row.id), row.announced)
    _sign(tx, requests.get(tx, successor.request), body, signal)
    return closed


def _counted(tx: RunTx, row: RequestRow, opened: RequestOpened, *more: str) -> RequestOpened:
    """Count the signatures again, by today's groups. Those who have lost their place are noted."""
    signers = standing.signers(tx, opened)
    signers |= {name: people.groups_of(tx, row.tenant, name) for name in more}
    counted = policy.signed_by(opened, signers)
    for name in opened.signers:
        if name not in counted.signers:
            fields = {"request": row.id, "by": name, "reason": f"{name} may not sign it any more."}
            id = f"dropped:{row.id}:{tx.run.last_seq}:{name}"
            tx.note(SignatureDropped, "signature_dropped", id, **fields)
    return counted


def _recounted(tx: RunTx, row: RequestRow, opened: RequestOpened) -> RequestOpened:
    counted = _counted(tx, row, opened)
    return counted if counted.missing else policy.to_approve_again(counted)


def _note(
    tx: RunTx,
    row: RequestRow,
    opened: RequestOpened,
    kind: type[RequestSigned | RequestReminded | RequestEscalated],
    cause: str,
    **fields: Any,
) -> RequestRow:
    fields |= opened.model_dump(include={"request", "tenant", "signers", "missing", "waits_for"})
    event = tx.emit(kind, requests.agent_of(opened), **fields)
    progress = (row.progress or {}) | {cause: event.seq}
    return requests.revise(tx, row, opened, {RequestRow.progress: progress})


# A receipt lets everyone see a decision that waits for a worker. It only says that the signal was
# sent. Its verdict is read from what the worker has stored: the request, or a refusal in the log.


def add_receipt(tx: RunTx, sent: Sent, signal: str) -> None:
    """Only once Temporal has the signal, or a sender that died could leave it queued for ever."""
    if sent.body.request not in requests.ids_in(tx, tx.run.id):  # Erased since.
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
    sent = sent_to(db, [row])[request] if row else []
    queued = [each for each in sent if each.status == "queued"]
    return queued[: max((n for n, each in enumerate(queued) if each.by == by), default=0)]


def sent_to(db: Db, found: Sequence[RequestRow]) -> dict[str, list[SentDecision]]:
    by_id, sent = {row.id: row for row in found}, defaultdict[str, list[SentDecision]](list)
    is_its_refusal = sql.and_(
        LogRow.run == ReceiptRow.run, LogRow.note == REFUSAL + ReceiptRow.signal
    )
    query = sql.select(ReceiptRow.table, LogRow.entry).outerjoin(LogRow.table, is_its_refusal)
    query = query.where(ReceiptRow.request.in_(by_id)).order_by(ReceiptRow.serial)
    for *values, note in db.execute(query) if found else ():
        receipt = ReceiptRow.of(values)
        sent[receipt.request].append(_judged(receipt, by_id[receipt.request], note))
    return sent


def _judged(receipt: ReceiptRow, request: RequestRow, note: SignalRefused | None) -> SentDecision:
    accepted = heard(request, receipt.signal)
    error = None if accepted else _why_refused(request, note)
    return SentDecision(
        by=receipt.by,
        verb=receipt.verb,
        edits=receipt.edits,
        at=datetime.fromtimestamp(receipt.at, UTC),
        status="accepted" if accepted else "refused" if error else "queued",
        error=error,
        about=note.about if note and error else {},
    )


def _why_refused(request: RequestRow, note: SignalRefused | None) -> RunError | None:
    if note:
        return RunError(code=note.code, message=note.reason)
    try:  # The run may have been terminated, and then no worker ever sees the signal.
        decisions.require_open(request.closed)
    except RequestRefused as refusal:
        return RunError(code=refusal.code, message=refusal.message)
    return None
