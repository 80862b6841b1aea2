"""A large rules file, and a month of payments for it to count, stored by bulk SQL.

A run makes ten payments, each to another account. One run in a hundred is still open, however old.
"""

import time
from contextlib import closing
from dataclasses import asdict
from itertools import cycle
from typing import Any

import sqlalchemy as sql

from benchmarks import job as jobs
from benchmarks.filling import insert_all, named, numbers
from signoff.core.rules import Limit, Rule, Rules, Subject, file
from signoff.core.rules.kinds import Kind
from signoff.store import Db
from signoff.store.db import engine
from signoff.store.db.tables import CallRow, LimitTotalRow, RunRow, ShareRow
from signoff.store.rules import versions

RULED, UNRULED = "acme", "newcomer"
USERS, CALLS_A_RUN = 2000, 10
ACCOUNTS = USERS * CALLS_A_RUN

_SECONDS = 30 * 86_400
# No `and` or `or` is decided by its first half, so a call of 680 euros evaluates all of each.
_CONDITIONS = [
    ("ask", "amount > {n}0000"),
    ("ask", "currency == 'EUR' and amount > 99{n}"),
    ("block", "iban in ['FR{n}', 'GB{n}', 'NL{n}', 'ES{n}', 'IT{n}']"),
    ("allow", "ctx.user != 'guest' and amount <= {n}0"),
    ("ask", "amount > 500 and ctx.user == 'intern-{n}'"),
    ("block", "iban.starts_with('X{n}') or currency not in ['EUR', 'USD']"),
    ("ask", "amount * 1.19 > {n}0000 or 'temps-{n}' in ctx.groups"),
    ("ask", "iban =~ '^(RU|BY){n}'"),
]
_LIMITS = {
    "day": 'sum = "amount"',
    "week": 'sum = "amount"\nper = "ctx.user"',
    "month": 'sum = "amount"\nper = "iban"\nwhen = "currency == \'EUR\'"',
    "28d": 'sum = "amount"\nper = ["ctx.user", "currency"]',
    "run": "",
}
_TABLES = [
    *(
        f'[[rule]]\nname = "rule {n}"\nwhen = "{when.format(n=n)}"\nthen = "{then}"'
        for n, (then, when) in zip(range(1, 100), cycle(_CONDITIONS))
    ),
    '[[rule]]\nname = "a new account"\nwhen = "amount > 0"\nfirst_time = "iban"\nthen = "ask"',
    *(
        f'[[limit]]\nname = "{window}"\nwindow = "{window}"\nmax = {10**12}\n{rest}'
        for window, rest in _LIMITS.items()
    ),
]
RULES = "".join(f'{table}\ntool = "lookup"\nagent = "paying"\n\n' for table in _TABLES)

_FORMS = sql.Table(
    "forms",
    sql.MetaData(),
    sql.Column("account", sql.Integer, primary_key=True, autoincrement=False),
    *(sql.Column(name, sql.Text) for name in ("bucket", "joined")),
    sql.Column("label", ShareRow.label.type),
    prefixes=["TEMPORARY"],
)


def fill(url: str, ruled: int, unruled: int) -> None:
    """So many calls of two tenants, of which the first has had `RULES` in force all along."""
    database, now = engine.create(url), time.time()
    indexes = [index for kind in (CallRow, ShareRow) for index in kind.table.indexes]
    before, after = _SETTINGS[database.dialect.name]
    with closing(database.connect()) as connection:
        db = Db(connection)
        for statement in before:
            connection.exec_driver_sql(statement)
        for index in indexes:  # Building one afterwards takes a fraction of the time.
            index.drop(connection)
        _calls(db, RULED, ruled, now)
        _calls(db, UNRULED, unruled, now)
        rules = file.parse(RULES)
        versions.add(db, RULED, 1, RULES, "bench")
        for rule in filter(lambda each: each.counter, rules.all):
            _shares(db, rule, ruled, now)
        for index in indexes:
            index.create(connection)
        connection.commit()
        for statement in after:
            connection.exec_driver_sql(statement)
        connection.commit()
    database.dispose()


_SETTINGS = {
    "sqlite": (
        ["PRAGMA journal_mode = OFF", "PRAGMA cache_size = -500000", "BEGIN"],
        ["PRAGMA journal_mode = WAL"],
    ),
    "postgresql": (
        ["SET idle_in_transaction_session_timeout = 0", "SET maintenance_work_mem = '1GB'"],
        ["ANALYZE", "CHECKPOINT"],  # As autovacuum would have. Nothing analyses SQLite.
    ),
}


