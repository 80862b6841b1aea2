"""A webhook's receiver on loopback."""

import base64
import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
SECRET_PATH = "/hooks/T0PSECRET"


@contextmanager
def receiving(setenv):
    """An endpoint that is serving, with the variables that point workers at it."""
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        setenv("SIGNOFF_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}{SECRET_PATH}")
        setenv("SIGNOFF_WEBHOOK_SECRET", SECRET)
        yield server
        server.answering.set()
        server.shutdown()


class Endpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status = 204
        self.retry_after = "0"
        self.answering = threading.Event()
        self.answering.set()
        self.received = []

    def events(self, status=204):
        found = [json.loads(body) for _, body, answered in self.received if answered == status]
        return sorted(found, key=lambda event: event["seq"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.received.append((dict(self.headers), body, status))
        self.server.answering.wait()
        self.send_response(status)
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def log_message(self, *arguments):
        pass
