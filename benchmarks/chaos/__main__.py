"""The seed fixes every plan and the order of the faults. Timing is the machine's own."""

import argparse
import asyncio
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psycopg

from benchmarks.chaos.bank import Bank
from benchmarks.chaos.company import Company
from benchmarks.chaos.judge import judge, judge_the_limit, judge_the_pause
from benchmarks.chaos.people import People
from benchmarks.chaos.world import Model
from signoff import connect
from signoff.temporal import embedded
from signoff.temporal.connect import silence_the_sdk
from signoff.testing import ScriptedModel
from tests.support.postgres import Postgres
from tests.support.processes import Site

FREEZE_SECONDS = 14  # Past the heartbeat's timeout, so another worker takes over meanwhile.
EVENTS_BETWEEN_FAULTS = 100

# What can be taken out, and what the judge must then find.
SABOTAGE = {
    "once": {"Repeated actions"},
    "signatures": {"Unapproved actions"},
    "gate": {"Repeated actions", "Unapproved actions"},
    "fence": {"Gaps in events", "Garbled streams"},
    "limit": {"Unsigned totals over the limit"},
    "pause": {"Orders started during the pause"},
}


class Faults:
    def __init__(self, seed, site, postgres, temporal_home):
        self._chance = random.Random(seed)
        self._site, self._postgres, self._temporal_home = site, postgres, temporal_home
        self.workers = [self._worker() for _ in range(3)]
        self.done = Counter()
        self.freezes = defaultdict(list)  # Their times, by process id.

    async def until(self, finished, events_seen):
        faults = [self.kill_worker] * 3 + [self.freeze_worker] * 2
        faults += [self.restart_temporal, self.restart_database]
        while not finished.is_set():
            for fault in self._chance.sample(faults, len(faults)):
                due = events_seen() + EVENTS_BETWEEN_FAULTS
                await asyncio.sleep(self._chance.uniform(2, 5))
                # On a slow machine, faults by the clock alone would leave no time for work.
                for _ in range(30):
                    if events_seen() < due and not finished.is_set():
                        await asyncio.sleep(1)
                if not finished.is_set():
                    await fault()
                    self.done[fault.__name__] += 1

    async def kill_worker(self):
        self.replace_worker(self._chance.randrange(3))

    def replace_worker(self, place=0):
        self.workers[place].kill()
        self.workers[place] = self._worker()
        self.done["replace_worker"] += 1

    async def freeze_worker(self):
        worker = self._chance.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        self.freezes[worker.pid].append(time.time())
        await asyncio.sleep(FREEZE_SECONDS)
        worker.send_signal(signal.SIGCONT)

    async def restart_temporal(self):
        os.kill(embedded.running(self._temporal_home).pid, signal.SIGKILL)
        await asyncio.sleep(1)
        await asyncio.to_thread(embedded.ensure, self._temporal_home)
        self._revive()

    async def restart_database(self):
        await asyncio.to_thread(self._postgres.crash)
        await asyncio.sleep(1)
        await asyncio.to_thread(self._postgres.start)
        self._revive()

    def _revive(self):
        """As a supervisor would: a worker that starts during an outage exits with an error."""
        self.workers = [w if w.poll() is None else self._worker() for w in self.workers]

    def _worker(self):
        return self._site.run(
            sys.executable, "-m", "signoff", "worker", "benchmarks.chaos.app:agent"
        )


