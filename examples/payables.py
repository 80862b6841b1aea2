"""Accounts payable for two companies, each with its own invoices, people and inbox.

Up to 10,000 takes anyone in finance. More takes two people, one of them the CFO. Approvers are
reminded every four hours, and after a day a director may stand in. However often it is asked for,
an invoice is paid once.

The code asks about every payment. With the rules in payables.toml, a company lets small ones go
unsigned, up to a daily limit.

From the repository's root, with a model set up as docs/models.md says:

    signoff person fay --tenant acme --group finance
    signoff person cleo --tenant acme --group finance --group cfo
    signoff worker examples.payables:payables
    signoff rules set examples/payables.toml --tenant acme

    signoff run --agent payables --tenant acme --user ann --detach "Pay our open invoices."
    signoff pending --tenant acme --by fay
    signoff approve REQUEST --by fay        # then, for the large one, --by cleo
    signoff limits --tenant acme
"""

import json
from datetime import timedelta
from decimal import Decimal
from typing import Any

from signoff import Agent, AllOf, Approval, Blocked, Escalate, Group, ToolContext, tool

# These stand in for each company's accounting system, and for the bank.
INVOICES: dict[str | None, dict[str, dict[str, Any]]] = {
    "acme": {
        "INV-1": {"vendor": "Paper & Pen", "amount": Decimal("240.00")},
        "INV-2": {"vendor": "Northwind Freight", "amount": Decimal("7500.00")},
        "INV-3": {"vendor": "Harbour Steel", "amount": Decimal("48000.00")},
        "INV-4": {"vendor": "Corner Couriers", "amount": Decimal("860.00")},
        "INV-5": {"vendor": "Bright Cleaning", "amount": Decimal("950.00")},
    },
    "globex": {
        "INV-1": {"vendor": "City Power", "amount": Decimal("1000.00")},
        "INV-3": {"vendor": "Summit Consulting", "amount": Decimal("10000.01")},
    },
}
BANK = "payments.jsonl"


@tool(read_only=True)
def invoices(ctx: ToolContext) -> dict[str, dict[str, Any]]:
    """The company's invoices, by their numbers."""
    return INVOICES.get(ctx.tenant, {})


def as_invoiced(ctx: ToolContext, invoice: str, amount: Decimal) -> None:
    if (bill := INVOICES.get(ctx.tenant, {}).get(invoice)) is None:
        raise Blocked(f"There is no invoice {invoice}.")
    if amount != bill["amount"]:
        raise Blocked(f"Invoice {invoice} is for {bill['amount']}, and not {amount}.")


def signers(amount: Decimal) -> AllOf | Group:
    return AllOf(Group("finance"), Group("cfo")) if amount > 10_000 else Group("finance")


def describe(ctx: ToolContext, invoice: str, amount: Decimal) -> str:
    return f"Pay {amount:,} to {INVOICES[ctx.tenant][invoice]['vendor']} for {invoice}"


@tool(
    guard=as_invoiced,
    once="invoice:{invoice}",
    approval=Approval(
        approvers=signers,
        summary=describe,
        remind=timedelta(hours=4),
        escalate=Escalate(after=timedelta(days=1), to=Group("directors")),
    ),
)
def pay(ctx: ToolContext, invoice: str, amount: Decimal) -> str:
    """Pay one invoice in full."""
    payment = {"company": ctx.tenant, "invoice": invoice, "amount": str(amount)}
    with open(BANK, "a") as bank:
        print(json.dumps(payment | {"signers": ctx.signers}), file=bank)
    return f"Paid {amount} for {invoice}."


payables = Agent(
    name="payables",
    instruction="You pay a company's invoices. Look them up first, and report how each one ended.",
    tools=[invoices, pay],
)
