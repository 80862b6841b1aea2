"""From 0.2.0 to 0.3.0: rules, keyed hashes, and one log, which is sealed into chains.

It hashes with live code and inserts links through the live tables, so a change there can change
this. `tests/store/test_migration.py` pins what comes out.
"""

import hashlib
import json
import secrets
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sql
from alembic import op

from signoff.core.chain import Link, Sealed, new_salt, outline
from signoff.core.names import loose_forms
from signoff.store import chain
from signoff.store.db.identity import keyed
from signoff.store.db.transaction import Db
from signoff.store.log import write_of

revision = "0015"
down_revision = "0014"

_Row = dict[str, Any]
_Rows = defaultdict[str, list[Any]]

# A column is text unless it names a type. `*` marks the primary key, and `?` allows null.
_NEW_TABLES = {
    "log": "run* note* seq:int* type entry earlier:bytes? outline? salt? digest?",
    "writes": "run* key* seq:int* at:float tenant agent tool status rules_version:int?"
    " signers? reasons? arguments? salt? digest?",
    "links": "serial:serial* chain link tenant?",
    "tips": "tenant* hash* whose?",
    "rules": "tenant* version:int* at:float by text digest",
    "shares": "holder_run* call* counter* bucket* at:float amount? label?",
    "limit_totals": "counter* bucket* joined since:float latest:float used",
    "standing": "id* run request tenant user? path wrap? tool arguments source terms until:float"
    " used:int rules_version:int? by comment? at:float revoked_at:float?",
    "pauses": "serial:serial* tenant? agent? tool? by comment? at:float"
    " lifted_at:float? lifted_by? lifted_comment?",
    "locks": "tenant* tool* holder worker?",
    "group_times": "person* at:float",
}
_NEW_COLUMNS = {
    # Nothing says who chose an earlier run's values, so they are not trusted.
    "runs": "erased:flag trusted_values:flag mcp_queue? instructed? head? salt? digest?"
    " watched_to:count",
    "calls": "under_way:flag held:flag declined:flag writes:flag cleared? rulings?"
    " started_at:float? ended_at:float?",
    "claims": "loose? joined? place:count worker? start:int?",
    "requests": "rivals? last_queued:count",
    "decisions": "waited:float? proposed? salt? digest?",
    "turns": "instruction?",
    "messages": "shown?",
    "joins": "task_queue?",
    "people": "approver:flag",
    "tokens": "admin:flag",
    "workers": "key_ids?",
    "identity": "secret?",
}
_NEW_INDEXES = {
    "runs_by_mcp_queue": "mcp_queue finished_at",
    "calls_by_tool": "tool ended_at",
    "claims_by_loose": "loose",
    "claims_by_joined": "joined",
    "writes_by_time": "at",
    "writes_by_tenant": "tenant at",
    "writes_by_tool": "tool at",
    "writes_by_agent": "agent",
    "writes_by_status": "status key",
    "links_by_chain": "chain serial",
    "shares_by_time": "counter bucket at",
    "limit_totals_by_form": "joined",
    "standing_by_tool": "tenant tool until",
    "standing_by_run": "run",
}
_TYPES: dict[str, Any] = {
    "": sql.Text,
    "int": sql.Integer,
    "count": sql.Integer,
    "serial": sql.BigInteger().with_variant(sql.Integer, "sqlite"),
    "float": sql.Double,
    "flag": sql.Boolean,
    "bytes": sql.LargeBinary,
}
_DEFAULTS: dict[str, Any] = {"count": "0", "flag": sql.false()}


def upgrade() -> None:
    db = Db(op.get_bind())
    tables = _extend_the_schema()
    _fill_the_new_columns()
    _key_the_hashes(db)
    _mend_the_inboxes(db)
    _move_into_the_log(db, tables)
    op.drop_table("signoff_events")
    op.drop_table("signoff_notes")
    op.drop_index("signoff_requests_unfiled", "signoff_requests")


