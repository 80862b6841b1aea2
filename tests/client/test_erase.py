"""Erasing removes content for good, and never the fact that a call acted."""

import asyncio
import hashlib
import threading
from contextlib import suppress

import pytest
import sqlalchemy as sql

from signoff import REQUESTER, Agent, Pending, SignoffError, ToolError, connect, tool
from signoff.middleware import Middleware
from signoff.payloads import LoopEnd
from signoff.store.calls import undos
from signoff.store.db.tables import WorkerRow
from signoff.store.runs import runs
from signoff.testing import ScriptedModel
from signoff.text import to_json
from tests.client.test_prune import code_of, everything
from tests.client.test_sessions import is_deleted
from tests.mcp.test_server import connected, problem, text
from tests.notify.conftest import slack  # noqa: F401
from tests.support import events_of, next_event, on_both_stores, on_postgresql, statuses, until
from tests.support.bank import Bank, refund
from tests.support.notifications import announcement, delivered, park
from tests.web.test_ag_ui import post


class Books:
    """Its payments and reversals wait for `proceed`, and then end as `end` does."""

    def __init__(self, kit, **options):
        self.kit, self.lines, self.proceed = kit, [], threading.Event()
        self.end = lambda: "SECRET receipt"
        self.proceed.set()

        def book(line):
            self.lines.append(line)
            self.proceed.wait(60)
            return self.end()

        @tool(once="invoice:{invoice}", undo=lambda: book("reversed"), **options)
        def pay(invoice: str):
            return book("paid")

        self.agent = Agent("books", "", tools=[pay])

    async def pay(self, user="SECRET-ann"):
        return await self.kit.call(self.agent, "pay", {"invoice": "SECRET-7"}, user=user)

    async def paid(self):
        await (run := await self.pay()).result()
        return run

    async def under_way(self, starting):
        """The run, once its body has begun."""
        self.proceed.clear()
        before = len(self.lines)
        run = await starting
        await until(lambda: len(self.lines) > before)
        return run

    async def again(self):
        [status] = await statuses(await self.pay("bo"))
        return status


def key_of(run):
    return f"{run.id}:0.1"


async def stored(kit):
    return await kit.client._store.read(everything)


async def entries(run, type):
    return [entry for entry in await run.audit() if entry["type"] == type]


async def released(kit, run):
    with suppress(SignoffError):
        await kit.client.release(key_of(run), by="bob")
        return True


@pytest.fixture
async def other(kit, temporal, signoff_database_url):
    where = {"database_url": signoff_database_url, "task_queue": kit.task_queue}
    async with connect(temporal, **where) as client:
        yield client


def interpose(monkeypatch, owner, name, meanwhile):
    """Have `meanwhile` happen just before the next call of an async function."""
    real = getattr(owner, name)

    async def late(*given, **options):
        monkeypatch.setattr(owner, name, real)
        await meanwhile()
        return await real(*given, **options)

    monkeypatch.setattr(owner, name, late)


@on_both_stores
@pytest.mark.parametrize("pruned", [False, True])
async def test_whatever_follows_an_erasure_changes_nothing(kit, pruned):
    kit.script(refund(680), "Done.")
    run = await kit.start(Bank().agent(), "SECRET", user="SECRET-ann", session="s")
    await kit.approve(run, by="bob", comment="SECRET")
    await run.result()
    await kit.stop_worker()
    if pruned:
        await kit.client.prune(0)
    assert await kit.client.erase("SECRET-ann") == [run.id]
    first = await stored(kit)
    assert "SECRET" not in first

    await asyncio.gather(kit.client.erase_run(run.id), kit.client.erase_run(run.id))
    assert await stored(kit) == first
    assert await kit.client.erase("SECRET-ann") == await kit.client.erase("(erased)") == []
    assert await stored(kit) == first
    outline = await run.audit()
    await kit.client.prune(0)
    await kit.client.erase_run(run.id)
    assert await run.audit() == outline


