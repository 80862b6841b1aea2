"""Agents for worker processes that tests kill. Their effects are lines in files."""

import asyncio
import os
import time
from pathlib import Path

from signoff import Agent, Approval, ToolContext, ToolError, tool


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def pay_and_hold(ctx: ToolContext, amount: int) -> str:
    """Pay, then hold the reply back until the file `release` exists."""
    with open("ledger", "a") as ledger:
        print(ctx.key, os.getpid(), file=ledger)
    while not Path("release").exists():
        time.sleep(0.02)
    return "Paid."


def pay_invoice(ctx: ToolContext, invoice: str) -> str:
    return pay_and_hold(ctx, 1)


def spend(ctx: ToolContext, amount: int, bank: str = "pays") -> str:
    if bank == "declines":
        raise ToolError("Declined.")
    if bank == "is down" and not Path("mended").exists():
        Path("lost").touch()
        raise ConnectionError
    with open("ledger", "a") as ledger:
        ledger.write(f"{ctx.key} {amount}\n")
    return "Paid."


async def starting_line(ctx):
    """A guard that holds every call until the file `go` exists."""
    with open("ready", "a") as ready:  # noqa: ASYNC230
        ready.write(f"{ctx.key} {os.getpid()}\n")
    while not os.path.exists("go"):  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.05)


racing = Agent("racing", "", tools=[tool(pay_and_hold, once="invoice:7", guard=starting_line)])
misspelt = Agent(
    "misspelt", "", tools=[tool(pay_invoice, once="invoice:{invoice}", guard=starting_line)]
)
spending = [
    tool(spend, guard=starting_line, idempotent=True, retries=50),
    tool(spend, guard=starting_line, name="spend_if_approved", approval=True),
]
spender = Agent("spender", "", tools=spending)
once = tool(pay_and_hold, name="once", timeout=3600)
keyed = tool(pay_and_hold, name="keyed", timeout=3600, idempotent=True)
approved = tool(pay_and_hold, name="approved", approval=True)
cashier = Agent("cashier", "cashier", tools=[approved])
agent = Agent("agent", "", tools=[once, keyed, cashier])

guarded = tool(pay_and_hold, name="guarded", guard=lambda: os._exit(1), retries=1)
deadly = Agent("deadly", "", tools=[guarded])


timed = tool(pay_and_hold, name="timed", approval=Approval(timeout=600))
punctual = Agent("punctual", "", tools=[timed])
