"""A run's start and end, and how it joins a session."""

import hashlib
import json
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, cast

import sqlalchemy as sql

from signoff.core.chain import new_salt
from signoff.define.files import inside
from signoff.define.inputs import RunInput, as_messages
from signoff.errors import SignoffError
from signoff.events import Event, RunError, RunFinished, RunStarted, Usage
from signoff.payloads import Call, LoopEnd
from signoff.store import chain, log
from signoff.store.calls import call_ends, calls, claims, requests, undos
from signoff.store.db import identity
from signoff.store.db.pages import fitting, size_of
from signoff.store.db.prepared import Prepared
from signoff.store.db.rows import Row, metadata
from signoff.store.db.tables import (
    CallRow,
    DecisionRow,
    JoinRow,
    LinkRow,
    LogRow,
    RunRow,
    RunValueRow,
    SessionRow,
    TurnRow,
    WriteRow,
)
from signoff.store.db.transaction import Db, Values, within
from signoff.store.log import RunTx, unknown_run
from signoff.store.messages import files, queued, transcripts
from signoff.store.rules import shares
from signoff.store.runs import deltas, totals
from signoff.text import clean, preview, to_json

FINAL_ERRORS = ("blocked", "erased", "pruned", "other_store", "store_behind")
"""A run that ended with one of these codes cannot be continued."""

_FEW_EVENTS = 10  # A reader that keeps up is spared the query for their sizes.
_IN_A_PAGE = (
    LogRow.run == sql.bindparam("run"),
    log.IS_EVENT,
    LogRow.seq > sql.bindparam("after"),
    LogRow.seq <= sql.bindparam("last", type_=sql.BigInteger),
)
_SIZES = sql.select(LogRow.seq, size_of(LogRow.entry)).where(*_IN_A_PAGE).order_by(LogRow.seq)
# A pack beyond the end may hold deltas from before it.
_TO_THE_END = LogRow.seq <= sql.bindparam("end", type_=sql.BigInteger)
_PAGE = Prepared(deltas.SELECT.where(*_IN_A_PAGE, _TO_THE_END | LogRow.earlier.is_not(None)))


class SessionBusy(SignoffError):
    def __init__(self, session: str, run: str) -> None:
        super().__init__(
            "session_busy",
            f"Session {session!r} has an open run, {run}. Wait for it, or: signoff cancel {run}",
        )
        self.run = run


class TooManyRuns(SignoffError):
    def __init__(self, most: int, seconds: int) -> None:
        message = f"Your limit of runs in a minute is {most}. Try again in {seconds} s."
        super().__init__("too_many_runs", message)
        self.seconds = seconds


def find(db: Db, run: str) -> RunRow | None:
    return db.find(RunRow, {RunRow.id: run})


def get(db: Db, run: str) -> RunRow:
    if (row := find(db, run)) is None:
        raise unknown_run(run)
    return row


def keyed_id(db: Db, plain: str) -> str:
    """For an id that is a hash of someone's request: it outlives an erasure, and confirms guesses.

    A run that is stored under the plain id keeps it, or its request, sent again, would act twice.
    """
    return plain if find(db, plain) else f"run-{identity.keyed(db, plain)[:20]}"


def value_pair(db: Db, name: str, value: Any) -> str:
    """What finds a run by one of its values. As text, so `--value order=7` finds 7 and "7"."""
    text = value if isinstance(value, str) else to_json(value)
    plain = hashlib.sha256(json.dumps([name, text]).encode()).hexdigest()[:32]
    return identity.keyed(db, plain)[:32]  # It outlives pruning, and an export has it.


def session_conversation(tenant: str, session: str) -> str:
    return within(tenant, f"session {session}")


def create(
    db: Db,
    id: str,
    namespace: str,
    new: RunInput,
    continues: RunRow | None = None,
    per_minute: int | None = None,
) -> RunRow:
    """Store a new run. If the id exists, or `continues` was continued, return that run."""
    tenant = new.tenant or ""
    if per_minute:  # This user's other starts wait for the commit.
        db.lock(within(tenant, f"starts of {new.user}"))
    session = _lock_session(db, tenant, new.session, new.user) if new.session else None
    same: Values = {RunRow.continues: continues.id} if continues else {RunRow.id: id}
    if not db.find(RunRow, same):
        # Under its lock, or it could be emptied just now, and the new run would do it all again.
        old = db.one(RunRow, {RunRow.id: continues.id}, lock=True) if continues else None
        if old and (old.pruned or old.erased):
            message = f"The content of run {old.id} was removed. Start a new one."
            raise SignoffError("cannot_continue", message)
        if session:
            _join_session(db, session, id, continues)
        if per_minute and not new.undo:
            require_room(db, tenant, new.user, per_minute)
        own = session_conversation(tenant, new.session) if new.session else f"run {id}"
        joined = db.find(JoinRow, {JoinRow.run: id}) if new.call else None
        row = RunRow(
            id=id,
            namespace=namespace,
            agent=new.agent,
            kind=new.kind,
            undo_by=new.undo.by.strip() if new.undo else None,
            tenant=tenant,
            user=new.user,
            session=new.session,
            conversation=continues.conversation if continues else own,
            continues=continues.id if continues else None,
            mcp_queue=joined.task_queue if joined else None,
            title=new.title,
            given_values=new.values,
            trusted_values=(continues or new).trusted_values,
            started_at=time.time(),
            usage=asdict(Usage()),
            models={},
            salt=new_salt(),
        )
        if db.insert_first(row):
            _open_log(RunTx(db.connection, id), new)
    row = db.one(RunRow, same)
    if not is_for(row, new):
        raise SignoffError("run_exists", f"Run {id!r} belongs to another user. Choose another id.")
    if row.kind != new.kind:
        raise SignoffError("run_exists", f"Run {id!r} is of another kind. Choose another id.")
    return row


