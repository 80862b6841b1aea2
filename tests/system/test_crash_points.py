"""A kill at every point of some stories, enumerated from a run with no kill."""

import asyncio
import json
import multiprocessing
import os
import secrets
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from temporalio.client import WorkflowFailureError

from signoff import connect
from signoff.desk import SAMPLE_USER
from signoff.store.record import past_calls
from signoff.testing import ScriptedModel, call
from tests.support import chunk, doomed, events_of, next_event, statuses, until
from tests.support.crash_app import lines

pytestmark = pytest.mark.long

# Forked from one process that has done the imports, which makes a hundred workers affordable.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support.doomed", "openai", "genai_prices.data"])

STORIES = {
    "desk": [
        call("search_knowledge", query="退款政策"),
        call("refund", order_id="12345", amount=680, reason="不想要了"),
    ],
    "bank": [call("wire", amount=680)],
}


class Case:
    def __init__(self, folder, temporal, address, agent):
        self.folder, self.temporal, self.agent = folder, temporal, agent
        self.queue = f"test-{secrets.token_hex(6)}"
        self.env = os.environ | {"SIGNOFF_HOME": str(folder), "TEMPORAL_ADDRESS": address}
        self.env |= {"SIGNOFF_TASK_QUEUE": self.queue, "SIGNOFF_MODEL": "scripted"}
        self.delta_stored = threading.Event()
        self.workers = []
        folder.mkdir()

    async def play(self, fatal):
        """Returns the transcript and the effects."""
        where = {"database_url": f"sqlite:///{self.folder}/signoff.db", "task_queue": self.queue}
        with ScriptedModel(*STORIES[self.agent], self.answer) as model:
            self.env["OPENAI_BASE_URL"] = model.url
            try:
                async with connect(self.temporal, **where) as client, asyncio.timeout(200):
                    run = await client.start(self.agent, "退款 680", user=SAMPLE_USER, session="s")
                    await asyncio.gather(self.host(fatal), self.decide(client, run))
                    assert await self.temporal.get_workflow_handle(run.id).result() == "已退款。"
                    await events_of(run)
                    return repr(await client.messages("s")).replace(run.id, "RUN"), self.effects()
            finally:
                self.delta_stored.set()
                for worker in self.workers:
                    worker.kill()

    def answer(self, request):
        def stream():
            yield chunk("已退款。")
            self.delta_stored.wait(200)  # So that a commit of deltas is always among the points.
            yield chunk("", "stop")

        return {"sse": stream()}

    async def host(self, fatal):
        first = self.start_worker(fatal)
        if fatal:
            await until(lambda: first.exitcode == -signal.SIGKILL, 200)
            self.start_worker(None)

    def start_worker(self, fatal):
        worker = processes.Process(target=doomed.main, args=(self.folder, self.env, fatal))
        # Not in a thread: this polls every child, and two polls at once can lose an exit code.
        worker.start()
        self.workers.append(worker)
        return worker

    async def decide(self, client, run):
        """Approve. Asked about an outcome, look at the ledger, as a person would."""
        async for event in run.events():
            if event.type == "text_delta":
                self.delta_stored.set()
            elif event.type == "request_opened" and event.kind == "outcome" and self.effects():
                assert self.agent == "bank"
                await client.answer(event.request, "Sent.", by="lisi")
            elif event.type == "request_opened":
                await client.approve(event.request, by="lisi")

    def effects(self):
        if self.agent == "bank":
            return len(lines(self.folder / "ledger"))
        with closing(sqlite3.connect(self.folder / "desk.db")) as desk:
            return desk.execute("SELECT count(*) FROM desk_ledger").fetchone()[0]


