"""Where each request's Slack messages are, so that they can be updated."""

from signoff.store.db.tables import RequestRow, SlackMessageRow
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx


def of_request(db: Db, request: RequestRow) -> dict[str, SlackMessageRow]:
    """By the Slack id of the person who has it."""
    where = {SlackMessageRow.run: request.run, SlackMessageRow.request: request.id}
    return {row.member: row for row in db.all(SlackMessageRow, where)}


def record(db: Db, message: SlackMessageRow) -> None:
    RunTx(db.connection, message.run).insert_first(message)  # The run may be erased by now.
