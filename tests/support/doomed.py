"""A worker that SIGKILLs itself at one named point. It is instrumented from outside the product.

A point is just before or just after a commit, an effect or an activity's completion.
"""

import asyncio
import os
import signal
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import temporalio.bridge.worker
import temporalio.client
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from temporalio import activity
from temporalio.client import Interceptor as ClientInterceptor
from temporalio.worker import ActivityInboundInterceptor, Interceptor

import signoff.desk.app
from signoff import Agent, Pending, ToolError, Worker, tool
from signoff.hosting import handover
from signoff.payloads import Redirect
from signoff.store.people import workers
from tests.support.crash_app import lines


class Points(ClientInterceptor, Interceptor):
    """These stories run one activity at a time, so "the current activity" is well defined."""

    def __init__(self, fatal):
        self._fatal = fatal
        self._activity = None
        self._steps = 0
        self._names = {}
        self._seen = Counter()

    @contextmanager
    def around(self, what, name=None):
        if (name := name or self._activity) is None:
            yield
            return
        self._seen[name, what] += 1
        label = f"{name}: {what} {self._seen[name, what]}"
        self._reach(f"before {label}")
        yield
        self._reach(f"after {label}")

    def _reach(self, point):
        with open("points", "a") as log:
            print(point, file=log)
        if point == self._fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def intercept_activity(self, next):
        points = self

        class Naming(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                info = activity.info()
                points._activity = f"{points._steps + 1} {info.activity_type}"
                points._names[info.task_token] = points._activity
                result = await super().execute_activity(input)
                points._steps += not isinstance(result, Redirect)
                return result

        return Naming(next)

    def install(self):
        workers.REFRESH_SECONDS = 86_400  # Its commits would count among a step's.
        # Whether a step is handed over must not depend on how busy the machine is.
        handover._QUICK_SECONDS = float(os.environ.get("QUICK_SECONDS", 60))
        handover._SLOW_SECONDS = 600
        handover._LONGEST_TASK_SECONDS = 600
        dialect = SQLiteDialect_pysqlite
        commit, complete = dialect.do_commit, temporalio.bridge.worker.Worker.complete_activity_task

        def do_commit(dialect, connection):
            # The desk's ledger is a database of its own, so a commit there is an effect.
            file = connection.execute("PRAGMA database_list").fetchone()[2]
            with self.around("commit" if file.endswith("signoff.db") else "effect"):
                commit(dialect, connection)

        async def complete_activity_task(worker, completion):
            with self.around("completion", self._names[completion.task_token]):
                await complete(worker, completion)

        dialect.do_commit = do_commit
        temporalio.bridge.worker.Worker.complete_activity_task = complete_activity_task


def main(folder, env, fatal):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    asyncio.run(_serve(Points(fatal)))


def _payables(points):
    """Its writes move money each time they run, and the ledger says whether they have."""

    def pay(ctx):
        with points.around("effect"), open("ledger", "a") as ledger:
            print(ctx.key, file=ledger)

    def finding(result):
        def find(ctx):
            if ctx.key not in lines("ledger"):
                raise ToolError("No such payment.")
            return result

        return {"reconcile": find, "once": "invoice:7"}

    @tool(reconcile=finding("Reversed.")["reconcile"])
    def reverse(ctx):
        pay(ctx)
        return "Reversed."

    @tool(**finding("Sent."), undo=reverse)
    def claim(ctx):
        pay(ctx)
        return "Sent."

    @tool(**finding("Sent."))
    def reconcile(ctx):
        """Its first request is lost, and after that its replies."""
        if Path("tried").exists():
            pay(ctx)
        Path("tried").touch()
        raise ConnectionError

    @tool(**finding(Pending(600)))
    def callback(ctx):
        pay(ctx)
        return Pending(600)

    def send(ctx):
        pay(ctx)
        return "Sent."

    def decline():
        raise ToolError("Declined.")

    def lose():
        raise ConnectionError

    look_up = finding("Sent.")["reconcile"]
    unnamed = [
        tool(send, reconcile=look_up),
        tool(send, name="send_if_approved", reconcile=look_up, approval=True),
        tool(decline, reconcile=look_up),
        tool(lose, name="lose_and_look_up", reconcile=look_up, retries=2),
        tool(lose),
    ]
    return Agent("payables", "", tools=[claim, reconcile, callback, *unnamed])


async def _serve(points):
    @tool(approval=True)
    def wire(amount: int) -> str:
        """Not idempotent: each time it runs, money moves."""
        with points.around("effect"), open("ledger", "a") as ledger:
            print(amount, file=ledger)
        return "Sent."

    points.install()
    address = os.environ["TEMPORAL_ADDRESS"]
    temporal = await temporalio.client.Client.connect(address, interceptors=[points])
    agents = [signoff.desk.app.desk, Agent("bank", "", tools=[wire]), _payables(points)]
    async with signoff.desk.app.lifespan() as deps, Worker(agents, deps, temporal=temporal):
        await asyncio.Future()