def is_for(run: RunRow, new: RunInput) -> bool:
    """Whether the run is of the same person as the input."""
    return (run.tenant, run.user) == (new.tenant or "", new.user)


def began_with(db: Db, run: RunRow, new: RunInput) -> bool:
    """Whether the run was started with this very input."""
    if not isinstance(started := log.find_event(db, run.id, 1), RunStarted):  # Its content is gone.
        return True
    attached = {file.id for file in [*inside(as_messages(new.input)), *new.files]}
    stored = run.agent, run.session, run.given_values, started.input, {f.id for f in started.files}
    given = started.input if new.call and new.call.reads_as(str(started.input)) else new.input
    return stored == (new.agent, new.session, new.values, given, attached)


def take_back(tx: RunTx) -> bool:
    """Remove a run whose start failed, as if it never was, unless a worker has got going on it."""
    run = tx.run
    touched = calls.briefs(tx, CallRow.run == run.id, CallRow.version > 0)
    listed = tx.find(WriteRow, {WriteRow.run: run.id})  # A call that is paused keeps its version.
    if run.status != "running" or run.iterations or touched or listed:
        return False
    delete_content(tx, [run.id])
    tx.delete(RunRow, {RunRow.id: run.id})
    # A checkpoint may have its links. They stay, and make way for another run with its id.
    last = chain.append(tx, run.tenant, run.id, run.head, [], {"removed": "unstarted"})
    tx.update(LinkRow, {LinkRow.chain: run.id}, {LinkRow.chain: f"{run.id}\n{last}"})
    if run.session:
        session: Values = {SessionRow.tenant: run.tenant, SessionRow.id: run.session}
        if earlier := tx.all(RunRow, {RunRow.conversation: run.conversation}):
            tx.update(SessionRow, session, {SessionRow.last_run: earlier[-1].id})
        else:
            tx.delete(SessionRow, session)
    return True


def delete_content(db: Db, runs: Collection[str], keep: Collection[type[Row]] = ()) -> None:
    shares.settle(db, runs)
    kept = {DecisionRow.table, WriteRow.table, *(kind.table for kind in keep)}
    for table in metadata.tables.values():
        if "run" in table.c and table not in kept:
            db.execute(table.delete().where(table.c.run.in_(runs)))


def _lock_session(db: Db, tenant: str, name: str, user: str | None) -> SessionRow:
    session = db.locked(SessionRow(tenant=tenant, id=name, user=user))
    if session.user != user:
        message = f"Session {name!r} belongs to another user. Choose another session."
        raise SignoffError("session_forbidden", message)
    return session


def _join_session(db: Db, row: SessionRow, id: str, continues: RunRow | None) -> None:
    session, last = row.id, row.last_run
    if last and db.one(RunRow, {RunRow.id: last}).status == "running":
        raise SessionBusy(session, last)
    if continues and continues.id != last:
        message = f"Session {session!r} has moved on to run {last}. Send it a new message."
        raise SignoffError("cannot_continue", message)
    which: Values = {SessionRow.tenant: row.tenant, SessionRow.id: session}
    db.update(SessionRow, which, {SessionRow.last_run: id})


def _open_log(tx: RunTx, new: RunInput) -> None:
    fields = {"user": new.user, "session": new.session, "continues": tx.run.continues}
    fields |= {"undo_by": tx.run.undo_by, "undo_comment": new.undo.comment if new.undo else None}
    pairs = [value_pair(tx, *item) for item in tx.run.given_values.items()]
    tx.insert(*(RunValueRow(run=tx.run.id, pair=pair) for pair in pairs))
    values = pairs and chain.values_of(tx, [tx.run.id])[tx.run.id]
    tx.sealed.append(chain.of_run(vars(tx.run), values))
    kept = files.add(tx, [*inside(as_messages(new.input)), *new.files], attached=True)
    tx.emit(RunStarted, None, input=new.input, files=kept, tenant=new.tenant, **fields)
    # The run that it continues has put the input in the transcript, unless it was refused.
    if not tx.run.continues or not transcripts.has_input(tx, tx.run.continues):
        transcripts.add(tx, "", 0, new.messages)
    if new.call:
        calls.propose_direct(tx, 1, new.call.tool, to_json(new.call.arguments))
    if new.undo:
        undos.propose(tx, new.undo)
    tx.save()


