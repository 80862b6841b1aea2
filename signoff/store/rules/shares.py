"""What limits have counted, and the values that `first_time` has seen.

A call's share is a row. A total is the sum of its shares since some time, kept so that a start
need not add up a month of them. Both change only under the tenant's lock, and outlive their runs.
"""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal

import sqlalchemy as sql

from signoff.core.rules import EXACT, Share
from signoff.store.db.prepared import Prepared
from signoff.store.db.tables import CallRow, LimitTotalRow, ShareRow
from signoff.store.db.transaction import Db, Values, within

Taken = tuple[Share, str, float]
"""With its call's key, and when that started."""

_OF_COUNTERS = LimitTotalRow.table.select().where(
    LimitTotalRow.counter.in_(sql.bindparam("counters", expanding=True))
)
_FORMS: sql.BindParameter[Sequence[str]] = sql.bindparam("forms", expanding=True)
_TOTALS = _OF_COUNTERS.where(LimitTotalRow.bucket.in_(_FORMS)).union_all(
    _OF_COUNTERS.where(LimitTotalRow.joined.in_(_FORMS))
)
_IN_BUCKET = (
    ShareRow.counter == sql.bindparam("counter"),
    ShareRow.bucket == sql.bindparam("bucket"),
)
_BETWEEN = Prepared(
    sql.select(ShareRow.amount).where(
        *_IN_BUCKET, ShareRow.at >= sql.bindparam("start"), ShareRow.at < sql.bindparam("end")
    )
)
# If its call's row is gone, the call had ended ok: see `settle`.
_NOT_OK = sql.exists().where(CallRow.key == ShareRow.call, CallRow.status.is_distinct_from("ok"))
_SEEN = Prepared(sql.select(sql.exists().where(*_IN_BUCKET, ~_NOT_OK)))
_LABEL = (
    sql.select(ShareRow.label)
    .where(*_IN_BUCKET, ShareRow.label.is_not(None))
    .order_by(ShareRow.at.desc())
    .limit(1)
)


def lock(db: Db, tenant: str) -> None:
    """Take it after any run's lock, and never before."""
    db.lock(within(tenant, "shares"))


class Ledger:
    """The totals that some shares belong to, as one transaction has them."""

    def __init__(self, db: Db, shares: Collection[Share]) -> None:
        self._db = db
        sums = [each for each in shares if each.amount is not None]
        wanted = {
            "counters": list({each.counter for each in sums}),
            "forms": list({form for each in sums for form in (each.bucket, each.joined)}),
        }
        found = db.rows(LimitTotalRow, _TOTALS, wanted) if sums else []
        self._stored = {(row.counter, row.bucket): row for row in found}
        self._by_form = {(r.counter, r.joined): r for r in self._stored.values()} | self._stored

    def used(self, share: Share) -> Decimal:
        """For `first_time`, 1 if a call with that value has ended ok and stands."""
        if share.amount is None:
            [[seen]] = _SEEN.select(self._db.connection, vars(share))
            return Decimal(seen)
        return _advance(self._db, self._total(share), share.since)

    def take(self, taken: Sequence[Taken]) -> None:
        rows: dict[tuple[str, str, str], ShareRow] = {}
        changed: dict[tuple[str, str], LimitTotalRow] = {}
        for share, call, at in taken:
            total = None if share.amount is None else self._total(share)
            bucket = total.bucket if total else share.bucket
            if not share.counter or (share.counter, call, bucket) in rows:
                continue
            if total and at >= total.since:
                total.used = str(EXACT.add(Decimal(total.used), share.amount or 0))
                total.latest = max(total.latest, at)
                changed[total.counter, total.bucket] = total
            rows[share.counter, call, bucket] = ShareRow(
                counter=share.counter,
                call=call,
                bucket=bucket,
                holder_run=call.rpartition(":")[0],
                at=at,
                amount=None if share.amount is None else str(share.amount),
                label=share.label,
            )
        self._db.insert(*rows.values())
        self._db.insert(*(row for id, row in changed.items() if id not in self._stored))
        self._db.rewrite(*(row for id, row in changed.items() if id in self._stored))

    def _total(self, share: Share) -> LimitTotalRow:
        own, other = (share.counter, share.bucket), (share.counter, share.joined)
        if not (total := self._by_form.get(own) or self._by_form.get(other)):
            total = LimitTotalRow(counter=share.counter, bucket=share.bucket, joined=share.joined)
            self._by_form[own] = self._by_form[other] = total
        return total


