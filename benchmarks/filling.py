"""A large store in a few seconds: each table is one INSERT, from the numbers 1 to N.

Run `i` is the `i`th oldest. Every column that a list can be filtered by has a value that nearly
all rows share, and the value `rare`, which only the oldest have. A query that misses its index
has to walk the whole table to find those.
"""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sql

from signoff.events import Need, RequestClosed, RequestOpened
from signoff.store import Db
from signoff.store.db import tables as t
from signoff.store.db.rows import Row
from signoff.store.people import inboxes
from signoff.store.runs.runs import value_pair

TENANT = "acme"
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
DAYS = 365
_RARE = 60


def day(number: int) -> datetime:
    return FIRST_DAY + timedelta(days=number)


def numbers(count: int) -> sql.ColumnElement[int]:
    first = sql.select(sql.literal_column("1", sql.Integer).label("i")).cte("n", recursive=True)
    return first.union_all(sql.select(first.c.i + 1).where(first.c.i < count)).c.i


def insert_all(db: Db, kind: type[Row], where: Any, /, **values: Any) -> None:
    given = {c.name: c.info["default"] for c in kind.table.c if not c.nullable} | values
    columns = {
        name: value
        if isinstance(value, sql.ColumnElement)
        else sql.literal(value, kind.table.c[name].type)
        for name, value in given.items()
        if value is not None
    }
    query = sql.select(*columns.values()).where(where)
    db.execute(kind.table.insert().from_select(list(columns), query))


def named(prefix: str, number: Any) -> sql.ColumnElement[str]:
    return sql.literal(prefix) + sql.cast(number, sql.Text)


def fill(db: Db, count: int) -> None:
    """`count` runs, as many decisions and writes, and half as many requests. A tenth still wait."""
    i, insert = numbers(count), partial(insert_all, db)

    def rare_or(usual: Any, rare: str = "rare") -> sql.ColumnElement[str]:
        return sql.case((i <= _RARE, rare), else_=usual)

    all_rows, waits, asked = i > 0, i % 10 == 0, i % 2 == 0
    pair = (i + 1) // 2  # Each session has two runs, and a user one session in 2,000.
    run, session, request = named("run-", i), named("chat-", pair), named("run-", i) + ":code"
    user = rare_or(sql.case((pair % 2 == 0, "regular"), else_=named("user-", pair % 2000)))
    tenant = sql.case((i.between(_RARE + 1, 2 * _RARE), "rare"), else_=TENANT)
    at = FIRST_DAY.timestamp() + i * (DAYS * 86_400 / count)
    insert(
        t.RunRow,
        all_rows,
        id=run,
        namespace="bench",
        agent=rare_or("desk"),
        tenant=tenant,
        user=user,
        session=session,
        conversation=session,
        title="Refund 680 yuan for order 12345",
        given_values={"plan": "basic"},
        status=sql.case((waits, "running"), else_=rare_or("completed", "failed")),
        started_at=at,
        usage={"prompt_tokens": 900, "completion_tokens": 80},
        models={},
    )
    insert(t.SessionRow, asked, tenant=tenant, id=session, user=user, last_run=run)
    plan = rare_or(value_pair(db, "plan", "basic"), value_pair(db, "plan", "rare"))
    insert(t.RunValueRow, all_rows, run=run, pair=plan)
    insert(
        t.DecisionRow,
        all_rows,
        at=at,
        tenant=tenant,
        by=rare_or("bob"),
        decision=rare_or("approved", "expired"),
        request=request,
        kind="approval",
        run=run,
        user=user,
        tool=rare_or("refund"),
        arguments=_OPENED.arguments,
    )
    write = partial(insert, t.WriteRow, run=run, key=run + ":1.1", tenant=tenant)
    write = partial(write, agent=rare_or("desk", "rare/clerk"), tool=rare_or("refund"))
    ruled = {"arguments": _OPENED.arguments, "reasons": ["large refunds"], "rules_version": 1}
    write(i > _RARE, seq=8, at=at, status="waiting", **ruled)
    signers = sql.case((i > _RARE, '["bob"]'))
    write(~waits, seq=12, at=at + 60, status="running", signers=signers, **ruled)
    write(~waits & (i != 1), seq=14, at=at + 61, status=rare_or("ok", "unknown"))
    opened = sql.func.replace(_OPENED.model_dump_json(), "RUN", run)
    insert(
        t.RequestRow,
        asked,
        serial=i,
        id=request,
        run=run,
        tenant=tenant,
        call=run + ":1.1",
        tries=0,
        is_open=waits,
        opened=sql.func.replace(opened, "GROUP", rare_or("finance")),
        closed=sql.case((~waits, _CLOSED.model_dump_json())),
        reread=False,
        announced=False,
        **{column.name: value for column, value in inboxes.inbox_columns(_OPENED).items()},
    )
    insert(t.InboxRow, waits, request=i, reader=named("group ", rare_or("finance")), tenant=tenant)
    db.insert(t.MemberRow(tenant=TENANT, name="bob", group="finance"))
    db.insert(t.MemberRow(tenant=TENANT, name="rare", group="rare"))


_EVENT: dict[str, Any] = {"run": "RUN", "seq": 4, "at": FIRST_DAY, "request": "RUN:code"}
_EVENT |= {"agent": "desk", "path": ["desk"], "tenant": TENANT}
_CLOSED = RequestClosed(**_EVENT, decision="approved", by="bob")
_OPENED = RequestOpened(
    **_EVENT,
    kind="approval",
    key="RUN:1.1",
    tool="refund",
    arguments={"order_id": "12345", "amount": "680.00", "reason": "It arrived broken."},
    summary="Refund ¥680.00 of order 12345 (paid ¥1,680.00, refunded so far ¥300.00)",
    user="regular",
    approvers=[],
    needs=[Need(groups=["GROUP"])],
)
