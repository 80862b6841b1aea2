"""The beginning and end of a run, the messages between, and the end of a sub-agent."""

import time
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from signoff.define import inputs
from signoff.define.context import RunContext
from signoff.errors import SignoffError, StoreUnavailable, TemporalUnavailable
from signoff.events import RunFinished
from signoff.gate import results
from signoff.payloads import (
    OUTPUT_IN_HISTORY,
    Begun,
    CallEnd,
    EndSubAgent,
    Heard,
    LoopEnd,
    RunEnd,
    Turn,
)
from signoff.step import crashes, hooks
from signoff.step.activity import current_run, log, step
from signoff.step.host import Host
from signoff.store import RunTx, call_ends, calls, direct, queued, runs, transcripts, turns
from signoff.store.tables import (
    RunRow,
)
from signoff.temporal.constants import AGENT_ATTRIBUTE, WAITING_ATTRIBUTE
from signoff.temporal.rpc import RPC_TIMEOUT
from signoff.text import cut, to_json, unfilled
from signoff.turn.messages import check_messages

_RECHECK_ATTRIBUTES_SECONDS = 60


class Lifecycle:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._searchable = False
        self._searchable_until = 0.0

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
        if run.kind != "agent":
            made = await self._host.store.read(direct.calls_of, id)
            if not any(call.version for call in made):
                await self._check(run)
            searchable = await self._has_search_attributes()
            return Begun(
                Turn([run.agent]), searchable, direct.remaining(made), store=self._host.store.id
            )
        if run.iterations:
            turn = await self._host.store.read(turns.latest, id, [run.agent])
        else:
            turn = Turn([run.agent])
            await self._check(run)
        searchable = await self._has_search_attributes()
        return Begun(
            turn, searchable, store=self._host.store.id, has_messages=bool(run.last_queued)
        )

    @step("signoff.check_messages")
    async def check_messages(self, _: None) -> Heard:
        return await check_messages(self._host, current_run())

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
        if error := finished.error:
            log.info("%s: %s", finished.status, error.code)
            status = "failed" if finished.status == "completed" else finished.status  # If erased.
            return RunEnd(status, code=error.code, message=error.message)
        log.info("completed")
        output = finished.output
        text = output if isinstance(output, str) else to_json(output)
        if len(text) > OUTPUT_IN_HISTORY:
            return RunEnd("completed", cut(text, OUTPUT_IN_HISTORY))
        if isinstance(output, str):
            return RunEnd("completed", output)
        answer = await self._host.store.read(turns.last_answer, finished.run) or ""
        fits = len(text) + len(answer) <= OUTPUT_IN_HISTORY
        return RunEnd("completed", output, answer=answer if fits else "")

    @step("signoff.end_sub_agent")
    async def end_sub_agent(self, end: EndSubAgent) -> CallEnd:
        stored = await self._host.store.read(calls.load, current_run(), end.key)
        if stored.call.status:
            return call_ends.end_of(stored.call)
        tool = (await self._host.scope(stored.run, stored.call.path).tools()).get(stored.call.tool)
        final = tool is not None and tool.return_directly

        def record(tx: RunTx) -> CallEnd:
            if end.ending.status == "completed":
                result = results.returned(runs.output(tx, end.key, end.ending), final=final)
            else:
                reason = f"{end.ending.code}: {end.ending.message}"
                result = results.sub_agent_failed(reason, call_ends.actions_below(tx, end.key))
            return call_ends.finish(tx, stored.call, result)

        return await self._host.store.write(stored.run.id, record)

    async def _check(self, run: RunRow) -> None:
        """Fail the run here if it has no agent, or if a hook refuses it."""
        try:
            if run.agent not in self._host.agents:
                raise SignoffError("unknown_agent", self._host.not_hosted(run.agent))
            scope = self._host.scope(run, [run.agent])
            template = scope.root.instruction
            for name in unfilled(template, run.given_values) if isinstance(template, str) else ():
                log.warning("no value was given for {%s}, so the instruction keeps it", name)
            if hooks.overriding(scope.middleware, "before_run"):
                started = await self._host.store.read(runs.first_event, run.id)
                ctx, messages = RunContext(**scope.context), inputs.as_messages(started.input)
                await hooks.before_run(scope.middleware, ctx, messages)
        except (StoreUnavailable, TemporalUnavailable):
            raise
        except SignoffError as error:
            log.warning("refused: %s", error)
            await self._host.store.write(run.id, _refuse, error)
            raise

    async def _after_run(self, finished: RunFinished) -> None:
        if (root := self._host.agents.get(finished.agent)) is None:
            return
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

    async def _has_search_attributes(self) -> bool:
        # Asked through a query, since Temporal Cloud doesn't let a worker list them.
        if time.monotonic() > self._searchable_until:
            query = f"WorkflowId = '-' AND {AGENT_ATTRIBUTE} = '-' AND {WAITING_ATTRIBUTE} = true"
            try:
                await self._host.services.temporal.count_workflows(query, rpc_timeout=RPC_TIMEOUT)
                self._searchable = True
            except RPCError as error:
                if error.status == RPCStatusCode.INVALID_ARGUMENT:
                    self._searchable = False
            self._searchable_until = time.monotonic() + _RECHECK_ATTRIBUTES_SECONDS
        return self._searchable


def _refuse(tx: RunTx, error: SignoffError) -> None:
    # An input that no hook has cleared must not reach the model through the session's next run.
    transcripts.withdraw_input(tx)
    runs.finish(tx, LoopEnd("failed", code=error.code, message=error.message))
