"""The recorded cases in `cases/`, and shorthand for writing streams."""

import json
from pathlib import Path

import pytest

from signoff.wire import ModelFault

CASES = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(Path(__file__).parent.glob("cases/*.json"))
}
APIS = ["chat", "responses", "anthropic"]
DONE = "data: [DONE]"


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def text(*pieces):
    return [chunk(content=piece) for piece in pieces]


def fragment(index=None, id=None, name=None, arguments=None, **extra):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function, **extra}])


def stream(*events, finish="stop"):
    return {"sse": [*events, chunk(finish), DONE], "then": "close"}


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


async def fault_of(attempt):
    with pytest.raises(ModelFault) as caught:
        await attempt
    return caught.value


def error(status, message, headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return {"status": status, "headers": headers or {}, "body": body}


USE_RESPONSES = error(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)