@on_both_stores
@pytest.mark.parametrize("how", ["erased", "pruned"])
async def test_a_payment_that_outlives_its_run_is_not_released(kit, temporal, how):
    books = Books(kit)
    run = await books.under_way(books.pay())
    if how == "erased":
        await kit.client.erase_run(run.id)
    else:
        await temporal.get_workflow_handle(run.id).terminate()
        assert await statuses(run) == ["unknown"]
        assert await kit.client.prune(0) == 1
    try:
        with pytest.raises(SignoffError, match="still running"):
            await kit.client.release(key_of(run), by="bob")
    finally:
        books.proceed.set()

    await until(lambda: entries(run, "late_result"))
    with pytest.raises(SignoffError, match="did act"):
        await kit.client.release(key_of(run), by="bob")
    assert "SECRET receipt" not in await stored(kit)
    assert (await books.again(), books.lines) == ("blocked", ["paid"])


@pytest.mark.parametrize("how", ["erased", "timed out"])
async def test_a_name_can_be_released_once_its_body_has_failed(kit, how):
    def fail():
        raise ToolError("SECRET") if how == "erased" else ConnectionError("SECRET")

    books = Books(kit, timeout=60 if how == "erased" else 0.05)
    books.end = fail
    run = await books.under_way(books.pay())
    if how == "erased":
        await kit.client.erase_run(run.id)
    else:
        await kit.deny(run)
        assert await statuses(run) == ["unknown"]
    too_early = await released(kit, run)
    books.proceed.set()
    assert not too_early
    await until(lambda: released(kit, run))


async def test_a_worker_that_has_gone_holds_up_no_release(kit):
    books = Books(kit)
    run = await books.under_way(books.pay())
    await kit.client.erase_run(run.id)
    too_early = await released(kit, run)

    async def released_after_a_long_silence():
        await kit.client._store.transact(
            lambda db: db.update(WorkerRow, {}, {WorkerRow.seen_at: 1})
        )
        return await released(kit, run)

    try:
        assert not too_early
        await until(released_after_a_long_silence)
    finally:
        books.proceed.set()


async def test_nor_does_one_that_temporal_has_given_up_for_dead(site):
    with ScriptedModel() as model:
        site.use(model)
    (site.folder / "go").touch()
    first = site.spawn("worker", "tests.support.crash_app:racing")
    run = await site.client.call("racing", "pay_and_hold", {"amount": 1})
    await until((site.folder / "ledger").exists)
    first.kill()
    site.spawn("worker", "tests.support.crash_app:racing")
    doubt = await next_event(run, "request_opened")
    await site.client.deny(doubt.request, by="bob")
    assert await statuses(run) == ["unknown"]
    await site.client.release(doubt.key, by="bob")


@on_both_stores
@pytest.mark.parametrize("how", ["erased", "pruned"])
async def test_a_callback_counts_after_its_runs_content_has_gone(kit, how):
    books = Books(kit)
    books.end = lambda: Pending(600)
    run = await books.pay("ann")
    await next_event(run, "tool_pending")
    await run.cancel()
    assert await statuses(run) == ["unknown"]
    await (kit.client.erase("ann") if how == "erased" else kit.client.prune(0))

    for _ in range(2):
        assert await kit.client.complete(key_of(run), "SECRET receipt", by="bank") == "late"
    assert await code_of(kit.client.complete(f"{run.id}:9.9", "x", by="bank")) == "unknown_call"
    assert [entry["by"] for entry in await entries(run, "late_result")] == ["bank"]
    assert await code_of(kit.client.release(key_of(run), by="bob")) == "cannot_release"
    assert "SECRET" not in await stored(kit)


@on_both_stores
@pytest.mark.parametrize("how", ["erased", "terminated", "pruned"])
async def test_a_reversal_that_outlives_its_run_frees_the_name(kit, temporal, monkeypatch, how):
    monkeypatch.setattr("signoff.client.erase._UNDO_SECONDS", 0, raising=False)
    books = Books(kit)
    undo = await books.under_way(kit.undo(await books.paid()))
    if how == "erased":
        await kit.client.erase("SECRET-ann")
    else:
        await temporal.get_workflow_handle(undo.id).terminate()
        assert await statuses(undo) == ["unknown"]
    if how == "pruned":
        assert await kit.client.prune(0) == 2
    assert await books.again() == "blocked"
    books.proceed.set()

    await until(lambda: entries(undo, "late_result"))
    assert (await books.again(), books.lines) == ("ok", ["paid", "reversed", "paid"])


