"""What lies outside signoff: the plan for each run, the model that follows it, and the bank."""

import random
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from signoff.testing import call

NEEDS_APPROVAL_OVER = 500


@dataclass(frozen=True)
class Action:
    reference: str
    tool: str  # `refund` passes an idempotency key to the bank, and `wire` has none.
    amount: int
    approve: bool

    @property
    def needs_approval(self):
        return self.amount > NEEDS_APPROVAL_OVER

    @property
    def allowed(self):
        return self.approve or not self.needs_approval


def plan(seed, number):
    """A run's turns, each a list of the actions that its model proposes."""
    chance = random.Random(f"{seed} {number}")
    return [
        [
            Action(
                f"{number}.{turn}.{position}",
                chance.choice(["refund", "wire"]),
                chance.choice([300, 680]),
                chance.random() < 0.7,
            )
            for position in range(chance.choice([1, 1, 2]))
        ]
        for turn in range(chance.choice([1, 2]))
    ]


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
        number = int(messages[0]["content"])
        turns, turn = plan(self._seed, number), sum("tool_calls" in m for m in messages)
        self._requests[number, turn] += 1
        attempt = self._requests[number, turn]
        chance = random.Random(f"{self._seed} {number} {turn} {attempt}")
        cut = attempt <= 2 and chance.random() < 0.25
        self.cuts += cut
        if turn < len(turns):
            calls = [call(a.tool, reference=a.reference, amount=a.amount) for a in turns[turn]]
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


class Bank(ThreadingHTTPServer):
    """Pays each `POST /REFERENCE`, once for each Idempotency-Key. It loses some replies."""

    request_queue_size = 512

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = []
        self.approved = set()
        self.paid_before_approval = set()
        self._keys = set()
        self._lock = threading.Lock()
        self._chance = random.Random(seed)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def pay(self, reference, key):
        """Returns whether to reply."""
        with self._lock:
            if key is None or key not in self._keys:
                self._keys.add(key)
                self.ledger.append(reference)
                if reference not in self.approved:
                    self.paid_before_approval.add(reference)
            return self._chance.random() > 0.05

    def handle_error(self, request, client_address):
        pass  # A killed worker's connection.


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.server.pay(self.path[1:], self.headers["Idempotency-Key"]):
            time.sleep(0.1)
            self.send_response(204)
            self.end_headers()

    def log_message(self, *arguments):
        pass
