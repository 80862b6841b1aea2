"""What a model was shown, and finding a tool's last calls."""

import sqlalchemy as sql
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    for table, name in [("runs", "instructed"), ("turns", "instruction"), ("messages", "shown")]:
        op.add_column(f"signoff_{table}", sql.Column(name, sql.Text, nullable=True))
    op.execute(
        "UPDATE signoff_calls SET ended_at = coalesce(started_at, (SELECT"
        " coalesce(runs.finished_at, runs.started_at) FROM signoff_runs runs WHERE runs.id = run))"
        " WHERE ended_at IS NULL AND status IS NOT NULL"
    )
    op.create_index("signoff_calls_by_tool", "signoff_calls", ["tool", "ended_at"])
