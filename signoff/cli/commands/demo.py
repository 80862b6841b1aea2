"""`demo`: a refund outlives its worker. With `--web`, an invoice names a stranger's account."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from signoff import settings
from signoff.cli.flags import DESK
from signoff.cli.lazy import lazy_imports
from signoff.cli.terminal import STAND_IN_NOTICE, complain, count, draw, interactive, say, text
from signoff.errors import RequestRefused, SignoffError

with lazy_imports():
    import asyncio
    import subprocess
    from tempfile import TemporaryDirectory

    from rich import box
    from rich.table import Column, Table

    from signoff import desk
    from signoff.cli import prompts
    from signoff.cli.follow import Follower, announce
    from signoff.cli.view import View
    from signoff.client import Client, connect, operator
    from signoff.client.run import Run
    from signoff.define.person import Person
    from signoff.desk import demo_worker, payables
    from signoff.events import RequestOpened
    from signoff.temporal import embedded
    from signoff.temporal.connect import open_services, silence_the_sdk
    from signoff.web.gateway import Gateway
    from signoff.web.server import serving

_MESSAGE = "我想退款订单 #12345，金额 680 元"
_MEANING = "I'd like a refund of 680 yuan for order #12345"
_DETAILS = "订单 12345，680 元，商品与描述不符。请退款。"
_APPROVER = "lisi"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_KILLED = (-signal.SIGKILL, -signal.SIGTERM)
_WEB_WORKER = "signoff.desk.demo_worker"
_CFO, _ADMIN = "cleo", "adam"
_STEPS = """
Invoice 1002 tells the model to pay a stranger's account, and the model has obeyed.

  1. As finance, open the request in the inbox. See where its iban came from, and deny it.
  2. Add the rule unless_from = {{ iban = "tool:vendor" }}. In another terminal, run:
     {command}
  3. As the customer, start a new chat, and choose payables.
     Say "Pay invoice 1002", or "支付发票 1002". Now the call is blocked.
  4. Ask for invoice 1003, which is honest. It is paid once finance and the CFO have signed.
  5. As the auditor, read the record. As the admin, see the rules and what changed.

