"""Rules, what their limits count, standing approvals and pauses."""

from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    _table("signoff_rules", "tenant* version*# at. by text digest")
    _table("signoff_shares", "holder_run* call* counter* bucket* at. amount? label?")
    op.create_index("signoff_shares_by_time", "signoff_shares", ["counter", "bucket", "at"])
    _table("signoff_limit_totals", "counter* bucket* joined since. latest. used")
    op.create_index("signoff_limit_totals_by_form", "signoff_limit_totals", ["joined"])
    _table(
        "signoff_standing",
        "id* run request tenant user? path wrap? tool arguments source terms until. used#"
        " rules_version#? by comment? at. revoked_at.?",
    )
    op.create_index("signoff_standing_by_tool", "signoff_standing", ["tenant", "tool", "until"])
    op.create_index("signoff_standing_by_run", "signoff_standing", ["run"])
    serial = sql.BigInteger().with_variant(sql.Integer, "sqlite")
    _table(
        "signoff_pauses",
        "tenant? agent? tool? by comment? at. lifted_at.? lifted_by? lifted_comment?",
        sql.Column("serial", serial, primary_key=True),
    )
    op.create_index("signoff_pauses_live", "signoff_pauses", ["lifted_at"])

    # Nothing says who chose an earlier run's values, so no rule may rely on them.
    flags = [
        ("runs", "trusted_values"),
        ("tokens", "admin"),
        ("calls", "held"),
        ("calls", "declined"),
    ]
    for table, name in flags:
        flag = sql.Column(name, sql.Boolean, nullable=False, server_default=sql.false())
        op.add_column(f"signoff_{table}", flag)
    for column in map(_column, ["cleared?", "rulings?", "started_at.?", "ended_at.?"]):
        op.add_column("signoff_calls", column)
    op.execute(
        "UPDATE signoff_calls SET started_at = coalesce(handed_out_at, (SELECT"
        " coalesce(runs.finished_at, runs.started_at) FROM signoff_runs runs WHERE runs.id = run)),"
        " declined = coalesce((effect = 'write' AND status = 'blocked')"
        " OR (status = 'error' AND output LIKE '%\"tool_error\"%'), false) WHERE effect IS NOT NULL"
    )


def _table(name: str, columns: str, *first: sql.Column[Any]) -> None:
    op.create_table(name, *first, *map(_column, columns.split()))


def _column(marked: str) -> sql.Column[Any]:
    """Text, or after `#` a whole number and after `.` a time. `*` is a key, and `?` may be null."""
    type = sql.Integer if "#" in marked else sql.Double if "." in marked else sql.Text
    options = {"primary_key": "*" in marked, "nullable": "?" in marked, "autoincrement": False}
    return sql.Column(marked.rstrip("*#.?"), type, **options)  # type: ignore[arg-type]
