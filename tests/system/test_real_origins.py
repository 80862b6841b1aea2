"""The origins of the identifiers that a real model passed to writes, against a plain search."""

import asyncio
import json
import re
from collections import Counter

import pytest

from tests.support import airline
from tests.support.airline import CONVERSATIONS, WRITES
from tests.system.test_real_conversations import Recording, pytestmark  # noqa: F401


def identifiers(value, path=()):
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from identifiers(each, (*path, str(step)))
    elif path[-1].endswith(("_id", "flight_number")):
        yield ".".join(path), value


def true_origins(value, before):
    found, written = set(), False

    def has(text):
        return re.search(rf"\b{re.escape(value)}\b", text, re.IGNORECASE)

    for earlier, message in zip([None, *before], before, strict=False):
        if message["role"] == "tool":
            [made] = [each["function"] for each in earlier["tool_calls"]]
            if has(message["content"]) and not has(made["arguments"]) and not written:
                found.add(f"tool:{made['name']}")
            written = written or (made["name"].startswith(WRITES) and has(made["arguments"]))
        elif message["role"] != "assistant" and has(message["content"]):
            found.add({"system": "instruction"}.get(message["role"], "user"))
    return found


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_each_identifier_has_its_true_origins_or_none(kit, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    counts, wrong, at_once = Counter(), [], asyncio.Semaphore(10)

    async def converse(number, messages):
        for start, message in enumerate(messages[:-1]):
            if message["role"] != "user":
                continue
            values = {"policy": f"{number} {messages[0]['content']}", "conversation": number}
            async with at_once:
                run = await kit.client.start(
                    "airline",
                    message["content"],
                    session=str(number),
                    values=values | {"start": start},
                )
                async for event in run.events():
                    if event.type == "request_opened":
                        place, _ = airline.recorded_result(number, start, event.key)
                        judge(event, messages[: place - 1])
                        await kit.client.approve(event.request, by="lisi")

    def judge(opened, before):
        counts["writes"] += 1
        for path, value in identifiers(opened.arguments):
            if value is not None:
                found = opened.origins[path]
                counts[" and ".join(sorted({o.partition(":")[0] for o in found})) or "none"] += 1
                if set(found) != true_origins(value, before):
                    wrong.append((opened.run, path, value, found))
                if not found:
                    print("No origin:", opened.tool, path, value)

    kit.script(Recording())
    await kit.host(airline.agent)
    await asyncio.gather(*(converse(*each) for each in enumerate(CONVERSATIONS)))

    print(json.dumps(counts))
    assert (wrong, counts["writes"]) == ([], 123)
    assert counts["none"] > 0