def take_missing(db: Db, counter: str, taken: Sequence[Taken]) -> None:
    """Count earlier calls, but for those that are counted already."""
    has_one = sql.select(ShareRow.call).where(ShareRow.counter == counter)
    counted = set(db.execute(has_one.where(ShareRow.call.in_({c for _, c, _ in taken}))).scalars())
    missing = [each for each in taken if each[1] not in counted]
    Ledger(db, [share for share, _, _ in missing]).take(missing)


def give_back(db: Db, call: CallRow) -> None:
    for share in db.all(
        ShareRow, theirs := {ShareRow.holder_run: call.run, ShareRow.call: call.key}
    ):
        which: Values = {LimitTotalRow.counter: share.counter, LimitTotalRow.bucket: share.bucket}
        if share.amount and (total := db.find(LimitTotalRow, which)) and share.at >= total.since:
            total.used = str(EXACT.subtract(Decimal(total.used), Decimal(share.amount)))
            db.rewrite(total)
    db.delete(ShareRow, theirs)


def forget_values(db: Db, key: str) -> None:
    """The call has been reversed, or may have been. Its amounts still count."""
    theirs = ShareRow.holder_run == key.rpartition(":")[0], ShareRow.call == key
    db.execute(ShareRow.table.delete().where(*theirs, ShareRow.amount.is_(None)))


def settle(db: Db, runs: Collection[str]) -> None:
    """Before these runs' calls are deleted, after which nothing would say how they ended."""
    values = ShareRow.holder_run.in_(runs), ShareRow.amount.is_(None)
    db.execute(ShareRow.table.delete().where(*values, _NOT_OK))


def erase_labels(db: Db, tenant: str, run: str) -> None:
    lock(db, tenant)
    db.update(ShareRow, {ShareRow.holder_run: run}, {ShareRow.label: None})


def of_calls_that_are_gone(db: Db, counter: str, since: float) -> Iterator[Taken]:
    """Erased or pruned."""
    gone = ~sql.exists().where(CallRow.key == ShareRow.call)
    query = ShareRow.table.select().where(ShareRow.counter == counter, ShareRow.at >= since, gone)
    for row in db.rows(ShareRow, query):
        amount = None if row.amount is None else Decimal(row.amount)
        yield Share(counter, row.bucket, row.bucket, row.label, amount), row.call, row.at


def totals(
    db: Db, counter: str, since: float, used_since: float | None = None
) -> list[tuple[Decimal, LimitTotalRow]]:
    """Those that have had a share since then, fullest first."""
    query = LimitTotalRow.table.select().filter_by(counter=counter)
    found = db.rows(LimitTotalRow, query.where(LimitTotalRow.latest >= (used_since or since)))
    used = [(_advance(db, row, since), row) for row in found]
    return sorted(used, key=lambda each: (-each[0], -each[1].latest))


def label(db: Db, total: LimitTotalRow) -> object:
    return db.execute(_LABEL, {"counter": total.counter, "bucket": total.bucket}).scalar()


def _advance(db: Db, total: LimitTotalRow, since: float) -> Decimal:
    """Move a total's start on to `since`, in memory."""
    if since > total.since:
        used = Decimal(total.used if total.latest >= since else 0)
        passed = vars(total) | {"start": total.since, "end": since}
        for [amount] in _BETWEEN.select(db.connection, passed) if used else ():
            used = EXACT.subtract(used, Decimal(amount))
        total.since, total.used = since, str(used)
    return Decimal(total.used)
