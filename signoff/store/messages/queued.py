"""What waits for the root agent's next turn: the user's messages, and results that came late.

A user's message is `unchecked` until `before_run` has seen it, and then `refused` or `ready`. A
turn takes all that is ready into the transcript, which makes it `read`, and its reply makes it
`answered`. From a message's arrival until then, no write starts.
"""

from collections.abc import Sequence

import sqlalchemy as sql

from signoff.core.notes import MessageRefused
from signoff.define.files import File, with_files
from signoff.define.inputs import LATE_RESULT
from signoff.define.model import Message
from signoff.errors import SignoffError
from signoff.events import FileInfo, UserMessage
from signoff.payloads import Heard, Turn
from signoff.store import log
from signoff.store.db.tables import CallRow, MessageRow, QueuedRow, RunRow, TurnRow
from signoff.store.db.transaction import Db, Values
from signoff.store.log import RunTx
from signoff.store.messages import files, transcripts
from signoff.text import cut, text_of, to_json

MAX_UNREAD = 100


class Unread(Exception):
    """A run cannot complete yet. `next_turn` is None if its messages must be checked first."""

    def __init__(self, next_turn: Turn | None) -> None:
        self.next_turn = next_turn


def add_message(tx: RunTx, id: str, text: str, attached: Sequence[File]) -> int:
    """Returns the message's number. The same `id` again adds nothing."""
    if same := tx.find(QueuedRow, {QueuedRow.run: tx.run.id, QueuedRow.id: id}):
        if (text_of(same.message), [f["id"] for f in same.files]) != (
            text,
            [f.id for f in attached],
        ):
            raise SignoffError("message_exists", "Another message has this id. Choose a new one.")
        return same.number
    if tx.run.kind != "agent":
        raise SignoffError("wrong_kind", f"Run {tx.run.id} has no model that could read a message.")
    if tx.run.status != "running" or tx.run.cancelling:
        raise _too_late(tx.run)
    unread = QueuedRow.run == tx.run.id, QueuedRow.state.in_(["unchecked", "ready"])
    if tx.execute(sql.select(sql.func.count()).where(*unread)).scalar_one() >= MAX_UNREAD:
        message = f"Run {tx.run.id} has {MAX_UNREAD} unread messages. Wait for its reply."
        raise SignoffError("too_many_messages", message)
    tx.run.last_queued += 1
    row = QueuedRow(
        run=tx.run.id,
        number=tx.run.last_queued,
        id=id,
        from_user=True,
        state="unchecked",
        message=with_files({"role": "user", "content": text}, attached),
        files=[file.model_dump() for file in files.add(tx, attached, attached=False)],
    )
    tx.insert(row)
    return row.number


def take_back(tx: RunTx, number: int) -> bool:
    """Remove a message that no worker has seen. Returns whether it did."""
    if (row := find(tx, tx.run.id, number)) is None or row.state != "unchecked":
        return False
    tx.delete(QueuedRow, {QueuedRow.run: tx.run.id, QueuedRow.number: number})
    return True


def find(db: Db, run: str, number: int) -> QueuedRow | None:
    return db.find(QueuedRow, {QueuedRow.run: run, QueuedRow.number: number})


def unchecked(db: Db, run: RunRow) -> list[QueuedRow]:
    return _rows(db, run, "unchecked")


def accept(tx: RunTx, row: QueuedRow) -> None:
    if _move(tx, row, "ready"):
        attached = [FileInfo(**each) for each in row.files]
        files.mark_attached(tx, [each.id for each in attached])
        tx.emit(UserMessage, None, text=text_of(row.message), files=attached)


def refuse(tx: RunTx, row: QueuedRow, error: SignoffError) -> None:
    if _move(tx, row, "refused"):
        why = {"text": cut(text_of(row.message), 1000), "code": error.code, "reason": error.message}
        tx.note(MessageRefused, "message_refused", f"message:{row.number}", **why)


def is_accepted(db: Db, run: str, number: int) -> bool:
    """Raises if the message was refused."""
    row = find(db, run, number)
    if isinstance(note := log.find_note(db, run, f"message:{number}"), MessageRefused):
        raise SignoffError(note.code, note.reason)
    return row is not None and row.state not in ("unchecked", "refused")


def heard(db: Db, run: RunRow) -> Heard:
    """The unchecked are the last, since messages are checked in order."""
    first = next((row.number for row in unchecked(db, run)), run.last_queued + 1)
    return Heard(first - 1, _last_from_user(db, run, "ready", "read", "answered"))


def unanswered(db: Db, run: RunRow) -> int:
    """The number of the user's last message that has had no reply yet, if there is one."""
    return _last_from_user(db, run, "unchecked", "ready", "read")


