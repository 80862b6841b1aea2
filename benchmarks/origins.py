"""Tracing 50 arguments through a conversation, from the store's rows to the request's `origins`."""

import random
import re
import string
import time
from typing import Any

from benchmarks.report import Report, number
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage
from signoff.core.rules.kinds import ANYTHING
from signoff.define.inputs import RunInput
from signoff.store import Db, Store
from signoff.store.db.tables import CallRow, MessageRow
from signoff.store.record import sources
from signoff.store.runs import runs
from signoff.text import to_json
from tests.support.postgres import Postgres

_MOST_MS, _MOST_GROWTH, _ROUNDS = 50, 12, 15
_PROSE = {
    "English": "Please find our invoice attached, and note that it is due in {} days.\n",
    "Chinese": "随信附上发票，请于{}天内付款，如有疑问请联系财务部。\n",
}


async def origins(stage: Stage, sizes: Sizes, report: Report) -> None:
    with Postgres() as postgres:
        urls = {"SQLite": f"sqlite:///{stage.folder}/o.db", "PostgreSQL": postgres.new_database()}
        for database, url in urls.items():
            async with Store.open(url) as store:
                for language in _PROSE:
                    await _measure(store, database, language, sizes.traced_bytes, report)


async def _measure(store: Store, database: str, language: str, size: int, report: Report) -> None:
    measure = f"Origins of 50 arguments, in {language} on {database}"
    calls = {n: await store.transact(_fill, language, n) for n in (size, 10 * size)}
    took = {f"{n / 1e6:g} MB": list[float]() for n in calls}
    for _ in range(_ROUNDS):
        for samples, (key, arguments) in zip(took.values(), calls.values(), strict=True):
            re.purge()  # Real values differ from call to call, and so do their patterns.
            started = time.perf_counter()
            conversation = await store.read(sources.Conversation, key)
            found = (await sources.aside(conversation.trace, arguments, ANYTHING)).origins
            samples.append((time.perf_counter() - started) * 1000)
            del conversation  # Or freeing a long one would be timed with the next short one.
            if any(bool(found[name]) == name.startswith("no") for name in arguments):
                raise RuntimeError("A value has the wrong origins.")
    small, large = report.each(measure, "ms", took).values()
    report.verdict(measure, f"under {_MOST_MS} ms", f"{number(small)} ms", small < _MOST_MS)
    growth = large / small
    target = f"at most {_MOST_GROWTH} ×"
    report.verdict("The same, ten times as long", target, f"{growth:.1f} ×", growth <= _MOST_GROWTH)


def _fill(db: Db, language: str, size: int) -> tuple[str, dict[str, Any]]:
    """Half the arguments are from records all along the conversation, and half stand nowhere."""
    id, chance, records = f"{language}-{size}", random.Random(size), list[dict[str, Any]]()
    runs.create(db, id, "", RunInput("a", "Pay what is due.", None, "ann", {}))

    def propose(turn: int, tool: str, sent: Any, **more: Any) -> str:
        place = {"run": id, "parent": "", "turn": turn, "position": 1, "path": ["a"]}
        key = f"{id}:{turn}.1"
        db.insert(CallRow(key=key, tool=tool, source=to_json(sent), **place, **more))
        return key

    turn = 0
    while size > 0:
        turn += 1
        records += (found := [_record(chance, language) for _ in range(5)])
        page, writes = {"page": f"p{turn}"}, turn % 10 == 0
        effect, tool = ("write", "archive") if writes else ("read", f"search_{turn % 4}")
        propose(turn, tool, page, arguments=page, effect=effect, status="ok")
        made = {"id": "c", "function": {"name": tool, "arguments": to_json(page)}}
        reply = {"role": "assistant", "content": "", "tool_calls": [made]}
        result = {"role": "tool", "tool_call_id": "c", "content": to_json(found)}
        for position, message in enumerate([reply, result]):
            db.insert(MessageRow(run=id, parent="", turn=turn, position=position, message=message))
            size -= len(to_json(message).encode())
    real, arguments = chance.sample(records, 5), {}
    for n, record in enumerate(real):
        unreal = _record(chance, language) | {"items": 100 + n, "amount": 20_000.5 + n}
        for name in ("invoice", "iban", "email", "amount", "items"):
            arguments |= {f"{name}_{n}": record[name], f"no_{name}_{n}": unreal[name]}
    return propose(turn + 1, "pay", arguments), arguments


def _record(chance: random.Random, language: str) -> dict[str, Any]:
    return {
        "invoice": f"INV-{chance.randrange(10**9)}",
        "iban": f"DE{chance.randrange(10**19, 10**20)}",
        "email": f"{''.join(chance.choices(string.ascii_lowercase, k=9))}@example.com",
        "amount": chance.randrange(20_000, 10**6) / 100,
        "items": chance.randrange(1, 50),
        "text": "".join(_PROSE[language].format(chance.randrange(60)) for _ in range(3)),
    }
