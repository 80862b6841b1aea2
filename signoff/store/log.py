"""A run's log: its events and its notes. `RunTx.save` is the only writer, but for `deltas.save`.

The audit, the page's timeline and the stream of events read it. The tables of decisions and writes
are indexes of it, which are written with it and outlive the run's content. Whatever a transaction
adds to the three becomes one link of the run's chain.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sql
from pydantic_core import from_json

from signoff.core.chain import OUTLINED, Link, Sealed, new_salt, outline
from signoff.core.notes import Entry, Note, Outline, UndoLink, as_json
from signoff.errors import SignoffError
from signoff.events import Event, RequestClosed, RequestOpened, RequestSigned
from signoff.payloads import CANCELLED, Turn
from signoff.store import chain
from signoff.store.db.rows import Row
from signoff.store.db.tables import CallRow, DecisionRow, LogRow, RequestRow, RunRow, WriteRow
from signoff.store.db.transaction import Db
from signoff.text import clean_json

E = TypeVar("E", bound=Event)

DELTAS = ("text_delta", "reasoning_delta")
IS_EVENT = LogRow.note == ""

_STATUS = {"request_opened": "waiting", "tool_paused": "paused", "tool_started": "running"}
_DECIDE = DecisionRow.table.insert().returning(DecisionRow.serial)


class RunTx(Db):
    """A transaction that holds one run's lock. Changes to `run` are saved when it commits.

    An entry is written with the change that it reports, so a retry that finds the change done
    appends nothing, and the lock keeps `seq` free of gaps.
    """

    def __init__(self, connection: sql.Connection, run: str) -> None:
        super().__init__(connection)
        row = self.find(RunRow, {RunRow.id: run}, lock=True)
        if row is None:
            raise unknown_run(run)
        self.run = row
        self._stored = dict(vars(row))
        self.unsaved: list[LogRow] = []
        self._noted: set[str] = set()
        self._writes: list[WriteRow] = []
        self.link = Link()
        self.sealed: list[Sealed] = []  # For the link, besides what `save` writes.

    def insert(self, *rows: Row) -> None:
        super().insert(*filter(self._takes, rows))

    def insert_first(self, row: Row) -> bool:
        return self._takes(row) and super().insert_first(row)

    def _takes(self, row: Row) -> bool:
        """Whoever was still at work on a run when it was erased adds nothing to its content."""
        is_outline = isinstance(row, LogRow) and isinstance(row.entry, Outline)
        return is_outline or not (self._stored["erased"] and "run" in row.table.c)

    def emit(self, kind: type[E], about: Turn | CallRow | None, /, **fields: Any) -> E:
        """Append an event of the agent whose turn or call `about` is, or else of the root."""
        if self._stored["erased"]:  # Its one event must stay its last.
            require_running(self.run)
        self.run.last_seq += 1
        event = self.unheard(kind, about, **fields)
        row = LogRow(run=event.run, seq=event.seq, type=event.type, entry=event)
        self.unsaved.append(row)
        if event.type not in DELTAS:
            call = about if isinstance(about, CallRow) else None
            row.outline = self._outline(event, call)
            if call and call.writes:
                self._writes += filter(None, [write_of(vars(event), vars(self.run), vars(call))])
        return event

    def start_again(self, call: CallRow, signers: Sequence[str]) -> None:
        """Only a call's first start is an event. A later one may end a wait all the same."""
        last = sql.select(WriteRow.status).filter_by(run=call.run, key=call.key)
        if call.writes and self.execute(last.order_by(WriteRow.seq.desc())).scalar() != "running":
            said = {"type": "tool_started", "seq": self.run.last_seq + 0.5, "at": datetime.now(UTC)}
            said |= {"signers": signers}
            self._writes += filter(None, [write_of(vars(call) | said, vars(self.run), vars(call))])

    def unheard(self, kind: type[E], about: Turn | CallRow | None, /, **fields: Any) -> E:
        """The event that `emit` makes, without appending it."""
        path = about.path if about else [self.run.agent]
        fields = {"at": datetime.now(UTC), **fields, "run": self.run.id, "seq": self.run.last_seq}
        fields |= {"agent": path[-1], "path": path, "parent": (about and about.parent) or None}
        event: Any = kind(**fields)
        return event  # type: ignore[no-any-return]

    def note(self, kind: type[Note], type: str, id: str, /, **fields: Any) -> None:
        """Append a note, unless the run has one with this `id`."""
        if id not in self._noted and not find_note(self, self.run.id, id):
            self._noted.add(id)
            where = {"run": self.run.id, "after_seq": self.run.last_seq, "type": type}
            note = kind.model_validate({"at": datetime.now(UTC), **clean_json(fields), **where})
            type = "outline" if kind is Outline else type
            row = LogRow(run=note.run, note=id, seq=note.after_seq, type=type, entry=note)
            row.outline = self._outline(note)
            self.unsaved.append(row)

    def _outline(self, entry: Entry, call: CallRow | None = None) -> str:
        said = entry.model_dump(mode="json", include=OUTLINED)
        return outline(said, entry.run, self.run.user, not call or call.offered)

    def save(self) -> bool:
        """Write the buffered changes. Returns whether readers have something new."""
        run, link, logged = self.run, self.link, [*filter(self._takes, self.unsaved)]
        entries = [*self.sealed, *self._decide(logged), *self._seal(logged)]
        rows: list[Row] = [*logged, *self._writes]
        if run.status != self._stored["status"]:
            link["ended"] = run.status
        if entries or link:
            tied = run.status != "running" or any(e.part in ("run", "decisions") for e in entries)
            whose = run.tenant, run.id, run.head
            run.head = chain.append(self, *whose, entries, link, tied=tied, later=rows)
        columns = RunRow.table.c
        if changes := {columns[k]: v for k, v in vars(run).items() if v != self._stored[k]}:
            self.update(RunRow, {RunRow.id: run.id}, changes, *rows)
        return bool(self.unsaved)

    def _seal(self, logged: list[LogRow]) -> Iterator[Sealed]:
        for row in logged:
            if row.outline:
                row.salt = new_salt()
                yield chain.of_log(chain.to_store(row))
        yield from (chain.of_write(chain.to_store(row)) for row in self._writes)

    def _decide(self, logged: list[LogRow]) -> Iterator[Sealed]:
        """These are inserted at once, since a decision's serial is hashed with it."""
        for decision in filter(None, (self._decision(row.entry) for row in logged)):
            decision.salt, values = new_salt(), chain.to_store(decision)
            given = {name: value for name, value in values.items() if name != "serial"}
            decision.serial = self.execute(_DECIDE, given).scalar_one()
            yield chain.of_decision(values)

    def _decision(self, entry: Entry) -> DecisionRow | None:
        if not isinstance(entry, RequestClosed | RequestSigned):
            return None
        closed = entry if isinstance(entry, RequestClosed) else None
        # Nobody decided a cancelled request, and an editor signs the one that replaces theirs.
        if closed and closed.decision in ("cancelled", "edited"):
            return None
        opened = self.one(RequestRow, {RequestRow.id: entry.request}).opened
        first, edit = self._before_any_edit(opened), closed.arguments if closed else None
        return DecisionRow(
            at=entry.at.timestamp(),
            tenant=self.run.tenant,
            by=entry.by,
            decision=closed.decision if closed else "signed",
            request=opened.request,
            kind=opened.kind,
            run=self.run.id,
            user=self.run.user,
            tool=opened.tool,
            arguments=opened.arguments if edit is None else edit,
            comment=entry.comment,
            text=closed.text if closed else None,
            waited=(entry.at - first.at).total_seconds(),
            proposed=None if edit is None and first is opened else first.arguments,
        )

    def _before_any_edit(self, opened: RequestOpened) -> RequestOpened:
        while opened.replaces and (row := self.find(RequestRow, {RequestRow.id: opened.replaces})):
            if not (row.closed and row.closed.decision == "edited"):
                break
            opened = row.opened
        return opened


