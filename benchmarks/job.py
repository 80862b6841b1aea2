"""The work that every contender does. Peers import this, so it needs only the standard library.

A job is a prompt that asks for some steps. Each step is one call of `lookup`. The tool counts its
own calls and the endpoint's answer repeats that count, so a lost or repeated call shows.

A job's kind says how the endpoint answers it.
"""

import secrets
from collections import Counter

INSTRUCTION = "Call lookup once for each step, then say how many calls there were."
TASK_QUEUE = "bench"
MODEL = "scripted"
MOST_TURNS = 5000
RESULT_BYTES = 2000
SLOW_SECONDS = 30
KNOWN = 100  # A `paying` job pays accounts below this number, which stored calls have paid.

# How a `paced` job's model writes: 50 tokens a second, after half a second for the first.
FIRST_TOKEN_SECONDS = 0.5
REPLY_SECONDS = 3
TOKENS = ["word "] * 125

calls: Counter[str] = Counter()


def new(steps: int, kind: str = "tools") -> str:
    return f"{kind}-{steps}-{secrets.token_hex(4)}"


def steps(job: str) -> int:
    return int(job.split("-")[1])


def prompt(job: str) -> str:
    return f"@@ {job} 0 0 "


def payment(account: int) -> dict[str, str]:
    return {"amount": "680.00", "currency": "EUR", "iban": f"DE{account}"}


def answer(job: str, count: int) -> str:
    return f"{job} made {count} calls."


def is_done(job: str, said: str) -> bool:
    return said == ("".join(TOKENS) if job.startswith("paced") else "") + answer(job, steps(job))


async def lookup(job: str, step: int) -> str:
    """Look up the record for one step of a job."""
    calls[job] += 1
    return f"@@ {job} {step} {calls[job]} ".ljust(RESULT_BYTES, "x")
