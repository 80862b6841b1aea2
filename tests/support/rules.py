"""A company with rules, whose bank pays whenever it is told to."""

import json
from contextlib import aclosing
from decimal import Decimal

from signoff import Agent, ToolContext, ToolError, tool

PEOPLE = {"fay": ["finance"], "finn": ["finance"], "cleo": ["cfo"]}


def table(kind, name, **keys):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in ({"name": name} | keys).items())
    return f"[[{kind}]]\n{''.join(lines)}"


def rule(name, then, tool="pay", **keys):
    return table("rule", name, then=then, **({"tool": tool} if tool else {}), **keys)


def limit(max, name="daily", **keys):
    given = {"tool": "pay", "sum": "amount", "window": "24h", "max": max} | keys
    return table("limit", name, **{key: value for key, value in given.items() if value is not None})


class Company:
    """The IBAN "CLOSED" is refused, and "LOST" gets no answer."""

    def __init__(self, kit):
        self.kit, self.client, self.paid, self.returned = kit, kit.client, [], []

    async def open(self, *rules, **options):
        @tool(**{"undo": lambda amount: self.returned.append(amount)} | options)
        async def pay(ctx: ToolContext, amount: Decimal, iban: str = "DE89"):
            if iban == "CLOSED":
                raise ToolError("The account is closed.")
            self.paid.append(amount)
            if iban == "LOST":
                raise ConnectionError("No answer.")
            return ctx.signers

        @tool(read_only=True)
        async def balance(iban: str = "DE89"):
            return 7

        self.agent = Agent("bank", "", tools=[pay, balance])
        await self.kit.host(self.agent)
        for name, groups in PEOPLE.items():
            await self.client.set_person(name, groups=groups, approver=True)
        if rules:
            await self.set(*rules)

    async def set(self, *rules, **options):
        return await self.kit.set_rules(self.agent, "".join(rules), **options)

    async def pay(self, amount, iban="DE89", **options):
        """Gives the run, once its call has ended or waits. `run.met` is the event that says so."""
        arguments = {"amount": amount, "iban": iban}
        run = await self.client.call("bank", "pay", arguments, **{"user": "ann"} | options)
        return await settled(run)

    async def fate(self, *arguments, **options):
        return (await self.pay(*arguments, **options)).fate

    async def used(self, **options):
        return {str(each.per): each.used for each in await self.client.limits(**options)}

    async def approve(self, run, *names, **options):
        for name in names or ["fay"]:
            await self.client.approve(run.met.request, by=name, **options)
        return await settled(run)

    async def undo(self, run):
        return await settled(await self.client.undo(run.id, by="ops"))


async def settled(run):
    """Waits for the next news. `fate` is then a status, a request's kind, or "paused"."""
    fates = {"request_opened": "kind", "tool_finished": "status"}
    async with aclosing(run.events(getattr(run, "seen", 0))) as events:
        async for event in events:
            if event.type in (*fates, "tool_paused"):
                run.met, run.seen = event, event.seq
                run.fate = getattr(event, fates.get(event.type, ""), "paused")
                if event.type != "tool_finished":
                    return run
    return run
