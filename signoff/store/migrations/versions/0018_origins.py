"""What a model was shown, finding a tool's last calls, and more about each decision."""

import json
from datetime import datetime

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
    _decisions_know_their_requests()


def _decisions_know_their_requests() -> None:
    """How long each took, and the arguments before an edit. A pruned run's are not known."""
    op.add_column("signoff_decisions", sql.Column("waited", sql.Double))
    op.add_column("signoff_decisions", sql.Column("proposed", sql.Text))
    select = "SELECT serial, opened, closed FROM signoff_requests WHERE serial > :after"
    update = sql.text(
        "UPDATE signoff_decisions SET waited = at - :since,"
        " proposed = CASE WHEN decision = 'signed' THEN :earlier ELSE :proposed END"
        " WHERE run = :run AND request = :request"
    )
    db, after = op.get_bind(), 0
    replaced: dict[str, tuple[float, str]] = {}
    while page := db.execute(
        sql.text(f"{select} ORDER BY serial LIMIT 500"), {"after": after}
    ).all():
        found, after = [], page[-1].serial
        for row in page:
            opened, closed = json.loads(row.opened), json.loads(row.closed or "{}")
            at = datetime.fromisoformat(opened["at"]).timestamp()
            since, earlier = replaced.pop(opened["request"], (at, ""))
            proposed = earlier
            if closed.get("arguments") is not None:
                proposed = earlier or json.dumps(opened["arguments"], ensure_ascii=False)
            if closed.get("replaced_by"):
                replaced[closed["replaced_by"]] = since, proposed
            known = {"since": since, "earlier": earlier or None, "proposed": proposed or None}
            found.append(known | {"run": opened["run"], "request": opened["request"]})
        db.execute(update, found)
