"""The refund rules, and the ledger of refunds that were paid and reversed."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from sqlalchemy import Connection, Table, func, select

from signoff import Blocked, ToolContext
from signoff.desk import shop
from signoff.desk.database import CLAIMS, LEDGER

WINDOW_DAYS = 7
ALLOWANCE = Decimal(500)
"""How much of one order can be refunded with nobody's approval, however it is split."""


@dataclass(frozen=True)
class Refund:
    """A row of the ledger. `key` is the call's `ctx.key`, and `paid_at` is ISO 8601 in UTC.

    A reversal is a row too, with the key `undo:KEY` and a negative amount.
    """

    key: str
    run: str
    order_id: str
    customer: str
    amount: Decimal
    reason: str
    approved_by: str | None
    paid_at: str


def check(db: Connection, order: shop.Order, amount: Decimal) -> None:
    """Raise `Blocked` if this refund would break a rule."""
    if order.days_old > WINDOW_DAYS:
        raise Blocked(f"Order {order.order_id} is past the {WINDOW_DAYS} days for a refund.")
    if amount > (left := order.paid - refunded(db, order)):
        raise Blocked(f"Order {order.order_id} has only ¥{left:,.2f} left to refund.")
    if amount <= 0 or amount != round(amount, 2):
        raise Blocked("The amount must be above 0, with at most two decimal places.")


def claim_allowance(db: Connection, key: str, order_id: str, amount: Decimal) -> bool:
    """Take `amount` from the order's allowance, if it has that much left. Safe to repeat.

    Reading the ledger would not do: two calls side by side would both find it empty.
    """
    _release_allowance(db, key)
    if _total(db, CLAIMS, order_id) + amount > ALLOWANCE:
        return False
    db.execute(CLAIMS.insert().values(key=key, order_id=order_id, amount=amount))
    return True


def pay(db: Connection, ctx: ToolContext, order_id: str, amount: Decimal, reason: str) -> Refund:
    """Check every rule again and pay, in the caller's one write transaction."""
    order = shop.own_order(ctx.user, order_id)
    check(db, order, amount)
    if ctx.approved_by:
        _release_allowance(db, ctx.key)
    elif not claim_allowance(db, ctx.key, order_id, amount):
        raise Blocked("This refund needs approval, and has none.")
    return _enter(db, ctx, ctx.key, order, round(amount, 2), reason)


def reverse(db: Connection, ctx: ToolContext, key: str) -> Refund:
    """Take back the refund that was paid under `key`. Safe to repeat."""
    if (paid := find(db, key)) is None:
        raise Blocked(f"The ledger has no refund under {key}.")
    _release_allowance(db, key)
    undo_key = f"undo:{key}"
    return find(db, undo_key) or _enter(db, ctx, undo_key, paid, -paid.amount, paid.reason)


def repeated(db: Connection, key: str, order_id: str, amount: Decimal) -> Refund | None:
    """The last refund of this amount and order that still stands, other than the one at `key`."""
    own = find(db, key)
    now = datetime.fromisoformat(own.paid_at) if own else datetime.now(UTC)
    recent = LEDGER.c.paid_at.between(_stamp(now - timedelta(days=WINDOW_DAYS)), _stamp(now))
    query = LEDGER.select().filter_by(order_id=order_id, amount=amount)
    query = query.where(recent, LEDGER.c.key != key).order_by(LEDGER.c.paid_at.desc())
    found = [Refund(*row) for row in db.execute(query)]
    return next((refund for refund in found if not find(db, f"undo:{refund.key}")), None)


def find(db: Connection, key: str) -> Refund | None:
    row = db.execute(LEDGER.select().where(LEDGER.c.key == key)).first()
    return Refund(*row) if row else None


def all_paid(db: Connection) -> list[Refund]:
    return [Refund(*row) for row in db.execute(LEDGER.select().order_by(LEDGER.c.paid_at))]


def refunded(db: Connection, order: shop.Order) -> Decimal:
    return _total(db, LEDGER, order.order_id)


def _enter(
    db: Connection, ctx: ToolContext, key: str, of: shop.Order | Refund, amount: Decimal, why: str
) -> Refund:
    # signoff bars the run's own user, but cannot know that 张三 and zhangsan are one person.
    if ctx.approved_by and shop.customer(ctx.approved_by) == of.customer:
        raise Blocked("Customers cannot approve their own refunds.")
    now = _stamp(datetime.now(UTC))
    row = Refund(key, ctx.run, of.order_id, of.customer, amount, why, ctx.approved_by, now)
    db.execute(LEDGER.insert().values(asdict(row)))
    return row


def _stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")


def _total(db: Connection, table: Table, order_id: str) -> Decimal:
    total = db.scalar(select(func.sum(table.c.amount)).where(table.c.order_id == order_id))
    return total or Decimal("0.00")


def _release_allowance(db: Connection, key: str) -> None:
    db.execute(CLAIMS.delete().where(CLAIMS.c.key == key))