@on_both_stores
@pytest.mark.parametrize("state", ["waiting", "done", "pruned"])
async def test_a_runs_undo_is_erased_with_it(kit, state):
    books = Books(kit, approval=True)
    await kit.approve(run := await books.pay(), by="bob")
    await run.result()
    request = (await kit.request(undo := await kit.undo(run))).request
    if state != "waiting":
        await kit.client.approve(request, by="bob", comment="SECRET")
        await undo.result()
    if state == "pruned":
        assert await kit.client.prune(0) == 2

    await kit.client.erase_run(run.id)
    assert "SECRET" not in await stored(kit)
    assert await code_of(kit.undo(key_of(run))) == "cannot_undo"


async def test_so_is_the_undos_history(kit, temporal):
    run = await Books(kit).paid()
    await (undo := await kit.undo(run)).result()
    await kit.client.erase_run(run.id)
    await until(lambda: is_deleted(temporal, undo))


async def test_but_no_run_that_took_the_id_of_an_undo_which_failed_to_start(kit, monkeypatch):
    async def fail():
        raise ConnectionError

    run, id = await Books(kit).paid(), f"{kit.task_queue}-undo"
    interpose(monkeypatch, kit.client._services.temporal, "start_workflow", fail)
    with pytest.raises(ConnectionError):
        await kit.client.undo(run.id, by="bob", id=id)
    await kit.client.call("books", "pay", {"invoice": "8"}, id=id)
    await kit.client.erase_run(run.id)
    assert await kit.client.run(id).result() == "SECRET receipt"


async def test_an_undo_that_was_accepted_is_carried_out_before_the_erasure(kit, monkeypatch):
    monkeypatch.setattr("signoff.client.erase._UNDO_SECONDS", 60, raising=False)
    books = Books(kit)
    run = await books.paid()
    await kit.stop_worker()
    await kit.undo(run)
    erasing = asyncio.create_task(kit.client.erase("SECRET-ann"))
    await asyncio.wait([erasing], timeout=0.5)
    await kit.host(books.agent)
    await erasing
    assert books.lines == ["paid", "reversed"]
    assert "SECRET" not in await stored(kit)


@on_postgresql
@pytest.mark.parametrize("how", ["erase", "prune"])
async def test_an_undo_that_is_being_stored_keeps_its_original(kit, other, monkeypatch, how):
    monkeypatch.setattr("signoff.client.erase._UNDO_SECONDS", 60, raising=False)
    books, proposed, commit = Books(kit), threading.Event(), threading.Event()
    run, propose = await books.paid(), undos.propose

    def slowly(tx, undo):
        propose(tx, undo)
        proposed.set()
        while not commit.wait(0.02):
            tx.execute(sql.select(1))  # An idle transaction would be ended.

    def waits_for_a_lock(db):
        return db.execute(sql.text("SELECT count(*) FROM pg_locks WHERE NOT granted")).scalar()

    async def is_done_or_waiting():
        return removing.done() or await kit.client._store.read(waits_for_a_lock)

    monkeypatch.setattr(undos, "propose", slowly)
    undoing = asyncio.create_task(kit.undo(run))
    await until(proposed.is_set)
    removing = asyncio.create_task(other.erase_run(run.id) if how == "erase" else other.prune(0))
    await until(is_done_or_waiting)
    commit.set()
    undo, _ = await asyncio.gather(undoing, removing)
    await until(lambda: kit.client._store.read(runs.end_of, undo.id))
    assert books.lines == ["paid", "reversed"]


@on_both_stores
@pytest.mark.parametrize("what", ["a refused decision", "a release", "an undo", "a continuation"])
async def test_what_a_client_sends_during_an_erasure_is_not_stored(kit, other, monkeypatch, what):
    books = Books(kit, approval=True)
    books.end = lambda: Pending(600)
    if what == "a continuation":
        await (run := await kit.client.start("nobody", "SECRET", user="SECRET-ann")).cancel()
        await kit.client._store.write(run.id, runs.finish, LoopEnd("failed", code="x"))
    else:
        opened = await kit.approve(run := await books.pay(), by="bob")
        await next_event(run, "tool_pending")
        await run.cancel()
        await events_of(run)
    sending = {
        "a refused decision": lambda: other.deny(opened.request, by="cy", comment="SECRET"),
        "a release": lambda: other.release(opened.key, by="cy", comment="SECRET"),
        "an undo": lambda: other.undo(run.id, by="cy"),
        "a continuation": lambda: other.continue_run(run.id),
    }[what]

    interpose(monkeypatch, other._store, "transact", lambda: kit.client.erase("SECRET-ann"))
    with suppress(SignoffError):
        await sending()
    assert "SECRET" not in await stored(kit)
    assert [each.run for each in await kit.client.runs()] == [run.id]
    releases = [entry["by"] for entry in await entries(run, "name_released")]
    assert releases == (["cy"] if what == "a release" else [])


