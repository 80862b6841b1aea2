"""A server that treats roots as npm's `server-filesystem` does: `python THIS FOLDER`.

It allows FOLDER until it has its client's roots, and keeps what it had if none of those exists.
It uses no SDK, whose import would take most of a test's time.
"""

import json
import os
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

HINTS = {"read": {"readOnlyHint": True}, "touch": {"idempotentHint": True}, "pid": {}}
ONE_PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"name": name, "inputSchema": ONE_PATH, "annotations": HINTS[name]} for name in HINTS]

folder = Path(sys.argv[1])
allowed, uses_roots = [folder], False


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(name, path):
    if name == "pid":
        return answer(str(os.getpid()))
    if not any(path.is_relative_to(each) for each in allowed):
        return answer("Access denied", is_error=True)
    if name == "read":
        return answer(path.read_text())
    with path.open("a") as file:
        file.write(os.environ.get("STAGE", "x"))
    if path.name == "fatal":
        os._exit(1)
    return answer("touched")


def answer(text, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


for number, line in enumerate(sys.stdin):
    match json.loads(line):
        case {"method": "initialize", "id": id, "params": params}:
            uses_roots = "roots" in params["capabilities"] and "ROOTS_UNUSED" not in os.environ
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            send(id=id, result=result | {"serverInfo": {"name": "files", "version": "1"}})
        case {"method": "notifications/initialized" | "notifications/roots/list_changed"}:
            if uses_roots:
                send(id=number, method="roots/list")
        case {"result": {"roots": roots}}:
            paths = [Path(unquote(urlparse(root["uri"]).path)) for root in roots]
            allowed = [path for path in paths if path.is_dir()] or allowed
        case {"method": "tools/list", "id": id}:
            send(id=id, result={"tools": TOOLS})
        case {"method": "tools/call", "id": id, "params": {"name": name, "arguments": given}}:
            send(id=id, result=call_tool(name, folder / given.get("path", "")))
        case {"method": _, "id": id}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