def write_of(
    event: Mapping[str, Any], run: Mapping[str, Any], call: Mapping[str, Any]
) -> WriteRow | None:
    """The row for an event about a write, if that gives it a new status."""
    status: Any = _STATUS.get(event["type"])
    if not (status := event["status"] if event["type"] == "tool_finished" else status):
        return None
    arguments = event.get("arguments")
    if arguments is None and not call["effect"]:
        arguments = call["arguments"]
        if arguments is None and not call["held"]:  # They have never been validated.
            with suppress(ValueError, RecursionError):
                arguments = from_json(call["source"], allow_inf_nan=False)
    arguments = arguments if isinstance(arguments, dict) else None
    signers = event.get("signers", ()) if status == "running" else ()
    # An empty list ends earlier reasons, but nothing later replaces those that a call started for.
    decides = status == "blocked" or event.get("kind") == "approval"
    is_ruling = status == "running" or (decides and (event.get("reasons") or not call["effect"]))
    ruled = event if is_ruling else {}
    return WriteRow(
        run=run["id"],
        key=event["key"],
        seq=int(2 * event["seq"]),
        at=event["at"].timestamp(),
        tenant=run["tenant"],
        agent="/".join(event["path"]),
        tool=event["tool"],
        status=status,
        signers=[None if name == run["user"] else name for name in signers] or None,
        reasons=ruled.get("reasons"),
        rules_version=ruled.get("rules_version"),
        arguments=arguments,
        salt=None if arguments is None else new_salt(),
    )


