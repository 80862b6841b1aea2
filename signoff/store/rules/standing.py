"""Standing approvals. Each signs a new request as it opens, and counts until its call starts."""

import hashlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from signoff.core import policy
from signoff.core.notes import StandingNote
from signoff.core.rules import Ruling
from signoff.core.standing import Terms
from signoff.events import RequestOpened
from signoff.store.db.tables import CallRow, RunRow, StandingRow
from signoff.store.db.transaction import Db
from signoff.store.log import RunTx
from signoff.store.people import people
from signoff.store.rules import versions


def give(tx: RunTx, opened: RequestOpened, terms: Terms, by: str, comment: str | None) -> None:
    assert terms.until
    signature = f"{opened.request} {by} {tx.run.last_seq}"
    row = StandingRow(
        id=f"sa-{hashlib.sha256(signature.encode()).hexdigest()[:12]}",
        run=tx.run.id,
        request=opened.request,
        tenant=tx.run.tenant,
        user=tx.run.user,
        path=opened.path,
        wrap=tx.run.wrap,
        tool=opened.tool,
        arguments=opened.arguments,
        source=tx.one(CallRow, {CallRow.key: opened.key}).source,
        terms=terms.model_dump(mode="json"),
        until=terms.until.timestamp(),
        rules_version=versions.in_force(tx, tx.run.tenant).version,
        by=by,
        comment=comment,
        at=versions.now(tx),
    )
    tx.insert(row)
    _note(tx, "standing_given", row, key=opened.key, terms=row.terms)


def live(db: Db, tenant: str | None, *where: sql.ColumnElement[bool]) -> list[StandingRow]:
    """Those that can still sign, oldest first."""
    theirs = [] if tenant is None else [StandingRow.tenant == tenant]
    unended = StandingRow.until > versions.now(db), StandingRow.revoked_at.is_(None)
    query = StandingRow.table.select().where(*theirs, *unended, *where).order_by(StandingRow.at)
    return list(filter(_has_uses, db.rows(StandingRow, query)))


def for_call(
    db: Db, run: RunRow, call: CallRow, asks: Sequence[Ruling], version: int | None
) -> list[StandingRow]:
    """Those that could sign it if its arguments fit."""
    found = live(db, run.tenant, StandingRow.tool == call.tool, StandingRow.user == run.user)
    alike = (row for row in found if (row.path, row.wrap) == (call.path, run.wrap))
    return [row for row in alike if _knew(db, row, asks, version)]


def sign(tx: RunTx, draft: RequestOpened, ids: Sequence[str]) -> RequestOpened:
    """The request with the signature of each of these that fills a place, which costs it a use."""
    signers: dict[str, set[str]] = {}
    ahead: dict[str, str] = {}
    for row in filter(_has_uses, _in_force(tx, ids)):
        more = signers | {row.by: people.groups_of(tx, row.tenant, row.by)}
        if policy.shortfall(draft, more) < policy.shortfall(draft, signers):
            signers, ahead[row.by], row.used = more, row.id, row.used + 1
            tx.rewrite(row)
            _note(tx, "standing_used", row, key=draft.key)
    return policy.signed_by(draft.model_copy(update={"signed_ahead": ahead}), signers)


def signers(
    db: Db, opened: RequestOpened, asks: Sequence[Ruling] = (), version: int | None = None
) -> dict[str, set[str]]:
    """With today's groups, less those whose standing approval has ended or cannot answer `asks`."""
    given = _in_force(db, list(opened.signed_ahead.values()))
    valid = {row.id for row in given if _knew(db, row, asks, version)}
    ended = {name for name, id in opened.signed_ahead.items() if id not in valid}
    tenant = opened.tenant or ""
    return {n: people.groups_of(db, tenant, n) for n in opened.signers if n not in ended}


def find(db: Db, id: str) -> StandingRow | None:
    return db.find(StandingRow, {StandingRow.id: id})


def revoke(tx: RunTx, id: str, by: str) -> None:
    """In the run that gave it. A second time changes nothing."""
    if (row := tx.find(StandingRow, {StandingRow.id: id}, lock=True)) and not row.revoked_at:
        row.revoked_at = versions.now(tx)
        tx.rewrite(row)
        if not tx.run.pruned:
            _note(tx, "standing_revoked", row, by=by)


def forget_ended(db: Db) -> None:
    """Those of pruned runs, whose arguments were kept only while they could sign."""
    ended = (StandingRow.until < versions.now(db)) | StandingRow.revoked_at.is_not(None)
    pruned = sql.exists().where(RunRow.id == StandingRow.run, RunRow.pruned)
    db.execute(StandingRow.table.delete().where(ended, pruned))


def _in_force(db: Db, ids: Sequence[str]) -> list[StandingRow]:
    """Locked, so that once a revocation has returned, no call starts on its strength."""
    found = (db.find(StandingRow, {StandingRow.id: id}, lock=True) for id in sorted(ids))
    kept = (row for row in found if row and not row.revoked_at and row.until > versions.now(db))
    return sorted(kept, key=lambda row: row.at)


def _knew(db: Db, row: StandingRow, asks: Sequence[Ruling], version: int | None) -> bool:
    """It answers no rule that was set or changed after it."""

    def wordings(version: int | None) -> dict[str, Any]:
        return {rule.name: rule.wording for rule in versions.rules_of(db, row.tenant, version).all}

    if not asks or row.rules_version == version:
        return True
    then, now = wordings(row.rules_version), wordings(version)
    return all(then.get(ask.name) == now[ask.name] for ask in asks)


def _has_uses(row: StandingRow) -> bool:
    return row.terms["times"] is None or row.used < row.terms["times"]


def _note(tx: RunTx, type: str, row: StandingRow, **fields: Any) -> None:
    id = f"{type}:{row.id}:{fields.get('key')}"
    tx.note(StandingNote, type, id, **{"standing": row.id, "by": row.by, "tool": row.tool} | fields)