def _extend_the_schema() -> dict[str, sql.Table]:
    tables = {
        name: op.create_table(f"signoff_{name}", *map(_column, columns.split()))
        for name, columns in _NEW_TABLES.items()
    }
    for name, columns in _NEW_COLUMNS.items():
        for column in columns.split():
            op.add_column(f"signoff_{name}", _column(column))
    # A worker of 0.2.0 that was left running then fails, where it would find every name free.
    op.alter_column("signoff_claims", "name", new_column_name="digest")
    for name, columns in _NEW_INDEXES.items():
        op.create_index(f"signoff_{name}", f"signoff_{name.partition('_by_')[0]}", columns.split())
    op.create_index("signoff_pauses_live", "signoff_pauses", ["lifted_at"])
    unsigned = sql.text("status = 'running' AND signers IS NULL")
    op.create_index(
        "signoff_writes_unsigned",
        "signoff_writes",
        ["status", "key"],
        sqlite_where=unsigned,
        postgresql_where=unsigned,
    )
    return tables


def _column(marked: str) -> sql.Column[Any]:
    name, _, type = marked.rstrip("*?").partition(":")
    return sql.Column(
        name,
        _TYPES[type],
        primary_key=marked.endswith("*"),
        nullable=marked.endswith("?"),
        autoincrement=type == "serial",
        server_default=_DEFAULTS.get(type),
    )


def _fill_the_new_columns() -> None:
    """Calls had no times of their own, so most take their run's."""
    op.execute("UPDATE signoff_runs SET erased = true WHERE \"user\" = '(erased)'")
    of_its_run = (
        "(SELECT coalesce(runs.finished_at, runs.started_at) FROM signoff_runs runs"
        " WHERE runs.id = run)"
    )
    started_at = f"CASE WHEN effect IS NOT NULL THEN coalesce(handed_out_at, {of_its_run}) END"
    op.execute(
        f"""UPDATE signoff_calls SET
        started_at = {started_at},
        ended_at = CASE WHEN status IS NOT NULL THEN coalesce({started_at}, {of_its_run}) END,
        declined = coalesce(effect IS NOT NULL AND (
            (effect = 'write' AND status = 'blocked')
            OR (status = 'error' AND output LIKE '%"tool_error"%')), false),
        under_way = coalesce(status IS NULL AND parked_until IS NULL
            AND doubt = '"The worker stopped while the tool was running."'
            AND NOT EXISTS (SELECT 1 FROM signoff_requests asked
                WHERE asked.call = key AND asked.tries = signoff_calls.tries), false)"""
    )


def _key_the_hashes(db: Db) -> None:
    """Those that outlive pruning, so that nobody can check a guess against them."""
    new = {"id": secrets.token_hex(8), "secret": secrets.token_hex(32)}
    if not db.execute(sql.text("UPDATE signoff_identity SET secret = :secret"), new).rowcount:
        db.execute(sql.text("INSERT INTO signoff_identity VALUES (1, :id, :secret)"), new)

    pruned = "run IN (SELECT id FROM signoff_runs WHERE pruned AND NOT erased)"
    for table, column, where, length in [
        ("signoff_run_values", "pair", "true", 32),
        ("signoff_joins", "digest", pruned, 64),
    ]:
        plain = db.execute(sql.text(f"SELECT DISTINCT {column} FROM {table} WHERE {where}")).all()
        update = sql.text(f"UPDATE {table} SET {column} = :new WHERE {column} = :old")
        _for_each(db, update, [{"old": old, "new": keyed(db, old)[:length]} for (old,) in plain])

    def of_a_name(digest: str, tenant: str, once: str | None) -> _Row:
        """Of an erased or pruned call only the hash is left, and so only its equals can be told."""
        forms = loose_forms(json.loads(once)) if once else ()
        plain = (hashlib.sha256(json.dumps([tenant, form]).encode()) for form in forms)
        loose, joined = [keyed(db, each.hexdigest()) for each in plain] or (None, None)
        return {"old": digest, "new": keyed(db, digest), "loose": loose, "joined": joined}

    held = sql.text(
        "SELECT held.digest, runs.tenant, calls.once FROM signoff_claims held"
        " LEFT JOIN signoff_runs runs ON runs.id = held.holder_run"
        " LEFT JOIN signoff_calls calls ON calls.key = held.holder AND calls.undoes IS NULL"
    )
    update = sql.text(
        "UPDATE signoff_claims SET digest = :new, loose = :loose, joined = :joined"
        " WHERE digest = :old"
    )
    _for_each(db, update, [of_a_name(*row) for row in db.execute(held).all()])


