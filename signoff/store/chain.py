"""The record's rows as entries of its chains, and adding a link to a chain.

A row is hashed as it is stored, so each function here takes its columns with JSON still as text.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

import sqlalchemy as sql

from signoff.core.chain import ERASED, Link, Sealed, canonical, canonical_texts, link_hash
from signoff.store.db import identity
from signoff.store.db.prepared import Prepared
from signoff.store.db.rows import Row
from signoff.store.db.tables import EntryJson, Json, LinkRow, RunValueRow, TipRow, Written
from signoff.store.db.transaction import Db

Stored = Mapping[Any, Any]

DECIDED = ("serial", "at", "tenant", "decision", "request", "kind", "run", "tool", "waited")
SAID = ("arguments", "comment", "text", "proposed")
WRITTEN = ("key", "seq", "at", "tenant", "agent", "tool", "status", "rules_version")

_AS_A_NOTE = '{"erased":true,"after_seq":0,'
_THEIRS = TipRow.tenant == sql.bindparam("theirs")
_FREE_TIPS = sql.select(TipRow.hash).where(_THEIRS).with_for_update(skip_locked=True)
_TAKE_TIPS = Prepared(
    TipRow.table.delete()
    .where(_THEIRS, TipRow.hash.in_(_FREE_TIPS.correlate(None)))
    .returning(TipRow.hash, TipRow.whose)
)


def of_run(row: Stored, values: Iterable[str]) -> Sealed:
    """Whose run it is, and what it is found by."""
    facts = canonical({"run": row["id"], "tenant": row["tenant"], "agent": row["agent"]})
    said = {"user": row["user"], "values": sorted(values)}
    content = None if said == {"user": ERASED, "values": []} else canonical(said).decode()
    return Sealed("run", facts, content, row["salt"], row["digest"])


def values_of(db: Db, runs: Collection[str]) -> defaultdict[str, list[str]]:
    """With the hash of nothing, since under another key the same hashes would find no run."""
    found = defaultdict[str, list[str]](list)
    for run, pair in db.execute(RunValueRow.table.select().where(RunValueRow.run.in_(runs))):
        found[run].append(pair)
    key = identity.keyed(db, "") if found else ""
    for pairs in found.values():
        pairs.append(key)
    return found


def of_log(row: Stored) -> Sealed:
    if row["salt"] is None:  # Then its entry must be what `erased_entry` made of its facts.
        is_outline = row["entry"].startswith(_AS_A_NOTE)
        facts = "{" + row["entry"].removeprefix(_AS_A_NOTE) if is_outline else "null"
        return Sealed("audit", facts.encode(), digest=row["digest"])
    # With its place, or rows could be swapped or retyped.
    salt = f"{row['salt']} {row['seq']} {row['type']} {row['note']}"
    return Sealed("audit", row["outline"].encode(), row["entry"], salt)


def erased_entry(row: Stored) -> Any:
    """The `Outline` that takes the place of this entry of the log."""
    return Written(_AS_A_NOTE + row["outline"].removeprefix("{"))


def of_decision(row: Stored) -> Sealed:
    facts = canonical({name: row[name] for name in DECIDED} | {"by": decider(row)})
    is_blank = row["user"] == ERASED and all(row[name] is None for name in SAID)
    said = {name: row[name] for name in ("by", "user", *SAID)}
    content = None if is_blank else canonical_texts(said)
    return Sealed("decisions", facts, content, row["salt"], row["digest"])


def decider(row: Stored) -> str | None:
    """As an erasure leaves the name."""
    by: str | None = row["by"]
    return ERASED if by is not None and by == row["user"] else by


def of_write(row: Stored) -> Sealed:
    facts = {name: row[name] for name in WRITTEN if row[name] is not None}
    facts |= {n: json.loads(row[n]) for n in ("signers", "reasons") if row[n] is not None}
    return Sealed("calls", canonical(facts), row["arguments"], row["salt"], row["digest"])


def of_rules(row: Stored) -> Sealed:
    facts = {name: row[name] for name in ("tenant", "version", "at", "by", "digest")}
    return Sealed("rules", canonical(facts | {"text": json.loads(row["text"])}))


def stored(*columns: sql.Column[Any]) -> sql.Select[Any]:
    """Select these as they are stored."""
    as_text = (
        sql.type_coerce(c, sql.Text).label(c.name) if isinstance(c.type, Json | EntryJson) else c
        for c in columns
    )
    return sql.select(*as_text)


def to_store(row: Row) -> dict[str, Any]:
    """Write out a new row's JSON now, so that what is hashed is what is inserted."""
    values = vars(row)
    for name, type in _json_in(row.table):
        values[name] = type.written(values[name])
    return values


@cache
def _json_in(table: sql.Table) -> list[tuple[str, Json | EntryJson]]:
    return [(c.name, c.type) for c in table.c if isinstance(c.type, Json | EntryJson)]


def rules_chain(tenant: str) -> str:
    """No run has such an id, as no name holds a line break."""
    return f"\nrules\n{tenant}"


def head(db: Db, chain: str) -> str | None:
    last = sql.select(LinkRow.link).where(LinkRow.chain == chain).order_by(LinkRow.serial.desc())
    link = db.execute(last.limit(1)).scalar()
    return link and link_hash(link)


def append(
    db: Db,
    tenant: str,
    run: str | None,
    previous: str | None,
    entries: Iterable[Sealed],
    link: Link,
    *,
    tied: bool = True,
    later: list[Row] | None = None,
) -> str:
    """Add a link to a run's chain, or with no run to that of the rules. Returns its hash.

    Args:
        tied: It names the tenant's tips, and becomes one. Tips that another writer is taking are
            left to that writer, so that nobody waits.
        later: Takes the new rows, for the caller to insert.
    """
    link = link.copy()
    link.update(Link(previous=previous) if previous else Link(run=run, tenant=tenant))
    for entry in entries:
        link.setdefault("adds", {}).setdefault(entry.part, []).append(entry.hash())
    if tied:
        link["after"] = dict(map(tuple, _TAKE_TIPS.select(db.connection, {"theirs": tenant})))
    text, chain = canonical(link).decode(), run or rules_chain(tenant)
    hash = link_hash(text)
    rows: list[Row] = [LinkRow(chain=chain, tenant=None if previous else tenant, link=text)]
    rows += [TipRow(tenant=tenant, hash=hash, whose=run)] if tied else []
    db.insert(*rows) if later is None else later.extend(rows)
    return hash
