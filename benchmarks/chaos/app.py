"""The agent that the chaos workers host, and the sabotage that shows the judge can fail."""

import os
from urllib.parse import quote
from urllib.request import Request, urlopen

from benchmarks.chaos.world import NEEDS_APPROVAL_OVER, NEEDS_THE_CFO_OVER
from signoff import Agent, AllOf, Approval, Group, Pending, ToolContext, ToolError, tool

WITHOUT = os.environ.get("WITHOUT")


def bank(*path, data=None, headers=None):
    url = "/".join([os.environ["BANK"], *map(quote, path)])
    with urlopen(Request(url, data, headers or {}), timeout=120) as reply:
        return reply.read().decode()


def send(order, invoice, ctx, headers=None):
    bank(order, invoice, ctx.key, data=b"", headers={"From": os.getpid(), **(headers or {})})
    return "Done."


def look_up(ctx):
    """An order that the bank has not seen may be on its way, from a worker that is frozen."""
    if (found := bank(ctx.key)) == "dropped":
        raise ToolError("The bank dropped the order.")
    return "Done." if found == "done" else None


def signers(amount):
    if amount > NEEDS_THE_CFO_OVER and WITHOUT != "signatures":
        return AllOf(Group("finance"), Group("cfo"))
    return Group("finance")


@tool(reconcile=look_up, retries=20)
def reverse(ctx: ToolContext, invoice: str) -> str:
    return send("reverse", invoice, ctx)


PAYMENT = {
    "approval": Approval(lambda amount: amount > NEEDS_APPROVAL_OVER, approvers=signers),
    "once": None if WITHOUT == "once" else "invoice:{invoice}",
    "reconcile": look_up,
    "undo": reverse,
    "retries": 20,
}


@tool(idempotent=True, **PAYMENT)
def refund(ctx: ToolContext, invoice: str, amount: int) -> str:
    return send("pay", invoice, ctx, {"Idempotency-Key": ctx.key})


@tool(**PAYMENT)
def wire(ctx: ToolContext, invoice: str, amount: int) -> str:
    return send("pay", invoice, ctx)


@tool(**PAYMENT)
def transfer(ctx: ToolContext, invoice: str, amount: int) -> Pending:
    send("pay", invoice, ctx, {"Prefer": "respond-async"})
    return Pending(timeout=3600)


agent = Agent("payer", "", tools=[refund, wire, transfer])


def take_out_the_gate():
    """Every call goes straight to its body, however often it has started."""
    from signoff.core import clearance, state
    from signoff.gate.tool_code import ToolCode

    async def never(rules):
        return False

    ToolCode.needs_approval = never
    state.remedy = clearance.remedy = lambda doubt, tool: "repeat"


def take_out_the_fence():
    """Any attempt's deltas are stored, whatever its epoch."""
    from dataclasses import replace

    from signoff.store.runs import turns

    append, turns.log.require_running = turns.append, lambda run: None

    def unfenced(tx, held, deltas, changes=None):
        append(tx, replace(held, epoch=turns.find(tx, held.turn).epoch), deltas, changes)

    turns.append = unfenced


def take_out_the_limit():
    """It still counts, but is never full."""
    from signoff.core.rules import Limit

    Limit.is_tripped = lambda limit, shares, used: False


def take_out_the_pause():
    """It is stored, but covers no call."""
    from signoff.store.rules import pauses

    pauses.covers = lambda *call: False


if WITHOUT == "gate":
    take_out_the_gate()
elif WITHOUT == "fence":
    take_out_the_fence()
elif WITHOUT == "limit":
    take_out_the_limit()
elif WITHOUT == "pause":
    take_out_the_pause()