def require_all_read(tx: RunTx, last_turn: int) -> None:
    """After a reset, the workflow may also not know of the turns that a message brought."""
    if not tx.run.last_queued:
        return
    if _last_from_user(tx, tx.run, "ready") or last_turn + 1 < _next_turn(tx):
        raise Unread(Turn([tx.run.agent], last_turn + 1))
    if unchecked(tx, tx.run):
        raise Unread(None)


def add_result(tx: RunTx, call: CallRow, text: str, attached: Sequence[File]) -> None:
    """Put a call's result in the transcript or, if `waiting` has its position, in the queue."""
    slot = _as_result(call, text, attached)
    if not tx.run.last_queued:
        tx.insert(slot)
    elif not tx.insert_first(slot):
        told = {"key": call.key, "tool": call.tool, "status": call.status, "result": text}
        message = with_files({"role": "user", "content": LATE_RESULT + to_json(told)}, attached)
        tx.run.last_queued += 1
        row = QueuedRow(
            run=call.run,
            number=tx.run.last_queued,
            id=call.key,
            from_user=False,
            state="ready",
            message=message,
            files=[],
        )
        tx.insert(row)


def read_into(tx: RunTx, turn: int) -> None:
    """Put what is ready ahead of this turn's reply, and `waiting` for each call with no result."""
    for call in _open_calls(tx):
        tx.insert_first(_as_result(call, placeholder(call.key)))
    ready = _rows(tx, tx.run, "ready")
    transcripts.add(tx, "", turn, [row.message for row in ready], -len(ready))
    for row in ready:
        _move(tx, row, "read")
    if any(row.from_user for row in ready):
        tx.run.earlier_iterations = tx.run.iterations


def placeholder(key: str) -> str:
    return to_json({"status": "waiting", "key": key})


def waiting(tx: RunTx) -> list[CallRow]:
    """The root agent's calls whose results are not in the transcript, though they may have one."""
    late = [row.id for row in _rows(tx, tx.run, "ready") if not row.from_user]
    return [*_open_calls(tx), *(tx.one(CallRow, {CallRow.key: key}) for key in late)]


def answer(tx: RunTx) -> int:
    """Note that what was read has its reply. Returns the number of the user's last such message."""
    for row in _rows(tx, tx.run, "read"):
        _move(tx, row, "answered")
    return _last_from_user(tx, tx.run, "answered")


def close(tx: RunTx) -> None:
    """At a run's end, leave what was accepted to the session's next run, and refuse the rest."""
    for row in unchecked(tx, tx.run):
        refuse(tx, row, _too_late(tx.run))
    if tx.run.last_queued:
        read_into(tx, _next_turn(tx))


def _next_turn(tx: RunTx) -> int:
    query = sql.select(sql.func.max(TurnRow.turn)).filter_by(run=tx.run.id, parent="")
    return (tx.execute(query).scalar() or 0) + 1


def _as_result(call: CallRow, text: str, attached: Sequence[File] = ()) -> MessageRow:
    message: Message = {"role": "tool", "tool_call_id": call.provider_id, "content": text}
    return MessageRow(
        run=call.run,
        parent=call.parent,
        turn=call.turn,
        position=call.position,
        message=with_files(message, attached),
    )


def _open_calls(tx: RunTx) -> list[CallRow]:
    if not tx.run.last_queued:
        return []
    query = CallRow.table.select().filter_by(run=tx.run.id, parent="", status=None)
    return tx.rows(CallRow, query.order_by(CallRow.turn, CallRow.position))


def _rows(db: Db, run: RunRow, *states: str) -> list[QueuedRow]:
    if not run.last_queued:
        return []
    query = QueuedRow.table.select().where(QueuedRow.run == run.id, QueuedRow.state.in_(states))
    return db.rows(QueuedRow, query.order_by(QueuedRow.number))


def _last_from_user(db: Db, run: RunRow, *states: str) -> int:
    if not run.last_queued:
        return 0
    query = sql.select(sql.func.max(QueuedRow.number)).where(QueuedRow.run == run.id)
    return db.execute(query.where(QueuedRow.from_user, QueuedRow.state.in_(states))).scalar() or 0


def _move(tx: RunTx, row: QueuedRow, state: str) -> bool:
    """Returns whether the row was still in the state in which it was read."""
    where: Values = {
        QueuedRow.run: row.run,
        QueuedRow.number: row.number,
        QueuedRow.state: row.state,
    }
    return tx.update(QueuedRow, where, {QueuedRow.state: state})


def _too_late(run: RunRow) -> SignoffError:
    return SignoffError(
        "run_ended", f"Run {run.id} has ended, so nobody read the message. Start a new run with it."
    )


def run_that_was_sent(db: Db, conversation: str, id: str) -> RunRow | None:
    """The run in this conversation that got the user's message with this id."""
    query = RunRow.table.select().join(QueuedRow.table, QueuedRow.run == RunRow.id)
    query = query.where(RunRow.conversation == conversation, QueuedRow.id == f"user {id}")
    return next(iter(db.rows(RunRow, query)), None)
