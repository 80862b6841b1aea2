"""The scripted model. It reads only a request's last `@@` mark, so a long one costs it little.

It answers at once, but for these kinds of job:

- `paced`: each reply takes 3 s, and begins with some text.
- `tokens`: the one reply's tokens are the times at which they were sent.
- `stalling`: the reply after the first tool call takes 30 s.
- `paying`: `lookup` is also given an amount, a currency and an account.
- `pair`: `pay` is called beside `lookup`.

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

import uvloop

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
                if writer.is_closing():
                    return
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
    streams = b'"stream":true' in body or b'"stream": true' in body
    if job.startswith("stalling") and int(step):
        await asyncio.sleep(jobs.SLOW_SECONDS)
    if job.startswith("paced") and streams:
        yield _STREAM_HEAD
        async for token in _at_a_real_pace():
            yield token
        yield _chunk(message) + _end(finish)
    elif streams:
        yield _STREAM_HEAD + _chunk(message) + _end(finish)
    else:
        if job.startswith("paced"):
            await asyncio.sleep(jobs.REPLY_SECONDS)
            message["content"] = "".join(jobs.TOKENS) + (message["content"] or "")
        yield _whole(_completion("chat.completion", finish, message=message))


async def _at_a_real_pace() -> AsyncIterator[bytes]:
    """A token that is overdue goes at once, so a busy machine doesn't make the reply longer."""
    due = time.monotonic() + jobs.FIRST_TOKEN_SECONDS
    gap = (jobs.REPLY_SECONDS - jobs.FIRST_TOKEN_SECONDS) / len(jobs.TOKENS)
    chunks = {token: _chunk({"role": "assistant", "content": token}) for token in set(jobs.TOKENS)}
    for token in jobs.TOKENS:
        due += gap
        await asyncio.sleep(due - time.monotonic())
        yield chunks[token]


def _reply(job: str, step: int, count: int) -> tuple[dict[str, Any], str]:
    if step == jobs.steps(job):
        return {"role": "assistant", "content": jobs.answer(job, count)}, "stop"
    payment = jobs.payment(random.randrange(jobs.KNOWN)) if job.startswith("paying") else {}
    arguments = json.dumps({"job": job, "step": step + 1, **payment})
    calls = [
        {
            "index": index,
            "id": f"{name}_{step}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for index, name in enumerate(["lookup", "pay"] if job.startswith("pair") else ["lookup"])
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"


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
    uvloop.run(main(int(sys.argv[1])))
