"""Events and notes become one log, and a call says whether its latest start is under way."""

import json

import sqlalchemy as sql
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    log = op.create_table(
        "signoff_log",
        sql.Column("run", sql.Text, primary_key=True),
        sql.Column("note", sql.Text, primary_key=True),
        sql.Column("seq", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("type", sql.Text, nullable=False),
        sql.Column("entry", sql.Text, nullable=False),
        sql.Column("earlier", sql.LargeBinary),
    )
    op.execute(
        "INSERT INTO signoff_log SELECT run, '', seq, type, event, earlier FROM signoff_events"
    )
    stored = op.get_bind().execute(sql.text("SELECT run, id, note FROM signoff_notes"))
    for some in stored.partitions(1000):
        op.bulk_insert(log, [_entry(*row) for row in some])
    op.drop_table("signoff_events")
    op.drop_table("signoff_notes")

    under_way = sql.Column("under_way", sql.Boolean, nullable=False, server_default=sql.false())
    op.add_column("signoff_calls", under_way)
    op.execute(
        "UPDATE signoff_calls SET under_way = true WHERE status IS NULL AND parked_until IS NULL"
        " AND doubt = '\"The worker stopped while the tool was running.\"' AND NOT EXISTS (SELECT 1"
        " FROM signoff_requests asked WHERE asked.call = key AND asked.tries = signoff_calls.tries)"
    )


def _entry(run: str, id: str, text: str) -> dict[str, object]:
    note = json.loads(text)
    type = "outline" if note.get("erased") else note["type"]
    return {"run": run, "note": id, "seq": note["after_seq"], "type": type, "entry": text}
