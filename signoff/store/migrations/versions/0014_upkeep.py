"""Packed deltas, pruned runs, the metrics' totals, and indexes for erasing and counting."""

import sqlalchemy as sql
from alembic import op

revision = "0014"
down_revision = "0013"

_COUNTS = ["runs", "unpriced_runs", "error_calls", "unknown_calls"]
_USAGE = ["prompt_tokens", "completion_tokens", "cached_tokens", "reasoning_tokens", "cost"]


def upgrade() -> None:
    op.add_column("signoff_events", sql.Column("earlier", sql.LargeBinary))
    pruned = sql.Column("pruned", sql.Boolean, nullable=False, server_default=sql.false())
    op.add_column("signoff_runs", pruned)
    op.create_table(
        "signoff_totals",
        *(
            sql.Column(name, sql.Text, primary_key=True)
            for name in ("tenant", "agent", "status", "code")
        ),
        sql.Column("shard", sql.Integer, primary_key=True, autoincrement=False),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in _COUNTS),
        *(sql.Column(name, sql.Double, nullable=False) for name in _USAGE),
    )
    op.create_index("signoff_memos_by_run", "signoff_memos", ["run"])
    op.create_index("signoff_sessions_by_user", "signoff_sessions", ["tenant", "user"])
    op.create_index("signoff_decisions_counted", "signoff_decisions", ["tenant", "decision"])
