"""`demo`: a refund waits for approval, its worker is killed, and it is paid once."""

import asyncio
import shlex
from functools import partial

import typer
from rich import box
from rich.table import Column, Table

from signoff import desk, settings
from signoff.cli import prompts
from signoff.cli.commands.decide import Answer, Approve, Decision
from signoff.cli.commands.runs import announce
from signoff.cli.demo_stage import Stage, open_stage
from signoff.cli.follow import follow
from signoff.cli.terminal import STAND_IN_NOTICE, complain, count, draw, interactive, say, text
from signoff.cli.view import View
from signoff.client import Client, connect
from signoff.errors import RequestRefused
from signoff.events import RequestOpened
from signoff.temporal import embedded
from signoff.temporal.connect import silence_the_sdk

_MESSAGE = "我想退款订单 #12345，金额 680 元"
_MEANING = "I'd like a refund of 680 yuan for order #12345"
_DETAILS = "订单 12345，680 元，商品与描述不符。请退款。"
_APPROVER = "lisi"


def tell_the_story() -> None:
    if models := settings.model_names():
        say((f"The model is {models[0]}.", "dim"))
    else:
        say((STAND_IN_NOTICE, "dim"))
    with open_stage() as stage:
        embedded.binary()
        story = _Story(stage)
        embedded.ensure(stage.home)
        silence_the_sdk()
        completed = asyncio.run(story.tell())
    if not completed:
        raise typer.Exit(1)


class _Story:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._steps = 0
        self._crashed = False
        self._worker = stage.start("worker")
        self._step(f"Start Temporal and a worker (pid {self._worker.pid}).")

    async def tell(self) -> bool:
        async with connect() as client:
            self._step(f'张三 writes to the service desk: "{_MEANING}".')
            run = await client.start(
                "desk", _MESSAGE, user=desk.SAMPLE_USER, values=desk.SAMPLE_VALUES
            )
            announce(run)
            completed = await follow(
                run, View(), prompt=partial(self._settle, client), check=self._stage.check
            )
        self._show_ledger()
        return completed

    async def _settle(self, client: Client, request: RequestOpened) -> None:
        name = desk.SAMPLE_USER if request.for_user else _APPROVER
        if request.for_user or self._crashed:
            if interactive():
                await prompts.settle(client, name, request)
            else:
                await _scripted(request, name).send(client, request.request, name)
            return

        self._crashed = True
        self._step(f"The run is parked. Kill its worker: SIGKILL to pid {self._worker.pid}.")
        self._stage.kill(self._worker)

        self._step("李四 decides, with no worker running.")
        decision = (
            await prompts.choose(request, name) if interactive() else _scripted(request, name)
        )

        self._worker = self._stage.start("worker")
        self._step(f"Start a new worker (pid {self._worker.pid}). It picks the run up.")
        if decision is None:
            export = f"export SIGNOFF_HOME={shlex.quote(str(self._stage.home))}"
            say("Left waiting. Decide in another terminal, after: ", (export, "cyan"))
        elif refusal := await _refusal(client, request, decision):
            complain(refusal)
            await prompts.settle(client, name, request)

    def _show_ledger(self) -> None:
        paid = desk.ledger()
        self._step(f"The ledger has {count(len(paid), 'row')}.")
        if not paid:
            return
        names = ("order", "customer", "amount", "approved by", "idempotency key")
        table = Table(*(Column(name, overflow="fold") for name in names), box=box.ROUNDED)
        for row in paid:
            cells = (row.order_id, row.customer, f"¥{row.amount}", row.approved_by or "-", row.key)
            table.add_row(*map(text, cells))
        draw(table)

    def _step(self, words: str) -> None:
        self._steps += 1
        say((f"\n{self._steps}. {words}", "bold"))


def _scripted(request: RequestOpened, name: str) -> Decision:
    verb = "answer" if request.kind == "question" else "approve"
    say(f"This is not a terminal, so the demo sends the {verb} signal itself, as {name}.")
    return Answer(_DETAILS) if request.kind == "question" else Approve()


async def _refusal(client: Client, request: RequestOpened, decision: Decision) -> str | None:
    """Send the decision, and wait for the new worker's verdict, however slowly that starts."""
    try:
        await decision.send(client, request.request, _APPROVER)
    except RequestRefused as refusal:
        return refusal.message
    while True:
        for entry in await client.run(request.run).audit():
            if entry.get("request") == request.request and entry["type"] != "request_opened":
                return entry.get("reason")
        await asyncio.sleep(0.2)
