"""What the desk can do, and who must agree to it. No rule here depends on the prompt."""

from dataclasses import asdict, dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import StringConstraints
from sqlalchemy import func, select

from signoff import REQUESTER, Approval, Blocked, ToolContext, ToolError, tool
from signoff.desk import refunds, shop
from signoff.desk.database import TICKETS, Database
from signoff.desk.search import KnowledgeBase, Passage
from signoff.desk.shop import OrderId, TicketId

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Paragraphs = Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)]


@dataclass(frozen=True)
class Deps:
    database: Database
    knowledge: KnowledgeBase


def deps(ctx: ToolContext) -> Deps:
    if not isinstance(ctx.deps, Deps):
        raise ToolError("The desk is not open. Give its worker --lifespan signoff.desk:lifespan.")
    return ctx.deps


# Knowledge


@tool(read_only=True)
def search_knowledge(ctx: ToolContext, query: str) -> list[Passage]:
    """Search the shop's help articles. Returns the best passages first, with their sources.

    Args:
        query: A few keywords, in Chinese or English.
    """
    return deps(ctx).knowledge.search(query)


# Orders and refunds


def owns_order(ctx: ToolContext, order_id: str) -> None:
    shop.own_order(ctx.user, order_id)


@tool(read_only=True, guard=owns_order)
def get_order(ctx: ToolContext, order_id: OrderId) -> dict[str, Any]:
    """Look up one of the user's orders: what was paid, in yuan, and what has been refunded."""
    order = shop.own_order(ctx.user, order_id)
    with deps(ctx).database.read() as db:
        return {**asdict(order), "refunded": refunds.refunded(db, order)}


def may_refund(ctx: ToolContext, order_id: str, amount: Decimal) -> None:
    with deps(ctx).database.read() as db:
        refunds.check(db, shop.own_order(ctx.user, order_id), amount)


def over_allowance(ctx: ToolContext, order_id: str, amount: Decimal) -> bool:
    with deps(ctx).database.write() as db:
        return not refunds.claim_allowance(db, ctx.key, order_id, amount)


def refund_summary(ctx: ToolContext, order_id: str, amount: Decimal) -> str:
    order = shop.own_order(ctx.user, order_id)
    with deps(ctx).database.read() as db:
        history = f"paid ¥{order.paid:,.2f}, refunded so far ¥{refunds.refunded(db, order):,.2f}"
        earlier = refunds.repeated(db, ctx.key, order_id, amount)
    warning = f". It repeats a refund of the same amount, paid {_when(earlier)}" if earlier else ""
    return f"Refund ¥{amount:,.2f} of order {order_id} ({history}){warning}"


def _when(refund: refunds.Refund) -> str:
    return f"{datetime.fromisoformat(refund.paid_at):%Y-%m-%d %H:%M} UTC"


@tool(idempotent=True)
def reverse_refund(ctx: ToolContext) -> dict[str, Any]:
    """For `signoff undo`. It is not among the desk's tools, so no model can call it."""
    try:
        with deps(ctx).database.write() as db:
            reversal = refunds.reverse(db, ctx, ctx.undoes or "")
    except Blocked as broken_rule:
        raise ToolError(str(broken_rule)) from None
    return {"order_id": reversal.order_id, "reversed": -reversal.amount}


@tool(
    idempotent=True,
    guard=may_refund,
    approval=Approval(over_allowance, summary=refund_summary, fresh=True),
    undo=reverse_refund,
)
def refund(ctx: ToolContext, order_id: OrderId, amount: Decimal, reason: Line) -> dict[str, Any]:
    """Refund an order, in whole or in part. A large refund waits for a person's approval.

    Args:
        amount: In yuan.
        reason: Why the user wants it, in a few words.
    """
    try:
        with deps(ctx).database.write() as db:
            # The key comes first: on a retry, the rules would count this refund against itself.
            paid = refunds.find(db, ctx.key) or refunds.pay(db, ctx, order_id, amount, reason)
            earlier = refunds.repeated(db, ctx.key, order_id, amount)
    except Blocked as broken_rule:  # Another run got in between the guard and this transaction.
        raise ToolError(str(broken_rule)) from None
    done = {"order_id": paid.order_id, "refunded": paid.amount, "arrives": "in 3 to 5 working days"}
    return done | ({"repeats_a_refund_paid_at": _when(earlier)} if earlier else {})


# Tickets


@tool(read_only=True, guard=lambda ctx: shop.customer(ctx.user))
def list_my_tickets(ctx: ToolContext) -> list[dict[str, str]]:
    """List the user's support tickets, newest first."""
    return own_tickets(ctx)


def own_tickets(ctx: ToolContext, **where: object) -> list[dict[str, str]]:
    query = TICKETS.select().filter_by(customer=shop.customer(ctx.user), **where)
    shown = ("title", "description", "priority", "state")
    with deps(ctx).database.read() as db:
        rows = db.execute(query.order_by(TICKETS.c.number.desc())).mappings().all()
    return [{"ticket_id": f"T-{row['number']}"} | {n: row[n] for n in shown} for row in rows]


def own_ticket(ctx: ToolContext, ticket_id: str) -> dict[str, str]:
    if found := own_tickets(ctx, number=int(ticket_id.removeprefix("T-"))):
        return found[0]
    raise Blocked(f"This account has no ticket {ticket_id}.")


@tool(read_only=True, guard=own_ticket)
def get_ticket(ctx: ToolContext, ticket_id: TicketId) -> dict[str, str]:
    """Look up one of the user's support tickets, by an id such as T-1001."""
    return own_ticket(ctx, ticket_id)


def may_open_tickets(ctx: ToolContext) -> None:
    if shop.customer(ctx.user) not in shop.MAY_OPEN_TICKETS:
        raise Blocked("This account has no permission to open tickets.")


@tool(
    idempotent=True,
    guard=may_open_tickets,
    approval=Approval(approvers=REQUESTER, summary="Open a ticket: {title}"),
)
def create_ticket(
    ctx: ToolContext,
    title: Line,
    description: Paragraphs = "",
    priority: Literal["low", "normal", "high", "urgent"] = "normal",
) -> dict[str, str]:
    """Open a support ticket. The user is asked to confirm it, so don't ask them yourself."""
    number = select(func.max(TICKETS.c.number) + 1).scalar_subquery()
    row = (number, ctx.key, shop.customer(ctx.user), title, description, priority, "open")
    with deps(ctx).database.write() as db:
        if not db.execute(TICKETS.select().filter_by(key=ctx.key)).first():  # Or this is a retry.
            db.execute(TICKETS.insert().values(row))
    return own_tickets(ctx, key=ctx.key)[0]