def _mend_the_inboxes(db: Db) -> None:
    """0.2.0 filed some requests for a user that their run lacks, and those of 0.1.0 nowhere."""
    op.execute(
        "DELETE FROM signoff_inboxes WHERE reader = 'user None' AND request IN (SELECT asked.serial"
        " FROM signoff_requests asked JOIN signoff_runs runs ON runs.id = asked.run"
        ' WHERE runs."user" IS NULL)'
    )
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
    # 0.1.0 did not say whether a function gave a policy, so each is read again when it is decided.
    op.execute("UPDATE signoff_requests SET reread = is_open WHERE reread IS NULL")


_IS_DELTA = "type IN ('text_delta', 'reasoning_delta')"
_READS = {
    "events": f"SELECT * FROM signoff_events WHERE run IN :runs AND NOT {_IS_DELTA} ORDER BY seq",
    "notes": "SELECT * FROM signoff_notes WHERE run IN :runs",
    "calls": "SELECT run, key, tool, offered, effect, arguments, source, status"
    " FROM signoff_calls WHERE run IN :runs",
    "requests": "SELECT run, opened, closed FROM signoff_requests WHERE run IN :runs"
    " ORDER BY serial",
    "decisions": "SELECT * FROM signoff_decisions WHERE run IN :runs ORDER BY serial",
}
_UPDATES = {
    "runs": "UPDATE signoff_runs SET salt = :salt, head = :head WHERE serial = :serial",
    "calls": "UPDATE signoff_calls SET writes = true WHERE key = :key",
    "decisions": "UPDATE signoff_decisions SET waited = :waited, proposed = :proposed, salt = :salt"
    " WHERE serial = :serial",
}


def _move_into_the_log(db: Db, tables: Mapping[str, sql.Table]) -> None:
    """All that a run had becomes the first link of its chain. Deltas are not hashed."""
    op.execute(
        "INSERT INTO signoff_log (run, note, seq, type, entry, earlier)"
        f" SELECT run, '', seq, type, event, earlier FROM signoff_events WHERE {_IS_DELTA}"
    )
    reads, after = _tools_that_only_read(db), 0
    page = sql.text("SELECT * FROM signoff_runs WHERE serial > :after ORDER BY serial LIMIT 50")
    while runs := [*map(dict, db.execute(page, {"after": after}).mappings())]:
        after, changed = runs[-1]["serial"], _Rows(list, runs=runs)
        found = _rows_of(db, [run["id"] for run in runs])
        for run in runs:
            link = Link() if run["status"] == "running" else Link(ended=run["status"])
            if run["erased"] or run["pruned"]:
                link["removed"] = "erased" if run["erased"] else "pruned"
            entries = _seal(run, found[run["id"]], reads, changed)
            run["head"] = chain.append(db, run["tenant"], run["id"], None, entries, link)
        for name, rows in changed.items():
            write = tables[name].insert() if name in tables else sql.text(_UPDATES[name])
            _for_each(db, write, rows)


def _tools_that_only_read(db: Db) -> set[str]:
    def tools_of(agent: _Row) -> Iterator[tuple[str, bool]]:
        for tool in agent.get("tools", ()):
            yield tool["name"], not (tool["read_only"] or tool["sub_agent"])
            yield from tools_of(tool)

    described = db.execute(sql.text("SELECT agent FROM signoff_agents")).scalars()
    tools = {each for agent in described for each in tools_of(json.loads(agent))}
    tools.add(("withdraw", False))  # signoff's own, which no agent describes.
    return {name for name, writes in tools if not writes and (name, True) not in tools}


def _rows_of(db: Db, runs: list[str]) -> dict[str, _Rows]:
    values = chain.values_of(db, runs)
    found = {run: _Rows(list, values=values[run]) for run in runs}
    for name, text in _READS.items():
        query = sql.text(text).bindparams(sql.bindparam("runs", runs, expanding=True))
        for row in db.execute(query).mappings():
            found[row["run"]][name].append(dict(row))
    return found


