"""The agents and the script behind each release's saved runs."""

from signoff import Agent, Approval, ask_user, tool
from signoff.testing import call

A_DECADE = 10 * 365 * 24 * 3600
LONG_RUN_STEPS = 170  # Enough to continue as new.


@tool(read_only=True)
async def look() -> str:
    return "Seen."


@tool
async def lose() -> str:
    raise ConnectionError("The reply was lost.")


def agent(paid):
    @tool(idempotent=True, approval=Approval(timeout=A_DECADE))
    async def refund(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    tools = [look, refund, lose, ask_user]
    return Agent("desk", "", tools=[*tools, Agent("cashier", "", tools=tools)], max_iterations=200)


CALLS = {
    "finished": [call("refund", amount=1)],
    "parked": [call("look"), call("refund", amount=2)],
    "nested": [call("cashier", task="child")],
    "continued": [call("look")] * LONG_RUN_STEPS + [call("refund", amount=4)],
    "question": [call("ask_user", question="Which day?")],
    "outcome": [call("lose")],
    "cancelled": [call("refund", amount=5)],
}


def script(request):
    calls = CALLS.get(request["messages"][0]["content"], [call("refund", amount=3)])
    done = sum(message["role"] == "tool" for message in request["messages"])
    return calls[done] if done < len(calls) else "Done."