@pytest.mark.timeout(500)
@pytest.mark.parametrize("agent", STORIES)
async def test_every_crash_point_ends_in_the_same_transcript_and_one_effect(
    agent, tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return Case(tmp_path / str(name), temporal, signoff_temporal_address, agent)

    clean = case("clean")
    transcript, effects = await clean.play(None)
    assert effects == 1
    points = points_of(clean)
    assert {point.split()[-2] for point in points} == {"commit", "effect", "completion"}
    await kill_at_each(points, case, (transcript, 1))


@pytest.mark.timeout(500)
async def test_every_crash_point_of_a_write_that_is_handed_over_ends_in_one_effect(
    tmp_path, temporal, signoff_temporal_address, monkeypatch
):
    def case(name):
        return Case(tmp_path / str(name), temporal, signoff_temporal_address, "bank")

    monkeypatch.setenv("QUICK_SECONDS", "0")
    expected = await (clean := case("clean")).play(None)
    points = [point for point in points_of(clean) if "run_tool" in point]
    assert "after 2 signoff.run_tool: completion 2" in points
    assert expected[1] == 1
    await kill_at_each(points, case, expected)


class EffectCase(Case):
    """One direct call of the tool that the story is named after, and then a duplicate of it."""

    async def play(self, fatal):
        """Returns the call's output, the duplicate's holder's state, and the effects."""
        where = {"database_url": f"sqlite:///{self.folder}/signoff.db", "task_queue": self.queue}
        try:
            async with connect(self.temporal, **where) as client, asyncio.timeout(200):
                run = await client.call("payables", self.agent)
                await asyncio.gather(self.host(fatal), self.call_back(client, run))
                await self.temporal.get_workflow_handle(run.id).result()
                self.points = [point for point in points_of(self) if "run_tool" in point]
                [again] = await events_of(await client.call("payables", "claim"), "tool_finished")
                state = json.loads(again.result)["state"]
                return await run.result(), state, len(lines(self.folder / "ledger"))
        finally:
            for worker in self.workers:
                worker.kill()

    async def call_back(self, client, run):
        async for event in run.events():
            assert event.type != "request_opened"
            if event.type == "tool_pending":
                assert await client.complete(event.key, "Sent.", by="bank") == "accepted"


# Each story leaves out what the one before it has in common with it.
EFFECT_STORIES = {
    "claim": lambda point: "completion" not in point,
    "reconcile": lambda point: not point.endswith(("commit 1", "commit 2", "effect 1")),
    "callback": lambda point: not point.endswith(("commit 1", "commit 2")),
}


@pytest.mark.timeout(500)
@pytest.mark.parametrize("story", EFFECT_STORIES)
async def test_every_crash_point_of_a_named_action_ends_in_one_effect_and_asks_nobody(
    story, tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return EffectCase(tmp_path / str(name), temporal, signoff_temporal_address, story)

    clean, expected = case("clean"), ("Sent.", "done", 1)
    assert await clean.play(None) == expected
    points = list(filter(EFFECT_STORIES[story], clean.points))
    assert len(points) >= 8
    await kill_at_each(points, case, expected)


class DirectCase(Case):
    """A `story` of direct calls, which notes the `points` that it is about."""

    async def play(self, fatal):
        where = {"database_url": f"sqlite:///{self.folder}/signoff.db", "task_queue": self.queue}
        try:
            async with connect(self.temporal, **where) as client, asyncio.timeout(200):
                return (await asyncio.gather(self.host(fatal), self.story(client)))[1]
        finally:
            for worker in self.workers:
                worker.kill()


class UndoCase(DirectCase):
    """A payment and its undo. A second undo then finds nothing, and the invoice can be paid."""

    async def story(self, client):
        async def output(run):
            return await self.temporal.get_workflow_handle(run.id).result()

        await output(paid := await client.call("payables", "claim"))
        earlier = points_of(self)
        undone = await output(await client.undo(paid.id, by="bob"))
        self.points = [p for p in points_of(self) if "run_tool" in p and p not in earlier]
        effects = len(lines(self.folder / "ledger"))
        links = [entry["type"] for entry in await paid.audit() if "reversal" in entry]
        again = await output(await client.undo(paid.id, by="bob"))
        repaid = await output(await client.call("payables", "claim"))
        return list(undone.values()), effects, links, again, repaid


@pytest.mark.timeout(500)
async def test_every_crash_point_of_an_undo_reverses_once_and_frees_the_name(
    tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return UndoCase(tmp_path / str(name), temporal, signoff_temporal_address, "payables")

    clean = case("clean")
    expected = (["Reversed."], 2, ["undo_requested", "undo_finished"], {}, "Sent.")
    assert await clean.play(None) == expected
    assert len(clean.points) >= 10
    await kill_at_each(clean.points, case, expected)


ONE_CALL = '[[limit]]\nname = "one call"\nwindow = "24h"\nmax = 1\nthen = "block"'


class RuledCase(DirectCase):
    async def set_the_limit(self, client):
        await until(lambda: client._store.read(past_calls.hosted), 200)
        await client.set_rules(ONE_CALL, by="cleo")

    async def end_of(self, run, earlier=()):
        """Returns its call's status."""
        with suppress(WorkflowFailureError):
            await self.temporal.get_workflow_handle(run.id).result()
        self.points = [p for p in points_of(self) if "run_tool" in p and p not in earlier]
        [status] = await statuses(run)
        return status

    def effects(self):
        return len(lines(self.folder / "ledger"))


class ShareCase(RuledCase):
    """A call of the tool that the story is named after, under a limit with room for one."""

    async def story(self, client):
        """Returns its status, its effects, the limit's total, and the status of the next call."""
        await self.set_the_limit(client)
        run = await client.call("payables", self.agent)
        async for event in run.events():
            if event.type == "request_opened":
                assert (self.agent, event.kind) == ("lose", "outcome")
                await client.deny(event.request, by="lisi")
        status, effects, [limit] = await self.end_of(run), self.effects(), await client.limits()
        [following] = await statuses(await client.call("payables", "send"))
        assert (await client.try_rules(ONE_CALL)).differences == []
        return status, effects, limit.used, following


SHARE_STORIES = {
    "send": ("ok", 1, 1, "blocked"),
    "decline": ("error", 0, 0, "ok"),
    "lose_and_look_up": ("error", 0, 0, "ok"),
    "lose": ("unknown", 0, 1, "blocked"),
}


@pytest.mark.timeout(500)
@pytest.mark.parametrize("story", SHARE_STORIES)
async def test_every_crash_point_takes_one_share_and_keeps_it_unless_the_call_cannot_have_acted(
    story, tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return ShareCase(tmp_path / str(name), temporal, signoff_temporal_address, story)

    clean, expected = case("clean"), SHARE_STORIES[story]
    assert await clean.play(None) == expected
    # To the store, a kill at a completion is the same as one after the commit before it.
    in_order = (point for point in lines(clean.folder / "points") if point in clean.points)
    points = [point for point in in_order if "completion" not in point]
    assert len(points) >= 4
    # Where there are more, the rest are a repeat's, which the named actions go through.
    await kill_at_each(points[-10:], case, expected)


class StandingCase(RuledCase):
    """An approval that stands for one more call, that call, and then one too many."""

    async def story(self, client):
        """Returns the second call's status, its effects and what its audit says of signatures."""
        first = await client.call("payables", "send_if_approved")
        opened = await next_event(first, "request_opened")
        await client.approve(opened.request, by="lisi", until="1h", times=1)
        await self.end_of(first)
        earlier, second = points_of(self), await client.call("payables", "send_if_approved")
        assert await events_of(second, "request_opened") == []
        status, audit = await self.end_of(second, earlier), await second.audit()
        await next_event(await client.call("payables", "send_if_approved"), "request_opened")
        uses = [entry["by"] for entry in audit if entry["type"] == "standing_used"]
        signers = [entry["signers"] for entry in audit if entry["type"] == "tool_started"]
        return status, self.effects() - 1, uses, signers


@pytest.mark.timeout(500)
async def test_every_crash_point_of_a_standing_approval_uses_it_once_and_pays_once(
    tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return StandingCase(tmp_path / str(name), temporal, signoff_temporal_address, "payables")

    clean, expected = case("clean"), ("ok", 1, ["lisi"], [["lisi"]])
    assert await clean.play(None) == expected
    assert len(clean.points) >= 10
    await kill_at_each(clean.points, case, expected)


class PauseCase(RuledCase):
    """The pause is lifted only once a worker has left the call waiting for that."""

    async def story(self, client):
        """Returns the effects and the limit's total, in the pause and after, and the events."""

        async def spent():
            return self.effects(), (await client.limits())[0].used

        async def is_waiting():
            history = await self.temporal.get_workflow_handle(run.id).fetch_history()
            return any(e.HasField("timer_started_event_attributes") for e in history.events)

        await self.set_the_limit(client)
        await client.pause(by="cleo")
        run = await client.call("payables", "send")
        await until(is_waiting, 200)
        during = await spent()
        await client.resume(by="cleo")
        assert await self.end_of(run) == "ok"
        types = [event.type for event in await events_of(run)]
        return during, await spent(), types.count("tool_paused"), types.count("tool_started")


@pytest.mark.timeout(500)
async def test_every_crash_point_of_a_paused_call_pays_nothing_until_the_resume_and_then_once(
    tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return PauseCase(tmp_path / str(name), temporal, signoff_temporal_address, "payables")

    clean, expected = case("clean"), ((0, 0), (1, 1), 1, 1)
    assert await clean.play(None) == expected
    assert len(clean.points) >= 10
    await kill_at_each(clean.points, case, expected)


class MessageCase(Case):
    """The user takes back a call that waits. While the worker is dead, someone approves it."""

    async def play(self, fatal):
        """Returns the calls' statuses, how often the model has the message, and the ledger."""
        where = {"database_url": f"sqlite:///{self.folder}/signoff.db", "task_queue": self.queue}
        with ScriptedModel(call("wire", amount=680), self.take_back, "Done.") as model:
            self.env["OPENAI_BASE_URL"] = model.url
            try:
                async with connect(self.temporal, **where) as client, asyncio.timeout(200):
                    await self.story(run := await client.start("bank", "Wire 680"), fatal)
                    said = [message["content"] for message in model.requests[-1]["messages"]]
                    return await statuses(run), said.count("Stop"), lines(self.folder / "ledger")
            finally:
                for worker in self.workers:
                    worker.kill()

    def take_back(self, request):
        return call("withdraw", key=json.loads(request["messages"][-2]["content"])["key"])

    async def story(self, run, fatal):
        first, workflow = self.start_worker(fatal), self.temporal.get_workflow_handle(run.id)
        opened = await next_event(run, "request_opened")
        await run.send("Stop")
        if fatal:
            await until(lambda: first.exitcode == -signal.SIGKILL, 200)
            await workflow.signal("approve", {"request": opened.request, "by": "lisi"})
            self.start_worker(None)
        assert await workflow.result() == "Done."


@pytest.mark.timeout(500)
async def test_every_crash_point_of_a_withdrawal_reads_the_message_once_and_pays_nothing(
    tmp_path, temporal, signoff_temporal_address
):
    def case(name):
        return MessageCase(tmp_path / str(name), temporal, signoff_temporal_address, "bank")

    clean, expected = case("clean"), (["withdrawn", "ok"], 1, [])
    assert await clean.play(None) == expected
    new = ("3 signoff.check_messages", "4 signoff.call_model")
    points = [point for point in points_of(clean) if any(step in point for step in new)]
    assert len(points) >= 10
    await kill_at_each(points, case, expected)


def points_of(clean):
    points = lines(clean.folder / "points")
    # The clean worker can be stopped before it notes that its last completion went through.
    return sorted({*points, *(point.replace("before", "after", 1) for point in points)})


async def kill_at_each(points, case, expected):
    at_once = asyncio.Semaphore(10)

    async def check(number, point):
        async with at_once:
            try:
                assert await case(number).play(point) == expected
            except Exception as error:
                error.add_note(f"Case {number}, to be killed {point}")
                raise

    async with asyncio.TaskGroup() as cases:
        for number, point in enumerate(points):
            cases.create_task(check(number, point))
    print(f"{len(points)} points", *points, sep="\n")