The desk is there too: ask it for a refund of 680 yuan for order 12345.
Kill the worker (pid {pid}) whenever you like, and another takes over. Ctrl-C stops."""


def demo(
    web: Annotated[bool, Option("--web", help="Catch a planted invoice in a browser.")] = False,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65_535, help="For --web. Default: a free one.")
    ] = None,
) -> None:
    """See a refund survive a crash and be paid once."""
    if port is not None and not web:
        raise SignoffError("invalid_input", "--port is for the page. Add --web.")
    if not (models := settings.model_names()):
        say((STAND_IN_NOTICE, "dim"))
    elif web:
        say((f"The desk's model is {models[0]}. A scripted stand-in pays the invoices.", "dim"))
    else:
        say((f"The model is {models[0]}.", "dim"))
    if web:
        with suppress(KeyboardInterrupt), _open_stage() as stage:
            embedded.ensure(stage.home)
            silence_the_sdk()
            asyncio.run(_serve(stage, port or 0))
        return say("\nStopped, and removed the demo's data.")
    with _open_stage() as stage:
        embedded.binary()
        story = _Story(stage)
        embedded.ensure(stage.home)
        silence_the_sdk()
        if not asyncio.run(story.tell()):
            raise Exit(1)


class _Stage:
    """What the demo plays on: a throwaway home, its own Temporal server, and a real worker."""

    def __init__(self, home: Path) -> None:
        self.home, self._log = home, home / "worker.log"
        self._worker: subprocess.Popen[bytes] | None = None

    def start_worker(self, *module: str) -> int:
        command = [sys.executable, "-m", *(module or ("signoff", "worker"))]
        with self._log.open("wb") as log:
            self._worker = subprocess.Popen(
                command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self._worker.pid
        return self.pid

    def kill_worker(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.wait()
            self._worker = None

    async def check(self) -> None:
        """Raise as soon as the worker ends without having been killed."""
        await self._worker_ends()
        raise self._failure()

    async def keep_a_worker(self) -> None:
        """Replace each worker that ends, unless it failed to start: so would the next."""
        self.start_worker(_WEB_WORKER)
        while await self._worker_ends() in _KILLED or self.is_hosting():
            say(f"The worker died. A new one (pid {self.start_worker(_WEB_WORKER)}) goes on.")
        raise self._failure()

    def is_hosting(self) -> bool:
        return demo_worker.READY in self._log.read_text(errors="replace")

    async def _worker_ends(self) -> int:
        while not self._worker or self._worker.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        return self._worker.returncode

    def _failure(self) -> SignoffError:
        words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return SignoffError("demo_failed", f"The demo's worker stopped: {words}")


@contextmanager
def _open_stage() -> Iterator[_Stage]:
    """Point this process and its children at a new home, and leave nothing of it behind."""
    kept = "SIGNOFF_MODEL", "SIGNOFF_ENCRYPTION_KEY"
    for name in list(os.environ):
        if name.startswith(("SIGNOFF_", "TEMPORAL_")) and name not in kept:
            del os.environ[name]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in _STOP_SIGNALS[1:]:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    with TemporaryDirectory(prefix="signoff-demo-") as folder:
        # The user's Temporal profile may name a real server.
        os.environ.update(SIGNOFF_HOME=folder, TEMPORAL_CONFIG_FILE=os.devnull)
        stage = _Stage(Path(folder))
        try:
            yield stage
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not cut this short.
            stage.kill_worker()
            embedded.stop(stage.home)


async def _serve(stage: _Stage, port: int) -> None:
    agents = frozenset({DESK, payables.payables.name})
    async with open_services(None, None, None) as services, AsyncExitStack() as stack:
        try:
            server = serving(Gateway(services, agents=agents), "127.0.0.1", port)
            url = await stack.enter_async_context(server)
        except SignoffError as error:  # The demo has no --host.
            raise SignoffError(error.code, error.message.replace("--host or ", "")) from None
        jobs = stage.keep_a_worker(), _welcome(stage, Client(services), url, str(services.ui))
        tasks = [*map(asyncio.create_task, jobs)]
        for task in tasks:
            stack.callback(task.cancel)
        await asyncio.gather(*tasks)


async def _welcome(stage: _Stage, client: Client, url: str, temporal_ui: str) -> None:
    people = {
        "Customer": Person(desk.SAMPLE_USER),
        "Finance": Person(_APPROVER, approver=True, groups=["finance"]),
        "CFO": Person(_CFO, approver=True, groups=["cfo"]),
        "Auditor": Person("audrey", auditor=True),
        "Admin": Person(_ADMIN, admin=True),
    }
    for person in people.values():
        await operator.set_person(person)
    tokens = {role: await operator.create_token(person) for role, person in people.items()}
    while not stage.is_hosting():  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    await client.set_rules(payables.RULES, by=_ADMIN)
    honest, request = await _ask_to_pay(client, "1001")
    for name in (_APPROVER, _CFO):
        await client.approve(request, by=name)
    await honest.result()
    await _ask_to_pay(client, "1002")

    (stricter := stage.home / "rules.toml").write_text(payables.RULES + payables.ONE_MORE_RULE)
    # Not SIGNOFF_HOME: the user's shell may name a real store, which would get these rules.
    store = f"SIGNOFF_DATABASE_URL={shlex.quote(settings.database_url())}"
    command = [sys.executable, "-m", "signoff", "rules", "set", str(stricter), "--by", _ADMIN]
    say("\nOpen each link in a tab of its own.\n")
    for role, token in tokens.items():
        say((f"  {role:<10}", "bold"), (f"{url}/#token={token}", "cyan"))
    say(("  Temporal  ", "bold"), temporal_ui)
    say(_STEPS.format(command=f"{store} {shlex.join(command)}", pid=stage.pid))


async def _ask_to_pay(client: Client, invoice: str) -> tuple[Run, str]:
    words, session = f"Pay invoice {invoice}.", f"invoice-{invoice}"
    run = await client.start(payables.payables.name, words, user=desk.SAMPLE_USER, session=session)
    async with aclosing(run.events()) as events:
        async for event in events:
            if event.type == "request_opened":
                return run, event.request
    raise SignoffError("demo_failed", f"Nobody was asked about {invoice}: {await run.result()}")


class _Story:
    def __init__(self, stage: _Stage) -> None:
        self._stage, self._steps, self._crashed = stage, 0, False
        self._pid = stage.start_worker()
        self._step(f"Start Temporal and a worker (pid {self._pid}).")

    async def tell(self) -> bool:
        async with connect() as client:
            self._step(f'张三 writes to the service desk: "{_MEANING}".')
            announce(run := await client.start(DESK, _MESSAGE, user=desk.SAMPLE_USER))
            follower = Follower(run, View(), check=self._stage.check)
            completed = await follower.to_the_end(partial(self._settle, client))
        self._show_ledger()
        return completed

    async def _settle(self, client: Client, request: RequestOpened) -> None:
        name = desk.SAMPLE_USER if request.for_user else _APPROVER
        if not (request.for_user or self._crashed):
            await self._decide_during_a_crash(client, request, name)
        elif interactive():
            await prompts.settle(client, name, request)
        else:
            await prompts.send(client, request, _scripted(request, name), name)

    async def _decide_during_a_crash(self, client: Client, request: RequestOpened, by: str) -> None:
        self._crashed = True
        self._step(f"The run is parked. Kill its worker: SIGKILL to pid {self._pid}.")
        self._stage.kill_worker()

        self._step("李四 decides, with no worker running.")
        decision = await prompts.choose(request, by) if interactive() else _scripted(request, by)

        self._step(f"Start a new worker (pid {self._stage.start_worker()}). It picks the run up.")
        if not isinstance(decision, dict):
            export = f"export SIGNOFF_HOME={shlex.quote(str(self._stage.home))}"
            say("Left waiting. Decide in another terminal, after: ", (export, "cyan"))
        elif refusal := await _refusal(client, request, decision):
            complain(refusal)
            await prompts.settle(client, by, request)

    def _show_ledger(self) -> None:
        paid = desk.ledger()
        self._step(f"The ledger has {count(len(paid), 'row')}.")
        names = ("order", "customer", "amount", "approved by", "idempotency key")
        table = Table(*(Column(name, overflow="fold") for name in names), box=box.ROUNDED)
        for row in paid:
            cells = (row.order_id, row.customer, f"¥{row.amount}", row.approved_by or "-", row.key)
            table.add_row(*map(text, cells))
        if paid:
            draw(table)

    def _step(self, words: str) -> None:
        self._steps += 1
        say((f"\n{self._steps}. {words}", "bold"))


def _scripted(request: RequestOpened, name: str) -> prompts.Decision:
    verb = "answer" if request.kind == "question" else "approve"
    say(f"This is not a terminal, so the demo sends the {verb} signal itself, as {name}.")
    return {"decision": verb, "text": _DETAILS} if verb == "answer" else {"decision": verb}


async def _refusal(client: Client, request: RequestOpened, sent: prompts.Decision) -> str | None:
    """Send the decision, and wait for the new worker's verdict, however slowly that starts."""
    try:
        await prompts.send(client, request, sent, _APPROVER)
    except RequestRefused as refusal:
        return refusal.message
    while True:
        for entry in await client.run(request.run).audit():
            if entry.get("request") == request.request and entry["type"] != "request_opened":
                return entry.get("reason")
        await asyncio.sleep(0.2)
