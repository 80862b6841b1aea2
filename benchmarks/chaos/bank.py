"""The bank, whose ledger the judge reads. It loses orders and replies, and calls back twice."""

import random
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass(frozen=True)
class Entry:
    order: str  # "pay" or "reverse"
    invoice: str
    key: str
    signers: frozenset[str]  # Who had sent an approval of that call by then.
    at: float


@dataclass(frozen=True)
class Arrival:
    """Any order, also one that the bank then dropped or had carried out before."""

    key: str
    worker: int  # Its process id.
    at: float


class Bank(ThreadingHTTPServer):
    """Carries out each `POST /ORDER/INVOICE/KEY`, and says at `GET /KEY` what became of it.

    Only an order with `Idempotency-Key` is safe to repeat. One with `Prefer: respond-async` is
    confirmed by `call_back(key)`.
    """

    request_queue_size = 512

    def __init__(self, seed, call_back):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger, self.arrivals = [], []
        self.signers = defaultdict(set)
        self.could_not_tell = set()
        self.counts = Counter()
        self._done, self._dropped = set(), set()
        self._call_back = call_back
        self._lock = threading.Lock()
        self._chance = random.Random(seed)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def has_done(self, key):
        return key in self._done

    def take(self, order, invoice, key, headers):
        """Returns whether to reply."""
        with self._lock:
            luck, now = self._chance.random(), time.time()
            self.arrivals.append(Arrival(key, int(headers["From"]), now))
            if luck < 0.05:
                self._dropped.add(key)
                self.counts["orders"] += 1
                return False
            if not (headers["Idempotency-Key"] and key in self._done):
                self._done.add(key)
                self.ledger.append(Entry(order, invoice, key, frozenset(self.signers[key]), now))
                if headers["Prefer"]:
                    self._call_back(key)
            self.counts["replies"] += luck < 0.15
            return luck >= 0.15

    def look_up(self, key):
        with self._lock:
            if key in self._done:
                self.counts["known"] += 1
                return "done"
            if key in self._dropped:
                # Said once: it is no news of the next attempt, which a frozen worker may yet send.
                self._dropped.remove(key)
                self.counts["known"] += 1
                return "dropped"
            self.could_not_tell.add(key)
            return "not seen"

    def handle_error(self, request, client_address):
        pass  # A killed worker's connection.


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.server.take(*map(unquote, self.path[1:].split("/")), self.headers):
            time.sleep(0.1)
            self._reply("done")

    def do_GET(self):
        self._reply(self.server.look_up(unquote(self.path[1:])))

    def _reply(self, text):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
