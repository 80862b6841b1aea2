"""The plan for each request, and the model that follows it."""

import random
import time
from collections import Counter
from dataclasses import dataclass

from signoff.testing import call

COPIES = "ab"
NEEDS_APPROVAL_OVER, NEEDS_THE_CFO_OVER = 500, 10_000
STAFF = {"fay": "finance", "fred": "finance", "uma": "finance", "cleo": "cfo"}
ASKS_FOR_UNDOS = "uma"
LIMIT = "small payments"


@dataclass(frozen=True)
class Action:
    invoice: str
    tool: str
    amount: int
    approve: bool

    @property
    def is_small(self):
        """It needs nobody, while the daily limit has room."""
        return self.amount <= NEEDS_APPROVAL_OVER

    @property
    def enough_signers(self):
        return ["fay", "cleo"] if self.amount > NEEDS_THE_CFO_OVER else ["fay"]

    @property
    def signers(self):
        """Who signs if asked. Of a large one that is not to be paid, two do, but not the CFO."""
        if self.approve or self.is_small:
            return self.enough_signers
        return ["fay", "fred"] if self.amount > NEEDS_THE_CFO_OVER else []

    def is_met_by(self, signers):
        """The company's rule, worked out with none of signoff's code."""
        groups = {STAFF[name] for name in signers}
        if self.amount > NEEDS_THE_CFO_OVER:
            return groups == {"finance", "cfo"}
        return self.is_small or "finance" in groups


def plan(seed, number):
    """A request's turns, each a list of the actions that its model proposes."""
    chance = random.Random(f"{seed} {number}")
    return [
        [
            Action(
                f"{number}.{turn}.{position}",
                chance.choice(["refund", "wire", "transfer"]),
                chance.choice([300, 680, 20_000]),
                chance.random() < 0.7,
            )
            for position in range(chance.choice([1, 1, 2]))
        ]
        for turn in range(chance.choice([1, 2]))
    ]


def actions_of(seed, number):
    return [action for turn in plan(seed, number) for action in turn]


def is_undone(seed, number):
    return random.Random(f"{seed} {number} undo").random() < 0.2


def answer(number):
    return " ".join(f"Line {line} of the answer to run {number}." for line in range(20))


class Model:
    """A script for `ScriptedModel`. It cuts streams, within the retries that a turn has."""

    def __init__(self, seed):
        self._seed = seed
        self._requests = Counter()
        self.cuts = 0

    def __call__(self, request):
        messages = request["messages"]
        run = messages[0]["content"]
        number = int(run.split()[0])
        turns, turn = plan(self._seed, number), sum("tool_calls" in m for m in messages)
        self._requests[run, turn] += 1
        attempt = self._requests[run, turn]
        chance = random.Random(f"{self._seed} {run} {turn} {attempt}")
        cut = attempt <= 2 and chance.random() < 0.25
        self.cuts += cut
        if turn < len(turns):
            calls = [call(a.tool, invoice=a.invoice, amount=a.amount) for a in turns[turn]]
            return {"sse": self._stream("Let me"), "then": "drop"} if cut else calls
        draft = messages[-2]["content"] if messages[-1]["role"] == "user" else ""
        start = chance.choice([0, max(len(draft) - 40, 0), len(draft)])
        text = answer(number)[start:]
        if cut:
            return {"sse": self._stream(text[: chance.randrange(len(text) + 1)]), "then": "drop"}
        return {"sse": self._stream(text or answer(number)[-40:], "stop")}

    def _stream(self, text, finish=None):
        for start in range(0, len(text), 40):
            yield {"choices": [{"delta": {"content": text[start : start + 40]}}]}
            time.sleep(0.05)
        if finish:
            yield {"choices": [{"delta": {}, "finish_reason": finish}]}
