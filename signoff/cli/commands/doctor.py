"""`doctor`. Each part is checked on its own, so that one that is down hides no other."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import TypeVar

from temporalio.client import Client

from signoff import notify, settings
from signoff.cli import findings
from signoff.cli.findings import Finding, Polling
from signoff.cli.loading import load_agent
from signoff.cli.terminal import say
from signoff.define.agent import models_of
from signoff.define.model import Model, ModelRequest, model_named
from signoff.errors import SignoffError
from signoff.notify import words
from signoff.step.host import with_sub_agents
from signoff.store import Db, Store
from signoff.store.people import people, workers
from signoff.store.people.workers import Sighting
from signoff.store.runs import runs
from signoff.temporal import rpc
from signoff.temporal.clock import Clock
from signoff.temporal.connect import connect_to_temporal, silence_the_sdk
from signoff.wire import Endpoints, ModelFault
from signoff.wire.address import address

T = TypeVar("T")

_MARKS = {True: ("✓", "green"), False: ("✗", "bold red"), None: ("-", "dim")}
_MODEL_SECONDS = 30
_POLL_SECONDS = 90  # An idle worker begins a new poll each minute.


@dataclass(frozen=True)
class _Temporal:
    client: Client
    namespace: str
    now: float
    ahead: float


@dataclass(frozen=True)
class _Stored:
    location: str
    seen: list[Sighting]
    open_runs: dict[str, int]
    ahead: float
    with_no_approver: list[str]


def examine(targets: list[str]) -> bool:
    """Whether all is well."""
    agents = with_sub_agents([load_agent(target) for target in targets])
    given = [model for agent in agents if agent.instruction for model in models_of(agent)]
    models = given if targets else [model_named(name) for name in settings.model_names()]
    silence_the_sdk()
    report = asyncio.run(_report(models))
    for part, found in report.items():
        for finding in found:
            say(_MARKS[finding.well], (f" {part:<9}", "bold"), finding.words)
    return all(finding.well is not False for found in report.values() for finding in found)


async def _report(models: Sequence[Model]) -> dict[str, list[Finding]]:
    temporal, stored = await asyncio.gather(_or_error(_temporal()), _or_error(_store()))
    report, clocks = dict[str, list[Finding]](), dict[str, float]()
    if isinstance(temporal, SignoffError):
        report["Temporal"] = [Finding(False, temporal.message)]
    else:
        host, namespace = temporal.client.service_client.config, temporal.client.namespace
        report["Temporal"] = [Finding(True, f"{host.target_host}, namespace {namespace!r}.")]
        clocks["Temporal"] = temporal.ahead
    if isinstance(stored, SignoffError):
        report["Store"] = [Finding(False, stored.message)]
        report["Workers"] = [Finding(None, "Not checked, since the store lists them.")]
    else:
        report["Store"] = [Finding(True, f"{stored.location} takes writes.")]
        report["Workers"] = await _workers(temporal, stored)
        report["People"] = [*map(_no_approver, stored.with_no_approver)]
        clocks["the store"] = stored.ahead
        for row in (each.worker for each in stored.seen if each.is_live):
            clocks[f"worker {row.identity}"] = stored.ahead + row.clock - row.seen_at
    unchecked = [Finding(None, "Not checked, since there is none to compare with.")]
    report["Clocks"] = findings.of_clocks(clocks | {"this machine": 0}) if clocks else unchecked
    return report | {"Model": await _models(models)}


async def _or_error(check: Awaitable[T]) -> T | SignoffError:
    try:
        return await check
    except SignoffError as error:
        return error


async def _temporal() -> _Temporal:
    client, _ = await connect_to_temporal()
    namespace = await rpc.describe_namespace(client)
    now = (await Clock(client).read()).timestamp()
    return _Temporal(client, namespace.namespace_info.id, now, now - time.time())


async def _store() -> _Stored:
    def look(db: Db) -> _Stored:
        workers.forget_long_gone(db)  # A write, which a standby refuses.
        seen, ahead = workers.seen(db, None, workers.KEPT_SECONDS), workers.now(db) - time.time()
        addresses = notify.addresses()
        tenants = people.tenants_with_no_approver(db, addresses) if addresses else []
        return _Stored(store.location, seen, runs.open_by_agent(db), ahead, tenants)

    async with Store.open(settings.database_url()) as store:
        return await store.transact(look)


def _no_approver(tenant: str) -> Finding:
    remedy = words.how_to_add_an_approver(tenant, notify.addresses())
    return Finding(False, f"Requests wait for an approver, and none has an address. {remedy}")


async def _workers(temporal: _Temporal | SignoffError, stored: _Stored) -> list[Finding]:
    task_queue, polling = settings.task_queue(), None
    if isinstance(temporal, _Temporal):
        own = [each.worker.queue for each in stored.seen if each.is_live]
        since = temporal.now - _POLL_SECONDS
        with suppress(SignoffError):  # Not every key may describe a task queue.
            shared, *others = await asyncio.gather(
                *(rpc.pollers(temporal.client, queue, since) for queue in (task_queue, *own))
            )
            polled = [queue for queue, who in zip(own, others, strict=True) if who]
            polling = Polling(temporal.namespace, polled, shared)
    return findings.of_workers(task_queue, stored.seen, stored.open_runs, polling)


async def _models(models: Sequence[Model]) -> list[Finding]:
    if not models:
        return [Finding(None, "Not checked. Set SIGNOFF_MODEL, or add MODULE:AGENT for its own.")]
    distinct = [model for number, model in enumerate(models) if model not in models[:number]]
    async with aclosing(Endpoints()) as endpoints:
        return await asyncio.gather(*(_model(endpoints, model) for model in distinct))


async def _model(endpoints: Endpoints, model: Model) -> Finding:
    """Only a real request tries the key, the model's name and the account's credit."""
    request, without = ModelRequest([{"role": "user", "content": "Say OK."}]), set[str]()
    while True:
        try:
            host = address(model).url.netloc.decode()
            async with asyncio.timeout(_MODEL_SECONDS):
                await endpoints.complete(model, request, lambda *_: None, without)
            return Finding(True, f"{model.name} answers at {host}.")
        except TimeoutError:
            reason = f"It gave no answer in {_MODEL_SECONDS} s. Check the base URL and the server."
        except SignoffError as error:
            reason = error.message
        except ModelFault as fault:
            if fault.drop and fault.drop not in without:
                without.add(fault.drop)
                continue
            reason = fault.reason
        return Finding(False, f"{model.name}: {reason}")
