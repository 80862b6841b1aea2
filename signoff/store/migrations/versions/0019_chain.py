"""Keyed values, the list of writes, and the chains. What a run had becomes its first link."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sql
from alembic import op

from signoff.core.chain import Link, Sealed, new_salt, outline
from signoff.core.state import WRITES
from signoff.store import chain
from signoff.store.db import identity
from signoff.store.db.transaction import Db
from signoff.store.log import write_of

revision = "0019"
down_revision = "0018"

_Row = dict[str, Any]

_ERASED_CALL = {"effect": "write"}
_OF_RUNS = {
    "log": "SELECT run, note, seq, type, entry FROM signoff_log WHERE run IN :runs"
    " AND type NOT IN ('text_delta', 'reasoning_delta') ORDER BY run, note, seq",
    "calls": "SELECT run, key, tool, offered, effect, cleared, arguments, source, status"
    " FROM signoff_calls WHERE run IN :runs",
    "decisions": "SELECT * FROM signoff_decisions WHERE run IN :runs",
}
_UPDATES = {
    "log": "UPDATE signoff_log SET outline = :outline, salt = :salt"
    " WHERE run = :run AND note = :note AND seq = :seq",
    "calls": "UPDATE signoff_calls SET writes = true WHERE key = :key",
    "decisions": "UPDATE signoff_decisions SET salt = :salt WHERE serial = :serial",
    "runs": "UPDATE signoff_runs SET salt = :salt, head = :head WHERE serial = :serial",
}


def upgrade() -> None:
    writes = _add_tables()
    db = Db(op.get_bind())
    _key(db, "signoff_run_values", "pair", "true", 32)
    pruned = "run IN (SELECT id FROM signoff_runs WHERE pruned AND NOT erased)"
    _key(db, "signoff_joins", "digest", pruned, 64)
    described = db.execute(sql.text("SELECT agent FROM signoff_agents")).scalars()
    tools = {each for agent in described for each in _tools(json.loads(agent))}
    tools.add(("withdraw", False))  # signoff's own, which no agent describes.
    reads = {name for name, writing in tools if not writing and (name, True) not in tools}
    page = sql.text("SELECT * FROM signoff_runs WHERE serial > :after ORDER BY serial LIMIT 50")
    after = 0
    while runs := [*map(dict, db.execute(page, {"after": after}).mappings())]:
        after, changed = runs[-1]["serial"], defaultdict[str, list[_Row]](list, runs=runs)
        found = _rows_of(db, [run["id"] for run in runs])
        for run in runs:
            link = Link() if run["status"] == "running" else Link(ended=run["status"])
            if run["erased"] or run["pruned"]:
                link["removed"] = "erased" if run["erased"] else "pruned"
            entries = _seal(run, found[run["id"]], reads, changed)
            run["head"] = chain.append(db, run["tenant"], run["id"], None, entries, link)
        for name, rows in changed.items():
            db.execute(writes.insert() if name == "writes" else sql.text(_UPDATES[name]), rows)
    heads: dict[str, str] = {}
    versions = db.execute(sql.text("SELECT * FROM signoff_rules ORDER BY version")).mappings()
    for row in versions.all():
        tenant = row["tenant"]
        heads[tenant] = chain.append(db, tenant, None, heads.get(tenant), [chain.of_rules(row)], {})
    op.add_column("signoff_workers", sql.Column("key_ids", sql.Text))


def _add_tables() -> sql.Table:
    for table, names in {"runs": ["head"], "log": ["outline"], "decisions": []}.items():
        for name in [*names, "salt", "digest"]:
            op.add_column(f"signoff_{table}", sql.Column(name, sql.Text))
    flag = sql.Column("writes", sql.Boolean, nullable=False, server_default=sql.false())
    op.add_column("signoff_calls", flag)
    serial = sql.BigInteger().with_variant(sql.Integer, "sqlite")
    op.create_table(
        "signoff_links",
        sql.Column("serial", serial, primary_key=True),
        *_texts("chain link", nullable=False),
        *_texts("tenant"),
        sql.Index("signoff_links_by_chain", "chain", "serial"),
    )
    op.create_table("signoff_tips", *_texts("tenant hash", primary_key=True), *_texts("whose"))
    unsigned = sql.text("status = 'running' AND signers IS NULL")
    return op.create_table(
        "signoff_writes",
        *_texts("run key", primary_key=True),
        sql.Column("seq", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("at", sql.Double, nullable=False),
        *_texts("tenant agent tool status", nullable=False),
        sql.Column("rules_version", sql.Integer),
        *_texts("signers reasons arguments salt digest"),
        sql.Index("signoff_writes_by_time", "at"),
        *(sql.Index(f"signoff_writes_by_{by}", by, "at") for by in ("tenant", "tool")),
        sql.Index("signoff_writes_by_agent", "agent"),
        sql.Index("signoff_writes_by_status", "status", "key"),
        sql.Index(
            "signoff_writes_unsigned",
            "status",
            "key",
            sqlite_where=unsigned,
            postgresql_where=unsigned,
        ),
    )


def _key(db: Db, table: str, column: str, where: str, length: int) -> None:
    """Hashes that outlive pruning."""
    plain = db.execute(sql.text(f"SELECT DISTINCT {column} FROM {table} WHERE {where}")).all()
    if changes := [{"old": old, "new": identity.keyed(db, old)[:length]} for (old,) in plain]:
        db.execute(sql.text(f"UPDATE {table} SET {column} = :new WHERE {column} = :old"), changes)


def _texts(names: str, **options: Any) -> list[sql.Column[str]]:
    return [sql.Column(name, sql.Text, **options) for name in names.split()]


def _tools(agent: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    for tool in agent.get("tools", ()):
        yield tool["name"], not (tool["read_only"] or tool["sub_agent"])
        yield from _tools(tool)


def _rows_of(db: Db, runs: list[str]) -> Mapping[str, dict[str, list[Any]]]:
    values = chain.values_of(db, runs)
    found = {run: defaultdict[str, list[Any]](list, values=values[run]) for run in runs}
    for name, text in _OF_RUNS.items():
        query = sql.text(text).bindparams(sql.bindparam("runs", runs, expanding=True))
        for row in db.execute(query).mappings():
            found[row["run"]][name].append(dict(row))
    return found


def _seal(
    run: _Row, rows: dict[str, list[Any]], reads: set[str], changed: dict[str, list[_Row]]
) -> Iterator[Sealed]:
    run["salt"] = new_salt()
    yield chain.of_run(run, rows["values"])
    for row in rows["decisions"]:
        changed["decisions"].append(row := row | {"salt": new_salt()})
        yield chain.of_decision(row)
    calls = {call["key"]: _parsed(call, reads) for call in rows["calls"]}
    for call in calls.values():
        if call["writes"] and not call["status"]:
            changed["calls"].append(call)
    entries = [json.loads(row["entry"]) for row in rows["log"]]
    for row, entry in zip(rows["log"], entries, strict=True):
        offered = calls.get(entry.get("key"), {}).get("offered", True)
        row |= {"outline": outline(entry, run["id"], run["user"], offered), "salt": new_salt()}
        changed["log"].append(row)
        yield chain.of_log(row)
    for event in _about_calls(entries, run["agent"]):
        call = calls.get(event["key"], _ERASED_CALL | {"writes": event["tool"] not in reads})
        if call["writes"] and (write := write_of(event, run, call)):
            changed["writes"].append(chain.to_store(write))
            yield chain.of_write(vars(write))


def _parsed(call: _Row, reads: set[str]) -> _Row:
    """Of a call that never started, only its agent's description says whether it would write."""
    names = ("tool", "cleared", "arguments", "source")
    call |= {name: json.loads(call[name] or "null") for name in names}
    if call["effect"]:
        call["cleared"] = {"writes": call["effect"] in WRITES}
    unknown = {"writes": call["offered"] and call["tool"] not in reads}
    return call | {"held": False, "writes": (call["cleared"] or unknown)["writes"]}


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