async def test_a_workflow_that_starts_after_its_runs_erasure_is_deleted(kit, temporal, monkeypatch):
    its_own = kit.client._services.temporal
    interpose(monkeypatch, its_own, "start_workflow", lambda: kit.client.erase("ann"))
    run = await kit.client.start("nobody", "SECRET", user="ann")
    await until(lambda: is_deleted(temporal, run))


async def test_a_notification_leaves_nothing_of_whom_it_was_for(kit, temporal, slack):  # noqa: F811
    posting, erased = threading.Event(), threading.Event()

    def hold(fields):
        posting.set()
        erased.wait(60)

    slack.before_posting = hold
    _, request = await park(kit, approvers=REQUESTER)
    told = await announcement(temporal, request, "request_opened")
    await until(posting.is_set)
    await until(lambda: _is_listed(temporal, told))
    await kit.client.erase("ann", tenant="acme")
    erased.set()

    await until(lambda: slack.sent_to("UANN"))
    _, later = await park(kit, approvers=["dora"])
    await delivered(temporal, later, "request_opened")
    assert "DUANN" not in await stored(kit)
    await until(lambda: is_deleted(temporal, told))


async def _is_listed(temporal, workflow):
    return (await temporal.count_workflows(f'WorkflowId = "{workflow.id}"')).count


@on_both_stores
async def test_a_turn_that_had_read_an_erased_run_keeps_nothing_of_it(kit):
    reading, erased = asyncio.Event(), asyncio.Event()

    class Notes(Middleware):
        async def before_model(self, ctx, request):
            if len(request.messages) > 2:
                reading.set()
                await erased.wait()
            await ctx.remember("notes", str(request.messages))
            return request

    kit.script(*[lambda request: f"You said: {request['messages']}"] * 3)
    agent = Agent("a", "", middleware=[Notes()])
    await (first := await kit.start(agent, "SECRET", session="s")).result()
    second = await kit.start(agent, "Sum up.", session="s")
    await reading.wait()
    await kit.client.erase_run(first.id)
    erased.set()
    assert "Sum up." in await second.result()
    assert "SECRET" not in await stored(kit)


@pytest.mark.parametrize("removals", ["erase", "prune", "prune erase", "erase prune"])
async def test_an_emptied_mcp_call_whose_result_nobody_heard_does_not_act_again(kit, web, removals):
    bank = Bank()
    kit.script()
    await kit.host(bank.agent())
    async with connected(web, wait=0) as client:
        run = kit.client.run(problem(await client.call_tool("refund", {"amount": 680}))["run"])
    await kit.approve(run)
    await run.result()
    digests = sql.text("SELECT digest FROM signoff_joins")
    plain = await web.store.read(lambda db: db.execute(digests).scalar_one())
    for removal in removals.split():
        await (kit.client.erase_run(run.id) if removal == "erase" else kit.client.prune(0))
        assert plain not in await stored(kit)

    async with connected(web, wait=0) as client:
        assert "ended as completed" in text(await client.call_tool("refund", {"amount": 680}))
        assert problem(await client.call_tool("refund", {"amount": 680}))["run"] != run.id


async def test_a_runs_id_confirms_no_guess_at_its_request(kit, web):
    def plain(*request):
        return f"run-{hashlib.sha256(to_json(list(request)).encode()).hexdigest()[:20]}"

    async def start(key):
        body, headers = {"agent": "desk", "input": "hi"}, {"Idempotency-Key": key}
        return (await ann.post("/api/runs", json=body, headers=headers)).json()["run"]

    kit.script(lambda request: "Hello.")
    await kit.host(Agent("desk", ""))
    ann = await web.login("ann")
    assert await start("invoice-7") == await start("invoice-7") != plain("ann", "invoice-7")
    earlier = await kit.client.start("desk", "hi", user="ann", id=plain("ann", "invoice-6"))
    assert await start("invoice-6") == earlier.id

    for _ in range(2):
        await post(ann, [{"id": "1", "role": "user", "content": "hi"}])
    [run] = await kit.client.runs(session="t")
    assert run.run != plain(kit.task_queue, "desk", "t", None, "ann", "1", "hi")
