"""Keyed names, stored approvers, locks and erased runs. Requests of 0.1.0 enter the inboxes."""

import hashlib
import hmac
import json
import secrets
import unicodedata

import sqlalchemy as sql
from alembic import op

from signoff.core.names import loose_forms

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    for table, flag in [("signoff_people", "approver"), ("signoff_runs", "erased")]:
        column = sql.Column(flag, sql.Boolean, nullable=False, server_default=sql.false())
        op.add_column(table, column)
    op.execute("UPDATE signoff_runs SET erased = true WHERE \"user\" = '(erased)'")
    op.add_column("signoff_claims", sql.Column("worker", sql.Text))
    op.add_column("signoff_claims", sql.Column("start", sql.Integer))
    op.add_column("signoff_joins", sql.Column("task_queue", sql.Text))
    op.add_column("signoff_runs", sql.Column("mcp_queue", sql.Text))
    op.create_index("signoff_runs_by_mcp_queue", "signoff_runs", ["mcp_queue", "finished_at"])
    op.create_table(
        "signoff_locks",
        sql.Column("tenant", sql.Text, primary_key=True),
        sql.Column("tool", sql.Text, primary_key=True),
        sql.Column("holder", sql.Text, nullable=False),
        sql.Column("worker", sql.Text),
    )
    op.create_table(
        "signoff_group_times",
        sql.Column("person", sql.Text, primary_key=True),
        sql.Column("at", sql.Double, nullable=False),
    )
    op.add_column("signoff_requests", sql.Column("rivals", sql.Text))
    op.add_column("signoff_requests", _number("last_queued"))
    op.execute(
        "DELETE FROM signoff_inboxes WHERE reader = 'user None' AND request IN (SELECT asked.serial"
        " FROM signoff_requests asked JOIN signoff_runs runs ON runs.id = asked.run"
        ' WHERE runs."user" IS NULL)'
    )
    _key_the_names()
    _file_the_first_releases_requests()


def _number(name: str) -> sql.Column[int]:
    return sql.Column(name, sql.Integer, nullable=False, server_default="0")


def _key_the_names() -> None:
    db, secret = op.get_bind(), secrets.token_hex(32)
    op.add_column("signoff_identity", sql.Column("secret", sql.Text))
    if not db.execute(sql.text("UPDATE signoff_identity SET secret = :s"), {"s": secret}).rowcount:
        first = sql.text('INSERT INTO signoff_identity ("only", id, secret) VALUES (1, :id, :s)')
        db.execute(first, {"id": secrets.token_hex(8), "s": secret})
    # A worker of 0.2.0 that was left running then fails, where it would find every name free.
    op.alter_column("signoff_claims", "name", new_column_name="digest")
    op.add_column("signoff_claims", _number("place"))
    for form in ("loose", "joined"):
        op.add_column("signoff_claims", sql.Column(form, sql.Text))
        op.create_index(f"signoff_claims_by_{form}", "signoff_claims", [form])

    def keyed(digest: str) -> str:
        return hmac.new(secret.encode(), digest.encode(), "sha256").hexdigest()

    def changes(digest: str, tenant: str, once: str | None) -> dict[str, str | None]:
        """Of an erased or pruned call only the hash is left, and so only its equals can be told."""
        forms = loose_forms(json.loads(once)) if once else ()
        plain = (hashlib.sha256(json.dumps([tenant, form]).encode()) for form in forms)
        loose, joined = [keyed(each.hexdigest()) for each in plain] or (None, None)
        return {"old": digest, "new": keyed(digest), "loose": loose, "joined": joined}

    held = sql.text(
        "SELECT held.digest, runs.tenant, calls.once FROM signoff_claims held"
        " LEFT JOIN signoff_runs runs ON runs.id = held.holder_run"
        " LEFT JOIN signoff_calls calls ON calls.key = held.holder AND calls.undoes IS NULL"
    )
    rekey = sql.text(
        "UPDATE signoff_claims SET digest = :new, loose = :loose, joined = :joined"
        " WHERE digest = :old"
    )
    if rows := db.execute(held).all():
        db.execute(rekey, [changes(*row) for row in rows])


def _file_the_first_releases_requests() -> None:
    """It did not say whether a function gave a policy, so each is read again when it is decided."""
    db = op.get_bind()
    inboxes = sql.table("signoff_inboxes", *map(sql.column, ("request", "reader", "tenant")))
    requests = sql.table("signoff_requests", sql.column("serial"), sql.column("barred"))
    unfiled = sql.text(
        "SELECT serial, opened FROM signoff_requests WHERE is_open AND reread IS NULL"
        " AND serial NOT IN (SELECT request FROM signoff_inboxes)"
    )
    for serial, stored in db.execute(unfiled).all():
        opened = json.loads(stored)
        user, names = opened["user"], opened["approvers"]
        if names is not None and opened["for_user"]:
            readers, user = {f"user {user}"}, None
        else:
            readers = {"anyone"} if names is None else {f"name {name}" for name in names}
        for reader in readers:
            op.execute(inboxes.insert().values(request=serial, reader=reader, tenant=""))
        barred = f"\n{unicodedata.normalize('NFKC', user).strip().casefold()}\n" if user else ""
        op.execute(requests.update().filter_by(serial=serial).values(barred=barred))
    op.execute("UPDATE signoff_requests SET reread = is_open WHERE reread IS NULL")
    op.drop_index("signoff_requests_unfiled", "signoff_requests")
