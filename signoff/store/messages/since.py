"""What a run's user has written since a request opened. It may be "don't"."""

from collections.abc import Sequence

import sqlalchemy as sql

from signoff.events import FileInfo, RequestOpened, UserMessage
from signoff.store.db.tables import LogRow, QueuedRow
from signoff.store.db.transaction import Db
from signoff.text import text_of


def written(db: Db, asked: Sequence[RequestOpened]) -> dict[str, list[str]]:
    """By request, oldest first. A message counts before any worker has seen it."""
    found: dict[str, list[str]] = {each.request: [] for each in asked}
    if not (runs := {each.run for each in asked}):
        return found
    # These first, or one that a worker takes meanwhile would be in neither list.
    query = QueuedRow.table.select().where(QueuedRow.run.in_(runs), QueuedRow.state == "unchecked")
    unseen = db.rows(QueuedRow, query.order_by(QueuedRow.number))
    logged = sql.select(LogRow.entry).where(LogRow.run.in_(runs), LogRow.type == "user_message")
    taken = [e for e in db.execute(logged.order_by(LogRow.seq)).scalars() if type(e) is UserMessage]
    for opened in asked:
        found[opened.request] = [
            *(_line(e.text, e.files) for e in taken if e.run == opened.run and e.seq > opened.seq),
            *(
                _line(text_of(row.message), [FileInfo(**each) for each in row.files])
                for row in unseen
                if row.run == opened.run
            ),
        ]
    return found


def _line(text: str, files: Sequence[FileInfo]) -> str:
    return " ".join([text, *(f"[attached {each.name}]" for each in files)]).strip()