def entries(db: Db, run: str, *where: sql.ColumnElement[bool]) -> list[Entry]:
    query = sql.select(LogRow.entry).where(LogRow.run == run, *where).order_by(LogRow.note)
    return sorted(db.execute(query).scalars(), key=place)


def place(entry: Entry) -> tuple[float, datetime]:
    """By the log and not by the clock, since workers' clocks differ."""
    return (entry.after_seq + 0.5 if isinstance(entry, Note) else entry.seq), entry.at


def audit(db: Db, run: str) -> list[dict[str, Any]]:
    return list(map(as_json, entries(db, run, LogRow.type.not_in(DELTAS))))


def events(db: Db, run: str, *kinds: type[E], after: int = 0) -> list[E]:
    types = [kind.model_fields["type"].default for kind in kinds]
    found = entries(db, run, IS_EVENT, LogRow.seq > after, LogRow.type.in_(types))
    return [each for each in found if isinstance(each, kinds)]


def find_event(db: Db, run: str, seq: int) -> Event | None:
    row = db.find(LogRow, {LogRow.run: run, LogRow.note: "", LogRow.seq: seq})
    return None if row is None or isinstance(row.entry, Note) else row.entry


def find_note(db: Db, run: str, id: str) -> Entry | None:
    row = db.find(LogRow, {LogRow.run: run, LogRow.note: id})
    return row.entry if row else None


def undo_links(db: Db, run: str) -> list[UndoLink | Outline]:
    """They outlive both erasing and pruning. This run is at either end."""
    found = (note for note in entries(db, run, ~IS_EVENT) if note.type == "undo_requested")
    return [note for note in found if isinstance(note, UndoLink | Outline)]


def outlined(db: Db, run: str, key: str) -> Outline | None:
    """How a call ended, by its erased run's outline."""
    found = (note for note in entries(db, run, ~IS_EVENT) if isinstance(note, Outline))
    return next((note for note in found if (note.type, note.key) == ("tool_finished", key)), None)


def require_running(run: RunRow) -> None:
    if run.status != "running":
        raise SignoffError("run_ended", f"Run {run.id} has already ended: {run.status}.")


def require_wanted(run: RunRow) -> None:
    """For new work. What has started may still finish while a run is being cancelled."""
    require_running(run)
    if run.cancelling:
        raise cancelled()


def cancelled() -> SignoffError:
    return SignoffError(CANCELLED.code, CANCELLED.message)


def store_behind(run: str) -> SignoffError:
    return SignoffError(
        "store_behind",
        f"Run {run} had got further in Temporal than this store knows, as after restoring a "
        "backup. Its actions may be done. Check your own systems before you start it anew.",
    )


def unknown_run(run: str) -> SignoffError:
    return SignoffError("unknown_run", f"There is no run {run!r}. List them with: signoff runs")
