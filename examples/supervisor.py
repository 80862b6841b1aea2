"""A supervisor that hands a refund to a cashier, who pays only once a person has approved.

From the repository's root, with a model set up as docs/models.md says:

    export SIGNOFF_MODEL=... OPENAI_API_KEY=...
    signoff worker examples.supervisor:supervisor
    signoff run --agent supervisor --user ann --by lisi "My kettle came broken. Refund it, please."

Run the last in a second terminal. The cashier's request surfaces there, on the supervisor's run.
"""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from signoff import Agent, Approval, Blocked, ToolContext, tool

ORDERS: dict[str, dict[str, Any]] = {
    "A-17": {"customer": "ann", "item": "kettle", "price": Decimal("49.90")},
    "B-52": {"customer": "bob", "item": "toaster", "price": Decimal("35.00")},
}
PAID: dict[str, tuple[str, Decimal]] = {}  # Stands for a bank that takes idempotency keys.


@tool(read_only=True)
def my_orders(ctx: ToolContext) -> dict[str, Any]:
    """The customer's orders, by id."""
    return {id: order for id, order in ORDERS.items() if order["customer"] == ctx.user}


def refundable(ctx: ToolContext, order_id: str, amount: Decimal) -> None:
    order = ORDERS.get(order_id)
    if order is None or order["customer"] != ctx.user:
        raise Blocked(f"This customer has no order {order_id}.")
    left = order["price"] - sum(paid for id, paid in PAID.values() if id == order_id)
    if amount > left:
        raise Blocked(f"Only {left} of this order is left to refund.")


@tool(idempotent=True, guard=refundable, approval=Approval(summary="Refund {amount} on {order_id}"))
async def refund(ctx: ToolContext, order_id: str, amount: Annotated[Decimal, Field(gt=0)]) -> str:
    """Pay back an order, in whole or in part."""
    if ctx.key not in PAID:
        refundable(ctx, order_id, amount)  # Again: a call beside this one may have paid since.
        PAID[ctx.key] = (order_id, amount)
    return f"Refunded {amount} on {order_id}, approved by {ctx.approved_by}."


cashier = Agent(
    name="cashier",
    description="Pays refunds. Give it the order's id and the amount.",
    instruction="Make the refund that you are asked for, and report exactly what happened.",
    tools=[refund],
)

supervisor = Agent(
    name="supervisor",
    instruction="You help a shop's customers. Find the order, and leave refunds to the cashier.",
    tools=[my_orders, cashier],
)
