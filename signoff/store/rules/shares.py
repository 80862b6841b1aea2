"""What limits have counted, and the values that `first_time` has seen.

A call's share is a row. A total is the sum of its shares since some time, kept so that a start
need not add up a month of them. Both change only under the tenant's lock, and outlive their runs.
"""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import cache, reduce
from typing import Any

import sqlalchemy as sql

from signoff.core.rules import EXACT, Share
from signoff.store.db.filters import unindexed
from signoff.store.db.prepared import Bound, Prepared
from signoff.store.db.tables import CallRow, LimitTotalRow, RunRow, ShareRow
from signoff.store.db.transaction import Db, Values, run_in, upsert, within
from signoff.store.rules import versions

Taken = tuple[Share, str, float]
"""With its call's key, and when that started."""

_AT_ONCE = 7  # Rows in a statement. psycopg parses one of over 50 parameters afresh each time.

_FORMS = ("counter", "bucket", "joined")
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
_LABEL = Prepared(
    sql.select(ShareRow.label, ShareRow.holder_run)
    .where(*_IN_BUCKET, ShareRow.label.is_not(None))
    .order_by(ShareRow.at.desc())
    .limit(sql.literal_column("1"))
)


def lock(db: Db, tenant: str) -> float:
    """Take it after any run's lock, and never before. Returns the time at which it was had."""
    return versions.now(db, once_locked=within(tenant, "shares"))


class Ledger:
    """The totals that some shares belong to, as one transaction has them."""

    def __init__(self, db: Db, shares: Collection[Share]) -> None:
        self._db = db
        wanted = {(s.counter, s.bucket, s.joined) for s in shares if s.amount is not None}
        found = self._read(wanted, near=False)
        # One object for a row, by however many forms it is found.
        found = self._read([each for each in wanted if each[:2] not in found], near=True) | found
        self._by_form = {(row.counter, row.joined): row for row in found.values()} | found

    def used(self, share: Share) -> Decimal:
        """For `first_time`, 1 if a call with that value has ended ok and stands."""
        if share.amount is None:
            value = {"counter": share.counter, "bucket": share.bucket}
            [[seen]] = _SEEN.select(self._db.connection, value)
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
                holder_run=run_in(call),
                at=at,
                amount=None if share.amount is None else str(share.amount),
                label=share.label,
            )
        connection = self._db.connection
        for kind, some in ((ShareRow, rows), (LimitTotalRow, changed)):
            for count, bound in _batches([vars(row) for row in some.values()]):
                _storing(kind.table, count, connection.dialect.name).change(connection, bound)

    def _read(
        self, wanted: Collection[tuple[str, str, str]], near: bool
    ) -> dict[tuple[str, str], LimitTotalRow]:
        rows = (
            LimitTotalRow.of(values)
            for count, bound in _batches([dict(zip(_FORMS, each, strict=True)) for each in wanted])
            for values in _totals_of(count, near).select(self._db.connection, bound)
        )
        return {(row.counter, row.bucket): row for row in rows}

    def _total(self, share: Share) -> LimitTotalRow:
        own, other = (share.counter, share.bucket), (share.counter, share.joined)
        if not (total := self._by_form.get(own) or self._by_form.get(other)):
            total = LimitTotalRow(counter=share.counter, bucket=share.bucket, joined=share.joined)
            self._by_form[own] = self._by_form[other] = total
        return total


def take_missing(db: Db, counter: str, taken: Sequence[Taken]) -> None:
    """Count earlier calls, but for those that are counted already."""
    theirs = ShareRow.holder_run.in_({run_in(call) for _, call, _ in taken})
    has_one = sql.select(ShareRow.call).where(theirs, unindexed(ShareRow.counter == counter))
    counted = set(db.execute(has_one).scalars())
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
    theirs = ShareRow.holder_run == run_in(key), ShareRow.call == key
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
    db: Db, counter: str, since: float, *, of_open_runs: bool = False
) -> list[tuple[Decimal, LimitTotalRow]]:
    """Those that have had a share since then, fullest first."""
    theirs = [LimitTotalRow.counter == counter, LimitTotalRow.latest >= since]
    if of_open_runs:
        open = ShareRow.holder_run.in_(sql.select(RunRow.id).filter_by(status="running"))
        held = sql.select(ShareRow.bucket).where(open, unindexed(ShareRow.counter == counter))
        theirs.append(LimitTotalRow.bucket.in_(held))
    # In one statement with the shares that have passed, so that both are of one moment.
    has_passed = sql.and_(
        ShareRow.counter == LimitTotalRow.counter,
        ShareRow.bucket == LimitTotalRow.bucket,
        ShareRow.at >= LimitTotalRow.since,
        ShareRow.at < since,
    )
    passed = sql.select(sql.func.aggregate_strings(ShareRow.amount, " ")).where(has_passed)
    query = sql.select(passed.scalar_subquery(), LimitTotalRow.table).where(*theirs)
    used = []
    for amounts, *values in db.execute(query):
        row = LimitTotalRow.of(values)
        gone = map(Decimal, (amounts or "").split())
        used.append((reduce(EXACT.subtract, gone, Decimal(row.used)), row))
    return sorted(used, key=lambda each: (each[0], each[1].latest), reverse=True)


def label(db: Db, total: LimitTotalRow) -> Sequence[Any]:
    """The latest that has not been erased, and its run."""
    return next(iter(_LABEL.select(db.connection, vars(total))), (None, ""))


def _advance(db: Db, total: LimitTotalRow, since: float) -> Decimal:
    """Move a total's start on to `since`, in memory."""
    if since > total.since:
        used = Decimal(total.used if total.latest >= since else 0)
        passed = vars(total) | {"start": total.since, "end": since}
        for [amount] in _BETWEEN.select(db.connection, passed) if used else ():
            used = EXACT.subtract(used, Decimal(amount))
        total.since, total.used = since, str(used)
    return Decimal(total.used)


# A start has several shares, and on PostgreSQL each statement is a trip under the tenant's lock.
def _batches(rows: Sequence[Bound]) -> Iterator[tuple[int, Bound]]:
    """How many rows each has, and their values, as `counter0`, `counter1` and so on."""
    for start in range(0, len(rows), _AT_ONCE):
        some = list(enumerate(rows[start : start + _AT_ONCE]))
        yield len(some), {f"{name}{n}": value for n, row in some for name, value in row.items()}


@cache
def _totals_of(count: int, near: bool) -> Prepared:
    every, each = LimitTotalRow.table.select(), []
    for n in range(count):
        counter, *forms = (sql.bindparam(f"{name}{n}", type_=sql.Text) for name in _FORMS)
        theirs = LimitTotalRow.counter == counter
        each += [every.where(theirs, LimitTotalRow.bucket == forms[near])]
        each += [every.where(unindexed(theirs), LimitTotalRow.joined.in_(forms))] if near else []
    return Prepared(sql.union_all(*each).subquery().select())


@cache
def _storing(table: sql.Table, count: int, dialect: str) -> Prepared:
    rows = [
        {c.name: sql.bindparam(f"{c.name}{n}", None, c.type) for c in table.c} for n in range(count)
    ]
    insert = upsert(table, dialect).values(rows)
    if table is LimitTotalRow.table:  # Not `joined`, or its index would be written too.
        moved = {name: insert.excluded[name] for name in ("since", "latest", "used")}
        insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=moved)
    return Prepared(insert)
