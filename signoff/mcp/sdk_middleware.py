"""Middleware for the SDK's client, which judges a reply as a whole and knows nothing of tasks."""

from typing import Any

from mcp import types
from mcp.client import ClientMiddleware, MCPMessage, SendNext
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from signoff.define.parameters import explain

UNUSABLE = "signoff/unusable"
"""In a listed tool's `_meta`: why its declaration is invalid."""


async def _list_each_tool_alone(message: MCPMessage[Any], call_next: SendNext) -> Any:
    reply = await call_next(message)
    if message.method != "tools/list" or not isinstance(listed := reply.get("tools"), list):
        return reply
    named = [
        each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)
    ]
    return reply | {"tools": list(map(_sound, named))}


def _sound(listed: dict[str, Any]) -> dict[str, Any]:
    """Or else a stub, so that one odd tool doesn't void the list."""
    listed = {name: value for name, value in listed.items() if name != "outputSchema"}
    if isinstance(schema := listed.get("inputSchema") or {}, dict):
        listed["inputSchema"] = {"type": "object"} | schema
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [listed]})
    except ValidationError as error:
        meta = {UNUSABLE: explain(error).replace("tools.0.", "")}
        return {"name": listed["name"], "inputSchema": {"type": "object"}, "_meta": meta}
    return listed


async def _await_tasks(message: MCPMessage[Any], call_next: SendNext) -> Any:
    """A call that is made as a task is answered with the task's id, and then with its result."""
    reply = await call_next(message)
    if "task" not in message.params or "task" not in reply:
        return reply
    params = types.GetTaskPayloadRequestParams(task_id=reply["task"]["taskId"])
    request = types.GetTaskPayloadRequest(params=params)
    return await message.context.send_request(request, types.CallToolResult)


MIDDLEWARE: list[ClientMiddleware] = [_list_each_tool_alone, _await_tasks]
