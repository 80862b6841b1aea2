"""A worker, a client and a scripted model in one object, on a real Temporal server."""

import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

import temporalio.client
from temporalio import activity

from signoff import settings
from signoff.client import Client, connect
from signoff.client.controls import RulesFile, RulesVersion
from signoff.client.run import Run
from signoff.define.agent import Agent, SubAgent
from signoff.define.callables import Crash
from signoff.define.model import Api
from signoff.define.tools import Tool, Toolset
from signoff.events import RequestOpened, ToolPaused, ToolPending
from signoff.hosting.handover import Work
from signoff.hosting.worker import Worker
from signoff.middleware import Middleware, ModelContext, ModelRequest, Reply
from signoff.store.people import workers
from signoff.testing.scripted import Line, ScriptedModel

Awaited = TypeVar("Awaited", RequestOpened, ToolPaused, ToolPending)


class Kit:
    """What the `kit` fixture gives a test. `client` is an ordinary client."""

    def __init__(self, client: Client, stack: AsyncExitStack, where: dict[str, Any]) -> None:
        self.client = client
        self.task_queue: str = where["task_queue"]
        self._stack = stack
        self._where = where
        self._worker = AsyncExitStack()
        self._hosted: list[Agent] = []
        self._deps: Any = None
        self._middleware: Sequence[Middleware] = ()
        self._scripts: dict[str | None, ScriptedModel] = {}
        self._crashes = _Crashes()
        self._seen: set[tuple[str, int]] = set()
        stack.push_async_callback(self.stop_worker)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, temporal: temporalio.client.Client, database_url: str
    ) -> AsyncIterator["Kit"]:
        where: dict[str, Any] = {"temporal": temporal, "database_url": database_url}
        where["task_queue"] = f"test-{secrets.token_hex(6)}"
        async with AsyncExitStack() as stack:
            kit = cls(await stack.enter_async_context(connect(**where)), stack, where)
            yield kit
        if missed := kit._crashes.planned:
            raise AssertionError(f"No step crashed {' '.join(missed[0])}: it was never reached.")

    def script(
        self,
        *lines: Line | Callable[[dict[str, Any]], Line],
        agent: str | None = None,
        api: Api = "chat",
    ) -> ScriptedModel:
        """Script the model of the agent named, or of all others. Do this before they are hosted."""
        self._scripts[agent] = self._stack.enter_context(ScriptedModel(*lines, api=api))
        return self._scripts[agent]

    async def host(
        self, *agents: Agent, deps: Any = None, middleware: Sequence[Middleware] = ()
    ) -> None:
        """Start a worker for these agents in place of the last one, as a deploy would."""
        await self.stop_worker()
        worker = Worker(
            [self._scripted(agent) for agent in agents],
            deps,
            middleware=[self._crashes, *middleware],
            drain_seconds=0,
            **self._where,
        )
        # Or a step that needs what only the last one had would wait ten minutes for it.
        await self.client._store.transact(workers.forget_stopped, self.task_queue)
        await self._worker.enter_async_context(worker)
        self._hosted, self._deps, self._middleware = list(agents), deps, middleware

    async def stop_worker(self) -> None:
        await self._worker.aclose()
        self._hosted = []

    async def start(
        self,
        agent: Agent,
        input: str | Sequence[Mapping[str, Any]],
        *,
        deps: Any = None,
        **options: Any,
    ) -> Run:
        """Start a run, hosting its agent first if need be. `options` go to `client.start`."""
        await self._ensure_hosted(agent, deps)
        return await self.client.start(agent, input, **options)

    async def call(
        self,
        agent: Agent,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        deps: Any = None,
        **options: Any,
    ) -> Run:
        """Like `start`, for one call with no model. `options` go to `client.call`."""
        await self._ensure_hosted(agent, deps, needs_model=False)
        return await self.client.call(agent, tool, arguments, **options)

    async def set_rules(self, agent: Agent, rules: RulesFile, **options: Any) -> RulesVersion:
        """Host the agent, so script its model first, and put a rules file in force."""
        await self._ensure_hosted(agent, options.pop("deps", None), needs_model=False)
        return await self.client.set_rules(rules, by=options.pop("by", "test"), **options)

    async def undo(self, key_or_run: str | Run, *, by: str = "operator") -> Run:
        """Start a run that reverses a call or a run, on the worker that is there."""
        target = key_or_run.id if isinstance(key_or_run, Run) else key_or_run
        return await self.client.undo(target, by=by)

    async def request(self, run: Run) -> RequestOpened:
        """Wait for the run's next request."""
        return await self._next(run, RequestOpened, "request")

    async def approve(
        self, run: Run, *, by: str | Sequence[str] = "approver", **options: Any
    ) -> RequestOpened:
        """Wait for the run's next request and approve it, as one person or as each of several.

        `options` go to `client.approve`.
        """
        opened = await self.request(run)
        for name in [by] if isinstance(by, str) else by:
            await self.client.approve(opened.request, by=name, **options)
        return opened

    async def deny(self, run: Run, *, by: str = "approver", **options: Any) -> RequestOpened:
        opened = await self.request(run)
        await self.client.deny(opened.request, by=by, **options)
        return opened

    async def answer(self, run: Run, text: str, *, by: str | None = None) -> RequestOpened:
        opened = await self.request(run)
        asked = opened.user if opened.for_user else None
        await self.client.answer(opened.request, text, by=by or asked or "approver")
        return opened

    async def paused(self, run: Run) -> ToolPaused:
        """Wait until a pause holds the run's next call."""
        return await self._next(run, ToolPaused, "paused call")

    async def complete(self, run: Run, result: Any = None, **options: Any) -> ToolPending:
        """Wait for the run's next pending call and complete it, as `client.complete` does."""
        pending = await self._next(run, ToolPending, "pending call")
        await self.client.complete(pending.key, result, **{"by": "service"} | options)
        return pending

    def crash(self, *, before: str | None = None, after: str | None = None, times: int = 1) -> None:
        """Lose a step just before or after its work, leaving the store as a killed worker would.

        Name a tool, or "model" for the next model call. A crash that never happens fails the test.
        """
        if (before is None) == (after is None):
            raise TypeError("crash() takes either before= or after=.")
        activity.logger.base_logger.addFilter(_is_no_planned_crash)
        self._crashes.planned += [("before", before) if before else ("after", str(after))] * times

    async def _next(self, run: Run, kind: type[Awaited], words: str) -> Awaited:
        async with aclosing(run.events()) as events:
            async for event in events:
                if isinstance(event, kind) and (run.id, event.seq) not in self._seen:
                    self._seen.add((run.id, event.seq))
                    return event
        raise AssertionError(f"The run ended with no further {words}: {event!r}")

    async def _ensure_hosted(self, agent: Agent, deps: Any, needs_model: bool = True) -> None:
        if not (needs_model or self._scripts or agent.model or settings.model_names()):
            self.script()  # Never asked, but a worker wants one for an agent with an instruction.
        deps = self._deps if deps is None else deps
        if agent not in self._hosted or deps is not self._deps:
            others = [hosted for hosted in self._hosted if hosted.name != agent.name]
            await self.host(*others, agent, deps=deps, middleware=self._middleware)

    def _scripted(self, agent: Agent) -> Agent:
        def visit(entry: Tool | Toolset | Agent) -> Tool | Toolset | Agent:
            if isinstance(entry, SubAgent):
                return replace(entry, agent=self._scripted(entry.agent))
            return self._scripted(entry) if isinstance(entry, Agent) else entry

        script = self._scripts.get(agent.name) or self._scripts.get(None)
        model = script.model if script else agent.model
        return replace(agent, model=model, tools=[visit(entry) for entry in agent.tools])


def _is_no_planned_crash(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], Crash))


class _Crashes(Middleware):
    def __init__(self) -> None:
        self.planned: list[tuple[str, str]] = []

    async def around_model(
        self,
        ctx: ModelContext,
        request: ModelRequest,
        proceed: Callable[[ModelRequest], Awaitable[Reply]],
    ) -> Reply:
        self._reach("before", "model")
        reply = await proceed(request)
        self._reach("after", "model")
        return reply

    async def around_tool(self, ctx: object, tool: str, arguments: object, proceed: Work) -> Any:
        self._reach("before", tool)
        result = await proceed()
        self._reach("after", tool)
        return result

    def _reach(self, when: str, name: str) -> None:
        if (when, name) in self.planned:
            self.planned.remove((when, name))
            raise Crash(f"crashed {when} {name}")
