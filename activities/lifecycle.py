"""The beginning and end of a run, the messages between, and the end of a sub-agent."""

from typing import Any

from signoff.core import results
from signoff.core.state import WRITES
from signoff.define import inputs
from signoff.define.context import RunContext
from signoff.errors import SignoffError
from signoff.events import RunFinished
from signoff.gate.result_json import result_of
from signoff.payloads import Begun, CallEnd, EndSubAgent, Heard, LoopEnd, RunEnd, Turn
from signoff.step import crashes, hooks
from signoff.step.activity import current_run, log, step
from signoff.step.host import Host, Requirement, require
from signoff.store import Db, RunTx
from signoff.store.calls import call_ends, calls
from signoff.store.db.tables import RunRow
from signoff.store.messages import queued
from signoff.store.runs import runs, turns
from signoff.temporal.constants import IN_THE_STORE, INPUT_IN_HISTORY
from signoff.temporal.services import other_input
from signoff.text import to_json
from signoff.turn.ends import check_input, check_messages, run_end


class Lifecycle:
    def __init__(self, host: Host) -> None:
        self._host = host

    @step("signoff.begin_run")
    async def begin_run(self, input: Any) -> Begun:
        """`input` is None when the workflow has continued as new."""
        id = current_run()
        run = await self._host.store.read(runs.find, id)
        if run is None or input is not None:
            inputs.check_name("run id", id)
            new = inputs.parse(input)
            if run is None or not runs.is_for(run, new):
                run = await self._host.services.admit(id, new)
            elif run.status != "running" and await self._host.store.read(_is_other, run, new):
                raise other_input(id)
        if run.kind != "agent":
            made = await self._host.store.read(runs.direct_calls, id)
            if not any(call.version for call in made):
                await check_input(self._host, run)
            searchable = await self._host.services.search_attributes.exist()
            return Begun(
                Turn([run.agent]), searchable, runs.remaining_calls(made), store=self._host.store.id
            )
        if run.status == "failed" and not run.iterations:  # Its first turn has refused it.
            error = (await self._host.store.read(runs.last_event, run)).error
            assert error
            raise SignoffError(error.code, error.message)
        if run.iterations:
            turn = await self._host.store.read(turns.resumed, id, run.agent)
        else:
            turn = Turn([run.agent])
            await check_input(self._host, run)
        searchable = await self._host.services.search_attributes.exist()
        return Begun(
            turn, searchable, store=self._host.store.id, has_messages=bool(run.last_queued)
        )

    @step("signoff.check_messages")
    async def check_messages(self, _: None) -> Heard:
        return await check_messages(self._host, current_run())

    @step("signoff.stop_calls")
    async def stop_calls(self, _: None) -> list[str]:
        """Let no call start. Returns the keys of the writes that have, and have no result yet."""
        return await self._host.store.write(current_run(), _stop_calls)

    @step("signoff.finish_run")
    async def finish_run(self, ending: LoopEnd) -> RunEnd | Turn:
        """Returns the turn to go on with, if a message came before the run could complete."""
        while True:
            try:
                finished = await self._host.services.finish(current_run(), ending)
                break
            except queued.Unread as unread:
                if unread.next_turn:
                    return unread.next_turn
                await check_messages(self._host, current_run())
        await self._after_run(finished)
        typed = not (finished.error or isinstance(finished.output, str))
        answer = await self._host.store.read(turns.last_answer, finished.run) if typed else ""
        return run_end(finished, answer or "")

    @step("signoff.end_sub_agent")
    async def end_sub_agent(self, end: EndSubAgent) -> CallEnd:
        stored = await self._host.store.read(calls.load, current_run(), end.key)
        if stored.call.status:
            return call_ends.end_of(stored.call)
        await require(self._host, Requirement(stored.call.path, stored.call))
        tool = (await self._host.scope(stored.run, stored.call.path).tools()).get(stored.call.tool)
        final = tool is not None and tool.return_directly

        def record(tx: RunTx) -> CallEnd:
            if end.ending.status == "completed":
                result = result_of(runs.output(tx, end.key, end.ending), final=final)
            else:
                reason = f"{end.ending.code}: {end.ending.message}"
                result = results.sub_agent_failed(reason, call_ends.actions_below(tx, end.key))
            return call_ends.finish(tx, stored.call, result)

        return await self._host.store.write(stored.run.id, record)

    async def _after_run(self, finished: RunFinished) -> None:
        if (root := self._host.agents.get(finished.agent)) is None:
            return await require(self._host, Requirement([finished.agent], after_run=True))
        layers = hooks.overriding([*self._host.middleware, *root.middleware], "after_run")
        for layer in reversed(layers):
            run = await self._host.store.read(runs.get, finished.run)
            scope = self._host.scope(run, finished.path)
            try:
                async with (
                    crashes.limited(f"{type(layer).__name__}.after_run"),
                    hooks.harmless(layer),
                ):
                    await layer.after_run(RunContext(**scope.context), finished)
            except crashes.KeepsCrashing as error:
                log.error("%s, so it is left out", error)


def _is_other(db: Db, run: RunRow, new: inputs.RunInput) -> bool:
    """Whether a workflow that has an ended run's id was given other input."""
    if IN_THE_STORE in new.values or runs.began_with(db, run, new):
        return False
    # A reset brings the run's own input again, of which a client may have given only the title.
    first = runs.first_event(db, run.id)
    is_large = bool(first.files) or len(to_json(first.input)) > INPUT_IN_HISTORY
    is_abridged = not new.call.arguments if new.call else new.input in (run.title, IN_THE_STORE)
    return not (is_large and is_abridged)


def _stop_calls(tx: RunTx) -> list[str]:
    runs.begin_cancelling(tx)
    unfinished = (call for call in calls.of_run(tx, tx.run.id) if not call.status)
    return [call.key for call in unfinished if call.effect in WRITES]