def begin_cancelling(tx: RunTx) -> None:
    """From here on no call starts and no decision counts, though no worker may know yet."""
    if tx.run.status == "running":
        tx.run.cancelling = True
        claims.free_unstarted(tx)
        requests.cancel(tx)


def finish(tx: RunTx, ending: LoopEnd) -> RunFinished:
    """End the run and close all that is open in it. The first ending stands."""
    if tx.run.status != "running":
        return last_event(tx, tx.run)
    if ending.status == "completed":
        queued.require_all_read(tx, ending.turn)
    requests.cancel(tx)
    call_ends.abandon_all(tx)
    queued.close(tx)
    if tx.run.kind != "agent":
        ending = _direct_ending(tx, ending)
    tx.run.status, tx.run.finished_at = ending.status, time.time()
    completed = ending.status == "completed"
    totals.add(tx, "" if completed else ending.code)
    return tx.emit(
        RunFinished,
        None,
        status=ending.status,
        output=output(tx, "", ending) if completed else None,
        error=None if completed else RunError(code=ending.code, message=clean(ending.message)),
        usage=Usage(**tx.run.usage),
    )


def withdraw_unchecked_input(tx: RunTx) -> None:
    """Until a turn has opened, nothing shows that `before_run` has passed the input."""
    if tx.run.status == "running" and not tx.run.iterations:
        transcripts.withdraw_input(tx)


def output(tx: RunTx, parent: str, ending: LoopEnd) -> Any:
    if tx.run.kind == "undo":
        return undos.output(tx, tx.run.id)
    if ending.call:
        return _output_of(tx, ending.call)
    return tx.one(
        TurnRow, {TurnRow.run: tx.run.id, TurnRow.parent: parent, TurnRow.turn: ending.turn}
    ).output


def _output_of(db: Db, call: str) -> Any:
    return db.execute(sql.select(CallRow.output).filter_by(key=call)).scalar_one()


def first_event(db: Db, run: str) -> RunStarted:
    if not isinstance(first := log.find_event(db, run, 1), RunStarted):
        raise SignoffError("pruned", f"The content of run {run} is no longer kept.")
    return first


def last_event(db: Db, ended_run: RunRow) -> RunFinished:
    return cast(RunFinished, log.find_event(db, ended_run.id, ended_run.last_seq))


def end_of(db: Db, run: str) -> RunFinished | None:
    row = get(db, run)
    return None if row.status == "running" else last_event(db, row)


def events_after(db: Db, run: str, after: int) -> tuple[RunRow, Sequence[Event]]:
    """The run, then its next events. If it had ended by then, no event can be missing."""
    row = db.one(RunRow, {RunRow.id: run})
    after = max(after, row.last_seq - 1 if row.pruned else 0)
    last = (after // deltas.PAGE + 1) * deltas.PAGE
    bound = {"run": run, "after": after, "last": last, "end": last}
    if row.last_seq > after + _FEW_EVENTS:
        fit, *rest = fitting(db.execute(_SIZES, bound).all())
        bound["end"] = last = fit[-1].id if rest else last
    page = deltas.unpacked(_PAGE.select(db.connection, bound))
    return row, [event for event in page if after < event.seq <= last]


def acknowledge(tx: RunTx, seq: int) -> None:
    tx.run.acknowledged = max(tx.run.acknowledged, min(seq, tx.run.last_seq))


def require_room(db: Db, tenant: str, user: str | None, most: int) -> None:
    # An undo bears the user's name, but someone else asked for it.
    theirs = (RunRow.user == user, RunRow.tenant == tenant, RunRow.kind != "undo")
    starts = sql.select(RunRow.started_at).where(*theirs).order_by(RunRow.serial.desc())
    if (oldest := db.execute(starts.offset(most - 1).limit(1)).scalar()) is None:
        return
    # `abs`, or a gateway whose clock is a day ahead would shut its callers out for a day.
    if abs(age := time.time() - oldest) < 60:
        raise TooManyRuns(most, math.ceil(60 - age))


def direct_calls(db: Db, run: str) -> list[CallRow]:
    found = db.all(CallRow, {CallRow.run: run, CallRow.turn: 0})
    return sorted(found, key=lambda call: call.position)


def remaining_calls(made: list[CallRow]) -> list[Call]:
    return [Call(call.key, preview(call.tool, 80)) for call in made if call.status != "ok"]


def _direct_ending(tx: RunTx, given: LoopEnd) -> LoopEnd:
    """How the run ends, once each call has its result. Its caller has no other word of them."""
    query = sql.select(CallRow.key, CallRow.status).filter_by(run=tx.run.id, turn=0)
    made = tx.execute(query.order_by(CallRow.position)).all()
    stuck = next((call for call in made if call.status != "ok"), None)
    if not made:
        return given
    if stuck is None:  # Even if it was cancelled meanwhile: "cancelled" would invite a repeat.
        return LoopEnd("completed", call=made[-1].key)
    if stuck.key == given.call:
        return replace(given, message=_output_of(tx, stuck.key)["message"])
    if stuck.status == "unknown":
        doubt = f"Call {stuck.key} may or may not have happened, so don't repeat it."
        return replace(given, message=f"{given.message} {doubt}")
    return given
