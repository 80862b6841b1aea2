"""A run's files, for tools and downloads. A model gets its copy from the transcript."""

from collections.abc import Iterable

from signoff.define.files import File, inside
from signoff.define.inputs import as_messages, is_name
from signoff.events import FileInfo, RunStarted
from signoff.store.db.tables import FileRow, RunRow
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx


def add(tx: RunTx, files: Iterable[File], *, attached: bool) -> list[FileInfo]:
    added = []
    for file in files:
        row = FileRow(
            run=tx.run.id,
            id=file.id,
            attached=attached,
            name=file.name,
            media_type=file.media_type,
            data=file.data,
        )
        tx.insert_first(row)
        added.append(
            FileInfo(id=row.id, name=row.name, media_type=row.media_type, size=len(row.data))
        )
    return added


def add_for_answer(tx: RunTx, files: Iterable[File]) -> None:
    """No tool finds them until the answer counts. A run that has ended may have been erased."""
    if tx.run.status == "running":
        add(tx, files, attached=False)


def found(db: Db, run: str, ids: Iterable[str]) -> list[File]:
    return [file for id in ids if is_name(id) and (file := find(db, run, id))]


def find(db: Db, run: str, id: str) -> File | None:
    row = db.find(FileRow, {FileRow.run: run, FileRow.id: id})
    return _file(row) if row else None


def of_run(db: Db, run: str) -> list[File]:
    return [_file(row) for row in db.all(FileRow, {FileRow.run: run})]


def attached_to(db: Db, started: RunStarted) -> list[File]:
    """The files that came beside a run's input, and not inside it."""
    beside = {each.id for each in started.files} - {
        each.id for each in inside(as_messages(started.input))
    }
    return [file for file in of_run(db, started.run) if file.id in beside]


def attached_in(db: Db, conversation: str) -> list[File]:
    """What the user has attached in all of a conversation's runs, oldest first."""
    query = FileRow.table.select().join(RunRow.table, RunRow.id == FileRow.run)
    query = query.where(RunRow.conversation == conversation, FileRow.attached)
    rows = db.rows(FileRow, query.order_by(FileRow.serial))
    return list({row.id: _file(row) for row in rows}.values())


def mark_attached(tx: RunTx, ids: Iterable[str]) -> None:
    for id in ids:
        tx.update(FileRow, {FileRow.run: tx.run.id, FileRow.id: id}, {FileRow.attached: True})


def withdraw(tx: RunTx) -> None:
    """Keep a refused message's files from the tools of the session's later runs."""
    tx.update(FileRow, {FileRow.run: tx.run.id}, {FileRow.attached: False})


def _file(row: FileRow) -> File:
    return File(row.data, row.media_type, row.name)