async def exercise(options, site, postgres, temporal_home):
    loop, callbacks = asyncio.get_running_loop(), []

    def call_back(key):
        callbacks.append(asyncio.run_coroutine_threadsafe(people.call_back(key), loop))

    seed, bank, model = options.seed, Bank(options.seed, call_back), Model(options.seed)
    with ScriptedModel(model) as scripted:
        site.use(scripted)
        site.env |= {"BANK": bank.url, "WITHOUT": options.without or ""}
        os.environ.update(site.env)
        async with connect() as client:
            people, began = People(seed, client, bank), time.monotonic()
            company = Company(seed, options.runs, client, bank)
            await people.hire()
            faults, finished = Faults(seed, site, postgres, temporal_home), asyncio.Event()
            await company.set_the_limit()
            trouble = asyncio.create_task(faults.until(finished, lambda: people.counts["events"]))
            async with asyncio.TaskGroup() as managing:
                acts = company.pause(people.held, faults.replace_worker), company.change_the_limit()
                acts += (company.audit(),)
                tasks = [*map(managing.create_task, acts)]
                await asyncio.gather(*map(people.customer, range(options.runs)))
                for task in tasks:
                    task.cancel()
            finished.set()
            await trouble
            await asyncio.sleep(3)  # For a worker that has just woken to do its worst.
            await asyncio.gather(*map(asyncio.wrap_future, callbacks))
            [limit] = await client.limits()
            await company.verify()
    with psycopg.connect(site.env["SIGNOFF_DATABASE_URL"]) as store:
        lengths = store.execute("SELECT run, max(seq) FROM signoff_log GROUP BY run").fetchall()

    offenders = judge(seed, options.runs, bank, people, dict(lengths))
    unsigned, over = judge_the_limit(seed, options.runs, bank, people, company, limit.used)
    offenders |= over | judge_the_pause(bank, people, company, faults.freezes)
    offenders["Faults that `verify` found"] = sorted(company.record_faults)
    counts = figures(options.runs, faults.done, model, bank, people) | {
        "The limit before its change, and after": company.maxes,
        "Paid unsigned by the change, and by the end": unsigned,
        "Requests that named the limit, before and after": [
            people.over_the_limit[n] for n in (1, 2)
        ],
        "Checkpoints taken meanwhile": (len(company.checkpoints),),
        "Calls that the pause held, and named as under way": (
            len(people.held),
            len(company.under_way),
        ),
    }
    print(f"Seed {seed}, in {time.monotonic() - began:.0f} s:")
    print(f"| | {f'Without {options.without}' if options.without else 'As shipped'} |\n|---|---|")
    for name, values in counts.items():
        print(f"| {name} | {', '.join(map(str, values))} |")
    for kind, found in offenders.items():
        print(f"| {kind} | {f'**{len(found)}**' if found else 0} |")
    for kind, found in offenders.items():
        if found:
            print(f"{kind}, such as: {', '.join(found[:5])}")
    for run in offenders["Lost runs"][:5]:
        print(f"{run} ended with", people.seen[run][-1:])
    return {kind for kind, found in offenders.items() if found}


def figures(requests, faults, model, bank, people):
    undos = sum(run.startswith("undo-") for run in people.seen)
    orders = Counter(entry.order for entry in bank.ledger)
    restarts = faults["restart_temporal"], faults["restart_database"]
    return {
        "Requests, their runs, and undo runs": (requests, len(people.seen) - undos, undos),
        "Workers killed, and frozen": (faults["replace_worker"], faults["freeze_worker"]),
        "Restarts of Temporal, and of PostgreSQL": restarts,
        "Streams cut": (model.cuts,),
        "Orders, and replies, that the bank lost": (bank.counts["orders"], bank.counts["replies"]),
        "Signatures, and callbacks": (people.counts["signatures"], people.counts["callbacks"]),
        "Payments, and reversals": (orders["pay"], orders["reverse"]),
        "Doubts that `reconcile` knew of, and that a person was asked": (
            bank.counts["known"],
            len(people.asked_outcome),
        ),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="requests, each run twice")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=SABOTAGE, help="expect the judge to object")
    options = parser.parse_args()
    silence_the_sdk()
    folder = Path(tempfile.mkdtemp(prefix="signoff-chaos-"))
    print(f"Workers' logs are in {folder}", flush=True)
    with Postgres() as postgres:
        site = Site(folder, embedded.ensure(folder).address, postgres.new_database())
        try:
            objected = asyncio.run(exercise(options, site, postgres, folder))
        finally:
            site.close()
            embedded.stop(folder)
    print("The judge objects." if objected else "The judge finds nothing wrong.")
    sys.exit(objected.isdisjoint(SABOTAGE[options.without]) if options.without else bool(objected))


main()
