"""The instant model. It reads only a request's last `@@` mark, so a long request costs it little.

`GET /JOB` gives the time and size of each of a job's requests. Times are `time.monotonic()`, which
all processes on a machine share.
"""

import asyncio
import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import Any

from benchmarks import job as jobs

_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)

_arrivals: dict[str, list[tuple[float, int]]] = defaultdict(list)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if head.startswith(b"GET"):
                writer.write(_whole(_arrivals[head.split()[1].decode().strip("/")]))
                continue
            size = int(head.lower().partition(b"content-length:")[2].split()[0])
            async for part in _respond(await reader.readexactly(size)):
                writer.write(part)


async def _respond(body: bytes) -> AsyncIterator[bytes]:
    mark = body.rindex(b"@@")
    _, job, step, count = (word.decode() for word in body[mark : mark + 80].split()[:4])
    _arrivals[job].append((time.monotonic(), len(body)))
    if job.startswith("tokens"):
        yield _STREAM_HEAD
        await asyncio.sleep(0.5)  # The reader connects meanwhile.
        for _ in range(jobs.steps(job)):
            # Uneven, or the tokens could fall in step with a poll.
            await asyncio.sleep(random.uniform(0.01, 0.03))
            yield _chunk({"content": f"{time.monotonic():.6f} "})
        yield _end("stop")
        return
    message, finish = _reply(job, int(step), int(count))
    if b'"stream":true' in body or b'"stream": true' in body:
        yield _STREAM_HEAD + _chunk(message) + _end(finish)
    else:
        yield _whole(_completion("chat.completion", finish, message=message))


def _reply(job: str, step: int, count: int) -> tuple[dict[str, Any], str]:
    if step == jobs.steps(job):
        return {"role": "assistant", "content": jobs.answer(job, count)}, "stop"
    function = {"name": "lookup", "arguments": json.dumps({"job": job, "step": step + 1})}
    call = {"index": 0, "id": f"call_{step}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"


def _completion(kind: str, finish: str | None, **content: Any) -> dict[str, Any]:
    return {
        "id": f"reply-{time.monotonic_ns()}",
        "object": kind,
        "created": int(time.time()),
        "model": jobs.MODEL,
        "choices": [{"index": 0, "finish_reason": finish, **content}],
        "usage": _USAGE if finish else None,
    }


def _whole(value: Any) -> bytes:
    body = json.dumps(value).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def _event(data: str) -> bytes:
    line = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(line), line)


def _chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
    return _event(json.dumps(_completion("chat.completion.chunk", finish, delta=delta)))


def _end(finish: str) -> bytes:
    return _chunk({}, finish) + _event("[DONE]") + b"0\r\n\r\n"


async def main(port: int) -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", port, backlog=1024, limit=2**22)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
