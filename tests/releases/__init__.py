"""The agents and the script behind each release's saved runs."""

import asyncio
import time

from signoff import Agent, AllOf, Approval, Escalate, Group, Pending, ask_user, tool
from signoff.testing import call

A_DECADE = 10 * 365 * 24 * 3600
LONG_RUN_STEPS = 170  # Enough to continue as new, once its steps have been handed over.
SLOW_SECONDS = 1


@tool(read_only=True)
async def look(slowly: bool = False) -> str:
    await asyncio.sleep(SLOW_SECONDS * slowly)
    return "Seen."


@tool
async def lose() -> str:
    raise ConnectionError("The reply was lost.")


@tool
async def wire() -> Pending:
    return Pending(timeout=A_DECADE)


def agent(paid):
    @tool(idempotent=True, approval=Approval(timeout=A_DECADE))
    async def refund(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    by_two = Approval(
        approvers=AllOf(["wangwu"], Group("finance")),
        remind=A_DECADE,
        escalate=Escalate(after=A_DECADE, to=["cleo"]),
    )

    @tool(once="invoice:{amount}", undo=lambda amount: paid.append(-amount), approval=by_two)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    tools = [look, refund, lose, ask_user, wire, pay]
    return Agent("desk", "", tools=[*tools, Agent("cashier", "", tools=tools)], max_iterations=200)


CALLS = {
    "finished": [call("refund", amount=1)],
    "parked": [call("look"), call("refund", amount=2)],
    "nested": [call("cashier", task="child")],
    "continued": [
        call("look", slowly=True),
        *[call("look")] * (LONG_RUN_STEPS - 1),
        call("refund", amount=4),
    ],
    "question": [call("ask_user", question="Which day?")],
    "outcome": [call("lose")],
    "cancelled": [call("refund", amount=5)],
    "signed": [call("pay", amount=6)],
    "awaiting": [call("wire")],
}


def script(request):
    calls = CALLS.get(request["messages"][0]["content"], [call("refund", amount=3)])
    done = sum(message["role"] == "tool" for message in request["messages"])
    if calls is CALLS["continued"] and done == 1:
        time.sleep(SLOW_SECONDS)
    return calls[done] if done < len(calls) else "Done."
