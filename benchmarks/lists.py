"""A page of each list, from a store with a year's runs in it."""

import statistics
import timeit
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

import sqlalchemy as sql

from benchmarks.filling import DAYS, TENANT, day, fill
from benchmarks.report import Report, number
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage
from signoff import Person
from signoff.client import status
from signoff.store import Db, Store
from signoff.store.record import marks, search, waiting, writes
from signoff.store.record.search import Search
from signoff.store.runs import sessions
from tests.support.postgres import Postgres

_PAGE = 101
_ROUNDS = 5
_TARGET_MS = 100
_AUDITOR = Person("al", tenant=TENANT, auditor=True)

Page = Callable[[Db], Sized]


async def lists(stage: Stage, sizes: Sizes, report: Report) -> None:
    with Postgres("fsync=off") as postgres:
        urls = {"SQLite": f"sqlite:///{stage.folder}/lists.db"}
        for name, url in (urls | {"PostgreSQL": postgres.new_database()}).items():
            async with Store.open(url) as store:
                await store.transact(fill, sizes.stored_runs)
                if name == "PostgreSQL":  # As autovacuum would have. Nothing does it to SQLite.
                    await store.read(_vacuum)
                await store.read(_measure, name, sizes.stored_runs, report)


def _vacuum(db: Db) -> None:
    db.connection.execution_options(isolation_level="AUTOCOMMIT")
    db.execute(sql.text("VACUUM ANALYZE"))


def _measure(db: Db, database: str, count: int, report: Report) -> None:
    measure = f"A page of a list on {database}, with {count:,} runs and {count // 10:,} waiting"
    lists: dict[str, dict[str, float]] = {}
    for name, page in pages(count).items():
        if not page(db):
            raise RuntimeError(f"The page of {name} is empty.")
        kind, _, case = name.partition(": ")
        seconds = timeit.repeat(partial(page, db), number=1, repeat=_ROUNDS)
        lists.setdefault(kind, {})[case] = 1000 * statistics.median(seconds)
    slowest = {}
    for kind, cases in lists.items():
        case = max(cases, key=cases.__getitem__)
        note = f"the slowest of {len(cases)} cases: {case}"
        slowest[kind] = report.figure(measure, kind, "ms", [cases[case]], note=note)
    worst = max(slowest, key=slowest.__getitem__)
    result = f"{number(slowest[worst])} ms at most ({worst})"
    report.verdict(measure, f"under {_TARGET_MS} ms", result, slowest[worst] < _TARGET_MS)


def pages(count: int) -> dict[str, Page]:
    """Within the large tenant, as the gateway asks, unless the filter says otherwise."""
    shared: dict[str, dict[str, Any]] = {
        "no filter": {},
        "all tenants": {"tenant": None},
        "a rare tenant": {"tenant": "rare"},
        "a rare user": {"user": "rare"},
        "a common user": {"user": "regular"},
        "a rare value": {"values": {"plan": "rare"}},
        "a common value": {"values": {"plan": "basic"}},
        "since yesterday": {"since": day(DAYS - 1)},
        "since the start": {"since": day(0)},
        "until the first day": {"until": day(1)},
        "a past quarter": {"since": day(90), "until": day(181)},
    }
    of_runs: dict[str, dict[str, Any]] = {
        "a rare agent": {"agent": "rare"},
        "a common agent": {"agent": "desk"},
        "a session": {"session": "chat-1"},
        "waiting": {"status": "waiting"},
        "failed": {"status": "failed"},
        "completed": {"status": "completed"},
        "three filters": {"user": "user-101", "status": "completed", "agent": "desk"},
        "a late page": {"before": f"run-{count // 10}"},
    }
    of_decisions: dict[str, dict[str, Any]] = {
        "a rare person": {"by": "rare"},
        "a common person": {"by": "bob"},
        "a rare tool": {"tool": "rare"},
        "a common tool": {"tool": "refund"},
        "expired": {"decision": "expired"},
        "a run": {"run": "run-1"},
        "a rare person's own": {"involving": "rare"},
        "a common person's own": {"involving": "bob"},
        "a late page": {"before": count // 10},
    }
    of_calls: dict[str, dict[str, Any]] = {
        "a rare agent": {"agent": "rare"},
        "a rare sub-agent": {"agent": "clerk"},
        "a common agent": {"agent": "desk"},
        "a rare tool": {"tool": "rare"},
        "a common tool": {"tool": "refund"},
        "a rare end": {"status": "unknown"},
        "ok": {"status": "ok"},
        "waiting": {"status": "waiting"},
        "running, as nearly all have been": {"status": "running"},
        "the rare unsigned": {"unsigned": True},
        "a run": {"run": "run-1"},
        "three filters": {"user": "user-101", "status": "ok", "agent": "desk"},
        "a late page": {"before": f"run-{count // 10}:1.1"},
    }
    of_calls = {name: given for name, given in shared.items() if "values" not in given} | of_calls
    found: dict[str, Page] = {f"calls: {n}": partial(_calls, **f) for n, f in of_calls.items()}
    for list, page, filters in (("runs", _runs, of_runs), ("decisions", _decisions, of_decisions)):
        for name, given in (shared | filters).items():
            found[f"{list}: {name}"] = partial(page, **given)
    for name, user in {
        "an auditor": None,
        "a rare user": "rare",
        "a common user": "regular",
    }.items():
        found[f"sessions: {name}"] = partial(_sessions, user=user)
    for name, by in {"an auditor": None, "a few": "rare", "all of them": "bob"}.items():
        found[f"requests: {name}"] = partial(_requests, name=by)
    for name, person in {"an auditor": _AUDITOR, "an approver": _approver("bob")}.items():
        inbox = partial(_inbox, person=person)
        found[f"the page's inbox, with its count: {name}"] = partial(
            inbox, words="", order="oldest"
        )
        found[f"the page's inbox, searched and sorted: {name}"] = partial(
            inbox, words="broken 12345", order="deadline"
        )
    found["the page's look for changes: an empty inbox"] = partial(
        marks.of_lists, person=_approver("nobody")
    )
    return found


def _split(given: dict[str, Any]) -> tuple[Search, Any, dict[str, Any]]:
    rest = {"tenant": TENANT, **given}
    wanted = Search(**{name: rest.pop(name) for name in vars(Search()) if name in rest})
    return wanted, rest.pop("before", None), rest


def _runs(db: Db, **given: Any) -> Sized:
    wanted, before, rest = _split(given)
    return status.summaries(db, search.runs(db, wanted, before, _PAGE, **rest))


def _decisions(db: Db, **given: Any) -> Sized:
    wanted, before, rest = _split(given)
    return search.read_decisions(db, search.decisions(db, wanted, before, _PAGE, **rest))


def _calls(db: Db, **given: Any) -> Sized:
    wanted, before, _ = _split(given)
    return writes.read(db, writes.find(db, wanted, before, _PAGE))


def _sessions(db: Db, user: str | None) -> Sized:
    found = sessions.last_runs(db, TENANT, user, None, _PAGE)
    return list(zip(status.summaries(db, found), sessions.titles(db, found), strict=True))


def _requests(db: Db, name: str | None) -> Sized:
    person = _approver(name) if name else None
    return waiting.page(db, person, None, TENANT, None, _PAGE)[0]


def _inbox(db: Db, person: Person, words: str, order: waiting.Order) -> Sized:
    return next(waiting.search(db, person, words, None, None, order, 30).pages)


def _approver(name: str) -> Person:
    return Person(name, tenant=TENANT, approver=True)
