"""Messages, as the model is sent them, and what middleware keeps beside them."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from signoff.core.matching import Text
from signoff.define.model import Message
from signoff.payloads import Turn
from signoff.store import log
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import CallRow, MemoRow, MessageRow, RequestRow, RunRow, Shown, TurnRow
from signoff.store.db.transaction import Db, Values, within
from signoff.store.log import RunTx
from signoff.store.messages import files
from signoff.text import text_of

Stored = list[Any]
"""A message's run, turn and position, and its JSON."""

_STORED = (
    sql.select(MessageRow.run, MessageRow.turn, MessageRow.position)
    .add_columns(sql.type_coerce(MessageRow.message, sql.Text))
    .limit(sql.literal_column(str(2**62)))
    .offset(sql.bindparam("skip", 0, sql.Integer))
)
_CONVERSATION = Prepared(
    _STORED.join_from(RunRow.table, MessageRow.table, MessageRow.run == RunRow.id)
    .where(RunRow.conversation == sql.bindparam("conversation"), MessageRow.parent == "")
    .order_by(RunRow.serial, MessageRow.turn, MessageRow.position)
)
_SUB_AGENT = Prepared(
    _STORED.where(
        MessageRow.run == sql.bindparam("run"), MessageRow.parent == sql.bindparam("parent")
    ).order_by(MessageRow.turn, MessageRow.position)
)


def add(tx: RunTx, parent: str, turn: int, added: Sequence[Message], position: int = 0) -> None:
    rows = (
        MessageRow(run=tx.run.id, parent=parent, turn=turn, position=number, message=message)
        for number, message in enumerate(added, position)
    )
    tx.insert(*rows)


def withdraw_input(tx: RunTx) -> None:
    """Keep a refused input out of the session's later runs."""
    files.withdraw(tx)
    tx.delete(MessageRow, {MessageRow.run: tx.run.id, MessageRow.parent: "", MessageRow.turn: 0})


def has_input(db: Db, run: str) -> bool:
    """Whether the input of this run, or of one that it continues, is in the transcript."""
    if db.execute(sql.select(MessageRow.run).filter_by(run=run, parent="", turn=0)).first():
        return True
    earlier = db.one(RunRow, {RunRow.id: run}).continues
    return earlier is not None and has_input(db, earlier)


def of_conversation(db: Db, conversation: str) -> list[Message]:
    stored = parsed(_CONVERSATION.select(db.connection, {"conversation": conversation}))
    return files.Contents(conversation).put_into(db, stored)


def of_agent(tx: RunTx, parent: str, skip: int = 0) -> list[Stored]:
    """What the root agent or a sub-agent has seen so far, to be parsed once the lock is free."""
    bound = {"conversation": tx.run.conversation, "run": tx.run.id, "parent": parent, "skip": skip}
    return (_SUB_AGENT if parent else _CONVERSATION).select(tx.connection, bound)


def parsed(found: Sequence[Stored]) -> list[Message]:
    """In one go, which is several times faster for a long transcript."""
    messages: list[Message] = json.loads(f"[{','.join(row[-1] for row in found)}]")
    return messages


def leading_to(db: Db, request: RequestRow) -> list[Message]:
    """The root agent's transcript, up to the reply that made the request's call.

    It stops there because an approver has no claim on what the user said later.
    """
    run = db.one(RunRow, {RunRow.id: request.run})
    call = db.one(CallRow, {CallRow.key: request.call})
    while call.parent:
        call = db.one(CallRow, {CallRow.key: call.parent})
    order = (RunRow.serial, MessageRow.turn, MessageRow.position)
    is_its_reply = sql.and_(
        TurnRow.run == MessageRow.run,
        TurnRow.parent == MessageRow.parent,
        TurnRow.turn == MessageRow.turn,
        MessageRow.position == 0,
    )
    query = (
        sql.select(MessageRow.message, TurnRow.attempts)
        .join_from(MessageRow.table, RunRow.table, RunRow.id == MessageRow.run)
        .outerjoin(TurnRow.table, is_its_reply)
        .where(RunRow.conversation == run.conversation, MessageRow.parent == "")
        .where(sql.tuple_(*order) <= sql.tuple_(*map(sql.literal, (run.serial, call.turn, 0))))
        .order_by(*order)
    )
    stored = [
        public(message) | ({"model": attempts[-1]["model"]} if attempts else {})
        for message, attempts in db.execute(query)
    ]
    return files.Contents(run.conversation).put_into(db, stored)


def note_shown(tx: RunTx, parent: str, added: Sequence[Message], kept: Sequence[Message]) -> None:
    """Record what middleware left of the messages that are new since the agent's last reply.

    Args:
        added: What the request had in place of, or besides, the messages that it `kept`.
    """
    order = (RunRow.serial, MessageRow.turn, MessageRow.position)
    theirs = [MessageRow.run == RunRow.id, MessageRow.parent == parent]
    theirs += [RunRow.id == tx.run.id if parent else RunRow.conversation == tx.run.conversation]
    replies = sql.select(*order).where(*theirs, MessageRow.turn > 0, MessageRow.position == 0)
    last = tx.execute(replies.order_by(*(each.desc() for each in order)).limit(1)).first()
    since = [sql.tuple_(*order) > sql.tuple_(*map(sql.literal, last))] if last else []
    for row in tx.rows(MessageRow, MessageRow.table.select().where(*theirs, *since)):
        if row.message not in kept:
            row.shown = left_of(row.message, added)
            tx.rewrite(row)


def left_of(message: Message, added: Sequence[Message]) -> Shown:
    """It holds none of the added words, which may be from a run that is erased before this one."""
    id = message.get("tool_call_id")
    results = [each for each in added if id and each.get("tool_call_id") == id]
    others = [each for each in added if each.get("role") not in ("assistant", "tool")]
    instead = results[-1:] or others
    words = Text("\n".join(Text(text_of(each)).plain for each in instead))
    files = [part for each in instead for part in _parts(each)]
    parts = [number for number, part in enumerate(_parts(message)) if part in files]
    return Shown(text=Text(text_of(message)).only(words), parts=parts)


def _parts(message: Message) -> list[Any]:
    return content if isinstance(content := message.get("content"), list) else []


def public(message: Message) -> Message:
    """Without the fields that are kept only for the model that sent them."""
    return {name: value for name, value in message.items() if name != "_extra"}


def recall(tx: RunTx, parent: str, name: str) -> Any:
    row = tx.find(MemoRow, {MemoRow.conversation: _memos_of(tx, parent), MemoRow.name: name})
    return row.value if row else None


def remember(tx: RunTx, turn: Turn, epoch: int, name: str, value: Any) -> None:
    """An attempt that has been shut out of its turn keeps nothing: what it read may be erased."""
    log.require_running(tx.run)
    held: Values = {TurnRow.run: tx.run.id, TurnRow.parent: turn.parent, TurnRow.turn: turn.number}
    if tx.one(TurnRow, held).epoch != epoch:
        return
    conversation = _memos_of(tx, turn.parent)
    tx.delete(MemoRow, {MemoRow.conversation: conversation, MemoRow.name: name})
    tx.insert(MemoRow(conversation=conversation, name=name, run=tx.run.id, value=value))


def _memos_of(tx: RunTx, parent: str) -> str:
    return within(tx.run.tenant, parent) if parent else tx.run.conversation