def _seal(run: _Row, rows: _Rows, reads: set[str], changed: _Rows) -> Iterator[Sealed]:
    """The entries of a run's link. What must be written for them is added to `changed`."""
    run["salt"] = new_salt()
    yield chain.of_run(run, rows["values"])
    for row in _decisions(rows):
        changed["decisions"].append(row)
        yield chain.of_decision(row)

    calls = {call["key"]: _parsed(call, reads) for call in rows["calls"]}
    changed["calls"] += [call for call in calls.values() if call["writes"] and not call["status"]]
    logged = [*_log_rows(rows)]
    entries = [json.loads(row["entry"]) for row in logged]
    for row, entry in zip(logged, entries, strict=True):
        offered = calls.get(entry.get("key"), {}).get("offered", True)
        row |= {"run": run["id"], "salt": new_salt()}
        row["outline"] = outline(entry, run["id"], run["user"], offered)
        changed["log"].append(row)
        yield chain.of_log(row)

    for event in _about_calls(entries, run["agent"]):
        erased = {"effect": "write", "writes": event["tool"] not in reads}
        call = calls.get(event["key"], erased)
        if call["writes"] and (write := write_of(event, run, call)):
            changed["writes"].append(chain.to_store(write))
            yield chain.of_write(vars(write))


def _decisions(rows: _Rows) -> Iterator[_Row]:
    """With how long each took, and the arguments before an edit. A pruned run's are not known."""
    # By request: when the first of its line opened, and the first arguments if edited by then.
    on_opening: dict[str, tuple[float, str | None]] = {}
    on_closing: dict[str, str | None] = {}
    for row in rows["requests"]:
        opened, closed = json.loads(row["opened"]), json.loads(row["closed"] or "{}")
        at = datetime.fromisoformat(opened["at"]).timestamp()
        since, proposed = on_opening.setdefault(opened["request"], (at, None))
        if closed.get("arguments") is not None:
            proposed = proposed or json.dumps(opened["arguments"], ensure_ascii=False)
        on_closing[opened["request"]] = proposed
        if closed.get("replaced_by"):
            on_opening[closed["replaced_by"]] = since, proposed
    for row in rows["decisions"]:
        if row["request"] in on_closing:
            since, earlier = on_opening[row["request"]]
            row["waited"] = row["at"] - since
            row["proposed"] = earlier if row["decision"] == "signed" else on_closing[row["request"]]
        yield row | {"salt": new_salt()}


def _parsed(call: _Row, reads: set[str]) -> _Row:
    """Of a call that never started, only its agent's description says whether it would write."""
    call |= {name: json.loads(call[name] or "null") for name in ("tool", "arguments", "source")}
    would_write = call["offered"] and call["tool"] not in reads
    writes = call["effect"] in ("idempotent", "write") if call["effect"] else would_write
    return call | {"held": False, "writes": writes}


def _log_rows(rows: _Rows) -> Iterator[_Row]:
    for row in rows["events"]:
        yield {"note": "", "seq": row["seq"], "type": row["type"], "entry": row["event"]}
    for row in sorted(rows["notes"], key=lambda row: row["id"]):
        note = json.loads(row["note"])
        type = "outline" if note.get("erased") else note["type"]
        yield {"note": row["id"], "seq": note["after_seq"], "type": type, "entry": row["note"]}


def _about_calls(entries: list[_Row], agent: str) -> Iterator[_Row]:
    """Events, or their outlines. In those of 0.1.0, only a request says who approved."""
    approvals: dict[str, str | None] = {}
    signers: dict[str | None, list[str]] = {}
    unstarted: dict[str | None, Any] = {}  # Their arguments as they were last shown.
    for number, entry in enumerate(entries):
        if entry.get("kind") == "approval":
            approvals[entry["request"]] = entry.get("key")
        if entry.get("decision") == "approved" and entry.get("by"):
            signers[approvals.get(entry["request"])] = [entry["by"]]
        if entry["type"] in ("request_opened", "request_closed") and entry.get("arguments"):
            unstarted[approvals.get(entry["request"])] = entry["arguments"]
        elif entry["type"] == "tool_started":
            unstarted.pop(entry.get("key"), None)
        if entry.get("key") and entry.get("tool"):
            known = {"seq": number, "path": [agent], "signers": signers.get(entry["key"], [])}
            known |= {"arguments": unstarted.get(entry["key"])}
            yield known | entry | {"at": datetime.fromisoformat(entry["at"])}


def _for_each(db: Db, statement: sql.Executable, rows: list[_Row]) -> None:
    if rows:
        db.execute(statement, rows)
