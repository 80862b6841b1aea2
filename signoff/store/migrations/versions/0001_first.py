"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "signoff_runs",
        Column("serial", serial, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("namespace", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("user", Text),
        Column("session", Text),
        Column("conversation", Text, nullable=False),
        Column("continues", Text, unique=True),
        Column("title", Text),
        Column("given_values", Text),
        Column("status", Text, nullable=False),
        Column("cancelling", Boolean, nullable=False),
        Column("started_at", Double, nullable=False),
        Column("finished_at", Double),
        Column("last_seq", Integer, nullable=False),
        Column("acknowledged", Integer, nullable=False),
        Column("iterations", Integer, nullable=False),
        Column("tool_calls", Integer, nullable=False),
        Column("seconds_worked", Double, nullable=False),
        Column("usage", Text),
        Column("models", Text),
    )
    op.create_index("signoff_runs_by_conversation", "signoff_runs", ["conversation", "serial"])
    op.create_index("signoff_runs_by_user", "signoff_runs", ["user", "serial"])
    op.create_table(
        "signoff_sessions",
        Column("id", Text, primary_key=True),
        Column("user", Text),
        Column("last_run", Text),
    )
    op.create_table(
        "signoff_events",
        Column("run", Text, primary_key=True),
        Column("seq", Integer, primary_key=True, autoincrement=False),
        Column("type", Text, nullable=False),
        Column("event", Text, nullable=False),
    )
    op.create_table(
        "signoff_messages",
        Column("run", Text, primary_key=True),
        Column("parent", Text, primary_key=True),
        Column("turn", Integer, primary_key=True, autoincrement=False),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("message", Text, nullable=False),
    )
    op.create_table(
        "signoff_turns",
        Column("run", Text, primary_key=True),
        Column("parent", Text, primary_key=True),
        Column("turn", Integer, primary_key=True, autoincrement=False),
        Column("epoch", Integer, nullable=False),
        Column("draft_after", Integer, nullable=False),
        Column("attempts", Text),
        Column("replied", Text),
        Column("output", Text),
    )
    op.create_table(
        "signoff_calls",
        Column("key", Text, primary_key=True),
        Column("run", Text, nullable=False),
        Column("parent", Text, nullable=False),
        Column("turn", Integer, nullable=False),
        Column("position", Integer, nullable=False),
        Column("path", Text),
        Column("provider_id", Text),
        Column("tool", Text),
        Column("offered", Boolean, nullable=False),
        Column("source", Text),
        Column("arguments", Text),
        Column("effect", Text),
        Column("tries", Integer, nullable=False),
        Column("handed_out_at", Double),
        Column("doubt", Text),
        Column("version", Integer, nullable=False),
        Column("status", Text),
        Column("returned_by", Integer),
        Column("preview", Text),
        Column("final", Boolean, nullable=False),
        Column("output", Text),
    )
    op.create_index("signoff_calls_by_run", "signoff_calls", ["run", "status"])
    op.create_table(
        "signoff_requests",
        Column("serial", serial, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("run", Text, nullable=False),
        Column("call", Text, nullable=False),
        Column("tries", Integer, nullable=False),
        Column("is_open", Boolean, nullable=False),
        Column("opened", Text, nullable=False),
        Column("closed", Text),
        Column("signal", Text),
        Column("announced", Boolean, nullable=False),
    )
    op.create_index("signoff_requests_by_call", "signoff_requests", ["call"])
    op.create_index("signoff_requests_by_run", "signoff_requests", ["run"])
    op.create_index("signoff_requests_open", "signoff_requests", ["is_open", "serial"])
    op.create_table(
        "signoff_notes",
        Column("run", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("note", Text, nullable=False),
    )
    op.create_table(
        "signoff_memos",
        Column("conversation", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("run", Text, nullable=False),
        Column("value", Text),
    )
    op.create_table(
        "signoff_tokens",
        Column("hash", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("approver", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("revoked_at", Double),
    )