def _run(tenant: str, number: Any) -> sql.ColumnElement[str]:
    return named(f"{tenant}-", number + 10**8)  # Of one length, so that they sort in order.


def _call(tenant: str, count: int, now: float) -> tuple[Any, Any, Any, Any]:
    """A number for each call, and with it the call's run's number, its key and its time."""
    i = numbers(count) - 1
    run = i // CALLS_A_RUN
    key = _run(tenant, run) + named(":1.", i % CALLS_A_RUN)
    return i, run, key, now - _SECONDS + i * (_SECONDS / count)


def _calls(db: Db, tenant: str, count: int, now: float) -> None:
    run, seconds = numbers(count // CALLS_A_RUN) - 1, _SECONDS * CALLS_A_RUN / count
    started, is_open = now - _SECONDS + run * seconds, run % 100 == 0
    insert_all(
        db,
        RunRow,
        run >= 0,
        id=_run(tenant, run),
        namespace="bench",
        agent="paying",
        tenant=tenant,
        user=named("user-", run % USERS),
        conversation=_run(tenant, run),
        title="Pay this week's invoices",
        given_values={},
        status=sql.case((is_open, "running"), else_="completed"),
        started_at=started,
        finished_at=sql.case((~is_open, started + seconds)),
        usage={},
        models={},
    )
    i, run, key, at = _call(tenant, count, now)
    arguments = named('{"job":"stored","step":1,"currency":"EUR","amount":"', _amount(i))
    arguments += named('.00","iban":"DE', i % ACCOUNTS) + '"}'
    insert_all(
        db,
        CallRow,
        i >= 0,
        key=key,
        run=_run(tenant, run),
        parent="",
        turn=1,
        position=i % CALLS_A_RUN,
        path=["paying"],
        tool="lookup",
        arguments=arguments,
        effect="write",
        tries=1,
        version=2,
        status="ok",
        cleared=named('{"fate":"allow","writes":true,"at":', _rounded(at)) + "}",
        started_at=_rounded(at),
        ended_at=_rounded(at) + 1,
    )


def _shares(db: Db, rule: Rule, count: int, now: float) -> None:
    """What starts would have left. The product says which total each account's calls go to."""
    rules, keyed, forms = Rules([rule]), versions.in_force(db, RULED).key, []
    for account in range(min(count, ACCOUNTS)):
        whose: dict[str, Any] = {"user": f"user-{account // CALLS_A_RUN}", "at": now}
        call = Subject("lookup", True, ["paying"], jobs.payment(account), _KIND, **whose)
        [share] = rules.shares(call, keyed)
        forms.append({"account": account, **asdict(share)})
    _FORMS.create(db.connection)
    db.execute(_FORMS.insert(), forms)
    i, run, key, at = _call(RULED, count, now)
    theirs, form = _FORMS.c.account == i % ACCOUNTS, _FORMS.c
    bucket, joined, label, amount = form.bucket, form.joined, form.label, None
    if isinstance(rule, Limit):
        amount = _amount(i) if rule.sum else sql.literal(1)
        if rule.window == "run":
            scattered = sql.cast(run, sql.BigInteger) * 2_654_435_761 % 2**32
            bucket = joined = named("", scattered) + "0" * 14
            label = '"' + _run(RULED, run) + '"'
        in_window = sql.case((at >= share.since, amount), else_=0)
        each = sql.select(bucket.label("bucket"), joined.label("joined"), at.label("at"))
        each = each.add_columns(in_window.label("amount")).where(theirs).subquery().c
        sums = sql.func.max(each.at), named("", sql.func.sum(each.amount))
        totals = sql.select(sql.literal(share.counter), each.bucket, each.joined)
        totals = totals.add_columns(sql.literal(share.since), *sums)
        table = LimitTotalRow.table
        db.execute(table.insert().from_select(table.c, totals.group_by(each.bucket, each.joined)))
    insert_all(
        db,
        ShareRow,
        theirs,
        counter=share.counter,
        call=key,
        bucket=bucket,
        holder_run=_run(RULED, run),
        at=at,
        amount=None if amount is None else named("", amount),
        label=label,
    )
    _FORMS.drop(db.connection)


def _amount(i: Any) -> Any:
    return 1 + i % 997


def _rounded(at: Any) -> Any:
    """So that it is the same number in JSON."""
    return sql.cast(at, sql.BigInteger)


_KIND = Kind({"properties": {"amount": {"type": "number"}}})
