"""A row for each worker, and for each version of an agent. Workers fill both as they start."""

import sqlalchemy as sql
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.drop_table("signoff_agents")
    op.create_table(
        "signoff_agents",
        sql.Column("task_queue", sql.Text, primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("version", sql.Text, primary_key=True),
        sql.Column("agent", sql.Text, nullable=False),
        sql.Column("started_at", sql.Double, nullable=False),
    )
    op.create_table(
        "signoff_workers",
        sql.Column("queue", sql.Text, primary_key=True),
        sql.Column("task_queue", sql.Text, nullable=False),
        sql.Column("namespace", sql.Text, nullable=False),
        sql.Column("identity", sql.Text, nullable=False),
        sql.Column("version", sql.Text, nullable=False),
        sql.Column("agents", sql.Text, nullable=False),
        sql.Column("started_at", sql.Double, nullable=False),
        sql.Column("seen_at", sql.Double, nullable=False),
        sql.Column("clock", sql.Double, nullable=False),
        sql.Column("stopped", sql.Boolean, nullable=False),
    )
